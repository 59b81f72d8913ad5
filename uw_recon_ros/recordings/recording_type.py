"""Classification of an input path as a bag, image files or a video."""

from enum import Enum, auto
from pathlib import Path

from ..errors import InputError
from ..utils.filesystem import IMAGE_EXTENSIONS
from .bag.file_layout import METADATA_FILE, is_bag
from .image.directory_scan import describe_unsupported_format, scan_directory


class RecordingType(Enum):
    BAG = auto()
    IMAGES = auto()
    VIDEO = auto()


def detect_recording_type(path: Path, prefer_bag: bool = False) -> RecordingType:
    """Return the type of the recording at `path`.

    A directory with both images and bag files is a bag only if it has a metadata.yaml or
    `prefer_bag` is set: an image survey may include a log, and a bag directory a snapshot.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if is_bag(path):
        lacks_metadata = path.is_dir() and not (path / METADATA_FILE).exists()
        is_survey = lacks_metadata and not prefer_bag and scan_directory(path).images
        return RecordingType.IMAGES if is_survey else RecordingType.BAG
    if path.is_dir() or path.suffix.lower() in IMAGE_EXTENSIONS:
        return RecordingType.IMAGES
    if reason := describe_unsupported_format(path):
        raise InputError(f"{path}: {reason}")
    return RecordingType.VIDEO
