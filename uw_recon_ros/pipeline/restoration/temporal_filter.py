"""Temporal smoothing of the color correction and the illumination gain.

The smoothing rate adapts to global scene change. The filters converge immediately after a scene cut
or when the lamps switch on, and very slowly while an object crosses an otherwise constant scene.
A rate is the number of filter time constants that elapse in one frame.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from ...backends import Correction
from ...utils.image_ops import get_size
from ..motion.background_flow import compute_mean_displacement
from ..motion.warp import (
    compute_sampling_grid,
    convert_transform_to_flow,
    remap_image,
    warp_by_homography,
)
from ..tasks import BackgroundTask
from ..types import Frame
from .correction import create_preview
from .illumination import IlluminationConfig, apply_illumination_gain, estimate_log_gains
from .stereo import fit_group_correction


@dataclass(frozen=True)
class TemporalFilterConfig:
    """Differences are relative to the preview's mean brightness."""

    estimation_period: float = 0.19  # seconds between runs of the restorer in a constant scene
    estimation_rate_threshold: float = 0.2  # a higher rate runs the restorer immediately
    flow_grid_size: tuple[int, int] = (7, 5)  # columns and rows
    blur_size: tuple[int, int] = (3, 3)  # removes detail that the flow cannot align accurately
    brightness_offset: float = 0.1  # added to the channel sum, to suppress noise in dark frames
    displacement_scale: float = 0.3  # frame widths of camera motion that equal one time constant
    difference_scale: float = 0.12  # the median difference that equals one time constant
    foreground_threshold: float = 0.25  # a pixel with a larger difference is a moving object
    foreground_slowdown: float = 40.0  # the time-based rate halves if 1/40 of the pixels are such
    untracked_speedup: float = 10.0  # limits the lag of maps that cannot be motion-compensated


class SceneChange(NamedTuple):
    """The change of a preview relative to the preceding ones."""

    sampling_grid: np.ndarray | None  # warps the previous preview; None if tracking failed
    scene_rate: float  # for quantities attached to the scene: the color correction
    camera_rate: float  # for quantities attached to the camera: the illumination gain


class SceneChangeDetector:
    """Compares each preview of one camera with a motion-compensated running mean."""

    def __init__(self, frame: Frame, preview: np.ndarray, config: TemporalFilterConfig) -> None:
        self._config = config
        self._time, self._mean = frame.time, cv2.blur(preview, config.blur_size)

    def update(self, frame: Frame, preview: np.ndarray) -> SceneChange:
        """Return the change since the previous call, and add `preview` to the running mean."""
        config = self._config
        preview = cv2.blur(preview, config.blur_size)
        transform = frame.motion.get_transform_since(self._time)
        sampling_grid, motion_rate = None, 0.0
        if transform is not None:
            flow = convert_transform_to_flow(transform, config.flow_grid_size)
            sampling_grid = compute_sampling_grid(flow, get_size(preview))
            motion_rate = compute_mean_displacement(flow) / config.displacement_scale
            self._mean = remap_image(self._mean, sampling_grid)

        weights = np.full(3, 1 / (sum(cv2.mean(self._mean)) + config.brightness_offset), np.float32)
        difference = cv2.absdiff(preview, self._mean) @ weights
        foreground_count = np.count_nonzero(difference > config.foreground_threshold)
        time_rate = (frame.time - self._time) / frame.settings.colour_smoothing
        time_rate /= 1 + config.foreground_slowdown * (foreground_count / difference.size)
        # Cubed, so that a small difference is negligible and a scene cut dominates.
        difference_rate = float(np.median(difference[::2, ::2]) / config.difference_scale) ** 3
        speedup = config.untracked_speedup if sampling_grid is None else 1
        scene_rate = speedup * time_rate + motion_rate + difference_rate

        self._time, self._mean = frame.time, update_ema(self._mean, preview, scene_rate)
        return SceneChange(sampling_grid, scene_rate, time_rate + difference_rate)


class LowPassFilter:
    """Two cascaded exponential moving averages, so that the step response starts smoothly."""

    def __init__(self, target: np.ndarray) -> None:
        self.target = self._intermediate = self._output = target

    def warp_state(self, sampling_grid: np.ndarray) -> None:
        """Compensate the camera motion, which would otherwise cause ghosting."""
        state = self.target, self._intermediate, self._output
        self.target, self._intermediate, self._output = (
            remap_image(values, sampling_grid) for values in state
        )

    def update(self, rate: float) -> np.ndarray:
        """Advance toward `target` by `rate` time constants, and return the output."""
        self._intermediate = update_ema(self._intermediate, self.target, 2 * rate)
        self._output = update_ema(self._output, self._intermediate, 2 * rate)
        return self._output


