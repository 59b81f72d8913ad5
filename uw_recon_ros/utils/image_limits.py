"""Rejection of image files whose decoding would cost far more than their frame size implies."""

import io
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
from PIL.ExifTags import Base as Tag

from ..errors import InputError
from .image_ops import SizeLimit, check_size
from .tiff_tags import TagReader, get_integers

PNG_SIGNATURE, JPEG_SIGNATURE = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"
PNG_HEADER = struct.Struct(">IIBB")  # width, height, bit depth and color type
PNG_CHANNEL_COUNTS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by color type
PNG_FORMAT_CHUNKS = (b"IHDR", b"PLTE", b"tRNS")
MAX_SEGMENT_COUNT = 50_000  # JPEG segments or PNG chunks, plus one for each kB of the file
MAX_SURPLUS_BYTES = 1 << 20  # covers PNG's interlacing, and the padding of some encoders
INFLATE_BLOCK_BYTES = 1 << 12  # of input, which inflates to at most 4.3 MB

JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # one with a length, or the end
START_OF_SCAN, END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
MAX_JPEG_SCANS = 40  # progressive encoders write up to 18, and each is a pass over the image

MAX_TIFF_SAMPLES, MAX_BYTES_PER_PIXEL = 8, 9  # the latter is 16-bit RGBA with padded tiles
MAX_TIFF_SEGMENTS = 150_000  # strips or tiles
MAX_PADDED_TILE_PIXELS = 4096**2  # a small image may be stored in one large tile
IMAGE_DEPTH_TAG, TILE_DEPTH_TAG = 32997, 32998
# None, CCITT, LZW, JPEG, Deflate, PackBits, LZMA and ZSTD. The others have unchecked frame sizes.
TIFF_COMPRESSIONS = {1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946, 34925, 34926, 50000}
TIFF_COMPRESSION_NAMES = {34712: "JPEG 2000", 34887: "LERC", 50001: "WebP", 50002: "JPEG XL"}


