import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uw_recon_ros.backends import FrameBuffer
from uw_recon_ros.messages.outputs import build_preview_fields
from uw_recon_ros.messages.preview import TRACK_COLORS, RateLimiter, render_preview, resize_to_width
from uw_recon_ros.pipeline import Result, Track, TrackState
from uw_recon_ros.settings import TopicSettings


@given(st.floats(1, 60), st.floats(0.5, 30), st.integers(0, 99))
def test_mean_rate_is_the_lower_of_the_camera_rate_and_the_limit(camera_rate, max_rate, seed):
    duration, limiter = 60, RateLimiter()
    frame_count = round(duration * camera_rate)
    jitter = np.random.default_rng(seed).uniform(-0.1, 0.1, frame_count)
    times = 1000 + (np.arange(frame_count) + jitter) / camera_rate
    admitted_count = sum(limiter.admit_frame(time, max_rate) for time in times)
    assert 0.97 * duration * min(camera_rate, max_rate) - 1 <= admitted_count
    assert admitted_count <= duration * max_rate + 2


@pytest.mark.parametrize("jump", [-500, 500])
def test_clock_jump_causes_neither_a_gap_nor_a_burst(jump):
    limiter = RateLimiter()
    assert limiter.admit_frame(1000, 5)
    admitted = [limiter.admit_frame(1000 + jump + index / 10, 5) for index in range(6)]
    assert admitted == [True, False] * 3


@pytest.mark.parametrize("shape", [(720, 1280, 3), (480, 640, 3), (1280, 720, 3), (360, 480)])
def test_preview_of_noise_is_within_the_bit_rate_limit(shape):
    settings, noise = TopicSettings(), np.random.default_rng(0).integers(50, 200, shape, np.uint8)
    image = resize_to_width(noise, settings.preview_width)
    data = build_preview_fields(image, settings.preview_width)["data"]
    assert 8 * len(data) * settings.preview_rate <= 1.2e6
    assert cv2.imdecode(data, cv2.IMREAD_UNCHANGED).shape[:2] == (
        round(shape[0] * 480 / shape[1]),
        480,
    )


@pytest.mark.parametrize(
    ("shape", "expected_shape"), [((1, 1), (1, 1)), ((90, 160), (90, 160)), ((1, 4000), (1, 480))]
)
def test_preview_is_8_bit_and_neither_enlarged_nor_empty(shape, expected_shape):
    image = resize_to_width(np.full(shape, 65535, np.uint16), 480)
    assert np.array_equal(image, np.full(expected_shape, 255, np.uint8))


@pytest.mark.parametrize("state", TrackState)
def test_side_by_side_view_draws_tracks_on_the_restored_half(state):
    restored, inpainted = (np.full((540, 960), value, np.uint8) for value in (10, 20))
    track = Track(1, "fish", state, True, (400, 200, 80, 40), 0.9, (0.0, 0.0))
    result = Result(FrameBuffer(restored), restored * 0, FrameBuffer(inpainted), tracks=(track,))
    expected = np.full((135, 480, 3), 20, np.uint8)
    expected[:, :240] = 10
    expected[50:60, 100:120] = TRACK_COLORS[state]
    expected[51:59, 101:119] = 10
    assert np.array_equal(render_preview(result, "side_by_side", 480), expected)
