"""The data types and the reader and writer interfaces that all bag storage formats share."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from mcap.records import Attachment, Metadata

QOS_KEY = "offered_qos_profiles"  # in the metadata of a ROS 2 channel
TopicFilter = Collection[str | None] | None  # None selects all topics


@dataclass(frozen=True)
class Channel:
    """A topic's declaration. The fields are not parsed, so any channel can be copied."""

    topic: str
    schema_name: str
    encoding: str  # of its messages, such as cdr, ros1 or json
    schema_encoding: str
    schema: bytes
    type_hash: str = ""
    metadata: tuple[tuple[str, str], ...] = ()

    @cached_property
    def message_type(self) -> str:
        """The message type in ROS 2 notation, such as `sensor_msgs/msg/Image`."""
        parts = self.schema_name.split("/")
        return "/msg/".join(parts) if len(parts) == 2 else self.schema_name

    @property
    def qos(self) -> str:
        return dict(self.metadata).get(QOS_KEY, "")


class Record(NamedTuple):
    """A serialized message. Times are in nanoseconds."""

    channel: Channel
    receive_time: int
    data: bytes
    publish_time: int | None = None
    sequence: int = 0


class StorageReader:
    """Base class for the reader of one storage file of a bag."""

    def __init__(self) -> None:
        self.message_counts: Counter[Channel] = Counter()
        self.metadata_records: list[Metadata] = []
        self.is_compressed = False
        self.is_truncated = False
        self.has_time_reversal = False  # whether the receive time of any channel decreases
        self.last_receive_time: int | None = None
        self._last_time_by_channel: dict[object, int] = {}

    def read_messages(self, topics: TopicFilter) -> Iterator[Record]:
        """Yield the messages in receive time order, as a player does.

        With `has_time_reversal` they are in file order: sorting would interleave two time spans.
        """
        raise NotImplementedError

    def read_attachments(self) -> Iterator[Attachment]:
        return iter(())

    def _track_receive_time(self, channel_id: object, receive_time: int) -> None:
        """Must be called for each message of a channel, in file order."""
        previous_time = self._last_time_by_channel.get(channel_id, receive_time)
        self.has_time_reversal |= receive_time < previous_time
        self._last_time_by_channel[channel_id] = self.last_receive_time = receive_time


class StorageWriter(Protocol):
    """The writer of one storage file."""

    def add_channel(self, channel: Channel) -> int:
        """Declare a channel and return its id."""

    def write_record(self, channel_id: int, record: Record) -> None: ...
