"""Thread-safe counters, latencies and problem reports for the diagnostics."""

import logging
import re
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

log = logging.getLogger(__name__)
WINDOW_DURATION = 5.0  # seconds; for rates, latencies, recent problems and log throttling
MAX_LATENCY_SAMPLES = 600  # per stage
MAX_PROBLEM_KEYS = 64


class DiagnosticProblem(NamedTuple):
    level: int  # as in `logging`
    text: str


class Metrics:
    def __init__(self, name: str, counter_names: Iterable[str] = ()) -> None:
        self.name = name
        self.last_error = ""
        self._counters = Counter(dict.fromkeys(counter_names, 0))
        # Each sample is an end time and a latency.
        self._samples: dict[str, deque[tuple[float, float]]] = defaultdict(
            lambda: deque(maxlen=MAX_LATENCY_SAMPLES)
        )
        self._problems: dict[str, tuple[float, DiagnosticProblem]] = {}
        self._log_times: dict[str, float] = {}
        self._lock = threading.Lock()

    def increment_counter(self, name: str, increment: int = 1) -> None:
        with self._lock:
            self._counters[name] += increment

    def record_latency(self, stage: str, start_time: float) -> None:
        now = time.monotonic()
        with self._lock:
            self._samples[stage].append((now, now - start_time))

    @contextmanager
    def measure_latency(self, stage: str) -> Iterator[None]:
        start_time = time.monotonic()
        yield
        self.record_latency(stage, start_time)

    def report_problem(self, text: str, level: int = logging.WARNING, once: bool = False) -> None:
        """Store a problem, and log it at most once per WINDOW_DURATION.

        Texts that differ only in their digits count as the same problem.
        """
        key, now = re.sub(r"\d+", "", text), time.monotonic()
        with self._lock:
            if once and key in self._log_times:
                return
            should_log = now - self._log_times.get(key, -WINDOW_DURATION) >= WINDOW_DURATION
            if should_log:
                self._log_times[key] = now
            self._problems[key], self.last_error = (now, DiagnosticProblem(level, text)), text
            for table in (self._problems, self._log_times):
                if len(table) > MAX_PROBLEM_KEYS:
                    del table[next(iter(table))]
        if should_log:
            log.log(level, "%s: %s", self.name, text)

    def get_recent_problems(self) -> list[DiagnosticProblem]:
        with self._lock:
            window_start = time.monotonic() - WINDOW_DURATION
            return [
                problem
                for report_time, problem in self._problems.values()
                if report_time > window_start
            ]

    def get_values(self) -> dict[str, str]:
        """Return the counters, and each stage's rate and latency, by their diagnostics keys."""
        window_start = time.monotonic() - WINDOW_DURATION
        with self._lock:
            values = {name: str(count) for name, count in self._counters.items()}
            recent_samples = {
                stage: [sample for sample in samples if sample[0] > window_start]
                for stage, samples in self._samples.items()
            }
        for stage, samples in recent_samples.items():
            if len(samples) > 1:
                end_times, latencies = zip(*samples, strict=True)
                rate = (len(samples) - 1) / (end_times[-1] - end_times[0])
                median, p95 = 1000 * np.percentile(latencies, (50, 95))
                values[f"{stage} rate (Hz)"] = f"{rate:.1f}"
                values[f"{stage} median (ms)"] = f"{median:.1f}"
                values[f"{stage} p95 (ms)"] = f"{p95:.1f}"
        return values
