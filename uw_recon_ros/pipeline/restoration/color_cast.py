"""Limits the magenta cast that restoring red leaves in water where the camera recorded none."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...backends import Correction
from ...utils.image_ops import linear_step, to_gray
from .correction import Ramp, blur_channels, blur_planes, correct_preview


@dataclass(frozen=True)
class ColorCastConfig:
    """Redness is CIELAB's a*. Sigmas are in cells of the correction's fields."""

    max_redness: float = 2.5
    max_redness_ratio: float = 0.5  # to b*; allows more redness in yellow and brown colors
    raw_redness_ramp: Ramp = (6.0, 2.0)  # the limit fades in over these values of the raw frame
    # The limit fades out where the raw frame is well lit and has color detail, as on a reef.
    lit_ramp: Ramp = (0.15, 0.3)  # intensity
    detail_ramp: Ramp = (1.0, 2.5)  # the mean absolute detail of the redness
    detail_sigma: float = 2.0
    min_intensity: float = 0.55  # darker cells may be amplified later, so are evaluated at this
    max_exposure: float = 4.0  # for that evaluation
    sigma: float = 1.0  # smaller objects keep their color
    intensity_offset: float = 0.05  # added to both terms of a ratio, to suppress noise


def limit_magenta_cast(
    correction: Correction, preview: np.ndarray, config: ColorCastConfig
) -> Correction:
    """Return `correction`, followed by the channel gains that remove its magenta cast."""
    restored = blur_channels(correct_preview(preview, correction).clip(0, 1), config.sigma)
    exposure = config.min_intensity / (to_gray(restored) + config.intensity_offset)
    restored = (restored * exposure.clip(1, config.max_exposure)[..., None]).clip(0, 1)
    lab = cv2.cvtColor(restored, cv2.COLOR_BGR2Lab)
    limit = np.maximum(config.max_redness_ratio * lab[..., 2], config.max_redness)
    excess = (lab[..., 1] - limit).clip(0)
    lab[..., 1] -= excess * compute_limit_weight(preview, config)
    limited = cv2.cvtColor(lab, cv2.COLOR_Lab2BGR)
    gain = (limited + config.intensity_offset) / (restored + config.intensity_offset)
    gain = blur_channels(gain, config.sigma)
    return Correction(correction.matrix, correction.gain * gain, correction.offset * gain)


def compute_limit_weight(preview: np.ndarray, config: ColorCastConfig) -> np.ndarray:
    """Return 1 where magenta would be a cast, and 0 where it may be the color of an object."""
    redness, sigma = cv2.cvtColor(preview, cv2.COLOR_BGR2Lab)[..., 1].copy(), config.detail_sigma
    detail = blur_planes(np.abs(redness - blur_planes(redness, sigma)), sigma)
    is_lit = linear_step(blur_planes(to_gray(preview), sigma), *config.lit_ramp)
    is_object = is_lit * linear_step(detail, *config.detail_ramp)
    return (1 - is_object) * linear_step(redness, *config.raw_redness_ramp)
