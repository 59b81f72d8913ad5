"""Discovery of a bag's cameras, and the output topics that are added for each."""

import av
import cv2
import numpy as np
import pytest

from helpers.bags import (
    FFMPEG,
    FOXGLOVE,
    get_frame_timestamp,
    make_compressed_image,
    make_raw_entries,
    make_raw_image,
    make_video_messages,
    read_messages_in_file_order,
    write_mcap,
)
from helpers.image_messages import encode_image
from helpers.recordings import FRAME_COUNT, get_sample_frames
from helpers.synthetic import compute_mean_abs_error, make_disc_mask, render_frames
from uw_recon_ros import Source
from uw_recon_ros.messages.image_decoding import decode_image_message, get_stamp_nanoseconds
from uw_recon_ros.recordings.bag.discovery import classify_by_name
from uw_recon_ros.utils.image_ops import to_gray

PASSTHROUGH_FLAGS = "--strength", 0, "--occluders", "none"


def list_output_topics(path):
    groups = {"restored", "inpainted", "occlusion", "navigation"}
    return {topic for topic in read_messages_in_file_order(path) if groups & set(topic.split("/"))}


def get_stamps(messages):
    return [get_stamp_nanoseconds(message.header) for message in messages]


@pytest.mark.parametrize(
    ("topic", "expected_category"),
    [
        ("/camera/aligned_depth_to_color/image_raw", "a depth map"),
        ("/zed/depth/depth_registered", "a depth map"),
        ("/stereo/disparityImage", "a depth map"),
        ("/oculus/drawn_sonar", "a sonar"),
        ("/FLS_0/image/compressed", "a sonar"),
        ("/sidescan/left/image", "a sonar"),
        ("/camera/image_raw/fish_mask", "a mask"),
        ("/depth_camera/image_raw", ""),
        ("/depth/color/image_raw", ""),
        ("/sonar_sled/cam0/image_raw", ""),
        ("/polaris/unmasked/image", ""),
    ],
)
def test_topic_is_classified_by_its_last_keyword(topic, expected_category):
    assert classify_by_name(topic) == expected_category


def test_non_camera_topics_are_skipped_with_a_reason(run_cli, tmp_path, caplog):
    image, stamp = get_sample_frames()[0], get_frame_timestamp(0)
    gray, depth = to_gray(image), to_gray(image).astype(np.uint16) * 20
    sonar_message = make_raw_image(gray, stamp)
    sonar_message.header.frame_id = "sonar_link"
    mask_message = make_raw_image(make_disc_mask(gray, (50, 50), 9), stamp)
    depth_png_message = make_compressed_image(encode_image(depth, ".png"), stamp)
    non_cameras = {
        "/camera/fish": (mask_message, "content indicates a mask"),
        "/tof/image_raw": (make_raw_image(depth, stamp), "content indicates a depth map"),
        "/rs/depth/image/compressed": (depth_png_message, "a depth map"),
        "/head/image": (sonar_message, "a sonar"),
        "/thermal/image": (make_raw_image(gray, stamp, encoding="32FC1"), "32FC1"),
    }
    cameras = {"/camera/image_raw": image, "/dark/image_raw": 0 * gray, "/deep/image_raw": depth}
    entries = [(topic, stamp, message) for topic, (message, _) in non_cameras.items()]
    entries += [(topic, stamp, make_raw_image(pixels, stamp)) for topic, pixels in cameras.items()]
    source = write_mcap(tmp_path / "in.mcap", entries)
    run_cli("process", source, tmp_path / "out.mcap", "--outputs", "restored")
    expected_topics = {topic.replace("image_raw", "restored/image") for topic in cameras}
    assert list_output_topics(tmp_path / "out.mcap") == expected_topics
    for topic, (_, reason) in non_cameras.items():
        assert any(f"skipped {topic}: " in line and reason in line for line in caplog.messages)
    assert "camera: /camera/image_raw, 1 frame" in caplog.messages
    run_cli("process", source, tmp_path / "sonar.mcap", "--topic", "/head/image")
    assert "/head/restored/image" in list_output_topics(tmp_path / "sonar.mcap")
    output = run_cli("process", source, tmp_path / "out", "--topic", "/thermal/image", status=2)
    assert "32FC1" in output


@pytest.mark.parametrize(
    ("raw_count", "expected_topic"),
    [(1, "/cam/restored/image/compressed"), (FRAME_COUNT, "/cam/restored/image")],
)
def test_transport_with_all_frames_is_selected(run_cli, tmp_path, raw_count, expected_topic):
    entries = []
    for index, image in enumerate(get_sample_frames()):
        stamp = get_frame_timestamp(index)
        jpeg_message = make_compressed_image(encode_image(image), stamp)
        entries.append(("/cam/image/compressed", stamp, jpeg_message))
        if index < raw_count:
            entries.append(("/cam/image", stamp, make_raw_image(image, stamp)))
    source, target = write_mcap(tmp_path / "in.mcap", entries), tmp_path / "out.mcap"
    run_cli("process", source, target, "--outputs", "restored")
    assert list_output_topics(target) == {expected_topic}
    assert len(read_messages_in_file_order(target)[expected_topic]) == FRAME_COUNT


