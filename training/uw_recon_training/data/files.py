"""The files of a dataset: listing them, reading them in parallel, and reporting on them."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from uw_recon_ros.errors import InputError
from uw_recon_ros.recordings.image.bit_depth import detect_bit_depth
from uw_recon_ros.recordings.image.directory_scan import scan_directory
from uw_recon_ros.recordings.image.io import ImageFile, read_image_file

log = logging.getLogger("uw_recon_ros.dataset")
SourceT = TypeVar("SourceT")
ResultT = TypeVar("ResultT")
MAX_REPORTED_ERRORS = 20


class DatasetFiles:
    """The files below `root`, listed as `uw-recon process` does, and which of them are used."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"dataset path {root} is not a directory")
        scan = scan_directory(root)
        self.root, self.images = root, sorted(scan.images)
        self._skip_reasons = scan.failed | scan.skipped
        self._other_paths = sorted(self._skip_reasons)
        self._unused = {*self.images, *self._other_paths}

    def list_other_files(self, suffixes: Collection[str]) -> list[Path]:
        """Return the files with one of `suffixes` that are neither images nor hidden."""
        return [
            path
            for path in self._other_paths
            if path.suffix.lower() in suffixes and not path.name.startswith(".") and path.is_file()
        ]

    def mark_used(self, paths: Iterable[Path | None]) -> None:
        self._unused.difference_update(paths)

    def mark_skipped(self, paths: Iterable[Path], reason: str) -> None:
        self._skip_reasons |= dict.fromkeys(paths, reason)

    def log_unused(self, default_reason: str) -> None:
        """Log each unused file with its reason. A wholly unused directory is named instead."""
        used = {*self.images, *self._other_paths} - self._unused
        used_directories = {self.root, *(x for path in used for x in path.parents)}
        names_by_reason: dict[str, dict[str, None]] = defaultdict(dict)
        for path in sorted(self._unused):
            reason, entry = self._skip_reasons.get(path, default_reason), path
            while path not in self._skip_reasons and entry.parent not in used_directories:
                entry = entry.parent
            name = f"{entry.relative_to(self.root)}{'' if entry == path else '/'}"
            names_by_reason[reason][name] = None
        for reason, names in names_by_reason.items():
            log_skipped(str(self.root), reason, names)


def log_skipped(dataset_name: str, reason: str, names: Iterable[object]) -> None:
    log.info("%s: skipped (%s): %s", dataset_name, reason, ", ".join(map(str, names)))


def detect_shared_bit_depth(root: Path, paths: Iterable[Path], noun: str = "images") -> int:
    """Return one bit depth for all `paths`, because a dark image's own would be underestimated."""
    bit_depth = detect_bit_depth(paths)
    if bit_depth < 16:
        log.info("%s: 16-bit %s are read as %d-bit data", root, noun, bit_depth)
    return bit_depth


def decode_file(path: Path) -> ImageFile:
    """Decode an image file with the runtime's reader. An InputError names `path`."""
    try:
        image_file = read_image_file(path)
    except InputError as error:
        raise InputError(f"{path} is not a readable image: {error}") from error
    if image_file.page_count > 1:
        log.warning("%s has %d pages; only the first is read", path, image_file.page_count)
    return image_file


def read_text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
        if "\0" in text:  # UTF-16 without a byte order mark can be valid UTF-8
            raise UnicodeError
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it with the UTF-8 encoding") from None
    return text


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the number and the stripped text of each line that is not blank or a `#` comment."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def read_in_parallel(
    sources: Sequence[SourceT], read_source: Callable[[SourceT], ResultT]
) -> list[ResultT]:
    """Return the results in order. Raise one InputError that lists the sources that failed."""
    results, errors = [], []
    # `decode_file` changes the global warning filters temporarily, which is not thread-safe.
    # `catch_warnings` restores them after the threads have finished.
    with warnings.catch_warnings(), ThreadPoolExecutor() as pool:
        futures = [pool.submit(read_source, source) for source in sources]
        for future in tqdm(futures, "reading", leave=False, disable=None):
            try:
                results.append(future.result())
            except (InputError, OSError) as error:
                errors.append(str(error))
    raise_dataset_errors(errors)
    return results


def raise_dataset_errors(errors: list[str]) -> None:
    """Raise one InputError that lists `errors`, unless there are none."""
    if errors:
        lines = ["invalid dataset:", *errors[:MAX_REPORTED_ERRORS]]
        if len(errors) > MAX_REPORTED_ERRORS:
            lines.append(f"and {len(errors) - MAX_REPORTED_ERRORS} more")
        raise InputError("\n  ".join(lines))
