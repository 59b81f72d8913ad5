"""Validation, locking and atomic replacement of outputs, so that no other file is lost."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from ...errors import InputError
from ...utils.filesystem import commit_file, expand_user_path, sync_file
from ...utils.staging import STAGING_PREFIX, create_staging_directory, remove_abandoned_directories
from ..bag.file_layout import METADATA_FILE, list_bag_directory_files
from ..image.directory_scan import scan_directory
from .options import ProcessingOptions


def get_file_id(path: Path) -> tuple[int, int] | None:
    """Return a value that is equal for all links to one file, or None if there is no file."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def resolve_parent(path: Path) -> Path:
    """Return the directory entry that a rename to `path` replaces. It may itself be a link."""
    return Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))


def list_inputs(options: ProcessingOptions) -> Iterator[Path]:
    """Yield every file and directory that the run may read."""
    settings = options.settings
    yield Path(f"{options.input_path}-wal")  # SQLite's write-ahead log
    masks = filter(None, (settings.protect_mask, *settings.protect_masks_by_camera.values()))
    yield from (expand_user_path(mask, "protect_mask") for mask in masks)
    models = [expand_user_path(settings.models, "models")] if settings.models else []
    for root in (options.input_path, *models):
        yield root
        if root.is_dir():
            scan = scan_directory(root)
            yield from (*scan.directories, *scan.images, *scan.failed)
            yield from filter(Path.is_file, scan.skipped)


class OutputGuard:
    """Checks the output paths of one run, and holds their locks until `exit_stack` closes."""

    def __init__(self, options: ProcessingOptions, exit_stack: ExitStack) -> None:
        self._overwrite, self._exit_stack = options.overwrite, exit_stack
        self._inputs = {get_file_id(path): path for path in list_inputs(options)}
        self._inputs.pop(None, None)
        self._files: set[Path] = set()
        self._directories: set[Path] = set()

    def check_no_overlap(self, path: Path) -> None:
        """Raise InputError if `path` is an input or is inside one, through any link."""
        real_path = resolve_parent(path)
        for candidate in (real_path, *real_path.parents):
            if input_path := self._inputs.get(get_file_id(candidate)):
                raise InputError(f"the output {path} overlaps the input {input_path}")

    def register_file(self, path: Path) -> None:
        """Raise InputError unless the run may write the file `path`, and writes it only once."""
        self.check_no_overlap(path)
        real_path = resolve_parent(path)
        if real_path in self._directories or self._files & {real_path, *real_path.parents}:
            raise InputError(f"{path} conflicts with another output of this run")
        if real_path.exists() and not real_path.is_file():
            raise InputError(f"cannot write the file {path}: it is a directory or a device")
        if os.path.lexists(real_path):
            self._check_overwrite(path)
        self._files.add(real_path)
        self._directories.update(real_path.parents)

    def reserve_file(self, path: Path) -> Path:
        """Register and lock the file `path`, and return the path at which to stage it."""
        self.register_file(path)
        return self._lock_output(path, path.parent, path.name) / path.name

    def reserve_directory(self, path: Path) -> Path:
        """Create and lock the directory `path`, and return a staging directory inside it."""
        if not path.exists():
            self._exit_stack.callback(remove_if_empty, path)
        return self._lock_output(path, path, "")

    def reserve_bag_directory(self, path: Path) -> Path:
        """Check and lock the output of a bag directory, and return the path to stage it at."""
        if not path.is_dir():
            return self.reserve_file(path)
        self._list_replaced_files(path)
        return self.reserve_directory(path) / path.resolve().name

    def commit_output(self, staged_path: Path, path: Path) -> None:
        """Move a staged file or bag directory to `path`."""
        if not staged_path.is_dir():
            commit_file(staged_path, path, self._overwrite)
            return
        if not path.is_dir():
            if os.path.lexists(path):
                self._check_overwrite(path)
                path.unlink()
            path.mkdir()
        # Listed again, because the directory may have changed. Deleting comes last, for a crash.
        replaced_files = self._list_replaced_files(path)
        staged_files = sorted(staged_path.iterdir(), key=lambda file: file.name == METADATA_FILE)
        for file in staged_files:
            commit_file(file, path / file.name, self._overwrite)
        for file in set(replaced_files).difference(path / file.name for file in staged_files):
            file.unlink()

    def _list_replaced_files(self, directory: Path) -> list[Path]:
        """Return the files of the bag in `directory`. Raises InputError if they must be kept."""
        self.check_no_overlap(directory)
        entries = [path for path in directory.iterdir() if not path.name.startswith(STAGING_PREFIX)]
        for path in filter(Path.is_file, entries):
            self.check_no_overlap(path)
        files = list_bag_directory_files(directory, sorted(entries))
        if files:  # last, so that --overwrite is suggested only if it would work
            self._check_overwrite(directory)
        return files

    def _check_overwrite(self, path: Path) -> None:
        if not self._overwrite:
            raise InputError(f"{path} exists: choose another name, or pass --overwrite")

    def _lock_output(self, path: Path, directory: Path, key: str) -> Path:
        directory.mkdir(parents=True, exist_ok=True)
        remove_abandoned_directories(directory)
        try:
            return self._exit_stack.enter_context(create_staging_directory(directory, key))
        except BlockingIOError as error:
            raise InputError(f"another run is writing {path}") from error


def remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def save_partial_output(staged_path: Path, path: Path) -> Path:
    """Move `staged_path` to the first unused of NAME.partial.EXT, NAME.partial1.EXT and so on."""
    path = path.resolve() if path.is_dir() else path
    names = (f"{path.stem}.partial{index or ''}{path.suffix}" for index in count())
    partial_path = next(path for path in map(path.with_name, names) if not os.path.lexists(path))
    for file in staged_path.iterdir() if staged_path.is_dir() else [staged_path]:
        sync_file(file)
    return Path(shutil.move(staged_path, partial_path))