@pytest.mark.parametrize(
    ("encoder", "message_type", "topic", "b_frame_count", "missing_count"),
    [
        ("libx264", FOXGLOVE, "/cam/video", 0, 0),
        ("libx265", FOXGLOVE, "/cam/h265", 0, 2),
        ("libx264", FFMPEG, "/cam/image_raw/ffmpeg", 2, 0),
        ("libx265", FFMPEG, "/cam/image_raw/ffmpeg", 2, 0),
        ("libx264", "CompressedImage", "/cam/image_compressed", 0, 1),
    ],
)
def test_frames_of_a_video_topic_keep_their_stamps(
    run_cli, tmp_path, encoder, message_type, topic, b_frame_count, missing_count
):
    """With `missing_count` packets removed, the recording starts between two keyframes."""
    images = [np.full((96, 160, 3), (20 * index, 120, 200), np.uint8) for index in range(10)]
    packets = list(make_video_messages(images, encoder, message_type, b_frame_count))
    entries = [
        (topic, get_frame_timestamp(index), packet)
        for index, packet in enumerate(packets[missing_count:])
    ]
    source, target = write_mcap(tmp_path / "in.mcap", entries), tmp_path / "out.mcap"
    run_cli("process", source, target, *PASSTHROUGH_FLAGS)
    restored = read_messages_in_file_order(target)["/cam/restored/image/compressed"]
    expected_indices = range(4 if missing_count else 0, 10)
    assert get_stamps(restored) == list(map(get_frame_timestamp, expected_indices))
    for index, message in zip(expected_indices, restored, strict=True):
        assert compute_mean_abs_error(decode_image_message(message), images[index]) < 4


@pytest.mark.parametrize(("quality", "is_occluded"), [(90, False), (50, True)])
def test_jpeg_bag_stays_within_three_times_its_size(run_cli, tmp_path, quality, is_occluded):
    entries = []
    for index in range(20):
        image, stamp = render_frames(4)[index % 4].background, get_frame_timestamp(index)
        jpeg = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
        entries.append(("/cam/image_raw/compressed", stamp, make_compressed_image(jpeg, stamp)))
        if is_occluded:
            png = encode_image(make_disc_mask(image, (99, 99), 9), ".png")
            mask_message = make_compressed_image(png, stamp, "png")
            entries.append(("/cam/external_mask/compressed", stamp, mask_message))
    source, target = write_mcap(tmp_path / "in.mcap", entries), tmp_path / "out.mcap"
    run_cli("process", source, target, "--occluders", "none")
    assert target.stat().st_size <= 3 * source.stat().st_size
    expected = {"restored/image/compressed", "occlusion/mask/compressed"}
    expected |= {"occlusion/report", "occlusion/tracks"}
    if is_occluded:
        expected |= {"inpainted/image/compressed", "inpainted/source/compressed"}
    assert list_output_topics(target) == {f"/cam/{topic}" for topic in expected}
    messages = read_messages_in_file_order(target)
    assert {len(messages[topic]) for topic in list_output_topics(target)} == {20}


def test_outputs_flag_selects_topics_and_extends_a_processed_bag(run_cli, make_pipeline, tmp_path):
    images = get_sample_frames()
    source = write_mcap(tmp_path / "in.mcap", make_raw_entries("/cam/image", images))
    first, second = tmp_path / "first.mcap", tmp_path / "second.mcap"
    assert "navigation" in run_cli("process", source, first, "--outputs", "depth", status=2)
    run_cli("process", source, first, "--outputs", "restored/image/compressed")
    assert "--outputs" in run_cli("process", first, second, "--outputs", "all", status=2)
    run_cli("process", first, second, "--outputs", "navigation")
    expected_topics = {f"/cam/navigation/{x}" for x in ("image", "source", "exclusion_mask")}
    assert list_output_topics(second) == {"/cam/restored/image/compressed", *expected_topics}
    reference = make_pipeline()
    for index, message in enumerate(read_messages_in_file_order(second)["/cam/navigation/image"]):
        expected = reference.process(images[index], get_frame_timestamp(index) / 1e9).navigation
        assert np.array_equal(decode_image_message(message), expected)


@pytest.mark.parametrize("jump_periods", [-1000, -3.5, 10**7])
def test_frames_keep_their_order_across_a_clock_jump(run_cli, tmp_path, jump_periods):
    entries = []
    for index in range(8):
        stamp = get_frame_timestamp(index + jump_periods * (index >= 4))
        image = np.full((48, 64, 3), 30 * index, np.uint8)
        entries.append(("/cam/image", stamp, make_raw_image(image, stamp)))
    source, target = (
        write_mcap(tmp_path / "in.mcap", entries, chunk_size=30_000),
        tmp_path / "a.db3",
    )
    run_cli("process", source, target, *PASSTHROUGH_FLAGS, "--outputs", "occlusion/report")
    expected = [(index / 10, 30 * index) for index in range(8)]
    for bag in (source, target):
        run_cli("process", bag, tmp_path / "out.mp4", *PASSTHROUGH_FLAGS, "--overwrite")
        with av.open(str(tmp_path / "out.mp4")) as container:
            frames = container.decode(video=0)
            actual = [(frame.time, frame.to_ndarray(format="rgb24").mean()) for frame in frames]
        assert np.allclose(actual, expected, atol=(0.001, 3))


