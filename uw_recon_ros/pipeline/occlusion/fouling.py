"""Fouling on the camera port: defocused, stationary blobs that attenuate temporal change.

An overlay or a hull is also stationary while the scene moves, but unlike fouling it is in focus.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ...utils.image_ops import dilate_mask, downsample_image, fit_size, resize_mask
from ..masks import ConnectedComponents, WorkingMask
from ..motion.background_flow import compute_mean_displacement
from .base import DetectorInput, OccluderDetector, OccluderMask

ACTIVITY_SCALE = 16  # fixed-point scale, because the median filter requires uint8


@dataclass(frozen=True)
class FoulingConfig:
    """Lengths are in pixels of an image whose longer side is `image_side`.

    Displacements are in frame widths. Activity is the mean absolute difference between consecutive
    frames. Activity, contrast and noise are in gray levels.
    """

    image_side: int = 320
    averaging_displacement: float = 0.3  # camera motion over which statistics are accumulated
    min_displacement: float = 0.001  # per frame; a stationary camera provides no evidence
    max_displacement: float = 0.03  # limits the weight of one frame
    neighborhood_size: int = 51  # also the upper bound of a blob's side
    max_activity_ratio: float = 0.6  # of a blob to its neighborhood
    min_neighborhood_activity: float = 0.75
    min_contrast: float = 10  # between a blob and its neighborhood
    min_area: int = 20
    sharp_edge_ratio: float = 0.35  # Laplacian / contrast, above which an edge is in focus
    noise_level: float = 4  # added to that Laplacian threshold
    max_sharp_fraction: float = 0.2  # of a blob's area, near an edge that is in focus


class FoulingDetector(OccluderDetector):
    def __init__(self, config: FoulingConfig) -> None:
        self._config = config
        self._total_displacement = 0.0
        self._mean, self._activity = np.zeros((2, 0), np.float32)
        self._mask: WorkingMask | None = None

    def detect_mask(self, inputs: DetectorInput) -> OccluderMask | None:
        config, background = self._config, inputs.background_flow
        if background is None:
            return None
        displacement = min(compute_mean_displacement(background.flow), config.max_displacement)
        if displacement >= config.min_displacement:
            size = fit_size(inputs.working_size, config.image_side)
            self._accumulate_statistics(
                downsample_image(background.current_gray, size),
                downsample_image(background.previous_gray, size),
                displacement,
            )
            is_ready = self._total_displacement >= config.averaging_displacement
            blob_mask = self._detect_blobs() if is_ready else None
            self._mask = None if blob_mask is None else resize_mask(blob_mask, inputs.working_size)
        return None if self._mask is None else OccluderMask(self._mask)

    def _accumulate_statistics(
        self, current: np.ndarray, previous: np.ndarray, displacement: float
    ) -> None:
        """Update the running means of intensity and activity, weighted by `displacement`."""
        if not self._total_displacement:
            self._mean, self._activity = np.zeros((2, *current.shape), np.float32)
        self._total_displacement += displacement
        weight = displacement / min(self._total_displacement, self._config.averaging_displacement)
        cv2.accumulateWeighted(current, self._mean, weight)
        cv2.accumulateWeighted(cv2.absdiff(current, previous), self._activity, weight)

    def _detect_blobs(self) -> np.ndarray | None:
        """Return the mask of small, defocused regions of low activity, or None without any."""
        config = self._config
        activity = cv2.convertScaleAbs(cv2.blur(self._activity, (3, 3)), alpha=ACTIVITY_SCALE)
        neighborhood_activity = cv2.medianBlur(activity, config.neighborhood_size)
        mean = cv2.convertScaleAbs(self._mean)
        contrast = cv2.absdiff(mean, cv2.medianBlur(mean, config.neighborhood_size))
        attenuated = activity < config.max_activity_ratio * neighborhood_activity
        attenuated &= neighborhood_activity > config.min_neighborhood_activity * ACTIVITY_SCALE
        regions = ConnectedComponents(attenuated & (contrast > config.min_contrast))

        edges = cv2.dilate(np.abs(cv2.Laplacian(self._mean, cv2.CV_32F)), np.ones((7, 7), np.uint8))
        sharp = edges > config.sharp_edge_ratio * contrast + config.noise_level
        selected = regions.areas >= config.min_area
        selected &= regions.boxes[:, 2:].max(1) < config.neighborhood_size
        selected &= regions.compute_means(sharp) < config.max_sharp_fraction
        return dilate_mask(regions.to_mask(selected), 2) if selected[1:].any() else None
