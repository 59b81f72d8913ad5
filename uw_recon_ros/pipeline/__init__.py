"""The frame processing pipeline: restoration, occlusion and inpainting. Independent of ROS."""

from .inpainting import prepare_kernels
from .pipeline import OcclusionResult, Pipeline, PipelineConfig
from .protect_mask import PreparedSettings, check_protect_mask_cameras, prepare_settings
from .tasks import TaskExecutors
from .types import Region, RestoredFrame, Result, Source, Track, TrackState

__all__ = [
    "OcclusionResult",
    "Pipeline",
    "PipelineConfig",
    "PreparedSettings",
    "Region",
    "RestoredFrame",
    "Result",
    "Source",
    "TaskExecutors",
    "Track",
    "TrackState",
    "check_protect_mask_cameras",
    "prepare_kernels",
    "prepare_settings",
]