@pytest.mark.parametrize(
    ("get_stamp", "delay_periods"),
    [(get_frame_timestamp, 3), (get_frame_timestamp, -2), (lambda index: 0, 0.1)],
)
def test_recorded_mask_is_matched_to_its_frame(run_cli, tmp_path, get_stamp, delay_periods):
    """The masks are stored after all the frames, as by a tool that appends them to a bag."""
    images = get_sample_frames()
    masks = {index: make_disc_mask(images[0], (20 + 20 * index, 40), 9) for index in (1, 2, 4)}
    entries = [
        ("/cam/image", get_frame_timestamp(index), make_raw_image(image, get_stamp(index)))
        for index, image in enumerate(images)
    ]
    for index, mask in masks.items():
        receive_time = get_frame_timestamp(index + delay_periods)
        entries.append(("/fish", receive_time, make_raw_image(mask, get_stamp(index))))
    source, target = write_mcap(tmp_path / "in.mcap", entries), tmp_path / "out.mcap"
    run_cli("process", source, target, "--occluders", "none", "--external-mask", "/fish")
    messages = read_messages_in_file_order(target)["/cam/occlusion/mask"]
    expected = [masks.get(index, 0 * masks[1]) for index in range(FRAME_COUNT)]
    assert np.array_equal(list(map(decode_image_message, messages)), expected)


def write_stereo_bag(path, missing_frames=(), right_offset_periods=0):
    entries = []
    for index, left_image in enumerate(get_sample_frames()):
        for side, image, stamp in (
            ("left", left_image, get_frame_timestamp(index)),
            ("right", left_image // 2, get_frame_timestamp(index + right_offset_periods)),
        ):
            if (side, index) not in missing_frames:
                mask = make_disc_mask(image, (80, 48), 20)
                entries.append((f"/rig/{side}/image", stamp, make_raw_image(image, stamp)))
                entries.append((f"/rig/{side}/external_mask", stamp, make_raw_image(mask, stamp)))
    return write_mcap(path, entries)


def test_each_stereo_camera_keeps_every_frame_and_its_protect_mask(run_cli, tmp_path):
    missing_frames = {("left", 0), ("right", 2), ("left", 4)}
    source, target = write_stereo_bag(tmp_path / "in.mcap", missing_frames), tmp_path / "out.mcap"
    protect_mask = make_disc_mask(get_sample_frames()[0], (70, 48), 8)
    cv2.imwrite(str(mask_path := tmp_path / "hull.png"), protect_mask)
    output = run_cli("process", source, target, "--protect-masks", f"upright={mask_path}", status=2)
    assert "/rig/left" in output
    flags = "--occluders", "none", "--protect-masks", f"right={mask_path}"
    run_cli("process", source, target, *flags)
    messages = read_messages_in_file_order(target)
    for side in ("left", "right"):
        indices = [index for index in range(FRAME_COUNT) if (side, index) not in missing_frames]
        expected_stamps = list(map(get_frame_timestamp, indices))
        assert get_stamps(messages[f"/rig/{side}/restored/image"]) == expected_stamps
        for message in messages[f"/rig/{side}/inpainted/source"]:
            sources = decode_image_message(message)[protect_mask > 0]
            assert set(np.isin(sources, (Source.MEMORY, Source.NETWORK))) == {side == "left"}


def test_unsynchronized_cameras_are_not_a_stereo_pair(run_cli, tmp_path, caplog):
    source = write_stereo_bag(tmp_path / "in.mcap", right_offset_periods=0.3)
    target = tmp_path / "out.mcap"
    assert "30.0 ms apart" in run_cli("process", source, target, "--stereo", "left,right", status=2)
    assert "LEFT,RIGHT" in run_cli("process", source, target, "--stereo", "left", status=2)
    run_cli("process", source, target, "--external-mask", "none", "--occluders", "none")
    assert "no stereo pair" in caplog.text
    assert "/rig/left/inpainted/image" not in list_output_topics(target)


def test_stereo_cameras_use_the_same_bit_depth(run_cli, tmp_path):
    """On its own, the darker 12-bit image would be detected as 10-bit."""
    gray, stamp = to_gray(get_sample_frames()[0]).astype(np.uint16), get_frame_timestamp(0)
    images = {"left": gray * 16, "right": gray * 4}
    entries = [(f"/{side}/image", stamp, make_raw_image(images[side], stamp)) for side in images]
    source, target = write_mcap(tmp_path / "in.mcap", entries), tmp_path / "out.mcap"
    run_cli("process", source, target, *PASSTHROUGH_FLAGS)
    for side, image in images.items():
        (restored,) = read_messages_in_file_order(target)[f"/{side}/restored/image"]
        assert compute_mean_abs_error(decode_image_message(restored), image / 16) < 1
