"""Which earlier frames may fill a hole: old ones only if camera and scene are unchanged."""

import cv2
import numpy as np
import pytest

from helpers.synthetic import compute_mean_abs_error, crop_panorama, make_disc_mask
from uw_recon_ros import Source

FRAME_RATE = 10


def process_frame(pipeline, index, image, *hole_centers):
    mask = np.zeros(image.shape[:2], np.uint8)
    for center in hole_centers:
        mask |= make_disc_mask(image, center, 40)
    occluded = np.where(mask[..., None], np.uint8(90), image)
    return pipeline.process(occluded, index / FRAME_RATE, mask)


@pytest.mark.parametrize(("settings", "max_age"), [({}, 8), ({"max_memory_age": 2.5}, 2.5)])
def test_stationary_camera_fills_from_keyframes_up_to_max_memory_age(
    make_pipeline, settings, max_age
):
    pipeline, image = make_pipeline(occluders=(), strength=0, **settings), crop_panorama(0)
    process_frame(pipeline, 0, image)
    for index in range(1, round(FRAME_RATE * max_age) + 3):
        result = process_frame(pipeline, index, image, (240, 135), (5 * index, 40))
        is_recent = index / FRAME_RATE <= max_age
        assert result.source[135, 240] == (Source.MEMORY if is_recent else Source.NETWORK)
        if is_recent:
            box = np.s_[115:155, 220:260]
            assert compute_mean_abs_error(result.inpainted[box], image[box]) < 2


def test_old_keyframe_is_not_used_after_the_camera_has_moved(make_pipeline):
    pipeline, sources = make_pipeline(occluders=(), strength=0), []
    process_frame(pipeline, 0, crop_panorama(0))
    for index in range(1, 14):
        result = process_frame(pipeline, index, crop_panorama(3 * index), (240 - 3 * index, 135))
        sources.append(result.source[135, 240 - 3 * index])
    assert sources == [Source.MEMORY] * 10 + [Source.NETWORK] * 3


def test_removed_marker_does_not_come_back_from_behind_a_fish(make_pipeline):
    """The first frame is kept, as the only one that shows the scene behind another hole."""
    pipeline, image = make_pipeline(occluders=(), strength=0), crop_panorama(0)
    with_marker = cv2.rectangle(image.copy(), (228, 123), (252, 147), (255, 0, 255), -1)
    process_frame(pipeline, 0, with_marker)
    for index in range(1, 15):
        process_frame(pipeline, index, with_marker if index < 13 else image, (80, 135))
    pipeline_keyframes = pipeline._inpainting_stages[0]._keyframes
    # Evict the frames that show the scene without the marker.
    pipeline_keyframes.keyframes = [x for x in pipeline_keyframes.keyframes if x.time < 0.5]
    result = process_frame(pipeline, 15, image, (80, 135), (240, 135))
    assert result.source[135, 80] == Source.MEMORY
    assert result.inpainted[123:148, 228:253, 1].min() > 30
