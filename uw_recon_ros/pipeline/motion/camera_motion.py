"""Global image motion between thumbnails. It initializes the finer motion estimates."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...utils.image_ops import Size, get_size
from ..masks import LowResMask
from .sparse_flow import MIN_TRACK_COUNT, find_unmasked_points, track_points
from .warp import compute_cell_centers, normalize_homography

GRID_SIZE = (9, 6)  # columns and rows of tracked points
PYRAMID_LEVELS = 3
RANSAC_THRESHOLD = 1.0  # thumbnail pixels
MIN_INLIER_FRACTION = 0.25


@dataclass(frozen=True)
class MotionStep:
    """The camera motion between two consecutive frames, and the tracks that it was fitted to."""

    previous_time: float
    transform: np.ndarray | None  # None if too few tracks agree
    size: Size
    points: np.ndarray
    previous_points: np.ndarray

    def exclude_mask(self, mask: LowResMask) -> "MotionStep":
        """Refit without the tracks on `mask`, so that a large fish is not taken for the scene."""
        keep = find_unmasked_points(self.points, self.size, mask)
        if keep.all():
            return self
        transform = fit_affine_transform(self.points[keep], self.previous_points[keep], self.size)
        return self if transform is None else replace(self, transform=transform)


@dataclass(frozen=True)
class MotionHistory:
    """The consecutive motion steps that end at a frame, newest first."""

    steps: tuple[MotionStep, ...] = ()

    def get_transform_since(self, time: float) -> np.ndarray | None:
        """Return the transform to the frame at `time`, or None if tracking failed since then."""
        transform = np.eye(3)
        for step in self.steps:
            if step.transform is None:
                break
            transform = step.transform @ transform
            if step.previous_time <= time:
                return transform
        return None


def estimate_motion_step(
    current: np.ndarray, previous: np.ndarray, previous_time: float, ignore_mask: LowResMask | None
) -> MotionStep:
    size = get_size(current)
    points = compute_cell_centers(GRID_SIZE, size).reshape(-1, 2)
    tracked, quality = track_points(current, previous, points, points, PYRAMID_LEVELS, ignore_mask)
    points, tracked = points[quality > 0], tracked[quality > 0]
    transform = fit_affine_transform(points, tracked, size)
    return MotionStep(previous_time, transform, size, points, tracked)


def fit_affine_transform(points: np.ndarray, tracked: np.ndarray, size: Size) -> np.ndarray | None:
    """Return the transform from `points` to `tracked`, or None with too few inliers."""
    if len(points) < MIN_TRACK_COUNT:
        return None
    affine, inliers = cv2.estimateAffine2D(
        points, tracked, ransacReprojThreshold=RANSAC_THRESHOLD, maxIters=200, refineIters=2
    )
    if affine is None or inliers.sum() < max(MIN_TRACK_COUNT, MIN_INLIER_FRACTION * len(points)):
        return None
    return normalize_homography(np.vstack([affine, (0, 0, 1)]), size)
