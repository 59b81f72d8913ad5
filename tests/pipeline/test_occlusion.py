"""The occlusion stage masks only moving objects. One fish sprite is either static or moving."""

import cv2
import numpy as np
import pytest

from helpers.synthetic import (
    FRAME_RATE,
    compute_mask_recall,
    crop_panorama,
    paste_fish,
    render_frames,
    render_panorama,
)
from uw_recon_ros import Pipeline, Source
from uw_recon_ros.simulation import DiveSimulator
from uw_recon_ros.simulation.particles import Plume
from uw_recon_ros.utils.image_ops import dilate_mask, from_float32, to_float32

SIZE = (480, 270)


def test_fish_sprite_is_detected_in_a_still_image(make_pipeline):
    image, fish_mask = paste_fish(crop_panorama(0), (240, 135))
    assert compute_mask_recall(make_pipeline().process(image), fish_mask) > 0.8


def add_caustics(image, time):
    y, x = np.mgrid[: SIZE[1], : SIZE[0]]
    caustics = np.sin(x / 9 + 3 * np.sin(y / 13 + 7 * time)) * np.sin(y / 7 - 11 * time)
    return cv2.multiply(image, cv2.merge([1 + 0.25 * caustics] * 3), dtype=cv2.CV_8U)


def add_lamp_lighting(image):
    y, x = np.mgrid[-1 : 1 : SIZE[1] * 1j, -1 : 1 : SIZE[0] * 1j]
    illumination = 1.2 * np.exp(-x * x - y * y)
    illumination[170:, 150:260] *= 0.5  # the vehicle's shadow
    return cv2.multiply(image, cv2.merge([illumination] * 3), dtype=cv2.CV_8U)


def add_text_overlay(image):
    for row in (20, 45, 255):
        cv2.putText(image, "DIVE 1451   DEPTH 0932   HDG 270", (8, row), 0, 0.7, (255,) * 3, 2)
    return image


def add_hull(image):
    image[170:] = render_panorama()[:100, -SIZE[0] :]
    return image


def render_static_object(time, render_background=crop_panorama):
    """Return a frame of a panning camera, with the sprite attached to the background."""
    return paste_fish(render_background(40 * time), (330 - round(40 * time), 110))[0]


STATIC_SCENES = {
    "stationary camera": lambda time: render_static_object(0),
    "attached to the seabed": render_static_object,
    "attached to the camera": lambda time: paste_fish(crop_panorama(40 * time), (240, 135))[0],
    "caustics": lambda time: add_caustics(render_static_object(time), time),
    "caustics, stationary camera": lambda time: add_caustics(render_static_object(0), time),
    "lamp lighting": lambda time: add_lamp_lighting(render_static_object(time)),
    "hull in view": lambda time: add_hull(render_static_object(time)),
    "text overlay": lambda time: add_text_overlay(
        render_static_object(time, lambda x: cv2.blur(crop_panorama(x), (41, 41)))
    ),
    "open water": lambda time: render_static_object(
        time, lambda x: np.full_like(crop_panorama(0), (140, 110, 40))
    ),
}


@pytest.mark.parametrize("frame_rate", [1, 10])
@pytest.mark.parametrize("case", STATIC_SCENES)
def test_static_object_is_not_masked(make_pipeline, case, frame_rate):
    pipeline = make_pipeline()
    for index in range(6 if frame_rate == 1 else 10):
        time = index / frame_rate
        assert not pipeline.process(STATIC_SCENES[case](time), time).regions


def test_near_static_object_with_parallax_is_not_masked(make_pipeline):
    pipeline = make_pipeline()
    for index in range(12):
        scene, x = crop_panorama(4 * index), 330 - 7 * index
        scene[110:, x - 25 : x + 25] = render_panorama()[:160, 800:850]
        assert not pipeline.process(paste_fish(scene, (x, 110))[0], index / 10).regions


