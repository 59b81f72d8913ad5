"""Value types passed between the stages and returned to the caller. Masks are uint8, 0 or 255."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from ..backends import FrameBuffer
from ..settings import Settings
from ..utils.image_ops import Size, resize_nearest
from .motion.camera_motion import MotionHistory
from .motion.estimator import MotionEstimator
from .protect_mask import ProtectMask

MAX_REGIONS = 256
THUMBNAIL_SIDE = 160


class Source(IntEnum):
    """The origin of a pixel of the inpainted frame."""

    CAMERA = 0  # the current frame
    MEMORY = 1  # an earlier frame
    NETWORK = 2  # synthesized
    UNFILLED = 3  # occluded, but not inpainted


@dataclass(frozen=True)
class Region:
    """One connected occluded region."""

    label: str  # an element of the `occluders` setting, or "external"
    box: tuple[int, int, int, int]  # left, top, width and height, in full-resolution pixels
    confidence: float
    track_id: int | None = None  # of a fish or bubbles in a stream; see Track
    velocity: tuple[float, float] = (0.0, 0.0)  # pixels per second, relative to the background


class TrackState(IntEnum):
    TENTATIVE = 0  # detected, but without sufficient evidence of motion
    MOVING = 1  # has moved relative to the background
    LOST = 2  # was moving, and is missing from the latest segmentation
    STATIC = 3  # is part of the background


@dataclass(frozen=True)
class Track:
    """One object that is tracked through a stream, whether or not it is masked."""

    id: int  # unique within a camera's stream segment
    label: str  # "fish", "bubbles" or "diver"
    state: TrackState
    is_masked: bool
    box: tuple[int, int, int, int]  # left, top, width and height, in full-resolution pixels
    confidence: float
    velocity: tuple[float, float]  # pixels per second, relative to the background


@dataclass(frozen=True)
class Frame:
    """A validated input image, with the data that all stages use."""

    camera_index: int  # in the group
    raw: FrameBuffer
    settings: Settings  # captured on arrival, so that all stages use the same values
    protect_mask: ProtectMask | None
    thumbnail: np.ndarray  # uint8 BGR, with a longer side of at most THUMBNAIL_SIDE
    motion_estimator: MotionEstimator
    motion: MotionHistory  # of the camera, estimated without regard to occluders
    segment_id: int | None = None  # see StreamTime; None for a still image
    time: float = 0.0
    interval: float = math.inf  # seconds since the previous frame of the segment

    @property
    def size(self) -> Size:
        return self.raw.size

    @property
    def is_stream(self) -> bool:
        """True for a frame of a stream, False for a still image."""
        return self.segment_id is not None

    def get_protect_mask(self, size: Size) -> np.ndarray | None:
        return self.protect_mask.get_resized(size) if self.protect_mask else None


class StreamTime(NamedTuple):
    """A frame's position in its stream. State is kept only within one continuous segment."""

    segment_id: int
    time: float  # seconds since the segment began; strictly increasing, even for equal stamps


class RestoredFrame(NamedTuple):
    frame: Frame
    buffer: FrameBuffer

    @property
    def image(self) -> np.ndarray:
        return self.buffer.pixels


@dataclass(frozen=True)
class Result:
    """The pipeline's outputs for one frame. An image leaves the GPU when it is first read."""

    restored_buffer: FrameBuffer
    compact_mask: np.ndarray  # `mask`, at any resolution up to the frame's
    inpainted_buffer: FrameBuffer | None = None
    source_buffer: FrameBuffer | None = None
    regions: tuple[Region, ...] = ()
    tracks: tuple[Track, ...] = ()
    occluded_share: float = 0.0
    blocked: bool = False
    masks_lapsed: bool = False  # the newest segmentation was too old to use; only in the node
    # The pixels to inpaint and the protect mask, each at any resolution up to the frame's.
    excluded_masks: tuple[np.ndarray, ...] = field(default=(), repr=False)
    compute_navigation: Callable[[], np.ndarray] | None = field(default=None, repr=False)

    @property
    def restored(self) -> np.ndarray:
        return self.restored_buffer.pixels

    @property
    def inpainted(self) -> np.ndarray | None:
        """None when nothing is occluded."""
        return self.inpainted_buffer.pixels if self.inpainted_buffer else None

    @property
    def source(self) -> np.ndarray | None:
        """A Source for each pixel of `inpainted`."""
        return self.source_buffer.pixels if self.source_buffer else None

    @cached_property
    def mask(self) -> np.ndarray:
        """255 where the frame is occluded. Computed on first access."""
        return resize_nearest(self.compact_mask, self.restored_buffer.size)

    @cached_property
    def exclusion_mask(self) -> np.ndarray:
        """255 on occluders, their fills and the protect mask. Computed on first access."""
        masks = (resize_nearest(mask, self.restored_buffer.size) for mask in self.excluded_masks)
        return reduce(np.bitwise_or, masks, self.mask)

    @property
    def final(self) -> np.ndarray:
        """The inpainted frame, or the restored frame when nothing is occluded."""
        return (self.inpainted_buffer or self.restored_buffer).pixels

    @cached_property
    def navigation(self) -> np.ndarray:
        """The grayscale image for odometry and trackers. Computed from `final` on first access."""
        assert self.compute_navigation is not None
        return self.compute_navigation()

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the navigation image in place of the backend that would compute it."""
        return vars(self) | {"navigation": self.navigation, "compute_navigation": None}
