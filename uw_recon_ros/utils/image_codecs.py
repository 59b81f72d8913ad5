"""Image decoding that rejects truncated and oversized files before allocating their pixels."""

import io
import warnings

import cv2
import numpy as np

from ..errors import InputError
from .image_ops import FRAME_LIMIT, SizeLimit, check_size

IMREAD_AS_STORED = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION


def decode_image(
    data: bytes, flags: int = IMREAD_AS_STORED, limit: SizeLimit = FRAME_LIMIT
) -> np.ndarray:
    """Return the image as uint8 or uint16, or raise InputError. `flags` are OpenCV's."""
    # The pipeline runs without Pillow unless it has a file to decode.
    from . import image_limits
    from .tiff_tags import TIFF_SIGNATURES

    if not data:
        raise InputError("the image is empty")
    if data.startswith(image_limits.PNG_SIGNATURE):
        data, format = image_limits.inflate_png(data, limit), "PNG"
    elif data.startswith(TIFF_SIGNATURES):
        image_limits.check_tiff_layout(io.BytesIO(data), limit)
        format = "TIFF"
    else:
        if data.startswith(image_limits.JPEG_SIGNATURE):
            image_limits.check_jpeg_structure(data)
        format = check_header(data, limit)
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"the {format} is damaged or truncated")
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"the image has dtype {image.dtype}; expected uint8 or uint16")
    return image


def check_header(data: bytes, limit: SizeLimit) -> str:
    """Return the format of a complete JPEG, BMP, WebP or PNM image whose size is within `limit`."""
    from PIL import Image

    file = io.BytesIO(data)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            header = Image.open(file, formats=("JPEG", "BMP", "WEBP", "PPM"))
    except Image.DecompressionBombError as error:
        raise InputError(f"the image size exceeds the limit of {limit.description}") from error
    except (OSError, ValueError) as error:
        raise InputError("not a readable JPEG, PNG, TIFF, BMP, WebP or PNM image") from error
    check_size(*header.size, limit)
    # OpenCV would fill the rest of a truncated JPEG with gray, so look for the end-of-image
    # marker. Pillow has read up to the start of the scan.
    if header.format in ("JPEG", "MPO") and data.rfind(b"\xff\xd9", file.tell()) < 0:
        raise InputError("the JPEG is truncated")
    return str(header.format)
