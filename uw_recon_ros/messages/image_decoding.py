"""Decodes Image and CompressedImage messages to 8- or 16-bit BGR or grayscale arrays."""

import re
import struct
import zlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..errors import InputError
from ..utils.image_codecs import decode_image
from ..utils.image_ops import check_size, to_gray


class PixelFormat(NamedTuple):
    channel_count: int
    bit_depth: int
    conversion_code: int | None = None  # for cv2.cvtColor, to BGR


# ROS names a Bayer pattern by its first row, OpenCV by its second.
BAYER_CONVERSIONS = {
    "rggb": cv2.COLOR_BayerBG2BGR,
    "bggr": cv2.COLOR_BayerRG2BGR,
    "gbrg": cv2.COLOR_BayerGR2BGR,
    "grbg": cv2.COLOR_BayerGB2BGR,
}
# Maps an encoding without its bit depth to the channel count and the conversion code.
CHANNEL_LAYOUTS = {
    "mono": (1, None),
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
} | {f"bayer_{pattern}": (1, code) for pattern, code in BAYER_CONVERSIONS.items()}
PACKED_YUV_CONVERSIONS = {
    "uyvy": cv2.COLOR_YUV2BGR_UYVY,
    "yuv422": cv2.COLOR_YUV2BGR_UYVY,
    "yuyv": cv2.COLOR_YUV2BGR_YUY2,
    "yuv422_yuy2": cv2.COLOR_YUV2BGR_YUY2,
}
PLANAR_YUV_CONVERSIONS = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21}
# By encoding: the size of the Y plane and the interleaved chroma plane, relative to the Y plane.
PLANAR_YUV_SIZES = {"nv12": 1.5, "nv21": 1.5, "nv24": 3}
# Limited-range BT.601, as in OpenCV's conversions of the other YUV encodings. It has none for NV24.
YUV_TO_BGR = np.array([[1.164, 2.018, 0], [1.164, -0.391, -0.813], [1.164, 0, 1.596]])
YUV_OFFSETS = (16, 128, 128)
GENERIC_FORMATS = {
    "8UC3": PixelFormat(3, 8),
    "8UC1": PixelFormat(1, 8),
    "16UC1": PixelFormat(1, 16),
}
PIXEL_FORMATS = (
    {
        f"{name}{bit_depth}": PixelFormat(channel_count, bit_depth, code)
        for name, (channel_count, code) in CHANNEL_LAYOUTS.items()
        for bit_depth in (8, 16)
    }
    | {name: PixelFormat(2, 8, code) for name, code in PACKED_YUV_CONVERSIONS.items()}
    | {name: PixelFormat(1, 8, PLANAR_YUV_CONVERSIONS.get(name)) for name in PLANAR_YUV_SIZES}
    | GENERIC_FORMATS
)
MAX_BYTES_PER_PIXEL = 8
MAX_FRAME_BYTES = 300_000_000  # an 8K frame in bgra16, with its padding and header
ZSTD_HEADER = struct.Struct("<IIBII")
ZLIB_OR_GZIP_WBITS = 32 + zlib.MAX_WBITS


def decode_image_message(message: Any, warn: Callable[[str], None] = lambda _: None) -> np.ndarray:
    """Return the pixels, which may share the message's memory, or raise InputError."""
    if hasattr(message, "format"):
        return decode_compressed_image(message.format, bytes(message.data))
    if message.encoding in GENERIC_FORMATS:
        assumed_format = "BGR" if message.encoding == "8UC3" else "grayscale"
        warn(f"encoding {message.encoding} specifies no color format: assuming {assumed_format}")
    return decode_raw_image(message)


