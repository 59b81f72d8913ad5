"""Parsing and serialization of TIFF tags, without interpreting them. EXIF has the same structure.

tifffile cannot write the EXIF and GPS image file directories (IFDs), and Pillow cannot write
16-bit color, so TIFF output is also serialized here.
"""

import struct
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import TiffTags
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from ..errors import InputError

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
BIGTIFF_VERSION = 43
SUB_IFD_TAGS = (IFD.Exif, IFD.GPSInfo, IFD.Interop)
FILE_HEADER = b"II*\0\x08\0\0\0"  # little-endian, with the first IFD at offset 8
IFD_ENTRY_BYTES, MAX_IFD_ENTRIES = 12, 4096
MAX_SHARED_BYTES = 1 << 20  # by which the tags' values may exceed the file size
COMPRESSION_NONE = 1
PHOTOMETRIC_GRAY, PHOTOMETRIC_RGB = 1, 2
# The `struct` format of one value, by TIFF field type. Types 16 to 18 are BigTIFF's.
VALUE_FORMATS = {1: "B", 2: "s", 3: "H", 4: "I", 5: "2I", 6: "b", 7: "B", 8: "h", 9: "i", 10: "2i"}
VALUE_FORMATS |= {11: "f", 12: "d", 13: "I", 16: "Q", 17: "q", 18: "Q"}


class TiffField(NamedTuple):
    field_type: int  # a key of VALUE_FORMATS
    value_count: int
    data: bytes  # little-endian


Tags = dict[int, "TiffField | Tags"]


def get_value_size(field_type: int) -> int:
    return struct.calcsize("<" + VALUE_FORMATS[field_type])


