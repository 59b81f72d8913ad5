"""Soak test of the node, with injected faults, busy processes and a slow, intermittent link.

The vehicle and its viewer are two network namespaces, so it needs root and iproute2. It exits with
status 1 if a check fails.
"""

import argparse
import itertools
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import psutil
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import CameraInfo
from std_srvs.srv import Trigger

from busy_processes import start_busy_processes
from common import get_ping_pong_frame, load_clip, print_table
from slow_link import COMPRESSED_TOPIC, TetherHarness
from soak_common import (
    CLIP_FRAME_COUNT,
    SETTING_VALUES,
    SIZE_WEIGHTS,
    check_soak_results,
    get_private_memory,
    print_checks,
)
from uw_recon_ros.messages.image_decoding import get_stamp_nanoseconds
from uw_recon_ros.messages.outputs import CAMERA_INFO, PREVIEW_TOPIC, TOPICS
from uw_recon_ros.ros.dds_config import configure_shared_memory
from uw_recon_ros.ros.tools.node_client import NodeClient, make_image_message

FRAME_RATE = 15  # Hz; lower if the node responds more slowly
SIZES = (
    (640, 360),
    (321, 241),
    (480, 360),
    (320, 180),
)  # by SIZE_WEIGHTS; the first is the largest
NODE_SETTING_VALUES = SETTING_VALUES | {
    "preview_view": ["restored", "inpainted", "navigation", "side_by_side"]
}
LINK_RATES = (10, 0, 1, 100)  # Mbit/s, in turn; at 0 the link is down
LINK_PHASE_DURATION = 30  # seconds; longer than the lease of a DDS participant
RESTORED_TOPIC, REPORT_TOPIC = "restored/image", "occlusion/report"
FRAME_OUTCOMES = ("restored", "skipped", "refused", "failed", "unwanted")
OCCLUSION_OUTCOMES = ("occlusion done", "occlusion skipped", "occlusion failed")
INVALID_FIELDS = [("step", 1), ("encoding", "32FC1"), ("height", 5000)]
MAX_RESTART_ATTEMPTS = 30
PYTHON_COMMAND = "setpriv", "--pdeathsig=KILL", sys.executable, "-c"  # it ends with its parent
FAULTY_NODE_PROGRAM = """
import threading
from soak_common import install_fault_injection
from uw_recon_ros.ros.main import main
threading.Timer(30, install_fault_injection()).start()
main()
"""
SUBSCRIBER_PROGRAM = """
import rclpy
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("subscriber", namespace="/soak")
for topic in ("restored/image", "inpainted/image", "occlusion/mask"):
    node.create_subscription(Image, topic, lambda message: None, 1)
rclpy.spin(node)
"""


