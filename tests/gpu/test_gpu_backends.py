"""Each GPU backend against the `cuda` backend in fp32, which is checked against the CPU."""

import copy
import importlib.util
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from helpers.synthetic import FRAME_RATE, compute_mean_abs_error, render_frames
from uw_recon_ros import Pipeline, Settings
from uw_recon_ros.backends import BackendManager, FrameBuffer, cpu_kernels
from uw_recon_ros.backends.validation import (
    MEAN_TOLERANCE,
    compute_output_error,
    compute_reference_outputs,
    make_example_inputs,
)
from uw_recon_ros.models import NETWORKS

pytestmark = pytest.mark.gpu
FRAME_COUNT, FRAME_SIZE = 40, (1281, 721)


@pytest.fixture(scope="module", params=["cuda", "tensorrt"])
def gpu_engines(request):
    if request.param == "tensorrt" and not importlib.util.find_spec("torch_tensorrt"):
        pytest.skip("torch-tensorrt is not installed")
    BackendManager(Settings(backend=request.param))  # so that the tests get engines from the cache
    return BackendManager(Settings(backend=request.param))


@pytest.fixture(scope="module")
def fp32_engines():
    engines = copy.copy(BackendManager(Settings(backend="cuda")))
    engines.backend = engines.backend.to_full_precision()
    return engines


@pytest.fixture(scope="module")
def frames(video_path):
    capture = cv2.VideoCapture(video_path)
    if video_path:
        assert capture.get(cv2.CAP_PROP_FRAME_COUNT) >= FRAME_COUNT, f"cannot read {video_path}"
    images = (
        [capture.read()[1] for _ in range(FRAME_COUNT)]
        if video_path
        else [frame.camera for frame in render_frames(FRAME_COUNT)]
    )
    return [cv2.resize(image, FRAME_SIZE) for image in images]


def process_stream(engines, frames):
    pipeline = Pipeline(engines=engines)
    return [pipeline.process(frame, index / FRAME_RATE) for index, frame in enumerate(frames)]


@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_matches_fp32_on_the_cpu(gpu_engines, name):
    inputs = make_example_inputs(name, gpu_engines.bundle.specs[name])
    assert not gpu_engines.backend.full_precision
    actual = gpu_engines.backend.engines[name](*inputs.values())
    expected = compute_reference_outputs(gpu_engines.bundle, name, inputs)
    assert compute_output_error(name, actual, expected) < MEAN_TOLERANCE / 2


def test_correction_matches_the_cpu_kernel(gpu_engines, frames):
    backend, frame = gpu_engines.backend, FrameBuffer(frames[0])
    correction = backend.estimate_correction(frame, None)
    actual, expected = (
        backend.apply_correction(frame, correction),
        cpu_kernels.apply_correction(frames[0], correction),
    )
    assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_occluded_stream_matches_fp32(gpu_engines, fp32_engines, frames, dtype):
    scale = np.iinfo(dtype).max // 255
    frames = [frame.astype(dtype) * dtype(scale) for frame in frames]
    results = process_stream(gpu_engines, frames)
    assert np.mean([result.occluded_share > 0.01 for result in results]) > 0.5
    pairs = list(zip(results, process_stream(fp32_engines, frames), strict=True))
    assert max(compute_mean_abs_error(a.restored, b.restored) for a, b in pairs) < 0.6 * scale
    # Means over the stream: rounding can delay a real fish's mask by one detector run.
    assert np.mean([(a.mask != b.mask).mean() for a, b in pairs]) < 0.005
    assert np.mean([compute_mean_abs_error(a.final, b.final) for a, b in pairs]) < 1.5 * scale


def test_concurrent_streams_match_sequential_streams(gpu_engines, frames):
    streams = [frames, [frame[:, ::-1].copy() for frame in frames]]
    with ThreadPoolExecutor(2) as pool:
        concurrent = list(pool.map(lambda x: process_stream(gpu_engines, x), streams))
    for stream, results in zip(streams, concurrent, strict=True):
        assert any(result.mask.any() for result in results)
        for actual, expected in zip(results, process_stream(gpu_engines, stream), strict=True):
            assert np.array_equal(actual.mask, expected.mask)
            assert np.array_equal(actual.final, expected.final)
