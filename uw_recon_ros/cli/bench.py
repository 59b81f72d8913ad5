"""`uw-recon bench`: each stage's latency through the Python interface, including GPU transfers."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from tqdm import tqdm

from ..backends import BackendManager
from ..baseline import apply_gray_world_clahe
from ..errors import InputError
from ..pipeline import OcclusionResult, Pipeline, RestoredFrame, Result
from ..recordings.video.reader import read_video_frames
from ..settings import Settings
from ..simulation import DiveSimulator
from ..utils.image_ops import Size

T = TypeVar("T")
FRAME_RATE = 30
WARMUP_FRAME_COUNT = 8
# The stages' keys in the `--json` output.
BASELINE = "grey-world + CLAHE"
RESTORE_IMAGE = "restore, a still"
RESTORE_STREAM = "restore, a stream"
DETECT = "detect"
INPAINT = "remember and fill"
TOTAL = "everything"
NAVIGATION = "and for navigation"
STREAM_STAGES = (RESTORE_STREAM, DETECT, INPAINT)  # their sum is TOTAL
STAGES = (BASELINE, RESTORE_IMAGE, *STREAM_STAGES, TOTAL, NAVIGATION)


def render_clips(frame_count: int) -> dict[str, list[np.ndarray]]:
    """Return the same simulated dive without occluders ("clear") and with them ("crowded")."""
    simulator = DiveSimulator((1280, 720), seed=2027, fish_count=8, plume_count=1)
    frames = [
        simulator.render_frame(index / FRAME_RATE)
        for index in tqdm(range(frame_count), "rendering", leave=False, disable=None)
    ]
    return {
        "clear": [frame.background for frame in frames],
        "crowded": [frame.camera for frame in frames],
    }


def summarize_latencies(latencies_ms: Sequence[float]) -> dict[str, float]:
    samples = latencies_ms[WARMUP_FRAME_COUNT:] or latencies_ms
    metrics = np.median(samples), np.percentile(samples, 95), np.mean(samples)
    return dict(zip(("median_ms", "p95_ms", "mean_ms"), np.round(metrics, 2), strict=True))


def measure_stages(
    engines: BackendManager, frames: Sequence[np.ndarray], size: Size
) -> dict[str, Any]:
    """Interleave the stages on each frame, so that changes in CPU load affect them equally."""
    latencies_ms: dict[str, list[float]] = defaultdict(list)
    occluded_fractions = []

    def time_call(stage: str, function: Callable[..., T], *arguments: Any) -> T:
        start_time = time.perf_counter()
        result = function(*arguments)
        latencies_ms[stage].append(1000 * (time.perf_counter() - start_time))
        return result

    def restore_frame(frame: np.ndarray, stamp: float) -> RestoredFrame:
        (restored,) = stream_pipeline.restore_group([frame], stamp)
        _ = restored.image  # downloaded from a GPU on first access
        return restored

    def inpaint_frame(occlusion: OcclusionResult) -> Result:
        result = stream_pipeline.fill_holes(occlusion)
        _ = result.final
        return result

    still_pipeline, stream_pipeline = Pipeline(engines=engines), Pipeline(engines=engines)
    for index, frame in enumerate(frames):
        frame = cv2.resize(frame, size)
        time_call(BASELINE, apply_gray_world_clahe, frame)
        time_call(RESTORE_IMAGE, still_pipeline.restore, frame)
        restored = time_call(RESTORE_STREAM, restore_frame, frame, index / FRAME_RATE)
        occlusion = time_call(DETECT, stream_pipeline.find_occluders, restored)
        result = time_call(INPAINT, inpaint_frame, occlusion)
        time_call(NAVIGATION, getattr, result, "navigation")
        latencies_ms[TOTAL].append(sum(latencies_ms[stage][-1] for stage in STREAM_STAGES))
        occluded_fractions.append(result.occluded_share)
    return {
        "width": size[0],
        "height": size[1],
        "occluded": round(np.mean(occluded_fractions), 3),
        "stages": {stage: summarize_latencies(latencies_ms[stage]) for stage in STAGES},
    }


def format_table(results: list[dict[str, Any]]) -> str:
    """Return a table with a row for each stage and a column for each frame size."""
    rows = [["", *(f"{result['width']}x{result['height']}" for result in results)]]
    for stage in STAGES:
        cells = ("{mean_ms:.1f} / {p95_ms:.1f}".format(**x["stages"][stage]) for x in results)
        rows.append([stage, *cells])
    return "\n".join(f"{name:20}" + "".join(f"{x:>16}" for x in cells) for name, *cells in rows)


def run_benchmark(
    settings: Settings, sizes: Sequence[Size], frame_count: int, video: Path | None, as_json: bool
) -> None:
    engines, total_count = BackendManager(settings), frame_count + WARMUP_FRAME_COUNT
    clips = (
        {video.name: list(islice(read_video_frames(video), total_count))}
        if video
        else render_clips(total_count)
    )
    if not all(clips.values()):
        raise InputError(f"{video} has no decodable frame")
    all_results = []
    for name, frames in clips.items():
        results = [{"footage": name} | measure_stages(engines, frames, size) for size in sizes]
        all_results += results
        if not as_json:
            print(f"\n{name}, {results[0]['occluded']:.0%} occluded, on {engines.backend.name}")
            print(f"ms per frame, mean / 95th percentile\n{format_table(results)}")
    if as_json:
        report = {"backend": engines.backend.name, "cores": os.cpu_count(), "results": all_results}
        print(json.dumps(report, indent=1))
