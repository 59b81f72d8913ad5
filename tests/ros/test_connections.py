"""Discovery, QoS, and nodes with several cameras."""

import numpy as np
import pytest
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo

from helpers.node_harness import INLINE_PATCH, make_camera_message
from helpers.synthetic import compute_mean_abs_error, render_frames, render_seabed
from uw_recon_ros.ros.tools.node_client import make_header

LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def test_camera_can_start_late_and_restart_with_any_qos(start_node):
    harness = start_node()
    harness.wait_for_status("which has no publisher")
    for qos in (10, qos_profile_sensor_data, LATCHED_QOS, 10):
        harness.received.clear()
        harness.connect_topics("restored/image", qos=qos)
        harness.node.destroy_publisher(harness.image_publisher)
    output_topic = f"{harness.node.get_namespace()}/restored/image"
    (publisher_info,) = harness.node.get_publishers_info_by_topic(output_topic)
    assert publisher_info.qos_profile.reliability == ReliabilityPolicy.RELIABLE


def test_latched_camera_info_from_before_startup_is_used(start_node):
    harness = start_node()
    info_publisher = harness.node.create_publisher(CameraInfo, "camera_info", LATCHED_QOS)
    info_publisher.publish(CameraInfo(d=[0.5]))
    harness.connect_topics("restored/camera_info")
    header = harness.publish_frame(render_seabed())
    assert list(harness.wait_for_message("restored/camera_info", header).d) == [0.5]


def test_qos_can_be_overridden_and_a_mismatch_is_reported(start_node):
    harness = start_node(
        "@restored/image:=/overridden/restored/image",
        "qos_overrides./overridden/restored/image.publisher.reliability:=best_effort",
    )
    harness.subscribe("/overridden/restored/image")
    assert "reliability" in harness.wait_for_status("QoS mismatch").message


def test_message_type_mismatch_is_reported(start_node):
    harness = start_node()
    harness.wait_until(harness.get_diagnostic_values, "the node")
    harness.node.create_publisher(CameraInfo, "image_raw", 1)
    assert "expected sensor_msgs/msg/Image" in harness.wait_for_status("has type").message


def test_frames_are_processed_while_simulated_time_is_paused(start_node, make_pipeline):
    harness = start_node("use_sim_time:=true").connect_topics("restored/image")
    reference = make_pipeline()
    for frame in render_frames(40)[:4]:
        header = harness.publish_frame(frame.camera, consecutive=True)
        restored = harness.wait_for_image("restored/image", header)
        expected = reference.restore(frame.camera, harness.stamp)
        assert compute_mean_abs_error(restored, expected) < 0.01
    assert harness.get_counter("restored") >= 4


def connect_cameras(harness, camera_names):
    """Return an image publisher for each camera, once every camera has an output."""
    publishers = [harness.connect_publisher(f"{name}/image_raw") for name in camera_names]
    for name in camera_names:
        harness.subscribe(f"{name}/restored/image")

    def publish_and_check_outputs():
        stamp = harness.advance_stamp()
        for publisher in publishers:
            publisher.publish(make_camera_message(render_seabed()[:32, :32], stamp))
        return all(harness.received[f"{name}/restored/image"] for name in camera_names)

    harness.wait_until(publish_and_check_outputs, "both cameras")
    return publishers


def test_independent_cameras_share_no_temporal_state(start_node, make_pipeline):
    harness = start_node("cameras:=[front,down]", setup_code=INLINE_PATCH)
    camera_names = "front", "down"
    publishers = dict(zip(camera_names, connect_cameras(harness, camera_names), strict=True))
    references = {name: make_pipeline() for name in camera_names}
    for index in range(3):
        for name, water in (("front", "blue"), ("down", "turbid")):
            image, stamp = render_frames(3, water=water)[index].camera, 5 + index / 8
            publishers[name].publish(make_camera_message(image, stamp))
            restored = harness.wait_for_image(f"{name}/restored/image", make_header(stamp))
            assert np.array_equal(restored, references[name].restore(image, stamp))


@pytest.mark.parametrize("stamp_offset", [0, 0.002])
def test_stereo_pair_shares_one_correction_and_skips_the_same_stamps(start_node, stamp_offset):
    harness, background = start_node("cameras:=[left,right]", "stereo:=true"), render_seabed()
    left_image, right_image = background[:, :440], background[:, 40:]
    left_publisher, right_publisher = connect_cameras(harness, ("left", "right"))
    left_publisher.publish(make_camera_message(left_image, 5))  # it has no right frame
    left_publisher.publish(make_camera_message(left_image, 6))
    right_publisher.publish(make_camera_message(right_image, 6 + stamp_offset))
    left_restored = harness.wait_for_image("left/restored/image", make_header(6))
    right_restored = harness.wait_for_image("right/restored/image", make_header(6 + stamp_offset))
    assert np.abs(left_restored[:, 40:] - right_restored[:, :-40].astype(int)).max() <= 1
    assert compute_mean_abs_error(left_restored, left_image) > 10
    left_headers = [message.header for message in harness.received["left/restored/image"]]
    assert make_header(5) not in left_headers
