"""Matches external masks to the frames of one camera.

A mask belongs to the frame with the same stamp. If stamps are zero or repeat, a frame gets the mask
with the nearest arrival time. Each mask is used at most once.
"""

from collections import deque
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..utils.image_ops import Size, get_size
from .image_decoding import decode_compressed_image, decode_raw_image, get_stamp_nanoseconds

MAX_QUEUED_MASKS = 30
# A mask that arrives within this fraction of the frame interval before a frame belongs to it.
LEAD_FRACTION = 0.2


class ReceivedMask(NamedTuple):
    stamp: int
    arrival_time: float
    message: Any


@dataclass
class MaskRequest:
    """A frame's request for its mask. Times are arrival times, in seconds on a monotonic clock."""

    stamp: int
    arrival_time: float
    previous_time: float = -inf  # of the adjacent frames, if they have the same stamp
    next_time: float = inf

    @property
    def is_ambiguous(self) -> bool:
        return not self.stamp or self.previous_time > -inf or self.next_time < inf

    def accepts_mask(self, mask: ReceivedMask) -> bool:
        max_time = self.arrival_time + (1 - LEAD_FRACTION) * (self.next_time - self.arrival_time)
        return mask.stamp == self.stamp and self.previous_time <= mask.arrival_time <= max_time


class MaskMatcher:
    def __init__(self) -> None:
        self._masks: deque[ReceivedMask] = deque(maxlen=MAX_QUEUED_MASKS)
        self._last_request: MaskRequest | None = None

    def add_mask(self, message: Any, arrival_time: float) -> None:
        stamp = get_stamp_nanoseconds(message.header)
        self._masks.append(ReceivedMask(stamp, arrival_time, message))

    def create_request(self, stamp: int, arrival_time: float) -> MaskRequest:
        """Return a new frame's request. Call it for every frame, even one that will be skipped."""
        request = MaskRequest(stamp, arrival_time)
        if self._last_request and self._last_request.stamp == stamp:
            request.previous_time = self._last_request.arrival_time
            self._last_request.next_time = arrival_time
        self._last_request = request
        return request

    def get_deadline(self, request: MaskRequest) -> float:
        """Return the time after which no better match for `request` can arrive."""
        index = self._find_nearest_index(request)
        if index is None:
            return request.next_time
        if not request.is_ambiguous:
            return -inf
        time_difference = abs(self._masks[index].arrival_time - request.arrival_time)
        return min(request.next_time, request.arrival_time + time_difference)

    def pop_mask(self, request: MaskRequest) -> Any:
        """Remove and return the mask message that matches `request`, or return None."""
        index = self._find_nearest_index(request)
        if index is None:
            return None
        message = self._masks[index].message
        del self._masks[index]
        return message

    def _find_nearest_index(self, request: MaskRequest) -> int | None:
        time_differences = {
            index: abs(mask.arrival_time - request.arrival_time)
            for index, mask in enumerate(self._masks)
            if request.accepts_mask(mask)
        }
        return min(time_differences, key=time_differences.__getitem__, default=None)


def decode_mask(message: Any, image_size: Size) -> np.ndarray:
    """Return the pixels of a single-channel mask of `image_size`, or raise InputError."""
    if hasattr(message, "format"):
        mask = decode_compressed_image(message.format, bytes(message.data))
        if mask.ndim != 2 or "jp" in message.format.lower():  # JPEG ringing would be inpainted too
            raise InputError(
                f"mask with format {message.format[:40]!r} has color or is a JPEG; "
                "expected a grayscale PNG"
            )
    elif message.encoding in ("mono8", "8UC1"):
        mask = decode_raw_image(message)
    else:
        raise InputError(f"mask encoding is {message.encoding[:40]!r}; expected mono8")
    if get_size(mask) != image_size:
        raise InputError(
            "mask size {}x{} does not match image size {}x{}".format(*get_size(mask), *image_size)
        )
    return mask
