"""The occlusion stage: detection of fish, bubbles, marine snow and fouling."""

from .stage import Occlusion, OcclusionConfig, OcclusionStage

__all__ = ["Occlusion", "OcclusionConfig", "OcclusionStage"]
