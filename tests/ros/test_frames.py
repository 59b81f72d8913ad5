"""Frames and external masks through a node with one camera."""

import time

import cv2
import numpy as np
import pytest
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo

from helpers.image_messages import ENCODINGS, build_raw_fields, encode_image, is_grayscale
from helpers.node_harness import INLINE_PATCH, make_camera_message
from helpers.synthetic import (
    compute_mean_abs_error,
    make_disc_mask,
    render_frames,
    render_seabed,
    render_seabed_with_fish,
)
from uw_recon_ros import Source
from uw_recon_ros.messages.image_decoding import decode_image_message, get_stamp_seconds
from uw_recon_ros.messages.outputs import (
    CAMERA_INFO,
    COMPRESSED_IMAGE,
    IMAGE,
    TOPICS,
    build_image_fields,
)
from uw_recon_ros.ros.messages import create_message
from uw_recon_ros.ros.tools.node_client import make_header, make_image_message
from uw_recon_ros.utils.image_ops import to_gray

SLOW_DECODING_PATCH = """
import time
from uw_recon_ros.ros import stream_processor
original_decode = stream_processor.decode_image_message
stream_processor.decode_image_message = lambda *args: time.sleep(0.5) or original_decode(*args)
"""


def test_every_topic_has_the_input_header_and_the_pipeline_output(start_node, make_pipeline):
    """With its tasks inline, the node gives the pixels of `Pipeline`."""
    arguments = "inpainted_always:=true", "mask_timeout:=0.9", "preview_rate:=60"
    harness = start_node(*arguments, setup_code=INLINE_PATCH)
    mask_publisher = harness.connect_publisher("external_mask")
    info_publisher = harness.connect_publisher("camera_info", CAMERA_INFO)
    mask = make_disc_mask(render_seabed(), (60, 60), 20)
    info = CameraInfo(width=480, height=270, d=[0.1, -0.2], k=np.arange(9.0))
    for topic in TOPICS:
        harness.subscribe(topic)
    harness.connect_topics("restored/image")
    harness.wait_until(
        lambda: info_publisher.publish(info) or harness.received["restored/camera_info"],
        "restored/camera_info",
    )
    harness.warm_up(harness.image_publisher, make_camera_message(render_seabed(), 2), *TOPICS)
    reference = make_pipeline()
    for index, frame in enumerate(render_frames(40)[:4]):
        message = make_camera_message(frame.camera, 1_700_000_000 + index / 25)
        header = message.header
        header.frame_id, header.stamp.nanosec = "kamera/ø", 40_000_001 * index
        mask_publisher.publish(create_message(IMAGE, header=header, **build_image_fields(mask)))
        harness.image_publisher.publish(message)
        outputs = {topic: harness.wait_for_message(topic, header) for topic in TOPICS}
        time.sleep(1 / 60)  # the period of the preview
        images = {
            topic: decode_image_message(output)
            for topic, output in outputs.items()
            if TOPICS[topic] in (IMAGE, COMPRESSED_IMAGE)
        }
        expected = reference.process(frame.camera, get_stamp_seconds(header), mask)
        assert np.array_equal(images["restored/image"], expected.restored)
        assert np.array_equal(images["occlusion/mask"], expected.mask)
        assert np.array_equal(images["inpainted/image"], expected.inpainted)
        assert np.array_equal(images["inpainted/source"], expected.source)
        assert outputs["navigation/image"].encoding == "mono8"
        assert np.array_equal(images["navigation/image"], expected.navigation)
        assert np.array_equal(images["navigation/source"], expected.source)
        assert np.array_equal(images["navigation/exclusion_mask"], expected.exclusion_mask)
        track_ids = [track.id for track in outputs["occlusion/tracks"].tracks]
        assert track_ids == [track.id for track in expected.tracks]
        for topic in ("navigation/image", "inpainted/image"):
            assert compute_mean_abs_error(images[f"{topic}/compressed"], images[topic]) < 6
        for topic in (
            "occlusion/mask",
            "inpainted/source",
            "navigation/source",
            "navigation/exclusion_mask",
        ):
            assert np.array_equal(images[f"{topic}/compressed"], images[topic])
        region_widths = [region.box.width for region in outputs["occlusion/report"].regions]
        assert region_widths == [region.box[2] for region in expected.regions]
        info.header = header
        for namespace in ("restored", "inpainted", "navigation"):
            assert outputs[f"{namespace}/camera_info"] == info
    harness.publish_frame(render_seabed((320, 180)))
    harness.wait_for_status("camera_info size 480x270 does not match image size 320x180")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_restored_image(harness, make_pipeline, encoding):
    image = cv2.GaussianBlur(render_seabed(), (0, 0), 2)
    fields = build_raw_fields(image, encoding, padding=6, big_endian=True)
    header = harness.publish_frame(image, **fields)
    expected = make_pipeline().restore(to_gray(image) if is_grayscale(encoding) else image)
    message = harness.wait_for_message("restored/image", header)
    assert message.encoding == ("mono8" if is_grayscale(encoding) else "bgr8")
    assert compute_mean_abs_error(decode_image_message(message), expected) < 3


