"""With its tasks inline, the node gives the output of `uw-recon process` for a recording."""

import subprocess

import numpy as np

from helpers.bags import (
    get_frame_timestamp,
    make_raw_image,
    read_messages_in_file_order,
    write_mcap,
)
from helpers.node_harness import INLINE_PATCH, make_camera_message
from helpers.recordings import FRAME_COUNT, get_sample_frames
from helpers.synthetic import compute_mean_abs_error, make_disc_mask
from uw_recon_ros.messages.image_decoding import decode_image_message
from uw_recon_ros.ros.tools.node_client import make_header, make_image_message

CAMERAS = "left", "right"
COMPARED_TOPICS = "restored/image", "inpainted/image", "inpainted/source", "navigation/image"


def test_processed_stereo_bag_with_masks_matches_the_node_output(
    start_node, make_pipeline, tmp_path
):
    images, masks = [], []
    for index, image in enumerate(get_sample_frames()):
        mask = make_disc_mask(image, (30 + 20 * index, 50), 9)
        images.append({"left": image, "right": image // np.uint8([1, 2, 1])})
        masks.append({"left": mask, "right": np.roll(mask, -5 * index, axis=0)})
    records = [
        (f"/{camera}/{topic}", timestamp, make_raw_image(frames[index][camera], timestamp))
        for index, timestamp in enumerate(map(get_frame_timestamp, range(FRAME_COUNT)))
        for topic, frames in (("image_raw", images), ("external_mask", masks))
        for camera in CAMERAS
    ]
    input_path, output_path = write_mcap(tmp_path / "in.mcap", records), tmp_path / "out.mcap"
    process = subprocess.Popen(["uw-recon", "process", input_path, output_path, "--outputs", "all"])

    harness = start_node(
        "cameras:=[left,right]", "stereo:=true", "mask_timeout:=0.9", setup_code=INLINE_PATCH
    )
    mask_publishers, image_publishers = (
        {camera: harness.connect_publisher(f"{camera}/{topic}") for camera in CAMERAS}
        for topic in ("external_mask", "image_raw")
    )
    topics = [f"{camera}/{topic}" for camera in CAMERAS for topic in COMPARED_TOPICS]
    for topic in topics:
        harness.subscribe(topic)

    def publish_pair(index, stamp):
        for camera in CAMERAS:
            mask_publishers[camera].publish(make_image_message(masks[index][camera], stamp))
            image_publishers[camera].publish(make_camera_message(images[index][camera], stamp))

    while not all(harness.received[topic] for topic in topics):
        publish_pair(0, harness.advance_stamp())
        harness.get_counter("received", "left")
    publish_pair(0, harness.advance_stamp())
    harness.wait_for_message(topics[-1], make_header(harness.stamp))
    assert process.wait(120) == 0
    bag_messages = read_messages_in_file_order(output_path)
    for index in range(FRAME_COUNT):
        publish_pair(index, stamp := get_frame_timestamp(index) / 1e9)
        for topic in topics:
            node_image = harness.wait_for_image(topic, make_header(stamp))
            bag_image = decode_image_message(bag_messages[f"/{topic}"][index])
            assert np.array_equal(node_image, bag_image), (topic, index)
    stereo_restored = decode_image_message(bag_messages["/right/restored/image"][0])
    assert compute_mean_abs_error(stereo_restored, make_pipeline().restore(images[0]["right"])) > 1
