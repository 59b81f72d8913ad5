"""MCAP storage of any profile.

This uses `mcap`, because the `rosbags` reader rejects other profiles than ros2 and binary schemas,
and omits attachments, metadata, publish times and sequence numbers.
"""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.reader import SeekingReader
from mcap.writer import CompressionType, Writer

from ...errors import InputError
from ...messages.image_decoding import MAX_FRAME_BYTES
from .records import Channel, Record, StorageReader, TopicFilter
from .recovery import MCAP_MAGIC, MCAP_RECORD_PREFIX_BYTES, McapScanner, expand_mcap_chunk

TYPE_HASH_KEY = "topic_type_hash"  # in a channel's metadata


class McapStorageReader(StorageReader):
    """Reads through the summary section if it is complete, else by scanning the file."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        super().__init__()
        if file.read(len(MCAP_MAGIC)) != MCAP_MAGIC:
            raise InputError("it does not start with the MCAP magic bytes")
        file.seek(0)
        self._reader, self._scanner = SeekingReader(file, validate_crcs=True), McapScanner(path)
        self._file = file
        self._channels: dict[int, Channel] = {}
        self._chunk_indexes: list[records.ChunkIndex] = []
        length = self._scanner.written_length
        file.seek(max(0, length - len(MCAP_MAGIC)))
        self.is_truncated = length <= len(MCAP_MAGIC) or file.read() != MCAP_MAGIC
        summary = None
        with suppress(Exception):  # scanning does not need the summary
            summary = None if self.is_truncated else self._reader.get_summary()
        self._is_indexed = is_summary_complete(summary)
        self._has_attachments = False
        if self._is_indexed:
            self._read_index(summary, file)
        else:
            self._build_index()

    def read_messages(self, topics: TopicFilter) -> Iterator[Record]:
        messages: Iterator[Any]
        if self._is_indexed:
            messages = self._read_indexed_messages(topics)
        else:
            scanned = self._scanner.scan_records()
            messages = (record for record in scanned if isinstance(record, records.Message))
        for message in messages:
            channel = self._channels[message.channel_id]
            if topics is None or channel.topic in topics:
                yield Record(
                    channel, message.log_time, message.data, message.publish_time, message.sequence
                )

    def read_attachments(self) -> Iterator[records.Attachment]:
        if self._is_indexed:
            return self._reader.iter_attachments()
        scanned = self._scanner.scan_records() if self._has_attachments else ()
        return (record for record in scanned if isinstance(record, records.Attachment))

    def _read_indexed_messages(self, topics: TopicFilter) -> Iterator[records.Message]:
        """Merge the chunks by receive time, or concatenate them if there is a time reversal."""
        channel_ids = {
            channel_id
            for channel_id, channel in self._channels.items()
            if topics is None or channel.topic in topics
        }
        # A heap of the messages that a later chunk may precede, keyed by time and file position.
        pending: list[tuple[int, int, int, records.Message]] = []
        pending_bytes = 0
        for index in self._chunk_indexes:
            if index.message_index_offsets and channel_ids.isdisjoint(index.message_index_offsets):
                continue
            start_key = index.message_start_time, index.chunk_start_offset
            while pending and (pending[0][:2] < start_key or pending_bytes > MAX_FRAME_BYTES):
                yield (message := heapq.heappop(pending)[-1])
                pending_bytes -= len(message.data)
            self._file.seek(index.chunk_start_offset + MCAP_RECORD_PREFIX_BYTES)
            chunk = records.Chunk.read(ReadDataStream(self._file))
            for position, record in enumerate(expand_mcap_chunk(chunk)):
                if not isinstance(record, records.Message) or record.channel_id not in channel_ids:
                    continue
                if self.has_time_reversal:
                    yield record
                else:
                    key = record.log_time, index.chunk_start_offset, position
                    heapq.heappush(pending, (*key, record))
                    pending_bytes += len(record.data)
        yield from (entry[-1] for entry in sorted(pending))

    def _add_channel(self, record: records.Channel, schemas: dict[int, records.Schema]) -> Channel:
        schema = schemas.get(record.schema_id) or records.Schema(0, b"", "", "")
        channel = self._channels[record.id] = Channel(
            record.topic,
            schema.name,
            record.message_encoding,
            schema.encoding,
            schema.data,
            record.metadata.get(TYPE_HASH_KEY, ""),
            tuple(record.metadata.items()),
        )
        self.message_counts.setdefault(channel, 0)
        return channel

    def _read_index(self, summary: Any, file: IO[bytes]) -> None:
        counts = summary.statistics.channel_message_counts
        for channel_id, record in summary.channels.items():
            channel = self._add_channel(record, summary.schemas)
            self.message_counts[channel] += counts.get(channel_id, 0)
        self.metadata_records = list(self._reader.iter_metadata())
        for chunk_index in summary.chunk_indexes:
            self.is_compressed |= bool(chunk_index.compression)
            for channel_id, offset in chunk_index.message_index_offsets.items():
                file.seek(offset + MCAP_RECORD_PREFIX_BYTES)
                entries = records.MessageIndex.read(ReadDataStream(file)).records
                for receive_time, _ in sorted(entries, key=lambda entry: entry[1]):
                    self._track_receive_time(channel_id, receive_time)
        self._chunk_indexes = list(summary.chunk_indexes)
        if not self.has_time_reversal:
            self._chunk_indexes.sort(key=lambda index: index.message_start_time)

    def _build_index(self) -> None:
        schemas = {}
        for record in self._scanner.scan_records():
            if isinstance(record, records.Message):
                self.message_counts[self._channels[record.channel_id]] += 1
                self._track_receive_time(record.channel_id, record.log_time)
            elif isinstance(record, records.Schema):
                schemas[record.id] = record
            elif isinstance(record, records.Channel):
                self._add_channel(record, schemas)
            elif isinstance(record, records.Metadata):
                self.metadata_records.append(record)
            self._has_attachments |= isinstance(record, records.Attachment)
        self.is_compressed |= self._scanner.is_compressed
        self.is_truncated |= self._scanner.is_truncated


def is_summary_complete(summary: Any) -> bool:
    """Return whether the summary has all that indexed reading needs. Each part is optional."""
    return bool(
        summary
        and summary.statistics
        and summary.statistics.channel_message_counts
        and summary.chunk_indexes
        and len(summary.channels) >= summary.statistics.channel_count
        and all(channel.schema_id in (0, *summary.schemas) for channel in summary.channels.values())
    )


class McapStorageWriter:
    def __init__(self, file: IO[bytes], profile: str, compress: bool) -> None:
        compression = CompressionType.ZSTD if compress else CompressionType.NONE
        self.mcap_writer = Writer(file, compression=compression)
        self.mcap_writer.start(profile)
        self._schema_ids: dict[tuple[str, str, bytes], int] = {("", "", b""): 0}

    def add_channel(self, channel: Channel) -> int:
        schema = channel.schema_name, channel.schema_encoding, channel.schema
        if schema not in self._schema_ids:
            self._schema_ids[schema] = self.mcap_writer.register_schema(*schema)
        return self.mcap_writer.register_channel(
            channel.topic, channel.encoding, self._schema_ids[schema], dict(channel.metadata)
        )

    def write_record(self, channel_id: int, record: Record) -> None:
        publish_time = record.receive_time if record.publish_time is None else record.publish_time
        self.mcap_writer.add_message(
            channel_id, record.receive_time, record.data, publish_time, record.sequence
        )
