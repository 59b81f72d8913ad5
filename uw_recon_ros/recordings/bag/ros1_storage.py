"""ROS 1 bag storage: read with `rosbags` if it is indexed and in time order, else by scanning."""

import io
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from rosbags import rosbag1
from rosbags.rosbag1.reader import Header, normalize

from ...errors import InputError
from .decompression import decompress_buffer
from .records import Channel, Record, StorageReader, TopicFilter
from .recovery import get_written_length, scan_ros1_messages

ROS1_MAGIC = b"#ROSBAG V2.0\n"


def make_channel(
    topic: str, message_type: str, definition: str, md5sum: str, **fields: Any
) -> Channel:
    metadata = tuple((key, str(value)) for key, value in fields.items() if value not in (None, ""))
    schema_name = message_type.replace("/msg/", "/")
    return Channel(topic, schema_name, "ros1", "ros1msg", definition.encode(), md5sum, metadata)


def parse_connection(header: Header, data: bytes) -> Channel:
    connection_header = Header.read(io.BytesIO(len(data).to_bytes(4, "little") + data))
    fields = {key: value.decode() for key, value in connection_header.items()}
    return make_channel(
        normalize(header.get_string("topic")),
        fields["type"],
        fields["message_definition"],
        fields["md5sum"],
        callerid=fields.get("callerid"),
        latching=fields.get("latching"),
    )


class Ros1StorageReader(StorageReader):
    def __init__(self, path: Path, exit_stack: ExitStack) -> None:
        super().__init__()
        self._path = path
        self._channels: dict[int, Channel] = {}
        with path.open("rb") as file:
            if file.read(len(ROS1_MAGIC)) != ROS1_MAGIC:
                raise InputError("it does not start with the ROS 1 bag magic bytes")
        try:
            self._reader = exit_stack.enter_context(rosbag1.Reader(path))
        except rosbag1.ReaderError:  # the index is written last, so a truncated bag has none
            self.is_truncated = True
            self._build_index()
        else:
            self._read_index()

    def read_messages(self, topics: TopicFilter) -> Iterator[Record]:
        def is_selected(topic: str) -> bool:
            return topics is None or topic in topics

        if self.is_truncated or self.has_time_reversal:
            yield from (record for record in self._scan_file() if is_selected(record.channel.topic))
            return
        connections = [entry for entry in self._reader.connections if is_selected(entry.topic)]
        if connections:  # an empty list would select all topics
            for connection, receive_time, data in self._reader.messages(connections):
                yield Record(self._channels[connection.id], receive_time, data)

    def _read_index(self) -> None:
        for connection in self._reader.connections:
            channel = self._channels[connection.id] = make_channel(
                connection.topic,
                connection.msgtype,
                connection.msgdef.data,
                connection.digest,
                **connection.ext._asdict(),
            )
            self.message_counts[channel] += connection.msgcount
            for entry in sorted(self._reader.indexes[connection.id], key=lambda entry: entry[1:]):
                self._track_receive_time(connection.id, entry.time)
        compressions = {function: name for name, function in rosbag1.reader.decompressors.items()}
        for position, chunk in self._reader.chunks.items():
            compression = compressions[chunk.decompressor]
            self.is_compressed |= compression != "none"
            # `rosbags` itself decompresses without a limit.
            decompressor = partial(decompress_buffer, compression)
            self._reader.chunks[position] = chunk._replace(decompressor=decompressor)

    def _build_index(self) -> None:
        for record in self._scan_file():
            self.message_counts[record.channel] += 1
            self._track_receive_time(record.channel, record.receive_time)

    def _scan_file(self) -> Iterator[Record]:
        end = get_written_length(self._path) if self.is_truncated else None
        with self._path.open("rb") as file:
            file.seek(len(ROS1_MAGIC))
            messages = scan_ros1_messages(file, self._add_connection, end)
            for connection_id, receive_time, data in messages:
                yield Record(self._channels[connection_id], receive_time, data)

    def _add_connection(self, header: Header, data: bytes) -> None:
        self._channels[header.get_uint32("conn")] = parse_connection(header, data)


class Ros1StorageWriter:
    def __init__(self, writer: rosbag1.Writer) -> None:
        self._writer = writer

    def add_channel(self, channel: Channel) -> int:
        metadata = dict(channel.metadata)
        return self._writer.add_connection(
            channel.topic,
            channel.message_type,
            msgdef=channel.schema.decode(),
            md5sum=channel.type_hash,
            callerid=metadata.get("callerid"),
            latching=int(metadata["latching"]) if "latching" in metadata else None,
        ).id

    def write_record(self, channel_id: int, record: Record) -> None:
        self._writer.write(self._writer.connections[channel_id], record.receive_time, record.data)
