"""Background flow, and the detectors that depend on it: marine snow and fouling."""

import cv2
import numpy as np
import pytest

from helpers.synthetic import FRAME_RATE, make_disc_mask, render_frames
from uw_recon_ros.pipeline.motion.background_flow import estimate_background_flow
from uw_recon_ros.pipeline.motion.warp import compute_sampling_grid

SIZE = (640, 360)


def process_frames(pipeline, frames):
    return [pipeline.process(frame, index / FRAME_RATE) for index, frame in enumerate(frames)]


def test_background_flow_matches_the_simulated_motion(make_pipeline):
    previous, current = render_frames(40)[0], render_frames(40)[5]
    pipeline = make_pipeline()
    frames = [
        pipeline.restore_group([rendered.camera], index / FRAME_RATE)[0].frame
        for index, rendered in enumerate(render_frames(40)[:6])
    ]
    gray_images = (rendered.camera[..., 1].copy() for rendered in (current, previous))
    flow = estimate_background_flow(
        *gray_images, frames[-1].motion.get_transform_since(0), (32, 18), None
    )
    grid = np.dstack(np.meshgrid(np.arange(480.0), np.arange(270.0)))
    expected = cv2.perspectiveTransform(
        grid, np.linalg.inv(previous.seabed_homography) @ current.seabed_homography
    )
    assert np.median(np.abs(compute_sampling_grid(flow, (480, 270)) - expected)) < 0.2


def test_at_least_80_percent_of_snow_is_inpainted(make_pipeline):
    sequence = render_frames(10, SIZE, fish_count=0, snow_count=150)
    frames = [rendered.camera for rendered in sequence]
    last_result = process_frames(make_pipeline(occluders="snow"), frames)[-1]
    assert (last_result.source > 0)[sequence[-1].snow].mean() >= 0.8
    assert {region.label for region in last_result.regions} == {"snow"}


@pytest.mark.parametrize("speed", [0, 4])
def test_seabed_texture_and_text_overlay_are_not_snow_or_fouling(make_pipeline, speed):
    frames = [
        rendered.background.copy()
        for rendered in render_frames(45, fish_count=0, speed=speed, water="clear")
    ]
    for index, frame in enumerate(frames):
        cv2.putText(frame, f"D 41.{index} m  H 270", (20, 30), 0, 0.6, (255, 255, 255), 2)
    results = process_frames(make_pipeline(occluders="snow,fouling"), frames)
    assert not any(result.occluded_share for result in results)


def test_fouling_is_detected_after_camera_motion(make_pipeline):
    sequence = render_frames(45, fish_count=0, speed=4, water="clear")
    fouling_mask = make_disc_mask(sequence[0].background, (300, 120), 14)
    opacity = 0.9 * cv2.GaussianBlur(fouling_mask / 255, (0, 0), 4)[..., None]
    frames = [np.uint8(rendered.background * (1 - opacity) + 25 * opacity) for rendered in sequence]
    last_result = process_frames(make_pipeline(occluders="fouling"), frames)[-1]
    assert (last_result.mask > 0)[fouling_mask > 0].mean() > 0.8
    assert last_result.occluded_share < 0.015
