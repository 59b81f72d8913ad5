"""The restoration stage: image quality, input formats and temporal stability."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.synthetic import (
    FRAME_RATE,
    compute_mean_abs_error,
    compute_psnr,
    render_frames,
    render_seabed,
)
from uw_recon_ros import InputError, Pipeline
from uw_recon_ros.utils.image_ops import to_gray
from uw_recon_training.metrics import compute_clipped_fraction


def make_noisy_image(intensity, deviation=1.5):
    noise = np.random.default_rng(0).normal(0, deviation, (270, 480, 3))
    return (noise + intensity).clip(0, 255).astype(np.uint8)


def render_lamp_lit_seabed():
    y, x = np.ogrid[-1:1:270j, -1.6:1.6:480j]
    illumination = 0.05 + 1.9 * np.exp(-(x**2 + y**2) / 0.3)
    return (render_seabed(water="clear") * illumination[..., None]).clip(0, 255).astype(np.uint8)


def render_seabed_without_red():
    image = render_seabed()
    image[..., 2] = make_noisy_image(1)[..., 0]
    return image


def render_pool():
    image = np.full((270, 480, 3), (215, 190, 70), np.uint8)
    image[::24], image[:, ::24], image[120:150] = (170, 140, 40), (170, 140, 40), (90, 50, 9)
    return cv2.GaussianBlur(image, (0, 0), 1)


DIFFICULT_IMAGES = {
    "lamp": render_lamp_lit_seabed,
    "no red": render_seabed_without_red,
    "turbid": lambda: render_seabed(water="turbid"),
    "pool": render_pool,
    "in air": lambda: render_seabed(water="air"),
}


@pytest.mark.parametrize("water", ["blue", "turbid"])
def test_restoration_improves_psnr_against_the_scene_in_air(make_pipeline, water):
    raw, expected = render_seabed(water=water), render_seabed(water="air")
    assert compute_psnr(make_pipeline().restore(raw), expected) > compute_psnr(raw, expected) + 3


@given(
    st.integers(1, 90), st.integers(1, 90), st.sampled_from([np.uint8, np.uint16]), st.booleans()
)
def test_small_frame_keeps_its_shape_and_dtype(engines, width, height, dtype, is_gray):
    scale = dtype(np.iinfo(dtype).max // 255)
    frame = cv2.resize(render_seabed(), (width, height)).astype(dtype) * scale
    frame = to_gray(frame) if is_gray else frame
    pipeline, mask = Pipeline(engines=engines), np.zeros((height, width), bool)
    mask[: height // 3, : width // 3] = True
    for stamp in (0, 0.1):
        result = pipeline.process(frame, stamp, mask)
        assert (result.final.shape, result.final.dtype) == (frame.shape, frame.dtype)
        assert result.mask.shape == mask.shape


def test_restoration_does_not_shift_an_odd_sized_frame(make_pipeline):
    raw = render_seabed((641, 479))
    gray_images = (to_gray(x).astype(np.float32) for x in (raw, make_pipeline().restore(raw)))
    assert np.abs(cv2.phaseCorrelate(*gray_images)[0]).max() < 0.05


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_high_bit_depth_result_matches_the_8_bit_result(make_pipeline, bit_depth):
    raw = render_seabed()
    restored = make_pipeline().restore(np.uint16(np.round(raw * ((2**bit_depth - 1) / 255))))
    assert compute_mean_abs_error(restored / 257, make_pipeline().restore(raw)) < 1


def test_detected_bit_depth_persists_when_the_scene_darkens(make_pipeline):
    auto_detected, configured = make_pipeline(), make_pipeline(bit_depth=12)
    for stamp, gain in enumerate((16, 3)):
        frame = render_seabed().astype(np.uint16) * gain
        assert np.array_equal(auto_detected.restore(frame, stamp), configured.restore(frame, stamp))


@pytest.mark.parametrize("intensity", [0, 3, 128, 255, (90, 60, 10)])
def test_uniform_frame_is_unchanged_and_its_noise_is_not_amplified(make_pipeline, intensity):
    raw = make_noisy_image(intensity)
    result = make_pipeline().process(raw)
    assert result.restored.std((0, 1)).max() < 1.3 * raw.std((0, 1)).max()
    assert compute_mean_abs_error(result.restored, raw) < 3
    assert result.inpainted is None


def test_black_frame_stays_black_and_color_recovers_afterwards(make_pipeline):
    pipeline, raw = make_pipeline(), render_seabed()
    for index in range(5):
        pipeline.restore(raw, index / FRAME_RATE)
    assert pipeline.restore(np.zeros_like(raw), 5 / FRAME_RATE).max() <= 1
    for index in range(6, 9):
        restored = pipeline.restore(raw, index / FRAME_RATE)
    assert compute_mean_abs_error(restored, make_pipeline().restore(raw)) < 2


@pytest.mark.parametrize("name", DIFFICULT_IMAGES)
def test_difficult_image_is_neither_clipped_nor_inpainted(make_pipeline, name):
    raw = DIFFICULT_IMAGES[name]()
    result = make_pipeline().process(raw)
    assert compute_clipped_fraction(raw, result.restored) < 0.01
    assert result.inpainted is None


def test_image_in_air_changes_little_and_gray_stays_neutral(make_pipeline):
    raw = render_seabed(water="air")
    assert compute_mean_abs_error(make_pipeline().restore(raw), raw) < 13
    gray = cv2.cvtColor(to_gray(raw), cv2.COLOR_GRAY2BGR)
    assert np.ptp(make_pipeline().restore(gray).mean((0, 1))) < 5


def test_empty_red_channel_causes_no_red_artifacts(make_pipeline):
    blue, green, red = cv2.split(
        cv2.blur(make_pipeline().restore(render_seabed_without_red()), (9, 9)).astype(int)
    )
    assert (red - np.maximum(blue, green)).max() < 40


def test_lamp_causes_no_halo(make_pipeline):
    y, x = np.ogrid[-135:135, -240:240]
    ring_indices = (np.hypot(x, y) // 25).astype(int).ravel()
    gray = to_gray(make_pipeline().restore(render_lamp_lit_seabed()))
    ring_means = np.bincount(ring_indices, gray.ravel()) / np.bincount(ring_indices)
    assert np.diff(ring_means).max() < 3


def test_aruco_corners_do_not_move(make_pipeline):
    dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
    raw = render_seabed((640, 360))
    marker = np.pad(cv2.aruco.generateImageMarker(dictionary, 7, 72), 14, constant_values=255)
    raw[130:230, 270:370] = (120, 90, 20) + marker[..., None] * np.array((0.35, 0.35, 0.2))
    detect_markers = cv2.aruco.ArucoDetector(dictionary).detectMarkers
    expected_corners, expected_ids, _ = detect_markers(raw)
    actual_corners, actual_ids, _ = detect_markers(make_pipeline().process(raw).final)
    assert expected_ids.ravel().tolist() == actual_ids.ravel().tolist() == [7]
    assert np.abs(expected_corners[0] - actual_corners[0]).max() <= 0.5


def test_protected_overlay_stays_legible_and_does_not_bias_the_colors(make_pipeline, tmp_path):
    raw, protect_mask = render_seabed(), np.zeros((270, 480), np.uint8)
    protect_mask[:60] = 255
    cv2.imwrite(str(tmp_path / "overlay.png"), protect_mask)
    restore, with_overlay = make_pipeline(protect_mask=tmp_path / "overlay.png").restore, raw.copy()
    with_overlay[:56] = 0
    cv2.putText(with_overlay, "DEPTH 41.5 m", (10, 40), 0, 1, (255, 255, 255), 3)
    restored = restore(with_overlay)
    assert compute_mean_abs_error(restored[70:], restore(raw)[70:]) < 0.5
    text_mean, background_mean = (
        restored[:56][with_overlay[:56, :, 0] == intensity].mean() for intensity in (255, 0)
    )
    assert text_mean - background_mean > 150


def compute_flicker(frames):
    """Return the second temporal difference of the mean color, relative to the contrast."""
    mean_colors = np.array([frame.mean((0, 1)) for frame in frames])
    contrast = np.mean([to_gray(frame).std() for frame in frames])
    return np.abs(np.diff(mean_colors, 2, axis=0)).mean() / contrast


def test_restoration_does_not_increase_flicker(make_pipeline):
    pipeline, exposures = make_pipeline(), np.random.default_rng(0).normal(1, 0.002, 40)
    raw = [
        cv2.convertScaleAbs(rendered.camera, alpha=exposure)
        for rendered, exposure in zip(render_frames(40), exposures, strict=True)
    ]
    restored = [pipeline.restore(frame, index / FRAME_RATE) for index, frame in enumerate(raw)]
    assert compute_flicker(restored) <= 1.1 * compute_flicker(raw)


def test_passing_fish_does_not_shift_the_background_color(make_pipeline):
    pipeline, stationary_frames, color_shifts = (
        make_pipeline(),
        render_frames(20, speed=0, fish_count=2),
        [],
    )
    reference = pipeline.restore(stationary_frames[0].background, 0)
    for index, rendered in enumerate(stationary_frames, 1):
        restored = pipeline.restore(rendered.camera, index / FRAME_RATE)
        color_shifts.append(
            np.abs((restored - reference.astype(float))[~rendered.fish].mean(0)).max()
        )
    assert max(color_shifts) < 2


def test_correction_converges_within_three_frames_of_a_scene_cut(make_pipeline):
    pipeline, second_scene = make_pipeline(), render_seabed(water="turbid", seed=9)
    for index, frame in enumerate([render_seabed()] * 5 + [second_scene] * 3):
        restored = pipeline.restore(frame, index / FRAME_RATE)
    assert compute_mean_abs_error(restored, make_pipeline().restore(second_scene)) < 2


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (None, "NumPy array"),
        (np.zeros((4, 4, 3), np.float32), "float32"),
        (np.zeros((4, 4, 4), np.uint8), "HxWx3"),
        (np.zeros((0, 4, 3), np.uint8), "empty"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)), "110 megapixels"),
    ],
)
def test_invalid_image_raises_an_error_that_names_the_cause(make_pipeline, frame, message):
    with pytest.raises(InputError, match=message):
        make_pipeline().restore(frame)
