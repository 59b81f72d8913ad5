"""The tracker and the motion classifier, on rendered objects with exact logits and no network."""

import itertools
import logging

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uw_recon_ros import Settings, TrackState
from uw_recon_ros.pipeline.motion.dense_flow import FramePair
from uw_recon_ros.pipeline.motion.gray_frame import GrayFrame
from uw_recon_ros.pipeline.occlusion.motion_classifier import (
    Classification,
    Motion,
    MotionClassifierConfig,
    MotionFeatures,
    classify_motion,
    compute_confidence,
)
from uw_recon_ros.pipeline.occlusion.motion_evidence import classify_pixel_motion
from uw_recon_ros.pipeline.occlusion.tracker import (
    Observation,
    TrackerConfig,
    start_tracks,
    update_tracks,
)

INTERVAL = 0.125  # seconds between updates
FISH, MISSED = 6.0, -9.0  # logits


def make_texture(seed):
    noise = np.random.default_rng(seed).normal(size=(45, 80))
    return cv2.convertScaleAbs(cv2.resize(noise, (320, 180), interpolation=2), alpha=35, beta=128)


def render_scene(objects):
    """Return the image and logits for (x, y, width, height, logit), in low-resolution pixels."""
    image, logits = make_texture(0), np.full((90, 160), MISSED, np.float32)
    for index, (x, y, width, height, logit) in enumerate(objects):
        texture = make_texture(index + 1)[: 2 * height, : 2 * width]
        image[2 * y : 2 * (y + height), 2 * x : 2 * (x + width)] = texture
        logits[y : y + height, x : x + width] = logit
    return image, logits


def run_tracker(scenes, **overrides):
    """Return the TrackSet after each scene."""
    track_ids, history, previous = itertools.count(1), [], None
    for index, objects in enumerate(scenes):
        image, logits = render_scene(objects)
        frame, candidates = GrayFrame(image, index * INTERVAL), np.uint8(logits > -2) * 255
        if previous is None:
            history.append(start_tracks(logits, track_ids))
        else:
            pair, nothing = FramePair(frame, previous[0], np.eye(3)), np.zeros(logits.shape, bool)
            evidence, vacated = classify_pixel_motion(pair, candidates), previous[1] > 0
            observation = Observation(pair, evidence, nothing, nothing, vacated)
            arguments = logits, observation, track_ids, Settings(**overrides), TrackerConfig()
            history.append(update_tracks(history[-1], *arguments))
        previous = frame, candidates
    return history


def list_states(track_set):
    return [(track.id, track.state) for track in (*track_set.tracks, *track_set.hidden_tracks)]


def compute_masked_fraction(track_set, x, y, width, height):
    if track_set.mask_logits is None:
        return 0
    return (track_set.mask_logits[y : y + height, x : x + width] > 0).mean()


def test_swimming_fish_keeps_its_id_and_has_its_velocity():
    history = run_tracker([[(10 + 3 * i, 20 + i, 24, 12, FISH)] for i in range(30)])
    assert list_states(history[0]) == [(1, TrackState.TENTATIVE)]
    assert all(list_states(x) == [(1, TrackState.MOVING)] for x in history[2:])
    assert history[-1].tracks[0].detection.velocity == pytest.approx((24, 8), abs=2)


def test_each_change_of_state_is_logged_with_its_reason(caplog):
    caplog.set_level(logging.DEBUG, "uw_recon_ros.tracker")
    run_tracker([[(40 + 4 * max(i - 8, 0), 40, 24, 12, FISH)] for i in range(14)])
    assert caplog.messages == [
        "track 1: TENTATIVE -> STATIC, because it moves with the background or with the camera",
        "track 1: STATIC -> MOVING, because it moves, and its surroundings do not",
    ]


def test_hidden_fish_regains_its_id():
    scenes = [[] if i in (8, 9, 10) else [(10 + 3 * i, 30, 24, 12, FISH)] for i in range(15)]
    history = run_tracker(scenes)
    assert list_states(history[9]) == [(1, TrackState.LOST)]
    assert history[9].mask_logits is None
    assert list_states(history[-1]) == [(1, TrackState.MOVING)]


