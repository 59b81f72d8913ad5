"""TIFF decoding with tifffile, which decompresses with imagecodecs.

OpenCV misreads planar layouts, alpha channels and several 16-bit formats.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from PIL.ExifTags import Base as Tag
from tifffile import COMPRESSION, PHOTOMETRIC

from ...errors import InputError
from ...utils.image_codecs import IMREAD_AS_STORED
from ...utils.image_limits import check_tiff_layout
from ...utils.image_ops import STILL_IMAGE_LIMIT, get_max_value
from ..orientation import undo_orientation

DIRECT_PHOTOMETRICS = (
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.SEPARATED,
)
MAX_INSPECTED_PAGES = 32  # for overviews and masks; any further page counts as an image
JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)


@contextmanager
def open_tiff(path: Path) -> Iterator[Any]:
    """Yield a `TiffFile`, and convert decoding errors in the block to InputError."""
    with path.open("rb") as stream:
        check_tiff_layout(stream, STILL_IMAGE_LIMIT)
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    except (InputError, OSError):
        raise
    except Exception as error:  # tifffile and each codec have their own exception types
        raise InputError(f"the TIFF is corrupt or truncated ({error})") from error


def is_16_bit_tiff(path: Path) -> bool:
    with open_tiff(path) as file:
        return file.pages[0].dtype == np.uint16


def read_tiff(path: Path) -> tuple[np.ndarray, int]:
    """Return the first page as BGR or grayscale, in stored orientation, and the page count."""
    with open_tiff(path) as file:
        first_pages = islice(file.pages, MAX_INSPECTED_PAGES)
        page_count = len(file.pages) - sum(page.is_reduced or page.is_mask for page in first_pages)
        page = file.pages[0]
        if page.is_reduced:
            raise InputError("the TIFF's first page is a preview, as in a RAW file: re-export it")
        if page.dtype not in (np.uint8, np.uint16, bool):
            raise InputError(f"the TIFF has {page.dtype} samples; expected 8- or 16-bit integers")
        if max(np.add(page.dataoffsets, page.databytecounts)) > file.filehandle.size:
            raise InputError("the TIFF is truncated")
        return decode_page(path, page), page_count


def decode_page(path: Path, page: Any) -> np.ndarray:
    has_palette = page.photometric == PHOTOMETRIC.PALETTE and page.samplesperpixel == 1
    needs_conversion = not (has_palette or page.photometric in DIRECT_PHOTOMETRICS)
    is_packed = page.bitspersample not in (8, 16)
    if needs_conversion or is_packed or page.compression in JPEG_COMPRESSIONS:
        return decode_with_opencv(path, page)
    if has_palette:  # palette entries have 16 bits per channel
        return (page.colormap[::-1].T >> 8).astype(np.uint8)[page.asarray()]
    plane_count, _, height, width, sample_count = page.shaped
    planes = page.asarray().reshape(page.shaped)[:, 0]
    channels = planes.transpose(1, 2, 0, 3).reshape(height, width, plane_count * sample_count)
    return convert_channels(channels, page.photometric)


def decode_with_opencv(path: Path, page: Any) -> np.ndarray:
    """Decode a page whose samples need conversion: JPEG, YCbCr, CIELAB or packed bits."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), IMREAD_AS_STORED)
    if pixels is None:
        raise InputError("the TIFF is corrupt or has an unsupported pixel format: save it as RGB")
    # OpenCV applies a TIFF's orientation even with IMREAD_IGNORE_ORIENTATION.
    return undo_orientation(pixels, page.tags.valueof(Tag.Orientation, 1))


def convert_channels(channels: np.ndarray, photometric: int) -> np.ndarray:
    """Return BGR or grayscale pixels, without alpha and other extra channels.

    Three or more channels are always read as RGB, because GDAL tags 16-bit RGB as grayscale.
    """
    if photometric == PHOTOMETRIC.SEPARATED:
        inverted_cmyk = ~channels[..., :4]
        inverted_black = np.repeat(inverted_cmyk[..., 3:], 3, axis=2)
        scale = 1 / get_max_value(channels)
        channels = cv2.multiply(inverted_cmyk[..., :3], inverted_black, scale=scale)
    if channels.shape[2] >= 3:
        return cv2.cvtColor(channels[..., :3], cv2.COLOR_RGB2BGR)
    gray = np.ascontiguousarray(channels[..., 0])
    return ~gray if photometric == PHOTOMETRIC.MINISWHITE else gray
