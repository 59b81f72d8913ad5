"""Network inference: the `Backend` interface, its three implementations, and their manager."""

from .base import Backend, Correction, KeyframeStore, NotFiniteError
from .frame_buffer import FrameBuffer
from .manager import BackendManager

__all__ = [
    "Backend",
    "BackendManager",
    "Correction",
    "FrameBuffer",
    "KeyframeStore",
    "NotFiniteError",
]
