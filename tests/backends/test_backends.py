import copy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from helpers.fake_cuda import FakeCuda
from helpers.synthetic import (
    FRAME_RATE,
    compute_mean_abs_error,
    make_disc_mask,
    render_frames,
    render_seabed,
    render_seabed_with_fish,
)
from uw_recon_ros import EngineError, Pipeline, Settings, Source
from uw_recon_ros.backends import (
    BackendManager,
    FrameBuffer,
    cuda_operators,
    cuda_transfer,
    registry,
)
from uw_recon_ros.backends.cuda_backend import CudaBackend
from uw_recon_ros.backends.cuda_graph import CudaGraph
from uw_recon_ros.networks.restorer import compute_mean_and_std
from uw_recon_ros.utils.image_ops import to_gray

requires_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


def make_pipeline_on(backend, engines):
    manager = copy.copy(engines)
    manager.backend = backend
    return Pipeline(engines=manager)


@pytest.fixture(scope="module")
def cuda_backend(engines):
    with FakeCuda():
        return CudaBackend(engines.bundle, engines.cache).load_engines()


@pytest.fixture
def fp16_backend(cuda_backend):
    with FakeCuda():
        yield cuda_backend


@pytest.fixture(scope="module")
def fp32_backend(engines):
    return engines.backend.to_full_precision()  # some CPUs would use bf16


def test_cpu_backend_with_cached_engines_does_not_import_torch(engines):
    program = "import sys, uw_recon_ros; uw_recon_ros.Pipeline(backend='cpu'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "openvino" in modules
    assert not {"torch", "rclpy", "uw_recon_training"} & set(modules)


@requires_no_gpu
def test_without_a_gpu_auto_reports_the_reason_and_an_explicit_backend_fails(engines):
    assert str(BackendManager(Settings())).startswith("cpu (no tensorrt: ")
    for name in ("cuda", "tensorrt"):
        with pytest.raises(EngineError, match=f"the {name} backend cannot run"):
            BackendManager(Settings(backend=name))


@requires_no_gpu
@pytest.mark.parametrize(
    ("driver_version", "cause"),
    [((12, 4), r"driver is too old: it runs CUDA 12\.4.* needs 13\.1"), ((13, 0), "no usable GPU")],
)
def test_gpu_check_reports_an_old_driver_or_a_missing_gpu(monkeypatch, driver_version, cause):
    monkeypatch.setattr(registry, "get_driver_cuda_version", lambda: driver_version)
    monkeypatch.setattr(torch.version, "cuda", "13.1")
    with pytest.raises(EngineError, match=cause):
        registry.get_backend_class("cuda")


@pytest.mark.parametrize("encoding", ["bgr8", "mono8", "bgr16"])
def test_cuda_fp16_matches_the_cpu_backend(engines, fp16_backend, fp32_backend, encoding):
    frame = render_seabed_with_fish((641, 361))
    frame = to_gray(frame) if encoding == "mono8" else frame
    frame, scale = (frame.astype(np.uint16) * 257, 257) if encoding == "bgr16" else (frame, 1)
    actual, expected = (
        make_pipeline_on(backend, engines).process(frame, mask=make_disc_mask(frame, (50, 50), 20))
        for backend in (fp16_backend, fp32_backend)
    )
    assert compute_mean_abs_error(actual.restored, expected.restored) < 0.6 * scale
    assert (actual.mask != expected.mask).mean() < 0.005
    assert compute_mean_abs_error(actual.inpainted, expected.inpainted) < 1.5 * scale


def test_cuda_stream_matches_the_cpu_backend(engines, fp16_backend, fp32_backend):
    pipelines = [make_pipeline_on(backend, engines) for backend in (fp16_backend, fp32_backend)]
    for index, frame in enumerate(render_frames(40)[:8]):
        actual, expected = (x.process(frame.camera, index / FRAME_RATE) for x in pipelines)
        assert compute_mean_abs_error(actual.restored, expected.restored) < 0.6
        assert (actual.mask != expected.mask).mean() < 0.005
        assert compute_mean_abs_error(actual.final, expected.final) < 1.5
    assert actual.occluded_share > 0.01


