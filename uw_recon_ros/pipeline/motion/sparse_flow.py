"""Point tracking between two grayscale images (Lucas and Kanade, 1981)."""

import cv2
import numpy as np

from ...utils.image_ops import Size, get_size

WINDOW_SIZE = 13  # pixels
MIN_TRACK_COUNT = 8  # for fitting a motion model
TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02)
TARGET_CONTRAST = 40  # gray levels; the mean absolute deviation of strong texture, once normalized
NOISE_LEVEL = 2.0  # gray levels added to the normalizer, so that noise is not fully amplified


def normalize_local_contrast(gray: np.ndarray, window: int) -> np.ndarray:
    """Return the texture of `gray`: high-pass filtered, of uniform contrast, and centered on 128.

    This removes lamp illumination and amplifies low-contrast objects.
    """
    smoothed = cv2.GaussianBlur(gray.astype(np.float32), (3, 3), 0.7)
    detail = smoothed - cv2.blur(smoothed, (window, window))
    detail /= cv2.blur(np.abs(detail), (window, window)) + NOISE_LEVEL
    return cv2.addWeighted(detail, TARGET_CONTRAST, detail, 0, 128, dtype=cv2.CV_8U)


def find_unmasked_points(points: np.ndarray, size: Size, mask: np.ndarray) -> np.ndarray:
    """Return True for each point of an image of `size` whose window is outside the `mask`."""
    kernel_size = round(WINDOW_SIZE * len(mask) / size[1]) | 1
    dilated = cv2.dilate(mask, np.ones((kernel_size, kernel_size), np.uint8))
    x, y = (points * np.divide(get_size(mask), size)).astype(int).T
    return dilated[y, x] == 0


def track_points(
    current: np.ndarray,
    previous: np.ndarray,
    points: np.ndarray,
    predicted_points: np.ndarray,
    pyramid_levels: int,
    ignore_mask: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the position in `previous` of each of the `points` of `current`, and its quality.

    The quality is the minimum eigenvalue of the structure tensor, or 0 for a point that is lost or
    whose window overlaps `ignore_mask`. The mask may have a lower resolution than the images.
    """
    tracked, quality = predicted_points.copy(), np.zeros(len(points), np.float32)
    usable = np.full(len(points), min(current.shape) >= WINDOW_SIZE)
    if ignore_mask is not None:
        usable &= find_unmasked_points(points, get_size(current), ignore_mask)
    if usable.any():
        tracked[usable], status, eigenvalues = cv2.calcOpticalFlowPyrLK(
            current,
            previous,
            points[usable],
            predicted_points[usable],
            winSize=(WINDOW_SIZE, WINDOW_SIZE),
            maxLevel=pyramid_levels,
            criteria=TERMINATION_CRITERIA,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW | cv2.OPTFLOW_LK_GET_MIN_EIGENVALS,
            minEigThreshold=1e-5,
        )
        quality[usable] = (status * eigenvalues).ravel()
    return tracked, quality
