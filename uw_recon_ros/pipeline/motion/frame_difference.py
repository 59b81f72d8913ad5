"""The motion-compensated frame difference: the detector's `change` input, also used in training."""

import cv2
import numpy as np

from ...utils.image_ops import Size, downsample_image
from .dense_flow import FramePair
from .warp import denormalize_homography

HIGH_PASS_WINDOW = 0.3  # fraction of the width; lower frequencies are illumination changes
NOISE_LEVEL = 1.5  # gray levels added to the normalizer, so that noise is not amplified


def normalize_frame_difference(difference: np.ndarray) -> np.ndarray:
    """High-pass a float `difference` in gray levels, divide by its mean magnitude, and compress."""
    window = int(HIGH_PASS_WINDOW * difference.shape[1]) | 1
    high_pass = difference - cv2.blur(difference, (window, window))
    mean_magnitude = cv2.norm(high_pass, cv2.NORM_L1) / high_pass.size
    return np.arcsinh(high_pass / np.float32(2 * (mean_magnitude + NOISE_LEVEL)))


def compute_frame_difference(pair: FramePair, size: Size) -> np.ndarray:
    """Return the normalized difference at `size`. Pixels outside the overlap count as unchanged."""
    current, previous = (downsample_image(x.gray, size) for x in (pair.current, pair.previous))
    aligned = cv2.warpPerspective(
        previous,
        denormalize_homography(pair.transform, size),
        size,
        current.copy(),
        cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        cv2.BORDER_TRANSPARENT,
    )
    return normalize_frame_difference(cv2.subtract(current, aligned, dtype=cv2.CV_32F))
