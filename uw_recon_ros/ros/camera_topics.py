"""The subscriptions and publishers of one camera."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.publisher import PublisherEventCallbacks
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from ..messages.outputs import PREVIEW_TOPIC, TOPICS, OutputPublisher
from .external_masks import ExternalMaskBuffer
from .flow_control import FlowController
from .messages import MESSAGE_CLASSES, create_message
from .metrics import Metrics
from .subscription import OVERRIDABLE_POLICIES, AdaptiveSubscription, format_qos_mismatch

# A newer frame replaces one that a slow subscriber has not acknowledged.
PUBLISHER_QUEUE_DEPTH = 3
PREVIEW_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
# These are public, as keys in /diagnostics.
FRAME_COUNTERS = ("received", "restored", "skipped", "refused", "failed", "unwanted")
OCCLUSION_COUNTERS = (
    "occlusion done",
    "occlusion skipped",
    "occlusion failed",
    "inpainted",
    "masks lapsed",
)
MASK_COUNTERS = ("late masks", "refused masks")


class CameraTopics:
    """Owns the topics in one camera namespace, and is the MessageSink for its outputs."""

    create_message = staticmethod(create_message)
    get_time = staticmethod(time.monotonic)

    def __init__(self, node: Node, namespace: str, flow_controller: FlowController) -> None:
        self._flow_controller = flow_controller
        self._node, self._prefix = node, f"{namespace.rstrip('/')}/" if namespace else ""
        self.name = namespace
        counter_names = FRAME_COUNTERS + OCCLUSION_COUNTERS + MASK_COUNTERS
        self.metrics = Metrics(namespace or "camera", counter_names)
        self.outputs = OutputPublisher(self, self.metrics.report_problem)
        self.external_masks = ExternalMaskBuffer(self.metrics)
        self.last_arrival_time = time.monotonic()
        self._last_stamp = 0
        self.subscriptions: dict[str, AdaptiveSubscription] = {}
        self._publishers = {
            topic: node.create_publisher(
                MESSAGE_CLASSES[message_type],
                self._prefix + topic,
                PREVIEW_QOS if topic == PREVIEW_TOPIC else PUBLISHER_QUEUE_DEPTH,
                event_callbacks=PublisherEventCallbacks(
                    incompatible_qos=partial(self._on_incompatible_qos, topic)
                ),
                qos_overriding_options=QoSOverridingOptions(OVERRIDABLE_POLICIES),
            )
            for topic, message_type in TOPICS.items()
            if message_type in MESSAGE_CLASSES
        }
        if missing_topics := [topic for topic in TOPICS if topic not in self._publishers]:
            self.metrics.report_problem(
                f"cannot publish {' or '.join(missing_topics)}: uw_recon_msgs is missing or "
                "outdated; build it with `make setup`, and source install/setup.bash"
            )

    def create_subscriptions(self, transport: str, on_frame: Callable[[Any], None]) -> None:
        node, prefix, metrics = self._node, self._prefix, self.metrics
        image_class, image_topic = Image, f"{prefix}image_raw"
        if transport == "compressed":
            image_class, image_topic = CompressedImage, resolve_compressed_topic(node, image_topic)
        self.last_arrival_time = time.monotonic()
        self.subscriptions = {
            "info": AdaptiveSubscription(
                node,
                CameraInfo,
                f"{prefix}camera_info",
                self.outputs.set_camera_info,
                metrics,
                accept_latched=True,
            ),
            "mask": AdaptiveSubscription(
                node, Image, f"{prefix}external_mask", self.external_masks.add_mask, metrics
            ),
            "image": AdaptiveSubscription(node, image_class, image_topic, on_frame, metrics),
        }

    def record_frame(self, stamp: int, arrival_time: float) -> None:
        self.metrics.increment_counter("received")
        self.metrics.record_latency("input", arrival_time)
        if stamp in (0, self._last_stamp):
            problem = "stamps are zero or repeat: frames are processed in arrival order"
            self.metrics.report_problem(problem, once=True)
        self._last_stamp, self.last_arrival_time = stamp, arrival_time

    def count_image_publishers(self) -> int:
        subscription = self.subscriptions.get("image")
        return subscription.publisher_count if subscription else 0

    def count_matched_subscribers(self) -> int:
        """Return the number of subscriptions that are matched to any output topic."""
        return sum(publisher.get_subscription_count() for publisher in self._publishers.values())

    def has_subscribers(self, topic: str) -> bool:
        return topic in self._publishers and self._publishers[topic].get_subscription_count() > 0

    def has_any_subscriber(self, topics: Iterable[str]) -> bool:
        return any(map(self.has_subscribers, topics))

    def publish(self, topic: str, message: Any) -> None:
        publisher = self._publishers[topic]
        if self._flow_controller.publish(publisher, message):
            self.metrics.report_problem(format_slow_link(publisher.topic_name, message))

    def _on_incompatible_qos(self, topic: str, event: Any) -> None:
        resolved_topic = self._publishers[topic].topic_name
        self.metrics.report_problem(format_qos_mismatch("subscriber", resolved_topic, event))


def format_slow_link(topic: str, message: Any) -> str:
    remedy = f"subscribe to fewer topics or to {PREVIEW_TOPIC}, or lower jpeg_quality"
    if isinstance(message, Image):
        remedy = "subscribe to its /compressed topic instead"
    elif topic.endswith(PREVIEW_TOPIC):
        remedy = "subscribe to fewer topics, or lower preview_width or preview_rate"
    return f"slow link: a remote subscriber of {topic} loses frames; {remedy}"


def resolve_compressed_topic(node: Node, base_topic: str) -> str:
    """Return the /compressed topic. Like image_transport, apply a remapping of `base_topic`."""
    topic = f"{base_topic}/compressed"
    if node.resolve_topic_name(topic) != node.resolve_topic_name(topic, only_expand=True):
        return topic  # its own remapping takes precedence
    return node.resolve_topic_name(base_topic).removesuffix("/compressed") + "/compressed"
