"""Geometric and photometric image transforms for data augmentation.

Images are RGB and HWC. The random photometric transforms expect float32 in [0, 1].
"""

import cv2
import numpy as np
from numpy.random import Generator

from uw_recon_ros.utils.image_ops import Size, get_size, to_float32

RGB_TO_LUMA = np.asarray([0.299, 0.587, 0.114], np.float32)
# Each row is the RGB attenuation and the RGB veiling light of one water type.
WATER_TYPES = (
    ((1.0, 0.25, 0.15), (0.03, 0.35, 0.60)),  # blue
    ((0.9, 0.25, 0.55), (0.12, 0.50, 0.32)),  # green
    ((0.5, 0.40, 0.90), (0.42, 0.50, 0.22)),  # turbid yellow
    ((0.6, 0.50, 0.50), (0.38, 0.47, 0.48)),  # gray silt
    ((0.6, 0.10, 0.08), (0.20, 0.65, 0.75)),  # swimming pool
)


def swap_red_blue(image: np.ndarray) -> np.ndarray:
    """Convert RGB to BGR, or BGR to RGB."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR)


def resize_image(image: np.ndarray, size: Size | None) -> np.ndarray:
    """Resize with area interpolation. Return `image` itself if `size` is None."""
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA) if size else image


def compute_mean_color(image: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.mean(image)[:3], np.float32)


def apply_gain_offset(
    image: np.ndarray, gain: np.ndarray | float, offset: np.ndarray | float = 0
) -> np.ndarray:
    """Return `image * gain + offset` per channel, several times faster than broadcasting."""
    return cv2.transform(image, np.column_stack([np.eye(3) * gain, np.zeros(3) + offset]))


def apply_random_crop(
    images: tuple[np.ndarray, ...],
    size: Size,
    rng: Generator,
    min_scale: float,
    max_scale: float,
    max_degrees: float = 0,
) -> list[np.ndarray]:
    """Return the same randomly flipped and rotated crop of each image, resized to `size`.

    The scale is the ratio of the crop's side to the source image's side.
    """
    source_size = np.array(get_size(images[0]))
    scale = np.exp(rng.uniform(np.log(min_scale), np.log(max_scale))) * rng.uniform(0.9, 1.1, 2)
    center = source_size * (1 + np.abs(1 - scale) * rng.uniform(-1, 1, 2)) / 2
    rotation = cv2.getRotationMatrix2D((0, 0), rng.uniform(-max_degrees, max_degrees), 1)[:, :2]
    linear = rotation * (scale * source_size / size * (rng.choice([-1, 1]), 1))
    affine = np.column_stack([linear, center - 0.5 - linear @ (np.array(size) - 1) / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return [cv2.warpAffine(x, affine, size, None, flags, cv2.BORDER_REFLECT) for x in images]


def generate_smooth_noise(rng: Generator, size: Size, grid_size: int) -> np.ndarray:
    """Return a square grid of uniform noise in [0, 1), upsampled bicubically to `size`."""
    grid = rng.random((grid_size, grid_size), np.float32)
    return cv2.resize(grid, size, interpolation=cv2.INTER_CUBIC)


def jitter_water(image: np.ndarray, rng: Generator, strength: float) -> np.ndarray:
    """Add attenuation and veiling light of about the image's mean color, and vary the exposure."""
    transmission = np.exp(-strength * (rng.random() + rng.uniform(0, 0.7, 3)))
    veiling_light = compute_mean_color(image) * rng.uniform(0.6, 1.4, 3) + rng.uniform(0, 0.2)
    exposure = np.exp(strength * rng.uniform(-1.0, 0.3))
    gain, offset = transmission * exposure, veiling_light * (1 - transmission) * exposure
    return apply_gain_offset(image, gain, offset).clip(0, 1)


def sample_water(rng: Generator, concentration: float, jitter: float) -> np.ndarray:
    """Return the RGB attenuation and veiling light of a Dirichlet mixture of WATER_TYPES."""
    type_weights = rng.dirichlet(np.full(len(WATER_TYPES), concentration))
    return np.tensordot(type_weights, WATER_TYPES, 1) * rng.uniform(1 - jitter, 1 + jitter, (2, 3))


def scale_saturation(image: np.ndarray, factor: float) -> np.ndarray:
    return cv2.transform(image, factor * np.eye(3) + (1 - factor) * RGB_TO_LUMA)


