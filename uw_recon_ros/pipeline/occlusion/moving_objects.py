"""Fish and bubbles: the segmented regions that move relative to the background."""

import cv2
import numpy as np

from .base import DetectorInput, OccluderDetector, OccluderMask
from .still_images import detect_in_still_image
from .tracked_frame import PropagatedFrame
from .tracking_job import TrackingConfig


class MovingObjectDetector(OccluderDetector):
    """Detects the moving objects of the segmentation class `label`."""

    def __init__(self, label: str, config: TrackingConfig) -> None:
        self._label, self._config = label, config

    def detect_mask(self, inputs: DetectorInput) -> OccluderMask | None:
        if inputs.tracked is None:
            return None
        segmentation, logits = inputs.tracked.latest.segmentation, None
        if inputs.is_stream:
            logits = self._propagate_logits(inputs.tracked)
        elif self._label in segmentation.logits:
            logits = detect_in_still_image(
                segmentation, self._label, inputs.neighbors, inputs.settings, self._config
            )
        if logits is None or logits.max() <= 0:
            return None
        mask = cv2.compare(cv2.resize(logits, inputs.working_size), 0.0, cv2.CMP_GT)
        return OccluderMask(mask, logits)

    def _propagate_logits(self, tracked: PropagatedFrame) -> np.ndarray | None:
        track_set = tracked.latest.track_sets.get(self._label)
        if track_set is None or track_set.mask_logits is None:
            return None
        return tracked.propagate_map(track_set.mask_logits)
