"""Decides when a frame is segmented, and provides the newest result to every frame."""

import itertools
from dataclasses import dataclass, field
from functools import partial

import cv2
import numpy as np

from ...backends import BackendManager
from ...utils.image_ops import dilate_mask
from ..masks import WorkingMask
from ..motion.estimator import FrameMotion
from ..tasks import BackgroundTask, TaskExecutor
from ..types import Frame
from .tracked_frame import PropagatedFrame, TrackedFrame, compute_low_res_texture
from .tracking_job import TrackingConfig, track_frame


@dataclass(frozen=True)
class SchedulerConfig:
    """Errors are mean absolute differences of the low-resolution texture, in gray levels."""

    tracking: TrackingConfig = field(default_factory=TrackingConfig)
    period: float = 0.13  # seconds of stream time between runs of the network
    max_age: float = 0.5  # seconds after which a result lapses, if that exceeds two frame periods
    max_error: float = 27  # of the prediction; more triggers a run
    new_motion_error_ratio: float = 3  # times the frame's mean error; added outside the detections
    new_motion_window: int = 7  # low-resolution pixels


class SegmentationScheduler:
    """Serves one stream segment or one still image."""

    def __init__(
        self, engines: BackendManager, executor: TaskExecutor, config: SchedulerConfig
    ) -> None:
        self._engines, self._config = engines, config
        self._task: BackgroundTask[TrackedFrame] = BackgroundTask(executor)
        self._track_ids = itertools.count(1)
        self._latest: TrackedFrame | None = None
        self._previous_frame_time = 0.0

    def update(
        self, frame: Frame, motion: FrameMotion, user_mask: WorkingMask | None
    ) -> PropagatedFrame | None:
        """Return the newest result, propagated to `frame`; None if there is none or it lapsed."""
        config = self._config
        interval, self._previous_frame_time = frame.time - self._previous_frame_time, frame.time
        propagated = self._propagate_latest(self._task.poll_result(), motion)
        if self._task.is_idle and (
            propagated is None or is_segmentation_due(propagated, motion.gray, interval, config)
        ):
            inputs = frame, motion, user_mask, self._latest, self._track_ids
            job = partial(track_frame, self._engines, *inputs, config.tracking)
            if result := self._task.start_job(job, frame.interval):
                propagated = self._propagate_latest(result, motion)
        if propagated is None or propagated.age > max(config.max_age, 2 * interval):
            return None
        return propagated

    def _propagate_latest(
        self, result: TrackedFrame | None, motion: FrameMotion
    ) -> PropagatedFrame | None:
        self._latest = latest = result or self._latest
        if latest is None:
            return None
        transform = motion.get_transform_since(latest.time)
        return PropagatedFrame(latest, motion.time - latest.time, transform, result is not None)


def is_segmentation_due(
    propagated: PropagatedFrame, gray: np.ndarray, interval: float, config: SchedulerConfig
) -> bool:
    """Return True at the frame nearest the end of `config.period`, or on unpredicted motion."""
    if propagated.age + interval / 2 >= config.period:
        return True
    texture = compute_low_res_texture(gray, propagated.latest.segmentation.frame.low_res_size)
    if has_tracking_error(propagated, texture, config):
        return True
    return has_new_motion(propagated, texture, config)


def has_tracking_error(
    propagated: PropagatedFrame, texture: np.ndarray, config: SchedulerConfig
) -> bool:
    """Return whether `texture` differs from its prediction inside the propagated detections."""
    mask = propagated.latest.segmentation.detection_mask
    if not mask.any():
        return False
    errors = cv2.absdiff(texture, propagated.propagate_map(propagated.latest.texture))
    return cv2.mean(errors, propagated.propagate_map(mask))[0] > config.max_error


def has_new_motion(
    propagated: PropagatedFrame, texture: np.ndarray, config: SchedulerConfig
) -> bool:
    """Return whether a window away from all detections changed much more than the frame's mean."""
    latest, window = propagated.latest, config.new_motion_window
    if propagated.transform is None:
        return False
    errors = cv2.absdiff(texture, propagated.warp_by_camera_motion(latest.texture))
    threshold = config.max_error + config.new_motion_error_ratio * cv2.mean(errors)[0]
    errors[dilate_mask(latest.segmentation.low_confidence_mask, window) > 0] = 0
    interior_errors = cv2.blur(errors, (window, window))[window:-window, window:-window]
    return interior_errors.size > 0 and interior_errors.max() > threshold
