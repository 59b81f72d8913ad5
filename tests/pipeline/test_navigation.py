"""The navigation image."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.synthetic import make_disc_mask, render_seabed
from uw_recon_ros import Source
from uw_recon_ros.backends import FrameBuffer
from uw_recon_ros.pipeline.navigation import NavigationConfig, compute_navigation_image
from uw_recon_ros.utils.image_ops import dilate_mask, to_gray

SIZES = [(320, 180), (640, 360), (1280, 720)]  # the band is filtered at 1, 1/2 and 1/4 of the size


def compute_navigation(engines, image):
    frame, config = FrameBuffer(np.uint8(np.rint(image))), NavigationConfig()
    return engines.run(lambda backend: compute_navigation_image(backend, frame, None, config))


def count_corners(gray, mask=None):
    return len(cv2.FastFeatureDetector.create(20).detect(gray, mask))


def test_navigation_image_adds_corners_in_turbid_water_without_shifting(make_pipeline):
    raw = render_seabed((640, 360), water="turbid")
    result = make_pipeline().process(raw)
    assert (result.navigation.shape, result.navigation.dtype) == (raw.shape[:2], np.uint8)
    assert count_corners(result.navigation) > 2 * count_corners(to_gray(result.restored))
    shift, _ = cv2.phaseCorrelate(np.float32(to_gray(raw)), np.float32(result.navigation))
    assert np.abs(shift).max() < 0.05


def test_navigation_image_is_computed_lazily_and_cached(make_pipeline):
    result = make_pipeline().process(render_seabed())
    assert "navigation" not in vars(result)
    assert result.navigation is result.navigation


def test_navigation_image_has_corners_in_keyframe_fills_but_not_in_synthesized_fills(make_pipeline):
    raw, pipeline = render_seabed(water="clear"), make_pipeline(occluders=())
    hole = make_disc_mask(raw, (240, 170), 60)
    synthesized = pipeline.process(raw, mask=hole)
    pipeline.process(raw, 0)
    from_keyframe = pipeline.process(raw, 0.04, hole)
    assert (from_keyframe.source[hole > 0] == Source.MEMORY).all()
    assert count_corners(synthesized.navigation, dilate_mask(hole, 1)) == 0
    assert count_corners(from_keyframe.navigation, hole) > 20


def test_navigation_image_of_a_black_frame_is_black(make_pipeline):
    noise = np.random.default_rng(0).integers(0, 3, (270, 480, 3), np.uint8)
    assert make_pipeline().process(noise).navigation.mean() < 12


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("period", [3, 5, 8, 12, 20])
def test_fine_detail_is_amplified_at_every_frequency(engines, size, period):
    wave = np.sin(2 * np.pi * np.arange(size[0]) / period) * np.ones((size[1], 1))
    navigation = compute_navigation(engines, 125 + 4 * wave)
    assert navigation[:, 40:-40].std() > 2 * (4 * wave).std()


def test_fine_high_contrast_tiles_are_not_clipped(engines):
    y, x = np.ogrid[:360, :640]
    tiles = cv2.GaussianBlur(np.where((x % 6 < 2) | (y % 6 < 2), 190.0, 60.0), None, 0.7)
    assert np.isin(compute_navigation(engines, tiles), (0, 255)).mean() < 0.01


@given(st.sampled_from([*SIZES, (641, 363)]), st.floats(0.3, 0.7), st.floats(0.3, 0.7))
def test_blob_centroid_is_not_displaced(engines, size, relative_x, relative_y):
    y, x = np.ogrid[: size[1], : size[0]]
    center, sigma = np.multiply(size, (relative_x, relative_y)), size[0] / 200
    squared_distance = ((x - center[0]) ** 2 + (y - center[1]) ** 2) / sigma**2
    navigation = compute_navigation(engines, 125 + 16 * np.exp(-squared_distance / 2))
    moments = cv2.moments((navigation - 130.0).clip(0))
    centroid = np.divide((moments["m10"], moments["m01"]), moments["m00"])
    assert np.abs(centroid - center).max() < 0.1
