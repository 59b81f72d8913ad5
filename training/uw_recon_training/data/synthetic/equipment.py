"""Procedural sprites of moving equipment: vehicles, manipulators, tools, tethers and sheets.

They move as fish do in the training data, so that motion alone is not evidence of a fish.
Sprites are RGBA, uint8. Coordinates are in [-1, 1], with the origin at the center of the canvas.
"""

import string
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from uw_recon_ros.simulation.drawing import paste_sprite
from uw_recon_ros.utils.image_ops import to_float32

from ..loading import LabeledImage
from ..transforms import apply_gain_offset, compute_mean_color
from .occluders import MIN_SPRITE_AREA

SIDE = 160  # pixels
Y, X = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j].astype(np.float32)
# RGB. Sampled uniformly, so a repeated entry is more frequent.
PAINT_COLORS = np.array(
    [
        *[(0.95, 0.82, 0.12)] * 3,  # yellow
        *[(0.95, 0.48, 0.10)] * 2,  # orange
        *[(0.10, 0.10, 0.11)] * 3,  # black
        *[(0.62, 0.63, 0.65)] * 2,  # steel
        (0.92, 0.92, 0.90),
        (0.80, 0.12, 0.10),
        (0.12, 0.35, 0.80),
    ],
    np.float32,
)
BOX_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


class SpriteCanvas:
    """Draws shaded primitives in a small random palette."""

    def __init__(self, rng: Generator) -> None:
        self.rng = rng
        self.color = np.zeros((SIDE, SIDE, 3), np.float32)
        self.alpha = np.zeros((SIDE, SIDE), np.float32)
        palette = PAINT_COLORS[rng.integers(len(PAINT_COLORS), size=4)] + rng.normal(
            0, 0.06, (4, 3)
        )
        self._palette = (rng.random((4, 3)) if rng.random() < 0.15 else palette).astype(np.float32)
        self._shading = float(rng.choice([0, rng.random(), 1]))

    def draw_layer(
        self, alpha: np.ndarray, shade: np.ndarray | float, color_index: int | None = None
    ) -> None:
        """Blend in the palette's color `color_index`, or a random one of its colors if None."""
        color = self._palette[self.rng.integers(4) if color_index is None else color_index]
        shade = np.broadcast_to(1 + self._shading * (shade - 1), X.shape)
        layer = cv2.merge([np.asarray(shade * channel, np.float32) for channel in color])
        alpha = np.asarray(alpha, np.float32)
        self.color = cv2.blendLinear(layer, self.color, alpha, (1 - alpha) * self.alpha)
        self.alpha = np.maximum(self.alpha, alpha)

    def draw_tube(
        self, offset: np.ndarray, radius: np.ndarray | float, color_index: int | None = None
    ) -> None:
        """Draw a cylindrically shaded body from each pixel's signed `offset` from its axis."""
        sine = (offset / np.maximum(radius, 1e-4)).clip(-1, 1)
        alpha = ((radius - np.abs(offset)) * SIDE / 2).clip(0, 1)
        self.draw_layer(alpha, 0.4 + 0.6 * np.sqrt(1 - sine**2) - 0.25 * sine, color_index)

    def draw_rod(
        self, start: np.ndarray, end: np.ndarray, radius: float, color_index: int | None = None
    ) -> None:
        (x, y), (dx, dy) = start.astype(np.float32), (end - start).astype(np.float32)
        along = (((X - x) * dx + (Y - y) * dy) / (dx * dx + dy * dy + 1e-6)).clip(0, 1)
        rows, columns = Y - y - along * dy, X - x - along * dx
        self.draw_tube(np.copysign(cv2.magnitude(rows, columns), rows), radius, color_index)

    def draw_polygon(self, corners: np.ndarray, color_index: int | None = None) -> None:
        mask = np.zeros(X.shape, np.uint8)
        cv2.fillPoly(mask, [((corners + 1) * SIDE / 2).astype(np.int32)], 255, cv2.LINE_AA)
        self.draw_layer(mask / np.float32(255), self.rng.uniform(0.6, 1.1) - 0.3 * Y, color_index)

    def draw_box(
        self, center: np.ndarray, half_size: np.ndarray, color_index: int | None = None
    ) -> None:
        self.draw_polygon(center + half_size * BOX_CORNERS, color_index)

    def draw_markings(self) -> None:
        """Add bands, lettering and a fiducial marker to the drawn object."""
        rng, body = self.rng, self.alpha.copy()
        for position in rng.uniform(-0.7, 0.7, rng.integers(4)):
            self.draw_layer(body * (np.abs(X - position) < rng.uniform(0.008, 0.07)), 0.8)
        if rng.random() < 0.4:
            mask = np.zeros(X.shape, np.uint8)
            text = "".join(rng.choice(list(string.ascii_uppercase + string.digits), 5))
            cv2.putText(
                mask,
                text,
                (int(rng.integers(30, 80)), 85),
                cv2.FONT_HERSHEY_SIMPLEX,
                rng.uniform(0.3, 0.5),
                255,
            )
            self.draw_layer(body * (mask > 0), 1)
        if rng.random() < 0.3:
            cells = np.pad(np.pad(rng.integers(0, 2, (4, 4)), 1), 1, constant_values=1)
            marker = np.kron(cells, np.ones((rng.integers(2, 6),) * 2))
            top, left = (SIDE - len(marker)) // 2 + rng.integers(-1, 2, 2) * (4, 20)
            roi = np.s_[top : top + len(marker), left : left + len(marker)]
            self.color[roi], self.alpha[roi] = 0.05 + 0.9 * marker[..., None], 1

    def to_sprite(self) -> np.ndarray:
        """Apply a random perspective, and crop to the content."""
        rng = self.rng
        corners = np.array([(0, 0), (SIDE, 0), (SIDE, SIDE), (0, SIDE)], np.float32)
        shifted = corners + rng.uniform(0, 20, (4, 2)) * np.sign(SIDE / 2 - corners)
        homography = cv2.getPerspectiveTransform(corners, shifted.astype(np.float32))
        # The colors extend past the outline, so that resampling causes no dark fringe.
        color = np.where(self.alpha[..., None] > 0, self.color, cv2.dilate(self.color, None))
        grain = cv2.resize(rng.normal(1, 0.15 * rng.random() ** 2, (24, 24)), (SIDE, SIDE))
        sprite = cv2.convertScaleAbs(
            np.dstack([color.clip(0) * grain[..., None], self.alpha]) * 255
        )
        sprite = cv2.warpPerspective(sprite, homography, (SIDE, SIDE))
        left, top, width, height = cv2.boundingRect(sprite[..., 3])
        return sprite[max(top - 2, 0) : top + height + 2, max(left - 2, 0) : left + width + 2]


