"""Reading of a bag, in any storage format and with any number of splits, as one message stream."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir, mkdtemp

import yaml
from mcap.records import Attachment, Metadata

from ...errors import InputError
from ...utils.staging import create_staging_directory, remove_abandoned_directories
from .decompression import DecompressionLimitError, decompress_buffer, decompress_file
from .file_layout import (
    METADATA_ERRORS,
    METADATA_FILE,
    METADATA_ROOT_KEY,
    find_storage_files,
    get_bag_suffix,
    get_base_name,
    group_splits,
    make_multiple_bags_error,
    read_listed_names,
)
from .mcap_storage import McapStorageReader
from .records import Channel, Record, StorageReader, TopicFilter
from .ros1_storage import Ros1StorageReader
from .sqlite_storage import SqliteStorageReader, open_database

log = logging.getLogger(__name__)
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
EMBEDDED_METADATA_KEY = "serialized_metadata"  # in the MCAP record that duplicates metadata.yaml


class Bag:
    """An open bag. Unreadable data is skipped and described in `errors`."""

    def __init__(self, path: Path, exit_stack: ExitStack) -> None:
        files = find_storage_files(path) if path.exists() else []
        if not files:
            expected = "a .bag, .mcap or .db3 file, or a directory of them"
            raise InputError(f"{path} is not a bag: expected {expected}")
        self.path, self.is_compressed = path, False
        self.type_hashes: dict[str, str] = {}  # by message type; an MCAP file may omit them
        self.custom_data: dict[str, str] = {}
        self._file_errors: dict[Path, str] = {}
        self._readers: dict[Path, StorageReader] = {}
        if (path / METADATA_FILE).is_file():
            self._load_metadata((path / METADATA_FILE).read_bytes())
        listed_names = read_listed_names(path)
        remove_abandoned_directories(Path(gettempdir()))
        self._temporary_root = exit_stack.enter_context(
            create_staging_directory(Path(gettempdir()))
        )
        splits = group_splits(path, files, listed_names)
        for copies in splits:
            self._open_split(copies, exit_stack)
        if not self._readers:
            raise InputError("; ".join(self.errors))
        self._check_splits(files, splits, listed_names)
        self.suffix = get_bag_suffix(next(iter(self._readers)))
        self.message_counts: Counter[Channel] = Counter()
        self.metadata_records: list[Metadata] = []
        for reader in self._readers.values():
            self.message_counts.update(reader.message_counts)
            self.is_compressed |= reader.is_compressed
            for record in reader.metadata_records:
                if EMBEDDED_METADATA_KEY in record.metadata:
                    self._load_metadata(record.metadata[EMBEDDED_METADATA_KEY])
                else:
                    self.metadata_records.append(record)
        # A topic with multiple channels maps to the one with the highest message count.
        ascending_counts = self.message_counts.most_common()[::-1]
        self.channels = {channel.topic: channel for channel, _ in ascending_counts}

    @property
    def errors(self) -> list[str]:
        return [f"{file} {error}" for file, error in self._file_errors.items()]

    def count_messages(self, *topics: str) -> int:
        counts = self.message_counts.items()
        return sum(count for channel, count in counts if channel.topic in topics)

    def read_messages(self, topics: TopicFilter = None) -> Iterator[Record]:
        """Yield the decompressed messages on `topics`, split by split."""
        for file, reader in self._readers.items():
            last_time = None
            try:
                for record in reader.read_messages(topics):
                    last_time = record.receive_time
                    try:
                        yield self._decompress_record(record)
                    except DecompressionLimitError as error:
                        position = f"{record.channel.topic} at {last_time / 1e9:.3f} s"
                        self._file_errors[file] = f"has an oversized message on {position}: {error}"
            except DecompressionLimitError as error:
                readable_end = format_readable_end(last_time)
                self._file_errors[file] = f"has an oversized chunk ({error}): {readable_end}"
            except Exception as error:  # each parser has its own exception types
                self._file_errors[file] = f"is corrupt ({error}): {format_readable_end(last_time)}"

    def read_attachments(self) -> Iterator[Attachment]:
        for file, reader in self._readers.items():
            try:
                yield from reader.read_attachments()
            except Exception as error:
                self._file_errors.setdefault(file, f"has a corrupt attachment ({error})")

    def _decompress_record(self, record: Record) -> Record:
        """Undo per-message compression. A CDR header never equals the zstd magic bytes."""
        if record.channel.encoding != "cdr" or record.data[:4] != ZSTD_MAGIC:
            return record
        self.is_compressed = True
        return record._replace(data=decompress_buffer("zstd", record.data))

    def _open_split(self, copies: list[Path], exit_stack: ExitStack) -> None:
        """Open the copy of a split that has the highest count of readable messages."""
        readers, errors = {}, {}
        for file in copies:
            try:
                reader = readers[file] = open_storage_file(file, self._temporary_root, exit_stack)
            except Exception as error:
                errors[file] = f"cannot be read: {str(error) or 'unexpected end of file'}"
            else:
                if not reader.is_truncated:
                    break
        if not readers:
            self._file_errors |= errors
            return
        file, reader = max(
            readers.items(),
            key=lambda item: (item[1].message_counts.total(), not item[1].is_truncated),
        )
        self._readers[file] = reader
        if reader.is_truncated:
            readable_end = format_readable_end(reader.last_receive_time)
            self._file_errors[file] = f"is truncated: {readable_end}"

    def _check_splits(
        self, files: list[Path], splits: list[list[Path]], listed_names: set[str]
    ) -> None:
        """Reject unlisted splits without a common topic, and report missing or extra files."""
        topic_sets = [
            {channel.topic for channel in reader.message_counts}
            for reader in self._readers.values()
            if reader.message_counts
        ]
        have_common_topic = any(topic_sets[0] & other for other in topic_sets[1:])
        if not listed_names and len(topic_sets) > 1 and not have_common_topic:
            raise make_multiple_bags_error(self.path, files)
        for name in sorted(listed_names - set(map(get_base_name, files))):
            self._file_errors[self.path / name] = f"is listed in {METADATA_FILE} but missing"
        for file in sorted(set(files).difference(*splits)):
            log.warning("skipped %s: %s does not list it", file, METADATA_FILE)

    def _load_metadata(self, text: str | bytes) -> None:
        """Store the custom data and the type hashes of rosbag2 metadata."""
        with suppress(*METADATA_ERRORS):  # the storage files are sufficient without it
            metadata = yaml.safe_load(text)
            metadata = metadata.get(METADATA_ROOT_KEY, metadata)
            self.custom_data |= dict(metadata.get("custom_data") or {})
            for entry in metadata["topics_with_message_count"]:
                topic = entry["topic_metadata"]
                self.type_hashes[topic["type"]] = topic.get("type_description_hash", "")


def format_readable_end(last_receive_time: int | None) -> str:
    if last_receive_time is None:
        return "no message is readable"
    return f"the last readable message is at {last_receive_time / 1e9:.3f} s"


def open_storage_file(file: Path, temporary_root: Path, exit_stack: ExitStack) -> StorageReader:
    suffix, is_zstd = get_bag_suffix(file), file.suffix.lower() == ".zstd"
    if suffix == ".bag":
        return Ros1StorageReader(file, exit_stack)
    temporary_directory = Path(mkdtemp(dir=temporary_root))
    path = temporary_directory / f"decompressed{suffix}" if is_zstd else file
    if is_zstd:
        decompress_file(file, path)
    reader: StorageReader
    if suffix == ".mcap":
        reader = McapStorageReader(path, exit_stack.enter_context(path.open("rb")))
    else:
        database = exit_stack.enter_context(closing(open_database(path, temporary_directory)))
        reader = SqliteStorageReader(path, database)
    reader.is_compressed |= is_zstd
    return reader


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    with ExitStack() as exit_stack:
        yield Bag(path, exit_stack)
