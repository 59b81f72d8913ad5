"""A procedural seabed texture."""

import cv2
import numpy as np
from numpy.random import Generator

from .drawing import generate_fractal_noise

CORAL_COLORS = ((0.25, 0.35, 0.75), (0.20, 0.55, 0.60), (0.55, 0.30, 0.55), (0.18, 0.42, 0.25))


def render_seabed_texture(rng: Generator, side: int) -> np.ndarray:
    """Return a square float32 BGR texture of rippled sand, pebbles, rocks and coral."""

    def generate_noise(scale: float, octaves: int = 4, persistence: float = 0.6) -> np.ndarray:
        return generate_fractal_noise(rng, (side, side), scale * side, octaves, persistence)

    def blend_color(image: np.ndarray, color: tuple[float, ...], alpha: np.ndarray) -> np.ndarray:
        return image + (np.asarray(color, np.float32) - image) * alpha.clip(0, 1)[..., None]

    y, x = np.mgrid[:side, :side].astype(np.float32) / side
    rock = (generate_noise(0.13, 5, 0.5) - 0.25).clip(0)
    pebbles = (generate_noise(0.011, 2, 0.3) + 0.4 * generate_noise(0.1, 1) - 1.6).clip(0)
    bumps, grain = np.abs(generate_noise(0.014, 3, 0.5)), generate_noise(0.004, 2)
    rock_alpha = (8 * rock).clip(0, 1)
    ripples = np.sin(330 * (y + 0.4 * x) + 2.5 * generate_noise(0.06, 2))
    height_map = (
        11 * np.sqrt(rock + 0.02)
        + rock_alpha * bumps
        + 2.5 * pebbles
        + 0.22 * ripples * (1 - rock_alpha)
    )

    albedo = blend_color(
        np.full((side, side, 3), (0.62, 0.70, 0.74), np.float32), (0.4, 0.42, 0.45), 4 * pebbles
    )
    albedo = blend_color(albedo, (0.36, 0.42, 0.47), rock_alpha)
    for coral_color in CORAL_COLORS:
        albedo = blend_color(albedo, coral_color, 2 * (generate_noise(0.04) - 0.7) * rock_alpha)
    slope = (np.gradient(height_map, axis=0) + 0.5 * np.gradient(height_map, axis=1)) * side / 1300
    ambient_occlusion = (cv2.GaussianBlur(height_map, (0, 0), side / 200) - height_map).clip(0, 3)
    shading = (1 + 0.55 * np.tanh(slope)) * (1 - 0.2 * ambient_occlusion) * (1 + 0.05 * grain)
    return (albedo * shading[..., None]).clip(0, 1)
