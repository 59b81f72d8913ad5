"""Entry point of `uw-recon process`: validates the options, runs a processor and summarizes."""

import os
import signal
import time
from contextlib import ExitStack
from dataclasses import asdict, fields
from pathlib import Path

from ...errors import InputError
from ...settings import Settings, TopicSettings
from ...utils.formatting import format_count
from ..bag.file_layout import METADATA_FILE, get_bag_suffix
from ..image.directory_scan import describe_unsupported_format, scan_directory
from ..recording_type import RecordingType, detect_recording_type
from ..report.html_report import ReportedSetting, RunSummary
from .options import OutputLevel, ProcessingOptions
from .output_paths import OutputGuard
from .process_bag import process_bag
from .process_images import process_images
from .process_video import process_video
from .runner import ProcessingRunner

EXIT_INCOMPLETE, EXIT_INTERRUPTED = 1, 130
PROCESSORS = {
    RecordingType.BAG: process_bag,
    RecordingType.IMAGES: process_images,
    RecordingType.VIDEO: process_video,
}


def process_recording(options: ProcessingOptions) -> int:
    """Process the recording, print a summary and return the exit status."""
    prefer_bag = options.has_video_output or options.topics or get_bag_suffix(options.output_path)
    recording_type = detect_recording_type(options.input_path, bool(prefer_bag))
    has_bag_output = recording_type is RecordingType.BAG and not options.has_video_output
    check_options(options, recording_type, has_bag_output)
    with ExitStack() as exit_stack:
        guard = OutputGuard(options, exit_stack)
        staged_report_path = options.report_path and guard.reserve_file(options.report_path)
        runner = ProcessingRunner(options, guard)
        if recording_type is RecordingType.BAG and options.input_path.is_dir():
            scan = scan_directory(options.input_path)
            for path in [*scan.images, *filter(describe_unsupported_format, scan.failed)]:
                runner.record_failed_file(path, "it is in a bag directory: process it separately")
        install_interrupt_handler(runner)
        start_time = time.monotonic()
        PROCESSORS[recording_type](runner)
        summary = format_summary(runner, recording_type, time.monotonic() - start_time)
        if options.report_path and staged_report_path:
            write_report(staged_report_path, runner, summary, has_bag_output)
            guard.commit_output(staged_report_path, options.report_path)
    print(f"{runner.written_path}: {summary}")
    if runner.interrupted.is_set():
        return EXIT_INTERRUPTED
    return EXIT_INCOMPLETE if runner.errors else 0


def check_options(
    options: ProcessingOptions, recording_type: RecordingType, has_bag_output: bool
) -> None:
    input_path = options.input_path
    if recording_type is not RecordingType.IMAGES and options.write_masks:
        raise InputError(f"--masks requires image files as input, not {input_path}")
    if recording_type is RecordingType.BAG and options.fps:
        raise InputError(f"--fps requires images or a raw stream, but {input_path} is a bag")
    if recording_type is not RecordingType.BAG and options.topics:
        raise InputError(f"--topic requires a bag as input, not {input_path}")
    if has_bag_output and options.view:
        raise InputError("--view requires an image or video output; for a bag, use --outputs")
    if path := options.report_path:
        is_bag_file = get_bag_suffix(path) or path.name == METADATA_FILE
        if is_bag_file or os.path.realpath(path) == os.path.realpath(options.output_path):
            expected = "a file name other than the output's or a bag's"
            raise InputError(f"invalid --report path {path}; expected {expected}")


def install_interrupt_handler(runner: ProcessingRunner) -> None:
    """Make SIGINT and SIGTERM stop the run cleanly, or abort it if repeated or before any frame."""

    def handle_signal(*_: object) -> None:
        if not runner.counts.frame_count or runner.interrupted.is_set():
            raise KeyboardInterrupt
        runner.interrupted.set()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)


def format_summary(runner: ProcessingRunner, recording_type: RecordingType, seconds: float) -> str:
    counts, noun = runner.counts, "image" if recording_type is RecordingType.IMAGES else "frame"
    text = f"{format_count(counts.frame_count, noun)} restored in {seconds:.1f} s"
    text += f" on {runner.backend_manager.backend.name}." if counts.frame_count else "."
    if runner.needs_detection and not runner.options.settings.occluders:
        text += " Occluder detection was off."
    if runner.output_level is OutputLevel.INPAINTED:
        text += f" With filled pixels: {counts.filled_count:,}."
        text += f" Blocked, so unfilled: {counts.blocked_count:,}."
    elif runner.needs_detection and (runner.options.settings.occluders or counts.occluded_count):
        text += f" With occluders: {counts.occluded_count:,}. Nothing is filled in the output."
    if runner.interrupted.is_set():
        text = f"Interrupted, so the output is partial. {text}"
    return f"{text} Errors: {runner.error_count:,}." if runner.errors else text


def write_report(path: Path, runner: ProcessingRunner, summary: str, has_bag_output: bool) -> None:
    assert runner.report
    errors = list(runner.errors)
    if omitted_count := runner.error_count - len(errors):
        errors.append(f"and {omitted_count:,} more")
    inpainting_flag = ""
    if runner.output_level is not OutputLevel.INPAINTED:
        inpainting_flag = "--outputs inpainted" if has_bag_output else "--view inpainted"
    settings = list_reported_settings(runner.options, has_bag_output)
    names = runner.options.input_path.name, runner.written_path.name
    occluders = runner.options.settings.occluders
    run = RunSummary(*names, summary, errors, settings, inpainting_flag, occluders)
    runner.report.write(path, run)


def list_reported_settings(
    options: ProcessingOptions, has_bag_output: bool
) -> list[ReportedSetting]:
    """Return the command's options, named after their flags, followed by the pipeline settings."""
    settings = []
    if not (has_bag_output or options.side_by_side):
        view = options.view or "restored"
        settings.append(ReportedSetting("view", view, view != "restored", ""))
    flags = {
        "side_by_side": options.side_by_side,
        "masks": options.write_masks,
        "topic": options.topics,
        "fps": options.fps,
        **asdict(options.bag),
    }
    settings += [ReportedSetting(name, value, True, "") for name, value in flags.items() if value]
    for spec in fields(TopicSettings if has_bag_output else Settings):
        value, description = getattr(options.settings, spec.name), spec.metadata["help"]
        settings.append(ReportedSetting(spec.name, value, value != spec.default, description))
    return settings
