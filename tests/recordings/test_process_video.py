"""`uw-recon process` with a video output, including interrupted and failed runs."""

import resource
import signal
import subprocess

import av
import numpy as np
import pytest

from helpers.recordings import write_bag, write_video
from helpers.synthetic import compute_mean_abs_error
from helpers.videos import decode_video

TIMESTAMPS_MS = [0, 40, 50, 200, 233, 480]


def read_audio_packets(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(audio=0) if packet.size]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".MOV"])
def test_timestamps_are_preserved_and_audio_is_copied(run_cli, make_pipeline, tmp_path, suffix):
    source = write_video(tmp_path / f"tauchgang ü{suffix}", TIMESTAMPS_MS, with_audio=True)
    run_cli("process", source, target := tmp_path / f"海: 1{suffix}", "--occluders", "none")
    input_frames, output_frames, reference = (
        decode_video(source),
        decode_video(target),
        make_pipeline(),
    )
    expected_times = [frame.time for frame in input_frames]
    assert [frame.time for frame in output_frames] == pytest.approx(expected_times, abs=1e-3)
    assert read_audio_packets(target) == read_audio_packets(source)
    for input_frame, output_frame in zip(input_frames, output_frames, strict=True):
        expected = reference.restore(input_frame.to_ndarray(format="bgr24"), input_frame.time)
        actual = output_frame.to_ndarray(format="bgr24")
        assert compute_mean_abs_error(actual, expected) < 8
        assert np.abs((actual - 1.0 * expected).mean((0, 1))).max() < 2.5


def test_10_bits_and_odd_size_are_preserved_and_rotation_is_applied(run_cli, tmp_path):
    source = tmp_path / "in.mp4"
    write_video(source, TIMESTAMPS_MS, "yuv444p10le", size=(161, 97), rotation=90)
    run_cli("process", source, tmp_path / "out.mp4")
    frame = decode_video(tmp_path / "out.mp4")[0]
    expected = "yuv444p10le", 97, 161, 0
    assert (frame.format.name, frame.width, frame.height, frame.rotation) == expected


def test_video_contains_the_requested_view(run_cli, make_pipeline, tmp_path):
    source = write_video(tmp_path / "in.mp4", TIMESTAMPS_MS[:2])
    result = make_pipeline().process(decode_video(source)[0].to_ndarray(format="bgr24"), 0)
    run_cli("process", source, tmp_path / "out.mp4", "--view", "navigation")
    actual = decode_video(tmp_path / "out.mp4")[0].to_ndarray(format="bgr24")
    assert compute_mean_abs_error(actual, result.navigation[..., None]) < 8


def test_bag_is_converted_to_a_video(run_cli, tmp_path):
    run_cli("process", write_bag(tmp_path / "in", ".db3"), tmp_path / "out.mp4", "--side-by-side")
    actual = [(round(frame.time, 3), frame.width) for frame in decode_video(tmp_path / "out.mp4")]
    assert actual == [(index / 10, 320) for index in range(6)]


def test_invalid_video_is_named_in_the_error(run_cli, tmp_path):
    (tmp_path / "notes.mp4").write_text("no video")
    assert "notes.mp4" in run_cli("process", tmp_path / "notes.mp4", tmp_path / "out.mp4", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.mp4"]


@pytest.fixture(params=[".mp4", ".mcap"])
def long_command(request, engines, tmp_path):
    """A command line that processes 1,500 frames. Its last argument is the output path."""
    (tmp_path / "out").mkdir()
    if request.param == ".mp4":
        source = write_video(tmp_path / "in.mp4", range(0, 60_000, 40))
    else:
        source = write_bag(tmp_path / "in", ".mcap", frame_indices=range(1500))
    return ["uw-recon", "process", source, tmp_path / "out" / f"dive{request.param}"]


def test_sigint_leaves_a_readable_partial_output(long_command, run_cli):
    with subprocess.Popen(long_command, stderr=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        progress = b""
        while b"frame/s" not in progress.replace(b"?frame/s", b"") and process.poll() is None:
            progress += process.stderr.read1()
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate()
    (path,) = long_command[-1].parent.iterdir()
    assert (process.returncode, path.stem) == (130, "dive.partial")
    assert b"partial" in stdout
    assert b"Traceback" not in stderr
    run_cli("process", path, path.with_name("reprocessed.mkv"), "--occluders", "none")


def test_full_disk_leaves_no_output(long_command):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    result = subprocess.run(
        long_command, preexec_fn=limit_file_size, capture_output=True, text=True
    )
    assert (result.returncode, list(long_command[-1].parent.iterdir())) == (2, [])
    assert "File too large" in result.stderr
    assert "Traceback" not in result.stderr
