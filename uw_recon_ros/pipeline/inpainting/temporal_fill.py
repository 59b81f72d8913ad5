"""Temporal inpainting: fills holes with the background that keyframes observed there.

Each keyframe is validated and color-matched on a ring of visible pixels around each hole. A pixel
is resampled only once, directly from the keyframes, so it does not blur over time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from ...utils.image_ops import Size, fit_size, get_size
from ..masks import TileMask, list_tiles
from .kernels import get_residual_kernel
from .keyframe_buffer import Keyframe, stack_keyframes
from .planner import FillPlanner


@dataclass(frozen=True)
class TemporalFillConfig:
    """Intensities are in [0, 1]."""

    ring_width: int = 4  # tiles
    max_ring_points: int = 400
    max_error_ratio: float = 1.0  # a keyframe's error on the ring, relative to a constant color's
    noise_level: float = 0.02  # added to that error threshold
    max_color_offset: float = 0.08  # a larger residual is an object, not an illumination change
    offset_grid_side: int = 32  # blocks along the longer side of a color offset map
    offset_sigma: float = 1.2  # blocks
    offset_prior_weight: float = 0.02  # of the mean offset, which dominates far from any ring


def plan_keyframe_fill(
    planner: FillPlanner,
    keyframes: Sequence[Keyframe],
    hole: TileMask,
    occluded: TileMask,
    max_value: int,
    config: TemporalFillConfig,
) -> TileMask:
    """Plan the tiles of `hole` that a valid keyframe covers, and return the remaining ones."""
    if not keyframes:
        return hole
    dilated = cv2.dilate(occluded, np.ones((2 * config.ring_width + 1,) * 2, np.uint8))
    label_count, labels = cv2.connectedComponents(dilated)
    ring = list_tiles(dilated & ~occluded)
    ring = np.ascontiguousarray(ring[:: 1 + len(ring) // config.max_ring_points])

    stack, preview = stack_keyframes(keyframes), planner.preview
    visible = np.zeros((len(keyframes), len(ring)), np.float32)
    residuals = np.zeros((*visible.shape, preview.shape[2]), np.float32)
    get_residual_kernel()(*stack, preview, ring, residuals, visible)
    intensities = average_channels(preview[ring[:, 1], ring[:, 0]]) / max_value
    errors = average_channels(np.abs(residuals)) / max_value
    ring_labels = labels[ring[:, 1], ring[:, 0]]
    valid = validate_keyframes(errors, intensities, visible, ring_labels, label_count, config)
    max_offset = config.max_color_offset * max_value
    residuals = residuals.clip(-max_offset, max_offset)
    color_offsets = compute_color_offsets(residuals, visible, ring, get_size(hole), config)

    tiles = list_tiles(hole)
    usable = valid.T.take(labels[tiles[:, 1], tiles[:, 0]], axis=0)
    coverage = planner.add_keyframe_tiles(stack, tiles, usable, color_offsets)
    return hole * (coverage == 0)


def average_channels(values: np.ndarray) -> np.ndarray:
    return values @ np.full(values.shape[-1], 1 / values.shape[-1], np.float32)


def sum_by_label(values: np.ndarray, labels: np.ndarray, label_count: int) -> np.ndarray:
    """Reduce keyframes x points `values` to keyframes x labels, by each point's label."""
    bins = labels + label_count * np.arange(len(values))[:, None]
    sums = np.bincount(bins.ravel(), values.ravel(), label_count * len(values))
    return sums.reshape(-1, label_count)


def validate_keyframes(
    errors: np.ndarray,
    intensities: np.ndarray,
    visible: np.ndarray,
    labels: np.ndarray,
    label_count: int,
    config: TemporalFillConfig,
) -> np.ndarray:
    """Return keyframes x holes: True if it predicts the ring better than a constant color does."""
    valid_count = sum_by_label(visible, labels, label_count)

    def compute_ring_means(values: np.ndarray) -> np.ndarray:
        return sum_by_label(values * visible, labels, label_count) / np.maximum(valid_count, 1)

    deviations = np.abs(intensities - compute_ring_means(intensities)[:, labels])
    max_error = config.max_error_ratio * compute_ring_means(deviations) + config.noise_level
    return (valid_count > 0) & (compute_ring_means(errors) <= max_error)


def compute_color_offsets(
    residuals: np.ndarray,
    visible: np.ndarray,
    ring: np.ndarray,
    grid_size: Size,
    config: TemporalFillConfig,
) -> np.ndarray:
    """Return a smooth color offset map per keyframe, which removes the seam at the hole's edge."""
    columns, rows = fit_size(grid_size, config.offset_grid_side)
    x, y = (ring * (columns, rows) // grid_size).T
    planes = (*np.moveaxis(residuals, 2, 0), visible)  # the channels, then their weight
    sums = np.array(
        [sum_by_label(plane, y * columns + x, columns * rows) for plane in planes], np.float32
    )
    blurred = (
        create_blur_matrix(rows, config.offset_sigma)
        @ sums.reshape(len(planes), -1, rows, columns)
        @ create_blur_matrix(columns, config.offset_sigma)
    )
    blurred += config.offset_prior_weight * sums.mean(2)[..., None, None]
    return np.ascontiguousarray(np.moveaxis(blurred[:-1] / np.maximum(blurred[-1], 1e-6), 0, 3))


@cache
def create_blur_matrix(length: int, sigma: float) -> np.ndarray:
    """Return a 1D Gaussian blur as a matrix, so that one product blurs all keyframes."""
    return cv2.GaussianBlur(np.eye(length, dtype=np.float32), (9, 1), sigma)
