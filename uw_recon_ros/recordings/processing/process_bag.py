"""Processing of a bag, into a copy with the node's output topics or into a video of one camera."""

import logging
from collections.abc import Iterator
from fractions import Fraction

import av

from ...errors import InputError
from ...messages.image_decoding import get_stamp_seconds
from ...messages.outputs import get_stage_topics
from ...pipeline import check_protect_mask_cameras, prepare_settings
from ...pipeline.input_validation import InputValidator
from ...settings import TopicSettings
from ..bag.camera_reader import CameraGroupReader, CameraReader
from ..bag.clock import SteadyClock, estimate_stamp_period
from ..bag.discovery import (
    DISABLED,
    RecordedCamera,
    find_cameras,
    find_mask_topics,
    format_topics,
    group_cameras,
    matches_topic,
)
from ..bag.file_layout import get_bag_suffix
from ..bag.frame_decoder import BagFrame
from ..bag.output_encoder import BagOutputEncoder, select_output_topics
from ..bag.reader import Bag, open_bag
from ..bag.records import Record
from ..bag.writer import check_output_format, create_bag
from ..video.reader import MAX_FRAME_RATE
from ..video.writer import VideoWriter
from .options import OutputLevel
from .photographs import attach_neighbors, detect_time_lapse
from .runner import FrameTask, ProcessingRunner

log = logging.getLogger(__name__)
VIDEO_TIME_BASE = Fraction(1, 90_000)
FALLBACK_FRAME_RATE = Fraction(30)
MAX_SUBSTITUTE_AGE = 1.0  # seconds for which a camera's last frame may replace a missing one


def get_camera_name(camera: RecordedCamera, settings: TopicSettings) -> str:
    """Return the camera's key in `protect_masks`: its topic if that is used, else its namespace."""
    names = (
        name for name in settings.protect_masks_by_camera if matches_topic(name, camera.image_topic)
    )
    return next(names, camera.output_prefix.rstrip("/"))


class BagTaskSource:
    """Converts the records of one camera, or of a stereo pair, to tasks for one pipeline."""

    def __init__(self, runner: ProcessingRunner, bag: Bag, readers: list[CameraReader]) -> None:
        settings = runner.options.settings
        self.readers = readers
        self.clock = SteadyClock(bag, readers[0].camera.image_topic)
        self._group_reader = CameraGroupReader(readers, settings.stereo_tolerance)
        camera_names = [get_camera_name(reader.camera, settings) for reader in readers]
        topic = readers[0].camera.image_topic
        self._is_time_lapse = detect_time_lapse(topic, estimate_stamp_period(bag, topic) / 1e9)
        # Photographs are scaled here, because the pipeline would infer a bit depth for each.
        self._validator, self._bit_depth = InputValidator(), settings.bit_depth
        bit_depth = 16 if self._is_time_lapse else settings.bit_depth
        self._pipeline = runner.create_pipeline(group=camera_names, bit_depth=bit_depth)
        self._latest_frames: dict[int, BagFrame] = {}

    def read_record(self, record: Record) -> Iterator[FrameTask]:
        for frames in self._group_reader.read_record(record):
            yield from self._create_tasks(frames)

    def flush(self) -> Iterator[FrameTask]:
        for frames in self._group_reader.flush():
            yield from self._create_tasks(frames)

    def _create_tasks(self, frames: dict[int, BagFrame]) -> list[FrameTask]:
        """Return a task for each of `frames`, which are keyed by camera index.

        The node skips a frame whose stereo counterpart is missing. Here it is restored together
        with a substitute frame, which keeps the color correction stable.
        """
        self._latest_frames |= frames
        first_index, first_frame = next(iter(frames.items()))
        stamp = get_stamp_seconds(first_frame.header)
        time = self.clock.advance_to_frame(first_frame.receive_time) / 1e9
        tasks = []
        for camera_index, reader in enumerate(self.readers):
            frame = self._latest_frames.get(camera_index, first_frame)
            if abs(get_stamp_seconds(frame.header) - stamp) > MAX_SUBSTITUTE_AGE:
                frame = first_frame
            task = FrameTask((reader.camera, frame), self._pipeline, frame.pixels, stamp)
            task.stream_name, task.mask, task.time = reader.camera.image_topic, frame.mask, time
            tasks.append(task)
        if self._is_time_lapse:
            images = [task.pixels for task in tasks]
            images, _ = self._validator.validate_frames(images, stamp, self._bit_depth)
            for task, image in zip(tasks, images, strict=True):
                task.pixels, task.stamp = image, None
        tasks[first_index].camera_index = first_index
        tasks[first_index].other_cameras = (*tasks[:first_index], *tasks[first_index + 1 :])
        return [tasks[camera_index] for camera_index in frames]


def create_task_sources(
    runner: ProcessingRunner, bag: Bag, cameras: list[RecordedCamera]
) -> list[BagTaskSource]:
    settings, bag_options = runner.options.settings, runner.options.bag
    camera_names = [get_camera_name(camera, settings) for camera in cameras]
    check_protect_mask_cameras(camera_names, settings)
    prepare_settings(settings, camera_names)  # report an unreadable mask before building engines
    mask_topics = find_mask_topics(bag, cameras, bag_options.external_mask)
    for camera, topic in mask_topics.items():
        log.info("external masks: %s, for %s", topic, camera.image_topic)
    stereo_arguments = bag_options.stereo
    if not stereo_arguments and runner.backend_manager.bundle.is_image_to_image:
        stereo_arguments = (DISABLED,)

    def create_reader(camera: RecordedCamera) -> CameraReader:
        return CameraReader(bag, camera, mask_topics.get(camera), runner.record_error, log.warning)

    groups = group_cameras(bag, cameras, stereo_arguments, settings.stereo_tolerance, log.info)
    return [BagTaskSource(runner, bag, list(map(create_reader, group))) for group in groups]