def get_unit_vector(angle: float) -> np.ndarray:
    return np.array([np.cos(angle), np.sin(angle)])


def draw_torpedo(canvas: SpriteCanvas, rng: Generator) -> None:
    """Draw an AUV, a glider or a towed body: a hull of revolution with straight-edged fins."""
    radius, nose, tail = rng.uniform(0.08, 0.24), rng.uniform(0.1, 0.4), rng.uniform(0.1, 0.7)
    for _ in range(rng.integers(1, 4)):
        root, chord = rng.choice([-0.85, rng.uniform(-0.7, 0.4)]), rng.uniform(0.07, 0.25)
        span, sweep = radius + rng.uniform(0.05, 0.25), rng.uniform(0, 0.1)
        for side in (-1, 1)[: rng.integers(1, 3)]:
            tip = [(root + chord / 2 - sweep, side * span), (root - sweep, side * span)]
            canvas.draw_polygon(
                np.array([(root, 0), (root + chord, 0), *tip]), int(rng.integers(2))
            )
    profile = np.sqrt(1 - ((X - 0.9 + nose) / nose).clip(0, 1) ** 2)
    profile *= (0.25 + (X + 0.85) / tail).clip(0, 1) * (X > -0.85)
    canvas.draw_tube(Y, radius * profile, 0)
    if rng.random() < 0.5:  # a propeller duct
        canvas.draw_box(np.array([-0.85, 0]), rng.uniform((0.02, 0.7), (0.08, 1.3)) * (1, radius))
    for x in rng.uniform(-0.5, 0.6, rng.integers(3)):  # masts and sensors
        canvas.draw_rod(np.array([x, -radius]), np.array([x, -radius - 0.2 * rng.random()]), 0.025)
    canvas.draw_markings()


