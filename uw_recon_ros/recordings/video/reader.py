"""Reading of a video file as upright frames and packets of its other streams, on one timeline."""

import logging
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from ...errors import InputError
from ...utils.formatting import format_duration
from ...utils.image_ops import to_uint8
from ..orientation import ROW_REVERSING_ORIENTATIONS, TRANSPOSING_ORIENTATIONS, apply_orientation
from .conversion import (
    BOTTOM_FIELD_FIRST,
    DECODER_OPTIONS,
    TOP_FIELD_FIRST,
    DisplayProperties,
    convert_to_bgr,
    describe_oversized_frames,
    get_field_order,
    get_orientation,
)
from .deinterlacing import Deinterlacer
from .metadata import list_side_data_labels
from .timeline import Timeline, limit_frame_rate, to_fraction
from .truncation import is_container_truncated, is_file_truncated

log = logging.getLogger(__name__)
DEFAULT_FRAME_RATE = Fraction(30)  # for a file that specifies none
MAX_FRAME_RATE = 1000  # Hz; a higher value is a clock rate, or a burst of messages
DEFAULT_RAW_FRAME_RATE = Fraction(25)  # as in FFmpeg
# Old cameras write tags in a local code page. Newer PyAV versions accept that without an option.
OPEN_OPTIONS: dict[str, Any] = (
    {"metadata_errors": "replace"} if hasattr(av.container.Container, "metadata_errors") else {}
)


class VideoFrame(NamedTuple):
    pixels: np.ndarray
    stamp: float  # the file's timestamp in seconds, which may be discontinuous
    time: Fraction  # seconds on the timeline
    duration: int  # in the video stream's time base; 0 if unknown
    display: DisplayProperties


def open_video(path: Path) -> Any:
    """Return a PyAV input container. Raises InputError if FFmpeg cannot open the file."""
    try:
        return av.open(str(path.absolute()), options=DECODER_OPTIONS, **OPEN_OPTIONS)
    except av.FFmpegError as error:
        reason = error.strerror
        if not isinstance(error, OSError) and is_file_truncated(path):
            reason = "it is truncated, and its frame index is missing"
        raise InputError(f"{path} is not a readable video: {reason}") from error


