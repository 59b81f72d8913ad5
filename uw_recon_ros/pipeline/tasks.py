"""Background tasks: work that runs at its own rate, and whose newest result each frame uses.

Tasks are scheduled by stamps. They run inline by default, so that results are repeatable; the node
passes executors that run them on threads.
"""

from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")
# Starts a job. Its future is cancelled if the job is dropped, or has failed and been reported.
TaskExecutor = Callable[[Callable[[], Any]], Future[Any]]
MIN_WAITING_INTERVAL = 0.15  # seconds between frames
MAX_TASK_TIMEOUT = 0.25  # seconds


def run_inline(job: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(job())
    return future


class TaskExecutors(NamedTuple):
    restorer: TaskExecutor = run_inline
    segmenter: TaskExecutor = run_inline
    inpainter: TaskExecutor = run_inline


def compute_task_timeout(frame_interval: float) -> float:
    """Return the seconds for which a frame waits for a task that it has started.

    At video rates that is 0. A slower camera's next frame is too different to use the result, and
    a third of its interval can be spent without losing a frame.
    """
    return min(frame_interval / 3, MAX_TASK_TIMEOUT) * (frame_interval >= MIN_WAITING_INTERVAL)


class BackgroundTask(Generic[T]):
    """Has at most one job in progress."""

    def __init__(self, executor: TaskExecutor) -> None:
        self._executor = executor
        self._future: Future[T] | None = None

    @property
    def is_idle(self) -> bool:
        return self._future is None

    def can_finish_in_frame(self, frame_interval: float) -> bool:
        return self._executor is run_inline or compute_task_timeout(frame_interval) > 0

    def start_job(self, job: Callable[[], T], frame_interval: float) -> T | None:
        """Start `job`, and return its result if that is ready in time for the current frame."""
        self._future = self._executor(job)
        if not self._future.done() and (timeout := compute_task_timeout(frame_interval)):
            wait([self._future], timeout)
        return self.poll_result()

    def poll_result(self) -> T | None:
        """Return the result of a finished job, once."""
        future = self._future
        if future is None or not future.done():
            return None
        self._future = None
        return None if future.cancelled() else future.result()
