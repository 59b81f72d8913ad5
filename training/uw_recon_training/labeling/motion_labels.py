"""Pseudo-labels from motion: a detection is background if static, and an occluder if it moves."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from uw_recon_ros.pipeline.masks import ConnectedComponents
from uw_recon_ros.pipeline.motion.dense_flow import FramePair
from uw_recon_ros.pipeline.motion.estimator import MotionEstimator
from uw_recon_ros.pipeline.motion.feature_matching import estimate_homography_sift
from uw_recon_ros.pipeline.motion.gray_frame import GrayFrame
from uw_recon_ros.pipeline.occlusion.motion_classifier import (
    Classification,
    Motion,
    MotionClassifierConfig,
    classify_motion,
    compute_confidence,
    compute_motion_features,
)
from uw_recon_ros.pipeline.occlusion.motion_evidence import classify_pixel_motion
from uw_recon_ros.pipeline.occlusion.segmenter import LOW_CONFIDENCE_LOGIT
from uw_recon_ros.utils.image_ops import get_size

from ..adaptation.sampling import REFERENCE_LAGS, SampledFrame


class PixelLabel(IntEnum):
    UNDETECTED = 0  # the initial detector detects nothing here; its output is distilled
    BACKGROUND = 1
    OCCLUDER = 2
    UNKNOWN = 3  # excluded from the loss
    LIKELY_BACKGROUND = 4  # or a fish that hovers, or moves with the camera


@dataclass(frozen=True)
class MotionLabelConfig:
    # Static fraction of a region that BACKGROUND requires, in every frame pair.
    min_static_fraction: float = 0.6
    # Ratio of frames with occluders to frames with background, below which a site has no fish.
    max_fishless_ratio: float = 0.25
    # Confidence that a moving region requires to be an OCCLUDER.
    min_confidence: float = 0.95
    classifier: MotionClassifierConfig = field(default_factory=MotionClassifierConfig)


class LabeledFrame(NamedTuple):
    sample: SampledFrame
    labels: np.ndarray  # a PixelLabel for each pixel of the detector's output
    is_tracked: bool  # camera motion was estimated to at least one reference frame
    has_detection: bool  # the initial detector has a positive logit


def label_frame(
    sample: SampledFrame, logits: np.ndarray, is_negative: bool, config: MotionLabelConfig
) -> LabeledFrame:
    """Label the detections in `logits`, the initial detector's maximum of fish and bubbles.

    If `is_negative`, every pixel is BACKGROUND.
    """
    has_detection = bool(logits.max() > 0)
    if is_negative:
        labels = np.full(logits.shape, PixelLabel.BACKGROUND, np.uint8)
        return LabeledFrame(sample, labels, True, has_detection)
    low_res_logits = cv2.resize(logits, sample.gray_frame.low_res_size)
    regions = ConnectedComponents(low_res_logits > LOW_CONFIDENCE_LOGIT)
    has_regions = regions.count > 1
    # Without regions, one frame pair is enough to set `is_tracked`.
    references = sample.reference_frames if has_regions else sample.reference_frames[:1]
    pairs = [pair for frame in references if (pair := align_frames(sample.gray_frame, frame))]
    region_labels = classify_regions(regions, low_res_logits, pairs if has_regions else [], config)
    labels = regions.to_image(region_labels)
    labels = cv2.resize(labels, get_size(logits), interpolation=cv2.INTER_NEAREST_EXACT)
    labels[(labels == PixelLabel.OCCLUDER) & (logits <= 0)] = PixelLabel.UNKNOWN
    return LabeledFrame(sample, labels, bool(pairs), has_detection)


def classify_regions(
    regions: ConnectedComponents,
    logits: np.ndarray,
    pairs: list[FramePair],
    config: MotionLabelConfig,
) -> np.ndarray:
    """Return a PixelLabel for each region, from its motion in all of `pairs`."""
    is_likely_static, has_moved, is_occluder = np.zeros((3, regions.count), bool)
    is_static_by_pair = []
    candidates = cv2.compare(logits, LOW_CONFIDENCE_LOGIT, cv2.CMP_GT)
    for pair in pairs:
        evidence = classify_pixel_motion(pair, candidates)
        if evidence is None:
            continue
        static_fraction = regions.compute_means(evidence.static)
        is_static_by_pair.append(static_fraction > config.min_static_fraction)
        for label, features in enumerate(compute_motion_features(regions, logits, evidence, False)):
            classification = classify_motion(features, config.classifier)
            is_likely_static[label] |= classification.may_be_static
            has_moved[label] |= classification.motion is Motion.MOVING
            is_occluder[label] |= (
                classification is Classification.MOVES_ALONE
                and compute_confidence(features, config.classifier) >= config.min_confidence
            )
    is_static = np.all(is_static_by_pair, 0) & (len(is_static_by_pair) == len(REFERENCE_LAGS))
    return np.select(
        [is_occluder, has_moved, is_static & is_likely_static, is_likely_static],
        [
            PixelLabel.OCCLUDER,
            PixelLabel.UNKNOWN,
            PixelLabel.BACKGROUND,
            PixelLabel.LIKELY_BACKGROUND,
        ],
        PixelLabel.UNKNOWN,
    ).astype(np.uint8)


def align_frames(current: GrayFrame, reference: GrayFrame) -> FramePair | None:
    """Return the frames with their homography, or None if both tracking and SIFT matching fail."""
    estimator = MotionEstimator()
    estimator.track_camera(cv2.resize(reference.gray, reference.low_res_size), None, 0)
    homography = estimator.track_camera(
        cv2.resize(current.gray, current.low_res_size), None, 1
    ).get_transform_since(0)
    if homography is None:
        homography = estimate_homography_sift(current, reference)
    return None if homography is None else FramePair(current, reference, homography)


def resolve_ambiguous_labels(frames: list[LabeledFrame], config: MotionLabelConfig) -> None:
    """Replace LIKELY_BACKGROUND in place, for the frames of one camera.

    At a site without fish, it and UNDETECTED become BACKGROUND in the tracked frames. Otherwise it
    becomes UNKNOWN.
    """

    def count_frames_with(*labels: PixelLabel) -> int:
        return sum(bool(np.isin(frame.labels, labels).any()) for frame in frames)

    occluder_count = count_frames_with(PixelLabel.OCCLUDER)
    background_count = count_frames_with(PixelLabel.BACKGROUND, PixelLabel.LIKELY_BACKGROUND)
    is_fishless = occluder_count < config.max_fishless_ratio * background_count
    for frame in frames:
        if is_fishless and frame.is_tracked:
            ambiguous = np.isin(frame.labels, (PixelLabel.LIKELY_BACKGROUND, PixelLabel.UNDETECTED))
            frame.labels[ambiguous] = PixelLabel.BACKGROUND
        else:
            frame.labels[frame.labels == PixelLabel.LIKELY_BACKGROUND] = PixelLabel.UNKNOWN
