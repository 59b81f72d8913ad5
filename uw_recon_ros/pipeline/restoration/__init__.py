"""The restoration stage: color correction, dehazing and illumination equalization."""

from .stage import RestorationConfig, RestorationStage

__all__ = ["RestorationConfig", "RestorationStage"]
