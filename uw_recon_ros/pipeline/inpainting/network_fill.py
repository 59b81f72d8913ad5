"""Temporally stable network inpainting, as a background task.

A job's result is a patch: its frame with the holes synthesized. Later frames fill from the patch
as from a keyframe, and the next job cross-fades with it, so the fill does not flicker.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from ...backends import BackendManager, FrameBuffer
from ...utils.image_ops import Size, get_size
from ..masks import TileMask
from ..motion.warp import compute_sampling_grid
from ..tasks import BackgroundTask, TaskExecutor
from ..types import Frame
from .crops import MAX_CROPS, Crop, select_crops
from .keyframe_buffer import Keyframe, compute_visibility
from .patch_synthesis import Canvas, TextureConfig, inpaint_crops


@dataclass(frozen=True)
class RefreshConfig:
    """A refresh runs the network again on one crop, in round-robin order."""

    period: float = 0.24  # seconds between refreshes
    max_period: float = 0.29  # the same, on a frame that also got a new segmentation
    max_age: float = 1.0  # seconds for which a patch is used
    previous_weight: float = 0.6  # of the warped patch, when blended with a new one
    min_region_side: int = 9  # tiles; a new region too thin for such a square waits for a refresh
    margin: int = 3  # tiles around a hole that are stored with its patch


class HoleState(NamedTuple):
    """A frame's hole, after it was filled without the network."""

    image: FrameBuffer
    source: FrameBuffer
    hole: TileMask
    unobserved: TileMask  # the part of `hole` that no keyframe covers
    coverage: np.ndarray  # of each tile by the previous patch, from 0 to 1
    low_confidence: TileMask


class Patch(NamedTuple):
    image: FrameBuffer
    preview: np.ndarray


class NetworkInpainter:
    """Synthesizes the tiles that no keyframe covers, for one stream or one still image."""

    def __init__(
        self,
        engines: BackendManager,
        executor: TaskExecutor,
        config: RefreshConfig,
        texture_config: TextureConfig,
    ) -> None:
        self._engines, self._config, self._texture_config = engines, config, texture_config
        self._input_size = engines.bundle.specs["inpainter"].size
        self._task: BackgroundTask[Patch] = BackgroundTask(executor)
        self.patch: Keyframe | None = None  # its pixels are in slot 0 of the store
        self._pending_patch: Keyframe | None = None  # the same for the job in progress
        self._refresh_count, self._refresh_time, self._is_aligned = 0, -math.inf, False

    def propagate_state(self, flow: np.ndarray | None, frame: Frame) -> FrameBuffer | None:
        """Advance to `frame`. Return the pixels of a new `patch`, if a job has finished."""
        self._is_aligned = flow is not None
        if flow is None:
            self.patch = self._pending_patch = None
        else:
            sampling_grid = compute_sampling_grid(flow, get_size(flow))
            for keyframe in filter(None, (self.patch, self._pending_patch)):
                keyframe.compose_flow(flow, sampling_grid)
        image = self._accept_patch(self._task.poll_result())
        max_age = min(frame.settings.max_memory_age, self._config.max_age)
        max_age = max_age or self._config.max_period
        if self.patch and frame.time - self.patch.time > max_age:
            self.patch = image = None
        return image

    def refresh_patch(
        self, frame: Frame, state: HoleState, was_segmented: bool
    ) -> FrameBuffer | None:
        """Start a job if one is due. Return the pixels of a new `patch` for this very frame.

        If `was_segmented`, a refresh is deferred up to `max_period`, to balance the load per frame.
        """
        config, task = self._config, self._task
        # Without a flow, a later frame could not use the result.
        if not task.is_idle or not (self._is_aligned or task.can_finish_in_frame(frame.interval)):
            return None
        period = config.max_period if was_segmented else config.period
        refresh_due = frame.time - self._refresh_time >= period or self.patch is None
        crops = self._schedule_crops(state, frame.size, refresh_due)
        if refresh_due:
            self._refresh_time = frame.time
        elif not crops:
            return None
        # Tiles filled from a keyframe are stored too, so that they fade out when it expires.
        margin = config.margin if frame.settings.max_memory_age else 0
        stored = cv2.dilate(state.hole, None, iterations=margin)
        stored &= ~(state.low_confidence & ~state.hole)
        self._pending_patch = Keyframe(frame.time, np.empty(0), compute_visibility(~stored))
        job = partial(self._synthesize_patch, frame, state, crops)
        return self._accept_patch(task.start_job(job, frame.interval))

    def _accept_patch(self, result: Patch | None) -> FrameBuffer | None:
        if result is None or self._pending_patch is None:
            return None
        self.patch, self._pending_patch = self._pending_patch, None
        self.patch.preview = result.preview
        return result.image

    def _schedule_crops(self, state: HoleState, frame_size: Size, refresh_due: bool) -> list[Crop]:
        """Return the crops on which the network runs for this frame."""
        if not cv2.countNonZero(state.unobserved):
            return []
        min_side = self._input_size[0] * max(state.hole.shape) / max(frame_size)  # in tiles
        if self.patch is None:
            return select_crops(state.unobserved, min_side)
        uncovered = state.unobserved * (state.coverage == 0)
        kernel = np.ones((self._config.min_region_side,) * 2, np.uint8)
        if cv2.countNonZero(cv2.erode(uncovered, kernel)):
            return select_crops(uncovered, min_side, MAX_CROPS if refresh_due else 1)
        if not refresh_due:
            return []
        crops = select_crops(state.unobserved, min_side)
        self._refresh_count += 1
        return [crops[self._refresh_count % len(crops)]]

    def _synthesize_patch(self, frame: Frame, state: HoleState, crops: list[Crop]) -> Patch:
        """The job. It reads no mutable state."""
        image, grid_size = state.image, get_size(state.hole)
        if crops:
            protect_mask = frame.get_protect_mask(frame.size)
            canvas = Canvas(image.pixels.copy(), state.source.pixels, protect_mask)
            network = self._run_network if frame.is_stream else self._run_network_with_flip
            weights = 1 - self._config.previous_weight * state.coverage
            inpaint_crops(
                network,
                self._input_size,
                canvas,
                state.unobserved,
                crops,
                weights,
                self._texture_config,
            )
            image = FrameBuffer(canvas.image)
        preview = self._engines.run(lambda backend: backend.downsample_frame(image, grid_size))
        return Patch(image, np.atleast_3d(preview).astype(np.float32))

    def _run_network(self, crop: np.ndarray, hole: np.ndarray) -> np.ndarray:
        return self._engines.run(lambda backend: backend.run_inpainter(crop, hole))

    def _run_network_with_flip(self, crop: np.ndarray, hole: np.ndarray) -> np.ndarray:
        """Apply test-time flip augmentation: a still image has no averaging over time."""
        flipped = self._run_network(cv2.flip(crop, 1), cv2.flip(hole, 1))
        return (self._run_network(crop, hole) + cv2.flip(flipped, 1)) / 2
