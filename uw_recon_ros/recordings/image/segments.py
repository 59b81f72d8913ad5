"""Extraction of JPEG segments and PNG chunks, and their insertion into files from OpenCV."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from ...utils.image_limits import iterate_png_chunks, pack_png_chunk

Segment = tuple[str, bytes]  # the name and payload of a JPEG segment or a PNG chunk

PNG_HEADER_BYTES = 33
# These describe the input's pixel storage or its additional images, so they are not copied.
STALE_PNG_CHUNKS = {"tRNS", "bKGD", "sBIT", "hIST", "sPLT", "acTL", "fcTL", "fdAT", "iDOT"}
STALE_JPEG_PREFIXES = (b"Adobe\0", b"MPF\0")
APP0_MARKER, COMMENT_MARKER = 0xE0, 0xFE


def get_jpeg_segments(jpeg: Any) -> list[Segment]:
    """Return the metadata segments of a JPEG that Pillow has opened."""
    return [segment for segment in jpeg.applist if not segment[1].startswith(STALE_JPEG_PREFIXES)]


def parse_png_chunks(data: bytes) -> Iterator[Segment]:
    """Yield the ancillary chunks of a PNG file, except the stale ones."""
    for name, record in iterate_png_chunks(data):
        is_ancillary = name.isalpha() and name[:1].islower()
        if is_ancillary and name.decode() not in STALE_PNG_CHUNKS:
            yield name.decode(), bytes(record[8:-4])


def count_png_frames(data: bytes) -> int:
    records = (record for name, record in iterate_png_chunks(data) if name == b"acTL")
    return next((int.from_bytes(record[8:12], "big") for record in records), 1)


def is_icc_profile(segment: Segment) -> bool:
    name, payload = segment
    return name == "iCCP" or payload.startswith(b"ICC_PROFILE\0")


def insert_jpeg_segments(segments: Iterable[Segment], jpeg: Any) -> bytes:
    """Return the file `jpeg` with its first segment replaced by `segments`."""
    parts = [jpeg[:2]]
    for name, payload in segments:
        marker = COMMENT_MARKER if name == "COM" else APP0_MARKER + int(name.removeprefix("APP"))
        parts += struct.pack(">BBH", 0xFF, marker, len(payload) + 2), payload
    return b"".join([*parts, jpeg[4 + int.from_bytes(jpeg[4:6], "big") :]])


def insert_png_chunks(chunks: Iterable[Segment], png: Any) -> bytes:
    """Return the file `png` with `chunks` inserted after its header."""
    records = [pack_png_chunk(name.encode(), payload) for name, payload in chunks]
    return b"".join([png[:PNG_HEADER_BYTES], *records, png[PNG_HEADER_BYTES:]])
