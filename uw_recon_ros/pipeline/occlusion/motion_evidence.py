"""Per-pixel classification of motion relative to the background, between two frames.

A pixel is moving only if no static hypothesis explains it: the background plane, the nearby
background, attachment to the camera, parallax, or illumination flicker in its neighborhood.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from ..masks import ConnectedComponents, LowResMask
from ..motion.dense_flow import FramePair, compute_magnitude
from ..motion.plane_parallax import PlaneParallaxConfig, PlaneParallaxModel, fit_plane_parallax


@dataclass(frozen=True)
class MotionEvidenceConfig:
    """Lengths are in GrayFrame pixels. Photometric errors are in gray levels of its texture.

    The static error is the lowest photometric error among the static hypotheses.
    """

    plane_parallax: PlaneParallaxConfig = field(default_factory=PlaneParallaxConfig)
    min_contrast: float = 6  # a pixel with less texture contrast is not tracked
    max_forward_backward_error: float = 0.7
    forward_backward_flow_ratio: float = 0.05  # times the flow's magnitude; added to that
    # A hypothesis explains a pixel if its error is below this times the contrast, or a rival's.
    max_error_ratio: float = 0.6
    candidate_margin: int = 8  # around a candidate, where its flow bleeds into the background
    max_static_residual: float = 0.5
    min_moving_residual: float = 0.8
    # The static error of a changed pixel must also exceed both of these:
    min_change_error: float = 14
    min_change_neighborhood_ratio: float = 2.0  # times its neighborhood's error; rejects flicker
    fast_background_flow: float = 6  # above this, parallax can also invalidate the flow
    neighborhood_size: int = 60
    moving_neighbor_weight: float = 3  # static neighbors that one moving neighbor cancels


class MotionEvidence(NamedTuple):
    """Low-resolution maps. The first six are boolean."""

    displaced: np.ndarray  # valid flow that differs from the background's
    changed: np.ndarray  # invalid flow and a high static error, as on a fast, textureless fish
    parallax: np.ndarray  # like `displaced`, but consistent with a near static object
    untracked: np.ndarray  # like `changed`, but during fast background motion
    off_plane: np.ndarray  # moved unlike the background plane, though perhaps as its neighbors did
    static: np.ndarray  # moved with the background or with the camera
    residual_magnitude: np.ndarray  # of the flow relative to the background, where displaced
    static_support: np.ndarray  # local mean over non-candidates: static, minus weighted moving
    valid_fraction: np.ndarray  # local fraction of non-candidate pixels, which normalizes that
    camera_is_stationary: bool

    def compute_isolation(self, regions: ConnectedComponents) -> np.ndarray:
        """Return a score per region: near 1 amid static background, low if attached to motion."""
        support = regions.compute_means(self.static_support)
        return support / (regions.compute_means(self.valid_fraction) + 0.01)


def classify_pixel_motion(
    pair: FramePair, candidate_mask: LowResMask, config: MotionEvidenceConfig | None = None
) -> MotionEvidence | None:
    """Return the evidence, or None if too little background is tracked outside `candidate_mask`."""
    config = config or MotionEvidenceConfig()
    contrast = pair.compute_photometric_error(np.full_like(pair.aligned_texture, 128))
    tracked = pair.overlap & (contrast > config.min_contrast)
    tracked &= pair.flow_error < config.max_error_ratio * contrast
    tracked &= pair.forward_backward_error < (
        config.max_forward_backward_error
        + config.forward_backward_flow_ratio * compute_magnitude(pair.residual_flow)
    )
    margin_kernel = np.ones((config.candidate_margin + 1,) * 2, np.uint8)
    background = cv2.dilate(candidate_mask, margin_kernel) == 0
    model = fit_plane_parallax(pair, tracked & background, config.plane_parallax)
    if model is None:
        return None

    window = config.neighborhood_size // 2 + 1  # in low-resolution pixels
    residual, static_error = compute_min_static_residual(pair, model)
    static = tracked & (residual < config.max_static_residual)
    displaced = tracked & (residual > config.min_moving_residual)
    static_score = static - np.float32(config.moving_neighbor_weight) * displaced
    static_support = compute_local_mean(static_score * background, window)
    valid_fraction = compute_local_mean(background, window)
    displaced &= pair.flow_error < config.max_error_ratio * static_error

    # The frame's mean error is a prior, for the interior of candidates larger than the window.
    prior_weight = 0.05
    neighborhood_error = (
        compute_local_mean(static_error * background, window)
        + prior_weight * static_error[background].mean()
    )
    neighborhood_error /= valid_fraction + prior_weight
    relative_threshold = np.maximum(
        config.max_error_ratio * contrast,
        config.min_change_neighborhood_ratio * neighborhood_error,
    )
    change_threshold = np.maximum(relative_threshold, config.min_change_error)
    changed = pair.overlap & ~tracked & (static_error > change_threshold)

    parallax = model.find_parallax_pixels(pair, config.plane_parallax)
    plane_residual = compute_magnitude(pair.residual_flow - model.planar_residual_flow)
    fast = compute_magnitude(model.planar_total_flow) > config.fast_background_flow
    return MotionEvidence(
        displaced=displaced & ~parallax,
        changed=changed & ~fast,
        parallax=displaced & parallax,
        untracked=changed & fast,
        off_plane=tracked & ~parallax & (plane_residual > config.min_moving_residual),
        static=static,
        residual_magnitude=residual * displaced,
        static_support=static_support,
        valid_fraction=valid_fraction,
        camera_is_stationary=model.camera_is_stationary,
    )


def classify_rising_pixels(
    pair: FramePair, candidate_mask: LowResMask, config: MotionEvidenceConfig
) -> MotionEvidence:
    """Return evidence for bubbles in open water, which need no background: they rise."""
    rise = pair.compute_total_flow(pair.residual_flow)[..., 1]  # the flow is backward
    is_rising = (rise > config.min_moving_residual) & (candidate_mask > 0)
    nothing, zeros = np.zeros_like(is_rising), np.zeros_like(rise)
    return MotionEvidence(
        displaced=is_rising,
        changed=nothing,
        parallax=nothing,
        untracked=nothing,
        off_plane=nothing,
        static=nothing,
        residual_magnitude=rise * is_rising,
        static_support=zeros,
        valid_fraction=zeros,
        camera_is_stationary=False,
    )


def compute_min_static_residual(
    pair: FramePair, model: PlaneParallaxModel
) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum flow residual and photometric error over three static hypotheses.

    A static pixel moves with the background plane, with the nearby background, or with the camera.
    """
    background_flows = model.planar_residual_flow, model.local_residual_flow
    residuals = [compute_magnitude(pair.residual_flow - flow) for flow in background_flows]
    errors = [pair.compute_warp_error(flow) for flow in background_flows]
    residuals.append(compute_magnitude(pair.compute_total_flow(pair.residual_flow)))
    errors.append(pair.compute_photometric_error(pair.previous.texture))
    return np.minimum.reduce(residuals), np.minimum.reduce(errors)


def compute_local_mean(image: np.ndarray, window: int) -> np.ndarray:
    """Return the float32 mean of `image` in a square of side `window` around each pixel."""
    return cv2.blur(image.astype(np.float32, copy=False), (window, window))
