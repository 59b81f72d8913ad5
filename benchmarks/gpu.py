"""The GPU table of docs/performance.md: ms per frame including transfers, median / p95."""

import time

import torch

from common import (
    FRAME_RATE,
    format_median_and_p95,
    get_ping_pong_frame,
    load_clip,
    make_timing_parser,
    print_table,
)
from uw_recon_ros import EngineError, Pipeline, Settings
from uw_recon_ros.backends import BackendManager
from uw_recon_ros.backends.cuda_backend import TorchEngine
from uw_recon_ros.backends.validation import make_example_inputs
from uw_recon_ros.baseline import apply_gray_world_clahe
from uw_recon_ros.models import NETWORKS

WARMUP_COUNT, ITERATION_COUNT = 20, 200


def measure_latency(function):
    """Call `function(index)` repeatedly, and return its formatted latency."""
    durations = []
    for index in range(WARMUP_COUNT + ITERATION_COUNT):
        start_time = time.perf_counter()
        function(index)
        torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    return format_median_and_p95(durations[WARMUP_COUNT:])


def measure_backend(engines, frames):
    def measure_stream(method):
        pipeline = Pipeline(engines=engines)
        return measure_latency(
            lambda i: method(pipeline, get_ping_pong_frame(frames, i), i / FRAME_RATE)
        )

    def measure_network(name):
        spec, device = engines.bundle.specs[name], engines.backend.device
        inputs = [torch.tensor(x, device=device) for x in make_example_inputs(name, spec).values()]
        eager = TorchEngine(engines.bundle.load_network(name).to(device).half(), device, torch.half)
        engine = engines.backend.engines[name]
        eager_latency = measure_latency(lambda _: eager.run_on_device(*inputs))
        return f"{measure_latency(lambda _: engine.run_on_device(*inputs))} (eager {eager_latency})"

    return {
        "Backend": engines.backend.name,
        "CLAHE": measure_latency(lambda i: apply_gray_world_clahe(get_ping_pong_frame(frames, i))),
        "Restore 1080p": measure_stream(Pipeline.restore),
        "All outputs": measure_stream(lambda *arguments: Pipeline.process(*arguments).navigation),
    } | {name: measure_network(name) for name in NETWORKS}


def measure_gpu_backends(video):
    frames = load_clip(video, (1920, 1080))
    for backend in ("cuda", "tensorrt"):
        try:
            yield measure_backend(BackendManager(Settings(backend=backend)), frames)
        except EngineError as error:
            print(error)


if __name__ == "__main__":
    print_table(measure_gpu_backends(make_timing_parser(__doc__).parse_args().video))
