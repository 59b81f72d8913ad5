"""The CPU's kernels against the torch operators that define them."""

import cv2
import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.synthetic import render_seabed_with_fish
from uw_recon_ros.backends import Correction, FrameBuffer
from uw_recon_ros.operators import ApplyCorrection, Composite, Downsample, Preprocess
from uw_recon_ros.utils.fill_plan import LABEL, LAYER_COUNT, LAYER_WIDTH, OFFSET, PLAN_WIDTH
from uw_recon_ros.utils.image_ops import fit_size, to_gray

frame_formats = st.tuples(
    st.tuples(st.integers(1, 700), st.integers(1, 400)),
    st.booleans(),
    st.sampled_from([np.uint8, np.uint16]),
)


def make_frame(size, is_gray, dtype):
    image = cv2.resize(render_seabed_with_fish(), size).astype(dtype)
    image *= dtype(np.iinfo(dtype).max // 255)
    return FrameBuffer(to_gray(image) if is_gray else image)


def run_operator(module, *arrays):
    outputs = module(*(torch.tensor(np.float32(x)) for x in arrays))
    return [x.numpy() for x in outputs]


def assert_close(actual, expected, max_value):
    """OpenCV rounds after each pass, so an 8-bit pixel may differ by a level or two."""
    errors = np.abs(np.atleast_3d(actual) - expected) * 255 / max_value
    assert errors.max() <= 2
    assert errors.size < 1000 or errors.mean() < 0.4


@settings(max_examples=25)
@given(frame_formats, st.integers(8, 320))
def test_downsampling_matches_its_operators(engines, frame_format, max_side):
    frame, backend = make_frame(*frame_format), engines.backend
    size, pixels = fit_size(frame.size, max_side), np.atleast_3d(frame.pixels)
    (expected,) = run_operator(Downsample(size, frame.max_value), pixels)
    assert_close(backend.downsample_frame(frame, size), expected, frame.max_value)
    gray, small = backend.preprocess_frame(frame, size)
    expected_gray, expected_small = run_operator(Preprocess(size, frame.max_value), pixels)
    assert_close(gray.pixels, expected_gray, frame.max_value)
    assert_close(small, expected_small, frame.max_value)


@settings(max_examples=50)
@given(frame_formats, st.booleans(), st.booleans(), st.integers(0, 99))
def test_correction_matches_its_operator(
    engines, frame_format, has_chroma, compress_highlights, seed
):
    frame, rng = make_frame(*frame_format), np.random.default_rng(seed)
    shape = *rng.integers(1, 50, 2), 3
    # Scaled so that only some rows have highlights, and only some spans are denoised.
    scale, denoised_fraction = rng.choice([0.05, 0.3, 1], 2)
    arrays = (
        np.eye(3) + rng.normal(0, 0.2, (3, 3)),
        scale * rng.uniform(0, 3, shape),
        rng.normal(0, 0.2, shape),
    )
    chroma = np.float32(rng.normal(0, 0.2, shape))
    chroma[..., 2] = np.where(rng.random(shape[:2]) < denoised_fraction, rng.uniform(0, 0.1), 1)
    correction = Correction(
        *map(np.float32, arrays), chroma if has_chroma else None, compress_highlights
    )
    actual = engines.backend.apply_correction(frame, correction).pixels
    correction = correction.to_gray() if frame.is_gray else correction
    inputs = np.atleast_3d(frame.pixels), correction.matrix, correction.stack_fields()
    (expected,) = run_operator(ApplyCorrection(compress_highlights, frame.max_value), *inputs)
    assert np.abs(np.atleast_3d(actual) - expected).max() <= max(1, frame.max_value / 2000)
    assert_close(actual, expected, frame.max_value)


def make_random_plan(rng, frame, grid_size, slot_count):
    """Each tile's center stays inside the frame, as in the planner's plans."""
    plan = np.zeros((*grid_size[::-1], PLAN_WIDTH), np.float32)
    centers = (np.dstack(np.indices(grid_size[::-1])[::-1]) + 0.5) / grid_size
    for start in range(0, LAYER_COUNT * LAYER_WIDTH, LAYER_WIDTH):
        plan[..., start] = rng.integers(slot_count, size=plan.shape[:2])
        plan[..., start + 1 : start + 3] = (rng.random(centers.shape) - centers) * frame.size
        plan[..., start + 3] = rng.choice([0, 0.3, 0.5], plan.shape[:2])
    plan[..., OFFSET:LABEL] = rng.normal(0, 0.2 * frame.max_value, (*plan.shape[:2], 3))
    plan[..., LABEL] = rng.integers(1, 3, plan.shape[:2])
    return plan


@settings(max_examples=25)
@given(frame_formats, st.integers(4, 214), st.integers(0, 99))
def test_compositing_matches_its_operator(engines, frame_format, grid_side, seed):
    frame, rng = make_frame(*frame_format), np.random.default_rng(seed)
    grid_size, keyframes = fit_size(frame.size, grid_side), [frame.pixels[::-1], ~frame.pixels]
    store = engines.backend.create_keyframe_store(frame, grid_size, len(keyframes))
    for slot, keyframe in enumerate(keyframes):
        store.write_keyframe(slot, FrameBuffer(keyframe.copy()))
    labels = rng.choice(np.uint8([0, 2, 3]), frame.shape[:2])
    plan = make_random_plan(rng, frame, grid_size, len(keyframes))
    inputs = map(np.atleast_3d, (np.vstack(keyframes), frame.pixels, labels, plan))
    module = Composite(frame.size, grid_size, frame.max_value)
    expected_image, expected_source = run_operator(module, *inputs)
    image, source = store.composite(frame, labels, plan)
    assert_close(image.pixels, expected_image, frame.max_value)
    assert np.array_equal(source.pixels, expected_source[..., 0])
