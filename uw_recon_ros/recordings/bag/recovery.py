"""Recovery of messages from storage files that are truncated or have no usable index."""

import io
import os
import shutil
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import EndOfFile
from mcap.opcode import Opcode
from mcap.stream_reader import StreamReader, breakup_chunk
from rosbags import rosbag1
from rosbags.rosbag1.reader import Header, RecordType, read_bytes, read_uint32

from .decompression import DecompressionLimitError, decompress_buffer

SCAN_BLOCK_BYTES = 1 << 20
MCAP_MAGIC = b"\x89MCAP0\r\n"
MCAP_RECORD_PREFIX_BYTES = 9  # the opcode and the length
SQLITE_HEADER = struct.Struct(">16xH10xI")  # the page size and the page count


def get_written_length(path: Path) -> int:
    """Return the file size without trailing zeros, which a power loss may leave."""
    with path.open("rb") as file:
        for offset in reversed(range(0, path.stat().st_size, SCAN_BLOCK_BYTES)):
            file.seek(offset)
            if data := file.read(SCAN_BLOCK_BYTES).rstrip(b"\0"):
                return offset + len(data)
    return 0


def expand_mcap_chunk(chunk: records.Chunk) -> list[Any]:
    """Return the records of a complete chunk. `mcap` itself decompresses without a limit."""
    data = decompress_buffer(chunk.compression, chunk.data)
    if len(data) < chunk.uncompressed_size:
        raise EndOfFile
    return breakup_chunk(replace(chunk, compression="", data=data), validate_crc=True)


class McapScanner:
    """Reads the data section of an MCAP file. The flags describe what has been scanned so far."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.written_length = get_written_length(path)
        self.is_compressed = self.is_truncated = False

    def scan_records(self) -> Iterator[Any]:
        """Yield the records, with chunks expanded, up to the first unreadable one."""
        with self._path.open("rb") as file:
            record_offset = len(MCAP_MAGIC)
            try:
                for record in StreamReader(file, emit_chunks=True).records:
                    if isinstance(record, records.DataEnd):
                        return
                    if file.tell() > self.written_length:
                        raise EndOfFile
                    if isinstance(record, records.Chunk):
                        self.is_compressed |= bool(record.compression)
                        yield from expand_mcap_chunk(record)
                    else:
                        yield record
                    if (record_offset := file.tell()) == self.written_length:
                        return
            except DecompressionLimitError:
                raise
            except Exception:  # each decompressor has its own exception types
                self.is_truncated = True
                if file.tell() >= self.written_length:
                    file.seek(record_offset)
                    yield from recover_mcap_chunk(file.read(self.written_length - record_offset))


def recover_mcap_chunk(data: bytes) -> Iterator[Any]:
    """Yield the complete records in `data`, if it is a truncated chunk."""
    with suppress(Exception):  # parsing always fails at the truncation
        if data[0] == Opcode.CHUNK:
            chunk = records.Chunk.read(ReadDataStream(io.BytesIO(data[MCAP_RECORD_PREFIX_BYTES:])))
            content = io.BytesIO(decompress_buffer(chunk.compression, chunk.data))
            yield from StreamReader(content, skip_magic=True).records


def scan_ros1_messages(
    file: BinaryIO, on_connection: Callable[[Header, bytes], None], end: int | None = None
) -> Iterator[tuple[int, int, bytes]]:
    """Yield each message's connection id, receive time and data, up to an incomplete record.

    `on_connection` receives the header and data of each connection record. `end` is the offset at
    which valid data stops. A chunk that was never closed has length 0, so its records are read as
    top-level records.
    """
    with suppress(rosbag1.ReaderError):
        while True:
            header = Header.read(file)
            record_type, length = header.get_uint8("op"), read_uint32(file)
            readable_length = length if end is None else max(0, min(length, end - file.tell()))
            if record_type == RecordType.CHUNK:
                compression = header.get_string("compression")
                content = io.BytesIO(decompress_buffer(compression, file.read(readable_length)))
                yield from scan_ros1_messages(content, on_connection)
            elif readable_length < length:
                return
            elif record_type == RecordType.CONNECTION:
                on_connection(header, read_bytes(file, length))
            elif record_type == RecordType.MSGDATA:
                yield header.get_uint32("conn"), header.get_time("time"), read_bytes(file, length)
            else:
                file.seek(length, io.SEEK_CUR)


def read_sqlite_header(path: Path) -> tuple[int, int]:
    """Return the page size in bytes and the page count that the header declares."""
    with path.open("rb") as file:
        page_size, page_count = SQLITE_HEADER.unpack(file.read(SQLITE_HEADER.size))
    return 1 << 16 if page_size == 1 else page_size, page_count


def is_sqlite_truncated(path: Path) -> bool:
    page_size, page_count = read_sqlite_header(path)
    return path.stat().st_size < page_size * page_count


def recover_sqlite_file(path: Path, temporary_directory: Path) -> Path:
    """Return `path` if it needs no repair, else a repaired copy in `temporary_directory`."""
    write_ahead_log = Path(f"{path}-wal")
    if write_ahead_log.exists() and write_ahead_log.stat().st_size:
        # After a crash, the last messages are only in the write-ahead log.
        path = shutil.copyfile(path, temporary_directory / "recovered.db3")
        shutil.copyfile(write_ahead_log, f"{path}-wal")
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint")
    if is_sqlite_truncated(path):
        # SQLite would pad a partial page with zeros and return a corrupt last message.
        page_size, length = read_sqlite_header(path)[0], get_written_length(path)
        if (aligned_length := length - length % page_size) < path.stat().st_size:
            path = shutil.copyfile(path, temporary_directory / "complete-pages.db3")
            os.truncate(path, aligned_length)
    return path
