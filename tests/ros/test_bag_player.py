"""The bag player, and the readiness service that it waits for."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from std_srvs.srv import Trigger

from helpers.bags import (
    FOXGLOVE,
    get_frame_timestamp,
    make_raw_image,
    make_video_messages,
    write_mcap,
)
from helpers.node_harness import LAUNCH_COMMAND, requires_launch
from helpers.recordings import get_sample_frames, write_bag
from helpers.synthetic import make_disc_mask
from uw_recon_ros.messages.image_decoding import decode_image_message, get_stamp_nanoseconds
from uw_recon_ros.ros.main import EXIT_CANNOT_START
from uw_recon_ros.ros.tools.node_client import make_header

# Disables the diagnostics. For 3 s from the first request, the node counts only one subscription.
SLOW_DISCOVERY_PATCH = """
import functools, time
from uw_recon_ros.ros.camera_topics import CameraTopics
from uw_recon_ros.ros.node import PipelineNode
PipelineNode._publish_diagnostics = lambda self: None
original_count = CameraTopics.count_matched_subscribers
get_start_time = functools.cache(time.monotonic)
def count_matched_subscribers(self):
    if get_start_time() + 3 > time.monotonic():
        return min(1, original_count(self))
    print("discovery complete", flush=True)
    return original_count(self)
CameraTopics.count_matched_subscribers = count_matched_subscribers
"""


def assert_bag_is_played_in_order(harness):
    for topic in ("restored/image", "restored/camera_info"):
        harness.subscribe(topic)
    last_info = harness.wait_for_message("restored/camera_info", make_header(100.5, "front"))
    assert last_info.width == 160
    messages = list(harness.received["restored/image"])
    assert np.all(np.diff([get_stamp_nanoseconds(message.header) for message in messages]) > 0)


def wait_for_player(harness):
    harness.wait_until(
        lambda: harness.get_diagnostic_values().get("publishers") == "1", "the player"
    )


@requires_launch
def test_launch_plays_a_bag(start_node, tmp_path):
    bag_path = write_bag(tmp_path / "dive", ".mcap")
    harness = start_node(f"bag:={bag_path}", "use_sim_time:=true", launch_command=LAUNCH_COMMAND)
    assert_bag_is_played_in_order(harness)


@pytest.mark.parametrize(("suffix", "compressed"), [(".bag", False), (".db3", True)])
def test_player_publishes_a_bag_to_the_node(start_node, tmp_path, suffix, compressed):
    harness, bag_path = start_node(), write_bag(tmp_path / "dive", suffix, compressed=compressed)
    with harness.start_bag_player(bag_path) as player:
        assert_bag_is_played_in_order(harness)
        assert player.wait(60) == 0


def test_player_waits_for_a_late_subscriber(start_node, tmp_path):
    """The frames are H.264, and the bag's clock jumps forward by an hour after the second one."""
    images, first_timestamp = get_sample_frames()[:4], get_frame_timestamp(0)
    mask = make_disc_mask(images[0], (50, 50), 9)
    records = [("/cam/external_mask", first_timestamp - 1, make_raw_image(mask, first_timestamp))]
    for index, message in enumerate(make_video_messages(images, "libx264", FOXGLOVE)):
        receive_time = get_frame_timestamp(3 * index + 36_000 * (index > 1))
        records.append(("/cam/image", receive_time, message))
    harness = start_node("occluders:=none")
    with harness.start_bag_player(write_mcap(tmp_path / "dive.mcap", records)) as player:
        wait_for_player(harness)
        time.sleep(2)
        harness.subscribe("occlusion/mask")
        assert player.wait(60) == 0
    first_output = harness.received["occlusion/mask"][0]
    assert harness.get_counter("received") == 4
    assert get_stamp_nanoseconds(first_output.header) == first_timestamp
    assert np.array_equal(decode_image_message(first_output), mask)


def test_player_waits_for_a_subscriber_that_the_node_has_not_discovered(start_node, tmp_path):
    """The node publishes no diagnostics, and the player runs in another namespace."""
    harness = start_node(setup_code=SLOW_DISCOVERY_PATCH)
    for topic in ("restored/image", "occlusion/mask"):
        harness.subscribe(topic)
    namespace = harness.node.get_namespace()
    remappings = [f"@{topic}:={namespace}/{topic}" for topic in ("image_raw", "camera_info")]
    bag_path = write_bag(tmp_path / "dive", ".mcap", frame_indices=[0])
    with harness.start_bag_player(bag_path, f"@__ns:={namespace}_player", *remappings) as player:
        harness.wait_for_message("restored/image", make_header(100, "front"))
        assert "discovery complete" in harness.log
        assert harness.wait_for_message("occlusion/mask", make_header(100, "front"))
        assert player.wait(60) == 0


def test_player_starts_after_a_timeout_if_there_is_no_subscriber(start_node, tmp_path, capfd):
    harness = start_node()
    bag_path = write_bag(tmp_path / "dive", ".mcap", frame_indices=[0])
    with harness.start_bag_player(bag_path) as player:
        assert player.wait(120) == 0
    assert "absent or unmatched after 10 s" in capfd.readouterr().err
    assert harness.get_counter("unwanted") == 1


def test_signal_stops_a_waiting_player_before_it_publishes(start_node, tmp_path):
    harness = start_node()
    with harness.start_bag_player(write_bag(tmp_path / "dive", ".mcap")) as player:
        wait_for_player(harness)
        player.send_signal(signal.SIGTERM)
        assert player.wait(30) == 0
    assert harness.get_counter("received") == 0


def test_player_without_ros_names_the_remedy():
    program = "import sys; sys.modules['rclpy'] = None; import uw_recon_ros.ros.tools.bag_player"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == EXIT_CANNOT_START
    assert "make setup" in result.stderr
    assert "Traceback" not in result.stderr


def test_readiness_requires_a_publisher_and_a_subscriber(start_node):
    harness = start_node()

    def wait_for_response(success, subscriber_count):
        def check_response():
            response = harness.call_service(Trigger, "image_raw/_ready")
            return (response.success, response.message) == (success, str(subscriber_count))

        harness.wait_until(check_response, f"success={success} with {subscriber_count} subscribers")

    subscription = harness.subscribe("restored/image")
    wait_for_response(False, 1)
    harness.connect_publisher("image_raw")
    wait_for_response(True, 1)
    harness.node.destroy_subscription(subscription)
    wait_for_response(False, 0)
