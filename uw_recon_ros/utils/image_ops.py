"""Operations on masks and on OpenCV images: BGR or grayscale, uint8 or uint16."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import InputError

Size = tuple[int, int]  # width, height
LUMA = np.array([0.114, 0.587, 0.299], np.float32)
BIT_DEPTHS = (10, 12, 14, 16)  # significant bits of a uint16 image


class SizeLimit(NamedTuple):
    max_side: int
    max_pixel_count: int
    description: str


FRAME_LIMIT = SizeLimit(8192, 8192 * 4320, "8K (8192x4320)")
# Covers nominal 100 and 108 megapixel sensors. OpenCV's warps support sides up to 32,766 pixels.
STILL_IMAGE_LIMIT = SizeLimit(32_000, 110_000_000, "110 megapixels, and 32,000 pixels per side")


def get_size(image: np.ndarray) -> Size:
    return image.shape[1], image.shape[0]


def get_max_value(image: np.ndarray) -> int:
    return 255 if image.dtype == np.uint8 else 65535


def check_size(width: int, height: int, limit: SizeLimit = FRAME_LIMIT) -> None:
    if min(width, height) < 1:
        raise InputError(f"the frame is empty ({width}x{height})")
    if max(width, height) > limit.max_side or width * height > limit.max_pixel_count:
        raise InputError(f"frame size {width}x{height} exceeds the limit of {limit.description}")


def to_bgr(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


def to_gray(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def to_uint8(image: np.ndarray) -> np.ndarray:
    return image if image.dtype == np.uint8 else cv2.convertScaleAbs(image, alpha=1 / 257)


def to_float32(image: np.ndarray) -> np.ndarray:
    """Return the image as float32 in [0, 1]."""
    return np.multiply(image, np.float32(1 / get_max_value(image)), dtype=np.float32)


def from_float32(image: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Convert a float image in [0, 1] to the dtype and channel count of `like`."""
    image = to_gray(image) if like.ndim == 2 else image
    return (image.clip(0, 1) * get_max_value(like) + 0.5).astype(like.dtype)


def infer_bit_depth(max_value: int) -> int:
    """Return the lowest of `BIT_DEPTHS` that can represent `max_value`."""
    return next(bit_depth for bit_depth in BIT_DEPTHS if max_value < 2**bit_depth)


def scale_to_full_range(image: np.ndarray, bit_depth: int) -> np.ndarray:
    """Scale a uint16 image with `bit_depth` significant bits to 16 bits. uint8 is unchanged."""
    if image.dtype == np.uint8 or bit_depth == 16:
        return image
    return cv2.addWeighted(image, 65535 / (2**bit_depth - 1), image, 0, 0)


def downsample_image(image: np.ndarray, size: Size) -> np.ndarray:
    """Approximate an area resize, at a cost that is independent of the input size."""
    width, height = size
    if image.shape[1] > 2 * width or image.shape[0] > 2 * height:
        image = cv2.resize(image, (2 * width, 2 * height))
    return cv2.resize(image, size)


def fit_size(size: Size, max_side: int) -> Size:
    """Return `size`, scaled down if necessary so that neither side exceeds `max_side`."""
    scale = min(1, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def scale_box(box: Sequence[int], size: Size, target_size: Size) -> tuple[int, int, int, int]:
    """Scale (x, y, width, height) from an image of `size` to `target_size`, rounding outward."""
    x, y, width, height = box
    left, top = x * target_size[0] // size[0], y * target_size[1] // size[1]
    right = -(-(x + width) * target_size[0] // size[0])
    bottom = -(-(y + height) * target_size[1] // size[1])
    return left, top, right - left, bottom - top


def resize_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    """Resize a 0/255 mask, with a smooth outline. Thin lines may be lost."""
    if get_size(mask) == size:
        return mask
    return cv2.threshold(downsample_image(mask, size), 127, 255, cv2.THRESH_BINARY)[1]


def resize_nearest(labels: np.ndarray, size: Size) -> np.ndarray:
    """Resize a mask or a label map with nearest-neighbor interpolation."""
    if get_size(labels) == size:
        return labels
    # Resize only the width with OpenCV: copying entire rows is faster.
    rows = cv2.resize(labels, (size[0], len(labels)), interpolation=cv2.INTER_NEAREST_EXACT)
    return rows.take(compute_nearest_indices(len(labels), size[1]), axis=0)


@lru_cache(64)
def compute_nearest_indices(tile_count: int, length: int) -> np.ndarray:
    """For each of `length` pixels, return which of `tile_count` equal tiles contains its center."""
    return (2 * np.arange(length) + 1) * tile_count // (2 * length)


@lru_cache(64)
def compute_tile_edges(tile_count: int, length: int) -> np.ndarray:
    """Return the first pixel of each of those tiles, followed by `length`."""
    return np.searchsorted(compute_nearest_indices(tile_count, length), np.arange(tile_count + 1))


def resize_mask_conservative(mask: np.ndarray, size: Size) -> np.ndarray:
    """Resize a 0/255 mask, setting each pixel that overlaps a set one, to preserve thin lines."""
    return mask if get_size(mask) == size else max_pool_mask(mask, size, (1, 1))


def max_pool_mask(mask: np.ndarray, image_size: Size, tile_size: Size) -> np.ndarray:
    """Return the maximum of `mask`, scaled to `image_size`, over each tile of `tile_size`."""
    for axis, (length, side) in enumerate(zip(image_size[::-1], tile_size[::-1], strict=True)):
        first, last, min_count = compute_pooling_windows(mask.shape[axis], length, side)
        kernel = np.ones((1, min_count) if axis else (min_count, 1), np.uint8)
        dilated = cv2.dilate(mask, kernel, anchor=(0, 0))
        mask = dilated.take(first, axis) | mask.take(last, axis)
    return mask


@lru_cache(64)
def compute_pooling_windows(
    mask_length: int, image_length: int, tile_length: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each tile's first and last mask index on one axis, and the minimum window length.

    The window of a complete tile has that length, or is one pixel longer.
    """
    edges = np.arange(-(-image_length // tile_length) + 1) * tile_length * mask_length
    first, last = edges[:-1] // image_length, (edges[1:] - 1) // image_length
    return first, np.minimum(last, mask_length - 1), int((last - first).min()) + 1


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2))


def linear_step(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """Return a linear ramp from 0 at `start` to 1 at `end`, clipped to [0, 1]."""
    return np.clip((values - np.float32(start)) / np.float32(end - start), 0, 1)
