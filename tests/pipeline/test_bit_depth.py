"""Inference of the bit depth of uint16 frames."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.synthetic import compute_mean_abs_error
from helpers.videos import render_pattern
from uw_recon_ros.pipeline.input_validation import InputValidator
from uw_recon_ros.recordings.frames import recorded_frames
from uw_recon_ros.utils.bit_depth import measure_peak

FRAME_RATE = 15
FRAME = render_pattern().astype(np.uint16) * 16  # 12 bits
NOISE = np.random.default_rng(0).integers(0, 2**16, FRAME.shape, np.uint16)
GAIN_12_BITS = 65535 / 4095


def measure_gains(frames, frame_rate=FRAME_RATE):
    """Return the factor by which each frame of a stream is scaled, and the number of segments."""
    validator, gains = InputValidator(), []
    for index, frame in enumerate(frames):
        (scaled,), stream_time = validator.validate_frames([frame], index / frame_rate, 0)
        gains.append(np.median(scaled) / np.median(frame))
    return np.array(gains), stream_time.segment_id


def compute_max_step(gains):
    return np.abs(np.diff(np.log(gains))).max()


@given(st.integers(0, 63), st.integers(0, 95), st.integers(12, 15), st.booleans())
def test_flipped_bit_is_an_outlier_also_after_demosaicing(row, column, bit, is_bayer):
    image = FRAME[..., 0].copy()
    image[row, column] |= 1 << bit
    image = cv2.cvtColor(image, cv2.COLOR_BayerBG2BGR) if is_bayer else image
    assert 2**11 < measure_peak(image) < 2**12


@pytest.mark.parametrize("region", [np.s_[0, 0], np.s_[:2], np.s_[:, -1], np.s_[::16, ::16]])
def test_permanent_outliers_do_not_affect_the_depth(make_pipeline, region):
    frame = FRAME.copy()
    frame[region] = 65535
    assert measure_gains([frame] * 8)[0] == pytest.approx(GAIN_12_BITS, rel=1e-3)
    expected = make_pipeline(bit_depth=12).restore(frame)
    assert np.array_equal(make_pipeline().restore(frame), expected)


def test_small_highlight_is_not_an_outlier():
    frame = FRAME.copy()
    frame[20:26, 20:26] = 60_000
    assert measure_peak(frame) == 60_000


@pytest.mark.parametrize("corrupt_count", [1, 2 * FRAME_RATE])
def test_corrupt_frames_do_not_affect_the_next_frame(corrupt_count):
    gains, segment_count = measure_gains([FRAME] * 10 + [NOISE] * corrupt_count + [FRAME] * 10)
    assert gains[-10:] == pytest.approx(GAIN_12_BITS, rel=1e-3)
    assert segment_count == 1


def test_recurring_corrupt_frames_do_not_accumulate():
    gains, _ = measure_gains(([FRAME] * 9 + [NOISE]) * 40, frame_rate=1)
    assert gains[::10] == pytest.approx(GAIN_12_BITS, rel=1e-3)


@pytest.mark.parametrize(("start_index", "corrupt_count"), [(0, 1), (10, 5 * FRAME_RATE)])
def test_wrongly_adopted_depth_recovers_without_a_step(start_index, corrupt_count):
    valid_count = 20 * FRAME_RATE
    frames = [FRAME] * start_index + [NOISE] * corrupt_count + [FRAME] * valid_count
    gains, _ = measure_gains(frames)
    assert gains[-1] == pytest.approx(GAIN_12_BITS, rel=1e-3)
    assert compute_max_step(gains[-valid_count:]) < 0.03


def test_stream_that_brightens_reaches_its_depth_without_a_step():
    exposures = [0.2] * 10 + list(np.geomspace(0.2, 1, 100)) + [1] * 60
    gains, segment_count = measure_gains([np.uint16(FRAME * exposure) for exposure in exposures])
    assert gains[[0, -1]] == pytest.approx([65535 / 1023, GAIN_12_BITS], rel=1e-3)
    assert compute_max_step(gains) < 0.03
    assert segment_count == 1


@pytest.mark.parametrize(("dark_count", "bright_count"), [(0, 5), (10, 11 * FRAME_RATE)])
def test_depth_holds_in_long_darkness(dark_count, bright_count):
    frames = [FRAME // 8] * dark_count + [FRAME] * bright_count + [FRAME // 8] * 60 * FRAME_RATE
    assert measure_gains(frames)[0][-1] == pytest.approx(GAIN_12_BITS, rel=1e-3)


def test_flipped_bit_in_one_file_does_not_darken_its_directory(tmp_path):
    corrupt_frame = FRAME.copy()
    corrupt_frame[5, 5, 1] |= 0x8000
    cv2.imwrite(str(tmp_path / "1.png"), corrupt_frame)
    cv2.imwrite(str(tmp_path / "2.png"), FRAME)
    errors = [compute_mean_abs_error(x.pixels, FRAME / 16) for x in recorded_frames(tmp_path)]
    assert errors == pytest.approx([0, 0], abs=1)
