"""The service through which a camera source learns that the node would not lose its first frame.

Once its backend has loaded, the node offers one std_srvs/Trigger service per camera, at
`IMAGE_TOPIC/_ready`. The name follows the topic, so a client needs no node name or namespace.

- `success`: the node has discovered a publisher of the topic, and an output has a subscriber.
- `message`: the number of subscriptions matched to the outputs, as a decimal integer.
"""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node, NodeNameNonExistentError
from std_srvs.srv import Trigger

from .camera_topics import CameraTopics
from .messages import MESSAGE_CLASSES

POLL_PERIOD = 0.5  # seconds; the subscriber count must be constant over one period
RESPONSE_TIMEOUT = 1.0  # seconds; a response is lost if the node has not matched the client yet
SPIN_TIMEOUT = 0.05  # seconds


def get_service_name(image_topic: str) -> str:
    return f"{image_topic}/_ready"  # the underscore hides it from `ros2 service list`


def create_readiness_service(node: Node, camera: CameraTopics) -> None:
    def handle_request(request: Any, response: Any) -> Any:
        subscriber_count = camera.count_matched_subscribers()
        response.success = bool(camera.count_image_publishers() and subscriber_count)
        response.message = str(subscriber_count)
        return response

    service_name = get_service_name(camera.subscriptions["image"].topic_name)
    node.create_service(Trigger, service_name, handle_request)


class ReadinessClient:
    """Waits for the node that subscribes to `image_topic`, or until `stop_event` is set."""

    def __init__(self, node: Node, image_topic: str, stop_event: threading.Event) -> None:
        self._node, self._stop_event = node, stop_event
        self._service_name = get_service_name(image_topic)
        self._client = node.create_client(Trigger, self._service_name)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)

    def wait_for_node(self) -> None:
        """Block until the node responds. There is no timeout: an engine build can take minutes."""
        while self._call_service() is None and not self._stop_event.wait(SPIN_TIMEOUT):
            pass

    def wait_for_subscribers(self, input_publishers: Sequence[Any], timeout: float) -> bool:
        """Block until `input_publishers` and all output subscribers are matched; False on timeout.

        A subscriber misses the frames published before it is matched, which can take seconds.
        """
        deadline, previous_count = time.monotonic() + timeout, 0
        while time.monotonic() < deadline:
            response = self._call_service()
            matched_count = int(response.message) if response and response.success else 0
            if (
                matched_count == previous_count
                and matched_count >= max(1, self._count_discovered_subscribers())
                and all(publisher.get_subscription_count() for publisher in input_publishers)
            ):
                return True
            if self._stop_event.wait(POLL_PERIOD):
                return True
            previous_count = matched_count
        return False

    def _call_service(self) -> Any:
        """Return the response, or None if there is none within RESPONSE_TIMEOUT."""
        if not self._client.service_is_ready():
            return None
        future = self._client.call_async(Trigger.Request())
        deadline = time.monotonic() + RESPONSE_TIMEOUT
        while not (future.done() or self._stop_event.is_set()) and time.monotonic() < deadline:
            self._executor.spin_once(SPIN_TIMEOUT)
        if future.done():
            return future.result()
        self._client.remove_pending_request(future)
        return None

    def _count_discovered_subscribers(self) -> int:
        """Return the output subscriptions that this process knows. The node may know fewer."""
        node = self._node
        for name, namespace in node.get_node_names_and_namespaces():
            with suppress(NodeNameNonExistentError):  # it has just exited
                services = dict(node.get_service_names_and_types_by_node(name, namespace))
                if self._service_name in services:
                    topics = node.get_publisher_names_and_types_by_node(name, namespace)
                    return sum(
                        node.count_subscribers(topic)
                        for topic, message_types in topics
                        if message_types[0] in MESSAGE_CLASSES
                    )
        return 0
