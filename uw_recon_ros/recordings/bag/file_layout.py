"""Identification of the files that belong to a bag."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import yaml

from ...errors import InputError
from ...utils.filesystem import IMAGE_EXTENSIONS

METADATA_FILE, METADATA_ROOT_KEY = "metadata.yaml", "rosbag2_bagfile_information"
# Raised when empty or invalid metadata, as a crash may leave it, is parsed and indexed.
METADATA_ERRORS = (
    *(yaml.YAMLError, RecursionError),
    *(AttributeError, LookupError, TypeError, ValueError),
)
SPLIT_STEM_PATTERNS = (
    re.compile(r"(?P<index>\d+)_(?P<name>.*)_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d"),  # since Lyrical
    # The ROS 1 recorder also inserts the split's start time.
    re.compile(r"(?P<name>.*?)(?:_?\d{4}(?:-\d\d){5})?_(?P<index>\d+)"),
)


def get_ros2_suffix(path: Path) -> str:
    """Return ".mcap" or ".db3", ignoring a final ".zstd", or "" for any other file."""
    suffix = Path(path.name.lower().removesuffix(".zstd")).suffix
    return suffix if suffix in (".mcap", ".db3") else ""


def get_bag_suffix(path: Path) -> str:
    """Return ".bag" for a ROS 1 bag, else the result of `get_ros2_suffix`."""
    return ".bag" if path.name.lower().endswith((".bag", ".bag.active")) else get_ros2_suffix(path)


def sort_naturally(paths: Collection[Path]) -> list[Path]:
    """Return the paths sorted with numbers compared by value: `dive_2` before `dive_10`."""
    return sorted(
        paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(24), str(path))
    )


def glob_bag_files(directory: Path, pattern: str) -> list[Path]:
    """Return the storage files that match `pattern` and are not hidden."""
    files = (path for path in directory.glob(pattern) if get_bag_suffix(path) and path.is_file())
    visible = [path for path in files if "/." not in f"/{path.relative_to(directory).as_posix()}"]
    return sort_naturally(visible)


def find_storage_files(path: Path) -> list[Path]:
    """Return the storage file `path`, or those in the directory `path` or its subdirectories.

    If the directory contains images, only ROS 2 files directly inside it make it a bag.
    """
    if not path.is_dir():
        return [path] if get_bag_suffix(path) else []
    files = glob_bag_files(path, "*")
    if any(map(get_ros2_suffix, files)):
        return files
    if any(file.suffix.lower() in IMAGE_EXTENSIONS for file in path.rglob("*")):
        return []
    return files or glob_bag_files(path, "*/*")


def is_bag(path: Path) -> bool:
    return bool(find_storage_files(path))


def get_base_name(file: Path) -> str:
    """Return the file name without ".zstd" or ".active"."""
    return re.sub(r"\.(zstd|active)$", "", file.name, flags=re.IGNORECASE)


def parse_split_name(file: Path) -> tuple[str, int | None]:
    """Return the name of the file's recording, and its split index if it has one."""
    stem = Path(get_base_name(file)).stem
    for pattern in SPLIT_STEM_PATTERNS:
        if match := pattern.fullmatch(stem):
            return match["name"], int(match["index"])
    return stem, None


def get_recording_key(file: Path) -> tuple[Path, str, bool, str]:
    """Return a value that is equal for all splits of one recording."""
    name, index = parse_split_name(file)
    return file.parent, name, index is None, get_bag_suffix(file)


def read_listed_names(directory: Path) -> set[str]:
    """Return the base names of the files that the directory's metadata.yaml lists."""
    with suppress(OSError, *METADATA_ERRORS):
        metadata = yaml.safe_load((directory / METADATA_FILE).read_bytes())
        paths = metadata.get(METADATA_ROOT_KEY, metadata)["relative_file_paths"]
        return {get_base_name(Path(path)) for path in paths}
    return set()


def list_bag_directory_files(directory: Path, entries: list[Path]) -> list[Path]:
    """Return those `entries` of `directory` that are its one ROS 2 bag, which may be replaced.

    The bag's files are those that metadata.yaml lists or, without it, splits that are named after
    the directory and numbered from 0. Raises InputError if there are other bags, or only unrelated
    entries.
    """
    listed_names = read_listed_names(directory)
    files = [path for path in filter(get_ros2_suffix, entries) if path.is_file()]
    if listed_names:
        files = [path for path in files if get_base_name(path) in listed_names]
    else:
        # A repeated or missing index suggests separate recordings, such as dive_1 and dive_2.
        splits = sort_naturally({path.with_name(get_base_name(path)) for path in files})
        expected_names = [(directory.resolve().name, index) for index in range(len(splits))]
        is_one_format = len(set(map(get_ros2_suffix, files))) == 1
        if not is_one_format or list(map(parse_split_name, splits)) != expected_names:
            files = []
    is_bag_directory = bool(files or listed_names)
    for path in entries:
        if path not in files and (get_bag_suffix(path) or not is_bag_directory):
            reason = f"it contains {path.name}, which is not part of one bag with that name"
            raise InputError(f"cannot write a bag to the directory {directory}: {reason}")
    # SQLite would apply a leftover write-ahead log to the new database.
    names = {f"{file.name}-{suffix}" for file in files for suffix in ("wal", "shm")}
    return files + [path for path in entries if path.name in {METADATA_FILE, *names}]


def group_splits(path: Path, files: list[Path], listed_names: Collection[str]) -> list[list[Path]]:
    """Return the copies of each split: `ros2 bag play` leaves a decompressed copy of a .zstd file.

    `listed_names` are the base names of the files that metadata.yaml lists.
    """
    listed_keys = {get_recording_key(file) for file in files if get_base_name(file) in listed_names}
    splits = defaultdict(list)
    for file in files:
        if not listed_keys or get_recording_key(file) in listed_keys:
            splits[file.with_name(get_base_name(file))].append(file)
    split_indices = {parse_split_name(split)[1] for split in splits}
    recording_keys = set(map(get_recording_key, splits))
    if not listed_keys and (len(recording_keys) > 1 or len(split_indices) < len(splits)):
        raise make_multiple_bags_error(path, files)
    return list(splits.values())


def make_multiple_bags_error(path: Path, files: list[Path]) -> InputError:
    names = dict.fromkeys(file.relative_to(path).parts[0] for file in files)
    return InputError(f"{path} contains multiple bags; specify one of: {', '.join(names)}")
