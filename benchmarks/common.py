"""Input clips, arguments and table output for the benchmarks."""

import argparse
from pathlib import Path

import cv2
import numpy as np

from uw_recon_ros.cli.main import BENCH_SIZES, parse_frame_size
from uw_recon_ros.simulation import DiveSimulator

FRAME_RATE = 30  # frames per second
DEFAULT_FRAME_COUNT = 90


def make_timing_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--video", type=Path, help="real footage; default: a simulated dive")
    parser.add_argument(
        "--size", type=parse_frame_size, nargs="+", default=BENCH_SIZES, metavar="WxH"
    )
    return parser


def load_clip(video, size, frame_count=DEFAULT_FRAME_COUNT):
    """Return the first frames of `video`, or else of a simulated dive that is 10% occluded."""
    if video:
        capture, frames = cv2.VideoCapture(str(video)), []  # `make test-gpu` runs without PyAV
        while len(frames) < frame_count and (frame := capture.read()[1]) is not None:
            frames.append(cv2.resize(frame, size))
        if not frames:
            raise SystemExit(f"cannot read a frame from {video}")
        return frames
    simulator = DiveSimulator((960, 540), seed=2027, fish_count=8, plume_count=1)
    return [
        cv2.resize(simulator.render_frame(i / FRAME_RATE).camera, size) for i in range(frame_count)
    ]


def simulate_right_frame(frame):
    """Return a simulated right camera image, with a constant disparity of 2% of the width."""
    return np.roll(frame, -frame.shape[1] // 50, axis=1)


def get_ping_pong_frame(frames, index):
    """Return frame `index` of the clip looped forward and backward, which has no discontinuity."""
    return frames[abs((index + len(frames) - 1) % (2 * len(frames) - 2) - len(frames) + 1)]


def format_median_and_p95(seconds):
    return "{:.1f} / {:.1f}".format(*1000 * np.percentile(seconds, (50, 95)))


def print_table(rows):
    """Print dictionaries with the same keys as a Markdown table, flushing after each row."""
    for index, row in enumerate(rows):
        if index == 0:
            print("\n|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        cells = (f"{x:.3g}" if isinstance(x, float | np.floating) else str(x) for x in row.values())
        print("|", " | ".join(cells), "|", flush=True)
