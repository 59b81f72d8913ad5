"""Measures what a viewer behind a slow link costs a subscriber on the vehicle, at 640x360, 15 Hz.

The vehicle and the viewer are two network namespaces, so it needs root and iproute2.
"""

import argparse
import sys
import time
from pathlib import Path

from common import print_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers.tether_harness import COMPRESSED_TOPIC, FRAME_RATE, RAW_TOPIC, TetherHarness

DRAIN_DURATION = 1.0  # seconds for the last frames to arrive


def measure_delivery(tether, viewer, duration):
    """Return the fractions that arrive of the local raw topic and the remote compressed topic."""
    stamps = tether.camera.publish_frames(duration * FRAME_RATE, wait_for_replies=False)
    time.sleep(DRAIN_DURATION)
    receivers = (tether.camera, RAW_TOPIC), (viewer, COMPRESSED_TOPIC)
    return [client.count_received(topic, stamps) / len(stamps) for client, topic in receivers]


def generate_rows(args):
    with TetherHarness(args.megabits) as tether:
        viewer, baseline = tether.start_viewer(), None
        tether.start_vehicle()
        for label, topic in (
            ("none", None),
            ("raw", RAW_TOPIC),
            ("raw and compressed", COMPRESSED_TOPIC),
        ):
            if topic:
                tether.connect_viewer(viewer, topic, args.reliable)
            local_fraction, remote_fraction = measure_delivery(tether, viewer, args.seconds)
            baseline = baseline or local_fraction
            yield {
                "Viewer's topics": label,
                "Local frames": f"{local_fraction:.0%}",
                "Of those without a viewer": f"{local_fraction / baseline:.0%}",
                "Viewer's compressed frames": f"{remote_fraction:.0%}",
                "Slow link reported": "slow link" in tether.camera.get_status_message(),
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20, help="for each row")
    parser.add_argument("--megabits", type=float, default=10, help="the link's rate in Mbit/s")
    parser.add_argument("--reliable", action="store_true", help="default: a best-effort viewer")
    print_table(generate_rows(parser.parse_args()))
