"""Selecting the inpainting network's input crops. Lengths are in elements of the hole mask."""

from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from ...utils.image_ops import Size, get_size, max_pool_mask

MAX_CROPS = 3
CONTEXT_FACTOR = 1.3  # a crop's side, relative to the longer side of its holes' bounding box
CLUSTER_GRID_SIDE = 64  # tiles along the longer side of the grid on which holes are clustered
MAX_CLUSTERS = 12
MAX_MERGE_GROWTH = 1.1  # two crops are merged if the larger one's side grows by at most this factor
Box = tuple[int, int, int, int]  # left, top, right and bottom


class Crop(NamedTuple):
    input_roi: tuple[slice, slice]
    output_roi: tuple[slice, slice]  # excludes the border, where another hole would lack context


def select_crops(hole: np.ndarray, min_side: float, max_count: int = MAX_CROPS) -> list[Crop]:
    """Return at most `max_count` crops that cover `hole`, each with surrounding context."""
    boxes = cluster_holes(hole)

    def merge_boxes(pair: tuple[int, int]) -> Box:
        lefts, tops, rights, bottoms = zip(*(boxes[index] for index in pair), strict=True)
        return min(lefts), min(tops), max(rights), max(bottoms)

    def compute_side(box: Box) -> float:
        left, top, right, bottom = box
        return max(min_side, CONTEXT_FACTOR * max(right - left, bottom - top))

    while len(boxes) > 1:
        pairs = combinations(range(len(boxes)), 2)
        pair = min(pairs, key=lambda pair: compute_side(merge_boxes(pair)))
        merged, larger_side = merge_boxes(pair), max(compute_side(boxes[index]) for index in pair)
        if len(boxes) <= max_count and compute_side(merged) > MAX_MERGE_GROWTH * larger_side:
            break
        boxes = [merged, *(box for index, box in enumerate(boxes) if index not in pair)]
    return [create_crop(box, compute_side(box), get_size(hole)) for box in boxes]


def cluster_holes(hole: np.ndarray) -> list[Box]:
    """Return the bounding boxes of at most MAX_CLUSTERS clusters of adjacent holes."""
    side = -(-max(hole.shape) // CLUSTER_GRID_SIDE)
    tiles = max_pool_mask(hole, get_size(hole), (side, side))
    for radius in (1, 2, 4, 8, 64):
        dilated = cv2.dilate(tiles, np.ones((2 * radius + 1,) * 2, np.uint8))
        dilated_boxes = cv2.connectedComponentsWithStats(dilated)[2][1:, :4]
        if len(dilated_boxes) <= MAX_CLUSTERS:
            break
    boxes = []
    for x, y, width, height in dilated_boxes.tolist():
        left, top, width, height = cv2.boundingRect(tiles[y : y + height, x : x + width])
        left, top = left + x, top + y
        boxes.append((left * side, top * side, (left + width) * side, (top + height) * side))
    return boxes


def create_crop(box: Box, side: float, mask_size: Size) -> Crop:
    """Return a square crop centered on `box`, shifted and clipped to fit within `mask_size`."""
    crop_size = np.minimum(np.ceil(side) + 2, mask_size).astype(int)
    origin = np.round((np.add(box[:2], box[2:]) - crop_size) / 2).clip(0, mask_size - crop_size)
    (x, y), (left, top, right, bottom) = origin.astype(int).tolist(), box
    width, height = crop_size.tolist()
    return Crop(np.s_[y : y + height, x : x + width], np.s_[top:bottom, left:right])
