"""Synthesis of unobserved pixels at full resolution.

The network inpaints the shapes and colors of a downsampled crop around the holes. Detail above its
resolution is transferred from the known parts of the crop that best match its output.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from ...utils.image_ops import (
    Size,
    compute_tile_edges,
    get_max_value,
    get_size,
    to_bgr,
    to_float32,
    to_gray,
)
from ..masks import FrameMask, TileMask, list_tiles
from ..types import Source
from .crops import Crop
from .kernels import get_patch_kernel

InpaintFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (crop, hole) -> patch


@dataclass(frozen=True)
class TextureConfig:
    """Parameters of the texture transfer."""

    strength: float = 0.6  # gain of the transferred detail
    max_amplitude: float = 0.05  # of full intensity; stronger detail is an edge, not texture
    detail_sigma: float = 0.8  # network pixels; of the high-pass filter that extracts detail
    match_side: int = 48  # pixels; the resolution at which source patches are matched
    match_window: int = 7
    search_radii: tuple[int, ...] = (5, 10, 18)  # at that resolution, each in eight directions
    hole_cost: float = 0.1  # added for each hole pixel in a source patch


class Canvas(NamedTuple):
    """A frame whose `image` is inpainted in place."""

    image: np.ndarray
    source: np.ndarray  # Source.NETWORK in each pixel to synthesize
    protect_mask: FrameMask | None

    def get_unknown_mask(self, roi: tuple[slice, slice]) -> np.ndarray:
        """Return the pixels in `roi` that are protected, or come from no frame or keyframe."""
        unknown = cv2.threshold(self.source[roi], Source.MEMORY, 255, cv2.THRESH_BINARY)[1]
        return unknown if self.protect_mask is None else unknown | self.protect_mask[roi]


def inpaint_crops(
    run_network: InpaintFunction,
    input_size: Size,
    canvas: Canvas,
    hole: TileMask,
    crops: Sequence[Crop],
    weights: np.ndarray,
    config: TextureConfig,
) -> None:
    """Inpaint the tiles of `hole` in `crops`. `weights` is the new patch's opacity per tile."""
    image, pending, max_value = canvas.image, hole.copy(), get_max_value(canvas.image)
    x_edges, y_edges = map(compute_tile_edges, get_size(hole), get_size(image))
    for (tile_rows, tile_columns), output_roi in crops:
        origin = np.array([output_roi[1].start, output_roi[0].start], np.int32)
        tiles = list_tiles(pending[output_roi]) + origin
        pending[output_roi] = 0
        top, bottom = y_edges[[tile_rows.start, tile_rows.stop]].tolist()
        left, right = x_edges[[tile_columns.start, tile_columns.stop]].tolist()
        roi = np.s_[top:bottom, left:right]
        crop, unknown_mask = image[roi], canvas.get_unknown_mask(roi)
        input_image, input_hole = downsample_known_pixels(crop, unknown_mask, input_size)
        patch = run_network(input_image, input_hole)
        offsets = np.rint(find_texture_offsets(patch, input_hole, config) * get_size(crop))

        patch = (patch if image.ndim == 3 else to_gray(patch)) * np.float32(max_value)
        layers = np.array([patch, cv2.GaussianBlur(patch, (5, 5), config.detail_sigma)], np.float32)
        get_patch_kernel()(
            *(np.atleast_3d(image), canvas.source, Source.NETWORK.value, tiles, x_edges, y_edges),
            *((left, top, *get_size(crop)), layers.reshape(2, *patch.shape[:2], -1)),
            *(offsets.astype(np.int32), unknown_mask, config.strength),
            *(config.max_amplitude * max_value, weights),
        )


def downsample_known_pixels(
    image: np.ndarray, unknown_mask: np.ndarray, size: Size
) -> tuple[np.ndarray, np.ndarray]:
    """Return `image` at `size` as float BGR, averaged over known pixels only, and its hole."""
    double_size = 2 * size[0], 2 * size[1]
    image, unknown_mask = (
        cv2.resize(x, double_size, interpolation=cv2.INTER_NEAREST_EXACT)
        for x in (image, unknown_mask)
    )
    known_fraction = cv2.resize(to_float32(~unknown_mask), size)
    weighted = cv2.resize(to_float32(to_bgr(cv2.copyTo(image, ~unknown_mask))), size)
    mean = weighted / to_bgr(np.maximum(known_fraction, np.float32(0.25)))
    return mean, (known_fraction < 0.5).astype(np.float32)


@cache
def list_search_offsets(radii: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return eight (x, y) offsets per radius, with a different rotation for each radius."""
    return [
        (round(radius * np.cos(angle)), round(radius * np.sin(angle)))
        for radius in radii
        for angle in np.arange(8) * np.pi / 4 + radius
    ]


def find_texture_offsets(patch: np.ndarray, hole: np.ndarray, config: TextureConfig) -> np.ndarray:
    """Return each pixel's offset, as a fraction of the crop, to the most similar known pixels."""
    side, padding = config.match_side, max(config.search_radii)
    patch, hole = (cv2.resize(x, (side, side), interpolation=cv2.INTER_AREA) for x in (patch, hole))
    padded_patch = cv2.copyMakeBorder(patch, *[padding] * 4, cv2.BORDER_REPLICATE)
    padded_hole = np.pad(np.sign(hole), padding, constant_values=1)
    offsets, costs = list_search_offsets(config.search_radii), []
    for x, y in offsets:
        roi = np.s_[padding + y : padding + y + side, padding + x : padding + x + side]
        cost = to_gray(cv2.absdiff(padded_patch[roi], patch)) + config.hole_cost * padded_hole[roi]
        costs.append(cv2.blur(cost, (config.match_window,) * 2) + padded_hole[roi])
    return np.array(offsets, np.float32)[np.argmin(costs, 0)] / side
