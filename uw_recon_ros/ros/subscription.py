"""A subscription that adapts its QoS to its publishers.

Best effort is compatible with every publisher, but it drops most large frames, so it is used only
while a publisher offers best effort.
"""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import SubscriptionEventCallbacks

from .metrics import Metrics
from .parameters import get_override_names

QUEUE_DEPTH = 5  # the executor drains the queue immediately; frames are skipped in the worker
OVERRIDABLE_POLICIES = (
    QoSPolicyKind.RELIABILITY,
    QoSPolicyKind.DURABILITY,
    QoSPolicyKind.HISTORY,
    QoSPolicyKind.DEPTH,
)


def get_type_name(message_class: Any) -> str:
    return f"{message_class.__module__.partition('.')[0]}/msg/{message_class.__name__}"


class AdaptiveSubscription:
    def __init__(
        self,
        node: Node,
        message_class: Any,
        topic: str,
        callback: Callable[[Any], None],
        metrics: Metrics,
        accept_latched: bool = False,
    ) -> None:
        self._node, self._message_class, self._topic = node, message_class, topic
        self._callback, self._metrics, self._accept_latched = callback, metrics, accept_latched
        self.topic_name = node.resolve_topic_name(topic)
        prefix = f"qos_overrides.{self.topic_name}.subscription."
        self._has_qos_override = any(name.startswith(prefix) for name in get_override_names(node))
        self._subscription: Any = None
        self._qos = QoSProfile(depth=QUEUE_DEPTH)
        self.publisher_count = 0
        self.update_qos()

    def update_qos(self) -> None:
        """Resubscribe if the publishers need another QoS. The executor calls it periodically."""
        offered_profiles, expected_type = [], get_type_name(self._message_class)
        for publisher in self._node.get_publishers_info_by_topic(self.topic_name):
            if publisher.topic_type == expected_type:
                offered_profiles.append(publisher.qos_profile)
            else:
                self._metrics.report_problem(
                    f"{self.topic_name} has type {publisher.topic_type}; expected {expected_type}"
                )
        self.publisher_count, qos = len(offered_profiles), self._qos
        if offered_profiles and not self._has_qos_override:
            qos = self._select_qos(offered_profiles)
        if self._subscription is None or qos != self._qos:
            self._create_subscription(qos)

    def _select_qos(self, offered_profiles: list[QoSProfile]) -> QoSProfile:
        qos = QoSProfile(depth=QUEUE_DEPTH)
        if ReliabilityPolicy.BEST_EFFORT in {profile.reliability for profile in offered_profiles}:
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
        durabilities = {profile.durability for profile in offered_profiles}
        if self._accept_latched and durabilities == {DurabilityPolicy.TRANSIENT_LOCAL}:
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        return qos

    def _create_subscription(self, qos: QoSProfile) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._qos = qos
        options = QoSOverridingOptions(OVERRIDABLE_POLICIES) if self._has_qos_override else None
        self._subscription = self._node.create_subscription(
            self._message_class,
            self._topic,
            self._callback,
            qos,
            event_callbacks=SubscriptionEventCallbacks(incompatible_qos=self._on_incompatible_qos),
            qos_overriding_options=options,
        )

    def _on_incompatible_qos(self, event: Any) -> None:
        if self._has_qos_override:  # otherwise the next `update_qos` resolves the mismatch
            self._metrics.report_problem(format_qos_mismatch("publisher", self.topic_name, event))


def format_qos_mismatch(endpoint_type: str, topic: str, event: Any) -> str:
    policy = event.last_policy_kind.name.removeprefix("RMW_QOS_POLICY_").lower()
    return f"QoS mismatch: a {endpoint_type} of {topic} differs in {policy}, and is not connected"
