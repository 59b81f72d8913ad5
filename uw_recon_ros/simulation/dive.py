"""Renders a tilted camera that moves over a planar seabed, with fish, bubbles and marine snow."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..utils.image_ops import Size
from .drawing import paste_sprite
from .fish import animate_tail, render_fish_sprite
from .particles import MarineSnow, Plume
from .seabed import render_seabed_texture

# Attenuation per unit of range and veiling light, in BGR.
WATER_TYPES = {
    "air": ((0.0, 0.0, 0.0), (0.0, 0.0, 0.0)),
    "clear": ((0.10, 0.12, 0.35), (0.60, 0.45, 0.12)),
    "blue": ((0.38, 0.42, 0.95), (0.60, 0.43, 0.08)),
    "turbid": ((1.75, 1.45, 1.95), (0.30, 0.43, 0.17)),
}


@dataclass(frozen=True)
class RenderedFrame:
    camera: np.ndarray  # the camera image
    background: np.ndarray  # the same image without occluders
    fish: np.ndarray  # boolean masks
    bubbles: np.ndarray
    snow: np.ndarray
    seabed_homography: np.ndarray  # the homography from frame pixels to seabed texture pixels


class DiveSimulator:
    """`speed` scales the camera's motion. `noise` is the sensor noise's sigma, in 8-bit levels."""

    def __init__(
        self,
        size: Size = (640, 360),
        seed: int = 0,
        water: str = "blue",
        fish_count: int = 4,
        plume_count: int = 0,
        snow_count: int = 0,
        speed: float = 1.0,
        noise: float = 1.0,
    ) -> None:
        rng = np.random.default_rng(seed)
        self.size, self.seed, self.speed, self.noise = size, seed, speed, noise
        self.seabed_texture = render_seabed_texture(rng, min(2 * size[0], 2560))
        self.attenuation, self.veiling_light = np.asarray(WATER_TYPES[water], np.float32)
        self.fish_sprites = [render_fish_sprite(rng) for _ in range(fish_count)]
        # Per fish: initial phase, y position, length and speed, relative to the frame's size.
        self.trajectories = rng.uniform(
            (0, 0.15, 0.14, 0.12), (1, 0.85, 0.24, 0.24), (fish_count, 4)
        )
        self.plumes = [Plume(rng) for _ in range(plume_count)]
        self.snow = MarineSnow(rng, snow_count)
        distance = np.linspace(1.5, 0.75, size[1], dtype=np.float32)[:, None, None]
        self.transmission = np.exp(-distance * self.attenuation).repeat(size[0], 1)

    def compute_homography(self, seconds: float) -> np.ndarray:
        """Return the homography from frame pixels to seabed texture pixels."""
        (width, height), t = self.size, seconds * self.speed
        normalization = np.array([[1, 0, -width / 2], [0, 1, -height / 2], [0, 0, width]]) / width
        tilt = np.array([[1, 0, 0], [0, 1.2, 0], [0, 0.55, 1]])
        pose = np.eye(3)
        pose[:2] = cv2.getRotationMatrix2D(
            (0, 0), 14 * np.sin(0.4 * t), 0.45 + 0.03 * np.sin(0.5 * t)
        )
        pose[:2, 2] = 0.5 + 0.17 * np.sin(0.3 * t), 0.5 + 0.2 * np.cos(0.22 * t + 1)
        texture_side = len(self.seabed_texture)
        return np.diag([texture_side, texture_side, 1]) @ pose @ tilt @ normalization

    def render_frame(self, seconds: float) -> RenderedFrame:
        homography = self.compute_homography(seconds)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        seabed = cv2.warpPerspective(
            self.seabed_texture, homography, self.size, None, flags, cv2.BORDER_REFLECT
        )
        background = self._apply_water(seabed, self.transmission)
        camera = background.copy()
        fish, bubbles, snow = self.add_occluders(camera, seconds)
        rng = np.random.default_rng([self.seed, round(seconds * 1000) % 2**32])
        noise = rng.standard_normal(background.shape, np.float32) * self.noise
        camera, background = (
            cv2.add(255 * x, noise, dtype=cv2.CV_8U) for x in (camera, background)
        )
        return RenderedFrame(camera, background, fish, bubbles, snow, homography)

    def add_occluders(self, canvas: np.ndarray, seconds: float) -> np.ndarray:
        """Draw fish, bubbles and snow on any float image, and return their three masks."""
        height, width = canvas.shape[:2]
        coverage = np.zeros((3, height, width), np.float32)
        fish_transmission = np.exp(-0.4 * self.attenuation)
        for index, (phase, y, length, speed) in enumerate(self.trajectories):
            sprite = animate_tail(self.fish_sprites[index], 9 * seconds + index)
            sprite[..., :3] = self._apply_water(sprite[..., :3], fish_transmission)
            x, sway = 1.15 - 1.3 * ((phase + speed * seconds) % 1), 1.3 * seconds + index
            if index % 3 == 2:
                sprite, x = cv2.flip(sprite, 1), 1 - x
            center = x * width, (y + 0.04 * np.sin(sway)) * height
            paste_sprite(canvas, coverage[0], sprite, center, length * width, 9 * np.cos(sway))
        for plume in self.plumes:
            plume.draw(canvas, coverage[1], seconds)
        if len(self.snow.positions):
            self.snow.draw(canvas, coverage[2], seconds)
        return coverage > 0.3

    def _apply_water(self, radiance: np.ndarray, transmission: np.ndarray) -> np.ndarray:
        return self.veiling_light + (radiance - self.veiling_light) * transmission
