"""Illumination equalization, dark water and the `strength` setting."""

import cv2
import numpy as np
import pytest

from helpers.synthetic import FRAME_RATE, make_disc_mask, render_frames, render_seabed
from uw_recon_ros.backends import Correction
from uw_recon_ros.pipeline.pipeline import PipelineConfig
from uw_recon_ros.pipeline.restoration import RestorationConfig
from uw_recon_ros.pipeline.restoration.chroma import ChromaConfig
from uw_recon_ros.pipeline.restoration.color_cast import ColorCastConfig, limit_magenta_cast
from uw_recon_ros.pipeline.restoration.correction import correct_preview
from uw_recon_ros.pipeline.restoration.illumination import (
    IlluminationConfig,
    LampDetectionConfig,
    compute_lamp_confidence,
)
from uw_recon_ros.utils.image_ops import dilate_mask, to_float32, to_gray

Y, X = np.ogrid[-1:1:270j, -1:1:480j]


def apply_lamp_falloff(image, center_x=0.0):
    illumination = 0.15 + np.exp(-((X - center_x) ** 2 + Y**2) / 0.6)
    return (image * illumination[..., None]).clip(0, 255).astype(np.uint8)


def compute_uniformity(image, center_x=0.0):
    """Return the mean intensity far from the hot spot, divided by the mean near it."""
    distance, gray = np.hypot(X - center_x, Y), to_gray(image)
    inner_radius, outer_radius = np.percentile(distance, (25, 75))
    return gray[distance > outer_radius].mean() / gray[distance < inner_radius].mean()


def test_lamp_falloff_is_compensated_without_clipping_the_hot_spot(make_pipeline):
    raw = apply_lamp_falloff(render_seabed(water="clear"))
    restored = make_pipeline().restore(raw)
    assert compute_uniformity(restored) > 1.5 * compute_uniformity(raw)
    assert np.mean((restored.max(2) >= 250) & (raw.max(2) < 240)) < 0.01


def test_colorful_subject_is_not_detected_as_a_lamp():
    rng = np.random.default_rng(0)
    x, y = np.ogrid[-1:1:32j, -1:1:32j]
    gray = (0.08 + 0.5 * np.exp(-(x**2 + y**2) / 0.4)) * rng.lognormal(0, 0.5, (32, 32))
    gray = np.dstack([gray] * 3).astype(np.float32)
    chroma = rng.normal(0, 0.3, gray.shape).astype(np.float32)
    colorful = gray * (1 + chroma - to_gray(chroma)[..., None])
    config = IlluminationConfig(LampDetectionConfig(strong_fit=(1, 2)))  # weak fits only
    assert compute_lamp_confidence(gray, config) > 0.5
    assert compute_lamp_confidence(colorful, config) == 0


def test_black_water_in_a_lamp_lit_frame_stays_black(make_pipeline):
    raw = apply_lamp_falloff(render_seabed(water="clear"))
    raw[:80] = np.random.default_rng(0).integers(0, 4, raw[:80].shape)
    assert make_pipeline().restore(raw)[:40].mean() < 16


def test_illumination_is_equalized_for_each_stereo_camera(make_pipeline):
    lamp_centers = -0.3, 0.3
    images = [
        apply_lamp_falloff(render_seabed(water="clear"), center_x) for center_x in lamp_centers
    ]
    restored_pair = make_pipeline(group=("left", "right")).restore_group(images)
    for raw, restored, center_x in zip(images, restored_pair, lamp_centers, strict=True):
        raw_uniformity = compute_uniformity(raw, center_x)
        assert compute_uniformity(restored.image, center_x) > 1.3 * raw_uniformity


def test_illumination_gain_is_temporally_stable(make_pipeline):
    pipeline, frames = make_pipeline(), render_frames(20, water="clear")
    uniformities = [
        compute_uniformity(
            pipeline.restore(apply_lamp_falloff(frame.background), index / FRAME_RATE)
        )
        for index, frame in enumerate(frames)
    ]
    assert np.abs(np.diff(uniformities, 2)).max() < 0.01


def add_camera_noise(image):
    noisy = image + np.random.default_rng(0).normal(0, 2, image.shape)
    jpeg = cv2.imencode(
        ".jpg", noisy.clip(0, 255).astype(np.uint8), (cv2.IMWRITE_JPEG_QUALITY, 85)
    )[1]
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR)


def render_dim_scene(water="blue"):
    """Return a scene with a median gray level of 31, below a bright surface."""
    image = render_seabed(water=water)
    image = image * (31 / np.median(to_gray(image)))
    return add_camera_noise(image + 230 * np.exp(-(X**2 / 0.5 + (Y + 1) ** 2 / 0.03))[..., None])


