"""Runs a node process and exchanges messages with it over DDS, paced by its responses."""

import importlib.util
import signal
import subprocess
import sys
import time
import uuid

import pytest
from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.parameter import Parameter

from helpers.image_messages import build_raw_fields
from helpers.synthetic import render_frames, render_seabed
from uw_recon_ros.messages.image_decoding import decode_image_message
from uw_recon_ros.messages.outputs import IMAGE
from uw_recon_ros.ros.messages import create_message
from uw_recon_ros.ros.tools.node_client import NodeClient, make_header

FISH_SEQUENCE_LENGTH = 10  # frames
FRAME_INTERVAL = 0.04  # seconds
STAMP_JUMP = 10  # seconds; it resets the pipeline's temporal state
LAUNCH_COMMAND = ["ros2", "launch", "uw_recon_ros", "pipeline.launch.py"]
# With its tasks inline, the node gives the pixels of `Pipeline` and of `uw-recon process`.
INLINE_PATCH = """
from uw_recon_ros.pipeline import TaskExecutors
from uw_recon_ros.ros import stream_processor
stream_processor.TaskExecutors = lambda *_: TaskExecutors()
"""

requires_launch = pytest.mark.skipif(
    not importlib.util.find_spec("launch_ros"),
    reason="launch_ros is part of a ROS install, and has no wheel",
)


def to_ros_option(argument):
    """Convert a parameter `NAME:=VALUE`, a remapping `@FROM:=TO` or a flag `--FLAG=VALUE`."""
    if argument.startswith("--"):
        return argument.split("=", 1)
    return ("-r", argument[1:]) if argument[0] == "@" else ("-p", argument)


def make_camera_message(bgr, stamp, **fields):
    """Return a bgr8 Image with `fields` overridden."""
    return create_message(IMAGE, header=make_header(stamp), **build_raw_fields(bgr) | fields)


def make_parameter_messages(**values):
    return [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]


class NodeHarness(NodeClient):
    """`setup_code` runs in the node's process before `main`. `launch_command` replaces both."""

    def __init__(self, log_directory, arguments=(), setup_code="", launch_command=None):
        namespace = f"/test_{uuid.uuid4().hex[:8]}"
        super().__init__(namespace)
        self.stamp, self._log_path = 1000.0, log_directory / f"{namespace[1:]}.log"
        if launch_command:
            command = [*launch_command, f"namespace:={namespace}", *arguments]
        else:
            program = f"{setup_code}\nfrom uw_recon_ros.ros.main import main\nmain()"
            command = [sys.executable, "-c", program, "--ros-args", "-r", f"__ns:={namespace}"]
            command += [token for argument in arguments for token in to_ros_option(argument)]
        with self._log_path.open("w") as log_file:
            self.process = subprocess.Popen(command, stdout=log_file, stderr=log_file)

    @property
    def log(self):
        return self._log_path.read_text()

    def close(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(30)
        super().close()
        print(self.log)

    def connect_topics(self, *output_topics, image_topic="image_raw", qos=10, timeout=60):
        """Create `image_publisher`, and return self once frames arrive on `output_topics`."""
        for topic in output_topics:
            self.subscribe(topic)
        self.image_publisher = self.connect_publisher(image_topic, qos=qos, timeout=timeout)
        self.warm_up(self.image_publisher, make_camera_message(render_seabed(), 1), *output_topics)
        return self

    def start_bag_player(self, bag_path, *arguments):
        command = [sys.executable, "-m", "uw_recon_ros.ros.tools.bag_player", "--ros-args"]
        for argument in (*arguments, f"@__ns:={self.node.get_namespace()}", f"bag:={bag_path}"):
            command += to_ros_option(argument)
        return subprocess.Popen(command)

    def advance_stamp(self, consecutive=False):
        self.stamp += FRAME_INTERVAL if consecutive else STAMP_JUMP
        return self.stamp

    def publish_frame(self, image, consecutive=False, **fields):
        """Publish `image` with `fields` overridden, and return its header."""
        message = make_camera_message(image, self.advance_stamp(consecutive), **fields)
        self.image_publisher.publish(message)
        return message.header

    def publish_fish_sequence(self, output_topic):
        """Publish frames of moving fish, wait for each output, and return the last header."""
        self.advance_stamp()
        for frame in render_frames(40)[:FISH_SEQUENCE_LENGTH]:
            header = self.publish_frame(frame.camera, consecutive=True)
            self.wait_for_message(output_topic, header)
            time.sleep(4 * FRAME_INTERVAL)  # the background tasks finish, even on a busy machine
        return header

    def wait_for_image(self, topic, header):
        return decode_image_message(self.wait_for_message(topic, header))

    def wait_for_status(self, text, camera_name="camera"):
        """Return the camera's DiagnosticStatus once its message contains `text`."""

        def find_status():
            status = self.statuses.get(camera_name)
            return status if status and text in status.message else None

        return self.wait_until(find_status, f"{text!r} in the diagnostics")

    def get_counter(self, name, camera_name="camera"):
        """Return a counter from diagnostics that were created after this call began."""
        for _ in range(2):
            self.statuses.clear()
            values = self.wait_until(lambda: self.get_diagnostic_values(camera_name), "diagnostics")
        return int(values[name])

    def call_service(self, service_type, service_name, **fields):
        client = self.node.create_client(service_type, service_name)
        assert client.wait_for_service(60)
        for _ in range(30):  # a response is lost if the node has not matched the client yet
            future = client.call_async(service_type.Request(**fields))
            try:
                self.wait_until(future.done, service_name, 2)
            except TimeoutError:
                continue
            return future.result()
        raise TimeoutError(f"no response from {service_name}")

    def set_parameters(self, **values):
        """Set the parameters atomically, and return the SetParametersResult."""
        return self.call_service(
            SetParametersAtomically,
            "pipeline_node/set_parameters_atomically",
            parameters=make_parameter_messages(**values),
        ).result

    def get_parameter_values(self, *names):
        return self.call_service(GetParameters, "pipeline_node/get_parameters", names=names).values
