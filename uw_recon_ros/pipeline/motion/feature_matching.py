"""Homography estimation from SIFT matches, for baselines too wide for Lucas-Kanade tracking."""

import cv2
import numpy as np

from ...utils.image_ops import get_size
from .gray_frame import GrayFrame
from .warp import normalize_homography

MAX_DISTANCE_RATIO = 0.8  # Lowe's ratio test
RANSAC_THRESHOLD = 4.0  # pixels; dense flow resolves the residual
MIN_MATCH_COUNT = 12


def estimate_homography_sift(current: GrayFrame, previous: GrayFrame) -> np.ndarray | None:
    """Return the normalized homography from `current` to `previous`; None with too few matches."""
    points, descriptors = current.features
    previous_points, previous_descriptors = previous.features
    if descriptors is None or previous_descriptors is None:
        return None
    if len(previous_points) < MIN_MATCH_COUNT:
        return None
    matches = [
        best
        for best, second in cv2.BFMatcher().knnMatch(descriptors, previous_descriptors, 2)
        if best.distance < MAX_DISTANCE_RATIO * second.distance
    ]
    if len(matches) < MIN_MATCH_COUNT:
        return None
    source = points[[match.queryIdx for match in matches]]
    target = previous_points[[match.trainIdx for match in matches]]
    homography, inliers = cv2.findHomography(source, target, cv2.RANSAC, RANSAC_THRESHOLD)
    if homography is None or inliers.sum() < MIN_MATCH_COUNT:
        return None
    return normalize_homography(homography, get_size(current.gray))