def render_dark_water():
    """Return a featureless seabed under a lamp."""
    return add_camera_noise(apply_lamp_falloff(np.full((270, 480, 3), (105, 95, 70))))


def measure_chroma_noise(image, region):
    chroma = cv2.cvtColor(to_float32(image), cv2.COLOR_BGR2Lab)[..., 1:]
    band = cv2.GaussianBlur(chroma, (0, 0), 1) - cv2.GaussianBlur(chroma, (0, 0), 6)
    return np.sqrt(np.mean(band[region] ** 2))


@pytest.mark.parametrize("water", ["blue", "turbid", "clear"])
def test_dim_daylight_scene_is_brightened_without_clipping(make_pipeline, water):
    raw = render_dim_scene(water)
    restored = make_pipeline().restore(raw)
    assert np.median(to_gray(restored)) >= 60
    assert np.mean((restored.max(2) >= 250) & (raw.max(2) < 240)) < 0.003


def test_black_water_around_a_subject_is_not_brightened(make_pipeline):
    raw = add_camera_noise(np.full((270, 480, 3), (12, 8, 5)))
    raw[20:100, 30:150] = render_seabed(water="clear")[-80:, :120]
    assert np.median(to_gray(make_pipeline().restore(raw))) < 16


def test_lamp_gain_does_not_amplify_chroma_noise(make_pipeline):
    raw = render_dark_water()
    restored, is_dark = make_pipeline().restore(raw), to_gray(raw) < 50
    assert to_gray(restored)[is_dark].mean() > 2 * to_gray(raw)[is_dark].mean()
    assert measure_chroma_noise(restored, is_dark) < measure_chroma_noise(raw, is_dark)


@pytest.mark.parametrize(("radius", "added_red"), [(1, 60), (1, 100), (3, 40), (12, 20)])
def test_laser_dot_or_marker_in_dark_water_keeps_its_color(make_pipeline, radius, added_red):
    raw = render_dark_water()
    dot = make_disc_mask(raw, (60, 200), radius) > 0
    raw[dot, 2] += added_red
    _, green, red = cv2.split(make_pipeline().restore(raw).astype(int))
    surround = dilate_mask(np.uint8(dot), 6).astype(bool) & ~dot
    assert (red - green)[dot].mean() - (red - green)[surround].mean() > added_red


def test_large_red_buoy_in_dark_water_keeps_its_saturation(make_pipeline):
    raw = cv2.circle(render_dark_water(), (100, 135), 40, (0, 0, 200), -1)
    config = PipelineConfig(RestorationConfig(chroma=ChromaConfig(dark_ramp=(-1, -2))))
    expected = make_pipeline(config=config).restore(raw)  # without chroma denoising
    assert cv2.absdiff(make_pipeline().restore(raw), expected)[120:150, 85:115].max() <= 2


def test_moving_light_leaves_no_color_trail(make_pipeline):
    pipeline, background = make_pipeline(), render_dark_water()
    expected = pipeline.restore(background, 0)
    for index, x in enumerate((60, 60, 60, 420), 1):
        raw = cv2.circle(background.copy(), (x, 200), 12, (30, 30, 120), -1)
        restored = pipeline.restore(raw, index / FRAME_RATE)
    assert np.abs(restored.astype(int) - expected)[190:210, 50:70].mean((0, 1)).max() < 2


def test_magenta_cast_is_removed_only_where_the_camera_recorded_no_red():
    preview = np.full((40, 40, 3), (0.5, 0.45, 0.3), np.float32)
    preview[:, 20:] = 0.5, 0.35, 0.4
    gain = np.full_like(preview, (1, 0.9, 1.7))
    correction = Correction(np.eye(3, dtype=np.float32), gain, 0 * gain)
    before, after = (
        cv2.cvtColor(correct_preview(preview, x), cv2.COLOR_BGR2Lab)[20, (5, 35), 1]
        for x in (correction, limit_magenta_cast(correction, preview, ColorCastConfig()))
    )
    assert before[0] > 10 > 5 > after[0]
    assert after[1] == pytest.approx(before[1], abs=0.5)


def test_dark_water_processing_fades_out_with_strength(make_pipeline):
    raw = render_dim_scene()
    assert np.array_equal(make_pipeline(strength=0).restore(raw), raw)
    assert cv2.absdiff(make_pipeline(strength=0.005).restore(raw), raw).max() <= 1


@pytest.mark.parametrize("water", ["blue", "turbid"])
def test_strength_0_is_identity_and_contrast_increases_with_strength(make_pipeline, water):
    raw = render_seabed(water=water)
    images = [make_pipeline(strength=strength).restore(raw) for strength in np.linspace(0, 2, 9)]
    assert np.array_equal(images[0], raw)
    assert (np.diff([to_gray(image).std() for image in images]) > 0).all()
