"""The background's flow between two frames: planar motion plus a smooth parallax field.

The flow is a coarse grid of backward (x, y) displacements in normalized coordinates.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from ...utils.image_ops import Size, get_size
from ..interpolation import interpolate_push_pull
from .sparse_flow import MIN_TRACK_COUNT, track_points
from .warp import compute_cell_centers, denormalize_homography

PYRAMID_LEVELS = 1  # sufficient, because the initial transform compensates the large motion
PLANE_FIT_SCALES = (2.0, 1.0, 0.6)  # pixels; the robust loss's scale in each iteration
OUTLIER_SCALE = 0.15  # squared pixels; a track this far from the local median has half the weight


class BackgroundFlow(NamedTuple):
    """Two grayscale frames at the working resolution, and the flow from the current one."""

    current_gray: np.ndarray
    previous_gray: np.ndarray
    flow: np.ndarray
    previous_time: float


def estimate_background_flow(
    current: np.ndarray,
    previous: np.ndarray,
    initial_transform: np.ndarray,
    grid_size: Size,
    ignore_mask: np.ndarray | None,
) -> np.ndarray | None:
    """Refine `initial_transform` into a flow between two grayscale images; None on failure."""
    size = get_size(current)
    centers = compute_cell_centers(grid_size, size)
    points = centers.reshape(-1, 2)
    homography = denormalize_homography(initial_transform, size)
    predicted = cv2.perspectiveTransform(centers, homography).reshape(-1, 2)
    tracked, quality = track_points(
        current, previous, points, predicted, PYRAMID_LEVELS, ignore_mask
    )
    valid = quality > 0
    if valid.sum() < MIN_TRACK_COUNT:
        return None
    weight = (quality / (quality + np.median(quality[valid]) / 2)).reshape(grid_size[::-1])
    planar = centers + fit_planar_flow(tracked - points, predicted - points, valid, grid_size)
    parallax = tracked.reshape(planar.shape) - planar
    local_median = cv2.medianBlur(interpolate_push_pull(parallax, np.sign(weight)), 5)
    weight /= 1 + (np.square(parallax - local_median).sum(2) / OUTLIER_SCALE) ** 2
    flow = planar - centers + interpolate_push_pull(parallax, weight)
    return (flow / size).astype(np.float32) if np.isfinite(flow).all() else None


@lru_cache(8)
def compute_planar_basis(grid_size: Size) -> np.ndarray:
    """Return the cells x 2 x 8 basis of a plane's flow under small motion (Adiv, 1985)."""
    x, y = compute_cell_centers(grid_size, (1, 1)).reshape(-1, 2).T.astype(float)
    one, zero = np.ones_like(x), np.zeros_like(x)
    x_basis = [one, x, y, zero, zero, zero, x * x, x * y]
    y_basis = [zero, zero, zero, one, x, y, x * y, y * y]
    return np.array([x_basis, y_basis]).transpose(2, 0, 1).copy()


def fit_planar_flow(
    displacements: np.ndarray, initial_flow: np.ndarray, valid: np.ndarray, grid_size: Size
) -> np.ndarray:
    """Return the flow of the dominant plane near `initial_flow`, by reweighted least squares."""
    scale = np.array(grid_size) / max(grid_size)  # the basis is normalized per axis
    basis = (compute_planar_basis(grid_size) * scale[:, None]).reshape(-1, 8)
    fitted = initial_flow
    for loss_scale in PLANE_FIT_SCALES:
        squared_errors = np.square(displacements - fitted) @ (1, 1)
        weighted = basis.T * np.repeat(valid / (1 + squared_errors / loss_scale**2) ** 2, 2)
        step = np.linalg.solve(
            weighted @ basis + 1e-3 * np.eye(8), weighted @ (displacements - fitted).ravel()
        )
        fitted = fitted + (basis @ step).reshape(-1, 2)
    return fitted.reshape(*grid_size[::-1], 2).astype(np.float32)


def compute_mean_displacement(flow: np.ndarray) -> float:
    """Return the mean magnitude of `flow`."""
    return float(np.hypot(flow[..., 0], flow[..., 1]).mean())
