"""The node on a vehicle, with viewers behind a rate-limited link, in two network namespaces."""

import signal
import subprocess
from contextlib import ExitStack

import pytest

from helpers.network import TOPSIDE_ADDRESS, VEHICLE_ADDRESS, NamespaceError
from helpers.tether_harness import (
    COMPRESSED_TOPIC,
    DEFAULT_BUFFER_LIMIT,
    FRAME_SIZE,
    RAW_TOPIC,
    ClientProxy,
    TetherHarness,
)
from uw_recon_ros.ros.dds_config import PROFILE_PATH, get_profile_variable

FRAME_BYTES = 3 * FRAME_SIZE[0] * FRAME_SIZE[1]
FRAME_COUNT = 30
SLOW_RATE, FAST_RATE = 10, 400  # Mbit/s
STALLED_RATE = 0.001  # Mbit/s; a blocked send would outlast the timeout for its reply
LOCALHOST = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}


@pytest.fixture
def create_tether(engines):
    with ExitStack() as stack:

        def create_harness(*args, **kwargs):
            try:
                return stack.enter_context(TetherHarness(*args, **kwargs))
            except (NamespaceError, FileNotFoundError) as error:
                pytest.skip(f"cannot create network namespaces: {error}")

        yield create_harness


def assert_node_does_not_wait(tether):
    """A node that waited for the link could not reply to a frame before transmitting it."""
    initial_bytes = tether.count_transmitted_bytes()
    stamps = tether.camera.publish_frames(FRAME_COUNT)
    assert tether.count_transmitted_bytes() - initial_bytes < FRAME_COUNT * FRAME_BYTES / 3
    return stamps


def wait_for_slow_link_report(tether, client):
    tether.publish_until(lambda: "slow link" in client.get_status_message(), "a slow link report")
    return client.get_status_message()


@pytest.mark.parametrize("is_reliable", [False, True], ids=["best-effort", "reliable"])
def test_raw_viewer_behind_a_slow_link_affects_no_other_subscriber(create_tether, is_reliable):
    tether = create_tether(SLOW_RATE)
    viewer = tether.start_viewer()
    tether.start_vehicle(buffer_limit=DEFAULT_BUFFER_LIMIT if is_reliable else None)
    tether.connect_viewer(viewer, RAW_TOPIC, is_reliable)
    message = wait_for_slow_link_report(tether, viewer)
    assert f"/{RAW_TOPIC} " in message
    assert "/compressed" in message

    tether.connect_viewer(viewer, COMPRESSED_TOPIC)  # discovery works across the saturated link
    stamps = assert_node_does_not_wait(tether)
    assert viewer.count_received(COMPRESSED_TOPIC, stamps) > FRAME_COUNT / 2


def test_link_that_carries_its_topics_is_not_reported(create_tether):
    tether = create_tether(SLOW_RATE)
    viewer = tether.start_viewer()
    tether.start_vehicle()
    tether.connect_viewer(viewer, COMPRESSED_TOPIC, is_reliable=True)
    stamps = tether.camera.publish_frames(FRAME_COUNT)
    tether.publish_until(lambda: viewer.count_received(COMPRESSED_TOPIC, stamps[-1:]), "the frame")
    assert viewer.count_received(COMPRESSED_TOPIC, stamps) > 0.9 * FRAME_COUNT
    assert "slow link" not in tether.camera.get_status_message()

    tether.set_rate(1)
    assert "jpeg_quality" in wait_for_slow_link_report(tether, viewer)


def test_frames_larger_than_the_send_buffer_cross_a_fast_link_until_it_stalls(create_tether):
    tether = create_tether(FAST_RATE)
    viewer = tether.start_viewer()
    tether.start_vehicle(buffer_limit=DEFAULT_BUFFER_LIMIT)
    tether.connect_viewer(viewer, RAW_TOPIC)
    tether.publish_until(lambda: viewer.get_last_arrival_time(RAW_TOPIC), "the rate's measurement")
    stamps = tether.camera.publish_frames(FRAME_COUNT + 1, frame_rate=10)[:-1]
    assert viewer.count_received(RAW_TOPIC, stamps) > 0.8 * FRAME_COUNT
    assert "slow link" not in tether.camera.get_status_message()

    tether.set_rate(STALLED_RATE)
    assert_node_does_not_wait(tether)


def test_viewers_that_freeze_die_or_lose_the_link_do_not_delay_the_node(create_tether):
    tether = create_tether(SLOW_RATE)
    viewers = [tether.start_viewer(), tether.start_viewer(), ClientProxy(tether.vehicle, {})]
    tether.start_vehicle()
    for viewer in viewers:
        tether.connect_viewer(viewer, RAW_TOPIC, is_reliable=True)
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for viewer in viewers[1:]:
            viewer.process.send_signal(signal_number)
        assert_node_does_not_wait(tether)
    tether.topside.run_command("ip link set tether down")
    assert_node_does_not_wait(tether)


def test_node_does_not_wait_with_a_small_dev_shm(create_tether):
    tether = create_tether(SLOW_RATE, shared_memory_size="64m")  # Docker's default
    viewer = tether.start_viewer()
    tether.start_vehicle()
    tether.connect_viewer(viewer, RAW_TOPIC)
    assert_node_does_not_wait(tether)


def test_node_does_not_wait_for_a_static_peer(create_tether):
    """It also has the profile that `uw-recon doctor` tells users to export."""
    tether = create_tether(SLOW_RATE)
    viewer = tether.start_viewer(LOCALHOST)
    profile = {get_profile_variable(): str(PROFILE_PATH)}
    tether.start_vehicle(environment=LOCALHOST | profile | {"ROS_STATIC_PEERS": TOPSIDE_ADDRESS})
    tether.connect_viewer(viewer, RAW_TOPIC)
    assert_node_does_not_wait(tether)


def test_closed_discovery_settings_send_no_packet(create_tether):
    tether = create_tether(FAST_RATE)
    viewer = tether.start_viewer()
    environments = {
        "localhost": LOCALHOST,
        "off": {"ROS_AUTOMATIC_DISCOVERY_RANGE": "OFF", "ROS_STATIC_PEERS": TOPSIDE_ADDRESS},
        "local_peer": LOCALHOST | {"ROS_STATIC_PEERS": VEHICLE_ADDRESS},
        "localhost_only": {"ROS_LOCALHOST_ONLY": "1"},
        "shared_memory": {"FASTDDS_BUILTIN_TRANSPORTS": "SHM"},
    }

    def start_node(name, environment):
        arguments = ("-m", "uw_recon_ros.ros.main", "--ros-args", "-r", f"__node:={name}")
        return tether.vehicle.start_python(
            *arguments, environment=environment, stderr=subprocess.PIPE, text=True
        )

    for process in [start_node(*item) for item in environments.items()]:
        assert any("ready for" in line for line in process.stderr)
    assert tether.count_transmitted_bytes() == 0

    start_node("subnet", {})  # shows that the viewer discovers a node that allows it
    viewer.wait_for_node("subnet")
    assert not set(viewer.get_node_names()) & set(environments)