def draw_frame_vehicle(canvas: SpriteCanvas, rng: Generator) -> None:
    """Draw an ROV: a float on an open frame, with housings, thrusters and lamps."""
    half_size = rng.uniform((0.5, 0.25), (0.8, 0.55))
    for _ in range(rng.integers(2, 7)):
        start = rng.uniform(-0.9, 0.9, 2) * half_size
        end = start * (rng.uniform(-1, 1), 1) if rng.random() < 0.6 else start * (1, -1)
        canvas.draw_rod(start, end, rng.uniform(0.04, 0.2))
    corners = half_size * BOX_CORNERS
    for start, end in zip(corners, np.roll(corners, 1, 0), strict=True):
        if rng.random() < 0.75:
            canvas.draw_rod(start, end, rng.uniform(0.02, 0.06), 1)
    canvas.draw_box(half_size * (0, -0.75), half_size * (1, rng.uniform(0.2, 0.9)), 0)
    for _ in range(rng.integers(1, 5)):
        center, radius = rng.uniform(-1, 1, 2) * half_size, rng.uniform(0.05, 0.16)
        canvas.draw_tube(np.hypot(X - center[0], Y - center[1]) - radius, radius / 2)
    canvas.draw_markings()


def draw_manipulator(canvas: SpriteCanvas, rng: Generator) -> None:
    """Draw links and joints that end in jaws."""
    joint, angle = np.array([-0.9, rng.uniform(-0.3, 0.3)]), rng.normal(0, 0.3)
    link_count, radius = rng.integers(1, 4), rng.uniform(0.05, 0.15)
    for _ in range(link_count):
        end = joint + get_unit_vector(angle) * rng.uniform(0.7, 1.25) / link_count
        canvas.draw_rod(joint, end, radius, int(rng.integers(2)))
        canvas.draw_rod(joint, joint, radius * rng.uniform(1, 1.4), 2)
        joint, angle, radius = end, rng.normal(0, 0.5), radius * rng.uniform(0.7, 1)
    opening, length = rng.uniform(0.15, 0.9), rng.uniform(0.15, 0.35)
    width, color_index = rng.uniform(0.02, 0.06), int(rng.integers(4))
    for side in (-1, 1, 0)[: rng.integers(2, 4)]:
        knuckle = joint + length * get_unit_vector(angle + side * opening)
        tip = knuckle + length * get_unit_vector(angle - side * rng.uniform(0, 0.7))
        canvas.draw_rod(joint, knuckle, width, color_index)
        canvas.draw_rod(knuckle, tip, width * rng.uniform(0.5, 1), color_index)
    canvas.draw_rod(joint, joint, radius * rng.uniform(0.8, 1.4), 2)


def draw_tool(canvas: SpriteCanvas, rng: Generator) -> None:
    """Draw a handle with a head: a wrench, hook, knife, probe or sampler."""
    head = np.array([rng.uniform(0.2, 0.6), 0])
    canvas.draw_rod(np.array([-0.85, 0]), head, rng.uniform(0.02, 0.12), 0)
    for _ in range(rng.integers(1, 4)):
        match rng.integers(3):
            case 0:  # an open or a closed ring
                radius = rng.uniform(0.1, 0.3)
                offset = np.hypot(X - head[0], Y) - radius
                gap = X - head[0] + Y * rng.normal() > radius * rng.uniform(0.3, 2)
                canvas.draw_tube(offset, rng.uniform(0.03, 0.1) * ~gap)
            case 1:
                canvas.draw_box(head * rng.uniform(-1, 1), rng.uniform(0.05, 0.3, 2))
            case _:
                canvas.draw_polygon(
                    cv2.convexHull(np.float32(head + rng.normal(0, 0.2, (5, 2))))[:, 0]
                )
    canvas.draw_markings()


