"""The `strength` setting: identity at 0, the estimated correction at 1, a contrast boost above."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...backends import Correction
from ...utils.image_ops import get_size, to_gray
from ..types import Frame
from .correction import correct_preview, create_preview


@dataclass(frozen=True)
class ContrastBoostConfig:
    """The boost at strength 2. Intensities are in [0, 1]; sigmas are fractions of the frame."""

    target_mean: float = 0.5  # a darker image is brightened toward this mean
    max_exposure_gain: float = 1.25
    boost_range: tuple[float, float] = (0.2, 0.9)  # added contrast: without headroom, and maximum
    intensity_range: tuple[float, float] = (0.06, 0.86)  # defines the headroom of a preview pixel
    local_mean_sigma: float = 0.15  # of the local mean, around which contrast is amplified
    headroom_sigma: float = 0.08  # of the area in which a highlight or shadow limits the boost


def apply_strength(
    corrections: Sequence[Correction], frames: Sequence[Frame], config: ContrastBoostConfig
) -> list[Correction]:
    """Return the `corrections` of a camera group, adjusted to its `strength` setting."""
    strength = frames[0].settings.strength
    if strength <= 1:
        return [blend_with_identity(correction, strength) for correction in corrections]
    preview = create_preview(frames[0], get_size(corrections[0].gain))
    gain, offset = compute_contrast_boost(
        correct_preview(preview, corrections[0]), strength - 1, config, uniform=len(frames) > 1
    )
    return [Correction(c.matrix, gain * c.gain, gain * c.offset + offset) for c in corrections]


def blend_with_identity(correction: Correction, strength: float) -> Correction:
    """Interpolate linearly from the identity (`strength` 0) to `correction` (`strength` 1)."""
    if strength == 1:
        return correction
    matrix, gain, offset = correction[:3]
    identity = np.eye(3, dtype=np.float32)
    matrix = identity + strength * (matrix - identity)
    return Correction(matrix, 1 + strength * (gain - 1), strength * offset)


def compute_contrast_boost(
    preview: np.ndarray, amount: float, config: ContrastBoostConfig, uniform: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return gain and offset maps that raise exposure, and contrast where there is headroom.

    Contrast is amplified around the local mean color, which preserves the restorer's colors.
    If `uniform` is set, both maps are spatially constant.
    """
    (min_intensity, max_intensity), gray = config.intensity_range, to_gray(preview)
    max_channel = np.maximum.reduce(cv2.split(preview))
    exposure = min(
        config.target_mean / max(gray.mean(), min_intensity),
        max_intensity / max(max_channel.max(), min_intensity),
    )
    exposure = float(np.clip(exposure, 1, config.max_exposure_gain) ** amount)

    def smooth_map(values: np.ndarray, relative_sigma: float) -> np.ndarray:
        if uniform:
            return np.full_like(values, values.mean((0, 1)))
        return cv2.GaussianBlur(values, (0, 0), relative_sigma * len(values))

    local_mean = smooth_map(preview, config.local_mean_sigma)
    detail = gray - to_gray(local_mean)
    headroom = np.where(detail > 0, max_intensity - max_channel, gray - min_intensity)
    max_boost = (headroom / (np.abs(detail) + 1e-3)).clip(*config.boost_range)
    max_boost = cv2.erode(max_boost, np.ones((5, 5), np.uint8))
    boost = amount * smooth_map(max_boost, config.headroom_sigma)[..., None]
    return exposure * (1 + boost), -exposure * boost * local_mean
