"""Processing of one image file, or of a directory of them."""

import logging
import os
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from ...pipeline.input_validation import MAX_STAMP_GAP
from ...utils.filesystem import IMAGE_EXTENSIONS, write_atomic
from ..image.bit_depth import detect_bit_depth
from ..image.directory_scan import find_images
from ..image.io import (
    encode_image_file,
    get_image_format,
    read_image_file,
    to_stored_orientation,
)
from ..image.metadata import ImageMetadata
from .photographs import attach_neighbors, detect_time_lapse
from .runner import FrameTask, ProcessingRunner
from .visualization import compute_colmap_mask

log = logging.getLogger(__name__)


class ImageOutputPaths(NamedTuple):
    image: Path
    mask: Path | None


def plan_outputs(runner: ProcessingRunner) -> dict[Path, ImageOutputPaths]:
    """Return the output paths of each input image, all validated before anything is written."""
    options, guard = runner.options, runner.output_guard
    input_path, output_path = options.input_path, options.output_path
    guard.check_no_overlap(output_path)
    if input_path.is_dir():
        if output_path.is_file() or options.has_video_output:
            raise InputError(f"the output of an image directory must be a directory: {output_path}")
        log_skipped = partial(log.info, "skipped %s: %s")
        image_paths = find_images(input_path, runner.record_failed_file, log_skipped)
        names = {path: path.relative_to(input_path) for path in image_paths}
        output_directory = output_path
    elif output_path.is_dir():
        names, output_directory = {input_path: Path(input_path.name)}, output_path
    elif output_path.suffix.lower() in IMAGE_EXTENSIONS:
        names, output_directory = {input_path: Path(output_path.name)}, output_path.parent
    else:
        extensions = ", ".join(sorted(IMAGE_EXTENSIONS))
        raise InputError(
            f"{output_path} must end in one of {extensions}, or be an existing directory"
        )
    mask_directory = Path(f"{os.path.abspath(output_path)}.masks")
    outputs = {}
    check_file = guard.register_file if input_path.is_dir() else guard.reserve_file
    for image_path, name in names.items():
        mask_path = mask_directory / f"{name}.png" if options.write_masks else None
        outputs[image_path] = ImageOutputPaths(output_directory / name, mask_path)
        for path in filter(None, outputs[image_path]):
            check_file(path)
    if input_path.is_dir():
        guard.reserve_directory(output_directory)
    return outputs


def resolve_bit_depth(configured_depth: int, image_paths: Iterable[Path]) -> int:
    """Return `configured_depth`, or the detected depth if that is 0."""
    bit_depth = configured_depth or detect_bit_depth(image_paths)
    if bit_depth < 16 and not configured_depth:
        log.info("16-bit images are read as %d-bit data; --bit-depth overrides this", bit_depth)
    return bit_depth


def prefetch_first_task(tasks: Iterator[FrameTask]) -> Iterator[FrameTask]:
    """Return the same tasks, after evaluating the first one on the calling thread."""
    # With `iter`, the list is released once it is consumed.
    return chain(iter(list(islice(tasks, 1))), tasks)


def process_images(runner: ProcessingRunner) -> None:
    options, outputs = runner.options, plan_outputs(runner)
    bit_depth = resolve_bit_depth(options.settings.bit_depth, outputs)
    # The networks are loaded after the first image is read, so that invalid input fails quickly.
    get_pipeline = cache(lambda: runner.create_pipeline(bit_depth=bit_depth))
    warn_once = cache(log.warning)
    is_stream = options.fps and not detect_time_lapse(options.input_path, 1 / options.fps)
    indices = {path: index for index, path in enumerate(outputs)}

    def read_directory(paths: Iterable[Path], directory_index: int) -> Iterator[FrameTask]:
        root = options.input_path
        for path in paths:
            try:
                pixels, metadata, page_count = read_image_file(path)
            except (InputError, OSError) as error:
                runner.record_failed_file(path, getattr(error, "strerror", None) or str(error))
                continue
            if page_count > 1:
                reason = f"it has {page_count} pages; only the first is read"
                runner.record_failed_file(f"all of {path}", reason)
            task = FrameTask((path, metadata), get_pipeline(), pixels, stream_name=root.name)
            task.label = path.name if path == root else str(path.relative_to(root))
            if options.fps:
                task.time = indices[path] / options.fps
            if is_stream:  # the gap between directories starts a new stream
                task.stamp = (task.time or 0) + 2 * MAX_STAMP_GAP * directory_index
            yield task

    def read_tasks() -> Iterator[FrameTask]:
        for directory_index, (_, paths) in enumerate(groupby(outputs, lambda path: path.parent)):
            tasks = read_directory(paths, directory_index)
            yield from attach_neighbors(tasks, bit_depth) if runner.needs_detection else tasks

    def write_task(task: FrameTask) -> None:
        input_path, metadata = task.context
        output_path, mask_path = outputs[input_path]
        format = get_image_format(output_path)
        if labels := metadata.list_unsupported_fields(format):
            warn_once(f"{output_path.suffix} files cannot store the input's {', '.join(labels)}")
        try:
            image = to_stored_orientation(runner.render_view(task), format, metadata)
            data = encode_image_file(image, format, metadata)
        except InputError as error:
            runner.record_failed_file(input_path, str(error))
            return
        write_atomic(output_path, data, options.overwrite)
        input_stat = input_path.stat()
        os.utime(output_path, ns=(input_stat.st_atime_ns, input_stat.st_mtime_ns))
        if mask_path:
            mask = to_stored_orientation(compute_colmap_mask(task.result), format, metadata)
            write_atomic(
                mask_path, encode_image_file(mask, "PNG", ImageMetadata()), options.overwrite
            )

    runner.run_tasks(prefetch_first_task(read_tasks()), len(outputs), write_task)
