"""The segmenter's background job: segmentation, motion evidence and tracking of one frame."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ...backends import BackendManager
from ...utils.image_ops import dilate_mask
from ..masks import ConnectedComponents, LowResMask, WorkingMask
from ..motion.dense_flow import ERROR_WINDOW, FramePair, compute_magnitude
from ..motion.estimator import FrameMotion
from ..motion.warp import convert_transform_to_flow, warp_by_flow
from ..types import Frame
from .background_model import BackgroundModel, BackgroundModelConfig, compute_opponent_colors
from .motion_evidence import MotionEvidenceConfig, classify_pixel_motion, classify_rising_pixels
from .segmenter import BACKGROUND_LOGIT, Segmentation, segment_frame
from .tracked_frame import TrackedFrame, compute_low_res_texture
from .tracker import Observation, TrackerConfig, TrackSet, start_tracks, update_tracks
from .velocity import compute_velocity_field


@dataclass(frozen=True)
class TrackingConfig:
    motion_evidence: MotionEvidenceConfig = field(default_factory=MotionEvidenceConfig)
    background_model: BackgroundModelConfig = field(default_factory=BackgroundModelConfig)
    tracker: TrackerConfig = field(default_factory=TrackerConfig)
    max_baseline_duration: float = 0.65  # seconds; slow motion is measurable only over this long
    max_baseline_displacement: float = 4.0  # GrayFrame pixels of camera motion in a long baseline


def track_frame(
    engines: BackendManager,
    frame: Frame,
    motion: FrameMotion,
    user_mask: WorkingMask | None,
    previous: TrackedFrame | None,
    track_ids: Iterator[int],
    config: TrackingConfig,
) -> TrackedFrame:
    current = motion.gray_frame
    size = current.low_res_size
    colors = compute_opponent_colors(frame.thumbnail, size)
    texture = compute_low_res_texture(current.gray, size)
    if previous is None:
        segmentation = segment_frame(engines, frame, current, None, user_mask)
        model = BackgroundModel.create_empty(colors, config.background_model)
        track_sets = {
            label: start_tracks(logits, track_ids)
            for label, logits in select_tracked_logits(segmentation, set()).items()
            if frame.is_stream
        }
        history, new_detections = [segmentation], segmentation.detection_mask
        return TrackedFrame(segmentation, texture, model, history, new_detections, track_sets)

    min_time = current.time - config.max_baseline_duration
    history = [earlier for earlier in previous.history if earlier.frame.time >= min_time]
    pair = motion.create_pair(previous.segmentation.frame)
    long_baseline = find_long_baseline(motion, history[:-1], config)
    baseline, baseline_pair = long_baseline or (previous.segmentation, pair)
    segmentation = segment_frame(engines, frame, current, baseline_pair, user_mask)
    model = previous.background_model.warp_to_frame(pair)
    new_detections = find_new_detections(segmentation, previous.segmentation, pair, config)

    labels = previous.track_sets.keys() & {*frame.settings.occluders, "diver"}
    logits = select_tracked_logits(segmentation, labels)
    track_sets = {}
    if logits:
        candidate_mask = segmentation.low_confidence_mask
        if segmentation.diver_mask is not None:
            candidate_mask = candidate_mask | segmentation.diver_mask
        evidence = classify_pixel_motion(baseline_pair, candidate_mask, config.motion_evidence)
        vacated = baseline_pair.warp_by_camera_motion(baseline.low_confidence_mask)
        vacated = dilate_mask(vacated, ERROR_WINDOW // 2) * ~model.is_valid > 0
        matches = model.match_colors(colors)
        for label, class_logits in logits.items():
            observation = Observation(pair, evidence, matches, new_detections > 0, vacated)
            if evidence is None and label == "bubbles":
                rising = classify_rising_pixels(pair, candidate_mask, config.motion_evidence)
                observation = observation._replace(evidence=rising)
            track_set = previous.track_sets.get(label) or TrackSet.create_empty(size)
            track_set = update_tracks(
                track_set, class_logits, observation, track_ids, frame.settings, config.tracker
            )
            if not track_set.is_empty:
                track_sets[label] = track_set
    return TrackedFrame(
        segmentation,
        texture,
        model.add_observation(colors, segmentation.detection_mask, pair.interval),
        [*history, segmentation],
        new_detections,
        track_sets,
        compute_velocity_field(
            [x.labels for x in track_sets.values()], [x.velocities for x in track_sets.values()]
        ),
    )


def select_tracked_logits(segmentation: Segmentation, labels: set[str]) -> dict[str, np.ndarray]:
    """Return the logits of `labels` and of each class with a detection.

    Dense flow is the largest cost after the network, and clear water thus skips it.
    """
    logits = dict(segmentation.logits)
    if segmentation.diver_logits is not None:
        logits["diver"] = segmentation.diver_logits
    labels = labels | {label for label, values in logits.items() if values.max() > 0}
    absent = np.full(segmentation.frame.low_res_size[::-1], BACKGROUND_LOGIT, np.float32)
    return {label: logits.get(label, absent) for label in sorted(labels)}


def find_long_baseline(
    motion: FrameMotion, history: list[Segmentation], config: TrackingConfig
) -> tuple[Segmentation, FramePair] | None:
    """Return the oldest of `history` since which the camera has hardly moved, and its pair."""
    current = motion.gray_frame
    for previous in history:
        transform = motion.get_transform_since(previous.frame.time)
        if transform is None:
            continue
        flow = convert_transform_to_flow(transform, (2, 2)) * current.gray.shape[::-1]
        if compute_magnitude(flow).mean() <= config.max_baseline_displacement:
            return previous, FramePair(current, previous.frame, transform)
    return None


def find_new_detections(
    current: Segmentation, previous: Segmentation, pair: FramePair, config: TrackingConfig
) -> LowResMask:
    """Return the detections outside the previous low-confidence mask, allowing for parallax."""
    if not current.detection_mask.any():
        return current.detection_mask
    previous_mask = pair.warp_by_camera_motion(previous.low_confidence_mask)
    # Halved, to convert the flow from GrayFrame pixels to low-resolution pixels.
    camera_flow = pair.compute_total_flow(np.float32(0)) / 2
    limits = config.motion_evidence.plane_parallax
    ratios = np.linspace(-limits.max_antiparallel_ratio, limits.max_parallel_ratio, 7).tolist()
    swept_mask = np.maximum.reduce([warp_by_flow(previous_mask, x * camera_flow) for x in ratios])
    regions = ConnectedComponents(current.detection_mask)
    return regions.to_mask(regions.compute_means(swept_mask > 0) < config.tracker.min_overlap)