def read_tasks(
    runner: ProcessingRunner, bag: Bag, sources: list[BagTaskSource], forward_records: bool
) -> Iterator[FrameTask]:
    """Yield a task for each frame and, with `forward_records`, for each record of the bag."""
    readers = [reader for source in sources for reader in source.readers]
    topics = {topic for reader in readers for topic in reader.topics}
    for record in bag.read_messages(None if forward_records else topics):
        if forward_records:
            yield FrameTask(record)
        if record.channel.topic in topics:
            for source in sources:
                yield from source.read_record(record)
    for source in sources:
        yield from source.flush()
    for reader in readers:
        if unmatched_count := reader.mask_count - reader.matched_mask_count:
            report = log.warning if reader.matched_mask_count else runner.record_error
            report(f"{reader.mask_topic}: {unmatched_count} masks match no nearby frame's stamp")


def process_bag(runner: ProcessingRunner) -> None:
    with open_bag(runner.options.input_path) as bag:
        cameras = find_cameras(bag, runner.options.topics, log.info)
        write_output = write_video_output if runner.options.has_video_output else write_bag_output
        write_output(runner, bag, cameras)
        for message in bag.errors:
            runner.record_error(message)


def create_output_encoder(
    runner: ProcessingRunner, bag: Bag, reader: CameraReader
) -> BagOutputEncoder:
    camera, settings, outputs = reader.camera, runner.options.settings, runner.options.bag.outputs
    prefix, topics = camera.output_prefix, select_output_topics(outputs, camera.is_compressed)
    if existing := [prefix + topic for topic in topics if prefix + topic in bag.channels]:
        advice = "select other topics with --outputs, or write a video"
        raise InputError(f"{bag.path} already contains {format_topics(existing)}: {advice}")
    limit_size = not outputs and settings.jpeg_quality == TopicSettings.jpeg_quality
    encoding = bag.channels[camera.image_topic].encoding
    return BagOutputEncoder(prefix, topics, encoding, settings, limit_size, reader.warn_once)


def get_output_level(topics: list[str], preview_view: str) -> OutputLevel:
    stage_topics = get_stage_topics(preview_view)
    if stage_topics.inpainting & set(topics):
        return OutputLevel.INPAINTED
    return OutputLevel.MASK if stage_topics.occlusion & set(topics) else OutputLevel.RESTORED


def write_bag_output(runner: ProcessingRunner, bag: Bag, cameras: list[RecordedCamera]) -> None:
    options = runner.options
    check_output_format(bag, options.output_path)
    if options.side_by_side:
        raise InputError("--side-by-side requires an image or video output, not a bag")
    sources = create_task_sources(runner, bag, cameras)
    encoders = {
        reader.camera: create_output_encoder(runner, bag, reader)
        for source in sources
        for reader in source.readers
    }
    output_topics = select_output_topics(options.bag.outputs, cameras[0].is_compressed)
    runner.output_level = get_output_level(output_topics, options.settings.preview_view)
    compress = bag.is_compressed or all(camera.is_compressed for camera in cameras)
    frame_count = bag.count_messages(*(camera.image_topic for camera in cameras))
    with (
        runner.stage_output(is_bag_directory=not get_bag_suffix(options.output_path)) as path,
        create_bag(path, bag, compress, runner.record_error) as writer,
    ):

        def write_task(task: FrameTask) -> None:
            if not task.pipeline:
                writer.write_record(task.context)
                return
            assert task.restored
            camera, frame = task.context
            result = task.result if runner.output_level > OutputLevel.RESTORED else None
            for record in encoders[camera].encode_outputs(frame, task.restored.image, result):
                writer.write_record(record)

        tasks = read_tasks(runner, bag, sources, forward_records=True)
        runner.run_tasks(attach_neighbors(tasks), frame_count, write_task)
    for camera, encoder in encoders.items():
        if encoder.min_quality_used < options.settings.jpeg_quality:
            log.info(
                "%s: JPEG quality was lowered to %d to keep the bag within three times its size; "
                "--jpeg-quality sets a fixed quality",
                camera.image_topic,
                encoder.min_quality_used,
            )


def write_video_output(runner: ProcessingRunner, bag: Bag, cameras: list[RecordedCamera]) -> None:
    """Write the frames at their receive times, because header stamps may be zero or jump."""
    topics = [camera.image_topic for camera in cameras]
    if len(topics) > 1:
        raise InputError(f"a video needs one camera: set --topic to one of {format_topics(topics)}")
    if runner.options.bag.outputs:
        raise InputError("--outputs requires a bag output; for a video, use --view")
    (source,) = create_task_sources(runner, bag, cameras)
    message_rate = Fraction(10**9, source.clock.period)
    frame_rate = message_rate if message_rate < MAX_FRAME_RATE else FALLBACK_FRAME_RATE
    with runner.stage_output() as path, av.open(str(path.absolute()), "w") as container:
        writer = VideoWriter(container, VIDEO_TIME_BASE, frame_rate)

        def write_task(task: FrameTask) -> None:
            writer.write(runner.render_view(task), round((task.time or 0) / VIDEO_TIME_BASE))

        tasks = read_tasks(runner, bag, [source], forward_records=False)
        runner.run_tasks(attach_neighbors(tasks), bag.count_messages(*topics), write_task)
        writer.flush()
    if source.clock.jump_count:
        log.warning("clock jumps in the bag, removed from the video: %d", source.clock.jump_count)
