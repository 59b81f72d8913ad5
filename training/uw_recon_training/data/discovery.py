"""Discovery of images and their targets in directory layouts, and of unlabeled recordings."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from uw_recon_ros.errors import InputError
from uw_recon_ros.recordings.recording_type import RecordingType, detect_recording_type
from uw_recon_ros.utils.filesystem import VIDEO_EXTENSIONS
from uw_recon_ros.utils.formatting import format_count

from .files import DatasetFiles, detect_shared_bit_depth, log, raise_dataset_errors
from .samples import DatasetSample
from .splits import get_declared_part, split_path_text, split_samples

Layout = tuple[str, str]  # lowercase names of an image directory and its sibling target directory
REFERENCE_DIRECTORIES = (
    ("input", "target"),
    ("input", "gt"),  # LSUI
    ("raw-890", "reference-890"),  # UIEB
    ("raw", "reference"),  # UIEB
    ("traina", "trainb"),  # EUVP and UGAN
)
MASK_DIRECTORIES = (
    ("images", "masks"),
    ("images", "labels"),
    ("images", "annotations"),
    ("image", "mask"),
    ("jpegimages", "segmentationclass"),  # Pascal VOC and CVAT
)
PSEUDO_LABEL_DIRECTORIES = (("images", "labels"),)
TARGET_SUFFIX = re.compile(
    r"([_.-](mask|label|seg|gt)|\.(jpe?g|png|tiff?|bmp|webp))$", re.IGNORECASE
)
UNUSED_REASON = "it is outside the dataset's image and target directories"


class Pairing(NamedTuple):
    samples: list[DatasetSample]
    unpaired_images: dict[Path, str]  # the error message of each
    unpaired_targets: dict[Path, str]


def find_directory_pairs(files: DatasetFiles, layouts: Sequence[Layout]) -> list[tuple[Path, Path]]:
    """Return the outermost (image directory, target directory) pairs that match a layout."""
    subdirectories = defaultdict(list)
    for directory in sorted({x for path in files.images for x in path.parents} - {files.root}):
        subdirectories[directory.parent].append(directory)

    def visit_directory(directory: Path) -> list[tuple[Path, Path]]:
        children = {path.name.lower(): path for path in subdirectories[directory]}
        for image_name, target_name in layouts:
            if image_name in children and target_name in children:
                return [(children[image_name], children[target_name])]
        # EUVP's "Unpaired" also has trainA and trainB, but their images do not correspond.
        others = (x for x in subdirectories[directory] if x.name.lower() != "unpaired")
        return [pair for child in others for pair in visit_directory(child)]

    return visit_directory(files.root)


def list_images_below(files: DatasetFiles, directory: Path) -> list[Path]:
    prefix = directory.parts
    return [path for path in files.images if path.parts[: len(prefix)] == prefix]


def match_targets(
    images: Sequence[Path], image_directory: Path, targets: Iterable[Path], target_directory: Path
) -> dict[Path, Path]:
    """Return the target of each image that has one.

    The relative paths must be equal, but for the extension, a TARGET_SUFFIX such as `_mask`, and
    a directory such as `train/` that only one side has.
    """
    # Each rule maps the components of a relative path to a key; the strictest rule is first.
    rules: list[Callable[[tuple[str, ...]], tuple[str, ...]]] = [
        lambda components: components,
        lambda components: (*components[:-1], Path(components[-1]).stem),
        lambda components: (
            *(x for x in components[:-1] if not get_declared_part([x])),
            TARGET_SUFFIX.sub("", Path(components[-1]).stem),
        ),
    ]
    image_names = {x: split_path_text(str(x.relative_to(image_directory))) for x in images}
    target_names = {x: split_path_text(str(x.relative_to(target_directory))) for x in targets}
    matches: dict[Path, Path] = {}
    errors = []
    for get_key in rules:
        targets_by_key, matched_targets = defaultdict(list), set(matches.values())
        for path, name in target_names.items():
            if path not in matched_targets:
                targets_by_key[get_key(name)].append(path)
        keys = {path: get_key(name) for path, name in image_names.items() if path not in matches}
        image_counts = Counter(keys.values())
        for path, key in keys.items():
            if not (candidates := targets_by_key[key]):
                continue
            matches[path] = candidates[0]
            if len(candidates) > 1:
                errors.append(f"{path} matches both {candidates[0]} and {candidates[1]}")
            elif image_counts[key] > 1:
                errors.append(f"{candidates[0]} matches several images, such as {path}")
    raise_dataset_errors(errors)
    return matches


def get_path_part(files: DatasetFiles, path: Path) -> str:
    return get_declared_part(path.parent.relative_to(files.root).parts)


def pair_images(files: DatasetFiles, layouts: Sequence[Layout]) -> Pairing:
    pairing = Pairing([], {}, {})
    for image_directory, target_directory in find_directory_pairs(files, layouts):
        images, targets = (list_images_below(files, x) for x in (image_directory, target_directory))
        matches = match_targets(images, image_directory, targets, target_directory)
        for path in sorted(images, key=lambda path: path.with_suffix("")):
            if target := matches.get(path):
                part = get_path_part(files, path) or get_path_part(files, target)
                pairing.samples.append(DatasetSample(path, target, image_directory, part))
            else:
                pairing.unpaired_images[path] = f"no matching file in {target_directory}"
        # A subdirectory without any match has other content, like SUIM's per-class masks.
        matched_targets = set(matches.values())
        matched_directories = {target_directory, *(path.parent for path in matched_targets)}
        for path in targets:
            if path not in matched_targets and (path.parent in matched_directories or not matches):
                pairing.unpaired_targets[path] = f"no matching file in {image_directory}"
    for path, message in (pairing.unpaired_images | pairing.unpaired_targets).items():
        files.mark_skipped([path], f"it has {message}")
    return pairing


def raise_unpaired_errors(unpaired: dict[Path, str]) -> None:
    raise_dataset_errors([f"{path} has {message}" for path, message in unpaired.items()])


def describe_layouts(layouts: Sequence[Layout]) -> str:
    return ", ".join(f"{images}/ with {targets}/" for images, targets in layouts)


def finish_discovery(
    files: DatasetFiles, samples: Sequence[DatasetSample], unused_reason: str = UNUSED_REASON
) -> list[DatasetSample]:
    """Log the files that `samples` do not use, and return `samples` with their bit depth."""
    for sample in samples:
        files.mark_used([sample.image_path, sample.target_path, sample.bubbles_path])
        files.mark_used(sample.previous_frame_paths)
    files.log_unused(unused_reason)
    bit_depth = detect_shared_bit_depth(files.root, (x.image_path for x in samples))
    return [replace(sample, bit_depth=bit_depth) for sample in samples]


def find_all_pairs(
    roots: Sequence[str], layouts: Sequence[Layout], allow_unpaired: bool = False
) -> list[DatasetSample]:
    """Return each image with its target. Without `allow_unpaired`, an unpaired file is an error."""
    all_samples = []
    for root in map(Path, roots):
        files = DatasetFiles(root)
        samples, unpaired_images, unpaired_targets = pair_images(files, layouts)
        samples = finish_discovery(files, attach_previous_frames(files, samples))
        if not (samples or unpaired_images):
            raise InputError(
                f"dataset {root} has an unknown layout; "
                f"expected image files in one of: {describe_layouts(layouts)}"
            )
        if not (allow_unpaired and samples):
            raise_unpaired_errors(unpaired_images | unpaired_targets)
        log.info("%s: %s", root, format_count(len(samples), "image pair"))
        targets = (x.target_path for x in samples if x.target_path)
        bit_depth = detect_shared_bit_depth(root, targets, "target images")
        all_samples += [replace(sample, target_bit_depth=bit_depth) for sample in samples]
    return all_samples


def attach_previous_frames(
    files: DatasetFiles, samples: list[DatasetSample]
) -> list[DatasetSample]:
    """Return `samples` with the images in `earlier/STEM/`, beside their image directory."""
    images_by_directory = defaultdict(list)
    for path in files.images:
        images_by_directory[path.parent].append(path)

    def list_previous_frames(sample: DatasetSample) -> tuple[Path, ...]:
        assert sample.image_directory is not None
        name = sample.image_path.relative_to(sample.image_directory).with_suffix("")
        return tuple(images_by_directory[sample.image_directory.parent / "earlier" / name])

    return [replace(x, previous_frame_paths=list_previous_frames(x)) for x in samples]


def find_pairs(
    roots: Sequence[str], layouts: Sequence[Layout], split: str, part: str
) -> list[DatasetSample]:
    """Return the samples of one part: "train", "val" or "test"."""
    samples = find_all_pairs(roots, layouts, allow_unpaired=bool(split))
    return split_samples(roots, samples, split, [part])[part]


def find_recordings(roots: Sequence[str], with_videos: bool = True) -> list[DatasetSample]:
    """Return the images and videos below `roots`. A root may also be a file or a bag."""
    all_samples = []
    for root in map(Path, roots):
        if with_videos and (detect_recording_type(root) is RecordingType.BAG or root.is_file()):
            all_samples.append(DatasetSample(root))
            continue
        files = DatasetFiles(root)
        videos = files.list_other_files(VIDEO_EXTENSIONS if with_videos else ())
        paths = sorted(files.images + videos)
        samples = [DatasetSample(x, declared_part=get_path_part(files, x)) for x in paths]
        all_samples += finish_discovery(files, samples)
        if not samples:
            raise InputError(f"no images{' or videos' * with_videos} found in {root}")
        counts = format_count(len(files.images), "image"), format_count(len(videos), "video")
        log.info("%s: %s, %s", root, *counts)
    return all_samples
