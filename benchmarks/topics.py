"""Benchmarks the node, with the publisher and the subscriber on the same cores.

Both use the default DDS profile and, except for the preview, reliable QoS.
Latencies are in ms, from publishing to receipt.
"""

import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from busy_processes import start_busy_processes
from common import (
    FRAME_RATE,
    format_median_and_p95,
    get_ping_pong_frame,
    load_clip,
    make_timing_parser,
    print_table,
    simulate_right_frame,
)
from uw_recon_ros.messages.image_decoding import get_stamp_nanoseconds
from uw_recon_ros.messages.outputs import PREVIEW_TOPIC
from uw_recon_ros.ros.dds_config import restrict_discovery_to_localhost
from uw_recon_ros.ros.tools.node_client import (
    NodeClient,
    make_header,
    make_image_message,
    start_node,
)
from uw_recon_ros.utils.image_ops import get_size


class TopicBenchmarkCase(NamedTuple):
    topic: str
    camera_prefixes: tuple[str, ...] = ("",)
    use_relay: bool = False
    baseline_topic: str = ""  # subscribed too, to compare the frame counts


STEREO_PREFIXES = ("left/", "right/")
CASES = {
    "relay": TopicBenchmarkCase("restored/image", use_relay=True),
    "restored": TopicBenchmarkCase("restored/image"),
    "inpainted": TopicBenchmarkCase("inpainted/image"),
    "navigation": TopicBenchmarkCase("navigation/image"),
    "navigation-and-restored": TopicBenchmarkCase(
        "navigation/image", baseline_topic="restored/image"
    ),
    "preview": TopicBenchmarkCase(PREVIEW_TOPIC),
    "stereo-restored": TopicBenchmarkCase("restored/image", STEREO_PREFIXES),
    "stereo-navigation": TopicBenchmarkCase("navigation/image", STEREO_PREFIXES),
}
run_indices = count()


def start_case_process(case, namespace):
    arguments = ["-r", f"__ns:={namespace}", "--log-level", "error"]
    if case.use_relay:
        relay_path = Path(__file__).with_name("relay.py")
        return subprocess.Popen([sys.executable, relay_path, "--ros-args", *arguments])
    if case.camera_prefixes == STEREO_PREFIXES:
        arguments += ["-p", "cameras:=[left,right]", "-p", "stereo:=true"]
    return start_node([*arguments, "-p", "inpainted_always:=true"])


def measure_case(case, frames, args, relay_latencies):
    """Return the latencies and the table columns for `args.seconds`, after a second of warm-up."""
    namespace, prefixes = f"/bench{next(run_indices)}", case.camera_prefixes
    measured_topic = prefixes[-1] + case.topic
    message_groups = [
        [
            make_image_message(image, 1)
            for image in (frame, simulate_right_frame(frame))[: len(prefixes)]
        ]
        for frame in frames
    ]
    client = NodeClient(namespace, history_size=10_000 if case.topic == PREVIEW_TOPIC else 1)
    for prefix in prefixes:
        client.subscribe(prefix + case.topic)
    if case.baseline_topic:
        client.subscribe(case.baseline_topic)
    launch_time, client.process = time.monotonic(), start_case_process(case, namespace)

    def publish_frame(index):
        messages = get_ping_pong_frame(message_groups, index)
        for publisher, message in zip(publishers, messages, strict=True):
            message.header = make_header(100 + index / args.rate)
            publisher.publish(message)
        return get_stamp_nanoseconds(message.header)

    try:
        publishers = [client.connect_publisher(f"{prefix}image_raw") for prefix in prefixes]
        while not client.received[measured_topic]:
            publish_frame(0)
            time.sleep(1 / FRAME_RATE)
        startup_duration = time.monotonic() - launch_time
        with start_busy_processes(args.busy):
            start_time, publish_times = time.monotonic() + 1, {}
            for index in range((args.seconds + 1) * args.rate):
                time.sleep(max(0, start_time + index / args.rate - time.monotonic()))
                now, stamp = time.monotonic(), publish_frame(index)
                if index >= args.rate:
                    publish_times[stamp] = now
            time.sleep(1)
        resident_bytes = psutil.Process(client.process.pid).memory_info().rss
    finally:
        client.process.kill() if case.use_relay else client.process.terminate()
        client.process.wait()
        client.close()
    arrival_times = client.arrival_times[measured_topic]
    stamps = [stamp for stamp in publish_times if stamp in arrival_times]
    latencies = [arrival_times[stamp] - publish_times[stamp] for stamp in stamps]
    baseline_count = len(publish_times.keys() & client.arrival_times[case.baseline_topic].keys())
    # The ends of the run count as arrivals, so that an output that stops has a gap.
    ends = min(publish_times.values()), max(publish_times.values())
    gaps = np.diff(sorted([*ends, *map(arrival_times.get, stamps)]))
    message_bytes = np.mean([len(message.data) for message in client.received[measured_topic]])
    columns = {
        "Frames": format_ratio(len(stamps), len(publish_times)),
        "Of restored frames": format_ratio(len(stamps), baseline_count),
        "Of the relay's frames": format_ratio(len(stamps), len(relay_latencies)),
        "Median / p95, ms": format_median_and_p95(latencies) if latencies else "",
        "p95 above the relay's, ms": format_p95_difference(latencies, relay_latencies),
        "Longest gap, s": gaps.max(),
        "Rate, Hz": len(stamps) / args.seconds,
        "Mbit/s": round(8e-6 * float(message_bytes) * len(stamps) / args.seconds, 2),
        "First frame, s": round(startup_duration, 1),
        "Memory, MB": round(resident_bytes / 1e6),
    }
    return latencies, columns


def format_ratio(count, total_count):
    return f"{count / total_count:.0%}" if total_count else ""


def format_p95_difference(latencies, baseline_latencies):
    if not (latencies and baseline_latencies):
        return ""
    return f"{1000 * (np.percentile(latencies, 95) - np.percentile(baseline_latencies, 95)):.1f}"


def generate_rows(args):
    for size in args.size:
        # At a lower rate, frames are left out, so that the scene moves at its own speed.
        frames = load_clip(args.video, size)[:: max(1, round(FRAME_RATE / args.rate))]
        relay_latencies = []
        for name in args.case:
            latencies, columns = measure_case(CASES[name], frames, args, relay_latencies)
            if CASES[name].use_relay:
                relay_latencies = latencies
            yield {"Size": "{}x{}".format(*get_size(frames[0])), "Output": name} | columns


if __name__ == "__main__":
    parser = make_timing_parser(__doc__)
    parser.add_argument("--case", choices=CASES, nargs="+", default=list(CASES))
    parser.add_argument("--seconds", type=int, default=6)
    parser.add_argument("--rate", type=int, default=FRAME_RATE, help="of the camera, in Hz")
    parser.add_argument("--busy", type=int, default=0, help="the number of busy processes")
    restrict_discovery_to_localhost(81)
    print_table(generate_rows(parser.parse_args()))
