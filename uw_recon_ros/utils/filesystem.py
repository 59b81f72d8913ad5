"""File extensions, user paths, and atomic writes that a crash or a full disk cannot truncate."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from ..errors import InputError
from .staging import create_staging_directory, remove_abandoned_directories

IMAGE_FORMATS = {  # extension: Pillow's format name
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **dict.fromkeys((".ppm", ".pgm", ".pnm"), "PPM"),
    ".png": "PNG",
    ".bmp": "BMP",
    ".webp": "WEBP",
}
IMAGE_EXTENSIONS = set(IMAGE_FORMATS)
VIDEO_EXTENSIONS = {".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v", ".mts", ".ts"}


def sync_file(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def commit_file(staged_path: Path, path: Path, overwrite: bool) -> None:
    """Rename a complete file to `path`. Without `overwrite`, raise InputError if that exists."""
    sync_file(staged_path)
    if not overwrite:
        try:
            path.touch(exist_ok=False)  # os.link would be one step, but FAT has no hard links
        except FileExistsError as error:
            raise InputError(f"{path} was created during the run, and is not replaced") from error
    staged_path.replace(path)


# Once for each directory, because a scan for each of its files would take quadratic time.
remove_abandoned_directories_once = lru_cache(remove_abandoned_directories)


@contextmanager
def stage_output_path(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path on the same file system, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_directories_once(path.parent)
    with create_staging_directory(path.parent) as directory:
        yield directory / path.name
        commit_file(directory / path.name, path, overwrite)


def write_atomic(path: Path, data: bytes, overwrite: bool = True) -> None:
    with stage_output_path(path, overwrite) as temporary_path:
        temporary_path.write_bytes(data)


def expand_user_path(text: str | os.PathLike[str], setting: str) -> Path:
    """Return `text` as a path with `~` expanded. An InputError names `setting`."""
    try:
        path = Path(text).expanduser()
        if b"\0" in os.fsencode(path):
            raise ValueError("it contains a null character")
    except (RuntimeError, ValueError) as error:  # `~masks/a.png` names an unknown user
        raise InputError(f"{setting} {os.fspath(text)!r} is not a valid path: {error}") from error
    return path
