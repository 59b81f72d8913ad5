"""Runs the segmentation network on one frame. Maps are at the low resolution."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ...backends import BackendManager, FrameBuffer
from ...models import CLASSES
from ...utils.image_ops import dilate_mask, downsample_image, resize_mask_conservative
from ..masks import LowResMask, WorkingMask, create_empty_mask
from ..motion.dense_flow import FramePair
from ..motion.frame_difference import compute_frame_difference
from ..motion.gray_frame import GrayFrame
from ..types import Frame

BACKGROUND_LOGIT = -9.0  # assigned to pixels that are not occluders
LOW_CONFIDENCE_LOGIT = -2.0  # above this, a pixel may be a fin or a missed fish
UNCONFIRMED_LOGIT = 1.0  # inside a detection, but below the confidence of a new occluder
MIN_DIVER_LOGIT = -3.5
FISH_LOGIT_MARGIN = 6.5  # by which the fish logit must exceed the diver logit to override it


@dataclass(frozen=True)
class Segmentation:
    frame: GrayFrame
    logits: dict[str, np.ndarray]  # of each enabled occluder that exceeds LOW_CONFIDENCE_LOGIT
    diver_logits: np.ndarray | None = None  # None if `diver_mask` is
    diver_mask: LowResMask | None = None

    def threshold_logits(self, threshold: float) -> LowResMask:
        """Return the mask of the pixels at which any occluder's logit exceeds `threshold`."""
        mask = create_empty_mask(self.frame.low_res_size)
        for class_logits in self.logits.values():
            mask[class_logits > threshold] = 255
        return mask

    @cached_property
    def detection_mask(self) -> LowResMask:
        return self.threshold_logits(0)

    @cached_property
    def low_confidence_mask(self) -> LowResMask:
        """A superset of `detection_mask`."""
        return self.threshold_logits(LOW_CONFIDENCE_LOGIT)


def segment_frame(
    engines: BackendManager,
    frame: Frame,
    gray_frame: GrayFrame,
    pair: FramePair | None,
    user_mask: WorkingMask | None,
) -> Segmentation:
    """`pair` provides the network's motion input."""
    if not frame.settings.occluders:
        return Segmentation(gray_frame, {})
    difference, difference_size = None, engines.bundle.specs["detector"].change_size
    if pair and difference_size:
        difference = compute_frame_difference(pair, difference_size)
    outputs = engines.run(lambda backend: backend.run_detector(frame.raw, difference))
    if not frame.is_stream:
        outputs = merge_flipped_logits(engines, frame, outputs)
    class_logits, size = dict(zip(CLASSES, outputs, strict=True)), gray_frame.low_res_size

    diver_logits = diver_mask = None
    # An ambiguous pixel is classified as a diver.
    diver_threshold = np.maximum(MIN_DIVER_LOGIT, class_logits["fish"] - FISH_LOGIT_MARGIN)
    if (diver_margin := class_logits["diver"] - diver_threshold).max() > 0:
        diver_logits = cv2.resize(class_logits["diver"], size)
        diver_mask = cv2.compare(cv2.resize(diver_margin, size), 0, cv2.CMP_GT)
    # The user's masks are exact: a detection of the same object must not add a margin to them.
    if user_mask is not None:
        user_mask = dilate_mask(resize_mask_conservative(user_mask, size), 1)
    logits = {}
    for label in frame.settings.occluders:
        if label in class_logits and class_logits[label].max() > LOW_CONFIDENCE_LOGIT:
            logits[label] = cv2.resize(class_logits[label], size)
            for exclusion_mask in (user_mask, diver_mask):
                if exclusion_mask is not None:
                    logits[label][exclusion_mask > 0] = BACKGROUND_LOGIT
    return Segmentation(gray_frame, logits, diver_logits, diver_mask)


def merge_flipped_logits(engines: BackendManager, frame: Frame, logits: np.ndarray) -> np.ndarray:
    """Apply test-time flip augmentation: a still image has no motion cue and no deadline."""
    size = engines.bundle.specs["detector"].size
    flipped = FrameBuffer(cv2.flip(downsample_image(frame.raw.pixels, size), 1))
    flipped_logits = engines.run(lambda backend: backend.run_detector(flipped))[..., ::-1]
    # The mean defines the contours, but the lower of the two logits limits the confidence.
    upper_bound = np.maximum(np.minimum(logits, flipped_logits), UNCONFIRMED_LOGIT)
    merged = np.minimum((logits + flipped_logits) / 2, upper_bound)
    diver_index = CLASSES.index("diver")
    merged[diver_index] = np.maximum(logits[diver_index], flipped_logits[diver_index])
    return merged
