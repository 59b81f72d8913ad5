"""Runs `uw-recon-train adapt` on the first half of each site's clips, and scores the second."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from common import print_table
from footage import make_footage_parser, select_sequences
from occlusion import BOX_MARGIN, OcclusionScorer
from uw_recon_ros import Pipeline
from uw_recon_training.data.classes import ClassSelection
from uw_recon_training.data.labeled_datasets import find_labeled_parts
from uw_recon_training.data.loading import read_labeled_sample

MAX_SCORED_FRAMES = 100  # per clip
SITES = ["litter", "reef", "7398", "9866"]  # some others have too few frames to adapt on


def group_by_site(sequences):
    """Return each site's clips. A DeepFish habitat is one site with several clips."""
    clips = defaultdict(list)
    for sequence in sequences:
        clips[sequence.name.partition("_")[0]].append(sequence)
    return clips


def adapt_on_first_half(clips, directory, minutes, models):
    """Return the adapted bundle's directory, and the command's duration in seconds."""
    footage_directory, output_directory = directory / "footage", directory / "models"
    for clip in clips:
        frames = list(clip.iterate_frames())
        (footage_directory / clip.name).mkdir(parents=True)
        for index, _, frame in frames[: len(frames) // 2]:
            cv2.imwrite(str(footage_directory / clip.name / f"{index:05}.png"), frame)
    command = [sys.executable, "-m", "uw_recon_training", "adapt", footage_directory]
    command += ["--out", output_directory, "--minutes", minutes]
    command += ["--models", models] if models else []
    start_time = time.monotonic()
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    return output_directory, time.monotonic() - start_time


def is_false_alarm(region, boxes):
    left, top, width, height = region.box
    starts, ends = boxes[:, :2] - BOX_MARGIN, boxes[:, 2:] + BOX_MARGIN
    return not ((starts < (left + width, top + height)) & (ends > (left, top))).all(1).any()


def score_second_half(pipeline, clips):
    """Return the false alarm rate and the fish recall, with each frame as an independent image."""
    false_alarms, hits = [], []
    for clip in clips:
        frames, scorer = list(clip.iterate_frames()), OcclusionScorer(clip)
        frames = frames[len(frames) // 2 :]
        stride = 1 + len(frames) // MAX_SCORED_FRAMES
        for position, (index, _, frame) in enumerate(frames):
            if position % stride and index not in clip.fish_points:
                continue
            result = pipeline.process(frame)
            scorer.add_result(index, frame, result)
            if clip.boxes:
                boxes = clip.boxes[index]
                false_alarms.append(any(is_false_alarm(x, boxes) for x in result.regions))
        false_alarms += scorer.false_alarms
        hits += scorer.box_hits + scorer.point_hits
    return [f"{np.mean(x):.1%}" if x else "" for x in (false_alarms, hits)]


def detect_fish_pixels(pipeline, labeled_images):
    """Return whether the pipeline masks it, for each pixel that is labeled as fish."""
    return np.concatenate(
        [
            pipeline.process(rgb[..., ::-1]).mask[labels[..., 0] > 127] > 0
            for rgb, labels in labeled_images
        ]
    )


def measure_sites(args):
    samples = find_pairs([str(args.footage / "SUIM")], MASK_DIRECTORIES, "suim", args.part)
    fish_images = [pair for x in samples if (pair := read_labeled_sample(x, None))[1][..., 0].any()]
    original = Pipeline(models=args.models, occluders="fish,bubbles")
    detected_before = detect_fish_pixels(original, fish_images)
    for name, clips in group_by_site(select_sequences(args, select_all=True)).items():
        with tempfile.TemporaryDirectory() as directory:
            models, seconds = adapt_on_first_half(clips, Path(directory), args.minutes, args.models)
            adapted = Pipeline(models=models, occluders="fish,bubbles")
        before, after = score_second_half(original, clips), score_second_half(adapted, clips)
        false_alarms, recall = (
            " to ".join(filter(None, pair)) for pair in zip(before, after, strict=True)
        )
        retained_fraction = detect_fish_pixels(adapted, fish_images)[detected_before].mean()
        yield {
            "Site": name,
            "Seconds": round(seconds),
            "False alarms": false_alarms,
            "The site's fish found": recall,
            "SUIM's fish pixels still found": f"{retained_fraction:.1%}",
        }


if __name__ == "__main__":
    parser = make_footage_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--part", choices=("val", "test"), default="test", help="the SUIM split")
    args = parser.parse_args()
    args.sequence = args.sequence or SITES
    print_table(measure_sites(args))
