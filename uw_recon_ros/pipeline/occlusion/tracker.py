"""Tracks the detections of one class, after each run of the segmentation network.

Maps are at the low resolution. As in ByteTrack (Zhang et al., 2022), a low-confidence detection
only extends a track.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from ...settings import Settings
from ...utils.image_ops import Size
from ..masks import ConnectedComponents, LowResMask, create_empty_mask
from ..motion.dense_flow import ERROR_WINDOW, FramePair
from ..motion.warp import warp_by_flow
from ..types import TrackState
from .association import associate_detections, count_overlaps
from .motion_classifier import compute_motion_features
from .motion_evidence import MotionEvidence, compute_local_mean
from .segmenter import LOW_CONFIDENCE_LOGIT
from .track_state import Detection, TrackedObject, TrackStateConfig, advance_track, hide_track
from .velocity import compute_velocity_field, estimate_velocities


@dataclass(frozen=True)
class TrackerConfig:
    state: TrackStateConfig = field(default_factory=TrackStateConfig)
    min_overlap: float = 0.3  # of a region's area, for it to continue the tracks that it overlaps
    max_flow_error: float = 19  # gray levels; above this, dense flow has lost a pixel
    max_hidden_time: float = 1.0  # seconds for which a track without a region keeps its id
    min_body_fraction: float = 0.5  # of a moving body that is detected, for all of it to be


class Observation(NamedTuple):
    """The motion cues for one segmented frame. The maps are boolean."""

    pair: FramePair  # this frame and the previously segmented one
    evidence: MotionEvidence | None
    background_matches: np.ndarray  # the color matches the background model
    new_detections: np.ndarray
    vacated: np.ndarray  # may be unmodeled background that a detection uncovered


class TrackSet(NamedTuple):
    """The tracker's state. Label n of `labels` is `tracks[n - 1]`."""

    tracks: tuple[TrackedObject, ...]
    hidden_tracks: tuple[TrackedObject, ...]  # lost, and without a region
    labels: np.ndarray
    detected: LowResMask  # the pixels of confirmed tracks that the network found
    static_area: LowResMask  # where tracks were when they were last seen to be static
    mask_logits: np.ndarray | None = None  # positive on the confirmed tracks; None without any

    @classmethod
    def create_empty(cls, size: Size) -> "TrackSet":
        mask = create_empty_mask(size)
        return cls((), (), mask.astype(np.int16), mask, mask)

    @property
    def velocities(self) -> np.ndarray:
        """By label."""
        return np.array([(0, 0), *(track.detection.velocity for track in self.tracks)], np.float32)

    @property
    def is_empty(self) -> bool:
        return not (self.tracks or self.hidden_tracks or self.static_area.any())


def start_tracks(logits: np.ndarray, track_ids: Iterator[int]) -> TrackSet:
    """Return a tentative track for each detection of a stream's first frame."""
    regions = ConnectedComponents(logits > 0)
    features = compute_motion_features(regions, logits, None, True)
    tracks = tuple(
        TrackedObject(next(track_ids), Detection(box, np.zeros(2), area / logits.size, x))
        for box, area, x in list(zip(regions.boxes, regions.areas, features, strict=True))[1:]
    )
    mask = np.zeros(logits.shape, np.uint8)
    return TrackSet(tracks, (), regions.labels.astype(np.int16), mask, mask)


def update_tracks(
    previous: TrackSet,
    logits: np.ndarray,
    observation: Observation,
    track_ids: Iterator[int],
    settings: Settings,
    config: TrackerConfig,
) -> TrackSet:
    pair, is_candidate = observation.pair, logits > LOW_CONFIDENCE_LOGIT
    predicted_labels = predict_labels(previous, pair)
    was_confirmed = list_confirmed_labels(previous.tracks)
    static_area = (pair.warp_by_camera_motion(previous.static_area) > 127) & is_candidate
    # One missed detection is bridged, unless the object has left or dense flow has lost it.
    tracked = ConnectedComponents(pair.warp_by_dense_flow(previous.detected) > 127)
    is_bridged = tracked.to_image(tracked.compute_means(pair.flow_error) < config.max_flow_error)
    regions, is_attached = find_regions(
        logits, was_confirmed.take(predicted_labels), is_bridged, static_area, observation, config
    )

    overlaps = count_overlaps(regions, predicted_labels, len(was_confirmed))
    # A region that is mostly something else does not inherit the confirmation of a passing fish.
    is_continuation = overlaps @ was_confirmed > config.min_overlap * regions.areas
    overlaps *= was_confirmed == is_continuation[:, None]
    overlaps[:, 0] = 0
    velocities = estimate_velocities(
        regions, pair, overlaps.argmax(1), previous.labels, previous.velocities
    )
    is_in_static_area = regions.compute_means(~static_area) < config.min_overlap
    detections = measure_regions(
        regions, logits, velocities, is_attached, is_in_static_area, observation
    )
    matched, unmatched = associate_detections(
        detections,
        (*previous.tracks, *previous.hidden_tracks),
        overlaps[1:, 1:],
        track_ids,
        pair.interval,
        config.state,
    )
    tracks = tuple(advance_track(track, pair.interval, settings, config.state) for track in matched)
    hidden_tracks = (
        hide_track(track, pair.interval)
        for track in unmatched
        if track.is_confirmed and track.detection.area_fraction >= settings.min_occlusion
    )

    mask = regions.to_mask(list_confirmed_labels(tracks))
    # The logits place the contour between pixels, wherever they agree with the mask.
    mask_logits = np.where(mask, np.maximum(logits, 1), np.minimum(logits, -1))
    seen_static = regions.to_mask(np.array([False, *map(is_seen_static, tracks)]))
    return TrackSet(
        tracks=tracks,
        hidden_tracks=tuple(x for x in hidden_tracks if x.state_time < config.max_hidden_time),
        labels=regions.labels.astype(np.int16),
        detected=mask * is_candidate,
        static_area=seen_static | static_area * np.uint8(255),
        mask_logits=mask_logits if mask.any() else None,
    )