class NodeSoakTest:
    def __init__(self, video_path):
        self.client, self.rng = NodeClient("/soak", history_size=8), random.Random(0)
        arguments = ["--ros-args", "-r", "__ns:=/soak", "--log-level", "fatal"]
        command = [*PYTHON_COMMAND, FAULTY_NODE_PROGRAM, *arguments]
        self.client.process = subprocess.Popen(command, cwd=Path(__file__).parent)
        for topic in TOPICS:
            self.client.subscribe(topic)
        self.info_publisher = self.client.connect_publisher("camera_info", CAMERA_INFO)
        self.frames = load_clip(video_path, SIZES[0], CLIP_FRAME_COUNT)
        self.size, self.stamp, self.event_counts = SIZES[0], 1e6, Counter()
        self.parameter_client = self.client.node.create_client(
            SetParameters, "pipeline_node/set_parameters"
        )
        self.reset_client = self.client.node.create_client(Trigger, "pipeline_node/reset")
        self.image_publisher = self.subscriber_process = None
        self.unconfirmed_frame_count = 0  # sent while the publisher may have been unmatched
        self.restart_camera()

    def create_next_message(self):
        self.stamp += 1 / FRAME_RATE
        frame = get_ping_pong_frame(self.frames, round(self.stamp * FRAME_RATE))
        return make_image_message(cv2.resize(frame, self.size), self.stamp)

    def publish_message(self, message):
        self.event_counts["sent"] += 1
        self.image_publisher.publish(message)

    def measure_frame_latency(self):
        """Publish a frame, and return the seconds until its report, or NaN on timeout."""
        message, start_time = self.create_next_message(), time.monotonic()
        self.publish_message(message)
        try:
            self.client.wait_for_message(RESTORED_TOPIC, message.header, timeout=2)
            self.client.wait_for_message(REPORT_TOPIC, message.header, timeout=2)
        except TimeoutError:
            self.event_counts["timed_out"] += 1
            return np.nan
        stamp = get_stamp_nanoseconds(message.header)
        latency = self.client.arrival_times[REPORT_TOPIC][stamp] - start_time
        self.client.arrival_times.clear()
        return latency

    def publish_burst(self):
        for _ in range(3):
            self.publish_message(self.create_next_message())

    def publish_invalid_frame(self):
        message = self.create_next_message()
        setattr(message, *self.rng.choice(INVALID_FIELDS))
        self.publish_message(message)

    def change_size(self):
        self.size = self.rng.choices(SIZES, SIZE_WEIGHTS)[0]

    def shift_stamp(self):
        self.stamp += self.rng.uniform(-500, 500)

    def restart_camera(self):
        if self.image_publisher:
            self.client.node.destroy_publisher(self.image_publisher)
        self.image_publisher = self.client.connect_publisher("image_raw")
        self.info_publisher.publish(CameraInfo())
        for _ in range(MAX_RESTART_ATTEMPTS):  # DDS may drop frames until both sides have matched
            self.publish_message(message := self.create_next_message())
            with suppress(TimeoutError):
                return self.client.wait_for_message(RESTORED_TOPIC, message.header, timeout=1)
            self.unconfirmed_frame_count += 1
        raise TimeoutError(f"no output for {MAX_RESTART_ATTEMPTS} frames after a camera restart")

    def change_parameter(self):
        name = self.rng.choice(list(NODE_SETTING_VALUES))
        value = self.rng.choice(NODE_SETTING_VALUES[name])
        parameter = Parameter(name, value=value).to_parameter_msg()
        self.parameter_client.call_async(SetParameters.Request(parameters=[parameter]))

    def reset_pipeline(self):
        self.reset_client.call_async(Trigger.Request())

    def cycle_subscriber(self):
        """Advance a subscriber process to its next state: running, suspended, killed."""
        if self.subscriber_process is None:
            command = [*PYTHON_COMMAND, SUBSCRIBER_PROGRAM]
            self.subscriber_process = psutil.Popen(command, stderr=subprocess.DEVNULL)
        elif self.subscriber_process.status() != psutil.STATUS_STOPPED:
            self.subscriber_process.send_signal(signal.SIGSTOP)
        else:
            self.subscriber_process.kill()
            self.subscriber_process.wait()
            self.subscriber_process = None

    def run_frames(self, duration):
        """Return each frame's latency, and the node's memory after it."""
        event_probabilities = {
            self.publish_burst: 0.02,
            self.publish_invalid_frame: 0.01,
            self.change_size: 0.002,
            self.shift_stamp: 0.002,
            self.change_parameter: 0.002,
            self.reset_pipeline: 0.001,
            self.restart_camera: 0.001,
            self.cycle_subscriber: 0.001,
        }
        node_process, samples = psutil.Process(self.client.process.pid), []
        end_time = time.monotonic() + duration
        while (start_time := time.monotonic()) < end_time:
            for trigger_event, probability in event_probabilities.items():
                if self.rng.random() < probability:
                    self.event_counts[trigger_event.__name__] += 1
                    trigger_event()
            latency = self.measure_frame_latency()
            latency = latency if self.size == SIZES[0] else np.nan
            samples.append((latency, get_private_memory(node_process)))
            status = self.client.statuses.get("camera")
            self.event_counts["slow_link_reported"] += bool(
                status and "slow link" in status.message
            )
            time.sleep(max(0, start_time + 1 / FRAME_RATE - time.monotonic()))
        time.sleep(2)
        return samples

    def close(self):
        if self.subscriber_process:
            self.subscriber_process.kill()
        self.client.process.terminate()
        self.client.process.wait()
        self.client.close()


