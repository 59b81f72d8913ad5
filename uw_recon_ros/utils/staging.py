"""Temporary directories that are locked while in use, so that those of dead processes are known."""

import fcntl
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

STAGING_PREFIX = ".partial-uw-recon-"
CONTENT_NAME, LOCK_NAME = "content", "lock"
MAX_SETUP_DURATION = 60  # seconds between creating a staging directory and locking it


def acquire_lock(directory: Path) -> BinaryIO:
    """Create `directory` and return its locked file. Raises BlockingIOError if it is in use."""
    while True:  # repeated if the previous owner removes the directory in the meantime
        with suppress(FileExistsError):
            directory.mkdir()
        with suppress(FileNotFoundError), (directory / LOCK_NAME).open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(file.fileno()), os.stat(file.name)):
                return open(os.dup(file.fileno()), "ab")


@contextmanager
def create_staging_directory(parent: Path, key: str | None = None) -> Iterator[Path]:
    """Yield an empty hidden directory under `parent`, and remove it afterwards.

    Raises BlockingIOError while a directory with the same `parent` and `key` is in use.
    """
    name = secrets.token_bytes() if key is None else os.fsencode(key)
    directory = parent / (STAGING_PREFIX + hashlib.sha256(name).hexdigest()[:16])
    with lock_directory(directory):
        (directory / CONTENT_NAME).mkdir()
        yield directory / CONTENT_NAME


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold the lock of a staging directory, which is emptied before and removed after the block."""
    lock_file = acquire_lock(directory)
    try:
        shutil.rmtree(directory / CONTENT_NAME, ignore_errors=True)
        yield
    finally:
        shutil.rmtree(directory / CONTENT_NAME, ignore_errors=True)
        with lock_file:
            (directory / LOCK_NAME).unlink(missing_ok=True)
        with suppress(OSError):  # the next owner may have locked it already
            directory.rmdir()


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the staging directories under `parent` whose process was killed."""
    for directory in parent.glob(STAGING_PREFIX + "[0-9a-f]" * 16):
        with suppress(OSError):  # it is in use, or belongs to another user
            is_old = time.time() - directory.stat().st_mtime > MAX_SETUP_DURATION
            if not directory.is_symlink() and (is_old or (directory / CONTENT_NAME).exists()):
                with lock_directory(directory):
                    pass
