import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from uw_recon_ros import InputError
from uw_recon_ros.backends import Correction, cpu_kernels
from uw_recon_ros.networks import restorer
from uw_recon_ros.utils.image_ops import LUMA, STILL_IMAGE_LIMIT, get_max_value, to_bgr, to_float32

sides = st.integers(1, 200)


def make_random_inputs(shape, dtype, field_shape, seed):
    rng = np.random.default_rng(seed)
    frame = rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    matrix = np.float32(rng.normal(0.3, 0.2, (1, 3, 3)))
    gain, offset = (rng.uniform(*limits, (1, 3, *field_shape)) for limits in ((0, 2), (-0.3, 0.5)))
    return frame, matrix, np.float32(np.hstack([gain, offset]))


def compute_kernel_error(frame, matrix, field):
    """Return the maximum difference, in pixel levels, from the torch function used in training."""
    rgb = torch.from_numpy(to_float32(to_bgr(frame))[..., ::-1].copy()).permute(2, 0, 1)[None]
    expected = restorer.apply_correction(rgb, torch.from_numpy(matrix), torch.from_numpy(field))
    expected = expected[0].permute(1, 2, 0).numpy()[..., ::-1]
    expected = expected @ LUMA if frame.ndim == 2 else expected
    actual = cpu_kernels.apply_correction(frame, Correction.from_network(matrix, field))
    assert (actual.shape, actual.dtype) == (frame.shape, frame.dtype)
    return np.abs(actual - get_max_value(frame) * expected.clip(0, 1)).max()


@given(sides, sides, st.booleans(), st.booleans(), st.tuples(*[st.integers(1, 40)] * 2), sides)
def test_kernel_matches_torch(width, height, is_gray, is_16_bit, field_shape, seed):
    shape = (height, width) if is_gray else (height, width, 3)
    inputs = make_random_inputs(shape, np.uint16 if is_16_bit else np.uint8, field_shape, seed)
    assert compute_kernel_error(*inputs) < (2 if is_16_bit else 0.51)


def test_multithreaded_kernel_matches_torch_on_a_read_only_view(monkeypatch):
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 3)
    frame, matrix, field = make_random_inputs((1081, 1930, 3), np.uint8, (40, 40), 0)
    frame.flags.writeable = False
    assert compute_kernel_error(frame[:, :1921], matrix, field) < 0.51


def make_uniform_correction(gain, **options):
    ones = np.ones((2, 2, 3), np.float32)
    return Correction(np.eye(3, dtype=np.float32), gain * ones, 0 * ones, **options)


@given(st.floats(1, 2.2), st.booleans())
def test_highlights_keep_their_gradient_and_white_stays_white(gain, is_gray):
    ramp = np.arange(256, dtype=np.uint16)[None] * 257
    frame = ramp if is_gray else to_bgr(ramp)
    correction = make_uniform_correction(gain, compress_highlights=True)
    output = np.atleast_3d(cpu_kernels.apply_correction(frame, correction))[0, :, 0] / 257
    assert (np.diff(output) > 0).all()
    assert output[-1] == 255
    midtones = np.flatnonzero(gain * np.arange(256) < 210)
    assert np.abs(output[midtones] - gain * midtones).max() < 0.01


@given(st.floats(1, 4))
def test_amplified_color_keeps_its_saturation(gain):
    correction = make_uniform_correction(gain, compress_highlights=True)
    blue, _, red = cpu_kernels.apply_correction(np.uint8([[(70, 80, 160)]]), correction)[0, 0]
    assert blue / red < 0.6  # 0.44 in the input; clipping gives 1 at a gain of 4


@given(sides, sides, sides)
def test_identity_is_exact_with_highlight_compression(width, height, seed):
    frame = make_random_inputs((height, width, 3), np.uint8, (1, 1), seed)[0]
    correction = make_uniform_correction(1, compress_highlights=True)
    assert np.array_equal(cpu_kernels.apply_correction(frame, correction), frame)


@given(st.floats(0, 1), sides)
def test_chroma_denoising_preserves_luma(noise_gain, seed):
    frame = np.random.default_rng(seed).integers(100, 130, (20, 30, 3), np.uint8)
    chroma = np.full((2, 2, 3), (0.05, -0.05, noise_gain), np.float32)
    output = cpu_kernels.apply_correction(frame, make_uniform_correction(1, chroma=chroma))
    assert np.abs(output @ LUMA - frame @ LUMA).max() < 0.51


def test_kernel_supports_the_widest_still_image_and_rejects_a_wider_one():
    frame = np.full((2, STILL_IMAGE_LIMIT.max_side + 1, 3), 50, np.uint8)
    assert (cpu_kernels.apply_correction(frame[:, 1:], make_uniform_correction(2)) == 100).all()
    with pytest.raises(InputError, match="32001x2"):
        cpu_kernels.apply_correction(frame, make_uniform_correction(2))


def test_compiled_kernel_is_cached_and_a_corrupt_cache_is_rebuilt(tmp_path):
    def is_cache_hit():
        program = (
            "from uw_recon_ros.backends.cpu_kernels import get_correction_kernel;"
            "print(len(get_correction_kernel().stats.cache_misses))"
        )
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return int(subprocess.check_output([sys.executable, "-c", program], env=environment)) == 0

    assert not is_cache_hit()
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:99])
    assert not is_cache_hit()
    assert is_cache_hit()
