"""Bounding boxes, polygons and run-length masks in COCO's JSON format."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from uw_recon_ros.errors import InputError
from uw_recon_ros.utils.image_ops import STILL_IMAGE_LIMIT, Size, check_size

from .annotations import AnnotatedImages, Annotation, ImageAnnotations
from .classes import merge_class_names
from .files import DatasetFiles, log_skipped, read_text
from .splits import get_declared_part, split_path_text

REQUIRED_KEYS = {"images", "annotations", "categories"}


def read_coco_dataset(files: DatasetFiles) -> AnnotatedImages | None:
    """Return the annotations of all COCO files in the dataset, or None if there is none."""
    images_by_name = defaultdict(list)
    for image_path in files.images:
        images_by_name[split_path_text(image_path.name)[-1]].append(image_path)
    annotations: dict[Path, ImageAnnotations] = {}
    names_by_path = {}
    for path in files.list_other_files({".json"}):
        try:
            document = json.loads(read_text(path))
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error
        if not (isinstance(document, dict) and document.keys() >= REQUIRED_KEYS):
            files.mark_skipped([path], "it lacks COCO's images, annotations or categories")
            continue
        names_by_path[path], entries = parse_document(path, document)
        missing_names = []
        for file_name, entry in entries:
            if candidates := images_by_name.get(split_path_text(file_name)[-1]):
                merged = annotations.setdefault(select_image(path, file_name, candidates), entry)
                if merged is not entry:
                    merged.objects.extend(entry.objects)
            else:
                missing_names.append(file_name)
        if missing_names:
            log_skipped(str(path), "the dataset has no such image", missing_names)
    files.mark_used(names_by_path)
    if not names_by_path:
        return None
    return AnnotatedImages("COCO", annotations, merge_class_names(names_by_path))


def get_file_part(json_path: Path) -> str:
    """Return the part that a name such as instances_train.json declares, or ""."""
    return get_declared_part(re.split(r"[\W_]", json_path.stem))


def select_image(json_path: Path, file_name: str, candidates: list[Path]) -> Path:
    """Return the candidate that `file_name` denotes. COCO does not define its base directory."""

    def compute_rank(path: Path) -> tuple[int, int, bool]:
        components = zip(
            split_path_text(str(path))[::-1], split_path_text(file_name)[::-1], strict=False
        )
        return (
            sum(a == b for a, b in components),
            len(set(path.parents) & set(json_path.parents)),
            get_declared_part(path.parent.parts[::-1]) == get_file_part(json_path),
        )

    best, *others = sorted(candidates, key=compute_rank, reverse=True)
    if others and compute_rank(others[0]) == compute_rank(best):
        raise InputError(
            f"{json_path}: file_name {file_name!r} matches both {best} and {others[0]}"
        )
    return best


def parse_document(
    path: Path, document: dict[str, Any]
) -> tuple[dict[int, str], list[tuple[str, ImageAnnotations]]]:
    """Return the category names, and each image's `file_name` and annotations."""
    location = "categories"
    try:
        names = {int(x["id"]): str(x["name"]) for x in document["categories"]}
        images = {}
        for index, image in enumerate(document["images"]):
            location = f"images[{index}]"
            size = int(image["width"]), int(image["height"])
            check_size(*size, STILL_IMAGE_LIMIT)
            if str(image["id"]) in images:
                raise ValueError(f"id {image['id']} is not unique")
            images[str(image["id"])] = str(image["file_name"]), size, list[Annotation]()
        for index, annotation in enumerate(document["annotations"]):
            location = f"annotations[{index}]"
            if str(annotation["image_id"]) not in images:
                raise ValueError(f"no image has the id {annotation['image_id']}")
            _, size, objects = images[str(annotation["image_id"])]
            objects.append(parse_annotation(annotation, size))
    except KeyError as error:
        raise InputError(f"{path}: {location} has no {error}") from error
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{path}: {location} is invalid: {error}") from error
    return names, [(name, ImageAnnotations(path, x, size)) for name, size, x in images.values()]


def parse_annotation(annotation: dict[str, Any], size: Size) -> Annotation:
    class_id, segmentation = int(annotation["category_id"]), annotation.get("segmentation")
    if isinstance(segmentation, dict) and segmentation:
        counts = segmentation["counts"]
        run_lengths = np.array(decode_counts(counts) if isinstance(counts, str) else counts, int)
        is_complete = (run_lengths >= 0).all() and sum(run_lengths.tolist()) == size[0] * size[1]
        if tuple(segmentation["size"]) != size[::-1] or not is_complete:
            raise ValueError(f"its run lengths do not cover the {size[0]}x{size[1]} image")
        return Annotation(class_id, run_lengths=run_lengths)
    if segmentation and not isinstance(segmentation[0], list):
        segmentation = [segmentation]
    if polygons := [normalize_points(x, size) for x in segmentation or [] if len(x) >= 6]:
        return Annotation(class_id, polygons=polygons)
    corner, box_size = normalize_points(annotation["bbox"], size)
    if max(annotation["bbox"]) <= 1 and box_size.min() > 0:
        raise ValueError(f"bbox is {annotation['bbox']}; expected X, Y, WIDTH, HEIGHT in pixels")
    return Annotation(class_id, box=np.sort([corner, corner + box_size], 0).ravel())


def normalize_points(coordinates: list[float], size: Size) -> np.ndarray:
    points = np.array(coordinates, float).reshape(-1, 2) / size
    if not (np.abs(points) <= 2).all():
        raise ValueError(f"it has coordinates far outside the {size[0]}x{size[1]} image")
    return points


def decode_counts(text: str) -> list[int]:
    """Decode compressed run lengths, as pycocotools' `rleFrString` does.

    Each is a signed integer in 5-bit groups, from the fourth on relative to the one two before it.
    """
    counts: list[int] = []
    value = shift = 0
    for character in text:
        group = ord(character) - 48
        value, shift = value | (group & 0x1F) << shift, shift + 5
        if shift > 35:
            raise ValueError("a compressed run length has over 35 bits")
        if not group & 0x20:
            value -= (group & 0x10) << (shift - 4)
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
