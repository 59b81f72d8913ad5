"""Discovery of labeled datasets, whose labels are masks, or annotations in COCO or YOLO format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from uw_recon_ros.errors import InputError
from uw_recon_ros.utils.formatting import format_count

from .classes import ClassMap, ClassSelection
from .coco import get_file_part, read_coco_dataset
from .discovery import (
    MASK_DIRECTORIES,
    describe_layouts,
    finish_discovery,
    get_path_part,
    list_images_below,
    match_targets,
    pair_images,
    raise_unpaired_errors,
)
from .files import DatasetFiles, log
from .masks import detect_mask_format
from .samples import DatasetSample
from .splits import Parts, split_samples
from .yolo import read_yolo_dataset

ANNOTATION_FORMATS = "COCO JSON, or YOLO .txt files in labels/ or beside the images"


def find_labeled_parts(
    roots: Sequence[str], selection: ClassSelection, split: str, parts: Sequence[str]
) -> Parts:
    """Return the labeled images by part. Without `split`, a mask without an image is an error."""
    all_samples = []
    for root in map(Path, roots):
        files = DatasetFiles(root)
        samples, _, unpaired_masks = pair_images(files, MASK_DIRECTORIES)
        if samples := samples or pair_adjacent_masks(files):
            label_maps = [x for x in files.list_other_files({".txt"}) if x.name == "labelmap.txt"]
            files.mark_used(label_maps)
            samples = finish_discovery(files, attach_bubble_masks(files, samples))
            if not split:
                raise_unpaired_errors(unpaired_masks)
            log.info("%s: %s with masks", root, format_count(len(samples), "image"))
            mask_paths = [x.target_path for x in samples if x.target_path]
            encoding, classes = detect_mask_format(root, mask_paths, label_maps, selection)
            all_samples += [replace(x, mask_encoding=encoding, classes=classes) for x in samples]
        elif samples := find_annotated_samples(files, selection):
            all_samples += samples
        else:
            raise_unpaired_errors(unpaired_masks)
            raise InputError(
                f"dataset {root} has no labeled image; expected {ANNOTATION_FORMATS}, "
                f"or masks in one of: {describe_layouts(MASK_DIRECTORIES)}"
            )
    selection.check_all_matched()
    return split_samples(roots, all_samples, split, parts)


def pair_adjacent_masks(files: DatasetFiles) -> list[DatasetSample]:
    """Return each image that has a STEM_mask.png beside it, as in Roboflow's exports."""
    image_paths = set(files.images)
    return [
        DatasetSample(path, mask_path, files.root, get_path_part(files, path))
        for path in files.images
        if (mask_path := path.with_name(f"{path.stem}_mask.png")) in image_paths
    ]


def attach_bubble_masks(files: DatasetFiles, samples: list[DatasetSample]) -> list[DatasetSample]:
    """Return `samples` with their masks in `bubbles/`, beside their image directory."""
    bubble_paths: dict[Path, Path] = {}
    for image_directory in {x.image_directory for x in samples if x.image_directory}:
        directory = image_directory.parent / "bubbles"
        if masks := list_images_below(files, directory):
            images = [x.image_path for x in samples if x.image_directory == image_directory]
            bubble_paths |= match_targets(images, image_directory, masks, directory)
            files.mark_skipped(masks, "no labeled image has its name")
    return [replace(x, bubbles_path=bubble_paths.get(x.image_path)) for x in samples]


def find_annotated_samples(files: DatasetFiles, selection: ClassSelection) -> list[DatasetSample]:
    """Return the images that have COCO or YOLO annotations, which may be none."""
    dataset = read_coco_dataset(files) or read_yolo_dataset(files)
    samples = []
    for path, annotations in sorted(dataset.annotations.items()) if dataset else ():
        part = get_path_part(files, path)
        if annotations.path and annotations.size:  # a COCO file
            part = get_file_part(annotations.path) or part
        samples.append(DatasetSample(path, None, files.root, part, annotations=annotations))
        files.mark_used([annotations.path])
    samples = finish_discovery(files, samples, "it has no labels")
    if not (dataset and samples):
        return []
    objects = [x for annotations in dataset.annotations.values() for x in annotations.objects]
    box_count = sum(x.box is not None for x in objects)
    empty_count = sum(not x.objects for x in dataset.annotations.values())
    log.info(
        f"{files.root}: {format_count(len(samples), 'image')} in {dataset.format_name} format, "
        f"{empty_count:,} without objects; boxes: {box_count:,}, "
        f"outlines: {len(objects) - box_count:,}"
    )
    class_ids = sorted({x.class_id for x in objects})
    classes = selection.map_classes(files.root, class_ids, dataset.class_names, ClassMap())
    return [replace(sample, classes=classes) for sample in samples]


def count_boxes(samples: Sequence[DatasetSample]) -> int:
    """Return the number of fish and divers that have a bounding box but no outline."""
    return sum(
        len(x.annotations.list_boxes(x.classes.fish | x.classes.divers))
        for x in samples
        if x.annotations
    )
