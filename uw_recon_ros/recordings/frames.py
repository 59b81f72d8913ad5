"""Reading of the unprocessed frames of any recording that `uw-recon process` accepts.

Each format's libraries are imported on first use, so JPEG and PNG need only OpenCV and Pillow.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..messages.image_decoding import get_stamp_seconds
from ..utils.image_ops import to_bgr, to_uint8
from .image.bit_depth import convert_to_bgr8, detect_bit_depth
from .image.directory_scan import find_images
from .image.io import read_image_file
from .recording_type import RecordingType, detect_recording_type

log = logging.getLogger(__name__)


class CameraFrame(NamedTuple):
    camera: str  # a bag's topic, a video's path, or an image file's directory
    stamp: float | None  # seconds, as recorded, so not always monotonic; None for image files
    pixels: np.ndarray  # upright 8-bit BGR


def recorded_frames(path: Path) -> Iterator[CameraFrame]:
    """Yield the frames in recording order, with a bag's cameras interleaved.

    Unreadable data is logged and skipped. Raises InputError if `path` is not a recording.
    """
    for camera, stamp, pixels in _READERS[detect_recording_type(path)](path):
        yield CameraFrame(camera, stamp, np.ascontiguousarray(to_bgr(to_uint8(pixels))))


def read_image(path: Path) -> np.ndarray:
    """Return one image file as `recorded_frames` would. Raises InputError if it is unreadable."""
    return convert_to_bgr8(read_image_file(path).pixels, detect_bit_depth([path]))


def _read_video(path: Path) -> Iterator[CameraFrame]:
    from .video.reader import VideoReader, open_video

    with open_video(path) as container:
        reader = VideoReader(path, container)
        for frame in reader.read_frames(keep_interlacing=False):
            yield CameraFrame(str(path), frame.stamp, frame.pixels)
    for error in reader.errors:
        log.warning("%s", error)


def _read_images(path: Path) -> Iterator[CameraFrame]:
    def log_failure(file: Path, reason: object) -> None:
        log.warning("cannot process %s: %s", file, reason)

    image_paths = find_images(path, log_failure) if path.is_dir() else [path]
    bit_depth = detect_bit_depth(image_paths)
    for image_path in image_paths:
        try:
            pixels = read_image_file(image_path).pixels
        except (InputError, OSError) as error:
            log_failure(image_path, error)
        else:
            yield CameraFrame(str(image_path.parent), None, convert_to_bgr8(pixels, bit_depth))


def _read_bag(path: Path) -> Iterator[CameraFrame]:
    from ..pipeline.input_validation import InputValidator
    from .bag.camera_reader import CameraReader, PendingFrame
    from .bag.discovery import find_cameras
    from .bag.reader import open_bag

    # One validator per topic, because each tracks the bit depth of its camera.
    validators: dict[str, InputValidator] = defaultdict(InputValidator)

    def convert_frames(topic: str, frames: list[PendingFrame]) -> Iterator[CameraFrame]:
        for frame, _ in frames:
            stamp = get_stamp_seconds(frame.header)
            (pixels,), _ = validators[topic].validate_frames([frame.pixels], stamp, bit_depth=0)
            yield CameraFrame(topic, stamp, pixels)

    with open_bag(path) as bag:
        readers = {
            camera.image_topic: CameraReader(bag, camera, None, log.warning, log.warning)
            for camera in find_cameras(bag, (), log.info)
        }
        for record in bag.read_messages(set(readers)):
            topic = record.channel.topic
            yield from convert_frames(topic, readers[topic].read_record(record))
        for topic, reader in readers.items():
            yield from convert_frames(topic, reader.flush())
        for error in bag.errors:
            log.warning("%s", error)


# Each reader yields upright, full-scale frames, which may be grayscale or uint16.
_READERS = {
    RecordingType.BAG: _read_bag,
    RecordingType.IMAGES: _read_images,
    RecordingType.VIDEO: _read_video,
}
