"""Exposure and color correction of the restorer's reference images.

Images are RGB, HWC, float32 in [0, 1].
"""

import cv2
import numpy as np

from .transforms import RGB_TO_LUMA, apply_gain_offset

LEVEL_PERCENTILES = (0.7, 99.3)  # define an image's black level and white level
TARGET_BLACK, TARGET_WHITE = 0.025, 0.95
MAX_GAIN = 1.6  # a higher gain would amplify the noise in open water
MAX_CONTRAST = 0.25  # luma standard deviation above which no gain is applied
CHANNEL_WEIGHT = 0.5  # weight of a channel's levels against the luma's; keeps whites neutral
MID_GRAY = 0.48
MID_GRAY_WEIGHT = 0.5  # fraction of the distance to MID_GRAY by which the mean is moved
GAMMA_RANGE = (0.72, 1.2)
RGB_TO_A_STAR = np.asarray([0.37, -0.55, 0.18], np.float32)  # approximates CIELAB a* near gray


def normalize_exposure(image: np.ndarray) -> np.ndarray:
    """Return `image` contrast-stretched, with its mean gamma-corrected towards MID_GRAY.

    LSUI's reference images have less contrast than the result.
    """
    pixels = image[::3, ::3].reshape(-1, 3)
    luma = pixels @ RGB_TO_LUMA
    levels = np.percentile(np.column_stack([pixels, luma]), LEVEL_PERCENTILES, axis=0)
    black, white = CHANNEL_WEIGHT * levels[:, :3] + (1 - CHANNEL_WEIGHT) * levels[:, 3:]
    max_gain = np.clip(MAX_CONTRAST / (luma.std() + 1e-6), 1, MAX_GAIN)
    gain = ((TARGET_WHITE - TARGET_BLACK) / (white - black + 1e-6)).clip(1, max_gain)
    # The pivot, which the stretch leaves unchanged, splits it in proportion to the two margins.
    black_margin, white_margin = (
        (black - TARGET_BLACK).clip(1e-3),
        (TARGET_WHITE - white).clip(1e-3),
    )
    pivot = black + (white - black) * black_margin / (black_margin + white_margin)
    stretched = apply_gain_offset(image, gain, pivot * (1 - gain)).clip(0, 1)

    mean = np.clip(np.dot(cv2.mean(stretched)[:3], RGB_TO_LUMA), 0.01, 0.99)
    target_mean = mean + MID_GRAY_WEIGHT * (MID_GRAY - mean)
    return cv2.pow(stretched, float(np.clip(np.log(target_mean) / np.log(mean), *GAMMA_RANGE)))


def estimate_pink_cast(image: np.ndarray) -> float:
    """Return the green-to-red bias of the near-neutral midtones, relative to their luma."""
    pixels = image[::4, ::4].reshape(-1, 3)
    luma = pixels @ RGB_TO_LUMA
    weights = np.exp(-(((pixels.max(1) - pixels.min(1)) / (0.45 * luma + 0.01)) ** 2))
    return float(weights @ (pixels @ RGB_TO_A_STAR) / (weights @ luma + 0.01 * len(pixels)))


def remove_pink_cast(image: np.ndarray) -> np.ndarray:
    cast = max(estimate_pink_cast(image), 0)
    return apply_gain_offset(image, 1 - cast * np.array([1.1, -0.85, 0.7])).clip(0, 1)
