"""Inference of the significant bits of uint16 images, which their messages and files omit."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from .image_ops import BIT_DEPTHS, infer_bit_depth

# A flipped bit covers 3x3 pixels after demosaicing, and two rows of embedded metadata cover four.
OUTLIER_KERNEL = np.ones((5, 5), np.uint8)
MAX_INLIER_RATIO = 1.5  # to the surrounding values; a flipped high bit at least doubles a value
INLIER_PERCENTILE, PERCENTILE_SAMPLE_COUNT = 95, 20_000

INITIAL_FRAME_COUNT = 5  # the depth that all of a stream's first frames need is confirmed
MIN_EVIDENCE, CONFIRMING_EVIDENCE = 3.0, 10.0  # seconds
EVIDENCE_DECAY = 0.25  # seconds of evidence that are lost per second without any
MAX_FRAME_EVIDENCE = 1.0  # seconds, so that one frame of a slow camera is not sufficient
MAX_DEPTH_RATE = 0.5  # bits per second


def measure_peak(image: np.ndarray, min_bit_depth: int = BIT_DEPTHS[0]) -> int:
    """Return the maximum of a uint16 image, without hot pixels, flipped bits and corrupt rows.

    Outliers that fit in `min_bit_depth` are not searched for, which saves time.
    """
    if (max_value := int(image.max())) < 2**min_bit_depth:
        return max_value
    opened = cv2.morphologyEx(image, cv2.MORPH_OPEN, OUTLIER_KERNEL, borderValue=0)
    is_inlier = image <= cv2.addWeighted(opened, MAX_INLIER_RATIO, opened, 0, 0)
    stride = 6 * (image.size // (6 * PERCENTILE_SAMPLE_COUNT)) + 1  # visits every channel
    percentile = np.percentile(image.ravel()[::stride], INLIER_PERCENTILE, method="lower")
    return max(int((image * is_inlier).max()), int(percentile))


class BitDepthEstimator:
    """Estimates the bit depth of one stream, as a real number that changes without steps.

    A frame that exceeds the estimate is scaled by its own peak, so corrupt frames do not affect
    later ones. A higher depth is adopted after MIN_EVIDENCE seconds of such frames, and is
    permanent after CONFIRMING_EVIDENCE, so that the scale holds when the scene darkens.
    """

    def __init__(self) -> None:
        self._confirmed_depth = BIT_DEPTHS[0]
        self._initial_depths: list[int] = []
        self._evidence = dict.fromkeys(BIT_DEPTHS, 0.0)  # seconds of frames that need each depth
        self._depth = 0.0

    def update(self, images: Sequence[np.ndarray], interval: float) -> float:
        """Return the depth of simultaneous uint16 `images`, `interval` seconds after the last."""
        if self._confirmed_depth == self._depth == BIT_DEPTHS[-1]:
            return self._depth
        peak = max(measure_peak(image, self._confirmed_depth) for image in images)
        peak_depth = math.log2(peak + 1)
        self._add_evidence(infer_bit_depth(peak), min(interval, MAX_FRAME_EVIDENCE))
        adopted_depths = (
            depth for depth, evidence in self._evidence.items() if evidence >= MIN_EVIDENCE
        )
        target_depth = max(self._confirmed_depth, max(adopted_depths, default=0))
        max_change = MAX_DEPTH_RATE * interval if self._depth else math.inf
        self._depth = min(max(target_depth, self._depth - max_change), self._depth + max_change)
        self._depth = max(self._depth, min(peak_depth, target_depth))
        return max(self._depth, peak_depth)

    def _add_evidence(self, frame_depth: int, duration: float) -> None:
        is_first_frame = not self._initial_depths
        for depth, evidence in self._evidence.items():
            if depth > frame_depth:
                self._evidence[depth] = max(0, evidence - EVIDENCE_DECAY * duration)
            elif is_first_frame:
                self._evidence[depth] = MIN_EVIDENCE + MAX_FRAME_EVIDENCE
            else:
                self._evidence[depth] = evidence + duration
            if self._evidence[depth] >= CONFIRMING_EVIDENCE:
                self._confirmed_depth = max(self._confirmed_depth, depth)
        if len(self._initial_depths) < INITIAL_FRAME_COUNT:
            self._initial_depths.append(frame_depth)
            if len(self._initial_depths) == INITIAL_FRAME_COUNT:
                self._confirmed_depth = min(self._initial_depths)
