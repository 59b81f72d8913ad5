"""The pipeline: runs restoration, occlusion and inpainting on each frame, in that order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..backends import Backend, BackendManager, FrameBuffer
from ..errors import InputError
from ..settings import Settings
from ..utils.image_ops import fit_size, to_bgr, to_uint8
from .inpainting import InpaintingConfig, InpaintingOutput, InpaintingStage, prepare_kernels
from .input_validation import InputValidator, validate_image, validate_mask
from .motion.camera_motion import MotionHistory
from .motion.estimator import MotionEstimator
from .navigation import NavigationConfig, compute_navigation_image
from .occlusion import Occlusion, OcclusionConfig, OcclusionStage
from .protect_mask import PreparedSettings, ProtectMask, prepare_settings
from .restoration import RestorationConfig, RestorationStage
from .tasks import TaskExecutors
from .types import THUMBNAIL_SIDE, Frame, RestoredFrame, Result, StreamTime


@dataclass(frozen=True)
class PipelineConfig:
    """The stages' tuning parameters. Unlike `Settings`, they are internal and fixed at startup."""

    restoration: RestorationConfig = field(default_factory=RestorationConfig)
    occlusion: OcclusionConfig = field(default_factory=OcclusionConfig)
    inpainting: InpaintingConfig = field(default_factory=InpaintingConfig)
    navigation: NavigationConfig = field(default_factory=NavigationConfig)


class OcclusionResult(NamedTuple):
    """The output of `Pipeline.find_occluders`, and the input of `Pipeline.fill_holes`."""

    restored: RestoredFrame
    occlusion: Occlusion


