"""Simulated underwater video, with the ground truth behind every occluder. Images are BGR."""

from .dive import DiveSimulator, RenderedFrame

__all__ = ["DiveSimulator", "RenderedFrame"]
