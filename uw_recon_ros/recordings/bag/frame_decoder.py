"""Decoding of a camera topic's messages, each of which is an image or a video packet."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import av
import numpy as np

from ...errors import InputError
from ...messages.image_decoding import decode_image_message
from ...messages.outputs import IMAGE
from ..video.conversion import (
    DECODER_OPTIONS,
    UNSPECIFIED,
    convert_to_bgr,
    describe_oversized_frames,
)
from .records import Channel, Record
from .typestore import COMPRESSED_TYPE_DEFINITIONS, deserialize_message, get_header

# By FFmpeg decoder: a pattern for the codec or encoder names that a message may specify.
DECODERS = {"h264": r"[hx]\.?264|avc", "hevc": r"[hx]\.?265|hevc", "vp9": "vp9", "libdav1d": "av1"}
BT601 = 5  # H.273 code point
MAX_DECODER_DELAY = 32  # packets between a packet and the output of its frame
PARAMETER_SET_BYTES = 256  # a smaller packet may contain only parameter sets and no frame

DropCallback = Callable[[int, str], None]  # takes a dropped message's receive time, and the reason


@dataclass
class BagFrame:
    """One decoded frame of a recorded camera."""

    receive_time: int
    header: Any
    pixels: np.ndarray
    compressed_size: int = 0  # bytes of the message; 0 unless it is a compressed image
    camera_info: Any = None
    mask: np.ndarray | None = None


def has_frame_type(channel: Channel) -> bool:
    """Return whether the channel's message type is an image or a video packet."""
    return (
        channel.message_type == IMAGE
        or PurePosixPath(channel.message_type).name in COMPRESSED_TYPE_DEFINITIONS
    )


def get_decoder_name(message: Any) -> str:
    """Return the FFmpeg decoder for a video packet, or "" for any other message."""
    codec = (message.format if hasattr(message, "format") else message.encoding).lower()
    return next((name for name, pattern in DECODERS.items() if re.search(pattern, codec)), "")


class FrameDecoder:
    """Decodes the messages of one topic. Those that fail are reported to `on_drop`."""

    def __init__(self, on_drop: DropCallback, warn: Callable[[str], None]) -> None:
        self._on_drop, self._warn = on_drop, warn
        self._video_decoder: VideoPacketDecoder | None = None

    def decode_record(self, record: Record) -> Iterator[BagFrame]:
        """Yield the frames that `record` completes."""
        try:
            message = deserialize_message(record.channel, record.data)
            header = get_header(record.channel, message)
            is_raw = record.channel.message_type == IMAGE
            if not is_raw and (decoder_name := get_decoder_name(message)):
                self._video_decoder = decoder = self._video_decoder or VideoPacketDecoder(
                    decoder_name, message, self._on_drop, self._warn
                )
                yield from decoder.decode_packet(record.receive_time, header, bytes(message.data))
            elif is_raw or hasattr(message, "format"):
                pixels = decode_image_message(message, self._warn)
                yield BagFrame(
                    record.receive_time, header, pixels, 0 if is_raw else len(record.data)
                )
            else:
                codec = message.encoding[:40]
                raise InputError(f"unsupported codec {codec!r}; expected H.264, H.265, VP9 or AV1")
        except InputError as error:
            self._on_drop(record.receive_time, str(error))

    def flush(self) -> Iterator[BagFrame]:
        """Yield the frames that the video decoder has buffered."""
        try:
            yield from self._video_decoder.flush() if self._video_decoder else ()
        except InputError as error:
            self._warn(f"the last frames cannot be decoded: {error}")


class VideoPacketDecoder:
    """Gives each frame the header of its packet, and the receive time at which it was decodable."""

    def __init__(
        self,
        decoder_name: str,
        first_message: Any,
        on_drop: DropCallback,
        warn: Callable[[str], None],
    ) -> None:
        self._codec: Any = av.CodecContext.create(decoder_name, "r")
        self._codec.options = dict(DECODER_OPTIONS)
        self._codec.thread_type = "SLICE"  # frame threading would delay the output
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._on_drop, self._warn = on_drop, warn
        # ffmpeg_image_transport uses FFmpeg's default matrix at every size, and does not tag it.
        self._assume_bt601 = hasattr(first_message, "encoding")
        self._pending_packets: dict[int, tuple[int, Any]] = {}  # receive time and header, by pts
        self._packet_count = self._receive_time = self._receive_interval = 0
        self._has_decoded_frame = False

    def decode_packet(self, receive_time: int, header: Any, data: bytes) -> Iterator[BagFrame]:
        if not data:  # the decoder would treat it as the end of the stream
            raise InputError("the packet is empty")
        self._receive_interval = max(0, receive_time - self._receive_time)
        self._receive_time = receive_time
        packet = av.Packet(data)
        packet.pts = self._packet_count = self._packet_count + 1
        self._pending_packets[packet.pts] = receive_time, header
        self._drop_pending_packets(before_pts=packet.pts - MAX_DECODER_DELAY)
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError as error:
            frames = []
            if reason := describe_oversized_frames(self._codec):
                del self._pending_packets[packet.pts]
                raise InputError(reason) from error
            if len(data) < PARAMETER_SET_BYTES:
                del self._pending_packets[packet.pts]
        for frame in frames:
            yield from self._convert_frame(frame)

    def flush(self) -> Iterator[BagFrame]:
        try:
            frames = self._codec.decode(None)
        except av.FFmpegError as error:
            raise InputError(str(error)) from error
        for frame in frames:
            self._receive_time += self._receive_interval if self._packet_count > 1 else 0
            yield from self._convert_frame(frame)
        self._drop_pending_packets(before_pts=self._packet_count + 1)

    def _convert_frame(self, frame: Any) -> Iterator[BagFrame]:
        if not self._has_decoded_frame:
            self._drop_pending_packets(before_pts=frame.pts)
            self._has_decoded_frame = True
            if frame.pts > 1:
                self._warn(f"skipped the messages before the first keyframe, message {frame.pts}")
        if frame.pts not in self._pending_packets:
            return
        receive_time, header = self._pending_packets.pop(frame.pts)
        if frame.is_corrupt:
            self._on_drop(receive_time, "the frame is corrupt")
            return
        if self._assume_bt601 and frame.colorspace == UNSPECIFIED:
            frame.colorspace = BT601
        pixels = np.ascontiguousarray(convert_to_bgr(frame, self._reformatter))
        yield BagFrame(self._receive_time, header, pixels)

    def _drop_pending_packets(self, before_pts: int) -> None:
        for pts in [pts for pts in self._pending_packets if pts < before_pts]:
            receive_time, _ = self._pending_packets.pop(pts)
            if self._has_decoded_frame:
                self._on_drop(receive_time, "the packet produced no frame")
