"""Converts BGR images to the encodings that cameras publish."""

from types import SimpleNamespace

import cv2
import numpy as np

DIRECT_ENCODINGS = [
    f"{name}{bit_depth}" for name in ("mono", "bgr", "rgb", "bgra", "rgba") for bit_depth in (8, 16)
]
BAYER_ENCODINGS = [
    f"bayer_{pattern}{bit_depth}"
    for pattern in ("rggb", "bggr", "gbrg", "grbg")
    for bit_depth in (8, 16)
]
YUV_ENCODINGS = ["uyvy", "yuv422", "yuyv", "yuv422_yuy2", "nv12", "nv21", "nv24"]
GENERIC_ENCODINGS = ["8UC3", "8UC1", "16UC1"]
ENCODINGS = [*DIRECT_ENCODINGS, *BAYER_ENCODINGS, *YUV_ENCODINGS, *GENERIC_ENCODINGS]


def is_grayscale(encoding):
    return encoding.startswith("mono") or encoding.endswith("C1")


def convert_to_encoding(bgr, encoding):
    """Return 8-bit pixels in the channel layout of `encoding`."""
    planes = dict(zip("bgr", cv2.split(bgr), strict=True), a=np.full(bgr.shape[:2], 7, np.uint8))
    if is_grayscale(encoding):
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    if encoding in BAYER_ENCODINGS:
        mosaic = np.empty(bgr.shape[:2], np.uint8)
        for (y, x), channel in zip(np.ndindex(2, 2), encoding[6:10], strict=True):
            mosaic[y::2, x::2] = planes[channel][y::2, x::2]
        return mosaic
    if encoding == "nv24":  # the 4:2:0 chroma of a doubled image has the original's resolution
        doubled = convert_to_encoding(bgr.repeat(2, 0).repeat(2, 1), "nv12")
        luma, chroma = np.split(doubled, [2 * len(bgr)])
        return np.vstack([luma[::2, ::2], chroma.reshape(-1, bgr.shape[1])])
    if encoding in YUV_ENCODINGS:
        height, width = bgr.shape[:2]
        luma, chroma = np.split(cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), [height])
        u, v = chroma.reshape(2, height // 2, width // 2)
        interleaved_chroma = np.dstack([v, u] if encoding == "nv21" else [u, v]).reshape(-1, width)
        if encoding.startswith("nv"):
            return np.vstack([luma, interleaved_chroma])
        order = 1 if encoding in ("yuyv", "yuv422_yuy2") else -1
        return np.dstack([luma, interleaved_chroma.repeat(2, 0)][::order])
    return np.dstack([planes[channel] for channel in encoding.replace("8UC3", "bgr").rstrip("168")])


def build_raw_fields(bgr, encoding="bgr8", padding=0, big_endian=False):
    """Return the fields of an Image, with `padding` bytes after each row."""
    pixels = convert_to_encoding(bgr, encoding)
    if "16" in encoding:
        pixels = (pixels.astype(np.uint16) * 256 + 128).astype(">u2" if big_endian else "<u2")
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    if encoding == "nv24":  # a chroma row takes two steps, and its padding follows both
        chroma_rows = np.pad(pixels[len(bgr) :].reshape(len(bgr), -1), ((0, 0), (0, 2 * padding)))
        rows[len(bgr) :] = chroma_rows.reshape(2 * len(bgr), -1)
    return {
        "height": len(bgr),
        "width": bgr.shape[1],
        "encoding": encoding,
        "is_bigendian": int(big_endian),
        "step": rows.shape[1],
        "data": rows.ravel(),
    }


def make_fake_image_message(*args, **kwargs):
    """Return an object with the fields of an Image, without importing ROS."""
    return SimpleNamespace(**build_raw_fields(*args, **kwargs))


def encode_image(image, suffix=".jpg"):
    return cv2.imencode(suffix, image)[1].tobytes()
