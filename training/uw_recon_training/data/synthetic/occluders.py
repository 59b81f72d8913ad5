"""Fish sprites for copy-paste augmentation, and random hole masks for inpainting.

Sprites are RGBA, uint8. Hole masks are boolean.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from uw_recon_ros.simulation.drawing import paste_sprite
from uw_recon_ros.simulation.fish import render_fish_sprite
from uw_recon_ros.simulation.particles import Plume
from uw_recon_ros.utils.image_ops import Size, to_float32

from ..transforms import apply_gain_offset, compute_mean_color, generate_smooth_noise

MIN_SPRITE_AREA = 500  # pixels
MIN_CLOSE_UP_SIDE = 130  # pixels; a smaller sprite has too little detail to enlarge
MIN_CONFIDENT_FRACTION = 0.85  # of a sprite's pixels, whose fish label must exceed 200


def extract_fish_sprites(samples: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """Return a sprite for each fish in the (image, labels) pairs that is clear of the border."""
    sprites = []
    for image, labels in samples:
        fish_mask = np.asarray(labels[..., 0] > 127, np.uint8)
        _, component_labels, stats, _ = cv2.connectedComponentsWithStats(fish_mask)
        for index, (x, y, width, height, area) in enumerate(stats[1:], 1):
            touches_border = (
                min(x, y) < 3 or x + width > labels.shape[1] - 3 or y + height > len(labels) - 3
            )
            if area <= MIN_SPRITE_AREA or touches_border:
                continue
            box = np.s_[y - 2 : y + height + 2, x - 2 : x + width + 2]
            inside = component_labels[box] == index
            # A low-confidence label has the outline of a bounding box, not of a fish.
            if np.mean(labels[box][inside, 0] > 200) > MIN_CONFIDENT_FRACTION:
                sprites.append(np.dstack([image[box], inside * np.uint8(255)]))
    return sprites


def render_fish_sprites(count: int) -> list[np.ndarray]:
    """Return `count` procedural sprites, from a fixed seed."""
    rng = np.random.default_rng(0xF15)
    return [
        np.asarray(255 * render_fish_sprite(rng)[..., [2, 1, 0, 3]], np.uint8) for _ in range(count)
    ]


def add_fish(
    image: np.ndarray,
    rng: Generator,
    sprite: np.ndarray,
    shoal: bool = False,
    close_up_probability: float = 0,
    jitter_aspect: bool = False,
) -> np.ndarray:
    """Paste copies of `sprite`, matched to the water color, into a float image. Return their alpha.

    There are 1 to 8 copies, or with `shoal` a cluster of 8 to 35 smaller ones. A single copy
    of a large sprite is enlarged 2 to 3.5 times with `close_up_probability`.
    """
    height, width = image.shape[:2]
    alpha = np.zeros((height, width), np.float32)
    sprite = to_float32(sprite[:, :: rng.choice([-1, 1])])
    water_color, haze = compute_mean_color(image) + 0.05, 0.7 * rng.random() ** 2
    color_ratio = (water_color / (compute_mean_color(sprite) + 0.05)).clip(0.3, 1.5)
    gain, offset = color_ratio ** rng.uniform(0.2, 0.8) * (1 - haze), (water_color - 0.05) * haze
    sprite[..., :3] = apply_gain_offset(sprite[..., :3], gain, offset).clip(0, 1)
    count = rng.integers(2, 9) if rng.random() < 0.3 else 1
    count = rng.integers(8, 36) if shoal else count
    length = width * rng.uniform(0.1, 0.45) / count**0.4 * min(1, sprite.shape[1] / len(sprite))
    heading, blur = rng.normal(0, 20), rng.uniform(0.4, 1.1)
    allows_close_up = close_up_probability and count == 1 and max(sprite.shape) > MIN_CLOSE_UP_SIDE
    if allows_close_up and rng.random() < close_up_probability:
        length, blur = length * rng.uniform(2, 3.5), rng.uniform(0.4, 2)
    if jitter_aspect:
        sprite = cv2.resize(sprite, None, fx=1, fy=float(np.exp(rng.uniform(-0.45, 0.3))))
    shoal_center = rng.random(2) if shoal else None
    for _ in range(count):
        x, y = rng.random(2) if shoal_center is None else rng.normal(shoal_center, 0.22)
        fish_length, angle = length * rng.uniform(0.7, 1.3), rng.normal(heading, 10)
        paste_sprite(image, alpha, sprite, (x * width, y * height), fish_length, angle, blur)
    return alpha


def generate_fish_hole(
    rng: Generator, size: Size, sprites: Sequence[np.ndarray], max_length: float = 0.5
) -> np.ndarray:
    """Return a mask of one to three fish, each 0.2 to `max_length` times the image width."""
    canvas, alpha = np.zeros((size[1], size[0], 3), np.float32), np.zeros(size[::-1], np.float32)
    for _ in range(rng.integers(1, 4)):
        sprite = to_float32(sprites[rng.choice(len(sprites))][:, :: rng.choice([-1, 1])])
        length = size[0] * rng.uniform(0.2, max_length) * min(1, sprite.shape[1] / len(sprite))
        x, y = rng.uniform(0.1, 0.9, 2) * size
        paste_sprite(canvas, alpha, sprite, (x, y), length, rng.normal(0, 25))
    return alpha > 0.3


def generate_plume_hole(rng: Generator, size: Size) -> np.ndarray:
    alpha = np.zeros(size[::-1], np.float32)
    Plume(rng, 80).draw(np.zeros((*alpha.shape, 3), np.float32), alpha, 0)
    return cv2.blur(alpha, (5, 5)) > 0.2


def generate_splash_hole(rng: Generator, size: Size) -> np.ndarray:
    noise = generate_smooth_noise(rng, size, 4) + 0.45 * generate_smooth_noise(rng, size, 20)
    return noise > np.quantile(noise[::4, ::4], rng.uniform(0.6, 0.95))


def generate_ripple_hole(rng: Generator, size: Size) -> np.ndarray:
    y, x = np.ogrid[: size[1], : size[0]]
    radius = np.hypot(x / size[0] - rng.random(), (y / size[1] - rng.random()) * rng.uniform(1, 3))
    waves = np.sin(radius * rng.uniform(25, 60) + 4 * generate_smooth_noise(rng, size, 6))
    return (waves > 0.4) & (radius < rng.uniform(0.3, 0.7))
