"""`BackendManager` with fake GPU backends, which run CPU engines and fail or block on demand."""

import threading
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from helpers.fake_cuda import FakeCuda
from helpers.synthetic import compute_mean_abs_error, render_seabed
from uw_recon_ros import EngineError, Pipeline, Settings
from uw_recon_ros.backends import BackendManager, NotFiniteError, manager
from uw_recon_ros.backends.cuda_backend import CudaBackend
from uw_recon_ros.backends.manager import BUILD_THREAD_NAME, FAULT_LIMIT, FAULT_WINDOW
from uw_recon_ros.backends.openvino_backend import CpuBackend

OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory")
OVERFLOW = NotFiniteError("the restorer's output contains NaN or infinity")


def get_label(backend):
    return f"{backend.name} fp32" if backend.full_precision else backend.name


def list_build_threads():
    return [thread for thread in threading.enumerate() if thread.name == BUILD_THREAD_NAME]


def wait_for_builds():
    for thread in list_build_threads():
        thread.join(30)
    assert not list_build_threads()


class FakeRegistry:
    """Provides the fake backend classes and a fake clock. Builds are keyed by `get_label`."""

    def __init__(self, cpu_engines):
        self.cpu_engines, self.now = cpu_engines, 0.0
        self.release_events = {}  # a build blocks until its event is set
        self.start_events = defaultdict(threading.Event)
        self.failing_builds = set()
        self.builds = []  # the label and the thread name of each build

    def block_build(self, label):
        self.release_events[label] = threading.Event()

    def release_build(self, label):
        self.release_events[label].set()

    def get_backend_class(self, name):
        def load_engines(backend):
            label = get_label(backend)
            self.builds.append((label, threading.current_thread().name))
            self.start_events[label].set()
            if event := self.release_events.get(label):
                assert event.wait(30)
            if label in self.failing_builds:
                raise EngineError("no kernel image")
            backend.engines = self.cpu_engines
            return backend

        return type(name, (CpuBackend,), {"name": name, "load_engines": load_engines})


@pytest.fixture
def registry(engines, monkeypatch):
    fake = FakeRegistry(engines.backend.engines)
    monkeypatch.setattr(manager, "get_backend_class", fake.get_backend_class)
    monkeypatch.setattr(manager, "time", SimpleNamespace(monotonic=lambda: fake.now))
    yield fake
    for event in fake.release_events.values():
        event.set()
    wait_for_builds()


def make_background_manager(**settings):
    return BackendManager(Settings(**settings), build_in_background=True)


def make_failing_job(error, *labels):
    """Return a job that raises `error` on these backends, and returns the label of any other."""

    def run_job(backend):
        if get_label(backend) in labels:
            raise error
        return get_label(backend)

    return run_job


def trigger_overflows(engines, count=FAULT_LIMIT):
    for _ in range(count):
        with pytest.raises(NotFiniteError):
            engines.run(make_failing_job(OVERFLOW, get_label(engines.backend)))


def test_cuda_is_active_while_tensorrt_builds(registry):
    registry.block_build("tensorrt")
    engines = make_background_manager()
    assert Pipeline(engines=engines).restore(render_seabed()).any()
    assert str(engines) == "cuda (preparing tensorrt)"
    registry.release_build("tensorrt")
    wait_for_builds()
    assert str(engines) == "tensorrt"


def test_cuda_stays_active_when_tensorrt_build_fails(registry):
    registry.failing_builds = {"tensorrt", "tensorrt fp32"}
    engines = make_background_manager()
    wait_for_builds()
    assert str(engines) == "cuda (no tensorrt: no kernel image)"
    assert [label for label, _ in registry.builds].count("cuda") == 1


def test_failed_fp16_build_is_retried_in_fp32(registry):
    registry.failing_builds = {"tensorrt"}
    assert BackendManager(Settings()).run(get_label) == "tensorrt fp32"


@pytest.mark.parametrize("error", [OVERFLOW, OUT_OF_MEMORY])
def test_faults_below_the_rate_limit_do_not_replace_the_backend(registry, error):
    engines = make_background_manager()
    wait_for_builds()
    for _ in range(5 * FAULT_LIMIT):
        registry.now += FAULT_WINDOW
        if error is OVERFLOW:
            trigger_overflows(engines, count=1)
        else:
            assert engines.run(make_failing_job(error, "tensorrt")) == "cpu"
    wait_for_builds()
    assert engines.run(get_label) == "tensorrt"


