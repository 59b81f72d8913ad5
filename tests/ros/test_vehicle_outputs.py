"""The navigation masks, the tracks, the preview, `output_encoding`, `~/reset` and the layouts."""

import re
import time

import cv2
import numpy as np
import pytest
from rclpy.qos import ReliabilityPolicy
from rclpy.serialization import serialize_message
from std_srvs.srv import Trigger

from helpers.image_messages import build_raw_fields
from helpers.node_harness import make_camera_message
from helpers.synthetic import ROOT, compute_mean_abs_error, make_disc_mask, render_seabed
from uw_recon_ros import Source
from uw_recon_ros.backends import FrameBuffer
from uw_recon_ros.messages.outputs import (
    IMAGE,
    PREVIEW_TOPIC,
    TOPICS,
    TRACK_ARRAY,
    OutputPublisher,
)
from uw_recon_ros.pipeline import Result, Track, TrackState
from uw_recon_ros.recordings.bag.typestore import load_typestore
from uw_recon_ros.ros.messages import create_message
from uw_recon_ros.ros.tools.node_client import make_header, make_image_message
from uw_recon_ros.settings import TopicSettings

NAVIGATION_TOPICS = "navigation/image", "navigation/source", "navigation/exclusion_mask"


def test_navigation_masks_and_tracks_accompany_every_frame(start_node, tmp_path):
    seabed = render_seabed()
    protect_mask = make_disc_mask(seabed, (20, 20), 15)
    cv2.imwrite(str(path := tmp_path / "hull.png"), protect_mask)
    harness = start_node(f"protect_mask:={path}")
    harness.connect_topics(*NAVIGATION_TOPICS, "occlusion/tracks", "occlusion/mask")
    header = harness.publish_frame(seabed)
    assert harness.wait_for_message("occlusion/tracks", header)
    assert np.array_equal(harness.wait_for_image("navigation/source", header), protect_mask * 0)
    assert np.array_equal(harness.wait_for_image("navigation/exclusion_mask", header), protect_mask)

    header = harness.publish_fish_sequence("navigation/image")
    source, exclusion_mask, mask = (
        harness.wait_for_image(x, header) for x in (*NAVIGATION_TOPICS[1:], "occlusion/mask")
    )
    assert mask.any()
    tracks = harness.wait_for_message("occlusion/tracks", header).tracks
    assert any(track.is_masked for track in tracks)
    assert source[mask > 0].all()
    assert (exclusion_mask[(source | protect_mask) > 0] == 255).all()
    assert exclusion_mask.mean() < 255 / 2


class TrackSink:
    create_message = staticmethod(create_message)

    def has_subscribers(self, topic):
        return topic == "occlusion/tracks"

    def publish(self, topic, message):
        self.data = serialize_message(message)


@pytest.mark.parametrize("state", TrackState)
def test_serialized_track_has_every_field_in_the_bag_definition(state):
    box, velocity = tuple(np.int32([1, 2, 3, 4])), tuple(np.float32([-5, 6]))
    track = Track(np.int64(7), "diver", state, np.True_, box, np.float32(0.5), velocity)
    image, sink = np.zeros((8, 8), np.uint8), TrackSink()
    result = Result(FrameBuffer(image), image, tracks=(track,))
    OutputPublisher(sink, pytest.fail).publish_occlusion(make_header(1), result, TopicSettings())
    (message,) = load_typestore("cdr").deserialize_cdr(sink.data, TRACK_ARRAY).tracks
    assert (message.id, message.label, message.is_masked) == (7, "diver", True)
    assert message.state == getattr(message, state.name)
    assert (message.box.x_offset, message.box.y_offset) == box[:2]
    assert (message.box.width, message.box.height) == box[2:]
    assert (message.confidence, message.velocity_x, message.velocity_y) == (0.5, -5, 6)


@pytest.mark.parametrize(
    ("setup_code", "expected_topics"),
    [
        ("import uw_recon_msgs.msg as m; del m.Track, m.TrackArray", "occlusion/tracks"),
        ("import sys; sys.modules['uw_recon_msgs'] = None", "occlusion/report or occlusion/tracks"),
    ],
    ids=["outdated", "absent"],
)
def test_node_runs_without_current_uw_recon_msgs(start_node, setup_code, expected_topics):
    harness = start_node(setup_code=setup_code).connect_topics("navigation/image")
    assert f"cannot publish {expected_topics}: uw_recon_msgs is missing" in harness.log