def simulate_water(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Add range-dependent attenuation and backscatter, and sometimes a lamp, to a clean image."""
    size = get_size(image)
    attenuation, veiling_light = sample_water(rng, concentration=0.25, jitter=0.15)
    vertical_ramp = np.linspace(1, 0, 16)[:, None]
    distance = rng.uniform(0.3, 1.6) * (
        0.7 + 0.3 * generate_smooth_noise(rng, (16, 16), 3) + 0.5 * rng.random() * vertical_ramp
    )
    transmission = np.exp(-distance[..., None] * (attenuation + rng.uniform(0, 0.4)))
    illumination = np.full((16, 16, 1), np.exp(rng.uniform(-0.9, 0.15)))
    if rng.random() < 0.2:
        radius = np.hypot(*(np.mgrid[0:1:16j, 0:1:16j] - rng.uniform(0.3, 0.7, (2, 1, 1))))
        lamp = 0.55 + 0.7 * np.exp(-((radius / rng.uniform(0.3, 0.6)) ** 2))
        illumination = illumination * lamp[..., None]
    daylight = np.exp(-rng.uniform(0, 0.8) * (attenuation - attenuation.min()))
    gain = illumination * transmission * daylight
    offset = illumination * veiling_light * (1 - transmission)
    return (
        image * cv2.resize(np.asarray(gain, np.float32), size)
        + cv2.resize(np.asarray(offset, np.float32), size)
    ).clip(0, 1)


def simulate_lamps(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Multiply by one or two Gaussian light cones that fall off to a dim ambient level."""
    positions, cones = np.mgrid[0:1:16j, 0:1:16j], np.zeros((16, 16))
    for _ in range(rng.integers(1, 3)):
        center, radii = rng.uniform(0.25, 0.75, (2, 1, 1)), rng.uniform(0.3, 0.8, (2, 1, 1))
        cones += np.exp(-np.square((positions - center) / radii).sum(0))
    ambient = rng.uniform(0.03, 0.4)
    illumination = rng.uniform(0.5, 1.3) * (ambient + (1 - ambient) * cones / cones.max())
    gain = cv2.resize(
        np.asarray(illumination, np.float32), get_size(image), interpolation=cv2.INTER_CUBIC
    )
    return image * gain[..., None]


def simulate_residual_falloff(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Add the lamp falloff that remains after illumination correction, and lamp backscatter."""
    falloff = simulate_lamps(np.ones_like(image), rng).clip(1e-3) ** rng.uniform(0.2, 0.6)
    strength = rng.uniform(0, 0.4)
    backscatter = strength * generate_smooth_noise(rng, get_size(image), 2).clip(0, 1)[..., None]
    return (falloff * (image + backscatter * (1.3 * compute_mean_color(image) - image))).clip(0, 1)


def simulate_lamp_scene(image: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a clean image under lamps in unlit water, and its reference.

    The reference is neutral in color and keeps most of the lamps' falloff.
    """
    illumination = simulate_lamps(np.ones((16, 16, 3), np.float32), rng)[..., :1].clip(0.01)
    falloff = illumination / illumination.max()
    attenuation, veiling_light = sample_water(rng, concentration=0.4, jitter=0.2)
    distance = rng.uniform(0.1, 0.7) + rng.uniform(0, 0.9) * (1 - falloff)
    transmission = np.exp(-distance * (attenuation - 0.7 * attenuation.min()))
    veiling_light += rng.uniform(0, 0.6) * (veiling_light.mean() - veiling_light)
    backscatter = veiling_light * (1 - transmission) * illumination
    gain, offset, reference_gain = (
        cv2.resize(np.asarray(x, np.float32), get_size(image), interpolation=cv2.INTER_CUBIC)
        for x in (illumination * transmission, backscatter, (falloff**0.75).repeat(3, 2))
    )
    image = scale_saturation(image, rng.uniform(0.3, 1))
    return (image * gain + offset).clip(0, 1), image * reference_gain


def simulate_compression(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Add sensor noise, then JPEG artifacts of quality 55 to 95."""
    noise = rng.standard_normal(image.shape, np.float32) * np.float32(rng.uniform(0, 0.012))
    bgr = swap_red_blue(cv2.convertScaleAbs((image + noise).clip(0), alpha=255))
    jpeg = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))))[1]
    return to_float32(swap_red_blue(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)))


def simulate_in_air(image: np.ndarray, rng: Generator) -> np.ndarray:
    """White-balance `image` for neutral or warm light, and desaturate it by a random amount."""
    mean = compute_mean_color(image) + 0.02
    warm_gain = 1 + rng.uniform(-0.04, 0.25) * np.array([1, 0, -1])
    balanced = apply_gain_offset(image, (mean.mean() / mean).clip(0.5, 2) * warm_gain)
    saturation = rng.choice([0, rng.random(), 1], p=[0.2, 0.5, 0.3])
    return scale_saturation(balanced, float(saturation)).clip(0, 1)


def simulate_blank_frame(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Return an unlit or overexposed frame: a constant, sensor noise and up to 2% of `image`."""
    level = (
        rng.uniform(0, 0.04) * rng.uniform(0.5, 1, 3)
        if rng.random() < 0.7
        else rng.uniform(0.93, 1.05)
    )
    noise = rng.standard_normal(image.shape, np.float32) * np.float32(rng.uniform(0, 0.015))
    return (apply_gain_offset(image, rng.uniform(0, 0.02), level) + noise).clip(0, 1)
