"""Noise-aware chroma: where the frame is dark and flat, its color is smoothed and not amplified.

The field depends only on the current frame, so nothing that moves leaves a trail.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ...backends import Correction
from ...utils.image_ops import LUMA, downsample_image, get_size, linear_step, to_gray
from ..types import Frame
from .correction import Ramp, blur_planes, correct_preview

# From BGR to blue - green, red - green and luma.
TO_OPPONENT = np.array([(1, -1, 0), (0, -1, 1), LUMA], np.float32)
FROM_CHROMA = np.linalg.inv(TO_OPPONENT).T[:2].copy()  # to BGR, at constant luma


@dataclass(frozen=True)
class ChromaConfig:
    """Intensities are in [0, 1]. Sigmas are in cells of the correction's fields."""

    dark_ramp: Ramp = (0.33, 0.235)  # raw intensity over which denoising fades in
    flat_ramp: Ramp = (4.0, 2.0)  # the same for the thumbnail's detail, in 8-bit gray levels
    object_ramp: Ramp = (0.04, 0.02)  # and for a cell's chroma contrast, which marks an object
    large_object_ramp: Ramp = (0.16, 0.08)  # and for its neighborhood's contrast to the scene
    noise_gain: float = 0.3  # of chroma noise, relative to the raw frame
    fine_sigma: float = 1.0  # finer chroma variation is noise
    coarse_sigma: float = 5.0  # coarser variation is the color of the scene
    intensity_offset: float = 0.01  # added to both terms of a ratio, to suppress noise
    min_sample_weight: float = 0.01  # defines the target where no neighbor is dark and flat


def add_chroma_denoising(
    frame: Frame, preview: np.ndarray, correction: Correction, config: ChromaConfig
) -> Correction:
    """Return `correction` with the chroma field for `frame`, and its chroma gain limited."""
    raw_luma = to_gray(preview)
    weight = compute_denoising_weight(frame, raw_luma, config)
    if not weight.any():  # the field keeps its shape, for which a GPU compiles the operator
        return correction._replace(chroma=np.ones_like(preview))
    restored = np.maximum(correct_preview(preview, correction), 0).reshape(-1, 3)
    samples = (TO_OPPONENT @ restored.T).reshape(3, *weight.shape)
    samples[2] += config.intensity_offset
    gain, base_gain = measure_gain(raw_luma + config.intensity_offset, samples[2], config)

    sample_weight = weight + config.min_sample_weight
    weighted = samples * sample_weight
    fine = blur_planes(weighted, config.fine_sigma) / blur_planes(sample_weight, config.fine_sigma)
    coarse = blur_planes(weighted, config.coarse_sigma)
    local_chroma, scene_chroma = fine[:2], coarse[:2] * (fine[2] / coarse[2])
    deviation = cv2.magnitude(*(samples[:2] - local_chroma))
    weight *= linear_step(deviation / gain, *config.object_ramp)
    deviation = cv2.magnitude(*(local_chroma - scene_chroma))
    weight *= linear_step(deviation / gain, *config.large_object_ramp)
    # Local variation is not amplified. The scene's color is, but only by up to `base_gain`: the
    # additional gain at the rim of a lamp's beam would reveal the sensor's color shading.
    limited = (scene_chroma * (np.minimum(gain, base_gain) - 1) + local_chroma) / gain
    shift = weight * (limited - local_chroma)
    offset = correction.offset + (shift.reshape(2, -1).T @ FROM_CHROMA).reshape(preview.shape)
    chroma = cv2.merge([*(local_chroma + shift), 1 - weight * (1 - config.noise_gain / gain)])
    return correction._replace(offset=offset, chroma=chroma)


def measure_gain(
    raw_luma: np.ndarray, luma: np.ndarray, config: ChromaConfig
) -> tuple[np.ndarray, float]:
    """Return the luma gain, which is at least 1, as a map and as a mean over the best-lit areas."""
    gain = np.maximum(blur_planes(luma / raw_luma, config.fine_sigma), 1)
    weight = raw_luma * raw_luma * raw_luma
    return gain, float(np.vdot(gain, weight) / weight.sum())


def compute_denoising_weight(
    frame: Frame, raw_luma: np.ndarray, config: ChromaConfig
) -> np.ndarray:
    """Return 1 where `frame` is dark and flat, and 0 where it is well lit or textured."""
    gray = to_gray(frame.thumbnail)
    detail = downsample_image(cv2.absdiff(gray, cv2.blur(gray, (3, 3))), get_size(raw_luma))
    flatness = linear_step(blur_planes(detail, config.fine_sigma), *config.flat_ramp)
    return min(frame.settings.strength, 1) * flatness * linear_step(raw_luma, *config.dark_ramp)
