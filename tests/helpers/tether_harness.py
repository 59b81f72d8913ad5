"""Runs the node, a camera and viewers on the hosts of a `Tether`."""

import socket
import time
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import cv2
from rclpy.qos import qos_profile_sensor_data

from helpers.network import Tether
from uw_recon_ros.ros.dds_config import configure_shared_memory
from uw_recon_ros.ros.tools.node_client import NodeClient, make_header, make_image_message
from uw_recon_ros.simulation import DiveSimulator

RAW_TOPIC, COMPRESSED_TOPIC = "restored/image", "restored/image/compressed"
FRAME_RATE, FRAME_SIZE = 15, (640, 360)
DEFAULT_BUFFER_LIMIT = 212_992  # net.core.wmem_max on Ubuntu 22.04 and 24.04
# The default receive buffer overflows on a busy machine, whatever the sender does.
VIEWER_ENVIRONMENT = {"FASTDDS_BUILTIN_TRANSPORTS": "UDPv4?sockets_size=4MB"}


class TetherClient(NodeClient):
    """A camera or a viewer. It runs in a host's process, and a `ClientProxy` calls its methods."""

    def __init__(self):
        super().__init__("/", history_size=1)
        self._frame_index = 0

    def add_subscription(self, topic, is_reliable):
        self.subscribe(topic, 10 if is_reliable else qos_profile_sensor_data)

    def connect_camera(self, size):
        self.subscribe(RAW_TOPIC)
        self._publisher = self.connect_publisher("image_raw")
        frame = cv2.resize(DiveSimulator(FRAME_SIZE, seed=1).render_frame(0).camera, size)
        self._message = make_image_message(frame, 1)
        self.warm_up(self._publisher, self._message, RAW_TOPIC)

    def publish_frames(self, frame_count, frame_rate=FRAME_RATE, wait_for_replies=True):
        """Publish at up to `frame_rate`, and return the stamps in nanoseconds."""
        stamps, start_time = [], time.monotonic()
        for index in range(frame_count):
            self._frame_index += 1
            self._message.header = header = make_header(100 + self._frame_index / FRAME_RATE)
            stamps.append(header.stamp.sec * 10**9 + header.stamp.nanosec)
            self._publisher.publish(self._message)
            if wait_for_replies:
                self.wait_for_message(RAW_TOPIC, header)
                start_time = max(start_time, time.monotonic() - (index + 1) / frame_rate)
            time.sleep(max(0, start_time + (index + 1) / frame_rate - time.monotonic()))
        return stamps

    def count_received(self, topic, stamps):
        return sum(stamp in self.arrival_times[topic] for stamp in stamps)

    def count_matched_subscribers(self):
        """Return the number of subscriptions that the node has matched, from its diagnostics."""
        return int(self.get_diagnostic_values().get("subscribers", 0))

    def get_last_arrival_time(self, topic):
        return max(self.arrival_times[topic].copy().values(), default=0)

    def get_status_message(self):
        status = self.statuses.get("camera")
        return status.message if status else ""

    def wait_for_node(self, name):
        self.wait_until(lambda: name in self.get_node_names(), f"the node {name}")

    def get_node_names(self):
        return self.node.get_node_names()


def serve_client(descriptor):
    configure_shared_memory()
    connection, client = Connection(descriptor), TetherClient()
    while True:
        name, args, kwargs = connection.recv()
        connection.send(getattr(client, name)(*args, **kwargs))


class ClientProxy:
    """Starts a `TetherClient` on `host`, and forwards method calls to it."""

    def __init__(self, host, environment):
        local_socket, remote_socket = socket.socketpair()
        with remote_socket:
            descriptor = remote_socket.fileno()
            program = (
                f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
                f"from {__name__} import serve_client; serve_client({descriptor})"
            )
            self.process = host.start_python(
                "-c", program, environment=environment, pass_fds=[descriptor]
            )
        self._connection = Connection(local_socket.detach())

    def __getattr__(self, name):
        return partial(self._call_method, name)

    def _call_method(self, name, *args, **kwargs):
        self._connection.send((name, args, kwargs))
        return self._connection.recv()


class TetherHarness(Tether):
    def start_vehicle(self, size=FRAME_SIZE, environment=(), buffer_limit=None):
        """Start the node, and `camera`, which is also its local subscriber.

        `buffer_limit` emulates a lower net.core.wmem_max, which a namespace cannot have.
        """
        program = "from uw_recon_ros.ros.main import main; main()"
        if buffer_limit:
            module = "uw_recon_ros.ros.flow_control"
            program = f"import {module}; {module}.MAX_BUFFER_BYTES = {2 * buffer_limit}; {program}"
        arguments = ("-c", program, "--ros-args", "--log-level", "error")
        self.node_process = self.vehicle.start_python(*arguments, environment=environment)
        self.camera = ClientProxy(self.vehicle, environment)
        self.camera.connect_camera(size)

    def start_viewer(self, environment=()):
        return ClientProxy(self.topside, VIEWER_ENVIRONMENT | dict(environment))

    def publish_until(self, predicate, description, frame_rate=FRAME_RATE):
        deadline = time.monotonic() + 60
        while not predicate():
            if time.monotonic() > deadline:
                raise TimeoutError(f"timed out waiting for {description}")
            self.camera.publish_frames(3, frame_rate)

    def connect_viewer(self, viewer, topic, is_reliable=False):
        """Subscribe, and return once the node has matched the subscription."""
        self.publish_until(self.camera.count_matched_subscribers, "diagnostics")
        initial_count = self.camera.count_matched_subscribers()
        viewer.add_subscription(topic, is_reliable)
        self.publish_until(
            lambda: self.camera.count_matched_subscribers() > initial_count, f"a match of {topic}"
        )
