"""A monotonic clock for playback and video output, from receive times that may jump."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice, pairwise

from ...errors import InputError
from ...messages.image_decoding import get_stamp_nanoseconds
from .reader import Bag
from .typestore import deserialize_message, get_header

# A gap is a clock jump if it exceeds both limits. The second allows for time-lapse cameras.
MAX_GAP = 60 * 10**9  # nanoseconds
MAX_GAP_PERIODS = 10
DEFAULT_PERIOD = 10**9 // 30  # nanoseconds
PERIOD_SAMPLE_COUNT = 30  # frames from which the period is estimated


def estimate_period(times: Iterable[int]) -> int:
    intervals = [later - earlier for earlier, later in pairwise(times) if later > earlier]
    # The lower median, so that a jump is not selected if there are only two intervals.
    return sorted(intervals)[(len(intervals) - 1) // 2] if intervals else DEFAULT_PERIOD


def estimate_stamp_period(bag: Bag, topic: str) -> int:
    """Return the typical interval between the header stamps on `topic`, in nanoseconds."""
    stamps = []
    for record in islice(bag.read_messages({topic}), PERIOD_SAMPLE_COUNT):
        with suppress(InputError):  # reported when the frame is decoded
            message = deserialize_message(record.channel, record.data)
            stamps.append(get_stamp_nanoseconds(get_header(record.channel, message)))
    # A single gap among equal stamps is a clock that was set, not a slow camera.
    return estimate_period(stamps) if 2 * len(set(stamps)) > len(stamps) else DEFAULT_PERIOD


class SteadyClock:
    """Counts nanoseconds since the first frame on `topic`. A clock jump counts as one period."""

    def __init__(self, bag: Bag, topic: str) -> None:
        times = (
            record.receive_time
            for record in islice(bag.read_messages({topic}), PERIOD_SAMPLE_COUNT)
        )
        self.period = estimate_period(times)
        self.jump_count = 0
        self._last_receive_time: int | None = None
        self._elapsed_time = 0

    def advance_to_frame(self, receive_time: int) -> int:
        """Advance to the next frame and return its time. Must be called for each frame."""
        if self._last_receive_time is not None:
            interval = receive_time - self._last_receive_time
            is_jump = not 0 <= interval <= max(MAX_GAP, MAX_GAP_PERIODS * self.period)
            self.jump_count += is_jump
            self._elapsed_time += self.period if is_jump or not interval else interval
        self._last_receive_time = receive_time
        return self._elapsed_time

    def get_elapsed_time(self, receive_time: int) -> int:
        """Return the time of a message between the last frame and the next, without advancing."""
        interval = 0 if self._last_receive_time is None else receive_time - self._last_receive_time
        return self._elapsed_time + min(max(interval, 0), self.period)
