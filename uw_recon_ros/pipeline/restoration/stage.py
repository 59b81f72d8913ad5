"""The restoration stage: estimates and applies the corrections of a camera group."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from ...backends import BackendManager, Correction, FrameBuffer
from ...backends.base import NotFiniteError
from ...utils.image_ops import get_size
from ..tasks import BackgroundTask, TaskExecutor
from ..types import Frame
from .chroma import ChromaConfig, add_chroma_denoising
from .color_cast import ColorCastConfig, limit_magenta_cast
from .correction import create_preview
from .illumination import IlluminationConfig
from .strength import ContrastBoostConfig, apply_strength
from .temporal_filter import CorrectionFilter, TemporalFilterConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RestorationConfig:
    temporal_filter: TemporalFilterConfig = field(default_factory=TemporalFilterConfig)
    illumination: IlluminationConfig = field(default_factory=IlluminationConfig)
    color_cast: ColorCastConfig = field(default_factory=ColorCastConfig)
    chroma: ChromaConfig = field(default_factory=ChromaConfig)
    contrast_boost: ContrastBoostConfig = field(default_factory=ContrastBoostConfig)


class RestorationStage:
    """Restores the frames of one camera group."""

    def __init__(
        self, engines: BackendManager, executor: TaskExecutor, config: RestorationConfig
    ) -> None:
        self._engines, self._executor, self._config = engines, executor, config
        self._filter: CorrectionFilter | None = None

    def restore_frames(self, frames: Sequence[Frame]) -> list[FrameBuffer]:
        """Return the restored images: one color correction, and an illumination gain per camera."""
        if frames[0].settings.strength:
            try:
                if self._engines.bundle.is_image_to_image:
                    return list(map(self._restore_pixels, frames))
                corrections, previews = self._compute_corrections(frames)
                corrections = apply_strength(corrections, frames, self._config.contrast_boost)
                return list(map(self._apply_correction, frames, previews, corrections))
            except NotFiniteError as error:
                log.warning("%s: passing the frame through unmodified", error)
        return [FrameBuffer(frame.raw.pixels.copy()) for frame in frames]

    def _compute_corrections(
        self, frames: Sequence[Frame]
    ) -> tuple[list[Correction], list[np.ndarray]]:
        """Return the correction and the preview of each frame."""
        segment_id, smoothing = frames[0].segment_id, frames[0].settings.colour_smoothing > 0
        if smoothing and self._filter is not None and self._filter.segment_id == segment_id:
            return self._filter.update(frames), self._filter.previews
        new_filter = CorrectionFilter(
            self._estimate_correction,
            BackgroundTask(self._executor),
            frames,
            self._config.temporal_filter,
            self._config.illumination,
        )
        if frames[0].is_stream:  # a still image must not replace the stream's filter
            self._filter = new_filter
        return new_filter.initial_corrections, new_filter.previews

    def _estimate_correction(self, frame: Frame) -> Correction:
        mask = frame.get_protect_mask(self._engines.bundle.specs["restorer"].size)
        correction = self._engines.run(lambda backend: backend.estimate_correction(frame.raw, mask))
        preview = create_preview(frame, get_size(correction.gain))
        return limit_magenta_cast(correction, preview, self._config.color_cast)

    def _apply_correction(
        self, frame: Frame, preview: np.ndarray, correction: Correction
    ) -> FrameBuffer:
        if not frame.raw.is_gray:
            correction = add_chroma_denoising(frame, preview, correction, self._config.chroma)
        correction = correction._replace(compress_highlights=True)
        return self._engines.run(lambda backend: backend.apply_correction(frame.raw, correction))

    def _restore_pixels(self, frame: Frame) -> FrameBuffer:
        """Return the output of an image-to-image restorer, blended with the input by `strength`."""
        restored = self._engines.run(lambda backend: backend.restore_pixels(frame.raw))
        strength = frame.settings.strength
        return FrameBuffer(cv2.addWeighted(restored, strength, frame.raw.pixels, 1 - strength, 0))