def make_numeric_field(*numbers: int, field_type: int = TiffTags.SHORT) -> TiffField:
    """Return a field of `numbers`. A rational takes two: its numerator and its denominator."""
    data = struct.pack(f"<{len(numbers)}{VALUE_FORMATS[field_type][-1]}", *numbers)
    return TiffField(field_type, len(data) // get_value_size(field_type), data)


def make_bytes_field(data: bytes, field_type: int = TiffTags.UNDEFINED) -> TiffField:
    return TiffField(field_type, len(data), data)


def get_integers(tags: Tags, tag: int) -> np.ndarray:
    """Return the values of a tag as unsigned integers, or an empty array if it is absent."""
    field = tags.get(tag)
    if not isinstance(field, TiffField):
        return np.zeros(0, np.uint32)
    return np.frombuffer(field.data, f"<u{get_value_size(field.field_type)}")


class TagReader:
    """Reads the tags of a TIFF file, a BigTIFF file or an EXIF block."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._file_size = file, file.seek(0, 2)
        self._remaining_bytes = self._file_size + MAX_SHARED_BYTES
        self._byte_order = "<" if self._read_bytes(0, 2) == b"II" else ">"

    def read_first_ifd(self) -> Tags:
        """Return the tags of the first IFD, except those whose data is outside the file."""
        with suppress(struct.error):
            is_bigtiff = self._read_values("H", 2) == (BIGTIFF_VERSION,)
            (offset,) = self._read_values("Q", 8) if is_bigtiff else self._read_values("I", 4)
            return self._read_ifd(offset, is_bigtiff, SUB_IFD_TAGS)
        return {}

    def _read_ifd(self, offset: int, is_bigtiff: bool, sub_ifd_tags: tuple[int, ...]) -> Tags:
        """`sub_ifd_tags` shrinks at each level, so that cyclic offsets cannot recurse forever."""
        count_format, word_format = ("Q", "Q") if is_bigtiff else ("H", "I")
        word_size = struct.calcsize(word_format)
        tags: Tags = {}
        with suppress(struct.error):
            for index in range(min(self._read_values(count_format, offset)[0], MAX_IFD_ENTRIES)):
                entry_offset = offset + struct.calcsize(count_format) + index * (4 + 2 * word_size)
                entry = self._read_values(f"HH2{word_format}", entry_offset)
                tag, field_type, value_count, data_offset = entry
                if field_type not in VALUE_FORMATS:
                    continue
                size = value_count * get_value_size(field_type)
                if size <= word_size:  # stored inline
                    data_offset = entry_offset + 4 + word_size
                data = self._read_bytes(data_offset, size)
                if len(data) < size:
                    continue
                field = self._make_field(tag, field_type, value_count, data)
                if tag in tags:  # decoders use the first occurrence
                    continue
                if tag in sub_ifd_tags:
                    sub_ifd_offset = int.from_bytes(field.data, "little")
                    remaining_tags = sub_ifd_tags[sub_ifd_tags.index(tag) + 1 :]
                    tags[tag] = self._read_ifd(sub_ifd_offset, is_bigtiff, remaining_tags)
                elif tag not in SUB_IFD_TAGS:
                    tags[tag] = field
        return tags

    def _make_field(self, tag: int, field_type: int, value_count: int, data: bytes) -> TiffField:
        if tag == Tag.IPTCNAA:  # a byte string, although Photoshop declares it as integers
            return make_bytes_field(data)
        item_size = struct.calcsize("<" + VALUE_FORMATS[field_type][-1])
        values = np.frombuffer(data, f"{self._byte_order}u{item_size}")
        return TiffField(field_type, value_count, values.astype(f"<u{item_size}").tobytes())

    def _read_values(self, struct_format: str, offset: int) -> tuple[int, ...]:
        layout = struct.Struct(self._byte_order + struct_format)
        return layout.unpack(self._read_bytes(offset, layout.size))

    def _read_bytes(self, offset: int, size: int) -> bytes:
        if offset + size > self._file_size:
            return b""
        self._remaining_bytes -= size
        if self._remaining_bytes < 0:
            raise InputError("the TIFF or EXIF tags are corrupt: their values overlap")
        self._file.seek(offset)
        return self._file.read(size)


def pack_tags(tags: Tags) -> bytes:
    """Return an EXIF block, which is also a TIFF file up to its pixel data."""
    return FILE_HEADER + pack_ifd(tags, len(FILE_HEADER))


def pack_ifd(tags: Tags, ifd_offset: int) -> bytes:
    entries, values = bytearray(), bytearray()
    values_offset = ifd_offset + 2 + IFD_ENTRY_BYTES * len(tags) + 4
    for tag, field in sorted(tags.items()):
        offset = values_offset + len(values)
        if isinstance(field, dict):
            entries += struct.pack("<HHII", tag, TiffTags.LONG, 1, offset)
            values += pack_ifd(field, offset)
        elif len(field.data) > 4:
            entries += struct.pack("<HHII", tag, field.field_type, field.value_count, offset)
            values += field.data + bytes(len(field.data) % 2)
        else:
            entries += struct.pack("<HHI4s", tag, *field)
    return struct.pack("<H", len(tags)) + entries + bytes(4) + values


def encode_tiff(image: np.ndarray, metadata_tags: Tags) -> bytes:
    """Return an uncompressed single-strip TIFF file of a contiguous RGB or grayscale image."""
    channel_count = image.shape[2] if image.ndim > 2 else 1
    photometric = PHOTOMETRIC_GRAY if channel_count == 1 else PHOTOMETRIC_RGB
    make_long_field = partial(make_numeric_field, field_type=TiffTags.LONG)
    tags = dict(metadata_tags)
    tags[Tag.Compression] = make_numeric_field(COMPRESSION_NONE)
    tags[Tag.ImageWidth] = make_long_field(image.shape[1])
    tags[Tag.ImageLength] = tags[Tag.RowsPerStrip] = make_long_field(image.shape[0])
    tags[Tag.SamplesPerPixel] = make_numeric_field(channel_count)
    tags[Tag.BitsPerSample] = make_numeric_field(*[8 * image.itemsize] * channel_count)
    tags[Tag.PhotometricInterpretation] = make_numeric_field(photometric)
    tags[Tag.StripByteCounts] = make_long_field(image.nbytes)
    tags[Tag.StripOffsets] = make_long_field(0)  # the header's length depends on this entry
    tags[Tag.StripOffsets] = make_long_field(len(pack_tags(tags)))
    return b"".join([pack_tags(tags), image.data])