def run_vehicle(duration, busy_count, video_path):
    """Run the node and its camera, and return the exit status. Call it in a network namespace."""
    configure_shared_memory()
    soak = NodeSoakTest(video_path)
    try:
        with start_busy_processes(busy_count):
            samples = soak.run_frames(duration)
        diagnostics = soak.client.get_diagnostic_values()
    finally:
        soak.close()
    counter_names = ("received", *FRAME_OUTCOMES, *OCCLUSION_OUTCOMES, "inpainted", "masks lapsed")
    counters = {name: int(diagnostics[name]) for name in counter_names}
    print_table([soak.event_counts])
    print_table([counters])
    lost_count = soak.event_counts["sent"] - counters["received"]
    outcome_count = sum(map(counters.get, FRAME_OUTCOMES))
    occlusion_outcome_count = sum(map(counters.get, OCCLUSION_OUTCOMES))
    fault_count = counters["failed"] + counters["occlusion failed"]
    checks = {
        "every frame arrived": lost_count <= soak.unconfirmed_frame_count,
        "every received frame has an outcome": counters["received"] == outcome_count,
        "every restored frame has an outcome": counters["restored"] == occlusion_outcome_count,
        "only backend faults caused timeouts": soak.event_counts["timed_out"] <= fault_count,
        "half of the frames were occluded": counters["inpainted"] >= len(samples) / 2,
        "every output was published": all(soak.client.received[topic] for topic in TOPICS),
        "the slow link was reported": soak.event_counts["slow_link_reported"] > 0,
    }
    return check_soak_results(samples, checks)


def cycle_link(tether, viewer, process, phase_duration):
    """Vary the link until `process` ends. Return whether the viewer resumed after every outage."""
    has_resumed, topic = [], f"/soak/{PREVIEW_TOPIC}"
    # Fast DDS identifies a host by its running interfaces at startup, so a process that starts
    # during an outage does not share memory with the others.
    while process.poll() is None and not viewer.get_last_arrival_time(topic):
        time.sleep(0.5)
    for rate in itertools.cycle(LINK_RATES):
        tether.topside.run_command(f"ip link set tether {'up' if rate else 'down'}")
        if rate:
            tether.set_rate(rate)
        start_time = time.monotonic()
        with suppress(subprocess.TimeoutExpired):
            process.wait(phase_duration)
            return bool(has_resumed) and all(has_resumed)
        if rate == max(LINK_RATES):
            has_resumed.append(viewer.get_last_arrival_time(topic) > start_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--busy", type=int, default=2, help="the number of busy processes")
    parser.add_argument("--video", help="a video with fish; default: a simulated dive")
    args = parser.parse_args()
    duration = 60 * args.minutes
    program = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).resolve().parent)!r})\n"
        f"from soak_node import run_vehicle; sys.exit(run_vehicle{duration, args.busy, args.video})"
    )
    with TetherHarness(LINK_RATES[0]) as tether:
        viewer = tether.start_viewer()
        for topic in (RESTORED_TOPIC, COMPRESSED_TOPIC, PREVIEW_TOPIC, "navigation/image"):
            viewer.add_subscription(f"/soak/{topic}", is_reliable=topic == "navigation/image")
        process = tether.vehicle.start_python("-c", program)
        has_resumed = cycle_link(tether, viewer, process, min(LINK_PHASE_DURATION, duration / 8))
    return max(
        process.returncode != 0,
        print_checks({"the preview resumed after every outage": has_resumed}),
    )


if __name__ == "__main__":
    sys.exit(main())