def test_rgb8_applies_to_the_raw_color_topics(start_node, make_pipeline):
    harness, image = start_node("output_encoding:=rgb8", "inpainted_always:=true"), render_seabed()
    harness.connect_topics("restored/image", "inpainted/image", "restored/image/compressed")
    header, expected = harness.publish_frame(image), make_pipeline().restore(image)
    for topic in ("restored/image", "inpainted/image"):
        message = harness.wait_for_message(topic, header)
        assert (message.encoding, bytes(message.data)) == ("rgb8", expected[..., ::-1].tobytes())
    compressed = harness.wait_for_image("restored/image/compressed", header)
    assert compute_mean_abs_error(compressed, expected) < 6
    header = harness.publish_frame(image, **build_raw_fields(image, "mono8"))
    assert harness.wait_for_message("restored/image", header).encoding == "mono8"
    assert "startup" in harness.set_parameters(output_encoding="bgr8").reason


def test_preview_is_best_effort_and_its_settings_are_live(start_node):
    harness = start_node().connect_topics(PREVIEW_TOPIC)
    (publisher,) = harness.node.get_publishers_info_by_topic(
        harness.node.resolve_topic_name(PREVIEW_TOPIC)
    )
    assert publisher.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
    assert harness.get_counter("occlusion done") == 0
    for view, width, expected_shape in (
        ("restored", 160, (90, 160, 3)),
        ("navigation", 320, (180, 320)),
        ("inpainted", 1920, (270, 480, 3)),
        ("side_by_side", 320, (90, 320, 3)),
    ):
        assert harness.set_parameters(preview_view=view, preview_width=width).successful
        message = make_camera_message(render_seabed(), harness.advance_stamp())
        harness.warm_up(harness.image_publisher, message, PREVIEW_TOPIC)
        assert harness.wait_for_image(PREVIEW_TOPIC, message.header).shape == expected_shape

    harness.connect_topics("occlusion/mask")
    assert harness.set_parameters(preview_rate=0.1).successful
    start_time, _ = time.monotonic(), harness.received[PREVIEW_TOPIC].clear()
    harness.publish_fish_sequence("occlusion/mask")
    assert len(harness.received[PREVIEW_TOPIC]) <= 1 + 0.1 * (time.monotonic() - start_time)


def test_reset_discards_the_keyframes_of_every_camera(start_node):
    cameras, seabed = ("front", "down"), render_seabed()
    harness = start_node("cameras:=[front,down]", "occluders:=none", "mask_timeout:=0.9")
    mask_publishers, image_publishers = (
        {camera: harness.connect_publisher(f"{camera}/{topic}") for camera in cameras}
        for topic in ("external_mask", "image_raw")
    )
    for camera in cameras:
        harness.subscribe(topic := f"{camera}/navigation/source")
        harness.warm_up(image_publishers[camera], make_camera_message(seabed, 1), topic)

    def publish_masked_frames(mask):
        """Return the `Source` values inside the mask."""
        stamp, sources = harness.advance_stamp(consecutive=True), set()
        for camera in cameras:
            mask_publishers[camera].publish(make_image_message(mask, stamp))
            image_publishers[camera].publish(make_camera_message(seabed, stamp))
            source = harness.wait_for_image(f"{camera}/navigation/source", make_header(stamp))
            sources.update(source[mask > 0])
        return sources

    mask = make_disc_mask(seabed, (200, 140), 30)
    publish_masked_frames(mask * 0)
    assert publish_masked_frames(mask) == {Source.MEMORY}
    assert harness.call_service(Trigger, "pipeline_node/reset").success
    assert publish_masked_frames(mask) == {Source.NETWORK}


def test_only_filled_outputs_wait_for_a_late_mask_and_none_is_skipped(start_node):
    harness, image = start_node("occluders:=none", "mask_timeout:=0.9"), render_seabed()[:48, :64]
    mask_publisher = harness.connect_publisher("external_mask")
    harness.connect_topics("restored/image", "navigation/source")
    mask, stamps = make_disc_mask(image, (30, 20), 9), []
    harness.advance_stamp()
    for _ in range(6):  # each mask is sent after `restored/image` has delivered all six frames
        harness.wait_for_message("restored/image", harness.publish_frame(image, consecutive=True))
        stamps.append(harness.stamp)
    for stamp in stamps:
        mask_publisher.publish(make_image_message(mask, stamp))
    sources = [harness.wait_for_image("navigation/source", make_header(x)) for x in stamps]
    assert np.array_equal(sources[-1] > 0, mask > 0)
    header = harness.publish_frame(image, consecutive=True)
    assert not harness.wait_for_image("navigation/source", header).any()


@pytest.mark.parametrize("filename", ["foxglove.json", "pipeline.rviz"])
def test_layout_subscribes_to_no_raw_image(filename):
    text = (ROOT / "config" / filename).read_text()
    topics = set(re.findall(r'[" ]/([a-z_/]+)', text)) - {"diagnostics"}
    assert {"navigation/image/compressed", PREVIEW_TOPIC} <= topics
    assert IMAGE not in {TOPICS[topic] for topic in topics}
