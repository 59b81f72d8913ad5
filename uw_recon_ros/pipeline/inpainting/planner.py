"""Building one frame's fill plan, which says for each hole tile where its pixels come from."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...utils.fill_plan import LABEL, OFFSET, PLAN_WIDTH
from ...utils.image_ops import Size, fit_size, get_size
from ..interpolation import interpolate_push_pull
from ..masks import TileMask, list_tiles
from ..types import Source
from .kernels import get_layer_kernel
from .keyframe_buffer import Keyframe, stack_keyframes

DIFFUSION_SIDE = 72  # pixels along the longer side of the diffusion fill


class FillPlanner:
    """`preview` is the frame as float32 HWC, one pixel per tile. Planned tiles are filled in it."""

    def __init__(self, preview: np.ndarray, frame_size: Size) -> None:
        self.preview, self._frame_size = preview.copy(), frame_size
        self.plan = np.zeros((*preview.shape[:2], PLAN_WIDTH), np.float32)

    def add_keyframe_tiles(
        self,
        stack: Sequence[np.ndarray],
        tiles: np.ndarray,
        usable: np.ndarray,
        color_offsets: np.ndarray,
        label: Source = Source.MEMORY,
    ) -> np.ndarray:
        """Fill `tiles` from stacked keyframes. Return each tile's coverage, from 0 to 1.

        `usable` is tiles x keyframes, and `color_offsets` has one coarse map per keyframe.
        """
        coverage = np.zeros(self.plan.shape[:2], np.float32)
        # Synthesized pixels are resampled repeatedly, so interpolation would blur them.
        nearest_neighbor = label == Source.NETWORK
        get_layer_kernel()(
            *stack,
            *(tiles, usable, color_offsets, self._frame_size, label.value, nearest_neighbor),
            *(self.plan, self.preview, coverage),
        )
        return coverage

    def add_patch_tiles(self, patch: Keyframe | None, mask: TileMask) -> np.ndarray:
        """Fill `mask` from an earlier synthesized `patch`. Return each tile's coverage."""
        if patch is None:
            return np.zeros(mask.shape, np.float32)
        tiles = list_tiles(mask)
        usable, color_offsets = np.ones((len(tiles), 1), bool), np.zeros((1, 1, 1, 3), np.float32)
        stack = stack_keyframes([patch])
        return self.add_keyframe_tiles(stack, tiles, usable, color_offsets, Source.NETWORK)

    def add_diffusion_tiles(self, mask: TileMask, unknown: TileMask) -> None:
        """Interpolate `mask` from the tiles outside `unknown`, with one color per tile."""
        grid_size = get_size(mask)
        size = fit_size(grid_size, DIFFUSION_SIDE)
        known = np.multiply(~unknown, 1 / 255, dtype=np.float32)
        sums, weight = (
            cv2.resize(x, size, interpolation=cv2.INTER_AREA)
            for x in (cv2.copyTo(self.preview, ~unknown), known)
        )
        means = np.atleast_3d(sums) / np.maximum(weight, 1e-6)[..., None]
        colors = cv2.resize(interpolate_push_pull(means, np.minimum(2 * weight, 1)), grid_size)
        x, y = list_tiles(mask).T
        self.preview[y, x] = colors = np.atleast_3d(colors)[y, x]
        self.plan[y, x, OFFSET : OFFSET + colors.shape[1]] = colors
        self.plan[y, x, LABEL] = Source.NETWORK
