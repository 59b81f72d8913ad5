"""rosbag2's sqlite3 storage, in every schema version.

This uses `sqlite3`, because the `rosbags` reader always sorts by time, parses QoS profiles instead
of copying them, and rejects non-ROS schemas and paths that contain "#".
"""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rosbags.rosbag2.storage_sqlite3 import Sqlite3Writer

from .records import QOS_KEY, Channel, Record, StorageReader, TopicFilter
from .recovery import is_sqlite_truncated, recover_sqlite_file
from .typestore import get_humble_definition


def open_database(path: Path, temporary_directory: Path) -> sqlite3.Connection:
    """Open the database without writing to `path` or its directory."""
    uri = f"{recover_sqlite_file(path, temporary_directory).resolve().as_uri()}?mode=ro&immutable=1"
    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
    database.execute("PRAGMA writable_schema=ON")  # otherwise SQLite rejects a truncated file
    return database


class SqliteStorageReader(StorageReader):
    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        super().__init__()
        self._database, self._channels = database, {}
        definitions = {}
        with suppress(sqlite3.DatabaseError):  # Humble's schema lacks this table
            rows = self._read_table("message_definitions")
            definitions = {row["topic_type"]: row for row in rows}
        for topic_row in self._read_table("topics"):
            channel = self._channels[topic_row["id"]] = make_channel(topic_row, definitions)
            self.message_counts[channel] = 0
        self.is_truncated = is_sqlite_truncated(path)
        try:
            query = "SELECT topic_id, timestamp FROM messages ORDER BY id"
            for topic_id, receive_time in database.execute(query):
                self.message_counts[self._channels[topic_id]] += 1
                self._track_receive_time(topic_id, receive_time)
        except (sqlite3.DatabaseError, KeyError):
            self.is_truncated = True

    def read_messages(self, topics: TopicFilter) -> Iterator[Record]:
        topic_ids = ",".join(
            str(topic_id)
            for topic_id, channel in self._channels.items()
            if topics is None or channel.topic in topics
        )
        order = "id" if self.is_truncated or self.has_time_reversal else "timestamp, id"
        query = (
            "SELECT topic_id, timestamp, data FROM messages "
            f"WHERE topic_id IN ({topic_ids}) ORDER BY {order}"
        )
        try:
            for topic_id, receive_time, data in self._database.execute(query):
                yield Record(self._channels[topic_id], receive_time, data)
        except sqlite3.DatabaseError:
            if not self.is_truncated:
                raise

    def _read_table(self, table: str) -> list[dict[str, Any]]:
        cursor = self._database.execute(f"SELECT * FROM {table}")
        column_names = [column[0] for column in cursor.description]
        return [dict(zip(column_names, row, strict=True)) for row in cursor]


def make_channel(topic_row: dict[str, Any], definitions: dict[str, dict[str, Any]]) -> Channel:
    if definition := definitions.get(topic_row["type"]):
        schema_encoding, schema = definition["encoding"], definition["encoded_message_definition"]
    else:
        schema = get_humble_definition(topic_row["type"])
        schema_encoding = "ros2msg" if schema else ""
    return Channel(
        topic_row["name"],
        topic_row["type"],
        topic_row["serialization_format"],
        schema_encoding,
        schema.encode() if isinstance(schema, str) else schema,
        topic_row.get("type_description_hash", ""),
        ((QOS_KEY, topic_row.get(QOS_KEY, "")),),
    )


class SqliteStorageWriter:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._defined_types: set[str] = set()
        database.executescript(Sqlite3Writer.SQLITE_SCHEMA)

    def add_channel(self, channel: Channel) -> int:
        type_name, type_hash = channel.schema_name, channel.type_hash
        if channel.schema_encoding and type_name not in self._defined_types:
            self._defined_types.add(type_name)
            schema: str | bytes = channel.schema
            with suppress(UnicodeDecodeError):  # a protobuf schema is binary
                schema = channel.schema.decode()
            self._insert_row(
                "message_definitions", type_name, channel.schema_encoding, schema, type_hash
            )
        return self._insert_row(
            "topics", channel.topic, type_name, channel.encoding, channel.qos, type_hash
        )

    def write_record(self, channel_id: int, record: Record) -> None:
        self._insert_row("messages", channel_id, record.receive_time, record.data)

    def commit_with_metadata(self, version: int, metadata_yaml: str) -> None:
        self._insert_row("metadata", version, metadata_yaml)
        self._database.commit()

    def _insert_row(self, table: str, *values: Any) -> int:
        query = f"INSERT INTO {table} VALUES(NULL{', ?' * len(values)})"
        return self._database.execute(query, values).lastrowid or 0
