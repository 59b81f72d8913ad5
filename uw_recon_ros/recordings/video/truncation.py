"""Detection of truncated video files, which FFmpeg reads to their end without an error.

The declared duration is used where it is reliable. The other formats are parsed: live Matroska
declares none, and for AVI, MPEG-TS and fragmented MP4 FFmpeg derives it from the remaining data.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import av

# Reads the element header at the file position, and returns the byte count up to the next header:
# 0 descends into an element of unknown length, and None means that the data is not an element.
HeaderParser = Callable[[BinaryIO], int | None]

FORMATS_CHECKED_BY_DURATION = ("flv", "asf", "mxf")
DURATION_TOLERANCE = 1  # seconds
EBML_MAGIC, EBML_SEGMENT_ID = b"\x1a\x45\xdf\xa3", 0x08538067
MP4_BOX_TYPES = {
    *(b"ftyp", b"moov", b"mdat", b"moof", b"free", b"skip", b"wide", b"uuid", b"sidx", b"styp"),
}
AVI_CHUNK_ID = re.compile(rb"RIFF|LIST|JUNK|idx1|ix\d\d|\d\d[a-z]{2}")
UNKNOWN_RIFF_LENGTHS = (0, 0xFFFFFFFF)
TS_SYNC_BYTE = b"\x47"
# By packet size: the distance from the sync byte to the packet's end. A 192-byte packet has a
# 4-byte prefix, and a 204-byte packet a 16-byte suffix.
TS_SYNC_DISTANCES = {188: 188, 192: 188, 204: 204}


def is_container_truncated(path: Path, container: Any, packet_end_time: float) -> bool:
    """Return whether a fully read file is truncated. `packet_end_time` is in seconds."""
    if container.format.name in FORMATS_CHECKED_BY_DURATION:
        declared_duration = (container.duration or 0) / av.time_base
        return packet_end_time < declared_duration - DURATION_TOLERANCE
    return is_file_truncated(path, container.format.name)


def is_file_truncated(path: Path, container_format: str = "") -> bool:
    """Return whether an MPEG-TS, Matroska, AVI or MP4 file ends inside a packet or an element."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(8)
        if container_format == "mpegts":
            return ends_inside_ts_packet(file, file_size)
        if header[:4] == EBML_MAGIC:
            return ends_inside_element(file, file_size, parse_matroska_header)
        if header[:4] == b"RIFF":
            return ends_inside_element(file, file_size, parse_riff_header)
        is_mp4 = header[4:] in MP4_BOX_TYPES
        return is_mp4 and ends_inside_element(file, file_size, parse_mp4_header)


def ends_inside_ts_packet(file: BinaryIO, file_size: int) -> bool:
    def has_sync_byte(distance_from_end: int) -> bool:
        file.seek(max(0, file_size - distance_from_end))
        return file.read(1) == TS_SYNC_BYTE

    return not any(
        has_sync_byte(distance) and has_sync_byte(distance + packet_size)
        for packet_size, distance in TS_SYNC_DISTANCES.items()
    )


def ends_inside_element(file: BinaryIO, file_size: int, parse_header: HeaderParser) -> bool:
    position = 0
    while position < file_size:
        file.seek(position)
        length = parse_header(file)
        if length is None:
            return False
        position = file.tell() + length
    return position > file_size


def parse_mp4_header(file: BinaryIO) -> int | None:
    length, box_type, header_size = int.from_bytes(file.read(4), "big"), file.read(4), 8
    if length == 1:
        length, header_size = int.from_bytes(file.read(8), "big"), 16
    return length - header_size if box_type in MP4_BOX_TYPES and length >= header_size else None


def parse_riff_header(file: BinaryIO) -> int | None:
    chunk_id, length = file.read(4), int.from_bytes(file.read(4), "little")
    if not AVI_CHUNK_ID.fullmatch(chunk_id):
        return None
    if chunk_id in (b"RIFF", b"LIST") and length in UNKNOWN_RIFF_LENGTHS:
        file.read(4)
        return 0
    return length + length % 2


def parse_matroska_header(file: BinaryIO) -> int | None:
    element_id, _ = read_ebml_integer(file)
    length, is_unknown = read_ebml_integer(file)
    if element_id is None or length is None:
        return None
    if element_id == EBML_SEGMENT_ID and not is_unknown:
        return length if file.tell() + length > file.seek(0, 2) else None
    return 0 if is_unknown else length


def read_ebml_integer(file: BinaryIO) -> tuple[int | None, bool]:
    """Return a variable-length integer, and whether it is all ones, which denotes "unknown"."""
    first_byte = file.read(1)
    if first_byte in (b"", b"\0"):
        return None, False
    byte_count = 9 - first_byte[0].bit_length()
    value_mask = (1 << 7 * byte_count) - 1
    value = int.from_bytes(first_byte + file.read(byte_count - 1), "big") & value_mask
    return value, value == value_mask
