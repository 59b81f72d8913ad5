"""Binary masks: uint8, with foreground above 127. A mask's type alias states its resolution."""

from collections.abc import Iterable
from functools import reduce
from typing import TypeAlias

import cv2
import numpy as np

from ..utils.image_ops import Size, resize_mask_conservative

# The maximum length, in pixels, of an image's longer side at each reduced resolution.
WORKING_SIDE = 640
LOW_RES_SIDE = 160

FrameMask: TypeAlias = np.ndarray  # full resolution
WorkingMask: TypeAlias = np.ndarray  # working resolution: background flow, snow and fill margins
LowResMask: TypeAlias = np.ndarray  # low resolution: segmentation and motion evidence
TileMask: TypeAlias = np.ndarray  # one element per tile of the frame: inpainting


def create_empty_mask(size: Size) -> np.ndarray:
    return np.zeros(size[::-1], np.uint8)


def merge_masks(masks: Iterable[np.ndarray | None], size: Size) -> np.ndarray | None:
    """Return the union of `masks` at `size`, losing no foreground pixel; None if all are None."""
    resized = [resize_mask_conservative(mask, size) for mask in masks if mask is not None]
    return reduce(cv2.bitwise_or, resized) if resized else None


def sample_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST)


def list_tiles(mask: TileMask) -> np.ndarray:
    """Return the (x, y) of each nonzero tile, as an N x 2 int32 array."""
    tiles = cv2.findNonZero(mask)
    return np.zeros((0, 2), np.int32) if tiles is None else tiles.reshape(-1, 2)


class ConnectedComponents:
    """The 8-connected components of a mask. Arrays are indexed by label; 0 is the background."""

    def __init__(self, mask: np.ndarray) -> None:
        mask = mask.astype(bool, copy=False)
        # With statistics, CCL_GRANA takes less than half the time of the default algorithm.
        self.count, self.labels, stats, _ = cv2.connectedComponentsWithStatsWithAlgorithm(
            mask.view(np.uint8), connectivity=8, ltype=cv2.CV_32S, ccltype=cv2.CCL_GRANA
        )
        self.boxes, self.areas = stats[:, :4], stats[:, 4]
        self._pixel_indices = np.flatnonzero(mask)
        self._pixel_labels = self.labels.take(self._pixel_indices)

    def compute_means(self, image: np.ndarray) -> np.ndarray:
        """Return the mean of `image` over each component; 0 for the background."""
        sums = np.bincount(self._pixel_labels, image.take(self._pixel_indices), self.count)
        return sums / np.maximum(self.areas, 1)

    def compute_maxima(self, image: np.ndarray) -> np.ndarray:
        """Return the maximum of `image` over each component; -inf for the background."""
        maxima = np.full(self.count, -np.inf, np.float32)
        np.maximum.at(maxima, self._pixel_labels, image.take(self._pixel_indices))
        return maxima

    def to_image(self, values: np.ndarray) -> np.ndarray:
        """Return an image with each component set to its element of `values`, and 0 elsewhere."""
        image = np.zeros(self.labels.shape, values.dtype)
        image.ravel()[self._pixel_indices] = values.take(self._pixel_labels)
        return image

    def to_mask(self, selected: np.ndarray) -> np.ndarray:
        """Return the mask of the components for which `selected` is True."""
        return self.to_image(selected * np.uint8(255))
