"""Conversion between stored and upright images, by EXIF orientation.

The networks need upright input, but an image file must keep the pixel grid of its calibration.
"""

from collections.abc import Sequence

import numpy as np

# By EXIF orientation: whether to mirror, then the number of 90° counterclockwise rotations.
TRANSFORMS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}
ROW_REVERSING_ORIENTATIONS = (3, 4)
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


def convert_display_matrix(matrix: Sequence[int]) -> int:
    """Return the EXIF orientation nearest to a video's display matrix.

    The matrix maps (x, y) to (ax + cy, bx + dy).
    """
    a, b, _, c, d = matrix[:5]
    if abs(a) + abs(d) >= abs(b) + abs(c):
        return ((1, 4), (2, 3))[a < 0][d < 0]
    return ((5, 6), (8, 7))[b < 0][c < 0]


def apply_orientation(image: np.ndarray, orientation: int) -> np.ndarray:
    """Return the upright version of a stored image."""
    is_mirrored, rotation_count = TRANSFORMS.get(orientation, (0, 0))
    return np.ascontiguousarray(np.rot90(image[:, ::-1] if is_mirrored else image, rotation_count))


def undo_orientation(image: np.ndarray, orientation: int) -> np.ndarray:
    """Return the stored version of an upright image."""
    is_mirrored, rotation_count = TRANSFORMS.get(orientation, (0, 0))
    image = np.rot90(image, -rotation_count)
    return np.ascontiguousarray(image[:, ::-1] if is_mirrored else image)
