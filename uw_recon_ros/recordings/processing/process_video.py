"""Processing of a video file, preserving its timestamps and its other streams."""

import logging
from collections import deque
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import av

from ...errors import InputError
from ...utils.filesystem import VIDEO_EXTENSIONS
from ..video.metadata import copy_tags, get_muxer_options, list_tag_names
from ..video.reader import VideoFrame, VideoReader, allows_discontinuities, open_video
from ..video.streams import add_output_streams
from ..video.writer import VideoWriter
from .photographs import attach_neighbors, detect_time_lapse
from .runner import FrameTask, ProcessingRunner

log = logging.getLogger(__name__)


def process_video(runner: ProcessingRunner) -> None:
    input_path, output_path = runner.options.input_path, runner.options.output_path
    if not runner.options.has_video_output:
        raise InputError(f"{output_path} must end in one of {', '.join(sorted(VIDEO_EXTENSIONS))}")
    with open_video(input_path) as input_container:
        reader = VideoReader(input_path, input_container, runner.options.fps)
        options = get_muxer_options(input_container, output_path)
        try:
            with runner.stage_output() as path:
                with av.open(str(path.absolute()), "w", container_options=options) as container:
                    transcode_video(runner, reader, container)
                if runner.counts.frame_count:
                    report_lost_metadata(reader, path)
        except av.FFmpegError as error:
            raise InputError(f"{output_path} cannot be written: {error.strerror}") from error


def report_lost_metadata(reader: VideoReader, output_path: Path) -> None:
    """Log what the output lacks. It is read back, because each muxer drops other tags."""
    with open_video(output_path) as container:
        kept_tags = {name for stream in container.streams.video for name in list_tag_names(stream)}
    if labels := reader.side_data_labels + sorted(list_tag_names(reader.stream) - kept_tags):
        log.warning(
            "%s does not keep the input's metadata: %s", output_path.name, ", ".join(labels)
        )


def transcode_video(runner: ProcessingRunner, reader: VideoReader, output_container: Any) -> None:
    input_container, pipeline = reader.container, runner.create_pipeline(bit_depth=16)
    is_constant_rate = reader.is_raw or reader.stream.average_rate == reader.stream.guessed_rate
    writer = VideoWriter(output_container, reader.time_base, reader.frame_rate, is_constant_rate)
    record_error_once = cache(lambda message: runner.record_error(f"{reader.path}: {message}"))
    converters = add_output_streams(reader.stream, output_container, record_error_once)
    copy_tags(input_container, output_container)
    copy_tags(reader.stream, writer.stream)
    output_container.set_chapters(input_container.chapters())
    # Muxing cannot start before the first frame, because the header includes its size.
    pending_packets: deque[Any] = deque()
    # An arbitrary start time, as in MPEG-TS, is meaningless in other formats, and AVI stores none.
    start_at_zero = not writer.supports_timestamps or (
        allows_discontinuities(input_container) and not allows_discontinuities(output_container)
    )
    is_time_lapse = detect_time_lapse(reader.path, float(1 / reader.frame_rate))

    def read_tasks() -> Iterator[FrameTask]:
        name = reader.path.name
        for item in reader.read_frames_and_packets(start_at_zero, writer.supports_interlacing):
            if isinstance(item, VideoFrame):
                stamp = None if is_time_lapse else item.stamp
                yield FrameTask(item, pipeline, item.pixels, stamp, name, time=float(item.time))
            elif item.stream.index in converters:
                yield FrameTask(item)

    def write_task(task: FrameTask) -> None:
        if task.pipeline:
            frame = task.context
            pts = round(frame.time / reader.time_base)
            writer.write(runner.render_view(task), pts, frame.duration, frame.display)
        else:
            pending_packets.append(task.context)
        while pending_packets and writer.is_started:
            packet = pending_packets.popleft()
            output_container.mux(converters[packet.stream.index].convert_packet(packet))

    runner.run_tasks(attach_neighbors(read_tasks()), reader.expected_frame_count, write_task)
    for message in reader.errors:
        runner.record_error(message)
    writer.flush()
    for converter in converters.values() if writer.is_started else ():
        output_container.mux(converter.flush())
