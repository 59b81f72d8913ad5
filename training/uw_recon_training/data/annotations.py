"""Object annotations, whatever their file format, and their rasterization."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from uw_recon_ros.utils.image_ops import Size, resize_nearest

from .classes import IGNORE_LABEL, ClassNames

BOX_CORE_SCALE = 0.4  # size of the ellipse that is labeled in a box, relative to the box
SUBPIXEL_BITS = 4


@dataclass(frozen=True, eq=False)
class Annotation:
    """One object, with one of three shapes. Coordinates are normalized to [0, 1]."""

    class_id: int
    box: np.ndarray | None = None  # left, top, right, bottom
    polygons: Sequence[np.ndarray] = ()  # rows of (x, y)
    run_lengths: np.ndarray | None = None  # column-major, starting with the background


class ImageAnnotations(NamedTuple):
    path: Path | None  # None for an image without a YOLO file, which has no objects
    objects: list[Annotation]
    size: Size | None = None  # of the image that was annotated, if the format stores it

    def list_boxes(self, class_ids: Collection[int]) -> np.ndarray:
        """Return the boxes of the objects of `class_ids` that have no outline."""
        boxes = [x.box for x in self.objects if x.class_id in class_ids and x.box is not None]
        return np.reshape(boxes, (-1, 4)).clip(0, 1)


class AnnotatedImages(NamedTuple):
    format_name: str
    annotations: dict[Path, ImageAnnotations]  # by image path
    class_names: ClassNames


def draw_outlines(
    annotations: ImageAnnotations, class_ids: Collection[int], size: Size
) -> np.ndarray:
    """Return 255 inside the polygons and the run-length masks of `class_ids`."""
    labels = np.zeros(size[::-1], np.uint8)
    for annotation in annotations.objects:
        if annotation.class_id not in class_ids:
            continue
        for polygon in annotation.polygons:  # one at a time, because overlaps would cancel
            points = np.rint((polygon * size - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)
            cv2.fillPoly(labels, [points], 255, shift=SUBPIXEL_BITS)
        if annotation.run_lengths is not None:
            assert annotations.size is not None
            run_values = np.resize(np.array([0, 255], np.uint8), len(annotation.run_lengths))
            mask = run_values.repeat(annotation.run_lengths).reshape(annotations.size).T
            labels |= resize_nearest(np.ascontiguousarray(mask), size)
    return labels


def draw_labels(
    annotations: ImageAnnotations, class_ids: Collection[int], size: Size
) -> np.ndarray:
    """Return the label channel of `class_ids`. A box is ignored, except for its center."""
    labels = draw_outlines(annotations, class_ids, size)
    for corners in annotations.list_boxes(class_ids).reshape(-1, 2, 2) * size:
        (left, top), (right, bottom) = np.rint(corners).astype(int)
        box = labels[top:bottom, left:right]
        np.maximum(box, IGNORE_LABEL, out=box)
        y, x = np.ogrid[-1 : 1 : box.shape[0] * 1j, -1 : 1 : box.shape[1] * 1j]
        box[np.hypot(x, y) < BOX_CORE_SCALE] = 255
    return labels
