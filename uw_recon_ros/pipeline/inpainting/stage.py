"""The inpainting stage: fills a frame's holes, and records the source of each pixel.

The host decides per tile, on maps whose size does not depend on the frame's. The backend's
composite operator then makes the only pass over the pixels.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from ...backends import Backend, BackendManager, FrameBuffer
from ...utils.image_ops import (
    dilate_mask,
    fit_size,
    resize_mask_conservative,
    resize_nearest,
    scale_box,
)
from ..masks import LOW_RES_SIDE, LowResMask, TileMask, create_empty_mask, sample_mask
from ..occlusion import Occlusion
from ..tasks import TaskExecutor
from ..types import Frame, Source
from .keyframe_buffer import Keyframe, KeyframeBuffer, RetentionConfig, compute_visibility
from .network_fill import HoleState, NetworkInpainter, RefreshConfig
from .patch_synthesis import TextureConfig
from .planner import FillPlanner
from .temporal_fill import TemporalFillConfig, plan_keyframe_fill

MAX_STORE_BYTES = 100 << 20
MIN_SLOT_COUNT = 3  # the patch and two keyframes, even if they exceed MAX_STORE_BYTES


@dataclass(frozen=True)
class InpaintingConfig:
    temporal_fill: TemporalFillConfig = field(default_factory=TemporalFillConfig)
    retention: RetentionConfig = field(default_factory=RetentionConfig)
    refresh: RefreshConfig = field(default_factory=RefreshConfig)
    texture: TextureConfig = field(default_factory=TextureConfig)
    grid_side: int = 214  # tiles along the frame's longer side
    max_keyframes: int = 8
    min_keyframe_interval: float = 0.06  # seconds; each keyframe costs a full-frame copy
    low_confidence_margin: float = 0.015  # frame widths excluded from keyframes around that mask
    new_detection_margin: int = 4  # low-resolution pixels an occluder may have moved undetected


class InpaintingOutput(NamedTuple):
    """All fields are None when nothing is occluded."""

    image: FrameBuffer | None = None
    source: FrameBuffer | None = None
    synthesized_mask: TileMask | None = None  # also None when no pixel is synthesized


class InpaintingStage:
    """Inpaints one camera's frames on one backend, for one stream segment or one still image."""

    def __init__(
        self,
        engines: BackendManager,
        backend: Backend,
        executor: TaskExecutor,
        first_frame: Frame,
        config: InpaintingConfig,
    ) -> None:
        self.backend, self.segment_id = backend, first_frame.segment_id
        self._time, self._config = first_frame.time, config
        self._grid_size = fit_size(first_frame.size, config.grid_side)
        frame_bytes = math.prod(first_frame.raw.shape) * first_frame.raw.dtype.itemsize
        slot_count = max(MIN_SLOT_COUNT, MAX_STORE_BYTES // frame_bytes)
        slot_count = min(slot_count, 1 + config.max_keyframes) if first_frame.is_stream else 1
        self._store = backend.create_keyframe_store(first_frame.raw, self._grid_size, slot_count)
        self._keyframes = KeyframeBuffer(range(1, slot_count), config.retention)
        self._inpainter = NetworkInpainter(engines, executor, config.refresh, config.texture)
        self._segmentation_time = 0.0  # of the last frame that was segmented
        self._track_start_times: dict[int, float] = {}  # of the unmasked tracks, by id

    def _propagate_state(self, frame: Frame, occlusion: Occlusion) -> None:
        """Advance the keyframes and the patch to `frame`."""
        background = occlusion.background_flow
        flow = background.flow if background and background.previous_time == self._time else None
        self._time = frame.time
        self._keyframes.propagate_flows(flow, frame.time, frame.settings.max_memory_age)
        if patch := self._inpainter.propagate_state(flow, frame):
            self._store.write_keyframe(0, patch)
        if occlusion.segmentation_time <= self._segmentation_time:
            return
        if occlusion.new_detections is not None:
            margin = self._config.new_detection_margin
            self._keyframes.invalidate_region(dilate_mask(occlusion.new_detections, margin))
        # A fish may have moved out of its propagated mask since the last segmentation.
        if occlusion.low_confidence_mask is not None:
            self._keyframes.invalidate_region(
                occlusion.low_confidence_mask, newer_than=self._segmentation_time
            )
        self._invalidate_confirmed_tracks(frame, occlusion)
        self._segmentation_time = occlusion.segmentation_time

    def _invalidate_confirmed_tracks(self, frame: Frame, occlusion: Occlusion) -> None:
        """Until a track is masked, keyframes show the parts of it that the detector misses."""
        start_times = self._track_start_times
        for track in occlusion.tracks:
            if track.is_masked and track.id in start_times:
                mask = create_empty_mask(self._grid_size)
                cv2.rectangle(mask, scale_box(track.box, frame.size, self._grid_size), 255, -1)
                mask &= self._pool_mask(occlusion.hole)
                self._keyframes.invalidate_region(mask, newer_than=start_times[track.id])
        # The first segmentation is not processed here, so its tracks start before any keyframe.
        start_time = self._segmentation_time or -math.inf
        self._track_start_times = {
            track.id: start_times.get(track.id, start_time)
            for track in occlusion.tracks
            if not track.is_masked
        }

    def fill_holes(
        self, frame: Frame, restored: FrameBuffer, occlusion: Occlusion
    ) -> InpaintingOutput:
        """Return an inpainted copy of `restored`, and store `restored` as a keyframe when due."""
        self._propagate_state(frame, occlusion)
        config, output = self._config, InpaintingOutput()
        keyframe_due = frame.time - self._keyframes.newest_time >= config.min_keyframe_interval
        keyframe_due &= frame.is_stream and frame.settings.max_memory_age > 0
        if not (keyframe_due or occlusion.occluded_fraction):
            return output
        preview = self.backend.downsample_frame(restored, self._grid_size)
        preview = np.atleast_3d(preview).astype(np.float32)
        occluded = frame.get_protect_mask(self._grid_size)
        occluded = create_empty_mask(self._grid_size) if occluded is None else occluded
        if occlusion.occluded_fraction:
            occluded = occluded | self._pool_mask(occlusion.hole | occlusion.mask)
        if occlusion.blocked:
            source = resize_nearest(occlusion.mask & np.uint8(Source.UNFILLED), frame.size)
            output = InpaintingOutput(FrameBuffer(restored.pixels.copy()), FrameBuffer(source))
        elif occlusion.occluded_fraction:
            output = self._composite_frame(frame, restored, preview, occlusion, occluded)
        if keyframe_due:
            margin = round(config.low_confidence_margin * LOW_RES_SIDE)
            excluded = occluded | self._sample_mask(occlusion.low_confidence_mask, margin)
            keyframe = Keyframe(frame.time, preview, compute_visibility(excluded))
            # Eroded, because a mask's edge covers some background, and so does a mask of snow.
            occluders = cv2.erode(
                sample_mask(occlusion.mask, self._grid_size),
                None,
                iterations=config.retention.change_margin,
            )
            self._keyframes.add_keyframe(keyframe, occluders, restored.max_value)
            self._store.write_keyframe(keyframe.slot, restored)
        return output

    def _composite_frame(
        self,
        frame: Frame,
        restored: FrameBuffer,
        preview: np.ndarray,
        occlusion: Occlusion,
        occluded: TileMask,
    ) -> InpaintingOutput:
        """Fill from keyframes, else from the newest patch, else by diffusion."""
        hole, planner = self._pool_mask(occlusion.hole), FillPlanner(preview, frame.size)
        keyframes, config = self._keyframes.keyframes, self._config.temporal_fill
        unobserved = plan_keyframe_fill(
            planner, keyframes, hole, occluded, restored.max_value, config
        )
        coverage = planner.add_patch_tiles(self._inpainter.patch, unobserved)
        uncovered = unobserved * (coverage == 0)
        if cv2.countNonZero(uncovered):
            planner.add_diffusion_tiles(uncovered, uncovered | occluded & ~hole)

        labels = occlusion.hole & np.uint8(Source.NETWORK)
        labels |= cv2.subtract(occlusion.mask, occlusion.hole) & np.uint8(Source.UNFILLED)
        labels = resize_nearest(labels, frame.size)
        image, source = self._store.composite(restored, labels, planner.plan)

        low_confidence = self._sample_mask(occlusion.low_confidence_mask)
        state = HoleState(image, source, hole, unobserved, coverage, low_confidence)
        was_segmented = occlusion.segmentation_time == frame.time
        if patch := self._inpainter.refresh_patch(frame, state, was_segmented):
            image = patch
            if frame.is_stream:
                self._store.write_keyframe(0, patch)
        return InpaintingOutput(image, source, unobserved if cv2.countNonZero(unobserved) else None)

    def _pool_mask(self, mask: np.ndarray) -> TileMask:
        return resize_mask_conservative(mask, self._grid_size)

    def _sample_mask(self, mask: LowResMask | None, margin: int = 0) -> TileMask:
        if mask is None:
            return create_empty_mask(self._grid_size)
        return sample_mask(dilate_mask(mask, margin), self._grid_size)
