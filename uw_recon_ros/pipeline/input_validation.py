"""Input validation: image format, bit depth, and each frame's time within its stream."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..utils.bit_depth import BitDepthEstimator, measure_peak
from ..utils.image_ops import (
    STILL_IMAGE_LIMIT,
    Size,
    check_size,
    get_size,
    infer_bit_depth,
    scale_to_full_range,
)
from .types import StreamTime

MAX_STAMP_GAP = 2.0  # seconds; a larger gap between stamps starts a new segment
DEFAULT_FRAME_PERIOD = 1 / 30  # seconds assumed between frames with equal stamps


def validate_image(image: np.ndarray) -> np.ndarray:
    """Return `image` as a contiguous HxW or HxWx3 array, or raise InputError."""
    if not isinstance(image, np.ndarray):
        raise InputError(f"image must be a NumPy array, got {type(image).__name__}")
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"image dtype must be uint8 or uint16, got {image.dtype}")
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
        raise InputError(f"image shape must be HxW (grayscale) or HxWx3 (BGR), got {image.shape}")
    check_size(*get_size(image), STILL_IMAGE_LIMIT)
    return np.ascontiguousarray(image[..., 0] if image.shape[2:] == (1,) else image)


def validate_mask(mask: np.ndarray | None, size: Size) -> np.ndarray | None:
    """Return `mask` with values 0 and 255, or None if it is empty. It must be of `size`."""
    if mask is None:
        return None
    mask = np.asarray(mask)
    if mask.shape != size[::-1]:
        raise InputError(f"mask shape {mask.shape} does not match image shape {size[::-1]}")
    return (mask != 0).view(np.uint8) * np.uint8(255) if mask.any() else None


class InputValidator:
    """Validates the frames of a camera group, which has one timeline and one bit depth."""

    def __init__(self) -> None:
        self._stream_time = StreamTime(0, 0.0)
        self._depth_estimator = BitDepthEstimator()
        self.reset()

    def reset(self) -> None:
        """Start a new segment at the next frame, and detect the bit depth again."""
        self._previous_stamp = -math.inf
        self._previous_formats: object = None

    def validate_frames(
        self, images: Sequence[np.ndarray], stamp: float | None, bit_depth: int
    ) -> tuple[list[np.ndarray], StreamTime | None]:
        """Return the images scaled to full range, and their stream time (None without a `stamp`).

        A `bit_depth` of 0 is detected from the pixel values. A new segment starts when `stamp`
        decreases or jumps by more than MAX_STAMP_GAP, or when the image format changes.
        """
        if stamp is not None and not math.isfinite(stamp):
            raise InputError(f"stamp must be a finite number of seconds, got {stamp}")
        images = [validate_image(image) for image in images]
        uint16_images = [image for image in images if image.dtype == np.uint16]
        stream_time, interval = None, 0.0
        if stamp is not None:
            stream_time, interval = self._advance_time(images, stamp, bit_depth)
        depth: Any = bit_depth  # an estimate may be fractional
        if uint16_images and not bit_depth:
            if stamp is None:
                depth = infer_bit_depth(max(map(measure_peak, uint16_images)))
            else:
                depth = self._depth_estimator.update(uint16_images, interval)
        return [scale_to_full_range(image, depth) for image in images], stream_time

    def _advance_time(
        self, images: Sequence[np.ndarray], stamp: float, bit_depth: int
    ) -> tuple[StreamTime, float]:
        """Return the frame's stream time, and a positive number of seconds since the last frame."""
        formats = [
            (image.shape, bit_depth if image.dtype == np.uint16 else None) for image in images
        ]
        if formats != self._previous_formats:
            self._depth_estimator = BitDepthEstimator()
        gap = stamp - self._previous_stamp
        interval = gap if gap > 0 else DEFAULT_FRAME_PERIOD
        segment_id, time = self._stream_time
        if 0 <= gap <= MAX_STAMP_GAP and formats == self._previous_formats:
            self._stream_time = StreamTime(segment_id, time + interval)
        else:
            self._stream_time = StreamTime(segment_id + 1, 0.0)
        self._previous_stamp, self._previous_formats = stamp, formats
        return self._stream_time, interval
