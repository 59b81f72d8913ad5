"""The `uw-recon` command. Each subcommand imports its own dependencies, to shorten startup."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import __version__
from ..errors import InputError
from ..utils.cli_utils import (
    ENGINE_SETTINGS,
    SETTING_FIELDS,
    add_setting_arguments,
    parse_settings,
    run_with_error_handling,
)
from .bag_arguments import add_bag_arguments, parse_bag_options

BENCH_SIZES = ((854, 480), (1280, 720), (1920, 1080), (3840, 2160))
VIEWS = ("restored", "inpainted", "navigation")
MAX_NUMBER = 1_000_000  # exclusive limit of the numeric flags
DEFAULT_REPORT_PATH = Path()  # the value of --report without an argument


def parse_positive_number(text: str) -> float:
    message = f"invalid value {text!r}; expected a number above 0 and below {MAX_NUMBER:,}"
    try:
        number = float(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(message) from error
    if not 0 < number < MAX_NUMBER:
        raise argparse.ArgumentTypeError(message)
    return number


def parse_frame_size(text: str) -> tuple[int, int]:
    from ..utils.image_ops import check_size

    width, height = map(int, text.lower().split("x"))
    check_size(width, height)
    return width, height


def handle_process(args: argparse.Namespace) -> int:
    from ..recordings.processing.command import process_recording
    from ..recordings.processing.options import ProcessingOptions

    report_path = args.report
    if report_path == DEFAULT_REPORT_PATH:
        report_path = Path(f"{os.path.abspath(args.output)}.html")
    options = ProcessingOptions(
        input_path=args.input,
        output_path=args.output,
        settings=parse_settings(args),
        report_path=report_path,
        overwrite=args.overwrite,
        topics=tuple(args.topic),
        view=args.view,
        side_by_side=args.side_by_side,
        write_masks=args.masks,
        fps=args.fps,
        bag=parse_bag_options(args),
    )
    return process_recording(options)


def handle_demo(args: argparse.Namespace) -> int:
    try:
        from .demo import run_demo
    except ImportError as error:
        raise InputError(f"the demo requires ROS ({error}): use `make demo`") from error
    run_demo(args.directory, parse_settings(args), args.seconds)
    return 0


def handle_bench(args: argparse.Namespace) -> int:
    from .bench import run_benchmark

    run_benchmark(
        parse_settings(args), args.size or BENCH_SIZES, int(args.frames), args.video, args.json
    )
    return 0


def handle_build_engines(args: argparse.Namespace) -> int:
    from ..backends import BackendManager
    from ..pipeline import prepare_kernels

    prepare_kernels()
    manager = BackendManager(parse_settings(args), frame_size=args.size)
    if manager.bundle.is_image_to_image and not args.size:
        raise InputError("--size is required, because the bundle has an image-to-image restorer")
    cache = manager.cache
    if cache.write_error:
        raise InputError(f"cannot write to the engine cache {cache.directory}: {cache.write_error}")
    print(f"ready: {manager}; engines are cached in {cache.directory}")
    return 0


def handle_doctor(args: argparse.Namespace) -> int:
    from .doctor import run_checks

    return run_checks(parse_settings(args))


def add_process_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path, help="same type as the input, or a video for a bag")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace the output file, the output bag, or the images that the run writes",
    )
    parser.add_argument(
        "--report",
        type=Path,
        nargs="?",
        const=DEFAULT_REPORT_PATH,
        metavar="HTML",
        help="also write an HTML report (default: OUTPUT.html)",
    )
    view_group = parser.add_mutually_exclusive_group()
    view_group.add_argument(
        "--view", choices=VIEWS, help="content of an image or video output (default: restored)"
    )
    view_group.add_argument(
        "--side-by-side", action="store_true", help="show camera, restored, mask and inpainted"
    )
    parser.add_argument(
        "--topic",
        action="append",
        default=[],
        help="a camera topic of the bag; may be repeated (default: all)",
    )
    parser.add_argument(
        "--masks", action="store_true", help="write OUTPUT.masks/NAME.EXT.png, for COLMAP"
    )
    parser.add_argument(
        "--fps",
        type=parse_positive_number,
        help="frame rate of a raw video stream, or of images to process as a stream",
    )
    add_bag_arguments(parser)


def build_parser() -> argparse.ArgumentParser:
    description = "Restore and inpaint underwater footage."
    parser = argparse.ArgumentParser("uw-recon", description=description)
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_subcommand(
        name: str,
        handler: Callable[[argparse.Namespace], int],
        help_text: str,
        setting_names: Sequence[str] = ENGINE_SETTINGS,
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=help_text, description=help_text)
        subparser.set_defaults(handler=handler)
        add_setting_arguments(subparser, setting_names)
        return subparser

    help_text = "Restore and inpaint an image, a directory of images, a video or a bag."
    process_parser = add_subcommand("process", handle_process, help_text, list(SETTING_FIELDS))
    add_process_arguments(process_parser)

    help_text = "Run the node on a simulated dive, and record a video of its outputs."
    demo_parser = add_subcommand("demo", handle_demo, help_text)
    demo_parser.add_argument(
        "directory",
        type=Path,
        nargs="?",
        default=Path("demo"),
        help="for demo.mp4 and timings.json",
    )
    demo_parser.add_argument("--seconds", type=parse_positive_number, default=6)

    help_text = "Time each stage, and a baseline of grey-world with CLAHE."
    bench_parser = add_subcommand("bench", handle_bench, help_text)
    bench_parser.add_argument(
        "--size", type=parse_frame_size, action="append", metavar="WxH", help="default: 480p to 4K"
    )
    bench_parser.add_argument("--frames", type=parse_positive_number, default=40)
    bench_parser.add_argument(
        "--video", type=Path, help="use this video, resized, instead of simulated dives"
    )
    bench_parser.add_argument("--json", action="store_true")

    help_text = "Build and cache the engines before a dive."
    add_subcommand("build-engines", handle_build_engines, help_text).add_argument(
        "--size",
        type=parse_frame_size,
        metavar="WxH",
        help="the camera's frame size; required for an image-to-image restorer",
    )

    add_subcommand("doctor", handle_doctor, "Check the installation, and suggest fixes.")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    return run_with_error_handling("uw-recon", lambda: args.handler(args))


if __name__ == "__main__":
    sys.exit(main())
