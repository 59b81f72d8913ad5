"""Writing of a bag with the ROS version, channels, attachments and metadata of an input bag."""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml
from rosbags import rosbag1

from ...errors import InputError
from .file_layout import METADATA_FILE, METADATA_ROOT_KEY, get_ros2_suffix
from .mcap_storage import McapStorageWriter
from .reader import EMBEDDED_METADATA_KEY, Bag
from .records import Channel, Record, StorageWriter
from .ros1_storage import Ros1StorageWriter
from .sqlite_storage import SqliteStorageWriter

STORAGE_IDENTIFIERS = {".mcap": "mcap", ".db3": "sqlite3"}
# Metadata versions, which store QoS policies as numbers or as names. Humble reads only the first.
NUMERIC_QOS_VERSION, NAMED_QOS_VERSION = 8, 9


class BagWriter:
    def __init__(self, storage: StorageWriter, input_bag: Bag) -> None:
        self._storage, self._input_bag = storage, input_bag
        channels = input_bag.message_counts
        self._channel_ids = {channel: storage.add_channel(channel) for channel in channels}
        self._message_counts: Counter[Channel] = Counter()
        self._time_range: tuple[int, ...] = ()

    def write_record(self, record: Record) -> None:
        if record.channel not in self._channel_ids:
            self._channel_ids[record.channel] = self._storage.add_channel(record.channel)
        self._storage.write_record(self._channel_ids[record.channel], record)
        self._message_counts[record.channel] += 1
        times = (*self._time_range, record.receive_time)
        self._time_range = min(times), max(times)

    def build_metadata(self, file: Path) -> dict[str, Any]:
        """Return the content of metadata.yaml. The copied QoS profiles determine its version."""
        channels = self._channel_ids
        has_named_qos = any(re.search(r"history: *[a-z]", channel.qos) for channel in channels)
        start_time, end_time = self._time_range or (0, 0)
        statistics = {
            "starting_time": {"nanoseconds_since_epoch": start_time},
            "duration": {"nanoseconds": end_time - start_time},
            "message_count": self._message_counts.total(),
        }
        topic_entries = [self._build_topic_entry(channel, has_named_qos) for channel in channels]
        return {
            "version": NAMED_QOS_VERSION if has_named_qos else NUMERIC_QOS_VERSION,
            "storage_identifier": STORAGE_IDENTIFIERS[get_ros2_suffix(file)],
            "relative_file_paths": [file.name],
            **statistics,
            "topics_with_message_count": topic_entries,
            "compression_format": "",
            "compression_mode": "",
            "files": [{"path": file.name, **deepcopy(statistics)}],  # avoids YAML aliases
            "custom_data": self._input_bag.custom_data or None,
            "ros_distro": "uw_recon_ros",
        }

    def _build_topic_entry(self, channel: Channel, has_named_qos: bool) -> dict[str, Any]:
        qos: Any = [] if has_named_qos else channel.qos
        if has_named_qos:
            with suppress(yaml.YAMLError):
                qos = yaml.safe_load(channel.qos) or []
        type_hash = channel.type_hash or self._input_bag.type_hashes.get(channel.message_type, "")
        topic = {
            "name": channel.topic,
            "type": channel.schema_name,
            "serialization_format": channel.encoding,
            "offered_qos_profiles": qos,
            "type_description_hash": type_hash,
        }
        return {"topic_metadata": topic, "message_count": self._message_counts[channel]}


def to_yaml(metadata: dict[str, Any]) -> str:
    return yaml.safe_dump(metadata, sort_keys=False)


def check_output_format(input_bag: Bag, path: Path) -> None:
    """Raise InputError unless `path` denotes an uncompressed bag of the input's ROS version."""
    is_ros1, suffix = input_bag.suffix == ".bag", path.suffix.lower()
    if is_ros1 != (suffix == ".bag") or suffix == ".zstd":
        expected = "a .bag file" if is_ros1 else "a directory, an .mcap or .db3 file,"
        raise InputError(f"cannot write {input_bag.path} to {path}: expected {expected} or a video")


@contextmanager
def create_bag(
    path: Path, input_bag: Bag, compress: bool, on_error: Callable[[str], None]
) -> Iterator[BagWriter]:
    """Create a .bag, .mcap or .db3 file, or else a directory with the input's storage format."""
    if input_bag.suffix == ".bag":
        ros1_writer = rosbag1.Writer(path)
        if compress:
            ros1_writer.set_compression(rosbag1.Writer.CompressionFormat.LZ4)
        with ros1_writer:
            yield BagWriter(Ros1StorageWriter(ros1_writer), input_bag)
        return
    # Readers put the file name in a URI, where these characters are reserved.
    file_name = re.sub("[#?%]", "_", path.stem) + input_bag.suffix
    file = path if get_ros2_suffix(path) else path / file_name
    file.parent.mkdir(exist_ok=True)
    if get_ros2_suffix(file) == ".mcap":
        writer_context = create_mcap_file(file, input_bag, compress)
    else:
        writer_context = create_sqlite_file(file, input_bag, on_error)
    with writer_context as writer:
        yield writer
    if file != path:
        (path / METADATA_FILE).write_text(to_yaml({METADATA_ROOT_KEY: writer.build_metadata(file)}))


@contextmanager
def create_mcap_file(path: Path, input_bag: Bag, compress: bool) -> Iterator[BagWriter]:
    encodings = {channel.encoding for channel in input_bag.message_counts}
    profile = "ros2" if "cdr" in encodings else "ros1"
    with path.open("xb") as file:
        storage = McapStorageWriter(file, profile, compress)
        mcap_writer = storage.mcap_writer
        for record in input_bag.metadata_records:
            mcap_writer.add_metadata(record.name, record.metadata)
        for attachment in input_bag.read_attachments():
            mcap_writer.add_attachment(
                attachment.create_time,
                attachment.log_time,
                attachment.name,
                attachment.media_type,
                attachment.data,
            )
        yield (writer := BagWriter(storage, input_bag))
        metadata_yaml = to_yaml(writer.build_metadata(path))
        mcap_writer.add_metadata("rosbag2", {EMBEDDED_METADATA_KEY: metadata_yaml})
        mcap_writer.finish()


@contextmanager
def create_sqlite_file(
    path: Path, input_bag: Bag, on_error: Callable[[str], None]
) -> Iterator[BagWriter]:
    unsupported = [f"attachment {attachment.name}" for attachment in input_bag.read_attachments()]
    for record in input_bag.metadata_records:
        if record.name != "rosbag2":
            unsupported.append(f"metadata record {record.name}")
    for name in unsupported:
        on_error(f"a .db3 file cannot store the {name}: write an .mcap file to keep it")
    with closing(sqlite3.connect(path)) as database:
        storage = SqliteStorageWriter(database)
        yield (writer := BagWriter(storage, input_bag))
        metadata = writer.build_metadata(path)
        storage.commit_with_metadata(metadata["version"], to_yaml(metadata))