@pytest.mark.parametrize(("frame_rate", "pan_speed"), [(1, 0), (1, 30), (5, 40), (30, 0), (30, 40)])
def test_fish_is_masked_only_after_it_moves(make_pipeline, frame_rate, pan_speed):
    pipeline, recalls = make_pipeline(), []
    for time in np.arange(max(4, frame_rate // 2)) / frame_rate:
        image, fish_mask = paste_fish(
            crop_panorama(pan_speed * time), (120 + 70 * time, 70 + 45 * time)
        )
        recalls.append(compute_mask_recall(pipeline.process(image, time), fish_mask))
    assert recalls[0] == 0
    assert min(recalls[max(2, frame_rate // 4) :]) > 0.8


def test_stopped_fish_stays_masked_until_its_hold_time_ends(make_pipeline):
    pipeline, recalls = make_pipeline(), {}
    for time in [*np.arange(10) / 10, *range(1, 14)]:
        image, fish_mask = paste_fish(crop_panorama(0), (150 + 70 * min(time, 1), 135))
        recalls[time] = compute_mask_recall(pipeline.process(image, time), fish_mask)
    assert min(recalls[second] for second in range(1, 6)) > 0.8
    assert recalls[13] == 0


def test_passing_fish_does_not_transfer_its_state_to_a_static_object(make_pipeline):
    pipeline, (scene, static_mask) = make_pipeline(), paste_fish(crop_panorama(0), (240, 150))
    for index in range(34):
        image, fish_mask = paste_fish(scene, (30 + 12 * index, 128))
        result = pipeline.process(image, index / 10)
    assert compute_mask_recall(result, fish_mask) > 0.8
    assert compute_mask_recall(result, static_mask) == 0


class PatchedDetectorBackend:
    """Wraps `engines`, and replaces the detector's logits by `patch_logits(logits, run_count)`."""

    def __init__(self, engines, patch_logits):
        self.engines, self.bundle = engines, engines.bundle
        self.patch_logits, self.run_count = patch_logits, 0

    def run(self, operation):
        result = self.engines.run(operation)
        if isinstance(result, np.ndarray) and result.dtype == np.float32 and len(result) == 3:
            self.run_count += 1
            return self.patch_logits(result.copy(), self.run_count)
        return result


def make_low_confidence_pipeline(engines, max_logit):
    backend = PatchedDetectorBackend(engines, lambda logits, _: np.minimum(logits, max_logit))
    return Pipeline(engines=backend)


def process_moving_fish(pipeline, frame_count, frame_rate):
    """Yield each frame's result and ground-truth mask, for a fish at constant velocity."""
    for index in range(frame_count):
        image, fish_mask = paste_fish(crop_panorama(0), (120 + 60 * index / frame_rate, 135))
        yield pipeline.process(image, index / frame_rate), fish_mask


def test_mask_survives_one_missed_detection_but_not_several(engines):
    backend = PatchedDetectorBackend(engines, lambda logits, count: logits - 30 * (count > 4))
    pipeline = Pipeline(engines=backend)
    recalls = [compute_mask_recall(*pair) for pair in process_moving_fish(pipeline, 10, 10)]
    assert min(recalls[3:5]) > 0.7
    assert recalls[-1] == 0


def test_low_confidence_fish_is_masked_when_it_moves(engines):
    pipeline = make_low_confidence_pipeline(engines, max_logit=0.5)
    assert not pipeline.process(paste_fish(crop_panorama(0), (240, 135))[0]).regions
    assert compute_mask_recall(*list(process_moving_fish(pipeline, 4, 10))[-1]) > 0.8


def test_low_confidence_swaying_object_is_not_masked(engines):
    pipeline = make_low_confidence_pipeline(engines, max_logit=2)
    for index in range(20):
        image, _ = paste_fish(crop_panorama(0), (240 + 2.5 * np.sin(index / 3), 135))
        assert not pipeline.process(image, index / 10).regions


@pytest.mark.parametrize("exposure", [1, 1.1])
def test_suddenly_swaying_object_with_background_colors_is_not_masked(engines, exposure):
    static_run_count = 12  # runs in which the detector classifies it as background

    def limit_logits(logits, run_count):
        return np.minimum(logits, 3 if run_count > static_run_count else -4)

    pipeline = Pipeline(engines=PatchedDetectorBackend(engines, limit_logits))
    for index in range(2 * static_run_count):
        swaying = index >= static_run_count
        image, _ = paste_fish(crop_panorama(0), (240, 135 + 9 * np.sin(2 * index) * swaying))
        image = cv2.convertScaleAbs(image, alpha=exposure if swaying else 1)
        assert not pipeline.process(image, index / 7).regions


def test_low_confidence_fish_entering_a_modeled_background_is_masked(engines):
    pipeline = make_low_confidence_pipeline(engines, max_logit=0.5)
    for index in range(-15, 0):
        pipeline.process(crop_panorama(0), index / 10)
    assert compute_mask_recall(*list(process_moving_fish(pipeline, 6, 10))[-1]) > 0.8


def test_static_object_that_starts_to_oscillate_is_not_masked(make_pipeline):
    pipeline = make_pipeline()
    for index in range(24):
        sway = 5 * np.sin(index) * (index > 11)
        image, _ = paste_fish(crop_panorama(0), (240 + sway, 135))
        assert not pipeline.process(image, index / 10).regions


def test_resting_fish_is_masked_after_it_leaves_its_position(make_pipeline):
    pipeline = make_pipeline()
    for index in range(22):
        image, fish_mask = paste_fish(crop_panorama(0), (150 + 12 * max(index - 11, 0), 135))
        result = pipeline.process(image, index / 10)
    assert compute_mask_recall(result, fish_mask) > 0.8


def test_fish_appearing_between_segmentations_is_masked_immediately(make_pipeline):
    pipeline = make_pipeline()
    for index in range(9):
        pipeline.process(crop_panorama(0), index / 30)
    image, fish_mask = paste_fish(crop_panorama(0), (240, 135))
    assert compute_mask_recall(pipeline.process(image, 9 / 30), fish_mask) > 0.8


def test_mask_is_cleared_when_the_fish_disappears(make_pipeline):
    pipeline = make_pipeline()
    result, fish_mask = list(process_moving_fish(pipeline, 9, 30))[-1]
    assert compute_mask_recall(result, fish_mask) > 0.8
    assert compute_mask_recall(pipeline.process(crop_panorama(0), 9 / 30), fish_mask) < 0.1


def test_segmentation_is_scheduled_by_stamps_and_propagated_between_runs(engines):
    backend = PatchedDetectorBackend(engines, lambda logits, _: logits)
    frames = process_moving_fish(Pipeline(engines=backend), 15, 30)
    recalls = [compute_mask_recall(*pair) for pair in frames]
    assert backend.run_count == 4
    assert min(recalls[6:]) > 0.85


def test_diver_pixels_are_never_inpainted(engines):
    def set_left_half_to_diver(logits, run_count):
        # The second run is on the horizontally flipped image.
        unflipped = logits if run_count == 1 else logits[..., ::-1]
        unflipped[2, :, : logits.shape[2] // 2] = 30
        return logits

    pipeline = Pipeline(engines=PatchedDetectorBackend(engines, set_left_half_to_diver))
    image, fish_mask = paste_fish(crop_panorama(0), (90, 60), (240, 135))
    external_mask = np.zeros(fish_mask.shape, np.uint8)
    external_mask[200:230, 200:280] = 255
    result = pipeline.process(image, mask=external_mask)
    assert np.array_equal(result.inpainted[:, :238], result.restored[:, :238])
    assert (result.source[200:230, 200:238] == Source.UNFILLED).all()
    assert (result.source[:, 250:][fish_mask[:, 250:]] == Source.NETWORK).mean() > 0.9


def test_object_present_in_overlapping_images_is_not_masked(make_pipeline):
    pipeline, survey_images = make_pipeline(), [render_static_object(time) for time in (0, 1.5, 3)]
    static_mask = paste_fish(crop_panorama(60), (270, 110))[1]
    image, fish_mask = paste_fish(survey_images[1], (200, 210))
    (restored,) = pipeline.restore_group([image])
    result = pipeline.remove_occluders(restored, neighbours=survey_images[::2])
    assert compute_mask_recall(result, fish_mask) > 0.8
    assert compute_mask_recall(result, static_mask) == 0
    unrelated_result = pipeline.remove_occluders(
        restored, neighbours=[render_frames(1, seed=9)[0].background]
    )
    assert compute_mask_recall(unrelated_result, static_mask) > 0.8


def test_particles_on_the_seabed_or_the_port_are_not_snow(make_pipeline):
    rng, pipeline = np.random.default_rng(0), make_pipeline(occluders="snow")
    shells, dust = rng.integers(0, (960, 270), (300, 2)), rng.integers(0, SIZE, (80, 2))
    for index in range(8):
        image = crop_panorama(5 * index) // 2
        for x, y in [*(shells - (5 * index, 0)), *dust]:
            cv2.circle(image, (int(x), int(y)), 1, (255, 255, 255), -1)
        assert not pipeline.process(add_text_overlay(image), index / FRAME_RATE).regions


def add_mooring(image, x):
    """Return `image` with a dark pole, a bright buoy and bright cable ties, and their mask."""
    layer = np.zeros_like(image)
    cv2.line(layer, (x, 60), (x, SIZE[1]), (1, 1, 1), 5)
    cv2.circle(layer, (x, 50), 14, (230,) * 3, -1)
    for y, length in ((110, 7), (160, -8), (210, 24)):
        cv2.line(layer, (x, y), (x + length, y - abs(length) // 2), (200,) * 3, 2)
    return np.where(layer > 0, layer, image), layer[..., 0] > 0


def process_with_snow(make_pipeline, render_scene):
    """Yield each frame's result, the static mask from `render_scene`, and the snow mask."""
    pipeline, simulator = (
        make_pipeline(occluders="snow"),
        DiveSimulator(SIZE, seed=3, fish_count=0, snow_count=120),
    )
    for index in range(8):
        image, static_mask = render_scene(index)
        canvas = to_float32(image)
        snow_mask = simulator.add_occluders(canvas, index / FRAME_RATE)[2]
        image_with_snow = np.where(static_mask[..., None], image, from_float32(canvas, image))
        yield (
            pipeline.process(image_with_snow, index / FRAME_RATE),
            static_mask,
            snow_mask & ~static_mask,
        )


def assert_only_snow_is_masked(frames):
    for result, static_mask, snow_mask in list(frames)[1:]:
        assert compute_mask_recall(result, snow_mask) > 0.5
        near_snow = dilate_mask(np.uint8(snow_mask), 4) > 0
        assert not result.mask[static_mask & ~near_snow].any()


@pytest.mark.parametrize("parallax", [3, 6, -9])
def test_snow_is_masked_but_ties_on_a_near_mooring_are_not(make_pipeline, parallax):
    def render_scene(index):
        return add_mooring(crop_panorama(2 * index) // 2, 240 - (2 + parallax) * index)

    assert_only_snow_is_masked(process_with_snow(make_pipeline, render_scene))


def test_snow_is_masked_but_newly_visible_shells_are_not(make_pipeline):
    shells = np.zeros((SIZE[1], 960), np.uint8)
    for x, y in np.random.default_rng(0).integers((470, 0), (540, 270), (60, 2)):
        cv2.circle(shells, (int(x), int(y)), 1, 1, -1)

    def render_scene(index):
        static_mask = shells[:, 6 * index :][:, : SIZE[0]] > 0
        image = np.where(static_mask[..., None], np.uint8(255), crop_panorama(6 * index) // 2)
        return image, static_mask

    assert_only_snow_is_masked(process_with_snow(make_pipeline, render_scene))


def process_drifting_snow(make_pipeline, draw_scene):
    """Return the last of 12 results for 16 faint, slow particles in water, and their centers."""
    pipeline = make_pipeline(occluders="snow")
    origins = np.array([(30 + 55 * x, 70 + 55 * y + 9 * (x % 2)) for x in range(8) for y in (0, 1)])
    velocities = np.resize([(1, 0), (-1, 1), (0, 1), (1, 1), (-1, 0)], origins.shape)
    for index in range(12):
        image = crop_panorama(0) // 2
        image[:190] = (70, 50, 20)
        for x, y in (centers := (origins + index * velocities).tolist()):
            cv2.circle(image, (x, y), 2, (95, 78, 50), -1)
        draw_scene(image, index)
        result = pipeline.process(image, index / 30)
    return result, centers


def test_slow_faint_snow_is_masked_but_text_lights_and_laser_dots_are_not(make_pipeline):
    def draw_scene(image, index):
        cv2.putText(image, f"DEPTH {932 + 7 * index}", (8, 25), 0, 0.5, (150,) * 3, 1)
        cv2.circle(image, (200 + index, 30), 2, (255, 255, 255), -1)
        cv2.circle(image, (300 + index, 30), 2, (70, 50, 200), -1)
        cv2.circle(image, (360 - index, 30), 2, (70, 170, 20), -1)

    result, centers = process_drifting_snow(make_pipeline, draw_scene)
    assert np.mean([result.mask[y, x] > 0 for x, y in centers]) > 0.8
    assert not result.mask[:45].any()


def test_faint_spots_on_a_smooth_seabed_are_not_snow(make_pipeline):
    seabed, pipeline = np.full((270, 600, 3), (70, 50, 20), np.uint8), make_pipeline()
    for x, y in np.random.default_rng(0).integers(0, (600, 270), (60, 2)).tolist():
        cv2.circle(seabed, (x, y), 2, (95, 78, 50), -1)
    for index in range(12):
        assert not pipeline.process(seabed[:, index : index + 480], index / 30).regions


def test_region_has_the_id_and_the_velocity_of_its_track(make_pipeline):
    pipeline, results = make_pipeline(), []
    for index in range(40):  # the fish moves at 120 px/s over the seabed, and 90 px/s in the image
        image, _ = paste_fish(crop_panorama(index), (100 + 3 * index, 135))
        results.append(pipeline.process(image, index / 30))
    regions = [result.regions[0] for result in results[12:]]
    (track,) = (track for track in results[-1].tracks if track.is_masked)
    assert {region.track_id for region in regions} == {track.id}
    assert track.velocity == regions[-1].velocity == pytest.approx((120, 0), abs=15)
    assert track.box == pytest.approx(regions[-1].box, abs=10)
    assert pipeline.process(image).regions[0].track_id is None


def test_diver_veto_follows_the_diver_between_segmentations_in_a_pan(engines):
    def get_diver_columns(index, width=SIZE[0]):
        return slice(*(round(width * (x - 9 * index) / SIZE[0]) for x in (300, 350)))

    def add_diver(logits, _):
        logits[2, :, get_diver_columns(index, logits.shape[2])] = 30
        return logits

    backend = PatchedDetectorBackend(engines, add_diver)
    pipeline, external_mask = Pipeline(engines=backend), np.zeros(SIZE[::-1], np.uint8)
    external_mask[100:150] = 255
    for index in range(12):
        source = pipeline.process(crop_panorama(9 * index), index / 30, external_mask).source
        is_filled = source[100:150] != Source.UNFILLED
        assert is_filled[:, get_diver_columns(index)].mean() < 0.05
        assert is_filled[:, :150].all()
    assert backend.run_count < 6


def draw_manipulator(image, index):
    """Draw a jointed arm with an orange gripper, and return the gripper's mask."""
    elbow, wrist = (90 + 3 * index, 250 - index), (150 + 5 * index, 190 - 2 * index)
    cv2.polylines(image, [np.array([(40, 300), elbow, wrist])], False, (165, 170, 130), 20)
    for joint in (elbow, wrist):
        cv2.circle(image, joint, 13, (55, 55, 35), -1)
    jaws = [np.array([(0, 0), (24, 16 * s - 10), (50, 6 * s - 20)]) + wrist for s in (-1, 1)]
    mask = cv2.polylines(np.zeros(image.shape[:2], np.uint8), jaws, False, 1, 6) > 0
    image[mask] = (60, 140, 170)
    return mask


def draw_vehicle(image, index):
    """Draw a yellow torpedo-shaped vehicle, and return its mask."""
    x, mask = 90 + 7 * index, np.zeros(image.shape[:2], np.uint8)
    image[cv2.line(mask, (x - 50, 120), (x + 50, 120), 1, 26) > 0] = (60, 200, 170)
    for corners in (((x - 70, 100), (x - 62, 140)), ((x - 5, 96), (x + 3, 108))):
        cv2.rectangle(image, *corners, (55, 55, 35), -1)
    return mask > 0


@pytest.mark.parametrize("draw_equipment", [draw_manipulator, draw_vehicle])
def test_moving_equipment_is_not_masked(make_pipeline, draw_equipment):
    pipeline = make_pipeline()
    for index in range(24):
        image = crop_panorama(0)
        mask = draw_equipment(image, index)
        result = pipeline.process(cv2.GaussianBlur(image, (0, 0), 0.7), index / 15)
        assert compute_mask_recall(result, mask) == 0


@pytest.mark.parametrize(("speed", "expected"), [(1, True), (0, False)])
def test_plume_in_open_water_is_masked_only_if_it_rises(make_pipeline, speed, expected):
    pipeline, plume = make_pipeline(occluders="bubbles"), Plume(np.random.default_rng(1))
    for index in range(12):
        canvas = np.full((*SIZE[::-1], 3), (0.55, 0.4, 0.1), np.float32)
        coverage = np.zeros(SIZE[::-1], np.float32)
        plume.draw(canvas, coverage, speed * index / 15)
        result = pipeline.process(np.uint8(255 * canvas), index / 15)
    assert bool(result.regions) == expected
    assert compute_mask_recall(result, coverage > 0.5) >= 0.8 * expected


def test_part_of_a_fish_that_was_missed_before_it_moved_is_not_copied_back(engines):
    def miss_right_part(logits, run_count):
        logits[0, :, logits.shape[2] // 2 :] -= 30 * (run_count <= 4)
        return logits

    pipeline = Pipeline(engines=PatchedDetectorBackend(engines, miss_right_part), strength=0)
    for index in range(9):
        image, fish_mask = paste_fish(crop_panorama(0), (225, 135 + 4 * max(index - 4, 0)))
        result = pipeline.process(image, index / 10)
    assert compute_mask_recall(result, fish_mask) > 0.8
    errors = cv2.absdiff(result.inpainted, crop_panorama(0)).max(2)
    assert (errors[result.source == Source.MEMORY] > 30).mean() < 0.05
