"""Video containers and codecs: audio, timestamps, truncation, geometry, interlacing and color."""

import os
import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from helpers.synthetic import compute_mean_abs_error
from helpers.videos import (
    BEEP_FRAME_INDEX,
    FRAME_RATE,
    decode_video,
    find_beep_times,
    read_timestamps,
    render_pattern,
    write_pattern_video,
)
from uw_recon_ros.recordings.frames import recorded_frames
from uw_recon_ros.recordings.video.conversion import build_filter_graph, get_field_order
from uw_recon_ros.recordings.video.deinterlacing import Deinterlacer
from uw_recon_ros.recordings.video.reader import read_video_frames
from uw_recon_ros.recordings.video.truncation import is_file_truncated
from uw_recon_ros.utils.filesystem import VIDEO_EXTENSIONS

SYNC_TOLERANCE = 0.03  # seconds: the encoder delay, which not every container can signal
AUDIO_CASES = {
    "capture.avi": {"codec": "mjpeg", "audio_codec": "pcm_s16le"},
    "dashcam.avi": {
        "codec": "mjpeg",
        "audio_codec": "pcm_mulaw",
        "sample_rate": 8000,
        "layout": "mono",
    },
    "divx.avi": {"codec": "mpeg4", "audio_codec": "libmp3lame", "sample_rate": 44_100},
    "action.mp4": {"audio_codec": "aac"},
    "late.mov": {"audio_codec": "pcm_s24le", "audio_start_frame": 6, "sample_rate": 96_000},
    "camcorder.m2ts": {"audio_codec": "ac3", "layout": "5.1", "start_seconds": 3600},
    "rov.ts": {"audio_codec": "aac", "start_seconds": 40},
    "dvd.mpg": {"codec": "mpeg2video", "audio_codec": "mp2"},
    "browser.webm": {"codec": "libvpx", "audio_codec": "libopus"},
    "archive.mkv": {"codec": "ffv1", "audio_codec": "flac"},
    "old.wmv": {"codec": "wmv2", "audio_codec": "wmav2"},
}
# The luma coefficients of red and blue.
BT601_WEIGHTS, BT709_WEIGHTS, BT2020_WEIGHTS = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)


def measure_beep_delays(path, beep_indices=(BEEP_FRAME_INDEX,)):
    frame_times = read_timestamps(path)
    beeps = zip(find_beep_times(path), beep_indices, strict=True)
    return [beep_time - frame_times[index] for beep_time, index in beeps]


