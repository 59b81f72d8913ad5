"""Synthetic images and image metrics for the tests."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np

from uw_recon_ros.simulation import DiveSimulator
from uw_recon_ros.simulation.drawing import paste_sprite
from uw_recon_ros.simulation.fish import render_fish_sprite

ROOT = Path(__file__).parents[2]
# Engines are built once, and never in the user's cache.
CACHE_DIRECTORY = ROOT / ".pytest_cache" / "home"
FRAME_RATE = 25  # frames per second


@cache
def render_frames(count=1, size=(480, 270), **options):
    simulator = DiveSimulator(size, **{"seed": 5} | options)
    return [simulator.render_frame(index / FRAME_RATE) for index in range(count)]


def render_seabed(size=(480, 270), **options):
    return render_frames(1, size, **options)[0].background.copy()


def render_seabed_with_fish(size=(480, 270)):
    return render_frames(1, size)[0].camera.copy()


@cache
def render_panorama():
    return cv2.resize(render_seabed(fish_count=0, water="clear"), (960, 540))[135:405]


def crop_panorama(left):
    return render_panorama()[:, round(left) : round(left) + 480].copy()


@cache
def get_fish_sprite():
    return render_fish_sprite(np.random.default_rng(3))


def paste_fish(background, *centers):
    """Return `background` with a fish at each center, and the boolean mask of the last fish."""
    canvas = background / np.float32(255)
    for center in centers:
        coverage = np.zeros(background.shape[:2], np.float32)
        paste_sprite(canvas, coverage, get_fish_sprite(), center, 100, 0)
    return np.uint8(255 * canvas.clip(0, 1) + 0.5), coverage > 0.5


def compute_mask_recall(result, true_mask):
    return (result.mask[true_mask] > 0).mean()


def make_disc_mask(like, center, radius):
    return cv2.circle(np.zeros(like.shape[:2], np.uint8), center, radius, 255, -1)


def compute_mean_abs_error(a, b):
    return np.abs(a.astype(float) - b).mean()


def compute_psnr(a, b):
    return 10 * np.log10(255**2 / np.square(a.astype(float) - b).mean())