def predict_labels(previous: TrackSet, pair: FramePair) -> np.ndarray:
    """Warp the labels by dense flow, and by the tracks' velocities where that finds none."""
    labels = pair.warp_by_dense_flow(previous.labels, cv2.INTER_NEAREST)
    velocities = compute_velocity_field([previous.labels], [previous.velocities])
    if velocities is None:
        return labels
    flow = velocities * np.float32(-pair.interval)
    moved = warp_by_flow(previous.labels, flow, cv2.INTER_NEAREST)
    return np.where(labels, labels, pair.warp_by_camera_motion(moved, cv2.INTER_NEAREST))


def list_confirmed_labels(tracks: tuple[TrackedObject, ...]) -> np.ndarray:
    return np.array([False, *(track.is_confirmed for track in tracks)])


def is_seen_static(track: TrackedObject) -> bool:
    """A static track that starts to move must not extend the static area as it goes."""
    features = track.detection.features
    return track.state == TrackState.STATIC and (
        track.state_time == 0 or features.static_fraction > features.moving_fraction
    )


def find_regions(
    logits: np.ndarray,
    was_confirmed: np.ndarray,
    is_bridged: np.ndarray,
    static_area: np.ndarray,
    observation: Observation,
    config: TrackerConfig,
) -> tuple[ConnectedComponents, np.ndarray]:
    """Return the regions, and True for each that is attached to a larger moving object.

    A body is a connected area of detected pixels and of moving pixels. A confirmed track takes in
    a body that is mostly detected, so that a fish goes whole.
    """
    is_moving = is_static = np.zeros(logits.shape, bool)
    is_background = observation.background_matches | static_area
    if (evidence := observation.evidence) is not None:
        is_background |= observation.vacated & ~(evidence.displaced | evidence.off_plane)
        moving = evidence.displaced | evidence.changed | evidence.parallax | evidence.untracked
        is_moving = compute_local_mean(moving | evidence.off_plane, ERROR_WINDOW) > 0.5
        is_static = compute_local_mean(evidence.static, ERROR_WINDOW) > 0.5
    is_extension = (logits > LOW_CONFIDENCE_LOGIT) & (was_confirmed | is_moving)
    pixels = (logits > 0) | is_extension | is_bridged
    # The evidence is averaged over a window, and so extends beyond an object.
    is_foreground = cv2.erode(is_moving.view(np.uint8), None).view(bool) & ~is_background
    bodies = ConnectedComponents(pixels | is_foreground)
    is_near_detection = cv2.dilate(pixels.view(np.uint8), None)
    is_whole = bodies.compute_means(is_near_detection) >= config.min_body_fraction
    has_track = bodies.compute_means(was_confirmed & pixels) > 0
    pixels &= bodies.to_image(has_track | (bodies.compute_maxima(logits) > 0))
    pixels |= bodies.to_image(has_track & is_whole)
    # A static object that a track touches is cut off, and remains a region of its own.
    is_separate = bodies.to_image(has_track) & is_static & (static_area | ~was_confirmed)
    is_detached = cv2.erode((is_separate | ~pixels).view(np.uint8), None) > 0
    regions = ConnectedComponents(pixels & (~is_separate | is_detached & (logits > 0)))
    return regions, regions.compute_means(bodies.to_image(is_whole)) == 0


def measure_regions(
    regions: ConnectedComponents,
    logits: np.ndarray,
    velocities: np.ndarray,
    is_attached: np.ndarray,
    is_in_static_area: np.ndarray,
    observation: Observation,
) -> list[Detection]:
    """Return a detection for each region from label 1 on."""
    _, evidence, background_matches, new_detections, _ = observation
    is_new = regions.compute_means(new_detections) > 0.5
    columns = zip(
        regions.boxes,
        velocities,
        (regions.areas / logits.size).tolist(),
        compute_motion_features(regions, logits, evidence, is_new, background_matches),
        is_in_static_area.tolist(),
        is_attached.tolist(),
        strict=True,
    )
    return [Detection(*row) for row in columns][1:]
