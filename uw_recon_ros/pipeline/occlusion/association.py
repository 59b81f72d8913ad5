"""Assigns detections to tracks: by mask overlap after warping, and else by predicted boxes."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..masks import ConnectedComponents
from .track_state import Detection, TrackedObject, TrackStateConfig


def count_overlaps(
    regions: ConnectedComponents, labels: np.ndarray, label_count: int
) -> np.ndarray:
    """Return the number of pixels that each region shares with each label of `labels`."""
    pairs = (regions.labels * label_count + labels)[regions.labels > 0]
    return np.bincount(pairs, minlength=regions.count * label_count).reshape(-1, label_count)


def compute_box_ious(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the intersection over union of `box` with each row of `boxes`, as (x, y, w, h)."""
    ends = np.minimum(box[:2] + box[2:], boxes[:, :2] + boxes[:, 2:])
    intersections = (ends - np.maximum(box[:2], boxes[:, :2])).clip(0).prod(1)
    return intersections / (box[2:].prod() + boxes[:, 2:].prod(1) - intersections)


def associate_detections(
    detections: Sequence[Detection],
    tracks: Sequence[TrackedObject],
    overlaps: np.ndarray,
    track_ids: Iterator[int],
    interval: float,
    config: TrackStateConfig,
) -> tuple[list[TrackedObject], list[TrackedObject]]:
    """Return a track for each of `detections`, and the `tracks` that got no detection.

    `overlaps` is detections x tracks, in pixels; it may omit trailing tracks. When a shoal splits,
    its largest part continues its track, and the other parts start in the same state.
    """
    is_free = np.ones(len(tracks), bool)
    largest_overlaps = overlaps.max(1, initial=0)
    matched: dict[int, TrackedObject] = {}
    parents: dict[int, TrackedObject | None] = {}
    for index in np.argsort(-largest_overlaps, kind="stable").tolist():
        parent_index = overlaps[index].argmax() if largest_overlaps[index] else None
        if parent_index is not None and is_free[parent_index]:
            is_free[parent_index] = False
            matched[index] = tracks[parent_index]._replace(detection=detections[index])
        else:
            parents[index] = None if parent_index is None else tracks[parent_index]

    # A track that was hidden, merged with another or too fast for dense flow regains its id.
    boxes = np.array([track.detection.predict_box(interval) for track in tracks]).reshape(-1, 4)
    for index, parent in parents.items():
        detection = detections[index]
        ious = compute_box_ious(detection.box, boxes) * is_free
        if ious.any():
            is_free[ious.argmax()] = False
            track_id, hold_time = tracks[ious.argmax()].id, tracks[ious.argmax()].hold_time
        else:
            track_id, hold_time = next(track_ids), 0.0
        parent = parent or TrackedObject(track_id, detection, hold_time=hold_time)
        # Only a track's own motion can keep it confirmed for long.
        is_static = detection.features.static_fraction > detection.features.moving_fraction
        hold_time = 0.0 if is_static else min(parent.hold_time, config.hold_increment)
        matched[index] = parent._replace(id=track_id, detection=detection, hold_time=hold_time)
    unmatched = [track for track, free in zip(tracks, is_free, strict=True) if free]
    return [matched[index] for index in range(len(detections))], unmatched
