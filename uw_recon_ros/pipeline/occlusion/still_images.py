"""Occluder detection in a still image: by appearance, and by comparison with overlapping images."""

from collections.abc import Sequence

import numpy as np

from ...settings import Settings
from ..masks import ConnectedComponents
from ..motion.dense_flow import FramePair
from ..motion.feature_matching import estimate_homography_sift
from ..motion.gray_frame import GrayFrame
from .motion_classifier import (
    Classification,
    classify_motion,
    compute_motion_features,
    convert_logit_to_probability,
)
from .motion_evidence import classify_pixel_motion
from .segmenter import BACKGROUND_LOGIT, Segmentation
from .tracking_job import TrackingConfig


def select_confident_regions(
    regions: ConnectedComponents, logits: np.ndarray, settings: Settings
) -> np.ndarray:
    """Return True for each region that reaches both `min_confidence` and `min_occlusion`."""
    confidences = np.array(list(map(convert_logit_to_probability, regions.compute_maxima(logits))))
    is_large = regions.areas >= settings.min_occlusion * logits.size
    return is_large & (confidences >= settings.min_confidence)


def detect_in_still_image(
    segmentation: Segmentation,
    label: str,
    neighbors: Sequence[GrayFrame],
    settings: Settings,
    config: TrackingConfig,
) -> np.ndarray:
    """Return the logits of class `label`, without the regions that are not occluders."""
    logits = segmentation.logits[label]
    regions = ConnectedComponents(logits > 0)
    selected = select_confident_regions(regions, logits, settings)
    if selected.any():
        selected &= ~find_background_regions(segmentation, regions, logits, neighbors, config)
    # Negative logits stay, for the contours.
    return np.where(regions.to_mask(~selected), np.float32(BACKGROUND_LOGIT), logits)


def find_background_regions(
    segmentation: Segmentation,
    regions: ConnectedComponents,
    logits: np.ndarray,
    neighbors: Sequence[GrayFrame],
    config: TrackingConfig,
) -> np.ndarray:
    """Return True for each region present in a neighbor, or overlapped and absent from none."""
    overlapped, present, absent = np.zeros((3, regions.count), bool)
    for neighbor in neighbors:
        transform = estimate_homography_sift(segmentation.frame, neighbor)
        if transform is None:
            continue
        pair = FramePair(segmentation.frame, neighbor, transform)
        overlapped |= regions.compute_means(pair.overlap) > 0.5
        candidate_mask = segmentation.low_confidence_mask
        evidence = classify_pixel_motion(pair, candidate_mask, config.motion_evidence)
        for label, features in enumerate(compute_motion_features(regions, logits, evidence, True)):
            classification = classify_motion(features, config.tracker.state.classifier)
            absent[label] |= classification is Classification.MOVES_ALONE
            present[label] |= classification.may_be_static
    return present | overlapped & ~absent
