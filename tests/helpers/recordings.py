"""Short bags and videos of a simulated dive."""

from fractions import Fraction

import av
import numpy as np
from rosbags import interfaces, rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from helpers.image_messages import build_raw_fields, encode_image
from helpers.synthetic import render_frames

FRAME_SIZE, FRAME_COUNT = (160, 96), 6
CUSTOM_TYPE, CUSTOM_DEFINITION = "acme_msgs/msg/Altitude", "float64 metres\nstring sensor\n"


def get_sample_frames():
    return [frame.camera for frame in render_frames(FRAME_COUNT, FRAME_SIZE)]


def write_bag(
    path, suffix, compressed=False, cameras=("/front",), frame_indices=None, compression_mode=None
):
    """Write each camera at 10 Hz with its CameraInfo, and a topic of a custom message type.

    `compressed` selects PNG images; `compression_mode` is rosbag2's FILE, MESSAGE or STORAGE.
    """
    is_ros1 = suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    store.register(get_types_from_msg(CUSTOM_DEFINITION, CUSTOM_TYPE))
    if is_ros1:
        writer = rosbag1.Writer(path := path.with_suffix(suffix))
    else:
        plugin = rosbag2.StoragePlugin.MCAP if suffix == ".mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        if compression_mode:
            mode = rosbag2.CompressionMode[compression_mode]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    connections = {}

    def make_message(type_name, *values, **fields):
        return store.types["{}/msg/{}".format(*type_name.split("/"))](*values, **fields)

    def write_message(topic, time, message):
        type_name = message.__msgtype__
        if topic not in connections:
            qos = {"latching": 1} if is_ros1 else {"offered_qos_profiles": [make_best_effort_qos()]}
            connections[topic] = writer.add_connection(topic, type_name, typestore=store, **qos)
        serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
        writer.write(connections[topic], time, serialize(message, type_name))

    with writer:
        for index in frame_indices or range(FRAME_COUNT):
            time, image = 10**11 + index * 10**8, get_sample_frames()[index % FRAME_COUNT]
            stamp = make_message("builtin_interfaces/Time", *divmod(time, 10**9))
            sequence = [index] if is_ros1 else []
            header = make_message("std_msgs/Header", *sequence, stamp, "front")
            for camera in cameras:
                if compressed:
                    data = np.frombuffer(encode_image(image, ".png"), np.uint8)
                    message = make_message("sensor_msgs/CompressedImage", header, "png", data)
                else:
                    fields = build_raw_fields(image, "rgb8")
                    message = make_message("sensor_msgs/Image", header, **fields)
                write_message(f"{camera}/image_raw{'/compressed' * compressed}", time + 5, message)
                calibration = "", np.zeros(5), np.arange(9.0), np.zeros(9), np.zeros(12), 0, 0
                roi = make_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
                camera_info = make_message(
                    "sensor_msgs/CameraInfo", header, *FRAME_SIZE[::-1], *calibration, roi
                )
                write_message(f"{camera}/camera_info", time + 6, camera_info)
            write_message("/altitude", time + 7, store.types[CUSTOM_TYPE](index / 3, "dvl"))
    return path


def make_best_effort_qos():
    unset = interfaces.QosTime(0, 0)
    return interfaces.Qos(
        history=interfaces.QosHistory.KEEP_LAST,
        depth=7,
        reliability=interfaces.QosReliability.BEST_EFFORT,
        durability=interfaces.QosDurability.VOLATILE,
        deadline=unset,
        lifespan=unset,
        liveliness=interfaces.QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unset,
        avoid_ros_namespace_conventions=False,
    )


def write_video(
    path, timestamps_ms, pixel_format="yuv420p", with_audio=False, size=FRAME_SIZE, rotation=0
):
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 25, {"crf": "5", "preset": "ultrafast"})
        codec = video.codec_context
        codec.width, codec.height, codec.pix_fmt = *size, pixel_format
        video.time_base = codec.time_base = Fraction(1, 1000)
        if rotation:
            video.set_display_rotation(rotation)
        audio = container.add_stream("aac", 16_000, layout="mono") if with_audio else None
        for index, timestamp in enumerate(timestamps_ms):
            frame = av.VideoFrame.from_ndarray(get_sample_frames()[index % FRAME_COUNT], "bgr24")
            frame.pts, frame.time_base = timestamp, Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            samples = np.sin(np.arange(8000, dtype="f"))[None]
            audio_frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            audio_frame.sample_rate, audio_frame.pts = 16_000, 0
            container.mux([*audio.encode(audio_frame), *audio.encode()])
    return path
