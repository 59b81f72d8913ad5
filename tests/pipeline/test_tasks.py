"""The frame path, with background tasks whose results arrive a set number of frames late."""

import pickle
from concurrent.futures import Future

import cv2
import numpy as np
import pytest

from helpers.synthetic import (
    compute_mask_recall,
    compute_mean_abs_error,
    crop_panorama,
    make_disc_mask,
    paste_fish,
    render_seabed,
)
from uw_recon_ros import Source
from uw_recon_ros.pipeline import TaskExecutors
from uw_recon_ros.pipeline.tasks import compute_task_timeout

FRAME_RATE = 30


class DelayedExecutor:
    """Finishes each job `delay` frames after the one that started it."""

    def __init__(self, delay):
        self.delay, self._frame_index, self._jobs = delay, 0, []

    def __call__(self, job):
        self._jobs.append((self._frame_index, future := Future(), job))
        return future

    def advance_frame(self):
        self._frame_index += 1
        while self._jobs and self._frame_index - self._jobs[0][0] >= self.delay:
            _, future, job = self._jobs.pop(0)
            future.set_result(job())


def make_delayed_stream(make_pipeline, delay, **settings):
    executor = DelayedExecutor(delay)
    pipeline = make_pipeline(executors=TaskExecutors(executor, executor, executor), **settings)

    def process_frame(index, image, mask=None):
        executor.advance_frame()
        return pipeline.process(image, index / FRAME_RATE, mask)

    return executor, process_frame


def render_swimming_fish(index):
    return paste_fish(crop_panorama(index), (100 + 3 * index, 135))


@pytest.mark.parametrize("delay", [1, 4])
def test_late_masks_are_propagated_to_the_current_frame(make_pipeline, delay):
    _, process_frame = make_delayed_stream(make_pipeline, delay)
    inline_pipeline = make_pipeline()
    for index in range(30):
        image, fish_mask = render_swimming_fish(index)
        result = process_frame(index, image)
        expected_recall = compute_mask_recall(
            inline_pipeline.process(image, index / FRAME_RATE), fish_mask
        )
        assert not result.masks_lapsed
        if index > 20:
            assert compute_mask_recall(result, fish_mask) > max(0.75, 0.9 * expected_recall)
            assert result.occluded_share < 1.6 * fish_mask.mean()


def test_masks_lapse_when_the_segmenter_stalls_and_return_afterward(make_pipeline):
    executor, process_frame = make_delayed_stream(make_pipeline, 1)
    states = []
    for index in range(75):
        executor.delay = 1000 if 15 <= index < 45 else 1
        result = process_frame(index, render_swimming_fish(index)[0])
        states.append((bool(result.regions), result.masks_lapsed))
    assert set(states[14:24]) == set(states[70:]) == {(True, False)}
    assert set(states[33:45]) == {(False, True)}


def test_hole_is_diffused_until_its_patch_arrives(make_pipeline):
    _, process_frame = make_delayed_stream(make_pipeline, 4, occluders=())
    image = cv2.resize(render_seabed(), (1280, 720))
    mask = make_disc_mask(image, (600, 400), 60)
    occluded = np.where(mask[..., None], np.uint8(255), image)
    results = [process_frame(index, occluded, mask) for index in range(5)]
    expected = make_pipeline().restore(image)[mask > 0]
    for result in results:
        assert np.array_equal(result.source == Source.NETWORK, mask > 0)
        assert compute_mean_abs_error(result.inpainted[mask > 0], expected) < 25
    fills = [result.inpainted[mask > 0] for result in results]
    assert compute_mean_abs_error(fills[3], fills[0]) < 0.1
    assert compute_mean_abs_error(fills[4], fills[0]) > 1


def test_late_color_estimate_follows_a_scene_cut_at_once(make_pipeline):
    _, process_frame = make_delayed_stream(make_pipeline, 2, occluders=())
    before, after = render_seabed(), render_seabed(water="turbid", seed=2)
    results = [process_frame(index, after if index > 6 else before) for index in range(13)]
    assert compute_mean_abs_error(results[-1].restored, make_pipeline().restore(after)) < 2


@pytest.mark.parametrize(("interval", "expected"), [(1 / 30, 0), (0.1, 0), (0.3, 0.1), (2, 0.25)])
def test_only_a_slow_camera_waits_for_a_task(interval, expected):
    assert compute_task_timeout(interval) == pytest.approx(expected)


def test_result_can_be_pickled(make_pipeline):
    image = render_seabed()
    result = make_pipeline().process(image, mask=make_disc_mask(image, (99, 99), 20))
    copy = pickle.loads(pickle.dumps(result))
    for name in ("restored", "inpainted", "source", "mask", "navigation"):
        assert np.array_equal(getattr(copy, name), getattr(result, name))
