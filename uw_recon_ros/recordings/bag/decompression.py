"""Decompression of a bag's messages, chunks and files, with a limit on the decompressed size."""

import bz2
import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import lz4.frame
import zstandard

from ...errors import InputError
from ...messages.image_decoding import MAX_FRAME_BYTES

# Data may decompress to MAX_FRAME_BYTES, or to these multiples of its size if that is more.
MAX_BUFFER_RATIO, MAX_FILE_RATIO = 20, 1000
BLOCK_BYTES = 1 << 24
STREAM_DECOMPRESSORS = {"bz2": bz2.BZ2Decompressor, "lz4": lz4.frame.LZ4FrameDecompressor}


class DecompressionLimitError(InputError):
    """Compressed data exceeds the size limit. Unlike corrupt data, it has no recoverable prefix."""

    def __init__(self, compressed_size: int, max_bytes: int) -> None:
        limit = f"the limit of {max_bytes / 1e6:,.0f} MB"
        super().__init__(f"{compressed_size:,} compressed bytes expand beyond {limit}")


def iterate_blocks(compression: str, data: bytes) -> Iterator[bytes]:
    if compression == "zstd":
        yield from zstandard.ZstdDecompressor().read_to_iter(data, write_size=1 << 18)
        return
    if compression not in STREAM_DECOMPRESSORS:
        raise InputError(f"unsupported compression {compression!r}; expected zstd, lz4 or bz2")
    decompressor = STREAM_DECOMPRESSORS[compression]()
    yield decompressor.decompress(data, BLOCK_BYTES)
    while not decompressor.eof and (block := decompressor.decompress(b"", BLOCK_BYTES)):
        yield block


def decompress_buffer(compression: str, data: bytes) -> bytes:
    """Return a message or a chunk, or its decodable prefix if it is truncated."""
    if compression in ("", "none"):  # as in MCAP and in ROS 1
        return data
    max_bytes = max(MAX_FRAME_BYTES, MAX_BUFFER_RATIO * len(data))
    # A declared size may be absent or wrong, so the output is counted. Small outputs are kept,
    # and a large one is decompressed again, so that refusing it needs no memory.
    first_blocks, byte_count = [], 0
    for block in iterate_blocks(compression, data):
        if (byte_count := byte_count + len(block)) > max_bytes:
            raise DecompressionLimitError(len(data), max_bytes)
        if byte_count <= 2 * BLOCK_BYTES:
            first_blocks.append(block)
    if byte_count <= 2 * BLOCK_BYTES:
        return b"".join(first_blocks)
    output = io.BytesIO()
    output.writelines(iterate_blocks(compression, data))
    return output.getvalue()


def decompress_file(path: Path, output_path: Path) -> None:
    """Decompress a zstd file, up to the first error if it is truncated or corrupt."""
    file_size = path.stat().st_size
    max_bytes = max(MAX_FRAME_BYTES, MAX_FILE_RATIO * file_size)
    with path.open("rb") as file, output_path.open("wb") as output, suppress(zstandard.ZstdError):
        reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        while block := reader.read1():
            if output.tell() + len(block) > max_bytes:
                error = DecompressionLimitError(file_size, max_bytes)
                raise InputError(f"{error}: if that is expected, run `zstd -d` on it first")
            output.write(block)