@pytest.mark.parametrize("name", AUDIO_CASES)
def test_audio_stays_synchronized_in_every_container(run_cli, tmp_path, name):
    source = write_pattern_video(tmp_path / name, **AUDIO_CASES[name])
    input_delay = find_beep_times(source)[0] - decode_video(source)[BEEP_FRAME_INDEX].time
    for suffix in sorted(VIDEO_EXTENSIONS):
        run_cli("process", source, target := tmp_path / f"out{suffix}")
        # AVI starts at zero, so its first frame is extended if the audio starts earlier.
        start = int(suffix == ".avi")
        periods = np.diff(read_timestamps(target)[start:])
        assert periods == pytest.approx(np.diff(read_timestamps(source)[start:]), abs=2e-3), suffix
        delays = measure_beep_delays(target)
        assert delays == pytest.approx([input_delay], abs=SYNC_TOLERANCE), suffix


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".webm", ".avi", ".ts"])
@pytest.mark.parametrize("start_times", [(0, 0, 0), (500, 0, 7000)])
def test_concatenated_recordings_stay_synchronized(run_cli, tmp_path, start_times, suffix):
    source, target = tmp_path / "in.ts", tmp_path / f"out{suffix}"
    segments = [
        write_pattern_video(source, audio_codec="aac", start_seconds=start_time).read_bytes()
        for start_time in start_times
    ]
    source.write_bytes(b"".join(segments))
    assert "3 segments" in run_cli("process", source, target)
    assert np.diff(read_timestamps(target)) == pytest.approx([1 / FRAME_RATE] * 74, abs=2e-3)
    beep_indices = [offset + BEEP_FRAME_INDEX for offset in (0, 25, 50)]
    assert measure_beep_delays(target, beep_indices) == pytest.approx([0] * 3, abs=SYNC_TOLERANCE)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("in.mkv", {"audio_codec": "aac"}),
        ("live.mkv", {"muxer_options": {"live": "1"}}),
        ("in.webm", {"codec": "libvpx"}),
        ("in.avi", {"codec": "mjpeg", "audio_codec": "pcm_s16le"}),
        ("in.mp4", {"muxer_options": {"movflags": "faststart"}, "audio_codec": "aac"}),
        ("fragments.mp4", {"muxer_options": {"movflags": "empty_moov", "frag_duration": "200000"}}),
        ("in.ts", {"audio_codec": "aac"}),
        ("in.m2ts", {}),
        ("in.flv", {}),
    ],
)
def test_truncated_file_is_reported_and_its_frames_are_processed(run_cli, tmp_path, name, options):
    source = write_pattern_video(tmp_path / name, frame_count=100, **options)
    run_cli("process", source, tmp_path / "complete.mp4")
    os.truncate(source, source.stat().st_size * 6 // 10 | 1)
    output = run_cli("process", source, tmp_path / "out.mp4", status=1)
    assert f"{name} is truncated after 0:0" in output
    assert 20 < len(decode_video(tmp_path / "out.mp4")) < 75


@pytest.mark.parametrize("name", ["in.mkv", "in.avi", "in.mov"])
def test_small_truncation_is_detected_and_trailing_data_is_ignored(tmp_path, name):
    data = write_pattern_video(path := tmp_path / name).read_bytes()
    cases = (data[:-9], True), (data + bytes(99), False), (data + b"tail" * 9, False)
    for content, expected in cases:
        path.write_bytes(content)
        assert is_file_truncated(path) == expected


def test_mp4_without_its_index_is_reported_as_truncated(run_cli, tmp_path):
    source = write_pattern_video(tmp_path / "in.mp4")
    os.truncate(source, source.stat().st_size // 2)
    assert "it is truncated" in run_cli("process", source, tmp_path / "out.mp4", status=2)


def test_clip_trimmed_by_an_edit_list_is_not_truncated(run_cli, tmp_path):
    source = write_pattern_video(tmp_path / "in.mp4", frame_count=75, codec_options={"g": "5"})
    data = bytearray(source.read_bytes())
    struct.pack_into(">I", data, data.rindex(b"elst") + 12, 1000)  # play 1 of the 3 seconds
    source.write_bytes(data)
    run_cli("process", source, tmp_path / "out.mp4")
    assert len(decode_video(tmp_path / "out.mp4")) == 25


def test_corruption_is_reported_once(run_cli, tmp_path):
    source = write_pattern_video(tmp_path / "in.ts", frame_count=75, size=(320, 240))
    data = bytearray(source.read_bytes())
    for offset in range(188 * 8, len(data) // 2, 188 * 5):
        data[offset + 60 : offset + 188] = bytes(128)
    source.write_bytes(data)
    assert run_cli("process", source, tmp_path / "out.mp4", status=1).count("is corrupt after") == 1


def test_second_video_stream_is_reported(run_cli, tmp_path):
    with av.open(str(source := tmp_path / "in.mkv"), "w") as container:
        streams = [container.add_stream("mpeg4", FRAME_RATE, width=96, height=64) for _ in range(2)]
        for stream in streams:
            frame = av.VideoFrame.from_ndarray(render_pattern(), "bgr24")
            container.mux([*stream.encode(frame), *stream.encode()])
    assert "(video) is dropped" in run_cli("process", source, tmp_path / "out.mp4", status=1)


def test_tags_in_a_local_code_page_are_accepted(run_cli, tmp_path):
    source = write_pattern_video(tmp_path / "in.avi", "mjpeg")
    source.write_bytes(source.read_bytes().replace(b"Lavf", b"K\xf6ln").replace(b"ISFT", b"INAM"))
    run_cli("process", source, tmp_path / "out.mkv")
    assert len(decode_video(tmp_path / "out.mkv")) == 25


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotated_or_mirrored_video_is_made_upright(
    run_cli, make_pipeline, tmp_path, degrees, mirrored
):
    def set_geometry(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        stream.set_display_rotation(degrees, hflip=mirrored)

    source = write_pattern_video(tmp_path / "in.mp4", frame_count=2, configure_stream=set_geometry)
    run_cli("process", source, tmp_path / "out.mp4")
    upright = np.rot90(render_pattern(), degrees // 90)[:, :: -1 if mirrored else 1]
    frame = decode_video(tmp_path / "out.mp4")[0]
    assert (
        compute_mean_abs_error(frame.to_ndarray(format="bgr24"), make_pipeline().restore(upright))
        < 8
    )
    assert "DISPLAYMATRIX" not in frame.side_data
    with av.open(str(tmp_path / "out.mp4")) as container:
        pixel_aspect = container.streams.video[0].sample_aspect_ratio
    assert pixel_aspect == (Fraction(3, 4) if degrees % 180 else Fraction(4, 3))


@pytest.mark.parametrize("suffix", sorted(VIDEO_EXTENSIONS))
def test_container_level_pixel_aspect_is_preserved(run_cli, tmp_path, suffix):
    def set_square_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(1)

    source = write_pattern_video(tmp_path / "in.mp4", configure_stream=set_square_pixels)
    data = bytearray(source.read_bytes())
    struct.pack_into(">II", data, data.rindex(b"pasp") + 4, 4, 3)
    source.write_bytes(data)
    run_cli("process", source, tmp_path / f"out{suffix}")
    with av.open(str(tmp_path / f"out{suffix}")) as container:
        stream = container.streams.video[0]
        assert stream.codec_context.width * float(stream.sample_aspect_ratio or 1) == 128


def write_interlaced_video(path, images, field_order, degrees=0, **codec_attributes):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"flags": "+ildct", "qp": "4"})
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *images[0].shape[:2], "yuv422p"
        for name, value in codec_attributes.items():
            setattr(context, name, value)
        stream.set_display_rotation(degrees)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            graph = build_filter_graph(frame, "setfield", field_order)
            graph.push(frame)
            frame = graph.pull()
            frame.pts, frame.time_base = index, Fraction(1, FRAME_RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("field_order", "degrees", "height", "suffix", "expected_order"),
    [
        ("tff", 0, 64, ".mp4", "tff"),
        ("bff", 0, 64, ".mkv", "bff"),
        ("bff", 0, 66, ".ts", "bff"),
        ("tff", 180, 64, ".mov", "bff"),
        ("tff", 90, 64, ".mp4", ""),
        ("tff", 0, 64, ".webm", ""),
    ],
)
def test_field_order_is_preserved_or_the_video_is_deinterlaced(
    run_cli, tmp_path, field_order, degrees, height, suffix, expected_order
):
    combed_image = render_pattern(size=(96, height))
    combed_image[::2] //= 2
    source = write_interlaced_video(tmp_path / "in.mp4", [combed_image], field_order, degrees)
    assert get_field_order(decode_video(source)[0]) == field_order
    output = run_cli("process", source, tmp_path / f"out{suffix}")
    frame = decode_video(tmp_path / f"out{suffix}")[0]
    is_deinterlaced = "deinterlaced" in output
    assert (get_field_order(frame), is_deinterlaced) == (expected_order, not expected_order)
    gray = np.rot90(frame.to_ndarray(format="gray"), -degrees // 90)
    assert (compute_mean_abs_error(gray[::2], gray[1::2]) > 20) == bool(expected_order)


@pytest.mark.parametrize("field_order", ["tff", "bff"])
@pytest.mark.parametrize("tags", [{}, {"colorspace": 1, "color_range": 2}])
def test_deinterlaced_frames_keep_their_stamps_colors_and_first_field(tmp_path, field_order, tags):
    first_rows = slice(0 if field_order == "tff" else 1, None, 2)
    images = [render_pattern(8 * index + 4) for index in range(5)]
    for index, image in enumerate(images):
        image[first_rows] = render_pattern(8 * index)[first_rows]
    source = write_interlaced_video(tmp_path / "in.mp4", images, field_order, **tags)
    frames = list(recorded_frames(source))
    assert [frame.stamp for frame in frames] == [index / FRAME_RATE for index in range(5)]
    for frame, interlaced in zip(frames, read_video_frames(source), strict=True):
        assert np.array_equal(frame.pixels[first_rows], interlaced[first_rows])
        assert compute_mean_abs_error(interlaced[::2], interlaced[1::2]) > 4
        assert compute_mean_abs_error(frame.pixels[::2], frame.pixels[1::2]) < 4


def test_deinterlacer_outputs_every_frame_when_the_size_changes():
    sizes = [(96, 64), (96, 64), (48, 33), (2, 2), (96, 64)]
    deinterlacer, frames = Deinterlacer(), []
    for size in sizes:
        frame = av.VideoFrame.from_ndarray(render_pattern(size=size), "bgr24")
        frames += deinterlacer.filter_frame(frame)
    assert [(frame.width, frame.height) for frame in frames + deinterlacer.flush()] == sizes


@pytest.mark.parametrize(
    ("size", "tags", "weights", "is_full_range"),
    [
        ((1280, 720), {}, BT709_WEIGHTS, False),
        ((720, 1280), {}, BT709_WEIGHTS, False),
        ((720, 576), {}, BT601_WEIGHTS, False),
        ((1280, 720), {"colorspace": 6}, BT601_WEIGHTS, False),
        ((96, 64), {"colorspace": 1, "color_range": 2}, BT709_WEIGHTS, True),
        ((96, 64), {"colorspace": 1, "color_trc": 9}, BT709_WEIGHTS, False),
        ((96, 64), {"colorspace": 9, "color_primaries": 9, "color_trc": 18}, BT2020_WEIGHTS, False),
    ],
)
def test_color_matrix_and_range_follow_player_conventions(
    run_cli, make_pipeline, tmp_path, size, tags, weights, is_full_range
):
    (blue, green, red), (kr, kb) = (color := (190, 150, 30)), weights
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    chroma = np.array([(blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)])
    if not is_full_range:
        luma, chroma = 16 + luma * 219 / 255, chroma * 224 / 255
    yuv = np.uint8(np.round([luma, *128 + chroma]))
    with av.open(str(source := tmp_path / "in.mkv"), "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"qp": "0", "preset": "ultrafast"})
        context = stream.codec_context
        (context.width, context.height), context.pix_fmt = size, "yuv444p"
        for name, value in tags.items():
            setattr(context, name, value)
        planes = np.ones((3, *size[::-1]), np.uint8) * yuv[:, None, None]
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
        container.mux([*stream.encode(frame), *stream.encode()])
    (input_image,) = read_video_frames(source)
    assert input_image[9, 9].tolist() == pytest.approx(color, abs=2)
    run_cli("process", source, tmp_path / "out.mp4")
    (output_image,) = read_video_frames(tmp_path / "out.mp4")
    assert compute_mean_abs_error(output_image, make_pipeline().restore(input_image)) < 3
    assert decode_video(tmp_path / "out.mp4")[0].color_trc == tags.get("color_trc", 2)


def test_loss_of_spherical_metadata_is_reported(run_cli, tmp_path):
    source = write_pattern_video(tmp_path / "in.mp4", frame_count=2)
    assert "does not keep" not in run_cli("process", source, tmp_path / "flat.mp4")
    fields = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "none"}
    fields |= {"ProjectionType": "equirectangular", "StereoMode": "top-bottom"}
    xml = "".join(f"<GSpherical:{key}>{value}</GSpherical:{key}>" for key, value in fields.items())
    payload = bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml.encode()
    box = struct.pack(">I4s", 8 + len(payload), b"uuid") + payload
    data = bytearray(source.read_bytes())
    for name in (b"moov", b"trak"):
        offset = data.rindex(name) - 4
        (length,) = struct.unpack_from(">I", data, offset)
        struct.pack_into(">I", data, offset, length + len(box))
    data[offset + length : offset + length] = box
    source.write_bytes(data)
    output = run_cli("process", source, tmp_path / "out.mp4")
    assert "out.mp4 does not keep the input's metadata: 360° projection" in output
    assert "stereo 3D layout" in output


@pytest.mark.parametrize("suffix", sorted(VIDEO_EXTENSIONS))
@pytest.mark.parametrize("key", ["location", "com.apple.quicktime.location.iso6709"])
def test_creation_metadata_is_kept_or_its_loss_is_reported(run_cli, tmp_path, suffix, key):
    tags = {"creation_time": "2024-05-06T07:08:09.000000Z", key: "+63.5000+010.2500/"}

    def set_tags(stream):
        stream.container.metadata.update(tags)

    options = {"muxer_options": {"movflags": "use_metadata_tags"} if "apple" in key else {}}
    source = tmp_path / "in.mov"
    write_pattern_video(source, frame_count=2, configure_stream=set_tags, **options)
    output = run_cli("process", source, target := tmp_path / f"out{suffix}")
    if suffix in (".avi", ".mts", ".ts"):
        assert f"does not keep the input's metadata: {', '.join(sorted(tags))}" in output
    else:
        assert "does not keep" not in output
        with av.open(str(target)) as container:
            # FFmpeg joins the values of the header and of a key-value pair with a semicolon.
            actual = {key.lower(): set(text.split(";")) for key, text in container.metadata.items()}
            stream_tags = container.streams.video[0].metadata
        assert [actual[name] for name in tags] == [{value} for value in tags.values()]
        if suffix not in (".mkv", ".webm"):  # Matroska has no creation time for each track
            assert stream_tags["creation_time"] == tags["creation_time"]


@pytest.mark.parametrize(
    ("size", "pixel_aspect", "expected_size"),
    [
        ((48, 96), 1, (32, 64)),
        ((96, 32), 1, (96, 32)),
        ((48, 32), 1, (96, 64)),
        ((48, 64), 2, (96, 64)),
        ((256, 1024), 1, (16, 64)),
    ],
)
def test_frames_of_another_size_keep_their_shape(
    run_cli, tmp_path, size, pixel_aspect, expected_size
):
    def set_pixel_aspect(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)

    source, target = tmp_path / "in.ts", tmp_path / "out.mp4"
    first_part = write_pattern_video(source, frame_count=3).read_bytes()
    write_pattern_video(source, frame_count=3, size=size, configure_stream=set_pixel_aspect)
    source.write_bytes(first_part + source.read_bytes())
    assert "the frame size changes" in run_cli("process", source, target, "--strength", "0")
    is_content = decode_video(target)[-1].to_ndarray(format="gray") > 30
    actual_size = is_content[32].sum(), is_content[:, 48].sum()
    assert actual_size == pytest.approx(expected_size, abs=2)
