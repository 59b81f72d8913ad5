"""Exposes NodeSettings as ROS parameters."""

import logging
import sys
from abc import ABC, abstractmethod
from dataclasses import fields, replace
from typing import Any, cast

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.parameter import Parameter

from ..errors import InputError
from ..pipeline import PreparedSettings
from ..settings import NodeSettings, describe_valid_values
from .main import format_error
from .parameter_files import describe_unmatched_files

log = logging.getLogger(__name__)
NODE_SETTING_FIELDS = {spec.name: spec for spec in fields(NodeSettings)}
WARNING_PERIOD = 0.5  # seconds


def get_override_names(node: Node) -> list[str]:
    """Return the parameters set by the command line and parameter files, declared or not."""
    return list(node._parameter_overrides)


class ConfigurableNode(Node, ABC):
    """A node that validates a parameter change, lets rclpy store it, and then applies it.

    Humble has no post-set callback. On Humble, Jazzy and Lyrical, both parameter services call
    `set_parameters_atomically`, so its override applies a change before the response is sent.
    """

    prepared_settings: PreparedSettings
    _pending_settings: PreparedSettings  # the last validated ones, which rclpy may still reject

    @property
    def settings(self) -> NodeSettings:
        return cast(NodeSettings, self.prepared_settings.settings)

    @abstractmethod
    def validate_settings(
        self, settings: NodeSettings, previous: PreparedSettings | None
    ) -> PreparedSettings:
        """Return `settings` with their files loaded, or raise InputError. No side effects."""

    @abstractmethod
    def apply_settings(self, prepared: PreparedSettings) -> None:
        """Use `prepared` from the next frame on. Must not fail: rclpy has stored the values."""

    def declare_settings(self) -> None:
        """Declare a parameter for each setting, and initialize `settings` from their values."""
        values: dict[str, Any] = {}
        for name, spec in NODE_SETTING_FIELDS.items():
            descriptor = ParameterDescriptor(
                description=spec.metadata["help"],
                additional_constraints=describe_valid_values(spec),
                dynamic_typing=True,  # NodeSettings validates the type, and accepts 1 for 1.0
            )
            default: Any = spec.default
            default = (list(default) or ["none"]) if isinstance(default, tuple) else default
            # rcl parses `[]` as a parameter without a value.
            override = self._parameter_overrides.get(name)
            is_empty_list = override is not None and override.value is None
            value = ["none"] if is_empty_list else default
            value = self.declare_parameter(name, value, descriptor, is_empty_list).value
            values[name] = [] if is_empty_list else value
        for name in get_override_names(self):
            if not self.has_parameter(name) and not name.startswith("qos_overrides."):
                log.warning("unknown parameter %s is ignored", name)
        self._report_unmatched_files()
        self.prepared_settings = self.validate_settings(NodeSettings(**values), None)
        self.add_on_set_parameters_callback(self._validate_parameters)

    def set_parameters(self, parameter_list: list[Parameter]) -> list[SetParametersResult]:
        return [self.set_parameters_atomically([parameter]) for parameter in parameter_list]

    def set_parameters_atomically(self, parameter_list: list[Parameter]) -> SetParametersResult:
        result = super().set_parameters_atomically(parameter_list)
        if result.successful and get_setting_changes(parameter_list):
            self.prepared_settings = self._pending_settings
            self.apply_settings(self.prepared_settings)
        return result

    def _report_unmatched_files(self) -> None:
        """Warn once in the log, and on /diagnostics for as long as the node runs."""
        node_name = self.get_fully_qualified_name()
        if not (warnings := describe_unmatched_files(sys.argv, node_name, NODE_SETTING_FIELDS)):
            return
        log.warning("%s", text := "; ".join(warnings))
        status = DiagnosticStatus(
            level=DiagnosticStatus.WARN, name=f"{node_name}: parameters", message=text
        )
        publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 1)

        def publish_status() -> None:
            message = DiagnosticArray(status=[status])
            message.header.stamp = self.get_clock().now().to_msg()
            publisher.publish(message)

        clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(WARNING_PERIOD, publish_status, clock=clock)

    def _validate_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = get_setting_changes(parameters)
        try:
            settings = replace(self.settings, **changes)
            for name, value in changes.items():
                is_changed = getattr(settings, name) != getattr(self.settings, name)
                if is_changed and not NODE_SETTING_FIELDS[name].metadata["live"]:
                    raise InputError(
                        f"cannot change {name} to {value!r}: it can only be set at startup"
                    )
            self._pending_settings = self.validate_settings(settings, self.prepared_settings)
        except Exception as error:
            return SetParametersResult(successful=False, reason=format_error(error))
        return SetParametersResult(successful=True)


def get_setting_changes(parameters: list[Parameter]) -> dict[str, Any]:
    return {
        parameter.name: parameter.value
        for parameter in parameters
        if parameter.name in NODE_SETTING_FIELDS
    }
