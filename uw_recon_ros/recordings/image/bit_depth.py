"""Detection and scaling of 10-, 12- and 14-bit data in 16-bit image files."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...utils.bit_depth import measure_peak
from ...utils.image_ops import infer_bit_depth, scale_to_full_range, to_bgr, to_uint8
from ...utils.tiff_tags import TIFF_SIGNATURES
from .io import read_file_header, read_image_file

PNG_BIT_DEPTH_OFFSET = 24


def may_be_16_bit(path: Path) -> bool:
    """Return False if the file's header rules out 16-bit samples."""
    header = read_file_header(path, PNG_BIT_DEPTH_OFFSET + 1)
    if header.startswith(TIFF_SIGNATURES):
        from .tiff import is_16_bit_tiff

        return is_16_bit_tiff(path)
    if header.startswith(b"\x89PNG"):
        return header[PNG_BIT_DEPTH_OFFSET:] == b"\x10"
    return header.startswith(b"P")  # PNM


def detect_bit_depth(paths: Iterable[Path]) -> int:
    """Return the smallest bit depth that fits every 16-bit image but for outliers, or else 16.

    One depth applies to all files, because that of a single dark image would be underestimated.
    """
    bit_depth = 0
    for path in paths:
        with suppress(InputError, OSError):  # reported later, when the file is processed
            if may_be_16_bit(path) and (pixels := read_image_file(path).pixels).dtype == np.uint16:
                bit_depth = max(bit_depth, infer_bit_depth(measure_peak(pixels)))
        if bit_depth == 16:
            break
    return bit_depth or 16


def convert_to_bgr8(image: np.ndarray, bit_depth: int) -> np.ndarray:
    """Return the image as full-scale 8-bit BGR. `bit_depth` applies only to a uint16 image."""
    return to_bgr(to_uint8(scale_to_full_range(image, bit_depth)))
