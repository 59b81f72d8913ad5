"""Construction and reading of bags with arbitrary messages, using `mcap` and `rosbags`."""

from fractions import Fraction

import av
import numpy as np
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from uw_recon_ros.messages.outputs import build_image_fields
from uw_recon_ros.recordings.bag.typestore import load_typestore

FRAME_PERIOD, START_TIME = 10**8, 10**11  # nanoseconds
FOXGLOVE = "foxglove_msgs/msg/CompressedVideo"
FFMPEG = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
TYPESTORE = get_typestore(Stores.EMPTY)
TYPESTORE.register(load_typestore("cdr").fielddefs)
for type_name, type_definition in {
    FOXGLOVE: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
    FFMPEG: "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\n"
    "uint8 flags\nbool is_bigendian\nuint8[] data",
}.items():
    TYPESTORE.register(get_types_from_msg(type_definition, type_name))


def get_frame_timestamp(index):
    return START_TIME + round(index * FRAME_PERIOD)


def make_bag_header(stamp, frame_id="camera"):
    time = TYPESTORE.types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
    return TYPESTORE.types["std_msgs/msg/Header"](time, frame_id)


def make_raw_image(image, stamp, **fields):
    message_class = TYPESTORE.types["sensor_msgs/msg/Image"]
    return message_class(make_bag_header(stamp), **build_image_fields(image) | fields)


def make_compressed_image(data, stamp, format="jpeg"):
    message_class = TYPESTORE.types["sensor_msgs/msg/CompressedImage"]
    return message_class(make_bag_header(stamp), format, np.frombuffer(data, np.uint8))


def make_raw_entries(topic, images):
    """Return `write_mcap` entries for a 10 Hz raw camera."""
    stamps = map(get_frame_timestamp, range(len(images)))
    return [
        (topic, stamp, make_raw_image(image, stamp))
        for stamp, image in zip(stamps, images, strict=True)
    ]


def make_video_messages(images, encoder, message_type, b_frame_count=0):
    """Yield one message for each encoded packet. Every fourth frame is a keyframe."""
    codec = av.CodecContext.create(encoder, "w")
    codec.height, codec.width = images[0].shape[:2]
    codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, 10)
    options = f"keyint=4:bframes={b_frame_count}:b-adapt=0:scenecut=0:repeat-headers=1:open-gop=0"
    if encoder == "libx265":
        options += ":log-level=none:pools=none"
    codec.options = {"crf": "10", f"{encoder[3:]}-params": options}
    frames = [av.VideoFrame.from_ndarray(image, "bgr24") for image in images]
    for index, frame in enumerate(frames):
        frame.pts = index
    codec_name = f"h{encoder[4:]}"
    for packet in [packet for frame in [*frames, None] for packet in codec.encode(frame)]:
        stamp, data = get_frame_timestamp(packet.pts), np.frombuffer(bytes(packet), np.uint8)
        header = make_bag_header(stamp)
        if message_type == FOXGLOVE:
            yield TYPESTORE.types[FOXGLOVE](header.stamp, header.frame_id, data, codec_name)
        elif message_type == FFMPEG:
            size = codec.width, codec.height
            yield TYPESTORE.types[FFMPEG](header, *size, encoder, packet.pts, 0, False, data)
        else:
            yield make_compressed_image(data, stamp, codec_name)


def write_mcap(path, entries, write_extras=lambda writer: None, profile="ros2", **options):
    """Write `entries` of (topic, receive time, message), then call `write_extras(writer)`."""
    with path.open("wb") as file:
        writer, channel_ids = Writer(file, **{"compression": CompressionType.NONE} | options), {}
        writer.start(profile)
        for topic, receive_time, message in entries:
            message_type = message.__msgtype__
            if topic not in channel_ids:
                definition = TYPESTORE.generate_msgdef(message_type, ros_version=2)[0].encode()
                schema_id = writer.register_schema(message_type, "ros2msg", definition)
                channel_ids[topic] = writer.register_channel(topic, "cdr", schema_id)
            data = bytes(TYPESTORE.serialize_cdr(message, message_type))
            writer.add_message(channel_ids[topic], receive_time, data, receive_time - 1, sequence=7)
        write_extras(writer)
        writer.finish()
    return path


def read_messages_in_file_order(path):
    """Return the messages of an MCAP file by topic, deserialized with the current definitions."""
    messages = {}
    with path.open("rb") as file:
        for schema, channel, record in make_reader(file).iter_messages(log_time_order=False):
            if schema.name in TYPESTORE.types:
                message = TYPESTORE.deserialize_cdr(record.data, schema.name)
                messages.setdefault(channel.topic, []).append(message)
    return messages


def read_topic_messages(path, topic):
    """Return the messages on `topic`, deserialized with the definitions stored in the bag."""
    with AnyReader([path]) as reader:
        connections = [entry for entry in reader.connections if entry.topic == topic]
        return [
            reader.deserialize(data, connection.msgtype)
            for connection, _, data in reader.messages(connections)
            if connection.topic == topic
        ]
