"""A monotonic timeline for all streams of a file whose timestamps may be discontinuous."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

MAX_FRAME_JITTER = 1.5  # frame periods; a larger backward step is a discontinuity
MAX_GAP = 10  # seconds; in a format that allows discontinuities, a longer gap is one
MAX_SKEW = 64  # frames by which other streams may lead or lag the decoded video
MAX_AUDIO_PADDING = 0.1  # seconds of audio after a segment's last frame that are encoder padding


def to_fraction(rational: Any) -> Fraction:
    """Convert PyAV's rational, which is a Fraction, an AVRational or None by version."""
    return Fraction(rational.numerator, rational.denominator) if rational else Fraction(0)


def limit_frame_rate(frame_rate: Fraction) -> Fraction:
    """Return the nearest positive rate whose terms fit in the 32 bits that containers store."""
    if frame_rate < 1:
        return 1 / min(1 / frame_rate, Fraction(10**6)).limit_denominator(1001)
    return frame_rate.limit_denominator(1001)


@dataclass
class StreamTimingState:
    segment_index: int
    last_file_time: Fraction | None = None  # of the last retimed packet
    end_time: Fraction = Fraction(0)  # of that packet on the timeline; audio only
    # Each packet that awaits retiming, with the frame count at its arrival.
    pending_packets: deque[tuple[int, Any]] = field(default_factory=deque)


class Timeline:
    """Splits a file into segments at the video's discontinuities, and offsets each segment.

    Other streams get the same offsets. Times are in seconds; `origin` is the file time that maps
    to zero.
    """

    def __init__(self, origin: Fraction, frame_period: Fraction, detect_gaps: bool) -> None:
        self._frame_period, self._detect_gaps = frame_period, detect_gaps
        self._segment_offsets = [-origin]
        self._streams: dict[int, StreamTimingState] = {}
        self._last_frame_time: Fraction | None = None  # in file time
        self._frame_count = self._segment_start_frame = 0

    @property
    def discontinuity_count(self) -> int:
        return len(self._segment_offsets) - 1

    def add_frame(self, file_time: Fraction | None) -> tuple[Fraction, Fraction]:
        """Return the frame's file time, extrapolated if it is None, and its timeline time."""
        last_time, period = self._last_frame_time, self._frame_period
        offsets = self._segment_offsets
        if file_time is None:
            file_time = -offsets[0] if last_time is None else last_time + period
        max_jitter = MAX_FRAME_JITTER * period
        if last_time is not None and self._is_discontinuous(last_time, file_time, max_jitter):
            video_end = last_time + period + offsets[-1]
            audio_end = max((state.end_time for state in self._streams.values()), default=video_end)
            segment_end = audio_end if audio_end > video_end + MAX_AUDIO_PADDING else video_end
            offsets.append(segment_end - file_time)
            self._segment_start_frame = self._frame_count
        self._last_frame_time = file_time
        self._frame_count += 1
        return file_time, file_time + offsets[-1]

    def add_packet(self, packet: Any) -> None:
        initial_state = StreamTimingState(self.discontinuity_count)
        state = self._streams.setdefault(packet.stream.index, initial_state)
        state.pending_packets.append((self._frame_count, packet))

    def pop_ready_packets(self, flush: bool = False) -> Iterator[Any]:
        """Yield the packets whose segment is known, or all if `flush`, with timeline timestamps."""
        for state in self._streams.values():
            while state.pending_packets:
                arrival_frame, packet = state.pending_packets[0]
                is_overdue = flush or self._frame_count - arrival_frame > MAX_SKEW
                if not self._retime_packet(packet, state, is_overdue):
                    break
                yield state.pending_packets.popleft()[1]

    def _retime_packet(self, packet: Any, state: StreamTimingState, is_overdue: bool) -> bool:
        """Offset the packet's timestamps in place. Return False if its segment is not known yet."""
        timestamp = packet.pts if packet.dts is None else packet.dts
        if timestamp is None:
            return True
        time_base = to_fraction(packet.time_base)
        file_time = timestamp * time_base
        is_discontinuous = state.last_file_time is not None and self._is_discontinuous(
            state.last_file_time, file_time, MAX_AUDIO_PADDING
        )
        lags_video = state.segment_index < self.discontinuity_count
        if lags_video and self._frame_count - self._segment_start_frame > MAX_SKEW:
            # The timestamps of a sparse stream may not show the discontinuity.
            state.segment_index = self.discontinuity_count
        elif is_discontinuous and lags_video:
            state.segment_index += 1
        elif is_discontinuous and not is_overdue:
            return False  # the video's discontinuity may follow
        offset = round(self._segment_offsets[state.segment_index] / time_base)
        packet.dts = timestamp + offset
        packet.pts = packet.dts if packet.pts is None else packet.pts + offset
        state.last_file_time = file_time
        if packet.stream.type == "audio":
            state.end_time = (packet.dts + (packet.duration or 0)) * time_base
        return True

    def _is_discontinuous(self, last_time: Fraction, time: Fraction, max_jitter: float) -> bool:
        max_gap = max(Fraction(MAX_GAP), 2 * self._frame_period)
        return time < last_time - max_jitter or (self._detect_gaps and time > last_time + max_gap)
