"""The occlusion stage: runs the enabled detectors on a frame and merges their masks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from ...backends import BackendManager
from ...utils.image_ops import fit_size, resize_mask, to_uint8
from ..masks import (
    LOW_RES_SIDE,
    WORKING_SIDE,
    FrameMask,
    LowResMask,
    create_empty_mask,
    merge_masks,
)
from ..motion.background_flow import BackgroundFlow
from ..motion.gray_frame import GrayFrame
from ..tasks import TaskExecutor
from ..types import MAX_REGIONS, Frame, Region, Track
from .base import DetectorInput, OccluderDetector, OccluderMask
from .fouling import FoulingConfig, FoulingDetector
from .mask_builder import add_fill_margin, build_full_resolution_masks, extract_regions
from .moving_objects import MovingObjectDetector
from .scheduler import SchedulerConfig, SegmentationScheduler
from .snow import SnowConfig, SnowDetector


@dataclass(frozen=True)
class OcclusionConfig:
    scheduler: SchedulerConfig = field(default_factory=SchedulerConfig)
    snow: SnowConfig = field(default_factory=SnowConfig)
    fouling: FoulingConfig = field(default_factory=FoulingConfig)


# A factory for each label of the `occluders` setting, in execution order.
DETECTORS: dict[str, Callable[[OcclusionConfig], OccluderDetector]] = {
    "fish": lambda config: MovingObjectDetector("fish", config.scheduler.tracking),
    "bubbles": lambda config: MovingObjectDetector("bubbles", config.scheduler.tracking),
    "snow": lambda config: SnowDetector(config.snow),
    "fouling": lambda config: FoulingDetector(config.fouling),
}


@dataclass(frozen=True)
class Occlusion:
    """The stage's output. `mask` and `hole` are at the working or at the full resolution."""

    mask: np.ndarray  # the occluded pixels
    hole: np.ndarray  # the pixels to inpaint: `mask` plus its margin, minus divers and protect mask
    regions: tuple[Region, ...]  # the MAX_REGIONS largest
    tracks: tuple[Track, ...]
    occluded_fraction: float  # of the frame, in `mask`
    blocked: bool  # `mask` or `hole` exceeds `max_occlusion`
    low_confidence_mask: LowResMask | None  # possible occluders; excluded from keyframes
    new_detections: LowResMask | None  # may be present, undetected, in earlier frames
    segmentation_time: float  # of the frame that the masks were propagated from; -inf without one
    masks_lapsed: bool  # the newest segmentation was too old to use
    background_flow: BackgroundFlow | None


class OcclusionStage:
    """Detects the occluders of one stream or one still image."""

    def __init__(
        self,
        engines: BackendManager,
        executor: TaskExecutor,
        segment_id: int | None,
        config: OcclusionConfig,
    ) -> None:
        self.segment_id, self._engines, self._config = segment_id, engines, config
        self._scheduler = SegmentationScheduler(engines, executor, config.scheduler)
        self._detectors: dict[str, OccluderDetector] = {}
        self._low_confidence_mask: LowResMask | None = None  # of the previous frame

    def detect_occlusion(
        self, frame: Frame, external_mask: FrameMask | None, neighbor_images: Sequence[np.ndarray]
    ) -> Occlusion:
        settings, size = frame.settings, fit_size(frame.size, WORKING_SIDE)
        _, gray = self._engines.run(lambda backend: backend.preprocess_frame(frame.raw, size))
        user_mask = merge_masks([external_mask, frame.get_protect_mask(size)], size)
        ignore_mask = merge_masks(
            [user_mask, self._low_confidence_mask], fit_size(frame.size, LOW_RES_SIDE)
        )
        motion = frame.motion_estimator.refine_motion(
            frame.motion, to_uint8(gray), frame.time, ignore_mask
        )
        background_flow = motion.background_flow
        tracked = self._scheduler.update(frame, motion, user_mask)
        diver_mask = low_confidence_mask = new_detections = None
        tracks: tuple[Track, ...] = ()
        if tracked is not None:
            tracks = tuple(tracked.predict_tracks(frame.size, settings.min_occlusion))
            if tracked.diver_mask is not None:
                diver_mask = resize_mask(tracked.diver_mask, size)
            if tracked.latest.segmentation.logits:
                low_confidence_mask = tracked.low_confidence_mask
            if tracked.is_new and (detections := tracked.latest.new_detections).any():
                new_detections = detections | tracked.propagate_map(detections)
        self._low_confidence_mask = low_confidence_mask
        neighbors = [GrayFrame.from_image(image, size) for image in neighbor_images]

        exclusion_mask = merge_masks([user_mask, diver_mask], size)
        if exclusion_mask is None:
            exclusion_mask = create_empty_mask(size)
        mask, hole, regions = create_empty_mask(size), create_empty_mask(size), []
        self._update_detectors(settings.occluders)
        for label, detector in self._detectors.items():
            inputs = DetectorInput(
                settings=settings,
                working_size=size,
                thumbnail=frame.thumbnail,
                is_stream=frame.is_stream,
                tracked=tracked,
                background_flow=background_flow,
                neighbors=neighbors,
                assigned_mask=exclusion_mask | hole,
            )
            occluder = detector.detect_mask(inputs)
            if occluder is None:
                continue
            mask |= occluder.mask
            hole |= add_fill_margin(occluder, tracked, settings.fill_margin)
            regions += extract_regions(label, occluder, frame.size, tracks)
        if diver_mask is not None:
            hole &= ~diver_mask
        # A stream keeps the working resolution if it can, because full-frame passes are slow.
        needs_full_resolution = frame.protect_mask is not None or not frame.is_stream
        if external_mask is not None or (needs_full_resolution and regions):
            mask, hole = build_full_resolution_masks(frame, mask, hole, external_mask, diver_mask)
        if external_mask is not None:
            regions += extract_regions("external", OccluderMask(external_mask), frame.size)
        regions.sort(key=lambda region: -region.box[2] * region.box[3])

        mask_fraction, hole_fraction = (
            cv2.countNonZero(x) / x.size if regions else 0.0 for x in (mask, hole)
        )
        return Occlusion(
            mask=mask,
            hole=hole,
            regions=tuple(regions[:MAX_REGIONS]),
            tracks=tracks,
            occluded_fraction=mask_fraction,
            blocked=max(mask_fraction, hole_fraction) > settings.max_occlusion,
            low_confidence_mask=low_confidence_mask,
            new_detections=new_detections,
            segmentation_time=tracked.latest.time if tracked else -math.inf,
            masks_lapsed=tracked is None and frame.time > self._config.scheduler.max_age,
            background_flow=background_flow,
        )

    def _update_detectors(self, labels: Sequence[str]) -> None:
        """Create the missing detectors for `labels`, and discard the others with their state."""
        self._detectors = {
            label: self._detectors.get(label) or create_detector(self._config)
            for label, create_detector in DETECTORS.items()
            if label in labels
        }
