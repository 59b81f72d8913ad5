"""Bounding boxes and polygons in YOLO format: one text file per image, one line per object."""

from pathlib import Path

import numpy as np
import yaml

from uw_recon_ros.errors import InputError

from .annotations import AnnotatedImages, Annotation, ImageAnnotations
from .classes import merge_class_names
from .files import DatasetFiles, read_in_parallel, read_lines, read_text
from .splits import split_path_text

CLASS_LIST_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
SIBLING_DIRECTORIES = ("images", "jpegimages", "labels")
COORDINATE_TOLERANCE = 0.01


def read_yolo_dataset(files: DatasetFiles) -> AnnotatedImages | None:
    """Return None if no image has a `.txt` file, in `labels/` for `images/`, or beside it."""

    def get_key(path: Path) -> tuple[str, ...]:
        parts = split_path_text(str(path.relative_to(files.root).with_suffix("")))
        return (
            *("images" if x.lower() in SIBLING_DIRECTORIES else x for x in parts[:-1]),
            parts[-1],
        )

    text_paths = files.list_other_files({".txt"})
    paths_by_key = {get_key(path): path for path in text_paths}  # `labels/` overrides `images/`
    label_paths = {x: path for x in files.images if (path := paths_by_key.get(get_key(x)))}
    if not label_paths:
        return None
    # As in YOLO, an image without a file has no objects, unless its whole directory has none.
    labeled_directories = {path.parent for path in label_paths}
    annotations = {
        x: ImageAnnotations(None, []) for x in files.images if x.parent in labeled_directories
    }
    file_annotations = read_in_parallel(list(label_paths.values()), read_yolo_file)
    annotations |= dict(zip(label_paths, file_annotations, strict=True))
    files.mark_skipped(text_paths, "no image has its name")
    return AnnotatedImages("YOLO", annotations, read_class_names(files))


def read_yolo_file(path: Path) -> ImageAnnotations:
    objects = []
    for line_number, line in read_lines(path):
        try:
            objects.append(parse_annotation(line))
        except ValueError:
            raise InputError(
                f"{path}, line {line_number}, is {line[:60]!r}; expected a box, CLASS X Y WIDTH "
                "HEIGHT, or a polygon, CLASS X1 Y1 X2 Y2 X3 Y3 ..., with an integer class and "
                "coordinates normalized to [0, 1]"
            ) from None
    return ImageAnnotations(path, objects)


def parse_annotation(line: str) -> Annotation:
    class_id, *numbers = map(float, line.split())
    values = np.array(numbers)
    is_normalized = (np.abs(values - 0.5) <= 0.5 + COORDINATE_TOLERANCE).all()
    if not (is_normalized and class_id.is_integer() and 0 <= class_id < 2**16 and len(values) >= 4):
        raise ValueError
    if len(values) <= 5:  # a detector's output has a confidence after the box
        center, half_size = values[:2], values[2:4] / 2
        return Annotation(int(class_id), box=np.r_[center - half_size, center + half_size])
    return Annotation(int(class_id), polygons=[values.reshape(-1, 2)])


def read_class_names(files: DatasetFiles) -> dict[int, str]:
    """Return the names in the dataset's `data.yaml` or class list, or {} if it has none."""
    names_by_path = {}
    for path in files.list_other_files({".yaml", ".yml", ".txt", ".names", ".labels"}):
        if path.name.lower() in CLASS_LIST_NAMES:
            names_by_path[path] = dict(enumerate(line for _, line in read_lines(path)))
        elif path.suffix.lower() in (".yaml", ".yml") and (names := read_yaml_names(path)):
            names_by_path[path] = names
    files.mark_used(names_by_path)
    return merge_class_names(names_by_path)


def read_yaml_names(path: Path) -> dict[int, str]:
    try:
        document = yaml.load(read_text(path), yaml.BaseLoader)
        if not isinstance(document, dict):
            return {}
        if "kpt_shape" in document:  # keypoints cannot be distinguished from a polygon's vertices
            raise ValueError("it has kpt_shape, and pose labels are not supported")
        names = document.get("names", [])
        entries = enumerate(names) if isinstance(names, list) else dict(names).items()
        return {int(class_id): str(name) for class_id, name in entries}
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"cannot read the class names in {path}: {error}") from error
