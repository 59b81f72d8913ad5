"""The figures of `uw-recon bench`, with the real stages and a clock that only they advance."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from helpers.recordings import write_video
from uw_recon_ros import Pipeline
from uw_recon_ros.cli import bench
from uw_recon_ros.cli.main import main
from uw_recon_ros.pipeline import pipeline as pipeline_module

FRAME_FLAGS = "--frames", "3", "--size", "320x180"
# The multiplier of each frame's latencies. The warm-up frames must not count.
FRAME_FACTORS = [1000] * bench.WARMUP_FRAME_COUNT + [1, 2, 6]
EXPECTED_MS = {  # for a multiplier of 1
    "grey-world + CLAHE": 2,
    "restore, a still": 5,
    "restore, a stream": 3,
    "detect": 7,
    "remember and fill": 11,
    "everything": 3 + 7 + 11,
    "and for navigation": 13,
}


@pytest.fixture
def run_bench(engines, monkeypatch, capsys):
    """A function that runs the command with a simulated clock, and returns its output."""
    clock = SimpleNamespace(seconds=0.0, frame_index=-1)

    def add_latency(owner, name, get_latency_ms):
        function = getattr(owner, name)

        def call_and_advance_clock(*arguments, **keywords):
            clock.frame_index += name == "apply_gray_world_clahe"
            factor = FRAME_FACTORS[clock.frame_index % len(FRAME_FACTORS)]
            clock.seconds += factor * get_latency_ms(*arguments) / 1000
            return function(*arguments, **keywords)

        monkeypatch.setattr(owner, name, call_and_advance_clock)

    add_latency(bench, "apply_gray_world_clahe", lambda *_: 2)
    add_latency(Pipeline, "restore_group", lambda _, images, stamp: 5 if stamp is None else 3)
    add_latency(Pipeline, "find_occluders", lambda *_: 7)
    add_latency(Pipeline, "fill_holes", lambda *_: 11)
    add_latency(pipeline_module, "compute_navigation_image", lambda *_: 13)
    monkeypatch.setattr(bench, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    monkeypatch.setattr(bench, "BackendManager", lambda _: engines)

    def run_command(*arguments):
        assert main(["bench", *map(str, arguments)]) == 0
        return capsys.readouterr().out

    return run_command


def test_json_has_the_latencies_of_each_stage_after_the_warm_up(run_bench):
    report = json.loads(run_bench("--json", *FRAME_FLAGS))
    clear, crowded = report["results"]
    assert (report["backend"], clear["footage"], crowded["footage"]) == ("cpu", "clear", "crowded")
    assert clear["occluded"] == 0 < crowded["occluded"]
    for result in (clear, crowded):
        assert (result["width"], result["height"]) == (320, 180)
        assert result["stages"] == {
            stage: pytest.approx({"median_ms": 2 * ms, "mean_ms": 3 * ms, "p95_ms": 5.6 * ms})
            for stage, ms in EXPECTED_MS.items()
        }


def test_table_has_the_mean_and_the_95th_percentile_for_each_size(run_bench, tmp_path):
    video = write_video(tmp_path / "dive.mp4", 40 * np.arange(len(FRAME_FACTORS) + 5))
    output = run_bench("--video", video, *FRAME_FLAGS, "--size", "160x90")
    title, _, header, *rows = (" ".join(line.split()) for line in output.strip().splitlines())
    assert title.startswith("dive.mp4, ")
    assert header == "320x180 160x90"
    assert rows == [
        stage + f" {3 * ms:.1f} / {5.6 * ms:.1f}" * 2 for stage, ms in EXPECTED_MS.items()
    ]