class CorrectionFilter:
    """Estimates and smooths the corrections of a camera group over one stream segment.

    `initial_corrections` are the unsmoothed corrections of the frames passed to the constructor.
    `previews` are those of the latest frames.
    """

    def __init__(
        self,
        estimate_correction: Callable[[Frame], Correction],
        task: BackgroundTask[Correction],
        frames: Sequence[Frame],
        config: TemporalFilterConfig,
        illumination_config: IlluminationConfig,
    ) -> None:
        self._estimate_correction, self._task = estimate_correction, task
        self._peak_rate = 0.0  # the highest scene rate since the last job started
        self._job_rate = 0.0  # the same, up to the start of that job
        self._config, self._illumination_config = config, illumination_config
        reference, correction = frames[0], estimate_correction(frames[0])
        self.segment_id, self._estimation_time = reference.segment_id, reference.time
        self._preview_size = get_size(correction.gain)
        previews = self.previews = [create_preview(frame, self._preview_size) for frame in frames]
        self._change_detector = SceneChangeDetector(reference, previews[0], config)
        self._color_filters = [LowPassFilter(component) for component in correction[:3]]

        correction = fit_group_correction(correction, previews)
        log_gains = estimate_log_gains(previews, correction, illumination_config)
        self._gain_filters = [LowPassFilter(log_gain) for log_gain in log_gains]
        self.initial_corrections = self._apply_gains(correction, previews, log_gains)

    def update(self, frames: Sequence[Frame]) -> list[Correction]:
        """Return the smoothed correction of each of the group's next `frames`."""
        reference = frames[0]
        previews = self.previews = [create_preview(frame, self._preview_size) for frame in frames]
        change = self._change_detector.update(reference, previews[0])
        if change.sampling_grid is not None:
            for map_filter in self._color_filters[1:]:  # gain and offset; the matrix is global
                map_filter.warp_state(change.sampling_grid)

        scene_rate, camera_rate = change.scene_rate, change.camera_rate
        self._peak_rate = max(self._peak_rate, scene_rate)
        if estimate := self._poll_estimate(reference):
            # The filters have missed the change that this estimate reflects, so they catch up.
            scene_rate, camera_rate = scene_rate + self._job_rate, camera_rate + self._job_rate
        estimate = self._request_estimate(reference) or estimate
        if estimate:
            set_targets(self._color_filters, estimate[:3])
        matrix, gain, offset = (f.update(scene_rate) for f in self._color_filters)
        correction = fit_group_correction(Correction(matrix, gain, offset), previews)

        if estimate:
            targets = estimate_log_gains(previews, correction, self._illumination_config)
            set_targets(self._gain_filters, targets)
        log_gains = [gain_filter.update(camera_rate) for gain_filter in self._gain_filters]
        return self._apply_gains(correction, previews, log_gains)

    def _poll_estimate(self, frame: Frame) -> Correction | None:
        """Return the estimate for an earlier frame, if one has just finished, warped to `frame`."""
        estimate = self._task.poll_result()
        transform = frame.motion.get_transform_since(self._estimation_time) if estimate else None
        if estimate is None or transform is None:
            return estimate
        gain, offset = (warp_by_homography(values, transform) for values in estimate[1:3])
        return Correction(estimate.matrix, gain, offset)

    def _request_estimate(self, frame: Frame) -> Correction | None:
        """Start the restorer if it is due. Return its estimate if that is ready for `frame`."""
        is_due = (
            self._peak_rate > self._config.estimation_rate_threshold
            or frame.time - self._estimation_time >= self._config.estimation_period
        )
        if not (is_due and self._task.is_idle):
            return None
        self._estimation_time, self._job_rate, self._peak_rate = frame.time, self._peak_rate, 0.0
        return self._task.start_job(partial(self._estimate_correction, frame), frame.interval)

    def _apply_gains(
        self,
        correction: Correction,
        previews: Sequence[np.ndarray],
        log_gains: Sequence[np.ndarray],
    ) -> list[Correction]:
        return [
            apply_illumination_gain(correction, preview, log_gain, self._illumination_config)
            for preview, log_gain in zip(previews, log_gains, strict=True)
        ]


def set_targets(filters: Sequence[LowPassFilter], targets: Sequence[np.ndarray]) -> None:
    for low_pass_filter, target in zip(filters, targets, strict=True):
        low_pass_filter.target = target


def update_ema(average: np.ndarray, sample: np.ndarray, rate: float) -> np.ndarray:
    """Return the exponential moving `average` after `rate` time constants of input `sample`."""
    decay = math.exp(-rate)
    return cv2.addWeighted(average, decay, sample, 1 - decay, 0)