def test_generic_encoding_logs_one_warning(harness):
    for _ in range(3):
        header = harness.publish_frame(render_seabed(), encoding="8UC3")
        harness.wait_for_message("restored/image", header)
    assert harness.log.count("8UC3 specifies no color format") == 1


@pytest.mark.parametrize(
    ("invalid_fields", "expected_error"),
    [
        ({"data": np.zeros(99, np.uint8)}, "data is truncated"),
        ({"step": 7}, "step is 7"),
        ({"height": 0}, "empty"),
        ({"encoding": "32FC1"}, "32FC1"),
        ({"width": 99_999}, "8K"),
    ],
)
def test_invalid_frame_is_counted_reported_and_dropped(harness, invalid_fields, expected_error):
    initial_count = harness.get_counter("refused")
    harness.publish_frame(render_seabed(), **invalid_fields)
    harness.wait_for_status(expected_error)
    assert harness.wait_for_message("restored/image", harness.publish_frame(render_seabed()))
    assert harness.get_counter("refused") == initial_count + 1


def test_frame_size_can_change_between_frames_up_to_1080p(harness):
    for size in ((641, 479), (1920, 1080), (1, 1), (1920, 1080)):
        header = harness.publish_frame(cv2.resize(render_seabed(), size), consecutive=True)
        assert harness.wait_for_image("restored/image", header).shape == (*size[::-1], 3)
        assert harness.wait_for_image("occlusion/mask", header).shape == size[::-1]


def test_zero_stamps_are_preserved_and_log_one_warning(harness):
    for width in (64, 66, 68):
        harness.received["restored/image"].clear()
        harness.image_publisher.publish(make_camera_message(render_seabed()[:64, :width], 0))
        assert harness.wait_for_message("restored/image", make_header(0)).width == width
    assert harness.log.count("stamps are zero or repeat") == 1


def test_overloaded_node_skips_to_the_newest_frame_and_counts_every_frame(start_node):
    harness = start_node(setup_code=SLOW_DECODING_PATCH).connect_topics("restored/image")
    headers = [harness.publish_frame(render_seabed()[:32, :32], consecutive=True) for _ in range(5)]
    harness.wait_for_message("restored/image", headers[-1])
    assert harness.get_counter("skipped") >= 3
    values = harness.get_diagnostic_values()
    outcome_count = sum(int(values[name]) for name in ("restored", "skipped", "unwanted"))
    assert int(values["received"]) == outcome_count


def test_stages_without_subscribers_do_not_run(start_node):
    harness = start_node()
    harness.image_publisher = harness.connect_publisher("image_raw")

    def publish_and_check_counter():
        harness.publish_frame(render_seabed_with_fish())
        return int(harness.get_diagnostic_values().get("unwanted", 0))

    harness.wait_until(publish_and_check_counter, "a received frame")
    assert harness.get_counter("restored") == 0
    harness.connect_topics("restored/image")
    harness.wait_for_message("restored/image", harness.publish_frame(render_seabed_with_fish()))
    assert harness.get_counter("occlusion done") == 0
    harness.connect_topics("occlusion/mask")
    header = harness.publish_fish_sequence("occlusion/mask")
    assert harness.wait_for_image("occlusion/mask", header).any()
    assert harness.get_counter("inpainted") == 0


