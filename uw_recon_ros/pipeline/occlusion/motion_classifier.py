"""Decides whether a detected region moves relative to the background, and gives the reason.

The tracker, still images and `uw-recon-train adapt` all use this classifier.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..masks import ConnectedComponents
from .motion_evidence import MotionEvidence


@dataclass(frozen=True)
class MotionClassifierConfig:
    """Fractions are of a region's area."""

    min_fraction: float = 0.3  # of moving or of static pixels, for either to count as evidence
    min_moving_to_static_ratio: float = 1.5
    min_isolation: float = 0.6  # for a region to count as detached from its surroundings
    max_background_fraction: float = 0.6  # of pixels that have the background's color
    certain_logit: float = 4.0  # the peak from which a region is camouflaged or hovers, not static
    max_still_fraction: float = 0.05  # of moving pixels, in such a region that is static
    # The logit that motion adds to the detector's: when slow, which may be sway, and when fast.
    motion_logits: tuple[float, float] = (-1.5, 3.5)
    displacement_ramp: tuple[float, float] = (0.1, 0.3)  # in region sizes: slow, and fast


class Motion(Enum):
    MOVING = auto()
    STATIC = auto()
    UNKNOWN = auto()


class Classification(Enum):
    """The reason for a `motion`."""

    MOVES_ALONE = Motion.MOVING, "it moves, and its surroundings do not"
    MOVES = Motion.MOVING, "it moves relative to the background"
    FOLLOWS_BACKGROUND = Motion.STATIC, "it moves with the background or with the camera"
    MATCHES_BACKGROUND = Motion.STATIC, "it has the colors that the background had there"
    MAY_BE_PARALLAX = Motion.UNKNOWN, "its motion may be parallax"
    MOVES_IN_PART = Motion.UNKNOWN, "only a part of it moves"
    NO_EVIDENCE = Motion.UNKNOWN, "it or the background has too little texture to be tracked"

    def __init__(self, motion: Motion, reason: str) -> None:
        self.motion, self.reason = motion, reason

    @property
    def may_be_static(self) -> bool:
        """Whether the region was found in the other frame, where a static object could be."""
        return self.motion is not Motion.MOVING and self is not Classification.NO_EVIDENCE


class MotionFeatures(NamedTuple):
    """One region's motion between two frames. Fractions are of its area."""

    peak_logit: float  # the detector's
    moving_fraction: float = 0.0
    ambiguous_fraction: float = 0.0  # moving, but as a near static object could
    static_fraction: float = 0.0
    background_fraction: float = 0.0  # has the color of the background model
    isolation: float = 0.0  # 1 amid static background; lower if the surroundings move too
    displacement: float = 0.0  # in region sizes


def compute_motion_features(
    regions: ConnectedComponents,
    logits: np.ndarray,
    evidence: MotionEvidence | None,
    is_new: np.ndarray | bool,
    background_matches: np.ndarray | None = None,
) -> list[MotionFeatures]:
    """Return the features of each region, by label.

    `is_new` is True for a region that was not detected in the earlier frame. Parallax cannot
    explain its untracked pixels.
    """
    peak_logits = regions.compute_maxima(logits)
    if evidence is None:
        return list(map(MotionFeatures, peak_logits.tolist()))
    changed, untracked = map(regions.compute_means, (evidence.changed, evidence.untracked))
    isolation = evidence.compute_isolation(regions)
    size = 2 * np.sqrt(np.maximum(regions.areas, 1))  # in GrayFrame pixels, like the residuals
    columns = (
        peak_logits,
        regions.compute_means(evidence.displaced) + changed + untracked * is_new,
        regions.compute_means(evidence.parallax) + untracked * np.logical_not(is_new),
        regions.compute_means(evidence.static),
        0 * size if background_matches is None else regions.compute_means(background_matches),
        np.maximum(isolation, evidence.camera_is_stationary),
        regions.compute_means(evidence.residual_magnitude) / size + changed,
    )
    return [MotionFeatures(*row) for row in np.transpose(columns).tolist()]


def classify_motion(features: MotionFeatures, config: MotionClassifierConfig) -> Classification:
    is_uncertain = features.peak_logit < config.certain_logit
    if is_uncertain and features.background_fraction > config.max_background_fraction:
        return Classification.MATCHES_BACKGROUND
    static_limit = config.min_moving_to_static_ratio * features.static_fraction
    threshold = max(config.min_fraction, static_limit)
    if features.moving_fraction > threshold:
        is_isolated = features.isolation > config.min_isolation
        return Classification.MOVES_ALONE if is_isolated else Classification.MOVES
    if features.moving_fraction + features.ambiguous_fraction > threshold:
        return Classification.MAY_BE_PARALLAX
    if features.static_fraction <= config.min_fraction:
        return Classification.NO_EVIDENCE
    if is_uncertain or features.moving_fraction <= config.max_still_fraction:
        return Classification.FOLLOWS_BACKGROUND
    return Classification.MOVES_IN_PART


def compute_confidence(features: MotionFeatures, config: MotionClassifierConfig) -> float:
    """Return the probability that a moving region swims. Vegetation sways by less than its size."""
    slow_logit, fast_logit = config.motion_logits
    fast_logit *= features.moving_fraction * (features.isolation > config.min_isolation)
    motion_logit = np.interp(
        features.displacement, config.displacement_ramp, (slow_logit, fast_logit)
    )
    return convert_logit_to_probability(features.peak_logit + float(motion_logit))


def convert_logit_to_probability(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)
