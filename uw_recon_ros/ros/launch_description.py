"""Converts launch arguments to node descriptions, without importing `launch`.

`ros2 launch` runs this module in the system's Python, so it must not import NumPy or OpenCV.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

from ..errors import InputError
from ..settings import NodeSettings, describe_valid_values
from .main import EXIT_CANNOT_START

LaunchArguments = Mapping[str, str]
LAUNCH_SETTING_FIELDS = [spec for spec in fields(NodeSettings) if spec.name != "stereo"]
STEREO_CAMERAS = ("left", "right")
COMPRESSED_SUFFIX = "/compressed"
PUSHED_NAMESPACE = "ros_namespace"  # the launch configuration that PushRosNamespace sets
MIN_HEALTHY_UPTIME = 120.0  # seconds; a later exit is not attributed to the configuration
MAX_CONSECUTIVE_CRASHES = 5
CAMERA_INFO_HELP = "The CameraInfo topic. Empty: camera_info in the namespace of the image topic."

# Each maps a launch argument to its default and its description.
COMMON_ARGUMENTS = {
    "namespace": ("", "The namespace of the node and its outputs."),
    "params_file": ("", "A parameter file. Launch arguments override it."),
    "use_sim_time": ("", "true or false."),
    "log_level": ("info", "debug, info, warn or error."),
} | {
    # An empty argument selects the value in the parameter file, or the default.
    spec.name: (
        "",
        f"{spec.metadata['help']} ({describe_valid_values(spec)}; unset: {spec.default!r})",
    )
    for spec in LAUNCH_SETTING_FIELDS
}
PIPELINE_ARGUMENTS = {
    "image": ("image_raw", "The image topic."),
    "camera_info": ("", CAMERA_INFO_HELP),
    "bag": ("", "A ROS 1 or ROS 2 bag to play into the node."),
} | COMMON_ARGUMENTS
STEREO_ARGUMENTS = {
    f"{camera}_{name}": specification
    for camera in STEREO_CAMERAS
    for name, specification in (
        ("image", (f"{camera}/image_raw", f"The {camera} image topic.")),
        ("camera_info", ("", CAMERA_INFO_HELP)),
    )
} | COMMON_ARGUMENTS


@dataclass(frozen=True)
class NodeDescription:
    """Keyword arguments for `launch_ros.actions.Node`."""

    executable: str
    namespace: str | None
    parameters: list[Any]  # paths of parameter files, then one dictionary that overrides them
    remappings: list[tuple[str, str]]
    ros_arguments: list[str] = field(default_factory=list)
    respawn: bool = False


class RespawnPolicy:
    """Ends the launch when respawning the node cannot help."""

    def __init__(self) -> None:
        self._crash_count = 0

    def check_exit(self, return_code: int, uptime: float) -> None:
        if return_code == EXIT_CANNOT_START:
            raise RuntimeError("pipeline_node cannot start: see its message above")
        self._crash_count = self._crash_count + 1 if uptime < MIN_HEALTHY_UPTIME else 0
        if self._crash_count >= MAX_CONSECUTIVE_CRASHES:
            raise RuntimeError(
                f"pipeline_node exited {self._crash_count} times in a row: see its messages above"
            )


def describe_pipeline_nodes(arguments: LaunchArguments) -> list[NodeDescription]:
    """Describe the nodes of pipeline.launch.py."""
    arguments = infer_transport(arguments, "image")
    remappings = build_remappings("", arguments["image"], arguments["camera_info"])
    nodes = [describe_pipeline_node(arguments, remappings)]
    if arguments["bag"]:
        parameters = build_parameters(arguments, bag=arguments["bag"])
        nodes.append(NodeDescription("bag_player", nodes[0].namespace, parameters, remappings))
    return nodes


def describe_stereo_nodes(arguments: LaunchArguments) -> list[NodeDescription]:
    """Describe the nodes of stereo.launch.py."""
    arguments = infer_transport(arguments, *(f"{camera}_image" for camera in STEREO_CAMERAS))
    remappings = []
    for camera in STEREO_CAMERAS:
        topics = arguments[f"{camera}_image"], arguments[f"{camera}_camera_info"]
        remappings += build_remappings(f"{camera}/", *topics)
    return [describe_pipeline_node(arguments, remappings, cameras=[*STEREO_CAMERAS], stereo=True)]


def describe_pipeline_node(
    arguments: LaunchArguments, remappings: list[tuple[str, str]], **overrides: Any
) -> NodeDescription:
    return NodeDescription(
        executable="pipeline_node",
        namespace=arguments["namespace"] or None,
        parameters=build_parameters(arguments, **overrides),
        remappings=remappings,
        ros_arguments=["--log-level", f"{get_logger_name(arguments)}:={arguments['log_level']}"],
        respawn=True,
    )


def infer_transport(arguments: LaunchArguments, *image_arguments: str) -> LaunchArguments:
    """Set `transport` to compressed if the image topics end in /compressed."""
    suffix_count = sum(arguments[name].endswith(COMPRESSED_SUFFIX) for name in image_arguments)
    if not suffix_count:
        return arguments
    if suffix_count < len(image_arguments) and arguments["transport"] != "compressed":
        topics = " and ".join(f"{name}:={arguments[name]}" for name in image_arguments)
        raise InputError(f"{topics} mix transports; expected both or neither to be compressed")
    return {**arguments, "transport": "compressed"}


def build_remappings(prefix: str, image_topic: str, info_topic: str) -> list[tuple[str, str]]:
    image_topic = image_topic.removesuffix(COMPRESSED_SUFFIX)
    info_topic = info_topic or image_topic[: image_topic.rfind("/") + 1] + "camera_info"
    return [(f"{prefix}image_raw", image_topic), (f"{prefix}camera_info", info_topic)]


def build_parameters(arguments: LaunchArguments, **overrides: Any) -> list[Any]:
    defaults = {"use_sim_time": False} | {spec.name: spec.default for spec in LAUNCH_SETTING_FIELDS}
    values = {
        name: parse_argument(arguments[name], default)
        for name, default in defaults.items()
        if arguments[name]
    }
    if not arguments["params_file"]:
        return [values | overrides]
    path = Path(arguments["params_file"]).expanduser()
    if not path.is_file():  # launch would only warn, and run with the defaults
        raise InputError(f"params_file {path} does not exist")
    return [str(path), values | overrides]


def parse_argument(text: str, default: Any) -> Any:
    """Convert to the type of `default`. An invalid value stays a string, which the node rejects."""
    try:
        if isinstance(default, float):
            return float(text)  # YAML parses 1e-3 as a string
        value = text if isinstance(default, str) else yaml.safe_load(text)
    except (ValueError, yaml.YAMLError):
        return text
    if isinstance(default, tuple):
        return ([*map(str, value)] or "none") if isinstance(value, list) else text
    return value if type(value) is type(default) else text


def get_logger_name(arguments: LaunchArguments) -> str:
    namespace = arguments["namespace"]
    if not namespace.startswith("/"):
        namespace = f"{arguments.get(PUSHED_NAMESPACE, '')}/{namespace}"
    return ".".join([*filter(None, namespace.split("/")), "pipeline_node"])
