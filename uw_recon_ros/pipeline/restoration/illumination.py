"""Illumination equalization: a smooth gain that compensates the falloff of the vehicle's lamps.

Lamp illumination varies smoothly over the frame. It is either a peak around a hot spot, or a
gradient that daylight does not produce. Daylight scenes get a gain of exactly 1.

Gains are computed as natural logarithms, on a grid of GRID_SIZE.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from ...backends import Correction
from ...utils.image_ops import get_size, linear_step, to_gray
from .correction import Ramp, blur_channels, blur_planes, correct_preview, scale_correction

GRID_SIZE = (32, 32)  # columns and rows
Y, X = np.mgrid[-1 : 1 : GRID_SIZE[1] * 1j, -1 : 1 : GRID_SIZE[0] * 1j].reshape(2, -1)
QUADRATIC_BASIS = np.column_stack([X * X, Y * Y, X * Y, X, Y, np.ones_like(X)])


@dataclass(frozen=True)
class LampDetectionConfig:
    """Ramps that separate lamp light from daylight.

    Curvatures and slopes are in log units from the image center to its edge.
    """

    # The fraction of the illumination's variance that a quadratic explains. A bright fish in dark
    # water is also a peak, so a weak fit counts only with a high red ratio or a strong falloff.
    strong_fit: Ramp = (0.78, 0.9)
    weak_fit: Ramp = (0.45, 0.65)
    red_ratio: Ramp = (0.4, 0.8)  # red / max(green, blue); a lamp's short path absorbs little red
    falloff: Ramp = (0.8, 1.3)  # log units between the 10th and the 90th percentile
    # A lamp varies the intensity, but a subject that fills the frame also varies the color.
    color_variation: Ramp = (0.1, 0.07)  # see `compute_color_variation`; rejects a weak fit
    color_sigma: float = 3.0  # grid cells
    peak_mean_curvature: Ramp = (0.15, 0.35)  # of the two axes
    peak_min_curvature: Ramp = (-0.05, 0.1)
    peak_downward_slope: Ramp = (-0.7, -0.4)  # negative for daylight, which comes from above
    gradient_mean_curvature: Ramp = (-0.1, 0.05)  # for a hot spot at the edge of the frame
    gradient_downward_slope: Ramp = (-0.15, 0.0)
    combined_score: Ramp = (0.2, 0.8)


@dataclass(frozen=True)
class ExposureConfig:
    """The gain for a dim scene without a lamp. Intensities are in [0, 1]."""

    target_median: float = 0.27  # of the restored intensity
    max_gain: float = 3.5
    lit_ramp: Ramp = (0.065, 0.105)  # the raw median; below it, most of the frame is black water
    dim_ramp: Ramp = (0.19, 0.135)  # the raw median; above it, the camera's exposure is kept
    contrast_ramp: Ramp = (1 / 255, 2 / 255)  # raw standard deviation; below it, a frame is blank
    highlight_ramp: Ramp = (0.6, 0.15)  # restored intensity over which the gain fades in


@dataclass(frozen=True)
class IlluminationConfig:
    """Intensities are in [0, 1]."""

    lamp_detection: LampDetectionConfig = field(default_factory=LampDetectionConfig)
    exposure: ExposureConfig = field(default_factory=ExposureConfig)
    dark_ramp: Ramp = (0.015, 0.05)  # raw intensity; darker pixels are open water, or unlit
    log_offset: float = 0.02  # added before the logarithm, to suppress noise
    blur_sigma: float = 2.5  # grid cells; equalizing finer detail would cause halos
    target_fraction: float = 0.95  # of the hot spot's intensity; darker cells are amplified
    min_target_intensity: float = 0.42  # a darker hot spot is amplified too
    strength: float = 0.85  # fraction of the falloff that is removed; the rest preserves shading
    max_gain: float = 4.5  # a higher gain would make sensor noise visible
    min_log_gain: float = 0.002  # half of an 8-bit gray level at full intensity
    max_intensity: float = 0.88  # no cell's brightest channel is amplified beyond this


class IlluminationFit(NamedTuple):
    coefficients: np.ndarray  # of QUADRATIC_BASIS, for the log intensity
    explained_variance: np.ndarray  # as a fraction
    falloff: np.ndarray  # log units between the 10th and the 90th percentile
    illumination: np.ndarray  # linear intensity: the quadratic plus the smoothed residual


def apply_illumination_gain(
    correction: Correction, preview: np.ndarray, log_gain: np.ndarray, config: IlluminationConfig
) -> Correction:
    """Return `correction` composed with `log_gain`, so that one pass applies both to a frame."""
    if log_gain.max() < config.min_log_gain:
        return correction
    restored = cv2.resize(correct_preview(preview, correction), GRID_SIZE)
    log_gain = limit_gain_to_headroom(log_gain, restored, config)
    return scale_correction(correction, cv2.resize(np.exp(log_gain), get_size(preview)))


def estimate_log_gains(
    previews: Sequence[np.ndarray], correction: Correction, config: IlluminationConfig
) -> list[np.ndarray]:
    """Return the log gain to apply after `correction`, for each preview of a camera group.

    All cameras use the same lamp confidence and the same target intensity.
    """
    raw_grids = [cv2.resize(preview, GRID_SIZE) for preview in previews]
    confidence = float(np.mean([compute_lamp_confidence(raw, config) for raw in raw_grids]))
    dimness = (1 - confidence) * compute_dimness(raw_grids, config.exposure)
    log_gains = np.zeros((len(previews), *GRID_SIZE[::-1]), np.float32)
    if not (confidence or dimness):
        return list(log_gains)
    restored_grids = [cv2.resize(correct_preview(x, correction), GRID_SIZE) for x in previews]
    if confidence:
        log_gains += confidence * estimate_lamp_log_gains(raw_grids, restored_grids, config)
    if dimness:
        log_gains += dimness * estimate_exposure_log_gains(restored_grids, config)
    return [
        log_gain * linear_step(blur_grid(to_gray(raw), config.blur_sigma), *config.dark_ramp)
        for raw, log_gain in zip(raw_grids, log_gains, strict=True)
    ]


def estimate_lamp_log_gains(
    raw_grids: Sequence[np.ndarray],
    restored_grids: Sequence[np.ndarray],
    config: IlluminationConfig,
) -> np.ndarray:
    """Return each camera's log gain that compensates the falloff of the lamps."""
    illuminations = np.array(
        [
            fit_illumination(restored, raw, config).illumination
            for raw, restored in zip(raw_grids, restored_grids, strict=True)
        ]
    )
    hot_spot_intensity = float(np.percentile(illuminations, 90))
    target = max(config.target_fraction * hot_spot_intensity, config.min_target_intensity)
    log_gains = (config.strength * np.log(target / illuminations)).clip(0, np.log(config.max_gain))
    # The blur smooths the corners that clipping introduces.
    return np.array([blur_grid(log_gain, config.blur_sigma / 2) for log_gain in log_gains])


