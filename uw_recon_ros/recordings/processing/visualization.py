"""Rendering of a `Result` as a source overlay, a side-by-side view or a COLMAP mask."""

import cv2
import numpy as np

from ...pipeline import Result, Source
from ...utils.image_ops import to_bgr, to_uint8

SOURCE_COLORS = {  # BGR
    Source.MEMORY: (90, 220, 60),  # green
    Source.NETWORK: (220, 60, 255),  # magenta
    Source.UNFILLED: (0, 160, 255),  # orange
}


def draw_source_overlay(restored: np.ndarray, source_map: np.ndarray | None) -> np.ndarray:
    """Return `restored` at half brightness, with each occluded pixel tinted by its `Source`."""
    overlay = to_bgr(to_uint8(restored)) // 2
    for source, color in SOURCE_COLORS.items() if source_map is not None else ():
        half_color = tuple(value / 2 for value in color)
        cv2.add(overlay, half_color, overlay, np.uint8(source_map == source.value))
    return overlay


def draw_side_by_side(camera_image: np.ndarray, result: Result) -> np.ndarray:
    """Return a labeled 2x2 grid of the camera, restored, mask and inpainted images."""
    panels = {
        "camera": camera_image,
        "restored": result.restored,
        "mask": draw_source_overlay(result.restored, result.source),
        "inpainted": result.final,
    }
    height, width = camera_image.shape[:2]
    grid = np.empty((2 * height, 2 * width, 3), np.uint8)
    font, font_scale = cv2.FONT_HERSHEY_DUPLEX, height / 600
    for index, (title, image) in enumerate(panels.items()):
        top, left = index // 2 * height, index % 2 * width
        grid[top : top + height, left : left + width] = to_bgr(to_uint8(image))
        x, y = left + round(12 * font_scale), top + round(34 * font_scale)
        for offset, gray_level in ((1, 0), (0, 255)):  # the shadow, then the text
            origin, color = (x + offset, y + offset), (gray_level,) * 3
            cv2.putText(grid, title, origin, font, font_scale, color, 1, cv2.LINE_AA)
    return grid


def compute_colmap_mask(result: Result) -> np.ndarray:
    """Return 0 at occluded and filled pixels, where COLMAP must extract no features, else 255."""
    excluded = result.mask if result.source is None else result.mask | result.source
    return cv2.threshold(excluded, 0, 255, cv2.THRESH_BINARY_INV)[1]
