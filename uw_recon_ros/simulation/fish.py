"""Procedural fish sprites."""

import cv2
import numpy as np
from numpy.random import Generator

from .drawing import generate_fractal_noise

WIDTH, HEIGHT = 256, 176
SKIN_COLORS = (  # back and belly
    ((0.30, 0.28, 0.22), (0.92, 0.92, 0.88)),
    ((0.05, 0.60, 0.85), (0.35, 0.90, 0.98)),
    ((0.08, 0.28, 0.85), (0.45, 0.65, 0.98)),
    ((0.55, 0.22, 0.08), (0.85, 0.65, 0.35)),
    ((0.10, 0.10, 0.10), (0.40, 0.42, 0.42)),
    ((0.18, 0.32, 0.38), (0.70, 0.80, 0.80)),
)


def render_fish_sprite(rng: Generator) -> np.ndarray:
    """Return a BGRA sprite of a random fish in side view, facing left."""
    y, x = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
    y = (y - HEIGHT / 2) / WIDTH
    body_x = (x - 6) / (0.78 * WIDTH)  # 0 at the snout, 1 at the root of the tail
    t, body_depth = body_x.clip(0, 1), rng.uniform(0.09, 0.22)
    half_height = (
        body_depth * np.abs(np.sin(np.pi * t ** rng.uniform(0.7, 0.9))) ** 0.8 * (1 - 0.25 * t**3)
    )
    half_height = np.maximum(half_height, 0.2 * body_depth * t**2) + 1e-4
    body_y = y / half_height  # -1 at the back, 1 at the belly
    body = (np.abs(body_y) < 1) & (body_x > 0) & (body_x < 1.02)

    def make_fin_mask(start: float, end: float, height: float, side: int) -> np.ndarray:
        u = ((body_x - start - 0.5 * (side * y - half_height).clip(0)) / (end - start)).clip(0, 1)
        fin_height = height * (1 - u) ** 0.5 * (6 * u).clip(0, 1)
        return (side * y > 0) & (side * y < half_height + fin_height)

    tail_spread = 0.2 * body_depth + (body_x - 0.97).clip(0) * rng.uniform(0.35, 0.65)
    tail_end = 1.24 - rng.uniform(-0.02, 0.14) * (1 - (np.abs(y) / (0.9 * tail_spread)).clip(0, 1))
    fins = (body_x > 0.95) & (np.abs(y) < tail_spread) & (body_x < np.minimum(tail_end, 1.24))
    fins |= make_fin_mask(0.28, rng.uniform(0.6, 0.9), rng.uniform(0.03, 0.07), -1)
    fins |= make_fin_mask(0.6, 0.88, rng.uniform(0.03, 0.06), 1) | make_fin_mask(0.3, 0.42, 0.06, 1)

    base_colors = np.asarray(SKIN_COLORS[rng.integers(len(SKIN_COLORS))], np.float32)
    back, belly = base_colors * rng.uniform(0.85, 1.1, (2, 3))
    skin = back + (belly - back) * (0.5 + 0.6 * body_y).clip(0, 1)[..., None]
    noise = generate_fractal_noise(rng, (WIDTH, HEIGHT), 14, 3)
    stripes = np.sin(rng.uniform(12, 30) * (body_x + 0.04 * body_y.clip(-1, 1) ** 2))
    pattern = (stripes, np.sin(7 * body_y.clip(-1, 1)), noise - 0.5, 0 * noise)[rng.integers(4)]
    pattern_color = np.asarray(
        [(0.05, 0.05, 0.05), (0.95, 0.95, 0.95), (0.1, 0.8, 0.95)][rng.integers(3)], np.float32
    )
    pattern_alpha = 0.85 * (3 * pattern - 1).clip(0, 1) * (body_x > 0.15)
    skin += (pattern_color - skin) * pattern_alpha[..., None]
    normal_z = np.sqrt((1 - body_y**2).clip(0, 1))
    gill = np.exp(-(((body_x - 0.25 + 0.07 * body_y.clip(-1, 1) ** 2) / 0.01) ** 2))
    shading = (
        (0.6 + 0.45 * normal_z)
        * (1 - 0.3 * gill)
        * (1 + 0.04 * noise + 0.03 * np.sin(x) * np.sin(y * 300))
    )
    highlight = 0.18 * np.exp(-(((body_y.clip(-2, 2) + 0.35) / 0.2) ** 2))
    skin = skin * shading[..., None] + highlight[..., None]
    fin_rays = 0.8 + 0.15 * np.sin(
        np.where(body_x > 0.97, 30 * y / tail_spread / 2, 130 * (body_x - 0.7 * np.abs(y)))
    )
    fin_color = rng.choice([back, (back + belly) / 2, np.asarray((0.1, 0.75, 0.9), np.float32)])
    color = np.asarray(np.where(body[..., None], skin, fin_color * fin_rays[..., None]), np.float32)

    eye_center = int(6 + 0.085 * WIDTH), int(HEIGHT / 2 - 0.14 * body_depth * WIDTH)
    eye_radius = int(3 + 16 * body_depth)
    pectoral_fin = np.asarray(
        [(0.25, 0.02), (0.38, -0.01), (0.39, 0.03), (0.35, 0.07)] * np.array(WIDTH), np.int32
    )
    cv2.fillConvexPoly(
        color, pectoral_fin + np.asarray((0, HEIGHT // 2), np.int32), (0.8 * fin_color).tolist()
    )
    cv2.circle(color, eye_center, eye_radius + 1, (0.7, 0.8, 0.8), -1)
    cv2.circle(color, eye_center, eye_radius - 1, (0.02, 0.02, 0.02), -1)
    alpha = np.where(body, 1, 0.9 * (fins & (body_x > 0.2)))
    return cv2.GaussianBlur(
        np.dstack([color.clip(0, 1), np.asarray(alpha, np.float32)]), (0, 0), 0.7
    )


def animate_tail(sprite: np.ndarray, phase: float) -> np.ndarray:
    """Return the sprite with its tail bent to `phase`, in radians, of a tail beat."""
    y, x = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
    sway = (x / WIDTH) ** 3 * np.sin(np.float32(phase) - 4 * x / WIDTH)
    return cv2.remap(sprite, x + 14 * sway**2, y + 7 * sway, cv2.INTER_LINEAR)
