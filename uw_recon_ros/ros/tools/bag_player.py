"""The `bag_player` executable, started by `bag:=`, which publishes one camera of a bag."""

import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, NoReturn

from ...errors import InputError
from ...messages.outputs import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, build_image_fields
from ...recordings.bag.clock import SteadyClock
from ...recordings.bag.discovery import find_mask_topics, select_camera
from ...recordings.bag.frame_decoder import BagFrame, FrameDecoder
from ...recordings.bag.reader import Bag, open_bag
from ...recordings.bag.records import Record
from ...recordings.bag.typestore import to_cdr
from ...utils.filesystem import expand_user_path
from ..main import exit_on_import_error, run_ros_program

try:
    from rclpy.node import Node
    from rosgraph_msgs.msg import Clock

    from ..messages import MESSAGE_CLASSES, create_message
    from ..readiness import ReadinessClient
except ImportError as import_error:
    exit_on_import_error(import_error)

SUBSCRIBER_TIMEOUT = 10.0  # seconds to wait for output subscribers, once the node responds
SHUTDOWN_DELAY = 1.0  # seconds for the delivery of the last messages
QUEUE_DEPTH = 5


class ScheduledMessage(NamedTuple):
    receive_time: int  # in the bag, in nanoseconds
    publisher: Any
    message: Any  # a message object, or its CDR bytes


class BagPlayer:
    def __init__(self, node: Node, stop_event: threading.Event) -> None:
        self._node, self._stop_event, self._logger = node, stop_event, node.get_logger()
        self._path = expand_user_path(node.declare_parameter("bag", "").value, "bag")
        self._base_topic = node.resolve_topic_name("image_raw").removesuffix("/compressed")
        is_compressed = node.declare_parameter("transport", "").value == "compressed"
        self._image_type = COMPRESSED_IMAGE if is_compressed else IMAGE
        image_topic = f"{self._base_topic}/compressed" if is_compressed else "image_raw"
        self._image_publisher = self._create_publisher(self._image_type, image_topic)
        self._info_publisher = self._create_publisher(CAMERA_INFO, "camera_info")
        use_sim_time = node.get_parameter("use_sim_time").value
        self._clock_publisher = node.create_publisher(Clock, "/clock", 1) if use_sim_time else None
        self._readiness = ReadinessClient(node, self._image_publisher.topic_name, stop_event)

    def play_bag(self) -> None:
        """Wait for the node and its subscribers, then publish the bag at its recorded rate."""
        with open_bag(self._path) as bag:
            camera = select_camera(bag, self._base_topic, self._logger.info, self._image_type)
            recorded_type = bag.channels[camera.image_topic].message_type
            if self._image_type == COMPRESSED_IMAGE and recorded_type != COMPRESSED_IMAGE:
                raise InputError(
                    f"{camera.image_topic} has type {recorded_type}, but transport:=compressed "
                    f"expects {COMPRESSED_IMAGE}: use transport:=raw"
                )
            publishers = {
                camera.image_topic: self._image_publisher,
                camera.info_topic: self._info_publisher,
            }
            if mask_topic := find_mask_topics(bag, [camera], ()).get(camera):
                publishers[mask_topic] = self._create_publisher(IMAGE, "external_mask")
            self._logger.info(
                f"waiting for the node, to play {camera.image_topic} from {self._path}"
            )
            self._wait_until_ready(list(publishers.values()))
            clock = SteadyClock(bag, camera.image_topic)
            self._publish_messages(self._read_messages(bag, publishers), clock)
            for error in bag.errors:
                self._logger.warning(error)
        self._stop_event.wait(SHUTDOWN_DELAY)
        self._logger.info("playback has finished")

    def _create_publisher(self, message_type: str, topic: str) -> Any:
        return self._node.create_publisher(MESSAGE_CLASSES[message_type], topic, QUEUE_DEPTH)

    def _wait_until_ready(self, publishers: list[Any]) -> None:
        self._readiness.wait_for_node()
        if not self._readiness.wait_for_subscribers(publishers, SUBSCRIBER_TIMEOUT):
            self._logger.warning(
                f"output subscribers are absent or unmatched after {SUBSCRIBER_TIMEOUT:.0f} s: "
                "starting playback"
            )

    def _publish_messages(self, messages: Iterator[ScheduledMessage], clock: SteadyClock) -> None:
        start_time = None  # of the first frame
        for receive_time, publisher, message in messages:
            is_frame = publisher is self._image_publisher
            offset = (
                clock.advance_to_frame(receive_time)
                if is_frame
                else clock.get_elapsed_time(receive_time)
            )
            delay = 0 if start_time is None else start_time + offset / 1e9 - time.monotonic()
            if self._stop_event.wait(delay):
                return
            if self._clock_publisher and is_frame:
                clock_message = Clock()
                clock_message.clock.sec, clock_message.clock.nanosec = divmod(receive_time, 10**9)
                self._clock_publisher.publish(clock_message)
            publisher.publish(message)
            if is_frame and start_time is None:
                start_time = time.monotonic()

    def _read_messages(self, bag: Bag, publishers: dict[Any, Any]) -> Iterator[ScheduledMessage]:
        """Yield the messages of the topics in `publishers`, decoded if their types differ."""
        decoder = FrameDecoder(self._warn_dropped, partial(self._logger.warning, once=True))
        for record in bag.read_messages(publishers):
            publisher = publishers[record.channel.topic]
            if MESSAGE_CLASSES.get(record.channel.message_type) is publisher.msg_type:
                messages = self._convert_to_cdr(record)
            else:
                messages = [
                    convert_to_image_message(frame) for frame in decoder.decode_record(record)
                ]
            for message in messages:
                yield ScheduledMessage(record.receive_time, publisher, message)
        for frame in decoder.flush():
            message = convert_to_image_message(frame)
            yield ScheduledMessage(frame.receive_time, self._image_publisher, message)

    def _convert_to_cdr(self, record: Record) -> list[bytes]:
        """Return a list with the serialized message, or an empty list if `record` is invalid."""
        try:
            return [to_cdr(record.channel, record.data)]
        except InputError as error:
            self._warn_dropped(record.receive_time, str(error))
            return []

    def _warn_dropped(self, receive_time: int, reason: str) -> None:
        text = f"the message at {receive_time / 1e9:.3f} s was dropped: {reason}"
        self._logger.warning(text, throttle_duration_sec=5)


def convert_to_image_message(frame: BagFrame) -> Any:
    message = create_message(IMAGE, **build_image_fields(frame.pixels))
    message.header.frame_id = frame.header.frame_id
    stamp = message.header.stamp
    stamp.sec, stamp.nanosec = int(frame.header.stamp.sec), int(frame.header.stamp.nanosec)
    return message


def run_player(stop_event: threading.Event) -> None:
    node = Node("bag_player")
    try:
        BagPlayer(node, stop_event).play_bag()
    finally:
        node.destroy_node()


def main() -> NoReturn:
    run_ros_program(run_player)


if __name__ == "__main__":
    main()
