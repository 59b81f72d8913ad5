"""The split of a dataset into "train", "val" and "test" parts."""

import os
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from uw_recon_ros.errors import InputError

from .files import log, log_skipped, raise_dataset_errors, read_lines
from .samples import DatasetSample

SPLIT_DIRECTORY = Path(__file__).parents[1] / "splits"
PART_PATTERNS = {"train": "train(ing)?", "val": "val(id(ation)?)?", "test": "test(ing)?"}
YEAR_PATTERN = r"(20\d\d)?"  # as in COCO's train2017; `test1` is more likely a recording's name

Parts = dict[str, list[DatasetSample]]


def get_declared_part(names: Iterable[str]) -> str:
    """Return the part that the first directory name such as `valid` or `train2017` denotes."""
    for name in names:
        for part, pattern in PART_PATTERNS.items():
            if re.fullmatch(pattern + YEAR_PATTERN, name.lower()):
                return part
    return ""


def split_path_text(text: str) -> tuple[str, ...]:
    """Return the components of a path that was written on any operating system."""
    components = re.split(r"[\\/]", unicodedata.normalize("NFC", text))
    return tuple(x for x in components if x not in ("", ".", "..")) or ("",)


def get_split_path(split: str, part: str) -> Path:
    """Return the path SPLIT-PART.txt, or if that does not exist, the built-in list of that name."""
    path = Path(f"{split}-{part}.txt")
    return path if path.is_file() else SPLIT_DIRECTORY / path


def read_split(split: str, part: str) -> list[str]:
    path = get_split_path(split, part)
    if not path.is_file():
        raise InputError(f"split list {split}-{part}.txt does not exist")
    return [line.strip('"') for _, line in read_lines(path)]


def split_samples(
    roots: Sequence[str], samples: Sequence[DatasetSample], split: str, parts: Sequence[str]
) -> Parts:
    """Return and log the samples of each of `parts`. Raises InputError if one is empty."""
    dataset_name = ", ".join(roots)
    if split:
        samples_by_part = split_by_lists(samples, split, parts)
        method = f"listed in {split}-*.txt"
        listed = {x.image_path for part in samples_by_part.values() for x in part}
        if unlisted := [x.image_path.name for x in samples if x.image_path not in listed]:
            log_skipped(dataset_name, f"it is not {method}", unlisted)
    else:
        samples_by_part, method = split_by_layout(samples, parts)
    counts = ", ".join(f"{part} {len(x):,}" for part, x in samples_by_part.items())
    log.info("%s: split: %s (%s)", dataset_name, counts, method)
    for part in parts:
        if not samples_by_part.get(part):
            raise InputError(
                f"dataset {dataset_name} has too few images: its {part} set is empty "
                f"({counts}; {method})"
            )
    if "train" in parts and "val" in parts:
        training, held_out = ({x.image_path for x in samples_by_part[p]} for p in ("train", "val"))
        if overlap := sorted(map(str, training & held_out)):
            log.warning("in both the train and the val set: %s", ", ".join(overlap))
    return samples_by_part


def split_by_lists(samples: Sequence[DatasetSample], split: str, parts: Sequence[str]) -> Parts:
    """Return the samples in each list that exists. Each entry for `parts` must match a sample.

    An entry is the end of an image's path, with or without the extension.
    """
    indices_by_entry = defaultdict(set)
    for index, sample in enumerate(samples):
        path = sample.image_path.absolute()
        for components in (split_path_text(str(x)) for x in (path, path.with_suffix(""))):
            for start in range(len(components)):
                indices_by_entry[components[start:]].add(index)
    samples_by_part, errors = {}, []
    for part in PART_PATTERNS:
        if part not in parts and not get_split_path(split, part).is_file():
            continue
        indices = set()
        for entry in read_split(split, part):
            indices |= (matches := indices_by_entry[split_path_text(entry)])
            if not matches and part in parts:
                errors.append(f"{entry} is listed in {split}-{part}.txt but is not in the dataset")
        samples_by_part[part] = [samples[index] for index in sorted(indices)]
    raise_dataset_errors(errors)
    return samples_by_part


def split_by_layout(samples: Sequence[DatasetSample], parts: Sequence[str]) -> tuple[Parts, str]:
    """Return the parts that the directories declare, and a description of the method.

    Without a declared "val" part, a fixed 5% is held out. Without a "test" part, all is tested.
    """
    training, held_out, test = (
        [x for x in samples if (x.declared_part or "train") == part] for part in PART_PATTERNS
    )
    if list(parts) == ["test"]:
        return {"test": test or list(samples)}, "by directory" if test else "all files"
    if not training and not (held_out and test):  # a single part, whatever its name
        training, held_out, test = list(samples), [], []
    method = "by directory"
    if not held_out:
        samples_by_directory = defaultdict(list)
        for sample in training:
            samples_by_directory[sample.image_directory].append(sample)
        for group in samples_by_directory.values():
            group.sort(key=lambda sample: zlib.crc32(os.fsencode(sample.image_path.stem)))
        held_out_paths = {
            sample.image_path
            for group in samples_by_directory.values()
            for sample in group[: max(1, len(group) // 20)]
        }
        held_out = [x for x in training if x.image_path in held_out_paths]
        training = [x for x in training if x.image_path not in held_out_paths]
        method = "5% held out"
    return {"train": training, "val": held_out} | ({"test": test} if test else {}), method
