"""The preview: a small JPEG at a low rate, for a viewer behind a slow link."""

import math

import cv2
import numpy as np

from ..pipeline import Result, TrackState
from ..utils.image_ops import downsample_image, get_size, scale_box, to_bgr, to_uint8

# Times the square of `preview_width`. At the defaults that is 1.1 Mbit/s, for any aspect ratio.
MAX_BYTES_FACTOR = 0.12
MIN_BYTE_LIMIT = 4000  # a JPEG's headers alone take 600 bytes
JPEG_QUALITIES = (80, 65, 50, 35, 20, 10, 5)
JITTER_TOLERANCE = 0.25  # of the period
TRACK_COLORS = {  # BGR
    TrackState.TENTATIVE: (0, 220, 255),  # yellow
    TrackState.MOVING: (60, 60, 255),  # red
    TrackState.LOST: (220, 60, 255),  # magenta
    TrackState.STATIC: (90, 220, 60),  # green
}


class RateLimiter:
    """Admits frames at a mean rate, also if their own period does not divide its period."""

    def __init__(self) -> None:
        self._slot_time = -math.inf  # when the last admitted frame was due

    def admit_frame(self, time: float, rate: float) -> bool:
        period = 1 / rate
        elapsed = time - self._slot_time
        if 0 <= elapsed < period:
            return False
        is_on_schedule = period <= elapsed < 2 * period
        self._slot_time = (
            self._slot_time + period if is_on_schedule else time - JITTER_TOLERANCE * period
        )
        return True


def resize_to_width(image: np.ndarray, max_width: int) -> np.ndarray:
    width, height = get_size(image)
    if width > max_width:
        image = downsample_image(image, (max_width, max(1, round(height * max_width / width))))
    return to_uint8(image)


def draw_side_by_side(result: Result, max_width: int) -> np.ndarray:
    """Return the restored frame with the tracks' boxes, to the left of the inpainted frame."""
    images = (result.restored, result.final)
    left, right = (to_bgr(resize_to_width(image, max_width // 2)) for image in images)
    canvas = np.hstack((left, right))
    for track in result.tracks:
        box = scale_box(track.box, result.restored_buffer.size, get_size(left))
        cv2.rectangle(canvas, box, TRACK_COLORS[track.state])
    return canvas


def render_preview(result: Result, view: str, max_width: int) -> np.ndarray:
    """Return a `preview_view` other than "restored", which needs no `Result`."""
    if view == "side_by_side":
        return draw_side_by_side(result, max_width)
    return resize_to_width(result.navigation if view == "navigation" else result.final, max_width)