class Pipeline:
    """Restores and inpaints frames: BGR or grayscale, uint8 or uint16, as in OpenCV.

    Keyword arguments override `settings` (see `Settings`). Pass another pipeline's `engines` to
    share its networks. `group` names synchronized cameras that get one color correction, such as a
    stereo pair. A frame with a `stamp`, in seconds, is part of the stream; a frame without one is
    processed independently, as a still image.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        engines: BackendManager | None = None,
        group: Sequence[str] = ("",),
        config: PipelineConfig | None = None,
        executors: TaskExecutors | None = None,
        **overrides: Any,
    ) -> None:
        self.group = tuple(group)
        self._prepared = prepare_settings(replace(settings or Settings(), **overrides), self.group)
        self.engines = engines or BackendManager(self.settings)
        if len(self.group) > 1 and self.engines.bundle.is_image_to_image:
            raise InputError(
                f"stereo group {self.group} needs a restorer that outputs a correction, "
                "but the bundle's restorer is image-to-image"
            )
        prepare_kernels()
        self._config = config or PipelineConfig()
        self._validator = InputValidator()
        self._executors = executors or TaskExecutors()
        self._restoration = RestorationStage(
            self.engines, self._executors.restorer, self._config.restoration
        )
        self._motion_estimators: dict[int, MotionEstimator] = {}
        self._previous_time = -math.inf
        # A camera's state is removed while its frame is processed and stored again on success, so
        # an exception cannot leave it partially updated.
        self._occlusion_stages: dict[int, OcclusionStage] = {}
        self._inpainting_stages: dict[int, InpaintingStage] = {}

    @property
    def settings(self) -> Settings:
        return self._prepared.settings

    def configure(self, settings: Settings) -> None:
        """Apply `settings` from the next frame on. On InputError the previous ones remain.

        A camera's protect mask is read again only if its filename changes.
        """
        self.apply_settings(prepare_settings(settings, self.group, self._prepared))

    def apply_settings(self, prepared: PreparedSettings) -> None:
        """Apply settings that were prepared for all cameras of `group`. This cannot fail."""
        # One atomic assignment, because another thread may be in `restore_group`.
        self._prepared = prepared

    def reset(self) -> None:
        """Discard the state accumulated from earlier frames."""
        self._validator.reset()

    def restore(self, bgr: np.ndarray, stamp: float | None = None) -> np.ndarray:
        """Run restoration only, and return the restored image."""
        return self.restore_group([bgr], stamp)[0].image

    def process(
        self, bgr: np.ndarray, stamp: float | None = None, mask: np.ndarray | None = None
    ) -> Result:
        """Run all three stages. Pixels where `mask` is nonzero are inpainted too."""
        return self.remove_occluders(self.restore_group([bgr], stamp)[0], mask)

    def restore_group(
        self, images: Sequence[np.ndarray], stamp: float | None = None
    ) -> list[RestoredFrame]:
        """Run restoration on one image from each camera of the group."""
        if len(images) != len(self.group):
            raise InputError(
                f"expected one image per camera of group ({len(self.group)}), got {len(images)}"
            )
        settings, protect_masks = self._prepared
        images, stream_time = self._validator.validate_frames(images, stamp, settings.bit_depth)
        frames = [
            self._create_frame(index, image, settings, protect_masks.get(camera), stream_time)
            for index, (camera, image) in enumerate(zip(self.group, images, strict=True))
        ]
        if stream_time is not None:
            self._previous_time = stream_time.time
        return list(map(RestoredFrame, frames, self._restoration.restore_frames(frames)))

    def _create_frame(
        self,
        camera_index: int,
        image: np.ndarray,
        settings: Settings,
        protect_mask: ProtectMask | None,
        stream_time: StreamTime | None,
    ) -> Frame:
        """Return `image` with the inputs that all stages use: a thumbnail and the camera motion."""
        raw = FrameBuffer(image)
        size = fit_size(raw.size, THUMBNAIL_SIDE)
        thumbnail = self.engines.run(lambda backend: backend.downsample_frame(raw, size))
        thumbnail = to_bgr(to_uint8(thumbnail))
        create_frame = partial(Frame, camera_index, raw, settings, protect_mask, thumbnail)
        if stream_time is None:
            return create_frame(MotionEstimator(), MotionHistory())
        segment_id, time = stream_time
        if time == 0:
            self._motion_estimators[camera_index] = MotionEstimator()
        estimator = self._motion_estimators[camera_index]
        ignore_mask = protect_mask.get_resized(size) if protect_mask else None
        motion = estimator.track_camera(thumbnail, ignore_mask, time)
        interval = time - self._previous_time if time else math.inf
        return create_frame(estimator, motion, segment_id, time, interval)

    def remove_occluders(
        self,
        restored: RestoredFrame,
        mask: np.ndarray | None = None,
        fill: bool = True,
        neighbours: Sequence[np.ndarray] = (),
    ) -> Result:
        """Run occlusion and inpainting. They may run on another thread, and may skip frames.

        For a frame without a stamp, `neighbours` are still images that may overlap it. An object
        that also appears in one of them is classified as background.
        """
        return self.fill_holes(self.find_occluders(restored, mask, neighbours), fill)

    def find_occluders(
        self,
        restored: RestoredFrame,
        mask: np.ndarray | None = None,
        neighbours: Sequence[np.ndarray] = (),
    ) -> OcclusionResult:
        """Run the occlusion stage, the first half of `remove_occluders`."""
        frame = restored.frame
        external_mask = validate_mask(mask, frame.size)
        neighbor_images = [validate_image(image) for image in neighbours]
        stage = self._occlusion_stages.pop(frame.camera_index, None) if frame.is_stream else None
        if stage is None or stage.segment_id != frame.segment_id:
            executor, config = self._executors.segmenter, self._config.occlusion
            stage = OcclusionStage(self.engines, executor, frame.segment_id, config)
        occlusion = stage.detect_occlusion(frame, external_mask, neighbor_images)
        if frame.is_stream:
            self._occlusion_stages[frame.camera_index] = stage
        return OcclusionResult(restored, occlusion)

    def fill_holes(self, occlusion_result: OcclusionResult, fill: bool = True) -> Result:
        """Run inpainting, possibly on its own thread. Skipping a frame discards the keyframes."""
        (frame, restored), occlusion = occlusion_result
        output = InpaintingOutput()
        if fill and (frame.is_stream or occlusion.occluded_fraction):
            output = self.engines.run(partial(self._run_inpainting, occlusion_result))
        compute_navigation = partial(
            compute_navigation_image,
            frame=output.image or restored,
            synthesized_mask=output.synthesized_mask,
            config=self._config.navigation,
        )
        excluded_masks = occlusion.hole, frame.get_protect_mask(frame.size)
        return Result(
            restored_buffer=restored,
            compact_mask=occlusion.mask,
            inpainted_buffer=output.image,
            source_buffer=output.source,
            regions=occlusion.regions,
            tracks=occlusion.tracks,
            occluded_share=occlusion.occluded_fraction,
            blocked=occlusion.blocked,
            masks_lapsed=occlusion.masks_lapsed,
            excluded_masks=tuple(mask for mask in excluded_masks if mask is not None),
            compute_navigation=partial(self.engines.run, compute_navigation),
        )

    def _run_inpainting(self, inputs: OcclusionResult, backend: Backend) -> InpaintingOutput:
        """The keyframes are in the memory of one backend, so another one starts without them."""
        (frame, restored), occlusion = inputs
        stage = self._inpainting_stages.pop(frame.camera_index, None) if frame.is_stream else None
        if stage is None or stage.segment_id != frame.segment_id or stage.backend is not backend:
            executor, config = self._executors.inpainter, self._config.inpainting
            stage = InpaintingStage(self.engines, backend, executor, frame, config)
        output = stage.fill_holes(frame, restored, occlusion)
        if frame.is_stream:
            self._inpainting_stages[frame.camera_index] = stage
        return output
