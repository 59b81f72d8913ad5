"""Decoding and encoding of image files in every supported format."""

import io
import struct
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from ...errors import InputError
from ...utils.filesystem import IMAGE_FORMATS
from ...utils.image_codecs import decode_image
from ...utils.image_ops import STILL_IMAGE_LIMIT, to_uint8
from ...utils.tiff_tags import TIFF_SIGNATURES, encode_tiff
from ..orientation import apply_orientation, undo_orientation
from .metadata import SUPPORTED_FIELDS, ImageMetadata, parse_metadata, read_tiff_metadata
from .segments import insert_jpeg_segments, insert_png_chunks

FORMATS_WITH_16_BITS = ("PNG", "TIFF", "PPM")
LOSSY_QUALITY = 95


class ImageFile(NamedTuple):
    pixels: np.ndarray  # upright
    metadata: ImageMetadata
    page_count: int  # TIFF pages or animation frames; only the first is decoded


def read_file_header(path: Path, size: int = 4) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def read_image_file(path: Path) -> ImageFile:
    """Decode an image file. The format is detected from the content, not from the extension."""
    if read_file_header(path).startswith(TIFF_SIGNATURES):
        from .tiff import read_tiff  # no other format needs tifffile and imagecodecs

        pixels, page_count = read_tiff(path)
        metadata = read_tiff_metadata(path)
    else:
        data = path.read_bytes()
        pixels = decode_image(data, limit=STILL_IMAGE_LIMIT)
        metadata, page_count = parse_metadata(data)
    return ImageFile(apply_orientation(pixels, metadata.orientation), metadata, page_count)


def get_image_format(path: Path) -> str:
    """Return Pillow's name for the format that the extension of `path` denotes."""
    return IMAGE_FORMATS[path.suffix.lower()]


def to_stored_orientation(image: np.ndarray, format: str, metadata: ImageMetadata) -> np.ndarray:
    """Return an upright image in its input's pixel grid, unless `format` has no orientation tag."""
    return undo_orientation(image, metadata.orientation if format in SUPPORTED_FIELDS else 1)


def encode_image_file(image: np.ndarray, format: str, metadata: ImageMetadata) -> bytes:
    """Return the bytes of a file in `format`, with all the metadata that the format supports."""
    image = image if format in FORMATS_WITH_16_BITS else to_uint8(image)
    metadata = metadata.drop_mismatched_profile(is_gray=image.ndim == 2 and format != "WEBP")
    try:
        if format == "JPEG":
            jpeg = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, LOSSY_QUALITY))[1]
            return insert_jpeg_segments(metadata.to_jpeg_segments(), jpeg.ravel().data)
        if format == "PNG":
            png = cv2.imencode(".png", image)[1]
            return insert_png_chunks(metadata.to_png_chunks(), png.ravel().data)
        if format == "TIFF":
            return encode_tiff(to_rgb(image), metadata.to_tiff_tags())
        if format == "WEBP":
            file, options = io.BytesIO(), metadata.to_pillow_options()
            Image.fromarray(to_rgb(image)).save(
                file, format, quality=LOSSY_QUALITY, xmp=metadata.xmp, **options
            )
            return file.getvalue()
    except (ValueError, struct.error) as error:
        reason = f"the image or its metadata is too large for {format} ({error})"
        raise InputError(f"{reason}: write a .png or .tif file") from error
    return cv2.imencode(".pnm" if format == "PPM" else ".bmp", image)[1].tobytes()


def to_rgb(image: np.ndarray) -> np.ndarray:
    """Return a BGR image as RGB, and a grayscale image unchanged."""
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