def test_two_fish_that_cross_stay_masked_and_keep_their_ids():
    def list_boxes(index):
        return (20 + 4 * index, 30, 14, 12), (110 - 4 * index, 40, 14, 9)

    history = run_tracker([[(*box, FISH) for box in list_boxes(i)] for i in range(20)])
    for index, track_set in list(enumerate(history))[2:]:
        assert min(compute_masked_fraction(track_set, *box) for box in list_boxes(index)) > 0.85
    assert min(len(track_set.tracks) for track_set in history) == 1
    assert list_states(history[-1]) == [(1, TrackState.MOVING), (2, TrackState.MOVING)]


def test_static_object_does_not_inherit_a_passing_fish_state():
    weed = (70, 46, 20, 16)
    history = run_tracker([[(*weed, FISH), (4 + 4 * i, 36, 24, 12, FISH)] for i in range(30)])
    assert max(compute_masked_fraction(x, 70, 52, 20, 10) for x in history) == 0
    assert list_states(history[-1]) == [(1, TrackState.MOVING), (2, TrackState.STATIC)]


def test_static_object_stays_static_through_missed_detections():
    """It then sways, by less than a third of its size."""
    logits = [FISH] * 8 + [MISSED] * 3 + [FISH] * 8
    scenes = [[(60 + 3 * (i > 10) * (i % 2), 40, 24, 12, x)] for i, x in enumerate(logits)]
    history = run_tracker(scenes)
    assert all(track_set.mask_logits is None for track_set in history)
    assert history[-1].tracks[0].state == TrackState.STATIC


def test_mask_takes_in_the_undetected_part_of_a_body():
    scenes = [[(10 + 3 * i, 30, 30, 16, FISH), (40 + 3 * i, 30, 14, 16, MISSED)] for i in range(8)]
    assert compute_masked_fraction(run_tracker(scenes)[-1], 61, 30, 14, 16) > 0.8


def test_detection_on_a_larger_moving_object_is_not_masked():
    scenes = [[(2 + 2 * i, 30, 70, 16, MISSED), (72 + 2 * i, 30, 16, 16, FISH)] for i in range(12)]
    assert all(track_set.mask_logits is None for track_set in run_tracker(scenes))


def test_low_confidence_detection_extends_a_track_but_starts_none():
    def list_scenes(first_logit):
        return [[(10 + 3 * i, 30, 24, 12, first_logit if i < 4 else -1)] for i in range(12)]

    assert compute_masked_fraction(run_tracker(list_scenes(FISH))[-1], 43, 30, 24, 12) > 0.9
    assert not run_tracker(list_scenes(-1))[-1].tracks


@pytest.mark.parametrize("overrides", [{"min_occlusion": 0.03}, {"min_confidence": 0.9999}])
def test_settings_limit_new_occluders(overrides):
    scenes = [[(10 + 3 * i, 30, 24, 12, 4.0)] for i in range(6)]
    assert run_tracker(scenes)[-1].mask_logits is not None
    assert run_tracker(scenes, **overrides)[-1].mask_logits is None


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        (MotionFeatures(3), Classification.NO_EVIDENCE),
        (MotionFeatures(3, moving_fraction=0.8, isolation=1), Classification.MOVES_ALONE),
        (MotionFeatures(3, moving_fraction=0.8), Classification.MOVES),
        (MotionFeatures(3, ambiguous_fraction=0.8), Classification.MAY_BE_PARALLAX),
        (MotionFeatures(3, 0.4, static_fraction=0.5), Classification.FOLLOWS_BACKGROUND),
        (MotionFeatures(8, 0.4, static_fraction=0.5), Classification.MOVES_IN_PART),
        (MotionFeatures(3, 0.8, background_fraction=0.9), Classification.MATCHES_BACKGROUND),
    ],
)
def test_classification(features, expected):
    assert classify_motion(features, MotionClassifierConfig()) is expected


@settings(derandomize=True, deadline=None)
@given(st.floats(-9, 20), st.lists(st.floats(0, 1), min_size=6, max_size=6))
def test_no_appearance_makes_a_mostly_static_region_move(peak_logit, values):
    features, config = MotionFeatures(peak_logit, *values), MotionClassifierConfig()
    if features.static_fraction >= features.moving_fraction:
        assert classify_motion(features, config).motion is not Motion.MOVING
    assert 0 <= compute_confidence(features, config) <= 1