def check_segment_count(count: int, data: bytes, description: str) -> None:
    if count > (max_count := MAX_SEGMENT_COUNT + len(data) // 1000):
        raise InputError(f"the file has more than {max_count:,} {description}")


def iterate_png_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the name and the record of each chunk before IEND: length, name, payload and CRC."""
    offset, count = len(PNG_SIGNATURE), 0
    while offset + 12 <= len(data):
        length, name = struct.unpack_from(">I4s", data, offset)
        if name == b"IEND":
            return
        check_segment_count(count := count + 1, data, "PNG chunks")
        yield name, memoryview(data)[offset : (offset := offset + 12 + length)]
    raise InputError("the PNG is damaged or truncated")


def pack_png_chunk(name: bytes, payload: bytes) -> bytes:
    checksum = zlib.crc32(payload, zlib.crc32(name))
    return b"".join([struct.pack(">I", len(payload)), name, payload, struct.pack(">I", checksum)])


def inflate_png(data: bytes, limit: SizeLimit) -> bytes:
    """Return an uncompressed PNG with the same pixels, and without metadata.

    libpng would inflate any amount of surplus pixel data and text.
    """
    chunks = list(iterate_png_chunks(data))
    output, compressor, byte_count = io.BytesIO(), zlib.compressobj(level=0), 0
    output.write(PNG_SIGNATURE)
    output.writelines(record for name, record in chunks if name in PNG_FORMAT_CHUNKS)
    try:
        width, height, bit_depth, color_type = PNG_HEADER.unpack_from(dict(chunks[:1])[b"IHDR"], 8)
        check_size(width, height, limit)
        row_bytes = 2 + width * PNG_CHANNEL_COUNTS[color_type] * min(bit_depth, 16) // 8
        for block in inflate_blocks(record[8:-4] for name, record in chunks if name == b"IDAT"):
            if (byte_count := byte_count + len(block)) > height * row_bytes + MAX_SURPLUS_BYTES:
                raise InputError(f"the PNG has more pixel data than {width}x{height} pixels need")
            output.write(pack_png_chunk(b"IDAT", compressor.compress(block)))
    except (KeyError, struct.error, zlib.error) as error:
        raise InputError("the PNG is damaged or truncated") from error
    output.write(pack_png_chunk(b"IDAT", compressor.flush()) + pack_png_chunk(b"IEND", b""))
    return output.getvalue()


def inflate_blocks(payloads: Iterable[memoryview]) -> Iterator[bytes]:
    """Yield the content of the zlib stream that `payloads` form, in blocks of bounded size."""
    decompressor = zlib.decompressobj()
    for payload in payloads:
        for offset in range(0, len(payload), INFLATE_BLOCK_BYTES):
            yield decompressor.decompress(payload[offset : offset + INFLATE_BLOCK_BYTES])
            if decompressor.eof:
                return
    raise zlib.error("incomplete stream")


def check_jpeg_structure(data: bytes) -> None:
    """Raise InputError if a JPEG has too many scans or segments, or megabytes between segments."""
    offset, segment_count, scan_count, padding_bytes = len(JPEG_SIGNATURE), 0, 0, 0
    while offset < len(data):
        match = JPEG_MARKER.search(data, offset)
        if not scan_count:  # Pillow skips this padding byte by byte
            padding_bytes += (match.start() if match else len(data)) - offset
        if padding_bytes > MAX_SURPLUS_BYTES:
            raise InputError("the JPEG is damaged: its header has more than 1 MB of padding")
        if not match or match[0] == END_OF_IMAGE:
            return
        check_segment_count(segment_count := segment_count + 1, data, "JPEG segments")
        if (scan_count := scan_count + (match[0] == START_OF_SCAN)) > MAX_JPEG_SCANS:
            raise InputError(f"the JPEG has more than {MAX_JPEG_SCANS} scans")
        offset = match.end() + int.from_bytes(data[match.end() : match.end() + 2], "big")


def check_tiff_layout(file: BinaryIO, limit: SizeLimit) -> None:
    """Raise InputError unless the first page's size, samples, tiles and compression are valid."""
    tags = TagReader(file).read_first_ifd()

    def get_value(tag: int, default: int) -> int:
        return int(values.max()) if len(values := get_integers(tags, tag)) else default

    width, height = get_value(Tag.ImageWidth, -1), get_value(Tag.ImageLength, -1)
    if min(width, height) < 0:
        raise InputError("the TIFF is corrupt or truncated")
    check_size(width, height, limit)
    if (code := get_value(Tag.Compression, 1)) not in TIFF_COMPRESSIONS:
        name = TIFF_COMPRESSION_NAMES.get(code, code)
        raise InputError(f"TIFF compression {name} is not supported: save it with LZW or Deflate")
    if (sample_count := get_value(Tag.SamplesPerPixel, 1)) > MAX_TIFF_SAMPLES:
        expected = f"at most {MAX_TIFF_SAMPLES}"
        raise InputError(f"the TIFF has {sample_count} samples per pixel; expected {expected}")
    if max(get_value(IMAGE_DEPTH_TAG, 1), get_value(TILE_DEPTH_TAG, 1)) > 1:
        raise InputError("the TIFF is a volume; expected a two-dimensional image")
    tile_width, tile_height = get_value(Tag.TileWidth, 0) or 1, get_value(Tag.TileLength, 0) or 1
    pixel_count = (width + -width % tile_width) * (height + -height % tile_height)
    if pixel_count > 4 * width * height + MAX_PADDED_TILE_PIXELS:
        tile_size = f"{tile_width}x{tile_height}"
        raise InputError(f"the TIFF's {tile_size} tiles are too large for {width}x{height} pixels")
    decoded_bytes = pixel_count * sample_count * get_value(Tag.BitsPerSample, 1) // 8
    if decoded_bytes > (max_bytes := MAX_BYTES_PER_PIXEL * limit.max_pixel_count):
        sizes = f"{decoded_bytes / 1e6:,.0f} MB; expected at most {max_bytes / 1e6:,.0f} MB"
        raise InputError(f"the TIFF's tiles and samples decode to {sizes}")
    for tag in (Tag.StripByteCounts, Tag.TileByteCounts):
        byte_counts = get_integers(tags, tag)
        if len(byte_counts) > MAX_TIFF_SEGMENTS:
            raise InputError(f"the TIFF has more than {MAX_TIFF_SEGMENTS:,} strips or tiles")
        if byte_counts.sum(dtype=np.float64) > file.seek(0, 2) + 2 * decoded_bytes:
            raise InputError("the TIFF is corrupt: its strips or tiles overlap")