def test_frame_is_uploaded_once_and_only_read_outputs_are_downloaded(engines, cuda_backend):
    """Full-size transfers are counted in frames; the rest are thumbnails, fields and the plan."""
    image = cv2.resize(render_seabed(), (1920, 1080))
    mask = make_disc_mask(image, (900, 500), 150)
    with FakeCuda() as gpu:
        pipeline = make_pipeline_on(cuda_backend, engines)
        pipeline.configure(Settings(occluders=()))
        pipeline.process(image, 0)
        pipeline.process(image, 0.03, mask)
        gpu.counts.clear()
        result = pipeline.process(image, 0.07, mask)  # this frame becomes a keyframe too
        assert gpu.counts["upload_bytes"] < 1.6 * image.nbytes  # with the one-channel source map
        assert gpu.counts["download_bytes"] < 0.1 * image.nbytes
        assert gpu.counts["uploads"] <= 5
        assert gpu.counts["downloads"] <= 3
        assert gpu.counts["synchronizations"] <= 14
        gpu.counts.clear()
        assert result.navigation.shape == mask.shape
        assert gpu.counts["download_bytes"] < 1.2 * mask.nbytes
        gpu.counts.clear()
        assert result.inpainted is result.final
        assert (gpu.counts["downloads"], gpu.counts["download_bytes"]) == (1, image.nbytes)
        assert (result.source[mask > 0] == Source.MEMORY).all()


@pytest.mark.parametrize("build_in_background", [False, True])
def test_captured_operators_match_eager_operators(
    engines, cuda_backend, monkeypatch, build_in_background
):
    def process_stream(eager_call_count):
        monkeypatch.setattr(cuda_operators, "EAGER_CALL_COUNT", eager_call_count)
        cuda_backend._get_operator_engine.cache_clear()
        pipeline, results = make_pipeline_on(cuda_backend, engines), []
        pipeline.configure(Settings(occluders=()))
        for index, frame in enumerate(render_frames(40)[:7]):
            mask = make_disc_mask(frame.camera, (100 + 30 * index, 140), 25)
            result = pipeline.process(frame.background, index / FRAME_RATE, mask)
            results.append(np.dstack([result.final, result.source, result.navigation]))
            for thread in threading.enumerate():
                if thread.name == "engines":
                    thread.join()
        return results

    monkeypatch.setattr(cuda_backend, "build_in_background", build_in_background)
    with FakeCuda() as gpu:
        expected = process_stream(1000)
        assert not gpu.counts["graph_replays"]  # counts only graphs captured in this block
        assert np.array_equal(process_stream(1), expected)
        assert gpu.counts["graph_replays"] > 5 * 4


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda x: x + torch.ones(2), "on both cuda and cpu"),
        (lambda x: x.numpy(), "convert a cuda tensor"),
        (lambda x: np.asarray(x), "convert a cuda tensor"),
        (lambda x: CudaGraph(lambda y: [y * y.sum().item()], [x]), "during graph capture"),
    ],
)
def test_fake_cuda_rejects_what_a_gpu_rejects(operation, message):
    with FakeCuda(), pytest.raises((RuntimeError, TypeError), match=message):
        operation(torch.ones(2, device="cuda"))


def test_frame_is_uploaded_once_for_all_threads(fp16_backend, monkeypatch):
    uploads, upload = [], cuda_transfer.upload_array
    monkeypatch.setattr(cuda_transfer, "upload_array", lambda x: uploads.append(x) or upload(x))
    frame = FrameBuffer(render_seabed())
    with ThreadPoolExecutor(1) as pool:
        logits = pool.submit(fp16_backend.run_detector, frame)
        fp16_backend.apply_correction(frame, fp16_backend.estimate_correction(frame, None))
    assert logits.result().any()
    assert len(uploads) == 1


def test_mean_and_std_are_accurate_where_fp16_squares_overflow():
    features = 1000 * torch.rand(1, 2, 64, 64, generator=torch.Generator().manual_seed(0))
    actual, expected = compute_mean_and_std(features.half()).float(), compute_mean_and_std(features)
    assert torch.allclose(actual, expected, rtol=2e-3)