def test_navigation_image_is_published_for_every_frame_at_the_current_strength(
    harness, make_pipeline
):
    image, subscription = render_seabed(), harness.subscribe("navigation/image")
    harness.warm_up(harness.image_publisher, make_camera_message(image, 3), "navigation/image")
    for strength in (0, 1):
        assert harness.set_parameters(strength=strength).successful
        header = harness.publish_frame(image)
        expected = make_pipeline(strength=strength).process(image, 1)
        is_unchanged = np.array_equal(harness.wait_for_image("restored/image", header), image)
        assert is_unchanged == (strength == 0)
        navigation_image = harness.wait_for_image("navigation/image", header)
        assert np.array_equal(navigation_image, expected.navigation)
    harness.node.destroy_subscription(subscription)


def test_inpainted_image_is_published_only_for_occluded_frames(start_node):
    harness = start_node().connect_topics("occlusion/mask")
    harness.subscribe("inpainted/image")
    inpainted_messages = harness.received["inpainted/image"]
    harness.wait_until(
        lambda: harness.publish_fish_sequence("occlusion/mask") and inpainted_messages,
        "inpainted/image",
    )
    unoccluded_header = harness.publish_frame(render_seabed())
    harness.wait_for_message("occlusion/mask", unoccluded_header)
    harness.wait_for_message("inpainted/image", harness.publish_fish_sequence("occlusion/mask"))
    assert unoccluded_header not in [message.header for message in inpainted_messages]


def test_compressed_frames_from_a_best_effort_publisher_are_decoded(start_node, make_pipeline):
    harness = start_node("transport:=compressed", "@image_raw:=front/image")
    harness.subscribe("restored/image")
    publisher = harness.connect_publisher(
        "front/image/compressed", COMPRESSED_IMAGE, qos_profile_sensor_data
    )
    data = encode_image(render_seabed())
    message = create_message(COMPRESSED_IMAGE, header=make_header(1), format="jpeg", data=data)
    harness.warm_up(publisher, message, "restored/image")
    expected = make_pipeline().restore(decode_image_message(message))
    restored = harness.wait_for_image("restored/image", message.header)
    assert compute_mean_abs_error(restored, expected) < 0.1
    truncated = create_message(
        COMPRESSED_IMAGE, header=make_header(2), format="jpeg", data=data[:2000]
    )
    publisher.publish(truncated)
    harness.wait_for_status("JPEG is truncated")


def test_external_mask_is_filled_from_earlier_frames_until_the_stamps_jump(start_node):
    harness = start_node("occluders:=none", "mask_timeout:=0.9", "inpainted_always:=true")
    mask_publisher = harness.connect_publisher("external_mask")
    mask = make_disc_mask(render_seabed(), (200, 140), 30)
    harness.connect_topics("inpainted/source")

    def get_fill_sources(stamp):
        mask_publisher.publish(make_image_message(mask, stamp))
        harness.image_publisher.publish(make_camera_message(render_seabed(), stamp))
        return set(harness.wait_for_image("inpainted/source", make_header(stamp))[mask > 0])

    unmasked_header = harness.publish_frame(render_seabed())
    harness.wait_for_message("inpainted/source", unmasked_header)
    assert get_fill_sources(harness.stamp + 0.04) == {Source.MEMORY}
    assert get_fill_sources(harness.stamp - 0.5) == {Source.NETWORK}
    mask_publisher.publish(make_camera_message(render_seabed(), get_stamp_seconds(unmasked_header)))
    harness.wait_for_status("after mask_timeout")
    assert harness.get_counter("late masks") == 1


@pytest.mark.parametrize("stamp", [0, 77])
def test_masks_with_a_repeated_stamp_match_their_frames_after_an_unmasked_frame(start_node, stamp):
    harness = start_node("occluders:=none", "mask_timeout:=0.9")
    mask_publisher = harness.connect_publisher("external_mask")
    harness.connect_topics("occlusion/mask")

    def get_output_mask(*inputs):
        harness.received["occlusion/mask"].clear()
        for publisher, message in inputs:
            publisher.publish(message)
        return harness.wait_for_image("occlusion/mask", make_header(stamp))

    frame_input = harness.image_publisher, make_camera_message(render_seabed(), stamp)
    for order in (1, -1):
        assert not get_output_mask(frame_input).any()
        for x in (100, 200, 300):
            mask = make_disc_mask(render_seabed(), (x, 140), 30)
            mask_input = mask_publisher, make_image_message(mask, stamp)
            assert np.array_equal(get_output_mask(*[mask_input, frame_input][::order]), mask)
