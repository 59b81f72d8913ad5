"""Marine snow: small bright particles that move with neither the background nor the camera."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ...utils.image_ops import LUMA, Size, dilate_mask, get_size
from ..masks import ConnectedComponents, WorkingMask, sample_mask
from ..motion.background_flow import BackgroundFlow, compute_mean_displacement
from ..motion.warp import compute_sampling_grid, remap_image
from .base import DetectorInput, OccluderDetector, OccluderMask

BLOCK_GRID = (6, 4)  # columns and rows, for measuring the spatial distribution of the particles


@dataclass(frozen=True)
class SnowConfig:
    """Lengths are in pixels at the working resolution. Contrasts are in gray levels."""

    max_particle_fraction: float = 1 / 60  # a particle's side, relative to the frame's longer side
    motion_blur_factor: float = 1.5  # by which motion blur may elongate a particle
    min_contrast: int = 14  # above both the neighborhood and the previous frame
    min_extent_contrast: int = 7  # the lower hysteresis threshold, for an object's full extent
    attachment_radius: int = 2  # a particle this close to a larger object may be part of it
    border_width: int = 2  # of the previous frame; treated as outside it
    flow_tolerance: int = 1  # the permitted error of the background flow
    max_displacement: float = 0.02  # frame widths; above this, parallax can exceed that tolerance
    flicker_weight: int = 3  # times the neighborhood's mean change; subtracted from the contrast
    max_flicker_change: int = 12  # clips each pixel's change, to limit the particle's own effect
    min_particle_count: int = 20  # fewer particles are specular highlights or small fish
    min_block_fraction: float = 0.6  # blocks with a particle; text and sun glitter are localized
    mask_margin: int = 2
    min_laser_chroma: int = 20  # thumbnail levels of red - green above the neighborhood's
    # Particles before smooth water. They are reliable evidence even if slow, faint and few.
    drift_duration: float = 0.3  # seconds in which one must leave its position
    drift_contrast_range: tuple[int, int] = (12, 90)  # a brighter spot may be a light
    max_clutter_fraction: float = 0.08  # of its neighborhood that is not smooth
    min_drifting_fraction: float = 0.4  # of such spots; where most are static, the rest are too
    min_drift_count: int = 3  # consecutive frames with such particles; tracking errors are brief
    drift_density_ratio: float = 0.3  # scales `min_particle_count` and `min_block_fraction`


class SnowDetector(OccluderDetector):
    def __init__(self, config: SnowConfig) -> None:
        self._config = config
        self._previous_assigned_mask: np.ndarray | int = 0
        self._snow_present, self._drift_count = True, 0
        self._history: list[BackgroundFlow] = []  # to each recent frame, oldest first

    def detect_mask(self, inputs: DetectorInput) -> OccluderMask | None:
        config, background = self._config, inputs.background_flow
        ignore_mask = inputs.assigned_mask | self._previous_assigned_mask
        self._previous_assigned_mask = inputs.assigned_mask
        self._update_history(background)
        if background is None or not self._history:
            return None
        # In clear water, detection runs only at the segmentation's rate.
        if not (self._snow_present or (inputs.tracked and inputs.tracked.is_new)):
            return None
        gray = background.current_gray
        side = max(5, int(max(gray.shape) * config.max_particle_fraction)) | 1
        opened = remove_particles(gray, side)
        mask = self._detect_fast_particles(background, opened, side, ignore_mask)
        drifting = self._detect_drifting_particles(gray, opened, side, ignore_mask)
        self._drift_count = 0 if drifting is None else self._drift_count + 1
        self._snow_present = mask is not None or drifting is not None
        if drifting is not None and self._drift_count >= config.min_drift_count:
            mask = drifting if mask is None else mask | drifting
        if mask is None:
            return None
        lasers = find_laser_dots(inputs.thumbnail, config.min_laser_chroma)
        mask = dilate_mask(mask, config.mask_margin) & ~sample_mask(lasers, get_size(mask))
        return OccluderMask(mask)

    def _update_history(self, background: BackgroundFlow | None) -> None:
        """Keep the recent frames from which the background has moved at most `max_displacement`."""
        if background is None:
            self._history = []
            return
        flow, min_time = background.flow, background.previous_time - self._config.drift_duration
        grid = compute_sampling_grid(flow, get_size(flow))
        history = [
            earlier._replace(flow=flow + remap_image(earlier.flow, grid))
            for earlier in self._history
            if earlier.previous_time > min_time
        ]
        self._history = [
            earlier
            for earlier in (*history, background)
            if compute_mean_displacement(earlier.flow) <= self._config.max_displacement
        ]

    def _detect_drifting_particles(
        self, gray: np.ndarray, opened: np.ndarray, side: int, ignore_mask: WorkingMask
    ) -> WorkingMask | None:
        """Return the isolated spots that the oldest frame of the history lacks, if many."""
        config, size, earlier = self._config, get_size(gray), self._history[0]
        top_hat = cv2.subtract(gray, opened)
        is_bright = threshold_image(top_hat, config.min_extent_contrast)
        edges = cv2.morphologyEx(opened, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        is_clutter = is_bright | threshold_image(edges, config.min_extent_contrast) | ignore_mask
        window = 3 * side
        clutter = cv2.blur(is_clutter, (window, window))
        # The bound allows for the area of the particle itself.
        is_smooth = clutter < 255 * (config.max_clutter_fraction + (side / window) ** 2)
        spots = ConnectedComponents(is_bright * is_smooth)
        contrasts = spots.compute_maxima(top_hat)
        min_contrast, max_contrast = config.drift_contrast_range
        selected = (contrasts >= min_contrast) & (contrasts <= max_contrast) & (spots.areas >= 2)
        selected &= ~exceeds_length(spots, config.motion_blur_factor * side)
        other_clutter = spots.compute_means(clutter) / 255 - spots.areas / window**2
        selected &= other_clutter < config.max_clutter_fraction
        if not self._has_snow_distribution(spots.boxes[selected], size, config.drift_density_ratio):
            return None

        sampling_grid = compute_sampling_grid(earlier.flow, size)
        aligned = remap_image(earlier.previous_gray, sampling_grid)
        static = cv2.max(dilate_square(aligned, config.flow_tolerance), earlier.previous_gray)
        spot_count = selected.sum()
        selected &= spots.compute_maxima(cv2.subtract(gray, static)) > 0.7 * contrasts
        if selected.sum() < config.min_drifting_fraction * spot_count:
            return None
        unreliable = ignore_mask | find_newly_visible_pixels(sampling_grid, config.border_width)
        selected &= spots.compute_means(unreliable) == 0
        if not self._has_snow_distribution(spots.boxes[selected], size, config.drift_density_ratio):
            return None
        return spots.to_mask(selected)

    def _detect_fast_particles(
        self, background: BackgroundFlow, opened: np.ndarray, side: int, ignore_mask: WorkingMask
    ) -> WorkingMask | None:
        """Return the spots that the previous frame lacks, before any background, if many."""
        config, (gray, previous_gray, flow, _) = self._config, background
        size, min_pixel_count = get_size(gray), 2 * config.min_particle_count
        max_length = config.motion_blur_factor * side
        top_hat = cv2.subtract(gray, opened)
        # A pixel that was equally bright before is attached to the camera: text, or a hot pixel.
        contrast = cv2.min(top_hat, cv2.subtract(gray, previous_gray))
        if cv2.countNonZero(threshold_image(contrast, config.min_contrast)) < min_pixel_count:
            return None

        sampling_grid = compute_sampling_grid(flow, size)
        aligned = remap_image(previous_gray, sampling_grid)
        aligned_maximum = dilate_square(aligned, config.flow_tolerance)
        contrast = cv2.min(contrast, cv2.subtract(gray, aligned_maximum))
        # Caustics, sun glitter and fish schools change large areas; snow changes isolated pixels.
        change = cv2.min(cv2.absdiff(gray, aligned), config.max_flicker_change)
        flicker = cv2.multiply(cv2.blur(change, (3 * side,) * 2), config.flicker_weight)
        seeds = threshold_image(cv2.subtract(contrast, flicker), config.min_contrast) & ~ignore_mask
        if cv2.countNonZero(seeds) < min_pixel_count:
            return None

        particles = ConnectedComponents(seeds)
        selected = ~exceeds_length(particles, max_length) & (particles.areas >= 2)
        if not self._has_snow_distribution(particles.boxes[selected], size):
            return None

        # A thin, near structure also deviates from the flow, but is attached to a larger object.
        extent_contrast = cv2.min(top_hat, cv2.subtract(gray, aligned))
        objects = ConnectedComponents(threshold_image(extent_contrast, config.min_extent_contrast))
        large_scale_error = cv2.absdiff(opened, remove_particles(aligned, side))
        misaligned = ConnectedComponents(threshold_image(large_scale_error, config.min_contrast))
        unreliable = misaligned.to_mask(exceeds_length(misaligned, max_length))
        unreliable |= find_newly_visible_pixels(sampling_grid, config.border_width)
        unreliable = dilate_square(unreliable, config.attachment_radius)
        attached = exceeds_length(objects, max_length) | (objects.compute_means(unreliable) > 0)
        selected &= particles.compute_means(objects.to_mask(attached)) == 0
        if not self._has_snow_distribution(particles.boxes[selected], size):
            return None
        return particles.to_mask(selected)

    def _has_snow_distribution(self, boxes: np.ndarray, size: Size, ratio: float = 1) -> bool:
        """Return whether the particles in `boxes` are numerous and spread across the frame."""
        block_count = len(np.unique(boxes[:, :2] * BLOCK_GRID // size @ (1, BLOCK_GRID[0])))
        min_block_count = ratio * self._config.min_block_fraction * math.prod(BLOCK_GRID)
        min_count = ratio * self._config.min_particle_count
        return len(boxes) >= min_count and block_count >= min_block_count


def find_laser_dots(thumbnail: np.ndarray, min_chroma: int) -> np.ndarray:
    """Return the mask around bright spots that differ from their surroundings mostly in color."""
    excess = cv2.subtract(thumbnail, cv2.medianBlur(thumbnail, 5), dtype=cv2.CV_32F)
    chroma, luma = np.abs(excess[..., 2] - excess[..., 1]), excess @ LUMA
    is_laser = (chroma > np.maximum(luma, min_chroma)) & (luma > chroma / 4)
    return dilate_square(is_laser * np.uint8(255), 1)


def threshold_image(image: np.ndarray, threshold: int) -> WorkingMask:
    return cv2.threshold(image, threshold, 255, cv2.THRESH_BINARY)[1]


def dilate_square(image: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(image, np.ones((2 * radius + 1,) * 2, np.uint8))


def remove_particles(gray: np.ndarray, side: int) -> np.ndarray:
    """Return the morphological opening of `gray` with a square of `side` pixels."""
    return cv2.morphologyEx(gray, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))


def exceeds_length(regions: ConnectedComponents, max_length: float) -> np.ndarray:
    """Return True for each region whose bounding box has a side longer than `max_length`."""
    return regions.boxes[:, 2:].max(1) > max_length


def find_newly_visible_pixels(sampling_grid: np.ndarray, border_width: int) -> WorkingMask:
    """Return the pixels that map outside the previous frame, where any object appears new."""
    upper_bound = np.subtract(get_size(sampling_grid), 1 + border_width)
    return ~cv2.inRange(sampling_grid, np.full(2, border_width, float), upper_bound.astype(float))
