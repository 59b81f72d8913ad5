"""The real test sequences. docs/benchmarks.md describes their sources and directory layout."""

import argparse
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
import yaml

from uw_recon_ros.utils.image_ops import fit_size, get_size

MAX_SIDE = 640
FISH_POINTS = yaml.safe_load(Path(__file__).with_name("fish-points.yaml").read_text())
DEEPFISH_ROWS = slice(79, 281)  # the export pads each frame to a square
# Split by habitat. The detector was trained on others; thresholds were set on the tuning split.
DEEPFISH_SPLITS = {"tuning": ("7490", "9892"), "held-out": ("7398", "9866", "9908")}
REEF_FRAME_COUNT = 120  # after this many frames, the ray starts to swim
PIPELINE_FISH_FREE_INDICES = (*range(18, 44), *range(50, 59), *range(96, 105), *range(163, 177))


# Videos that run at up to 30 Hz: the file, its frame rate, and how many of its frames are used.
VIDEOS = {
    "tuning": {
        "school.mp4": (60, 600),
        "open-water-turtle.mp4": (30, 300),
        "close-fish.mp4": (30, 300),
        "turtle-1.mp4": (30, 243),
        "bubbles.mp4": (30, 210),
        "diver-in-school.mp4": (60, 600),
        "plastic.mp4": (25, 300),
        "plants.mp4": (30, 300),
        **{f"tank/{name}.gif": (10, 300) for name in ("traj2", "traj6", "cam0")},
        **{f"reefwatch/fish{n}.mp4": (58, 400) for n in (2, 6, 7, 11, 12, 16, 17, 19, 20)},
    },
    "held-out": {
        "branching-coral.mp4": (30, 300),
        "turtle-2.mp4": (60, 422),
        "rocky-slope.mp4": (30, 1051),
        "coral-orbit.mp4": (30, 276),
        "deep-litter.mp4": (30, 827),
        **{f"tank/{name}.gif": (10, 300) for name in ("traj4", "cam1")},
        **{f"reefwatch/fish{n}.mp4": (58, 400) for n in (3, 8, 14, 18)},
    },
}
FISH_FREE_VIDEOS = ("tank/", "deep-litter")
FIXED_CAMERA_VIDEOS = ("reefwatch/", "plants")


@dataclass
class FootageSequence:
    name: str
    split: str
    frame_rate: float  # Hz
    read_frames: Callable[[], Iterator[np.ndarray]]
    is_fish_free: bool = False
    frame_indices: tuple[int, ...] = ()  # in the source, if some of its frames are skipped
    boxes: list[np.ndarray] = field(default_factory=list)  # per frame: left, top, right, bottom
    is_camera_fixed: bool = False

    @property
    def fish_points(self):
        """Return the points on swimming fish, by frame index."""
        return FISH_POINTS.get(self.name, {})

    def iterate_frames(self):
        """Yield each frame's index, stamp and pixels."""
        for position, frame in enumerate(self.read_frames()):
            index = self.frame_indices[position] if self.frame_indices else position
            size = fit_size(get_size(frame), MAX_SIDE)
            resized = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
            yield index, index / self.frame_rate, resized


def list_images(directory):
    """Return the JPEG and PNG paths, sorted by the last number in their names."""

    def parse_index(path):
        return int(re.findall(r"\d+", path.stem)[-1])

    return sorted(directory.glob("*.[pj][np]g"), key=parse_index)


def read_images(paths, rows=slice(None)):
    return (cv2.imread(str(path))[rows] for path in paths)


def read_video(path, frame_count=None, stride=1):
    with av.open(str(path)) as container:
        for frame in islice(container.decode(video=0), 0, frame_count, stride):
            yield frame.to_ndarray(format="bgr24")


def list_general_sequences(root):
    def make_image_reader(name):
        return partial(read_images, list_images(root / name))

    def make_video_reader(name, frame_count=None):
        return partial(read_video, root / name, frame_count)

    pipeline_paths = list_images(root / "pipeline")
    read_pipeline = partial(read_images, [pipeline_paths[i] for i in PIPELINE_FISH_FREE_INDICES])
    return [
        FootageSequence("buoys", "tuning", 5, make_image_reader("buoys"), True),
        FootageSequence("litter", "tuning", 30, make_video_reader("litter.mp4", 600), True),
        FootageSequence("swimmer", "tuning", 10, make_image_reader("swimmer"), True),
        FootageSequence("aquarium", "tuning", 30, make_video_reader("aquarium.mp4")),
        FootageSequence("haltbrekken", "held-out", 2, make_image_reader("haltbrekken/Left"), True),
        FootageSequence("pipeline", "held-out", 5, read_pipeline, True, PIPELINE_FISH_FREE_INDICES),
        FootageSequence(
            "reef", "tuning", 30, make_video_reader("reef.mp4", REEF_FRAME_COUNT), True
        ),
        FootageSequence("dolphin", "held-out", 30, make_image_reader("dolphin")),
        FootageSequence("batfish", "held-out", 30, make_video_reader("batfish.mp4")),
    ]


def list_video_sequences(root):
    for split, videos in VIDEOS.items():
        for name, (frame_rate, frame_count) in videos.items():
            stride = 2 if frame_rate > 30 else 1
            yield FootageSequence(
                name.partition(".")[0],
                split,
                frame_rate / stride,
                partial(read_video, root / name, frame_count, stride),
                is_fish_free=name.startswith(FISH_FREE_VIDEOS),
                is_camera_fixed=name.startswith(FIXED_CAMERA_VIDEOS),
            )


def read_deepfish_boxes(image_path):
    path = image_path.parents[2] / "labels" / image_path.parent.name / f"{image_path.stem}.txt"
    rows = np.array(path.read_text().split(), float).reshape(-1, 5)
    centers, sizes = 360 * rows[:, 1:3] - (0, DEEPFISH_ROWS.start), 360 * rows[:, 3:]
    return np.hstack([centers - sizes / 2, centers + sizes / 2]).round().clip(0).astype(int)


def list_deepfish_sequences(root, splits=DEEPFISH_SPLITS):
    clips = defaultdict(list)
    for path in sorted((root / "deepfish").glob("images/*/*.jpg"), key=lambda path: path.name):
        clips[re.sub(r"_f\d+_jpg.*", "", path.name)].append(path)
    for split, habitats in splits.items():
        for name, paths in clips.items():
            if name.startswith(habitats):
                is_fish_free = "NF" in name or "no_fish" in name
                boxes = [] if is_fish_free else list(map(read_deepfish_boxes, paths))
                read_frames = partial(read_images, paths, DEEPFISH_ROWS)
                yield FootageSequence(
                    name, split, 30, read_frames, is_fish_free, boxes=boxes, is_camera_fixed=True
                )


def make_footage_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("footage", type=Path, help="the footage directory")
    parser.add_argument("--split", choices=("tuning", "held-out", "all"), default="all")
    parser.add_argument("--sequence", action="append", help="select sequences by name prefix")
    parser.add_argument("--models", default="", help="a model bundle; default: the packaged one")
    return parser


def select_sequences(args, select_all=False):
    """Return the nine general sequences, and with `select_all` also those for occlusion."""
    sequences = list_general_sequences(args.footage)
    if select_all:
        sequences += list_video_sequences(args.footage)
        sequences += list_deepfish_sequences(args.footage)
    prefixes = tuple(args.sequence or [""])
    return [x for x in sequences if args.split in (x.split, "all") and x.name.startswith(prefixes)]
