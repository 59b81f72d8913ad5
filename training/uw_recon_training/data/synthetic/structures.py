"""Procedural static structures: negatives that the detector must not mask.

Each renderer returns a shading map and an alpha map.
"""

import string
from collections.abc import Callable
from math import cos, sin

import cv2
import numpy as np
from numpy.random import Generator

from uw_recon_ros.utils.image_ops import Size, get_size

from ..transforms import compute_mean_color, generate_smooth_noise

ShadingAndAlpha = tuple[np.ndarray, np.ndarray]
Renderer = Callable[[Generator, Size], ShadingAndAlpha]


def _sample_line_coordinates(
    rng: Generator, size: Size, max_curvature: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's signed distance along and across a random line, bent to a parabola."""
    width, height = size
    x = np.arange(width, dtype=np.float32)[None] - rng.uniform(0.15, 0.85) * width
    y = np.arange(height, dtype=np.float32)[:, None] - rng.uniform(0.15, 0.85) * height
    angle = rng.uniform(0, np.pi)
    along, across = x * cos(angle) + y * sin(angle), y * cos(angle) - x * sin(angle)
    return along, across + rng.uniform(-max_curvature, max_curvature) / width * along**2


def _shade_cylinder(axis_distance: np.ndarray, radius: float | np.ndarray) -> ShadingAndAlpha:
    t = (axis_distance / radius).clip(-1, 1)
    shading = 0.35 + 0.65 * np.sqrt(1 - t * t) - 0.2 * t
    return shading, (radius - np.abs(axis_distance) + 0.5).clip(0, 1)


def _sample_grid_distances(
    rng: Generator, size: Size, pitch: float, max_curvature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance to the nearest line of a perspective grid, and across the grid."""
    along, across = _sample_line_coordinates(rng, size, max_curvature)
    scale = (1 + across * rng.uniform(0, 1) / size[0]).clip(0.2)
    distances = (np.abs(axis / scale % pitch - pitch / 2) for axis in (along, across))
    return np.minimum(*distances) * scale, across


def render_pipe(rng: Generator, size: Size) -> ShadingAndAlpha:
    along, across = _sample_line_coordinates(rng, size, 0.1)
    flange = along % rng.uniform(60, 300) < rng.uniform(0, 14)
    radius = (
        rng.uniform(3, 32)
        * (1 + along * rng.uniform(-0.5, 0.5) / size[0]).clip(0.2)
        * (1 + 0.2 * flange)
    )
    shading, alpha = _shade_cylinder(across, np.asarray(radius, np.float32))
    return shading * (1 - 0.3 * flange), alpha * (along < rng.uniform(0, size[0]))


def render_rope(rng: Generator, size: Size) -> ShadingAndAlpha:
    (along, across), radius = _sample_line_coordinates(rng, size, 0.9), rng.uniform(1.5, 10)
    shading, alpha = _shade_cylinder(across, radius)
    return shading * (1 + rng.uniform(0, 0.4) * np.sin(2.5 * (along + across) / radius)), alpha


def render_branches(rng: Generator, size: Size) -> ShadingAndAlpha:
    branches = []
    for _ in range(rng.integers(1, 4)):
        along, across = _sample_line_coordinates(rng, size, 0.5)
        taper = (1 - along / rng.uniform(60, 300)).clip(0.01, 2) * (
            0.7 + 0.6 * generate_smooth_noise(rng, size, 9)
        )
        branches.append(_shade_cylinder(across, rng.uniform(3, 19) * taper))
    shadings, alphas = np.swapaxes(branches, 0, 1)
    return (shadings * (alphas > 0)).max(0), alphas.max(0)


def render_chain(rng: Generator, size: Size) -> ShadingAndAlpha:
    (along, across), link_size = _sample_line_coordinates(rng, size, 0.5), rng.uniform(8, 26)
    phase = along % (3 * link_size) - 1.5 * link_size
    # The links alternate between face-on and edge-on.
    face_on = np.hypot((np.abs(phase) - 0.4 * link_size).clip(0), across) - 0.5 * link_size
    edge_on = np.hypot((0.8 * link_size - np.abs(phase)).clip(0), across)
    return _shade_cylinder(np.minimum(np.abs(face_on), edge_on), 0.18 * link_size)


def render_net(rng: Generator, size: Size) -> ShadingAndAlpha:
    distance, _ = _sample_grid_distances(rng, size, rng.uniform(12, 50), 0.6)
    return _shade_cylinder(distance, rng.uniform(0.7, 2.5))


def render_pool_tiles(rng: Generator, size: Size) -> ShadingAndAlpha:
    distance, across = _sample_grid_distances(rng, size, rng.uniform(8, 50), 0)
    grout = (rng.uniform(0.8, 2) - distance).clip(0, 1)
    lane_line = np.abs(across - rng.uniform(0, 80)) < rng.uniform(-8, 22)
    noise = generate_smooth_noise(rng, size, 18)
    caustics = (1 - 9 * np.abs(noise - 0.5)).clip(0) * rng.uniform(0, 0.4)
    shading = (1 + rng.uniform(-0.6, 0.3) * grout) * (1 - 0.75 * lane_line) + caustics
    return shading, (across + rng.uniform(0, size[0])).clip(0, 1)


def render_fiducial_marker(rng: Generator, size: Size) -> ShadingAndAlpha:
    cells = np.pad(np.pad(rng.integers(0, 2, (rng.integers(4, 7),) * 2), 1), 1, constant_values=1)
    (along, across), cell_size = _sample_line_coordinates(rng, size), rng.uniform(3, 16)
    u = along / cell_size + len(cells) / 2
    v = across / (cell_size * rng.uniform(0.5, 1)) + len(cells) / 2
    texture = np.dstack([0.08 + 1.3 * cells, np.ones_like(cells)]).astype(np.float32)
    shading, alpha = cv2.split(
        cv2.remap(texture, np.asarray(u, np.float32), np.asarray(v, np.float32), cv2.INTER_NEAREST)
    )
    return shading, alpha


def render_text_overlay(rng: Generator, size: Size) -> ShadingAndAlpha:
    alpha = np.zeros(size[::-1], np.uint8)
    for _ in range(rng.integers(1, 4)):
        text = "".join(rng.choice(list(string.ascii_uppercase + string.digits + " :."), 10))
        origin = rng.integers(0, size).tolist()
        font_scale, thickness = rng.uniform(0.3, 0.9), int(rng.integers(1, 3))
        cv2.putText(alpha, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, (255,), thickness)
    return np.full(alpha.shape, 2.0), alpha / 255


def render_lamp_hotspot(rng: Generator, size: Size) -> ShadingAndAlpha:
    distance = np.hypot(*_sample_line_coordinates(rng, size))
    intensity = np.exp(-((distance / rng.uniform(10, 80)) ** 2))
    return 2 + 6 * intensity, (1.5 * intensity).clip(0, 1)


def render_blanked_region(rng: Generator, size: Size) -> ShadingAndAlpha:
    """Render a region that the user has blacked out, which is neither a fish nor a wetsuit."""
    (along, across), radius = _sample_line_coordinates(rng, size), rng.uniform(20, 90)
    norm = rng.choice([2, 8])
    inside = np.abs(along) ** norm + np.abs(across * rng.uniform(1, 3)) ** norm < radius**norm
    return np.zeros_like(along), inside


def render_barrel(rng: Generator, size: Size) -> ShadingAndAlpha:
    """Render a barrel, tank or bottle, which is compact and isolated like a fish."""
    (along, across), radius = _sample_line_coordinates(rng, size), rng.uniform(7, 40)
    profile = (1 - np.abs(along / (radius * rng.uniform(1.2, 3))) ** rng.uniform(3, 16)).clip(0)
    shading, alpha = _shade_cylinder(across, np.maximum(radius * np.sqrt(profile), 0.01))
    bands = along % (radius * rng.uniform(0.8, 3)) < radius * rng.uniform(-0.3, 0.4)
    return shading * (1 + rng.uniform(-0.6, 0.6) * bands), alpha * (profile > 0)


def render_polyhedron(rng: Generator, size: Size) -> ShadingAndAlpha:
    """Render a convex body with flat faces, such as a crate, a ballast weight or a boulder."""
    (along, across), radius = _sample_line_coordinates(rng, size), rng.uniform(9, 45)
    face_count = rng.integers(4, 9)
    angles = (np.arange(face_count) + rng.uniform(-0.3, 0.3, face_count)) * 2 * np.pi / face_count
    along = along / rng.uniform(1, 2)
    projections = np.array([along * cos(angle) + across * sin(angle) for angle in angles])
    distance = projections.max(0)
    is_top_face = distance < radius * rng.random()
    side_shading = rng.uniform(0.4, 1.1, face_count)[projections.argmax(0)]
    return np.where(is_top_face, 1, side_shading), (radius - distance).clip(0, 1)


def render_tire(rng: Generator, size: Size) -> ShadingAndAlpha:
    (along, across), radius = _sample_line_coordinates(rng, size), rng.uniform(10, 45)
    ring_distance = np.hypot(along, across * rng.uniform(1, 2.2)) - radius
    return _shade_cylinder(ring_distance, radius * rng.uniform(0.2, 0.6))


def render_cone(rng: Generator, size: Size) -> ShadingAndAlpha:
    (along, across), length = _sample_line_coordinates(rng, size), rng.uniform(30, 110)
    shading, alpha = _shade_cylinder(across, (along * rng.uniform(0.2, 0.45)).clip(0.01))
    return shading, alpha * (along > 0) * (along < length)


def render_buoy(rng: Generator, size: Size) -> ShadingAndAlpha:
    (along, across), radius = _sample_line_coordinates(rng, size), rng.uniform(10, 40)
    shading, alpha = _shade_cylinder(np.hypot(along / rng.uniform(1, 1.4), across), radius)
    mooring_alpha = _shade_cylinder(across, 1.5)[1] * (along > 0)
    return shading, np.maximum(alpha, mooring_alpha)


def render_ladder(rng: Generator, size: Size) -> ShadingAndAlpha:
    (along, across), half_width = _sample_line_coordinates(rng, size), rng.uniform(15, 45)
    rung_distance = np.abs(along % (1.4 * half_width) - 0.7 * half_width)
    rung_distance = np.where(np.abs(across) < half_width, rung_distance, 99)
    rail_distance = np.abs(np.abs(across) - half_width)
    return _shade_cylinder(np.minimum(rail_distance, rung_distance), 0.12 * half_width)


# Sampled uniformly during training, so a repeated entry is more frequent.
TRAINING_RENDERERS: tuple[Renderer, ...] = (
    *[render_pipe] * 2,
    render_rope,
    *[render_branches] * 2,
    render_net,
    render_pool_tiles,
    render_fiducial_marker,
    render_text_overlay,
    render_lamp_hotspot,
    render_blanked_region,
    *[render_barrel] * 2,
    *[render_polyhedron] * 6,  # a small, mottled one is the hardest negative
    render_tire,
    *[render_chain] * 2,
)
# Used only for evaluation.
HELD_OUT_RENDERERS: tuple[Renderer, ...] = (render_buoy, render_ladder, render_cone)


def add_structure(image: np.ndarray, rng: Generator, renderer: Renderer) -> np.ndarray:
    """Blend one structure, matched to the water color, into a float image. Return its alpha."""
    size = get_size(image)
    shading, alpha = (np.asarray(x, np.float32) for x in renderer(rng, size))
    water_color = compute_mean_color(image) + 0.03
    albedo = rng.uniform(0.1, 1.0) * (1 - rng.random() * rng.random(3))
    surface_color = albedo * (water_color / water_color.max()) ** 0.6
    if rng.random() < 0.4:  # an overgrown structure has the color of its surroundings
        surface_color = water_color * rng.uniform(0.4, 1.4)
    haze = max(0, rng.uniform(-0.15, 0.5))
    fouling_strength = rng.uniform(0, 0.7)
    fouling = generate_smooth_noise(rng, size, int(rng.integers(8, 90))) - 0.5
    shading = shading * (1 + fouling_strength * fouling)
    if rng.random() < 0.6:  # a stretched copy of the image imitates the grain of wood or rust
        affine = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), rng.uniform(0.7, 1.5))
        affine[0] /= rng.uniform(1, 6)
        flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REFLECT
        grain = cv2.warpAffine(image[..., 1], affine, size, None, flags, border)
        shading *= 1 + rng.uniform(0.1, 0.4) * (grain - grain.mean()) / (grain.std() + 0.01)
    color = cv2.merge(
        [
            np.asarray(shading * surface * (1 - haze) + water * haze, np.float32)
            for surface, water in zip(surface_color, water_color, strict=True)
        ]
    )
    color, alpha = (cv2.GaussianBlur(x, (0, 0), 0.7) for x in (color.clip(0, 1), alpha))
    image[:] = cv2.blendLinear(color, image, alpha, 1 - alpha)
    return alpha