def allows_discontinuities(container: Any) -> bool:
    """Return True for formats, such as MPEG-TS, whose timestamps may start anywhere and jump."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def read_video_frames(path: Path) -> Iterator[np.ndarray]:
    """Yield the frames as upright 8-bit BGR."""
    with open_video(path) as container:
        for frame in VideoReader(path, container).read_frames():
            yield to_uint8(frame.pixels)


class VideoReader:
    """Decodes the best video stream. Unreadable data is skipped and described in `errors`.

    `fps` is the frame rate of a raw stream, such as an .h264 file. Default: that in its header.
    """

    def __init__(self, path: Path, container: Any, fps: float | None = None) -> None:
        self.path, self.container = path, container
        self.stream = container.streams.best("video")
        if self.stream is None or self.stream.codec_context is None:
            raise InputError(f"{path} has no decodable video stream")
        codec = self.stream.codec_context
        if reason := describe_oversized_frames(codec):
            raise InputError(f"{path}: {reason}")
        codec.thread_type, codec.options = "AUTO", dict(DECODER_OPTIONS)
        self.is_raw = bool(container.format.flags & av.format.Flags.no_timestamps.value)
        if self.is_raw:
            self.frame_rate = Fraction(str(fps)) if fps else self._get_raw_frame_rate()
            self.frame_rate = limit_frame_rate(self.frame_rate)
            self.time_base = 1 / self.frame_rate
        elif fps:
            raise InputError(f"--fps requires images or a raw stream, but {path} has timestamps")
        else:
            frame_rate = self.stream.average_rate or self.stream.guessed_rate
            self.frame_rate = to_fraction(frame_rate) or DEFAULT_FRAME_RATE
            self.time_base = to_fraction(self.stream.time_base)
        self.side_data_labels: list[str] = []  # of the first frame
        self._frame_size = 0, 0
        self.errors: list[str] = []
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._display: DisplayProperties | None = None
        self._orientation = 1
        self._deinterlacer: Deinterlacer | None = None
        # The other fields of each VideoFrame whose pixels have not been converted yet.
        self._pending_fields: deque[tuple[float, Fraction, int, DisplayProperties]] = deque()
        self._frame_count, self._elapsed_seconds = 0, 0.0
        self._packet_end_time = 0.0  # the maximum so far, in seconds of the file's timestamps
        self._corruption_count, self._first_corruption_position = 0, ""

    @property
    def expected_frame_count(self) -> int | None:
        return round((self.container.duration or 0) / av.time_base * self.frame_rate) or None

    def read_frames(self, keep_interlacing: bool = True) -> Iterator[VideoFrame]:
        items = self.read_frames_and_packets(keep_interlacing=keep_interlacing)
        return (item for item in items if isinstance(item, VideoFrame))

    def read_frames_and_packets(
        self, start_at_zero: bool = False, keep_interlacing: bool = True
    ) -> Iterator[Any]:
        """Yield a `VideoFrame` for each frame, and an `av.Packet` for those of other streams.

        Interlaced video is deinterlaced if `keep_interlacing` is False, or if its fields cannot be
        kept: after a 90° rotation, or with an odd height.
        """
        start_time = self._get_start_time()
        origin = start_time if start_at_zero else Fraction(0)
        timeline = Timeline(origin, 1 / self.frame_rate, allows_discontinuities(self.container))
        for item in self._demux_and_decode():
            if isinstance(item, av.Packet):
                timeline.add_packet(item)
            else:
                has_timestamp = item.pts is not None and not self.is_raw
                file_time = item.pts * self.time_base if has_timestamp else None
                stamp, time = timeline.add_frame(file_time)
                display = self._update_display(item, keep_interlacing)
                self._frame_count += 1
                self._elapsed_seconds = float(time + origin - start_time)
                duration = 1 if self.is_raw else item.duration or 0
                self._pending_fields.append((float(stamp), time, duration, display))
                frames = self._deinterlacer.filter_frame(item) if self._deinterlacer else [item]
                yield from map(self._convert_frame, frames)
            yield from timeline.pop_ready_packets()
        if self._deinterlacer:
            yield from map(self._convert_frame, self._deinterlacer.flush())
        yield from timeline.pop_ready_packets(flush=True)
        if timeline.discontinuity_count:
            message = "%s has discontinuous timestamps: its %d segments are concatenated"
            log.info(message, self.path, timeline.discontinuity_count + 1)
        self._record_final_errors()

    def _get_raw_frame_rate(self) -> Fraction:
        """Return the rate in the stream's header. The demuxer's own rate is always 25."""
        frame_rate = to_fraction(self.stream.codec_context.framerate)
        if 0 < frame_rate < MAX_FRAME_RATE:
            return frame_rate
        message = "%s specifies no frame rate, so %s fps is assumed: set it with --fps"
        log.warning(message, self.path, DEFAULT_RAW_FRAME_RATE)
        return DEFAULT_RAW_FRAME_RATE

    def _get_start_time(self) -> Fraction:
        """Return the file's start, rounded up to a multiple of the frame period before frame 0."""
        if self.is_raw:
            return Fraction(0)
        first_frame_time = (self.stream.start_time or 0) * self.time_base
        delay = first_frame_time - Fraction(self.container.start_time or 0, av.time_base)
        return first_frame_time - max(0, int(delay * self.frame_rate)) / self.frame_rate

    def _demux_and_decode(self) -> Iterator[Any]:
        """Yield the decoded frames of the video stream and the packets of the other streams."""
        # These formats also flag the packets at a valid splice as corrupt.
        ignore_corrupt_flag = allows_discontinuities(self.container)
        try:
            for packet in self.container.demux():
                if not packet.size:
                    continue
                if packet.pts is not None:
                    end_time = (packet.pts + (packet.duration or 0)) * to_fraction(packet.time_base)
                    self._packet_end_time = max(self._packet_end_time, float(end_time))
                if packet.is_corrupt and not ignore_corrupt_flag:
                    self._record_corruption()
                elif packet.stream.index == self.stream.index:
                    yield from self._decode_packet(packet)
                else:
                    yield packet
        except av.FFmpegError as error:
            position = self._format_position()
            self.errors.append(f"{self.path} cannot be read {position}: {error.strerror}")
        yield from self._decode_packet(None)

    def _decode_packet(self, packet: Any) -> Iterator[Any]:
        try:
            frames = self.stream.codec_context.decode(packet)
        except av.FFmpegError:
            if not (reason := describe_oversized_frames(self.stream.codec_context)):
                self._record_corruption()
            elif (message := f"{self.path} has skipped frames: {reason}") not in self.errors:
                self.errors.append(message)
            return
        for frame in frames:
            if frame.is_corrupt:
                self._record_corruption()
            yield frame

    def _record_corruption(self) -> None:
        self._corruption_count += 1
        self._first_corruption_position = self._first_corruption_position or self._format_position()

    def _record_final_errors(self) -> None:
        if self._corruption_count:
            message = f"{self.path} is corrupt {self._first_corruption_position}"
            if self._corruption_count > 1:
                message += f", and at {self._corruption_count - 1} more positions"
            self.errors.append(message)
        if is_container_truncated(self.path, self.container, self._packet_end_time):
            self.errors.append(f"{self.path} is truncated {self._format_position()}")

    def _format_position(self) -> str:
        return f"after {format_duration(self._elapsed_seconds)} (frame {self._frame_count})"

    def _update_display(self, frame: Any, keep_interlacing: bool) -> DisplayProperties:
        """Return the frame's properties. Only the pixel aspect ratio changes, with the size."""
        if self._display is None:
            self._display = self._configure_display(frame, keep_interlacing)
            self.side_data_labels = list_side_data_labels(frame)
        elif self._frame_size != (frame.width, frame.height):
            aspect = self._orient_pixel_aspect(self.stream.codec_context.sample_aspect_ratio)
            self._display = replace(self._display, pixel_aspect=aspect)
        self._frame_size = frame.width, frame.height
        return self._display

    def _orient_pixel_aspect(self, stored_aspect: Any) -> Fraction:
        aspect = to_fraction(stored_aspect)
        return 1 / aspect if aspect and self._orientation in TRANSPOSING_ORIENTATIONS else aspect

    def _configure_display(self, first_frame: Any, keep_interlacing: bool) -> DisplayProperties:
        """Choose the orientation and deinterlacing of all frames, and return their properties."""
        self._orientation = get_orientation(first_frame)
        pixel_aspect = self._orient_pixel_aspect(self.stream.sample_aspect_ratio)
        field_order = get_field_order(first_frame)
        is_transposed = self._orientation in TRANSPOSING_ORIENTATIONS
        if field_order and (is_transposed or first_frame.height % 2 or not keep_interlacing):
            log.info("%s is deinterlaced: the output cannot store its fields", self.path)
            self._deinterlacer, field_order = Deinterlacer(), ""
        if field_order and self._orientation in ROW_REVERSING_ORIENTATIONS:
            field_order = BOTTOM_FIELD_FIRST if field_order == TOP_FIELD_FIRST else TOP_FIELD_FIRST
        return DisplayProperties(
            pixel_aspect, field_order, first_frame.color_primaries, first_frame.color_trc
        )

    def _convert_frame(self, frame: Any) -> VideoFrame:
        pixels = apply_orientation(convert_to_bgr(frame, self._reformatter), self._orientation)
        return VideoFrame(pixels, *self._pending_fields.popleft())