def decode_raw_image(message: Any) -> np.ndarray:
    encoding, width, height, step = message.encoding, message.width, message.height, message.step
    if encoding not in PIXEL_FORMATS:
        raise InputError(
            f"unsupported encoding {encoding[:40]!r}; expected mono, RGB, BGR, Bayer or YUV"
        )
    check_size(width, height)
    channel_count, bit_depth, conversion_code = PIXEL_FORMATS[encoding]
    is_420 = encoding in PLANAR_YUV_CONVERSIONS
    if ((is_420 or encoding in PACKED_YUV_CONVERSIONS) and width % 2) or (is_420 and height % 2):
        raise InputError(f"image size is {width}x{height}; expected an even size for {encoding}")
    size_factor = PLANAR_YUV_SIZES.get(encoding, 1)
    if size_factor > 1 and step == size_factor * width and len(message.data) == step * height:
        step = width  # the publisher's step covers both planes, so that data is step * height
    row_count = int(height * size_factor)
    row_bytes = width * channel_count * bit_depth // 8
    if step < row_bytes:
        raise InputError(
            f"step is {step}; expected at least {row_bytes} for {width} {encoding} pixels"
        )
    data, data_bytes = np.frombuffer(message.data, np.uint8), row_count * step
    if len(data) < data_bytes:
        raise InputError(f"data is truncated to {len(data)} bytes; expected {data_bytes}")
    if encoding == "nv24":
        return convert_nv24(data[:data_bytes].reshape(row_count, step), width)
    pixels = np.ascontiguousarray(data[:data_bytes].reshape(row_count, step)[:, :row_bytes])
    if bit_depth == 16:
        pixels = pixels.view(">u2" if message.is_bigendian else "<u2").astype(np.uint16)
    if channel_count > 1:
        pixels = pixels.reshape(row_count, width, channel_count)
    return pixels if conversion_code is None else convert_to_bgr(pixels, encoding)


def convert_nv24(rows: np.ndarray, width: int) -> np.ndarray:
    """Return BGR pixels. A row of the chroma plane is twice as long as one of the Y plane."""
    height = len(rows) // 3
    chroma = rows[height:].reshape(height, -1, 2)[:, :width]
    luma = np.maximum(rows[:height, :width], YUV_OFFSETS[0])
    matrix = np.column_stack([YUV_TO_BGR, -YUV_TO_BGR @ YUV_OFFSETS])
    return cv2.transform(cv2.merge([luma, chroma]), matrix)


def convert_to_bgr(pixels: np.ndarray, encoding: str) -> np.ndarray:
    if encoding.startswith("bayer") and min(pixels.shape) < 3:
        height, width = pixels.shape
        raise InputError(f"image size is {width}x{height}; expected at least 3x3 for {encoding}")
    return cv2.cvtColor(pixels, PIXEL_FORMATS[encoding].conversion_code)


def decode_compressed_image(image_format: str, data: bytes) -> np.ndarray:
    """Return the pixels of a CompressedImage.

    `image_format` is image_transport's "SOURCE; CODEC compressed TARGET", or any part of it.
    """
    if re.search("compressedDepth|h26[45]|hevc|theora", image_format, re.IGNORECASE):
        raise InputError(
            f"unsupported format {image_format[:60]!r}; expected a JPEG or PNG camera image"
        )
    if image_format == "zstd":
        return decode_raw_image(decompress_zstd_message(data))
    image, stored_encoding = decode_image(data), parse_stored_encoding(image_format)
    if stored_encoding.startswith("rgb") and image.ndim == 3:
        return cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    if stored_encoding.startswith("bayer") and stored_encoding in PIXEL_FORMATS:
        return convert_to_bgr(to_gray(image), stored_encoding)
    return image


def decompress_zstd_message(data: bytes) -> SimpleNamespace:
    """Return the Image fields in a message of zstd_image_transport, which in fact uses zlib."""
    try:
        height, width, is_bigendian, step, encoding_length = ZSTD_HEADER.unpack_from(data)
        check_size(width, height)
        payload_offset = ZSTD_HEADER.size + encoding_length
        # The factor 2 allows for row padding.
        max_bytes = min(2 * height * width * MAX_BYTES_PER_PIXEL, MAX_FRAME_BYTES)
        pixels = zlib.decompressobj(ZLIB_OR_GZIP_WBITS).decompress(data[payload_offset:], max_bytes)
    except (struct.error, zlib.error) as error:
        raise InputError(f"zstd data is corrupt: {error}") from error
    encoding = data[ZSTD_HEADER.size : payload_offset].decode(errors="replace")
    dimensions = {"width": width, "height": height, "step": step}
    return SimpleNamespace(encoding=encoding, is_bigendian=is_bigendian, data=pixels, **dimensions)


def parse_stored_encoding(image_format: str) -> str:
    """Return the encoding of the pixels that the publisher passed to OpenCV's encoder."""
    source, _, compression = image_format.partition(";")
    source, target = source.strip(), compression.partition("compressed")[2].strip()
    if target:
        return target
    # image_transport omits the target when it does not convert: for TIFF, and for Bayer images.
    return source if "tiff" in compression or source.startswith("bayer") else "bgr8"


def get_stamp_seconds(header: Any) -> float:
    return header.stamp.sec + header.stamp.nanosec * 1e-9


def get_stamp_nanoseconds(header: Any) -> int:
    return header.stamp.sec * 10**9 + header.stamp.nanosec
