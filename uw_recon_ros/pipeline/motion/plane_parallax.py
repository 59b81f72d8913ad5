"""A plane-plus-parallax model of the background's motion, fitted to the dense flow."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ...utils.image_ops import get_size
from ..interpolation import interpolate_push_pull
from .dense_flow import MIN_FLOW_SIDE, FramePair, compute_magnitude

SAMPLE_GRID = np.s_[2::4, 2::4]  # subsamples a low-resolution map
BLOCK_GRID = (8, 5)  # columns and rows, for measuring the spatial distribution of the inliers
MIN_POINT_COUNT, MAX_POINT_COUNT = 12, 250  # for fitting a model


@dataclass(frozen=True)
class PlaneParallaxConfig:
    """Lengths are in GrayFrame pixels."""

    min_tracked_fraction: float = 0.03  # of the frame
    min_block_fraction: float = 0.25  # blocks with an inlier; rejects a fit to a single rock
    min_stationary_fraction: float = 0.2  # of the frame; a smaller plane may be text or a hull
    inlier_threshold: float = 1.0
    min_inlier_fraction: float = 0.4  # of the tracked pixels
    planar_inlier_fraction: float = 0.9  # below this, there is enough depth for epipolar geometry
    max_stationary_flow: float = 1.0  # median flow below which the plane is stationary
    stationary_inlier_fraction: float = 0.8  # above this, so is the camera
    # The maximum parallax of a static object, as a multiple of the plane's flow:
    max_parallel_ratio: float = 2.0  # in the direction of that flow: the object is nearer
    max_antiparallel_ratio: float = 1.3  # against it: the object is farther, or is being orbited
    max_epipolar_ratio: float = 3.0  # along an epipolar line
    max_line_distance: float = 0.8  # of the parallax vector from its expected line
    line_distance_ratio: float = 0.3  # times the parallax; added if the line is the plane's flow


class PlaneParallaxModel(NamedTuple):
    """The background's motion in a FramePair. Flows are low-resolution maps."""

    planar_residual_flow: np.ndarray  # the residual flow of the dominant plane
    local_residual_flow: np.ndarray  # the same, plus parallax interpolated from nearby background
    planar_total_flow: np.ndarray  # the plane's flow, including the camera motion
    fundamental_matrix: np.ndarray | None  # None for a planar scene
    camera_is_stationary: bool

    def find_parallax_pixels(self, pair: FramePair, config: PlaneParallaxConfig) -> np.ndarray:
        """Return True for each pixel whose flow is consistent with a static, off-plane point.

        Such a point's parallax is collinear with the plane's flow and of similar magnitude.
        """
        total_flow, plane_flow = pair.compute_total_flow(pair.residual_flow), self.planar_total_flow
        parallax = total_flow - plane_flow
        magnitude, plane_magnitude = compute_magnitude(parallax), compute_magnitude(plane_flow)
        cross = parallax[..., 0] * plane_flow[..., 1] - parallax[..., 1] * plane_flow[..., 0]
        dot = parallax[..., 0] * plane_flow[..., 0] + parallax[..., 1] * plane_flow[..., 1]
        tolerance = config.max_line_distance + config.line_distance_ratio * magnitude
        collinear = np.abs(cross) <= plane_magnitude * tolerance
        max_ratio = np.where(dot > 0, config.max_parallel_ratio, config.max_antiparallel_ratio)
        consistent = collinear & (magnitude < max_ratio * plane_magnitude)
        if self.fundamental_matrix is not None:
            line = cv2.transform(pair.positions, self.fundamental_matrix)
            x, y = cv2.split(pair.positions + total_flow)
            line_error = np.abs(x * line[..., 0] + y * line[..., 1] + line[..., 2])
            on_line = line_error <= config.max_line_distance * np.hypot(line[..., 0], line[..., 1])
            consistent |= on_line & (magnitude < config.max_epipolar_ratio * plane_magnitude)
        return consistent


def fit_plane_parallax(
    pair: FramePair, tracked: np.ndarray, config: PlaneParallaxConfig
) -> PlaneParallaxModel | None:
    """Fit the model to the `tracked` pixels; None if they are too few or may not be background."""
    valid, size = tracked[SAMPLE_GRID], get_size(pair.aligned_texture)
    min_point_count = max(MIN_POINT_COUNT, config.min_tracked_fraction * valid.size)
    if min(size) < MIN_FLOW_SIDE or valid.sum() < min_point_count:
        return None
    points = pair.positions[SAMPLE_GRID][valid]
    aligned_points = points + pair.residual_flow[SAMPLE_GRID][valid]
    subset = np.s_[:: 1 + len(points) // MAX_POINT_COUNT]
    homography, _ = cv2.findHomography(
        points[subset], aligned_points[subset], cv2.RANSAC, config.inlier_threshold, maxIters=100
    )
    if homography is None:
        return None
    planar_flow = cv2.perspectiveTransform(pair.positions, homography) - pair.positions
    parallax = (pair.residual_flow - planar_flow)[SAMPLE_GRID] * valid[..., None]
    inliers = compute_magnitude(parallax)[valid] <= config.inlier_threshold
    inlier_fraction = inliers.mean()
    block_count = len(np.unique(points[inliers] * BLOCK_GRID // size @ (1, BLOCK_GRID[0])))
    min_block_count = config.min_block_fraction * np.prod(BLOCK_GRID)
    if inlier_fraction < config.min_inlier_fraction or block_count < min_block_count:
        return None

    total_flow = pair.compute_total_flow(planar_flow)
    stationary = np.median(compute_magnitude(total_flow[SAMPLE_GRID])) < config.max_stationary_flow
    if stationary and inliers.sum() < config.min_stationary_fraction * valid.size:
        return None
    fundamental_matrix = None
    if inlier_fraction < config.planar_inlier_fraction:
        previous_points = points + pair.compute_total_flow(pair.residual_flow)[SAMPLE_GRID][valid]
        solutions, _ = cv2.findFundamentalMat(
            points[subset], previous_points[subset], cv2.FM_RANSAC, 0.5, 0.99, 100
        )
        fundamental_matrix = None if solutions is None else solutions[:3]
    parallax = cv2.medianBlur(interpolate_push_pull(parallax, valid.astype(np.float32)), 5)
    local_flow = planar_flow + cv2.resize(parallax, get_size(planar_flow))
    stationary &= inlier_fraction > config.stationary_inlier_fraction
    return PlaneParallaxModel(
        planar_flow, local_flow, total_flow, fundamental_matrix, bool(stationary)
    )
