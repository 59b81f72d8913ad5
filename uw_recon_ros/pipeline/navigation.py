"""The grayscale navigation image, for visual odometry and feature trackers.

Illumination is equalized, and mid-frequency contrast is amplified until it exceeds ORB's fixed
threshold. Higher frequencies get the square root of that gain: they localize a feature, but they
also contain the noise, which makes a detector select unstable corners.

The result is the grayscale frame times a gain map, plus an offset map, so only two passes run at
full resolution. All filters are symmetric, so features do not shift. There is no state between
frames, so the output does not depend on which frames were dropped.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ..backends import Backend, Correction, FrameBuffer
from ..utils.image_ops import (
    downsample_image,
    fit_size,
    get_size,
    linear_step,
    resize_mask_conservative,
    to_uint8,
)
from .interpolation import interpolate_push_pull
from .masks import WORKING_SIDE


@dataclass(frozen=True)
class NavigationConfig:
    """Sigmas are fractions of the image's longer side. Intensities are 8-bit gray levels."""

    # The maximum longer side, in pixels, of:
    band_side: int = 400  # the image in which the band is filtered
    gain_map_side: int = 40  # the contrast gain map
    interpolation_side: int = 128  # the smooth surface that replaces synthesized pixels
    band_fine_sigma: float = 0.002  # the amplified band is a difference of these two Gaussians
    band_coarse_sigma: float = 0.013
    contrast_sigma: float = 0.12  # of the window in which local contrast is measured
    target_contrast: float = 46.0  # standard deviation; a higher one clips the corners
    noise_level: float = 2.0  # added to the measured standard deviation
    gain_exponent: float = 0.9  # below 1, so that the strongest corners remain the strongest
    gain_range: tuple[float, float] = (1.0, 12.0)  # of the band
    target_intensity: float = 125.0
    illumination_strength: float = 0.3  # below 1: KLT's coarse levels need the low frequencies
    dark_ramp: tuple[float, float] = (3.0, 20.0)  # intensities over which enhancement fades in
    feather_sigma: float = 0.008  # of the fade-out of texture around synthesized pixels


def compute_navigation_image(
    backend: Backend,
    frame: FrameBuffer,
    synthesized_mask: np.ndarray | None,
    config: NavigationConfig,
) -> np.ndarray:
    """Return the uint8 navigation image. It has no texture in `synthesized_mask`, of any size."""
    gray, small = backend.preprocess_frame(frame, fit_size(frame.size, WORKING_SIDE))
    coarse = np.multiply(small, 255 / frame.max_value, dtype=np.float32)
    if is_reduced := max(coarse.shape) > config.band_side:
        coarse = cv2.pyrDown(coarse)
    lowpass = apply_gaussian_blur(coarse, config.band_fine_sigma)
    equalized, band_gain = equalize_contrast(coarse, lowpass, config)
    gain = np.sqrt(band_gain)
    if synthesized_mask is not None:
        retained, surface = interpolate_across_mask(equalized, synthesized_mask, config)
        equalized = surface + retained * (equalized - surface)
        gain *= retained
    # The result is equalized + gain * (gray - lowpass), so that no frequency is attenuated.
    field = cv2.merge([gain, (equalized - gain * lowpass) / 255])
    if is_reduced:
        field = cv2.pyrUp(field, dstsize=get_size(small))
    correction = Correction(np.ones((1, 1), np.float32), field[..., :1], field[..., 1:])
    return to_uint8(backend.apply_correction(gray, correction).pixels)


def equalize_contrast(
    gray: np.ndarray, lowpass: np.ndarray, config: NavigationConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return `gray`'s `lowpass` with equalized illumination and contrast, and the band's gain."""
    illumination = apply_gaussian_blur(gray, config.band_coarse_sigma)
    # Detail finer than the band counts too, because its gain follows the band's and would clip.
    power = cv2.blur(np.square(gray - illumination), (5, 5))
    power = downsample_image(power, fit_size(get_size(gray), config.gain_map_side))
    deviation = np.sqrt(apply_gaussian_blur(power, config.contrast_sigma).clip(0))
    gain = (config.target_contrast / (deviation + config.noise_level)) ** config.gain_exponent

    weight = linear_step(illumination, *config.dark_ramp)
    extra_gain = weight * cv2.resize(gain.clip(*config.gain_range) - 1, get_size(gray))
    illumination_offset = config.illumination_strength * (config.target_intensity - illumination)
    band_offset = extra_gain * (lowpass - illumination)
    return lowpass + band_offset + weight * illumination_offset, 1 + extra_gain


def interpolate_across_mask(
    image: np.ndarray, mask: np.ndarray, config: NavigationConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return a weight that fades to 0 toward `mask`, and `image` interpolated across it."""
    size = fit_size(get_size(image), config.interpolation_side)
    coverage = np.multiply(resize_mask_conservative(mask, size), 1 / 255, dtype=np.float32)
    alpha = (2 * apply_gaussian_blur(coverage, config.feather_sigma)).clip(coverage, 1)
    known = downsample_image(image, size).clip(0, 255)[..., None]
    surface = interpolate_push_pull(known, (1 - 2 * alpha).clip(0))[..., 0]
    return cv2.resize(1 - alpha, get_size(image)), cv2.resize(surface, get_size(image))


def apply_gaussian_blur(image: np.ndarray, relative_sigma: float) -> np.ndarray:
    """Return `image` blurred with a sigma of `relative_sigma` times its longer side."""
    sigma = relative_sigma * max(image.shape)
    kernel_size = 2 * round(2.5 * sigma) + 1  # OpenCV's default size for floats is twice as slow
    return cv2.GaussianBlur(image, (kernel_size, kernel_size), sigma)
