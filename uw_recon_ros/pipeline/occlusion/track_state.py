"""One track's state machine. A track is masked only after it has been seen to move.

TENTATIVE -> MOVING <-> LOST, and TENTATIVE or MOVING <-> STATIC.
"""

import logging
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...settings import Settings
from ..types import TrackState
from .motion_classifier import (
    Classification,
    Motion,
    MotionClassifierConfig,
    MotionFeatures,
    classify_motion,
    compute_confidence,
    convert_logit_to_probability,
)

log = logging.getLogger("uw_recon_ros.tracker")


@dataclass(frozen=True)
class TrackStateConfig:
    classifier: MotionClassifierConfig = field(default_factory=MotionClassifierConfig)
    min_immediate_area: float = (
        0.005  # of the frame; a smaller or less certain region must move twice
    )
    hold_increment: float = 0.75  # seconds added to the hold time by each update with motion
    max_hold_time: float = 6.0  # seconds
    min_static_time: float = 0.6  # seconds after which a tentative track can become static


class Detection(NamedTuple):
    """One connected region of a segmentation. Lengths are in low-resolution pixels."""

    box: np.ndarray  # left, top, width and height
    velocity: np.ndarray  # per second, relative to the background
    area_fraction: float  # of the frame
    features: MotionFeatures
    is_in_static_area: bool = False  # it is mostly where a static track was
    is_attached: bool = False  # it moves as a part of a larger object of another class

    def predict_box(self, interval: float) -> np.ndarray:
        return self.box + np.append(self.velocity * interval, (0, 0))


class TrackedObject(NamedTuple):
    id: int
    detection: Detection  # the newest
    state: TrackState = TrackState.TENTATIVE
    state_time: float = 0.0  # seconds since `state` began
    hold_time: float = 0.0  # seconds for which its motion counts without new evidence
    is_hidden: bool = False  # no region matches it, so `detection` is a prediction

    @property
    def is_confirmed(self) -> bool:
        return self.state in (TrackState.MOVING, TrackState.LOST)

    @property
    def confidence(self) -> float:
        return convert_logit_to_probability(self.detection.features.peak_logit)

    def enter_state(self, state: TrackState, reason: str) -> "TrackedObject":
        if state == self.state:
            return self
        log.debug("track %d: %s -> %s, because %s", self.id, self.state.name, state.name, reason)
        return self._replace(state=state, state_time=0.0)


def advance_track(
    track: TrackedObject, interval: float, settings: Settings, config: TrackStateConfig
) -> TrackedObject:
    """Return the state of `track` after its `detection`, `interval` seconds after the last one."""
    detection, features = track.detection, track.detection.features
    track = track._replace(state_time=track.state_time + interval)
    if detection.is_in_static_area:
        reason = "it is where a static object was"
        return track._replace(hold_time=0.0).enter_state(TrackState.STATIC, reason)
    if detection.is_attached:
        # Attachment is often missed, so it outweighs motion, and can leave a negative hold time.
        penalty = 2 * config.hold_increment
        track = track._replace(hold_time=max(track.hold_time - penalty, -penalty))
        if track.hold_time > 0:
            return track
        return track.enter_state(TrackState.TENTATIVE, "it is attached to a larger object")

    classification = classify_motion(features, config.classifier)
    reason = classification.reason
    is_credible = track.is_confirmed or (
        detection.area_fraction >= settings.min_occlusion
        and compute_confidence(features, config.classifier) >= settings.min_confidence
    )
    if classification.motion is Motion.MOVING and is_credible:
        is_moving = track.hold_time > 0 or (
            track.hold_time == 0
            and classification is Classification.MOVES_ALONE
            and detection.area_fraction >= config.min_immediate_area
            and features.peak_logit >= config.classifier.certain_logit
        )
        hold_time = min(track.hold_time + config.hold_increment, config.max_hold_time)
    else:
        is_sustained = track.is_confirmed and classification is Classification.MAY_BE_PARALLAX
        hold_time = max(track.hold_time - interval * (not is_sustained), 0.0)
        is_moving = track.is_confirmed and hold_time > 0
    track = track._replace(hold_time=hold_time)

    if is_moving and features.peak_logit > 0:
        return track.enter_state(TrackState.MOVING, reason)
    if is_moving and classification.motion is not Motion.STATIC:
        track = track._replace(hold_time=min(hold_time, config.hold_increment))
        return track.enter_state(TrackState.LOST, "the detector missed it")
    if is_moving:  # background that the track has left behind
        return track._replace(hold_time=0.0).enter_state(TrackState.TENTATIVE, reason)
    is_settled = track.state != TrackState.TENTATIVE or track.state_time >= config.min_static_time
    if classification.motion is Motion.STATIC and is_settled:
        return track.enter_state(TrackState.STATIC, reason)
    if classification.motion is Motion.UNKNOWN and track.state == TrackState.STATIC:
        return track
    return track.enter_state(TrackState.TENTATIVE, reason)


def hide_track(track: TrackedObject, interval: float) -> TrackedObject:
    """Return `track` after an update in which no region matched it."""
    state_time = track.state_time + interval if track.is_hidden else 0.0
    detection = track.detection._replace(box=track.detection.predict_box(interval))
    track = track.enter_state(TrackState.LOST, "no detection matches it")
    return track._replace(detection=detection, state_time=state_time, is_hidden=True)
