"""The fraction of the inline run's fish that the live node masks, at 640x360 and 15 Hz."""

import time

import numpy as np

from busy_processes import start_busy_processes
from common import load_clip, make_timing_parser, print_table
from uw_recon_ros import Pipeline
from uw_recon_ros.messages.image_decoding import get_stamp_nanoseconds
from uw_recon_ros.ros.dds_config import restrict_discovery_to_localhost
from uw_recon_ros.ros.tools.node_client import (
    NodeClient,
    make_header,
    make_image_message,
    start_node,
)

SIZE, RATE, FRAME_COUNT, TOPIC = (640, 360), 15, 150, "occlusion/mask"
MIN_MASKED_FRACTION = 0.25  # of an inline region's pixels


def record_live_masks(frames, busy_count):
    """Return the node's mask of each frame, or None for a frame that got none."""
    client = NodeClient(f"/busy{busy_count}", history_size=10 * len(frames))
    client.subscribe(TOPIC)
    client.process = start_node(["-r", f"__ns:=/busy{busy_count}", "--log-level", "error"])
    try:
        publisher = client.connect_publisher("image_raw")
        while not client.received[TOPIC]:
            publisher.publish(make_image_message(frames[0], 1))
            time.sleep(1 / RATE)
        with start_busy_processes(busy_count):
            start_time, stamps = time.monotonic(), []
            for index, frame in enumerate(frames):
                message = make_image_message(frame, 1)
                message.header = make_header(100 + index / RATE)
                stamps.append(get_stamp_nanoseconds(message.header))
                time.sleep(max(0, start_time + index / RATE - time.monotonic()))
                publisher.publish(message)
            time.sleep(1)
    finally:
        client.process.terminate()
        client.process.wait()
        client.close()
    masks = {
        get_stamp_nanoseconds(message.header): np.reshape(message.data, SIZE[::-1])
        for message in client.received[TOPIC]
    }
    return [masks.get(stamp) for stamp in stamps]


def list_hits(result, live_mask):
    """Return whether `live_mask` covers each fish region of the inline `result`."""
    boxes = [region.box for region in result.regions if region.label == "fish"]
    return [
        live_mask is not None
        and (live_mask[box][result.mask[box] > 0] > 0).mean() >= MIN_MASKED_FRACTION
        for box in (np.s_[y : y + height, x : x + width] for x, y, width, height in boxes)
    ]


if __name__ == "__main__":
    frames = load_clip(make_timing_parser(__doc__).parse_args().video, SIZE, 2 * FRAME_COUNT)[::2]
    restrict_discovery_to_localhost(82)
    pipeline, rows = Pipeline(), []
    results = [pipeline.process(frame, index / RATE) for index, frame in enumerate(frames)]
    for busy_count in (0, 4):
        masks = record_live_masks(frames, busy_count)
        hits = np.concatenate(list(map(list_hits, results, masks)))
        rows.append({"Busy processes": busy_count, "Fish masked": f"{hits.mean():.0%}"})
    print_table(rows)
