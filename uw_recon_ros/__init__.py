"""Restored and inpainted underwater camera frames."""

from typing import TYPE_CHECKING, Any

from .errors import EngineError, InputError
from .settings import Settings

if TYPE_CHECKING:
    from .pipeline import Pipeline, Region, Result, Source, Track, TrackState

__all__ = [
    "EngineError",
    "InputError",
    "Pipeline",
    "Region",
    "Result",
    "Settings",
    "Source",
    "Track",
    "TrackState",
]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # A lazy import, because `ros2 launch` imports this package in an environment without OpenCV.
    if name not in __all__:
        raise AttributeError(name)
    from . import pipeline

    return getattr(pipeline, name)
