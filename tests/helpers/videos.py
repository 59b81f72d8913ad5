"""Test pattern videos, with a beep at a known frame for measuring audio synchronization."""

from fractions import Fraction

import av
import numpy as np

FRAME_RATE, PATTERN_SIZE = 25, (96, 64)
BEEP_FRAME_INDEX = 10


def render_pattern(frame_index=0, size=PATTERN_SIZE):
    """Return a BGR image that is brightest at the top right, so every orientation is distinct."""
    y, x = np.mgrid[: size[1], : size[0]]
    wave = 20 * np.sin((x + 2 * frame_index) / 7) * np.cos(y / 5)
    level = wave + 70 * x / size[0] - 50 * y / size[1]
    return np.dstack([140 + level, 120 + level, 60 + level / 2]).clip(0, 255).astype(np.uint8)


def write_pattern_video(
    path,
    codec="libx264",
    audio_codec=None,
    frame_count=25,
    size=PATTERN_SIZE,
    start_seconds=0,
    sample_rate=48_000,
    layout="stereo",
    audio_start_frame=0,
    codec_options=None,
    muxer_options=None,
    configure_stream=lambda stream: None,
):
    with av.open(str(path), "w", container_options=muxer_options or {}) as container:
        video = container.add_stream(codec, FRAME_RATE, codec_options or {})
        context = video.codec_context
        context.width, context.height = size
        context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        configure_stream(video)
        audio = audio_codec and container.add_stream(audio_codec, sample_rate, layout=layout)
        if audio:
            audio.codec_context.bit_rate = 64_000 if layout != "5.1" else 256_000
        samples_per_frame = sample_rate // FRAME_RATE
        for index in range(frame_count):
            pts = FRAME_RATE * start_seconds + index
            frame = av.VideoFrame.from_ndarray(render_pattern(index, size), "bgr24")
            frame.pts = pts
            container.mux(video.encode(frame))
            if audio and index >= audio_start_frame:
                beep = np.sin(np.arange(samples_per_frame, dtype="f") * 5000 / sample_rate) / 2
                channel_count = av.AudioLayout(layout).nb_channels
                samples = np.tile(beep * (index == BEEP_FRAME_INDEX), (channel_count, 1))
                audio_frame = av.AudioFrame.from_ndarray(samples.astype(np.float32), "fltp", layout)
                audio_frame.sample_rate = sample_rate
                audio_frame.time_base = Fraction(1, sample_rate)
                audio_frame.pts = pts * samples_per_frame
                container.mux(audio.encode(audio_frame))
        container.mux(video.encode())
        if audio:
            container.mux(audio.encode())
    return path


def decode_video(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def read_timestamps(path):
    """Return each frame's presentation time in seconds. AVI stores only decoding times."""
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
        is_avi = container.format.name == "avi"
        return sorted(
            float((packet.dts if is_avi else packet.pts) * packet.time_base) for packet in packets
        )


def find_beep_times(path):
    """Return the start time of each beep in seconds."""
    loud_times = []
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("flt", "mono")
        for frame in container.decode(audio=0):
            amplitude = np.abs(resampler.resample(frame)[0].to_ndarray()[0])
            loud_times += list(frame.time + np.flatnonzero(amplitude > 0.2) / frame.sample_rate)
    pairs = zip(loud_times, [-9, *loud_times], strict=False)
    return [time for time, previous_time in pairs if time - previous_time > 0.2]
