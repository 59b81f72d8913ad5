"""Publishes frames to a node process and receives its outputs, for demos, benchmarks and tests."""

import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any, TypeVar

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import Header

from ...messages.image_decoding import get_stamp_nanoseconds
from ...messages.outputs import IMAGE, PREVIEW_TOPIC, TOPICS, build_image_fields
from ..messages import MESSAGE_CLASSES, create_message

T = TypeVar("T")
MAX_WARM_UP_ATTEMPTS = 120


def start_node(
    arguments: Sequence[str], log_file: IO[str] | None = None
) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "uw_recon_ros.ros.main", "--ros-args", *arguments]
    return subprocess.Popen(command, stdout=log_file, stderr=log_file)


def make_header(stamp: float, frame_id: str = "camera") -> Header:
    header = Header(frame_id=frame_id)
    header.stamp.sec, header.stamp.nanosec = divmod(round(stamp * 1e9), 10**9)
    return header


def make_image_message(image: np.ndarray, stamp: float) -> Any:
    return create_message(IMAGE, header=make_header(stamp), **build_image_fields(image))


class NodeClient:
    """A client whose topics are relative to `namespace`.

    `received` holds the last `history_size` messages of each subscribed topic.
    """

    def __init__(self, namespace: str, history_size: int = 100) -> None:
        if not rclpy.ok():
            rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        self.node = rclpy.create_node("node_client", namespace=namespace)
        self.received: dict[str, deque[Any]] = defaultdict(lambda: deque(maxlen=history_size))
        self.arrival_times: dict[str, dict[int, float]] = defaultdict(dict)  # by topic and stamp
        self.statuses: dict[str, Any] = {}  # the latest DiagnosticStatus, by camera name
        self.process: subprocess.Popen[bytes] | None = None  # if it exits, waits raise an error
        self._condition, self._is_closing = threading.Condition(), False
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        self._thread = threading.Thread(target=self._spin_node, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closing = True
        self._thread.join()
        self.node.destroy_node()

    def wait_until(
        self, predicate: Callable[[], T | None], description: str, timeout: float = 60
    ) -> T:
        """Return the first truthy result of `predicate`, or raise TimeoutError."""
        deadline = time.monotonic() + timeout
        with self._condition:
            while not (result := predicate()):
                if self.process and self.process.poll() is not None:
                    raise ChildProcessError(f"the node exited during the wait for {description}")
                if time.monotonic() > deadline:
                    raise TimeoutError(f"timed out after {timeout} s waiting for {description}")
                self._condition.wait(0.02)
        return result

    def subscribe(self, topic: str, qos: Any = None) -> Any:
        """Subscribe to an output, by default with its reliability, and return the subscription."""
        qos = qos or (qos_profile_sensor_data if topic.endswith(PREVIEW_TOPIC) else 10)

        def store_message(message: Any) -> None:
            with self._condition:
                self.arrival_times[topic][get_stamp_nanoseconds(message.header)] = time.monotonic()
                self.received[topic].append(message)
                self._condition.notify_all()

        message_type = next(TOPICS[name] for name in TOPICS if topic.endswith(name))
        message_class = MESSAGE_CLASSES[message_type]
        return self.node.create_subscription(message_class, topic, store_message, qos)

    def connect_publisher(
        self, topic: str, message_type: str = IMAGE, qos: Any = 10, timeout: float = 60
    ) -> Any:
        """Create a publisher, and return it once it has a subscriber."""
        publisher = self.node.create_publisher(MESSAGE_CLASSES[message_type], topic, qos)
        self.wait_until(publisher.get_subscription_count, f"a subscriber of {topic}", timeout)
        return publisher

    def wait_for_message(self, topic: str, header: Any, timeout: float = 60) -> Any:
        """Return the latest message on `topic` that has `header`."""

        def find_message() -> Any:
            messages = reversed(self.received[topic])
            return next((message for message in messages if message.header == header), None)

        description = f"{topic} at {get_stamp_nanoseconds(header)} ns"
        return self.wait_until(find_message, description, timeout)

    def warm_up(self, publisher: Any, message: Any, *topics: str) -> None:
        """Republish `message` until all `topics` respond: DDS endpoints match asynchronously."""
        for _ in range(MAX_WARM_UP_ATTEMPTS):
            message.header.stamp.nanosec += 1
            publisher.publish(message)
            try:
                for topic in topics:
                    self.wait_for_message(topic, message.header, timeout=1)
            except TimeoutError:
                continue
            return
        raise TimeoutError(f"no output on {', '.join(topics)} after {MAX_WARM_UP_ATTEMPTS} frames")

    def get_diagnostic_values(self, camera_name: str = "camera") -> dict[str, str]:
        status = self.statuses.get(camera_name)
        return {pair.key: pair.value for pair in status.values} if status else {}

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        with self._condition:
            for status in message.status:
                if status.name.startswith(f"{self.node.get_namespace().rstrip('/')}/"):
                    self.statuses[status.name.partition(": ")[2]] = status
            self._condition.notify_all()

    def _spin_node(self) -> None:
        executor = SingleThreadedExecutor()
        executor.add_node(self.node)
        while not self._is_closing:
            with suppress(InvalidHandle):  # another thread destroyed an entity in the wait set
                executor.spin_once(0.05)
        executor.shutdown()
