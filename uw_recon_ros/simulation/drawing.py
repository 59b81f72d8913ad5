"""Noise and sprites. A sprite is a float32 BGRA image in [0, 1]."""

import cv2
import numpy as np
from numpy.random import Generator

from ..utils.image_ops import Size


def generate_fractal_noise(
    rng: Generator, size: Size, feature_size: float, octaves: int = 4, persistence: float = 0.6
) -> np.ndarray:
    """Return noise with zero mean, unit variance, and features up to `feature_size` pixels wide."""
    total = np.zeros(size[::-1], np.float32)
    for octave in range(octaves):
        rows, columns = (int(n * 2**octave / feature_size) + 2 for n in size[::-1])
        grid = rng.standard_normal((rows, columns), np.float32)
        total += persistence**octave * cv2.resize(grid, size, interpolation=cv2.INTER_CUBIC)
    return (total - total.mean()) / total.std()


def paste_sprite(
    canvas: np.ndarray,
    coverage: np.ndarray,
    sprite: np.ndarray,
    center: tuple[float, float],
    length: float,
    degrees: float = 0,
    blur: float = 0.6,
) -> None:
    """Draw `sprite`, `length` pixels wide, on the float `canvas`, and its alpha on `coverage`."""
    while length < sprite.shape[1] / 2 and min(sprite.shape[:2]) > 4:
        sprite = cv2.pyrDown(sprite)
    rows, columns = sprite.shape[:2]
    warp = cv2.getRotationMatrix2D((columns / 2, rows / 2), degrees, length / columns)
    half_extent = np.abs(warp[:, :2]) @ (columns / 2, rows / 2) + 3 * blur + 1
    left, top = np.maximum(center - half_extent, 0).astype(int)
    right, bottom = np.minimum(center + half_extent, canvas.shape[1::-1]).astype(int)
    if right <= left or bottom <= top:
        return
    warp[:, 2] += np.subtract(center, (left + columns / 2, top + rows / 2))
    size, roi = (right - left, bottom - top), np.s_[top:bottom, left:right]
    color = cv2.warpAffine(sprite[..., :3], warp, size, borderMode=cv2.BORDER_REPLICATE)
    alpha = cv2.warpAffine(sprite[..., 3], warp, size)
    color, alpha = (cv2.GaussianBlur(x, (0, 0), blur) for x in (color, alpha))
    canvas[roi] = cv2.blendLinear(color, canvas[roi], alpha, 1 - alpha)
    np.maximum(coverage[roi], alpha, out=coverage[roi])
