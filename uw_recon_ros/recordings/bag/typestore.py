"""Serialization of the message types that are decoded or created. Others are copied as bytes."""

from functools import cache
from pathlib import Path
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from ...errors import InputError
from ...messages.outputs import CUSTOM_TYPES
from .records import QOS_KEY, Channel

STORES_BY_ENCODING = {"cdr": Stores.ROS2_JAZZY, "ros1": Stores.ROS1_NOETIC}
FOXGLOVE_DEFINITION = (
    "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
)
FFMPEG_DEFINITION = (
    "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\n"
    "uint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data"
)
# For bags that store no definitions. The keys omit the package, because drivers vendor these types.
COMPRESSED_TYPE_DEFINITIONS = {
    "CompressedVideo": FOXGLOVE_DEFINITION,
    "CompressedImage": FOXGLOVE_DEFINITION,
    "FFMPEGPacket": FFMPEG_DEFINITION,
}


@cache
def load_typestore(encoding: str) -> Typestore:
    """Return the standard message types for `encoding`, plus those of uw_recon_msgs."""
    store = get_typestore(STORES_BY_ENCODING[encoding])
    for message_type in CUSTOM_TYPES:
        definition = Path(__file__).with_name(f"{Path(message_type).name}.msg").read_text()
        store.register(get_types_from_msg(definition, message_type))
    return store


@cache
def load_channel_typestore(channel: Channel) -> Typestore:
    """Return a typestore that includes the channel's message type."""
    if channel.message_type in load_typestore(channel.encoding).types:
        return load_typestore(channel.encoding)
    stored = channel.schema_encoding in ("ros1msg", "ros2msg") and channel.schema.decode()
    definition = stored or COMPRESSED_TYPE_DEFINITIONS[Path(channel.message_type).name]
    store = get_typestore(STORES_BY_ENCODING[channel.encoding])
    store.register(
        {
            channel.message_type: get_types_from_msg(definition, channel.message_type)[
                channel.message_type
            ]
        }
    )
    return store


def deserialize_message(channel: Channel, data: bytes) -> Any:
    try:
        store = load_channel_typestore(channel)
        deserialize = (
            store.deserialize_ros1 if channel.encoding == "ros1" else store.deserialize_cdr
        )
        return deserialize(data, channel.message_type)
    except Exception as error:
        raise InputError(f"not a valid {channel.message_type} message: {error}") from error


def serialize_message(message: Any, encoding: str) -> Any:
    store = load_typestore(encoding)
    serialize = store.serialize_ros1 if encoding == "ros1" else store.serialize_cdr
    return serialize(message, message.__msgtype__)


def to_cdr(channel: Channel, data: bytes) -> bytes:
    """Return a serialized message in CDR encoding. Raises InputError if it is invalid."""
    deserialize_message(channel, data)
    is_ros1 = channel.encoding == "ros1"
    return bytes(load_typestore("cdr").ros1_to_cdr(data, channel.message_type) if is_ros1 else data)


def get_header(channel: Channel, message: Any) -> Any:
    """Return the message's header. For a Foxglove message, which has none, construct one."""
    if hasattr(message, "header"):
        return message.header
    ros1_fields = {"seq": 0} if channel.encoding == "ros1" else {}
    header_class = load_typestore(channel.encoding).types["std_msgs/msg/Header"]
    return header_class(**ros1_fields, stamp=message.timestamp, frame_id=message.frame_id)


def make_output_channel(topic: str, message_type: str, encoding: str) -> Channel:
    store = load_typestore(encoding)
    if encoding == "ros1":
        definition, md5sum = store.generate_msgdef(message_type)
        schema_name = message_type.replace("/msg/", "/")
        return Channel(topic, schema_name, encoding, "ros1msg", definition.encode(), md5sum)
    schema = store.generate_msgdef(message_type, ros_version=2)[0].encode()
    type_hash = store.hash_rihs01(message_type)
    return Channel(topic, message_type, encoding, "ros2msg", schema, type_hash, ((QOS_KEY, ""),))


@cache
def load_humble_typestore() -> Typestore:
    return get_typestore(Stores.ROS2_HUMBLE)


def get_humble_definition(message_type: str) -> str:
    """Return the definition of a standard type, or "" for a custom type.

    Humble's sqlite3 bags store no definitions, but viewers need them in the output.
    """
    store = load_humble_typestore()
    if message_type not in store.types:
        return ""
    return store.generate_msgdef(message_type, ros_version=2)[0]
