"""Converts node descriptions to `launch` actions."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node

from .launch_description import LaunchArguments, NodeDescription, RespawnPolicy

RESPAWN_DELAY = 1.0  # seconds


def create_launch_description(
    arguments: Mapping[str, tuple[str, str]],
    describe_nodes: Callable[[LaunchArguments], list[NodeDescription]],
) -> LaunchDescription:
    def create_nodes(context: Any) -> list[Node]:
        return list(map(create_node, describe_nodes(context.launch_configurations)))

    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_nodes)])


def create_node(description: NodeDescription) -> Node:
    """Return the action. A respawn repeats its command, with a group's namespace and remappings."""
    policy, start_time = RespawnPolicy(), time.monotonic()

    def on_exit(event: Any, context: Any) -> None:
        nonlocal start_time
        if context.is_shutdown:
            return
        if description.respawn:
            policy.check_exit(event.returncode, time.monotonic() - start_time)
            start_time = time.monotonic() + RESPAWN_DELAY
        elif event.returncode:
            raise RuntimeError(f"{description.executable} failed: see its message above")

    return Node(
        package="uw_recon_ros",
        output="screen",
        respawn_delay=RESPAWN_DELAY,
        on_exit=on_exit,
        **asdict(description),
    )