def compute_dimness(raw_grids: Sequence[np.ndarray], config: ExposureConfig) -> float:
    """Return 1 for an underexposed scene, and 0 for a well-exposed, black or blank one."""
    gray = to_gray(np.vstack(raw_grids))
    median = np.median(gray)
    is_dim = linear_step(median, *config.lit_ramp) * linear_step(median, *config.dim_ramp)
    return float(is_dim * linear_step(gray.std(), *config.contrast_ramp))


def estimate_exposure_log_gains(
    restored_grids: Sequence[np.ndarray], config: IlluminationConfig
) -> np.ndarray:
    """Return each camera's log gain that raises the median intensity, but not bright areas."""
    exposure, grays = config.exposure, np.array([to_gray(x) for x in restored_grids])
    median = max(float(np.median(grays)), config.log_offset)
    log_gain = np.log(np.clip(exposure.target_median / median, 1, exposure.max_gain))
    illuminations = np.array([blur_grid(gray, config.blur_sigma) for gray in grays])
    weights = linear_step(illuminations, *exposure.highlight_ramp)
    return log_gain * (weights / max(float(np.median(weights)), 0.5)).clip(0, 1)


def compute_lamp_confidence(raw: np.ndarray, config: IlluminationConfig) -> float:
    """Return the confidence, from 0 to 1, that the scene in `raw` is lit by a lamp."""
    ramps = config.lamp_detection
    coefficients, explained_variance, falloff, _ = fit_illumination(raw, raw, config)
    blue, green, red, _ = cv2.mean(raw)
    red_score = linear_step(np.asarray(red / max(blue, green, config.log_offset)), *ramps.red_ratio)
    falloff_score = linear_step(falloff, *ramps.falloff)
    weak_fit_score = linear_step(explained_variance, *ramps.weak_fit)
    weak_fit_score = weak_fit_score * falloff_score * (1 + red_score) / 2
    strong_fit_score = linear_step(explained_variance, *ramps.strong_fit)
    if weak_fit_score > strong_fit_score:
        variation = compute_color_variation(raw, ramps.color_sigma)
        weak_fit_score *= linear_step(variation, *ramps.color_variation)
    fit_score = np.maximum(strong_fit_score, weak_fit_score)

    curvatures, downward_slope = -coefficients[:2], coefficients[4]
    peak_score = linear_step(curvatures.mean(), *ramps.peak_mean_curvature)
    peak_score *= linear_step(curvatures.min(), *ramps.peak_min_curvature)
    peak_score *= linear_step(downward_slope, *ramps.peak_downward_slope)
    gradient_score = linear_step(curvatures.mean(), *ramps.gradient_mean_curvature)
    gradient_score *= linear_step(downward_slope, *ramps.gradient_downward_slope)
    gradient_score *= np.maximum(red_score, falloff_score) ** 2
    score = fit_score * np.maximum(peak_score, gradient_score)
    return float(linear_step(score, *ramps.combined_score))


