"""Synthetic frame differences for still images, which train the detector's motion input.

Occluders move, but the background also changes: by parallax, swaying vegetation, flicker and
particles. Images are float grayscale in [0, 255], and lengths are in pixels.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from uw_recon_ros.pipeline.interpolation import interpolate_push_pull
from uw_recon_ros.pipeline.motion.warp import warp_by_flow
from uw_recon_ros.utils.image_ops import Size, get_size

from ..transforms import generate_smooth_noise

PARALLAX_PROBABILITY = 0.45
MISALIGNMENT_PROBABILITY = 0.08  # camera motion estimation fails
SWAY_PROBABILITY = 0.4
FOREGROUND_PARALLAX_PROBABILITY = 0.6
PAUSE_PROBABILITY = 0.12  # a group of moving objects is at rest
FLICKER_PROBABILITY = 0.3
PARTICLE_PROBABILITY = 0.3

OBJECT_GROUP_COUNT = 3  # groups move independently
OBJECT_DISPLACEMENT_RANGE = (0.02, 1.5)  # relative to the object's size
FOREGROUND_DISPLACEMENT_RANGE = (0.5, 10)
MAX_ROTATION_DEGREES = 10


class MotionLayer(NamedTuple):
    mask: np.ndarray
    displacement: float


def synthesize_frame_difference(
    gray: np.ndarray, moving_mask: np.ndarray, foreground_mask: np.ndarray, rng: Generator
) -> np.ndarray:
    """Return `gray` minus a synthetic previous frame, as after camera motion compensation.

    The boolean masks mark moving objects, and static foreground objects that show parallax.
    """
    layers = []
    if foreground_mask.any() and rng.random() < FOREGROUND_PARALLAX_PROBABILITY:
        displacement = sample_log_uniform(*FOREGROUND_DISPLACEMENT_RANGE, rng)
        layers.append(MotionLayer(foreground_mask, displacement))
    label_count, component_labels = cv2.connectedComponents(moving_mask.view(np.uint8))
    group_indices = component_labels % OBJECT_GROUP_COUNT
    for first_label in range(1, min(label_count, OBJECT_GROUP_COUNT + 1)):
        if rng.random() >= PAUSE_PROBABILITY:
            group_mask = moving_mask & (group_indices == first_label % OBJECT_GROUP_COUNT)
            object_count = len(range(first_label, label_count, OBJECT_GROUP_COUNT))
            object_size = 2 * np.sqrt(group_mask.sum() / object_count)
            displacement = object_size * sample_log_uniform(*OBJECT_DISPLACEMENT_RANGE, rng)
            layers.append(MotionLayer(group_mask, displacement))

    # Composite both frames from the same layers, so that no seam leaks a label.
    current = inpaint_background(gray, np.any([layer.mask for layer in layers], 0), rng)
    previous = warp_by_flow(current, generate_residual_flow(gray, rng))
    for layer in layers:
        opacity = cv2.GaussianBlur(layer.mask.astype(np.float32), (3, 3), 0.6)
        current = current + opacity * (gray - current)
        warped, warped_opacity = warp_layer([gray, opacity], layer, rng)
        previous += warped_opacity * (warped - previous)
    return current - add_photometric_noise(previous, rng)


def sample_log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(low * (high / low) ** rng.random())


def inpaint_background(gray: np.ndarray, mask: np.ndarray, rng: Generator) -> np.ndarray:
    """Fill `mask` with interpolated brightness, plus texture copied from a random offset."""
    if not mask.any():
        return gray
    known = 1 - cv2.dilate(mask.astype(np.float32), None)
    interpolated = interpolate_push_pull(gray[..., None], known)[..., 0]
    texture = (interpolated - cv2.blur(interpolated, (13, 13))) * known
    return interpolated + (1 - known) * np.roll(texture, rng.integers(15, 50, 2), (0, 1))


def generate_residual_flow(gray: np.ndarray, rng: Generator) -> np.ndarray:
    """Return random background flow of the type that remains after alignment by a homography."""
    size = get_size(gray)
    flow = np.full((*gray.shape, 2), rng.normal(0, 0.1, 2), np.float32)
    if rng.random() < PARALLAX_PROBABILITY:
        # Depth discontinuities coincide with brightness edges, as at a rock's outline.
        is_bright = cv2.blur(gray, (5, 5)) > cv2.blur(gray, (41, 41))
        depth_steps = is_bright * np.float32(rng.uniform(-1, 1))
        depth = 2 * generate_smooth_noise(rng, size, int(rng.integers(2, 6))) - 1 + depth_steps
        translation = rng.standard_normal(2, np.float32) * sample_log_uniform(0.3, 3, rng)
        flow += cv2.merge([depth * component for component in translation])
    if rng.random() < MISALIGNMENT_PROBABILITY:
        flow += rng.normal(0, 6, 2).astype(np.float32)
    if rng.random() < SWAY_PROBABILITY:
        amplitude = generate_blob_mask(size, rng) * sample_log_uniform(2, 14, rng)
        sway = [amplitude * (generate_smooth_noise(rng, size, 7) - 0.5) for _ in range(2)]
        flow += cv2.merge(sway)
    return flow


def generate_blob_mask(size: Size, rng: Generator) -> np.ndarray:
    """Return a soft mask in [0, 1] of a few random blobs."""
    return (8 * (generate_smooth_noise(rng, size, 6) - rng.uniform(0.55, 0.85))).clip(0, 1)


def warp_layer(images: list[np.ndarray], layer: MotionLayer, rng: Generator) -> list[np.ndarray]:
    """Apply one roughly horizontal translation, and a small rotation about the layer's center."""
    left, top, width, height = cv2.boundingRect(layer.mask.view(np.uint8))
    max_degrees = min(MAX_ROTATION_DEGREES, 60 * layer.displacement / max(width, height))
    center = left + width / 2, top + height / 2
    affine = cv2.getRotationMatrix2D(center, rng.uniform(-1, 1) * max_degrees, 1)
    heading = rng.normal(0, 0.6) + np.pi * rng.integers(2)
    affine[:, 2] += layer.displacement * np.array([np.cos(heading), np.sin(heading)])
    size = get_size(layer.mask)
    return [cv2.warpAffine(x, affine, size, borderMode=cv2.BORDER_REPLICATE) for x in images]


def add_photometric_noise(gray: np.ndarray, rng: Generator) -> np.ndarray:
    """Add an exposure change and sensor noise, and sometimes caustic flicker and particles."""
    size, gain = get_size(gray), 1 + rng.normal(0, 0.015)
    if rng.random() < FLICKER_PROBABILITY:
        caustics = generate_smooth_noise(rng, size, int(rng.integers(5, 50))) - 0.5
        envelope = generate_smooth_noise(rng, size, 3)
        gain = gain + caustics * envelope * sample_log_uniform(0.04, 0.5, rng)
    noise = rng.standard_normal(gray.shape, np.float32) * sample_log_uniform(0.4, 5, rng)
    if rng.random() < PARTICLE_PROBABILITY:
        particle_count = rng.integers(5, 80)
        intensities = rng.normal(0, 150, particle_count)
        noise.flat[rng.integers(gray.size, size=particle_count)] = intensities
    return gray * gain + cv2.GaussianBlur(noise, (0, 0), rng.uniform(0.5, 1.1))
