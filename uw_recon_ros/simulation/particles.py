"""Bubble plumes and marine snow, drawn on float canvases."""

import cv2
import numpy as np
from numpy.random import Generator

SUBPIXEL_BITS = 4  # fractional bits of the coordinates, for OpenCV's drawing functions


def draw_disc(
    layer: np.ndarray, x: float, y: float, radius: float, value: float, thickness: int = -1
) -> None:
    scale = 2**SUBPIXEL_BITS
    center, scaled_radius = (round(x * scale), round(y * scale)), round(radius * scale)
    cv2.circle(layer, center, scaled_radius, (value,), thickness, cv2.LINE_AA, SUBPIXEL_BITS)


def blend_color(canvas: np.ndarray, opacity: np.ndarray, color: tuple[float, ...]) -> None:
    overlay = cv2.merge([np.full_like(opacity, value) for value in color])
    canvas[:] = cv2.blendLinear(overlay, canvas, opacity, 1 - opacity)


class Plume:
    """Bubbles that rise in bursts from one origin, and grow and spread with age."""

    def __init__(self, rng: Generator, count: int = 260) -> None:
        self.origin = rng.uniform((0.15, 0.6), (0.85, 1.05))
        self.rise_height, self.spread, self.drift = rng.uniform(
            (0.5, 0.025, -0.15), (1.0, 0.06, 0.15)
        )
        self.phases = rng.choice(rng.random(5), count) + rng.normal(0, 0.05, count)
        self.x_offsets = rng.normal(0, 0.6, count)
        self.radii = 0.002 + rng.exponential(0.003, count)

    def draw(self, canvas: np.ndarray, coverage: np.ndarray, seconds: float) -> None:
        height, width = coverage.shape
        age = (self.phases + 0.3 * seconds) % 1
        axis_xs = self.origin[0] + self.drift * age
        xs = width * (axis_xs + self.spread * self.x_offsets * (0.3 + age))
        ys = height * (self.origin[1] - self.rise_height * age)
        highlights, mask = np.zeros((2, height, width), np.uint8)
        for x, y, radius in zip(xs, ys, height * self.radii * (0.6 + age), strict=True):
            draw_disc(mask, x, y, radius + 0.004 * height, 255)
            draw_disc(highlights, x, y, radius, 190)
            draw_disc(highlights, x, y + 0.2 * radius, 0.7 * radius, 70)
            draw_disc(highlights, x - 0.3 * radius, y - 0.45 * radius, 0.3 * radius, 255)
        opacity = cv2.GaussianBlur(np.float32(highlights) / 255, (0, 0), 0.6)
        blend_color(canvas, opacity, (1.0, 0.97, 0.85))
        np.maximum(coverage, np.float32(mask) / 255, out=coverage)


class MarineSnow:
    """Bright particles close to the camera, each with its own constant velocity."""

    def __init__(self, rng: Generator, count: int) -> None:
        self.positions = rng.random((count, 2))
        self.velocities = rng.normal((0.25, 0.3), 0.12, (count, 2))
        self.radii = rng.uniform(0.002, 0.007, count)
        self.opacities = rng.uniform(110, 240, count)

    def draw(self, canvas: np.ndarray, coverage: np.ndarray, seconds: float) -> None:
        height, width = coverage.shape
        positions = (self.positions + self.velocities * seconds) % 1 * (width, height)
        particles = np.zeros((height, width), np.uint8)
        for (x, y), radius, opacity in zip(positions, self.radii, self.opacities, strict=True):
            draw_disc(particles, x, y, radius * height, opacity)
        opacity = cv2.GaussianBlur(np.float32(particles) / 255, (0, 0), height / 500)
        blend_color(canvas, opacity, (0.95, 0.97, 0.9))
        np.maximum(coverage, np.float32(opacity > 0.1), out=coverage)
