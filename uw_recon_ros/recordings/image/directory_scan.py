"""Recursive search for image files, with the reason why each other file is not processed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import InputError
from ...utils.filesystem import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS
from ..bag.file_layout import get_bag_suffix, sort_naturally

RAW_EXTENSIONS = (
    ".3fr .arw .cr2 .cr3 .crw .dng .erf .gpr .iiq .mrw .nef .nrw .orf .pef .raf .raw .rw2 .srw"
)
UNSUPPORTED_EXTENSIONS = ".avif .exr .hdr .heic .heif .hif .j2k .jp2 .jxl .mpo .psd .tga"
SIDECAR_EXTENSIONS = (
    ".aae .csv .html .ini .jgw .json .log .md .pdf .pgw .prj .tfw .txt .xml .xmp .yaml .yml"
)
SYSTEM_FILES = {"thumbs.db", "__macosx", "@eadir", "$recycle.bin", "system volume information"}

ReasonCallback = Callable[[Path, str], None]


@dataclass
class DirectoryScan:
    """The entries of a directory tree. `failed` and `skipped` map each path to its reason."""

    images: list[Path] = field(default_factory=list)  # in natural order, directory by directory
    directories: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)  # may contain camera images
    skipped: dict[Path, str] = field(default_factory=dict)  # contain no camera images


def describe_unsupported_format(path: Path) -> str:
    """Return an error message if `path` has an unsupported image format, else ""."""
    suffix = path.suffix.lower()
    if suffix in RAW_EXTENSIONS.split():
        return f"RAW ({suffix[1:].upper()}) is not supported: convert it to 16-bit TIFF first"
    if suffix in UNSUPPORTED_EXTENSIONS.split():
        return f"{suffix[1:].upper()} is not supported: export it as JPEG, PNG or TIFF first"
    return ""


def get_failure_reason(path: Path) -> str:
    """Return why an entry that is neither an image nor skipped cannot be processed."""
    if not path.is_file():
        return "it is a broken link or not a regular file"
    if path.suffix.lower() in VIDEO_EXTENSIONS:
        return "it is a video: process it separately"
    if get_bag_suffix(path):
        return "it is a bag: process it separately"
    return describe_unsupported_format(path) or "its extension is not that of an image format"


def get_skip_reason(path: Path) -> str:
    """Return why `path` can be ignored without an error, or "" if it cannot."""
    if path.name.startswith(".") or path.name.lower() in SYSTEM_FILES:
        return "it is a hidden or system file"
    if path.is_file() and path.suffix.lower() in SIDECAR_EXTENSIONS.split():
        return "it is not an image"
    base_path = path.with_suffix("")
    has_image_suffix = base_path.suffix.lower() in IMAGE_EXTENSIONS
    if path.suffix == ".png" and has_image_suffix and base_path.is_file():
        return f"it is the mask of {base_path.name}"
    return ""


def scan_directory(root: Path) -> DirectoryScan:
    """Classify every entry under `root`, following symbolic links."""
    scan = DirectoryScan()

    def visit_directory(directory: Path, ancestors: set[Path]) -> None:
        scan.directories.append(directory)
        try:
            paths = sort_naturally(sorted(directory.iterdir()))
        except OSError as error:
            scan.failed[directory] = str(error.strerror)
            return
        for path in sorted(paths, key=Path.is_dir):
            if reason := get_skip_reason(path):
                scan.skipped[path] = reason
            elif path.is_dir() and path.resolve() in ancestors:
                scan.skipped[path] = "it links to one of its parent directories"
            elif path.is_dir():
                visit_directory(path, {*ancestors, path.resolve()})
            elif path.suffix.lower() in IMAGE_EXTENSIONS and path.is_file():
                scan.images.append(path)
            else:
                scan.failed[path] = get_failure_reason(path)

    visit_directory(root, {root.resolve()})
    return scan


def find_images(
    directory: Path, on_failure: ReasonCallback, on_skip: ReasonCallback = lambda *_: None
) -> list[Path]:
    """Return the image files under `directory`. Raises InputError if there are none."""
    scan = scan_directory(directory)
    for path, reason in scan.skipped.items():
        on_skip(path, reason)
    for path, reason in scan.failed.items():
        on_failure(path, reason)
    if not scan.images:
        raise InputError(f"{directory} contains no supported image file and no bag")
    return scan.images
