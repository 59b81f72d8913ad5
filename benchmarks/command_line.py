"""Wall time and peak memory of `uw-recon process` on an H.264 video, including startup."""

import subprocess
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import av
import psutil

from common import FRAME_RATE, get_ping_pong_frame, load_clip, make_timing_parser, print_table
from uw_recon_ros.baseline import apply_gray_world_clahe
from uw_recon_ros.cli.main import VIEWS
from uw_recon_ros.recordings.video.reader import read_video_frames
from uw_recon_ros.recordings.video.writer import VideoWriter
from uw_recon_ros.utils.image_ops import get_size


def write_video(path, frames):
    with av.open(str(path), "w") as container:
        writer = VideoWriter(container, Fraction(1, FRAME_RATE), FRAME_RATE)
        for index, frame in enumerate(frames):
            writer.write(frame, index)
        writer.flush()


def measure_command(input_path, view):
    """Return the command's formatted wall time and peak RSS."""
    start_time, peak_rss = time.perf_counter(), 0
    arguments = [input_path, input_path.with_name("out.mp4"), "--overwrite", "--view", view]
    redirects = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen(["uw-recon", "process", *arguments], **redirects)
    while process.poll() is None:
        peak_rss = max(peak_rss, process.memory_info().rss)
        time.sleep(0.05)
    assert process.returncode == 0
    return f"{time.perf_counter() - start_time:.1f} s, {peak_rss / 1e6:.0f} MB"


def measure_baseline(input_path):
    """Return the formatted wall time of a minimal decode, CLAHE and encode loop."""
    start_time = time.perf_counter()
    frames = map(apply_gray_world_clahe, read_video_frames(input_path))
    write_video(input_path.with_name("out.mp4"), frames)
    return f"{time.perf_counter() - start_time:.1f} s"


def measure_video(input_path, frames, frame_count):
    write_video(input_path, (get_ping_pong_frame(frames, index) for index in range(frame_count)))
    return {
        "Size": "{}x{}".format(*get_size(frames[0])),
        "Frames": frame_count,
        "Decode, CLAHE, encode": measure_baseline(input_path),
    } | {f"`--view {view}`": measure_command(input_path, view) for view in VIEWS}


if __name__ == "__main__":
    parser = make_timing_parser(__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[150])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print_table(
            measure_video(Path(directory, "in.mp4"), load_clip(args.video, size), frame_count)
            for size in args.size
            for frame_count in args.frames
        )
