"""`uw-recon demo`: sends a simulated dive through a node process, over DDS."""

import json
import os
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from tqdm import tqdm

from ..backends import FrameBuffer
from ..messages.image_decoding import decode_image_message, get_stamp_nanoseconds
from ..pipeline import Result
from ..recordings.processing.visualization import draw_side_by_side
from ..recordings.video.writer import VideoWriter
from ..ros.dds_config import configure_shared_memory, restrict_discovery_to_localhost
from ..ros.tools.node_client import NodeClient, make_image_message, start_node
from ..settings import Settings
from ..simulation import DiveSimulator
from ..utils.filesystem import stage_output_path, write_atomic

FRAME_RATE, FRAME_SIZE = 25, (640, 360)
OUTPUT_TOPICS = ("restored/image", "occlusion/mask", "inpainted/image", "inpainted/source")
TIMED_TOPICS = ("restored/image", "inpainted/image")
STARTUP_TIMEOUT = 3600  # seconds; the first TensorRT build is slow


def run_demo(output_directory: Path, settings: Settings, duration: float) -> None:
    """Write demo.mp4 and timings.json for a dive of `duration` seconds."""
    restrict_discovery_to_localhost(60 + os.getpid() % 20)
    configure_shared_memory()
    namespace = f"/demo_{os.getpid()}"
    arguments = ["-r", f"__ns:={namespace}", "-p", "inpainted_always:=true"]
    for name in ("backend", "models", "engine_cache"):
        arguments += ["-p", f"{name}:={json.dumps(getattr(settings, name), ensure_ascii=False)}"]
    video_path = output_directory / "demo.mp4"
    client = NodeClient(namespace, history_size=2)
    client.process = start_node(arguments)
    try:
        with stage_output_path(video_path) as path, av.open(str(path), "w") as container:
            writer = VideoWriter(container, Fraction(1, FRAME_RATE), FRAME_RATE)
            metrics = record_dive(client, writer, duration)
    finally:
        client.process.terminate()
        client.process.wait()
        client.close()
    write_atomic(output_directory / "timings.json", json.dumps(metrics, indent=1).encode())
    for name, value in metrics.items():
        print(f"{name}: {value}")
    print(f"Wrote {video_path}: green pixels are from earlier frames, magenta from the network.")


def record_dive(client: NodeClient, writer: VideoWriter, duration: float) -> dict[str, object]:
    """Write the node's outputs to `writer`, and return the contents of timings.json.

    Each frame is sent after the previous frame's outputs arrive, so a slow machine skips none,
    and no sooner than a camera would send it, so that the networks keep up.
    """
    simulator = DiveSimulator(FRAME_SIZE, seed=3, fish_count=4)
    frame_count = max(1, round(duration * FRAME_RATE))
    for topic in OUTPUT_TOPICS:
        client.subscribe(topic)
    publisher = client.connect_publisher("image_raw", timeout=STARTUP_TIMEOUT)
    warm_up_message = make_image_message(simulator.render_frame(0).camera, 100)
    client.warm_up(publisher, warm_up_message, *OUTPUT_TOPICS)
    latencies, fish_pixel_count, masked_pixel_count, filled_pixel_count = [], 0, 0, 0
    for index in tqdm(range(frame_count), "processing", unit="frame"):
        frame = simulator.render_frame(index / FRAME_RATE)
        message = make_image_message(frame.camera, 1 + index / FRAME_RATE)
        stamp, publish_time = get_stamp_nanoseconds(message.header), time.monotonic()
        publisher.publish(message)
        next_frame_time = publish_time + 1 / FRAME_RATE
        restored, mask, inpainted, source = (
            decode_image_message(client.wait_for_message(topic, message.header))
            for topic in OUTPUT_TOPICS
        )
        latencies.append(
            [client.arrival_times[topic][stamp] - publish_time for topic in TIMED_TOPICS]
        )
        fish_pixel_count += frame.fish.sum()
        masked_pixel_count += (mask[frame.fish] > 0).sum()
        filled_pixel_count += (source[frame.fish] > 0).sum()
        result = Result(FrameBuffer(restored), mask, FrameBuffer(inpainted), FrameBuffer(source))
        writer.write(draw_side_by_side(frame.camera, result), index)
        time.sleep(max(0, next_frame_time - time.monotonic()))
    writer.flush()
    medians, p95s = np.round(1000 * np.percentile(latencies, (50, 95), axis=0), 1)
    return {
        "backend": client.wait_until(client.get_diagnostic_values, "the diagnostics")["backend"],
        "frames": frame_count,
        "share of the fish found": round(masked_pixel_count / fish_pixel_count, 3),
        "share of the fish filled": round(filled_pixel_count / fish_pixel_count, 3),
        **{
            f"{topic} latency (ms)": {"median": float(median), "p95": float(p95)}
            for topic, median, p95 in zip(TIMED_TOPICS, medians, p95s, strict=True)
        },
    }
