"""Latency of the Python interface and of gray-world with CLAHE, in ms per frame: mean / p95."""

import time
from collections import defaultdict

import numpy as np

from common import FRAME_RATE, load_clip, make_timing_parser, print_table, simulate_right_frame
from uw_recon_ros import Pipeline
from uw_recon_ros.baseline import apply_gray_world_clahe
from uw_recon_ros.pipeline import TaskExecutors
from uw_recon_ros.pipeline.tasks import run_inline

ROUND_COUNT = 2  # the cases are interleaved, so that changes in CPU load affect them equally


class TaskTimer:
    """An inline executor that accumulates the time spent in background tasks."""

    seconds = 0.0

    def __call__(self, job):
        start_time = time.perf_counter()
        future = run_inline(job)
        self.seconds += time.perf_counter() - start_time
        return future


def compute_all_outputs(pipeline, frame, stamp):
    result = pipeline.process(frame, stamp)
    return result.restored, result.inpainted, result.navigation, result.source


def build_cases(engines, timer):
    """Return each case's function of a stereo pair and its stamp."""
    mono = Pipeline(engines=engines, executors=TaskExecutors(timer, timer, timer))
    stereo = Pipeline(engines=engines, group=("left", "right"))
    return {
        "Grey-world with CLAHE": lambda pair, _: apply_gray_world_clahe(pair[0]),
        "Restored, a single image": lambda pair, _: mono.restore(pair[0]),
        "Restored": lambda pair, stamp: mono.restore(pair[0], stamp),
        "Inpainted": lambda pair, stamp: mono.process(pair[0], stamp),
        "All outputs": lambda pair, stamp: compute_all_outputs(mono, pair[0], stamp),
        "Stereo pair, restored": stereo.restore_group,
        "Stereo pair, inpainted": lambda pair, stamp: [
            stereo.remove_occluders(frame) for frame in stereo.restore_group(pair, stamp)
        ],
    }


def measure_cases(frames, engines, timer):
    pairs = [(frame, simulate_right_frame(frame)) for frame in frames]
    durations, filled_fractions = defaultdict(list), []
    for _ in range(ROUND_COUNT):
        for name, run_case in build_cases(engines, timer).items():
            for index, pair in enumerate(pairs):
                start_time, timer_start = time.perf_counter(), timer.seconds
                result = run_case(pair, index / FRAME_RATE)
                durations[name].append(duration := time.perf_counter() - start_time)
                if name == "All outputs":
                    task_time = timer.seconds - timer_start
                    durations["All outputs, frame path alone"].append(duration - task_time)
                    source = result[-1]
                    filled_fractions.append(0 if source is None else np.mean(source > 0))
    metrics = {
        name: f"{1000 * np.mean(values):.1f} / {1000 * np.percentile(values, 95):.1f}"
        for name, values in durations.items()
    }
    return metrics | {"Fraction of the frame filled": f"{np.mean(filled_fractions):.0%}"}


if __name__ == "__main__":
    args, engines = make_timing_parser(__doc__).parse_args(), Pipeline().engines
    timer = TaskTimer()
    columns = {
        size: measure_cases(load_clip(args.video, size), engines, timer) for size in args.size
    }
    print_table(
        {"": name} | {"{}x{}".format(*size): metrics[name] for size, metrics in columns.items()}
        for name in columns[args.size[0]]
    )