def compute_color_variation(raw: np.ndarray, sigma: float) -> np.ndarray:
    """Return the median distance of a cell's chromaticity from that of its neighborhood."""
    gray = to_gray(raw)[..., None]
    chromaticity = (raw - gray) / (gray + 0.1)  # the offset suppresses noise in dark cells
    return np.median(np.abs(chromaticity - blur_channels(chromaticity, sigma)).sum(2))


def fit_illumination(
    image: np.ndarray, raw: np.ndarray, config: IlluminationConfig
) -> IlluminationFit:
    """Fit a quadratic to the log intensity of `image`, excluding the cells that are black in `raw`.

    Those are open water or image borders.
    """
    weight = linear_step(to_gray(raw).ravel(), *config.dark_ramp) + 1e-4
    intensity = cv2.medianBlur(to_gray(image), 3)  # removes small bright or dark objects
    log_intensity = np.log(intensity.ravel().clip(0) + config.log_offset)

    weighted_basis = QUADRATIC_BASIS.T * weight
    coefficients = np.linalg.solve(weighted_basis @ QUADRATIC_BASIS, weighted_basis @ log_intensity)
    quadratic = (QUADRATIC_BASIS @ coefficients).clip(log_intensity.min(), log_intensity.max())
    residual = log_intensity - quadratic
    variance = weight @ (log_intensity - weight @ log_intensity / weight.sum()) ** 2
    explained_variance = 1 - weight @ residual**2 / (variance + 1e-6)

    sorted_values, decile_index = np.sort(log_intensity), len(log_intensity) // 10
    falloff = sorted_values[-decile_index] - sorted_values[decile_index]
    sigma = config.blur_sigma
    smooth_residual = blur_grid(weight * residual, sigma) / blur_grid(weight, sigma)
    illumination = np.exp(quadratic.reshape(smooth_residual.shape) + smooth_residual)
    return IlluminationFit(coefficients, explained_variance, falloff, illumination)


def limit_gain_to_headroom(
    log_gain: np.ndarray, restored: np.ndarray, config: IlluminationConfig
) -> np.ndarray:
    """Return `log_gain`, reduced smoothly around the cells of `restored` that it would saturate."""
    max_channel = np.maximum.reduce(cv2.split(restored))
    max_channel = max_channel.clip(config.log_offset, config.max_intensity)
    headroom = np.log(config.max_intensity / max_channel)
    excess = cv2.dilate((log_gain - headroom).clip(0), np.ones((5, 5), np.uint8))
    return (log_gain - blur_grid(excess, config.blur_sigma)).clip(0)


def blur_grid(values: np.ndarray, sigma: float) -> np.ndarray:
    """Return `values` reshaped to GRID_SIZE and blurred with a Gaussian."""
    return blur_planes(values.reshape(GRID_SIZE[::-1]).astype(np.float32), sigma)
