"""Copying or transcoding of the audio, subtitle and data streams of a video file."""

import io
import logging
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import av
import av.filter

from .conversion import pull_frames
from .metadata import copy_tags
from .timeline import to_fraction

log = logging.getLogger(__name__)

DOLBY_CODECS = {"ac3", "eac3"}
PCM_CODECS = {f"pcm_{name}" for name in ("s16le", "s16be", "s24le", "s24be", "s32le", "f32le")}
# By muxer: the audio codecs that it accepts from other container formats, and that players support.
COPYABLE_AUDIO_CODECS = {
    "mp4": {"aac", "mp3", "alac", "flac", "opus"} | DOLBY_CODECS,
    "ipod": {"aac", "alac", "ac3"},
    "mov": {"aac", "mp3", "alac"} | DOLBY_CODECS | PCM_CODECS,
    "matroska": (
        {"aac", "mp2", "mp3", "alac", "flac", "opus", "vorbis", "dts"} | DOLBY_CODECS | PCM_CODECS
    ),
    "webm": {"opus", "vorbis"},
    "mpegts": {"aac", "mp2", "mp3", "opus"} | DOLBY_CODECS,
}
# AVI has no timestamps, so its audio is written as contiguous samples, with silence in the gaps.
AUDIO_ENCODERS = {"webm": "libopus", "avi": "pcm_s16le"}
CHANNEL_LAYOUTS = dict(enumerate(("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1"), 1))
SAMPLE_RATE = 48_000  # Hz; supported by all three encoders
BIT_RATE_PER_CHANNEL = 96_000  # bits per second
MAX_AUDIO_DRIFT = 0.02  # seconds from its timestamps, beyond which audio is padded or trimmed


class StreamCopier:
    """Remuxes one stream without decoding it."""

    def __init__(self, input_stream: Any, output_container: Any) -> None:
        self.output_stream = output_container.add_stream_from_template(input_stream)
        self._is_audio = input_stream.type == "audio"
        self._min_dts: int | None = None

    def convert_packet(self, packet: Any) -> Iterator[Any]:
        """Yield the packet, unless it overlaps the end of the previous timeline segment."""
        if packet.dts is not None:
            if self._min_dts is not None and packet.dts < self._min_dts:
                return
            half_duration = (packet.duration or 0) // 2 if self._is_audio else 0
            self._min_dts = packet.dts + max(1, half_duration)
        packet.stream = self.output_stream
        yield packet

    def flush(self) -> Iterator[Any]:
        yield from ()


class AudioTranscoder:
    """Decodes one audio stream, and encodes it with a codec that the output supports."""

    def __init__(
        self, input_stream: Any, output_container: Any, on_error: Callable[[str], None]
    ) -> None:
        self._decoder, self._on_error = input_stream.codec_context, on_error
        muxer = output_container.format.name
        channel_count = min(self._decoder.layout.nb_channels or 2, max(CHANNEL_LAYOUTS))
        self.output_stream = output_container.add_stream(
            AUDIO_ENCODERS.get(muxer, "aac"), SAMPLE_RATE, layout=CHANNEL_LAYOUTS[channel_count]
        )
        self.output_stream.codec_context.bit_rate = BIT_RATE_PER_CHANNEL * channel_count
        self._input_time_base = to_fraction(input_stream.time_base)
        self._resampler: Any = None
        self._input_format: object = None
        self._next_pts = 0 if muxer == "avi" else None  # in samples

    def convert_packet(self, packet: Any) -> Iterator[Any]:
        """Yield the output packets that `packet` completes."""
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            self._on_error("corrupt audio packets are replaced by silence")
            return
        for frame in frames:
            input_format = frame.format.name, frame.layout.name, frame.sample_rate
            if input_format != self._input_format:
                yield from self._resample_and_encode(None)
                self._resampler, self._input_format = self._build_resampler(frame), input_format
            yield from self._resample_and_encode(frame)

    def flush(self) -> Iterator[Any]:
        yield from self.convert_packet(None)
        yield from self._resample_and_encode(None)
        yield from self.output_stream.encode(None)

    def _build_resampler(self, template: Any) -> Any:
        graph, codec = av.filter.Graph(), self.output_stream.codec_context
        options = f"{SAMPLE_RATE}:async=1:min_hard_comp={MAX_AUDIO_DRIFT}"
        if self._next_pts is not None:  # swresample expects first_pts at the input's sample rate
            options += f":first_pts={self._next_pts * template.sample_rate // SAMPLE_RATE}"
        graph.link_nodes(
            graph.add_abuffer(
                format=template.format.name,
                layout=template.layout.name,
                sample_rate=template.sample_rate,
                time_base=self._input_time_base,
            ),
            graph.add("aresample", options),
            graph.add("aformat", sample_fmts=codec.format.name, channel_layouts=codec.layout.name),
            graph.add("abuffersink"),
        ).configure()
        return graph

    def _resample_and_encode(self, frame: Any) -> Iterator[Any]:
        if self._resampler is None:
            return
        self._resampler.push(frame)
        for resampled in pull_frames(self._resampler):
            resampled.pts = (resampled.pts or 0) if self._next_pts is None else self._next_pts
            resampled.time_base = Fraction(1, SAMPLE_RATE)
            self._next_pts = resampled.pts + resampled.samples
            yield from self.output_stream.encode(resampled)


def can_mux_stream(stream: Any, muxer: str) -> bool:
    """Return whether `muxer` accepts the stream. Only writing a header shows this reliably."""
    try:
        with av.open(io.BytesIO(), "w", muxer) as container:
            container.add_stream_from_template(stream)
            container.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True


def can_copy_audio(stream: Any, muxer: str) -> bool:
    codec = stream.codec_context.codec.canonical_name
    is_same_format = muxer in stream.container.format.name.split(",") and muxer in ("avi", "mpegts")
    is_playable = is_same_format or codec in COPYABLE_AUDIO_CODECS.get(muxer, ())
    return is_playable and can_mux_stream(stream, muxer)


def add_output_streams(
    video_stream: Any, output_container: Any, on_error: Callable[[str], None]
) -> dict[int, StreamCopier | AudioTranscoder]:
    """Add the streams that accompany `video_stream`, and return their converters by input index."""
    converters: dict[int, StreamCopier | AudioTranscoder] = {}
    muxer = output_container.format.name
    for stream in video_stream.container.streams:
        if stream.index == video_stream.index:
            continue
        name = f"stream {stream.index} ({stream.type})"
        if stream.type == "video" and not stream.disposition & av.stream.Disposition.attached_pic:
            on_error(f"{name} is dropped: only video stream {video_stream.index} is restored")
            continue
        converter: StreamCopier | AudioTranscoder
        if stream.type != "audio":
            if stream.type == "video" or not can_mux_stream(stream, muxer):
                log.warning("%s is dropped: the %s muxer does not support it", name, muxer)
                continue
            converter = StreamCopier(stream, output_container)
        elif stream.codec_context is None or not stream.codec_context.sample_rate:
            on_error(f"{name} is dropped: it is empty or has an unsupported codec")
            continue
        elif can_copy_audio(stream, muxer):
            converter = StreamCopier(stream, output_container)
        else:
            converter = AudioTranscoder(stream, output_container, on_error)
            codecs = stream.codec_context.name, converter.output_stream.codec_context.name
            log.info("%s is transcoded from %s to %s", name, *codecs)
        copy_tags(stream, converter.output_stream)
        converters[stream.index] = converter
    return converters
