"""Coordinate grids, and warps by a homography or by a flow field."""

from functools import lru_cache

import cv2
import numpy as np

from ...utils.image_ops import Size, get_size


@lru_cache(16)
def compute_cell_centers(grid_size: Size, image_size: Size) -> np.ndarray:
    """Return the (x, y) center of each grid cell, in the pixels of an image of `image_size`."""
    x, y = (
        (np.arange(cell_count, dtype=np.float32) + 0.5) * side / cell_count - 0.5
        for cell_count, side in zip(grid_size, image_size, strict=True)
    )
    return np.dstack(np.meshgrid(x, y))


@lru_cache(32)
def compute_normalization_matrices(size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix from normalized coordinates to pixels, and its inverse."""
    to_pixels = np.array([[size[0], 0, -0.5], [0, size[1], -0.5], [0, 0, 1]])
    return to_pixels, np.linalg.inv(to_pixels)


def normalize_homography(homography: np.ndarray, size: Size) -> np.ndarray:
    """Convert a homography between two images of `size` from pixels to normalized coordinates."""
    to_pixels, to_normalized = compute_normalization_matrices(size)
    return to_normalized @ homography @ to_pixels


def denormalize_homography(transform: np.ndarray, size: Size) -> np.ndarray:
    """Convert a homography from normalized coordinates to the pixels of an image of `size`."""
    to_pixels, to_normalized = compute_normalization_matrices(size)
    return to_pixels @ transform @ to_normalized


def convert_transform_to_flow(transform: np.ndarray, grid_size: Size) -> np.ndarray:
    """Return the normalized flow that `transform` induces on a grid of `grid_size`."""
    centers = compute_cell_centers(grid_size, (1, 1)) + np.float32(0.5)
    return cv2.perspectiveTransform(centers, transform) - centers


def compute_sampling_grid(normalized_flow: np.ndarray, size: Size) -> np.ndarray:
    """Return the source (x, y) of each pixel of an image of `size`, for `remap_image`."""
    flow = cv2.resize(normalized_flow * np.array(size, np.float32), size)
    return flow + compute_cell_centers(size, size)


def remap_image(image: np.ndarray, sampling_grid: np.ndarray) -> np.ndarray:
    """Return `image` sampled bilinearly at the positions in `sampling_grid`."""
    return cv2.remap(image, sampling_grid, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def warp_by_flow(
    image: np.ndarray, flow: np.ndarray, interpolation: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Return `image` warped by a backward `flow` in pixels."""
    flags = interpolation | cv2.WARP_RELATIVE_MAP
    return cv2.remap(image, flow, None, flags, borderMode=cv2.BORDER_REPLICATE)


def warp_by_homography(
    image: np.ndarray, transform: np.ndarray, interpolation: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Return `image` warped by a backward homography in normalized coordinates."""
    size, flags = get_size(image), interpolation | cv2.WARP_INVERSE_MAP
    homography = denormalize_homography(transform, size)
    return cv2.warpPerspective(image, homography, size, None, flags, cv2.BORDER_REPLICATE)
