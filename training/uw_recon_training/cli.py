"""The `uw-recon-train` command. Handlers import torch lazily, so that `--help` starts quickly."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from uw_recon_ros.errors import InputError
from uw_recon_ros.models import DEFAULT_BUNDLE, Bundle
from uw_recon_ros.utils.cli_utils import (
    ENGINE_SETTINGS,
    add_setting_arguments,
    parse_settings,
    run_with_error_handling,
)

from .data.classes import ClassSelection
from .data.discovery import REFERENCE_DIRECTORIES, find_all_pairs, find_recordings
from .data.labeled_datasets import count_boxes, find_labeled_parts
from .data.loading import check_images_readable, check_pseudo_label_directory
from .data.splits import get_split_path, split_by_lists, split_samples

METRIC_GROUPS = ("restoration", "holes", "clear", "detection", "divers")
MAX_MINUTES = 24 * 60


def run_adapt(args: argparse.Namespace) -> None:
    start_time = time.monotonic()  # importing torch counts towards --minutes
    negative_recordings = args.recordings if args.clear == [] else args.clear or []
    recordings = list(dict.fromkeys([*args.recordings, *negative_recordings]))
    if not recordings:
        raise InputError("no recording specified: expected videos, bags or image directories")
    if missing := [str(path) for path in recordings if not path.exists()]:
        raise InputError(f"recording does not exist: {', '.join(missing)}")
    if not 0 < args.minutes <= MAX_MINUTES:
        raise InputError(
            f"--minutes is {args.minutes:g}; expected a value above 0 and at most {MAX_MINUTES}"
        )
    base_bundle = Bundle(args.models)
    if args.out.resolve() == base_bundle.directory.resolve():
        raise InputError(
            f"--out {args.out} would overwrite the --models bundle; expected a different directory"
        )
    from . import adaptation

    budget = adaptation.TimeBudget(60 * args.minutes, start_time)
    config = adaptation.AdaptationConfig()
    adaptation.adapt_detector(
        recordings, negative_recordings, base_bundle, args.out, budget, config
    )
    print(f"use the bundle with models:={args.out.resolve()}")


def run_train(args: argparse.Namespace) -> None:
    from .trainer import Trainer, load_run_config

    Trainer(load_run_config(args.preset, args.overrides)).run()


def run_export(args: argparse.Namespace) -> None:
    from .export import export_bundle, export_onnx

    for name, error in export_bundle(args.runs, args.out, args.base).items():
        print(f"{name}: the fp16 output differs from the checkpoint's by {error:.2g}")
    if args.onnx:
        print("ONNX files:", *export_onnx(Bundle(args.out)))
    print(f"use the bundle with models:={args.out.resolve()}")


def run_evaluate(args: argparse.Namespace) -> None:
    from uw_recon_ros.backends import BackendManager

    from .evaluation import BundleEvaluator
    from .tasks.inpainting import load_fish_sprites

    if not args.pairs and not args.labelled:
        raise InputError("no dataset specified: expected --pairs, --labelled, or both")
    part, split, requested = args.part, args.pairs_split, set(args.only or METRIC_GROUPS)
    all_pairs, pairs, labeled = [], [], []
    if args.pairs:
        all_pairs = find_all_pairs([args.pairs], REFERENCE_DIRECTORIES, bool(split))
        pairs = split_samples([args.pairs], all_pairs, split, [part])[part]
    if args.labelled:
        selection = ClassSelection(args.fish_classes, args.diver_classes)
        labeled = find_labeled_parts([args.labelled], selection, args.labelled_split, [part])[part]
    if box_count := count_boxes(labeled):
        raise InputError(
            f"--labelled {args.labelled} has {box_count:,} objects with only a bounding box; "
            "the scores need masks or polygons"
        )
    evaluator = BundleEvaluator(BackendManager(parse_settings(args)))
    scores: dict[str, float] = {}
    fish_sprites = (
        load_fish_sprites(args.labelled, labeled) if requested & {"holes", "divers"} else []
    )
    if pairs and "restoration" in requested:
        scores |= evaluator.evaluate_restoration(pairs)
    if pairs and "holes" in requested:
        scores |= evaluator.evaluate_inpainting(pairs, fish_sprites)
    if pairs and "clear" in requested and get_split_path(f"{split}-clear", part).exists():
        negatives = split_by_lists(all_pairs, f"{split}-clear", [part])[part]
        scores |= evaluator.evaluate_false_positives(negatives)
    if labeled and "detection" in requested:
        scores |= evaluator.evaluate_detection(labeled)
    if labeled and "divers" in requested:
        scores |= evaluator.evaluate_diver_inpainting(labeled, fish_sprites)
    print(json.dumps({key: round(float(value), 4) for key, value in scores.items()}, indent=1))


def run_label(args: argparse.Namespace) -> None:
    from .labeling.dinov2_teacher import Dinov2Teacher, label_images

    samples = find_recordings(args.directories, with_videos=False)
    check_images_readable(samples)
    selection = ClassSelection(args.fish_classes, args.diver_classes)
    part_names = ("train", "val", "test") if args.split else ("train", "val")
    parts = find_labeled_parts([args.labelled], selection, args.split, part_names)
    check_pseudo_label_directory(args.out, [*samples, *chain(*parts.values())])
    teacher = Dinov2Teacher(args.teacher, args.patches)
    print(label_images(teacher, parts, samples, args.out, args.steps))


def run_label_boxes(args: argparse.Namespace) -> None:
    from .labeling import sam_boxes

    selection = ClassSelection(args.fish_classes or ["all"], args.diver_classes)
    samples = sam_boxes.find_boxed_samples(args.directory, selection)
    check_pseudo_label_directory(args.out, samples)
    sam_boxes.label_boxes(samples, args.model, args.out)
    print(f"labeled {len(samples)} images; train with taught={args.out}")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("uw-recon-train", description="Train and export the networks.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(
        name: str, handler: Callable[[argparse.Namespace], None], summary: str
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(handler=handler)
        return subparser

    summary = "Adapt the detector to your site, from unlabeled videos, bags or image directories."
    add_adapt_arguments(add_command("adapt", run_adapt, summary))
    summary = "Train one network. The same command resumes the run."
    add_train_arguments(add_command("train", run_train, summary))
    summary = "Evaluate a bundle through the pipeline."
    add_evaluate_arguments(add_command("evaluate", run_evaluate, summary))
    summary = "Write a bundle from runs or checkpoints."
    add_export_arguments(add_command("export", run_export, summary))
    summary = "Pseudo-label images with a DINOv2 teacher, for the detector's `taught=`."
    add_label_arguments(add_command("label", run_label, summary))
    summary = "Convert fish bounding boxes to masks with SAM 2.1, for the detector's `taught=`."
    add_label_boxes_arguments(add_command("label-boxes", run_label_boxes, summary))
    return parser


def add_class_arguments(
    parser: argparse.ArgumentParser, fish_default: str = "detected", *fish_aliases: str
) -> None:
    options: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "CLASS"}
    summary = "IDs, names or RRGGBB colors of the {} classes; default: {}"
    add = parser.add_argument
    add("--fish-classes", *fish_aliases, help=summary.format("fish", fish_default), **options)
    add("--diver-classes", help=summary.format("diver", "detected"), **options)


def add_adapt_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recordings", type=Path, nargs="*", help="videos, bags and image directories")
    add("--out", type=Path, required=True, help="output directory for the new bundle")
    add("--minutes", type=float, default=10, help="time budget of the command; default: 10")
    add(
        "--clear",
        type=Path,
        nargs="*",
        action="extend",
        metavar="RECORDING",
        help="recordings that contain no occluders; without a value, all of the recordings",
    )
    add(
        "--models",
        type=Path,
        default=DEFAULT_BUNDLE,
        help="bundle to adapt; default: the shipped bundle",
    )


def add_train_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "preset",
        help="restorer, detector, inpainter, restorer-paper, inpainter-paper, or a YAML file",
    )
    add("overrides", nargs="*", metavar="key=value", help="required: data=DIRECTORY out=DIRECTORY")


def add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--pairs", default="", help="dataset of images with reference images")
    add(
        "--pairs-split",
        default="",
        help="lsui, or the prefix of your split lists; default: the test directory, or all images",
    )
    add("--labelled", default="", help="dataset of images with masks or polygons")
    add("--labelled-split", default="", help="suim, or the prefix of your split lists")
    add_class_arguments(parser)
    add("--part", choices=("val", "test"), default="test")
    add("--only", choices=METRIC_GROUPS, action="append")
    add_setting_arguments(parser, ENGINE_SETTINGS)


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", type=Path, nargs="*", help="a run directory (its best checkpoint), or a checkpoint")
    add("--out", type=Path, required=True)
    add("--onnx", action="store_true", help="also write NETWORK.onnx to --out, for other runtimes")
    add(
        "--base",
        type=Path,
        default=DEFAULT_BUNDLE,
        help="bundle that supplies the other networks; default: the shipped bundle",
    )


def add_label_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directories", nargs="+", help="directories of unlabeled images")
    add("--labelled", required=True, help="labeled dataset that the teacher is trained on")
    add("--split", default="")
    add_class_arguments(parser)
    add("--out", type=Path, required=True)
    add("--teacher", default="facebook/dinov2-small")
    add("--steps", type=int, default=1000)
    add("--patches", type=int, default=32, help="patches per row; fewer is faster and coarser")


def add_label_boxes_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "directory",
        type=Path,
        help="directory of images with boxes or polygons, in YOLO or COCO format",
    )
    add("--out", type=Path, required=True)
    add_class_arguments(parser, "all but divers", "--classes")
    add("--model", default="facebook/sam2.1-hiera-tiny")


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        return run_with_error_handling("uw-recon-train", lambda: args.handler(args) or 0)
    except ModuleNotFoundError as error:
        print(f"uw-recon-train: {error}: install the `train` extra", file=sys.stderr)
        return 2