def test_overflows_switch_to_fp32_without_blocking_the_caller(registry):
    engines = make_background_manager()
    wait_for_builds()
    registry.builds.clear()
    registry.block_build("cuda fp32")
    registry.block_build("tensorrt fp32")
    trigger_overflows(engines)
    assert engines.run(get_label) == "tensorrt"
    registry.release_build("cuda fp32")
    assert registry.start_events["tensorrt fp32"].wait(30)
    assert engines.run(get_label) == "cuda fp32"
    registry.release_build("tensorrt fp32")
    wait_for_builds()
    trigger_overflows(engines)  # already in fp32, so nothing is rebuilt
    wait_for_builds()
    assert engines.run(get_label) == "tensorrt fp32"
    assert registry.builds == [
        ("cuda fp32", BUILD_THREAD_NAME),
        ("tensorrt fp32", BUILD_THREAD_NAME),
    ]


def test_tensorrt_errors_fall_back_to_the_cpu_until_cuda_is_ready(registry):
    engines = make_background_manager()
    wait_for_builds()
    registry.builds.clear()
    registry.block_build("cuda")
    job = make_failing_job(OUT_OF_MEMORY, "tensorrt")
    assert {engines.run(job) for _ in range(2 * FAULT_LIMIT)} == {"cpu"}
    registry.release_build("cuda")
    wait_for_builds()
    assert str(engines) == "cuda (no tensorrt: CUDA out of memory)"
    assert registry.builds == [("cuda", BUILD_THREAD_NAME)]


def test_build_that_completes_after_a_fallback_is_discarded(registry):
    registry.block_build("tensorrt")
    engines = make_background_manager()
    assert registry.start_events["tensorrt"].wait(30)
    for _ in range(FAULT_LIMIT):
        assert engines.run(make_failing_job(OUT_OF_MEMORY, "cuda")) == "cpu"
    registry.release_build("tensorrt")
    wait_for_builds()
    assert engines.run(get_label) == "cpu"
    assert "no cuda: CUDA out of memory" in str(engines)


def test_explicit_backend_has_no_fallback(registry):
    engines = make_background_manager(backend="cuda")
    for _ in range(2 * FAULT_LIMIT):
        with pytest.raises(torch.OutOfMemoryError):
            engines.run(make_failing_job(OUT_OF_MEMORY, "cuda"))
    assert [label for label, _ in registry.builds] == ["cuda"]


def test_blocking_manager_retries_the_job_after_each_fault(registry):
    engines = BackendManager(Settings())
    assert engines.run(make_failing_job(OVERFLOW, "tensorrt")) == "tensorrt fp32"
    assert engines.run(make_failing_job(OUT_OF_MEMORY, "tensorrt fp32")) == "cuda fp32"
    assert engines.run(make_failing_job(OUT_OF_MEMORY, "cuda fp32")) == "cpu fp32"
    trigger_overflows(engines, count=1)


def test_engine_for_a_new_frame_size_is_built_in_the_background(registry):
    engines = make_background_manager(backend="tensorrt")
    engines.run(lambda backend: setattr(backend, "missing_frame_sizes", frozenset([(640, 480)])))
    wait_for_builds()
    assert engines.backend.frame_sizes == {(640, 480)}
    assert registry.builds[1:] == [("tensorrt", BUILD_THREAD_NAME)]


@pytest.fixture
def fake_cuda():
    with FakeCuda() as mode:
        yield mode


def test_fp16_overflow_returns_the_input_frame_and_switches_to_fp32(
    engines, monkeypatch, caplog, fake_cuda
):
    monkeypatch.setattr(manager, "get_backend_class", lambda name: CudaBackend)
    cuda_engines = make_background_manager(backend="cuda")
    cuda_engines.backend.engines["restorer"]._network._function.stem.weight.mul_(1e5)
    pipeline, frame = Pipeline(engines=cuda_engines), render_seabed()
    for _ in range(FAULT_LIMIT):
        assert np.array_equal(pipeline.restore(frame), frame)
    assert "NaN" in caplog.text
    wait_for_builds()
    assert cuda_engines.backend.full_precision
    expected = Pipeline(engines=engines).restore(frame)
    assert compute_mean_abs_error(pipeline.restore(frame), expected) < 0.5