def draw_tether(canvas: SpriteCanvas, rng: Generator) -> None:
    """Draw a slack cable or rope, with floats, knots or shackles."""
    frequencies, phases = rng.uniform(1, 6, 2), rng.uniform(0, 7, 2)
    amplitudes, radius = rng.uniform(0, 0.7, 2) / frequencies, rng.uniform(0.012, 0.06)

    def get_height(x: np.ndarray) -> np.ndarray:
        return np.sin(x[..., None] * frequencies + phases) @ amplitudes

    offset = Y - get_height(X[0])
    canvas.draw_tube(offset, radius * (1 + 0.3 * rng.random() * np.sin(3 * (X + Y) / radius)), 0)
    for x in rng.uniform(-0.7, 0.7, rng.integers(4)):
        ends = np.array([x, x + rng.uniform(0, 0.25)])
        start, end = np.column_stack([ends, get_height(ends)])
        canvas.draw_rod(start, end, radius * rng.uniform(1.5, 3.5))


def draw_sheet(canvas: SpriteCanvas, rng: Generator) -> None:
    """Draw a crumpled, translucent sheet or bag."""
    points = rng.uniform(-0.85, 0.85, (rng.integers(6, 14), 2)) * (1, rng.uniform(0.4, 1))
    for _ in range(rng.integers(6, 24)):
        canvas.draw_polygon(points[rng.choice(len(points), 3, replace=False)], 0)
    canvas.color[:] = 0.6 + 0.4 * canvas.color.max(2, keepdims=True)  # a dark one resembles a ray
    ripples = cv2.resize(rng.normal(0, 4, (8, 8, 2)).astype(np.float32), (SIDE, SIDE))
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    canvas.color = cv2.remap(canvas.color, ripples, None, flags)
    canvas.alpha = cv2.remap(canvas.alpha, ripples, None, flags) * np.float32(rng.uniform(0.55, 1))


# Sampled uniformly, so a repeated entry is more frequent.
DRAW_FUNCTIONS: tuple[Callable[[SpriteCanvas, Generator], None], ...] = (
    *[draw_torpedo] * 3,  # the most similar to a fish
    *[draw_frame_vehicle, draw_manipulator] * 2,
    draw_tool,
    draw_tether,
    draw_sheet,
)


def extract_robot_sprites(labeled_images: Sequence[LabeledImage]) -> list[np.ndarray]:
    """Return a sprite for each connected region of the images' `robot_mask`."""
    sprites = []
    for labeled in labeled_images:
        if labeled.robot_mask is None:
            continue
        _, components, stats, _ = cv2.connectedComponentsWithStats(
            np.uint8(labeled.robot_mask > 127)
        )
        for index, (x, y, width, height, area) in enumerate(stats[1:], 1):
            if area > MIN_SPRITE_AREA:
                box = np.s_[y : y + height, x : x + width]
                alpha = (components[box] == index) * np.uint8(255)
                sprites.append(np.dstack([labeled.image[box], alpha]))
    return sprites


def render_equipment_sprite(rng: Generator) -> np.ndarray:
    canvas = SpriteCanvas(rng)
    DRAW_FUNCTIONS[rng.integers(len(DRAW_FUNCTIONS))](canvas, rng)
    return canvas.to_sprite()


def add_equipment(image: np.ndarray, rng: Generator, sprite: np.ndarray) -> np.ndarray:
    """Paste `sprite`, with the water's color and haze, into a float image. Return its alpha."""
    height, width = image.shape[:2]
    alpha = np.zeros((height, width), np.float32)
    sprite = to_float32(sprite[:, :: rng.choice([-1, 1])])
    water_color, haze = compute_mean_color(image) + 0.05, 0.7 * rng.random() ** 2
    color_cast = (water_color / water_color.max()) ** rng.uniform(0, 0.8) * rng.uniform(0.5, 1.2)
    gain, offset = color_cast * (1 - haze), (water_color - 0.05) * haze
    sprite[..., :3] = apply_gain_offset(sprite[..., :3], gain, offset).clip(0, 1)
    length = width * np.exp(rng.uniform(np.log(0.1), np.log(0.65)))
    length *= min(1, sprite.shape[1] / len(sprite))
    angle = rng.normal(0, 20) if rng.random() < 0.65 else rng.uniform(0, 360)
    x, y = rng.uniform(0.05, 0.95, 2) * (width, height)
    paste_sprite(image, alpha, sprite, (x, y), length, angle, rng.uniform(0.4, 1.1))
    return alpha
