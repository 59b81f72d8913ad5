"""Lost ORB pairs and KLT track lengths on the real sequences whose camera moves."""

import time
from itertools import islice

import numpy as np

import odometry
from common import print_table
from footage import make_footage_parser, select_sequences
from uw_recon_ros import Pipeline
from uw_recon_ros.utils.image_ops import to_gray

MAX_FRAME_COUNT = 300
PAIR_GAP = 0.5  # seconds
SHORT_GAPS = {"litter": 0.2, "swimmer": 0.2}  # at PAIR_GAP, all inputs lose every pair
TRACK_START_COUNT, MAX_TRACK_LENGTH = 3, 60
TOPICS = {"restored": "restored/image", "navigation": "navigation/image"}


def process_with_node(frames, engines):
    """Publish the frames to the node in real time, so that it may drop some."""
    from uw_recon_ros.messages.image_decoding import decode_image_message, get_stamp_nanoseconds
    from uw_recon_ros.ros.dds_config import restrict_discovery_to_localhost
    from uw_recon_ros.ros.tools.node_client import NodeClient, make_image_message, start_node

    restrict_discovery_to_localhost(82)
    client, index_by_stamp = NodeClient("/navigating", history_size=2 * MAX_FRAME_COUNT), {}
    arguments = ["-r", "__ns:=/navigating", "-p", f"models:={engines.bundle.directory}"]
    client.process = start_node([*arguments, "--log-level", "error"])
    try:
        for topic in TOPICS.values():
            client.subscribe(topic)
        publisher = client.connect_publisher("image_raw")
        client.warm_up(publisher, make_image_message(frames[0][2], 1), *TOPICS.values())
        start_time = time.monotonic() - frames[0][1]
        for index, stamp, frame in frames:
            message = make_image_message(frame, 100 + stamp)
            index_by_stamp[get_stamp_nanoseconds(message.header)] = index
            time.sleep(max(0, start_time + stamp - time.monotonic()))
            publisher.publish(message)
        time.sleep(1)
    finally:
        client.process.terminate()
        client.process.wait()
        client.close()
    return {
        name: {
            index_by_stamp[stamp_ns]: to_gray(decode_image_message(message, print))
            for message in client.received[topic]
            if (stamp_ns := get_stamp_nanoseconds(message.header)) in index_by_stamp
        }
        for name, topic in TOPICS.items()
    }


def compute_lost_fraction(gray_frames, indices, gap):
    """Return the fraction of lost pairs. A dropped frame is replaced by the latest earlier one."""

    def get_latest_frame(index):
        return gray_frames[max((i for i in gray_frames if i <= index), default=min(gray_frames))]

    starts = [i for i in indices[:: max(1, gap // 3)] if i + gap in indices]
    inlier_counts = [
        odometry.count_inliers(get_latest_frame(i), get_latest_frame(i + gap)) for i in starts
    ]
    return np.mean(np.less(inlier_counts, odometry.MIN_INLIERS))


def compute_mean_track_length(gray_frames, corner_frames):
    """Return the mean length in `gray_frames` of tracks that start at `corner_frames`' corners."""
    indices, images = list(gray_frames), list(gray_frames.values())
    last_start = max(len(images) - MAX_TRACK_LENGTH, len(images) // 2)
    lengths = [
        odometry.compute_track_lengths(
            images[start : start + MAX_TRACK_LENGTH + 1],
            odometry.detect_corners(corner_frames[indices[start]]),
        )
        for start in np.linspace(0, last_start, TRACK_START_COUNT).astype(int)
    ]
    return np.concatenate(lengths).mean()


def measure_sequence(sequence, args, engines):
    frames = list(islice(sequence.iterate_frames(), MAX_FRAME_COUNT))
    raw = {index: to_gray(frame) for index, _, frame in frames}
    gap = max(1, int(SHORT_GAPS.get(sequence.name, PAIR_GAP) * sequence.frame_rate))
    process_frames = process_with_node if args.live else odometry.process_with_pipeline
    for name, images in odometry.compute_inputs(
        frames, args.input, engines, process_frames
    ).items():
        row = {
            "Sequence": sequence.name,
            "Input": name,
            "Frames": f"{len(images) / len(raw):.0%}",
            "Lost pairs": f"{compute_lost_fraction(images, list(raw), gap):.0%}",
        }
        if not args.no_tracks:
            row["KLT track, frames"] = compute_mean_track_length(images, images)
            row["From the raw frame's corners"] = compute_mean_track_length(images, raw)
        yield row


if __name__ == "__main__":
    parser = make_footage_parser(__doc__)
    odometry.add_input_argument(parser)
    parser.add_argument("--live", action="store_true", help="through the node, in real time")
    parser.add_argument("--no-tracks", action="store_true", help="measure only the lost pairs")
    args = parser.parse_args()
    engines = Pipeline(models=args.models).engines
    print_table(
        row
        for sequence in select_sequences(args, select_all=True)
        if not sequence.is_camera_fixed
        for row in measure_sequence(sequence, args, engines)
    )
