"""Worker threads with short queues, which drop their oldest job instead of blocking."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

T = TypeVar("T")
STOP_TIMEOUT = 1.0  # seconds
MAX_QUEUE_TIME = 1.0  # seconds after which a job that has not started is dropped


class Worker(Generic[T]):
    """Passes each job to either `process_job` or `drop_job`. Neither may raise an exception.

    The thread has normal priority: a lower one would starve beside any busy process, and delay the
    other threads whenever it was preempted while holding the GIL.
    """

    def __init__(
        self,
        name: str,
        process_job: Callable[[T], None],
        drop_job: Callable[[T], object],
        capacity: int = 1,
    ) -> None:
        self.name, self._process_job, self._drop_job = name, process_job, drop_job
        self._capacity = capacity
        self._queue: deque[tuple[float, T]] = deque()  # with each job's submission time
        self._job_start_time: float | None = None
        self._condition = threading.Condition()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run_loop, name=name, daemon=True)
        self._thread.start()

    def submit_job(self, job: T, extra_capacity: int = 0) -> None:
        with self._condition:
            self._queue.append((time.monotonic(), job))
            while len(self._queue) > self._capacity + extra_capacity:
                self._drop_job(self._queue.popleft()[1])
            self._condition.notify_all()

    def wait_until_empty(self, timeout: float) -> None:
        """Wait until every submitted job has started."""
        with self._condition:
            self._condition.wait_for(lambda: not self._queue, timeout)

    def get_busy_duration(self) -> float:
        """Return the seconds spent on the current job, or 0 if idle."""
        start_time = self._job_start_time
        return 0.0 if start_time is None else time.monotonic() - start_time

    def reset_watchdog(self) -> None:
        """Restart the job timer, to exclude an intended wait from `stall_timeout`."""
        with self._condition:
            if self._job_start_time is not None:
                self._job_start_time = time.monotonic()

    def stop(self) -> None:
        """Stop the thread, waiting up to STOP_TIMEOUT for the current job."""
        with self._condition:
            self._is_stopping = True
            self._condition.notify_all()
        self._thread.join(STOP_TIMEOUT)

    def _run_loop(self) -> None:
        while True:
            with self._condition:
                self._job_start_time = None
                self._condition.wait_for(lambda: self._queue or self._is_stopping)
                if self._is_stopping:
                    return
                submission_time, job = self._queue.popleft()
                self._job_start_time = now = time.monotonic()
                self._condition.notify_all()
            (self._drop_job if now - submission_time > MAX_QUEUE_TIME else self._process_job)(job)


TaskJob = tuple[Future[Any], Callable[[], Any]]


class TaskWorker(Worker[TaskJob]):
    """A `TaskExecutor` with its own thread. A job that fails is reported and cancelled.

    `before_job` may block, to leave the CPU to more urgent work.
    """

    def __init__(
        self,
        name: str,
        on_error: Callable[[str, Exception], None],
        capacity: int,
        before_job: Callable[[], None],
    ) -> None:
        self._on_error, self._before_job = on_error, before_job
        super().__init__(name, self._run_job, lambda job: job[0].cancel(), capacity)

    def __call__(self, function: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self.submit_job((future, function))
        return future

    def _run_job(self, job: TaskJob) -> None:
        future, function = job
        self._before_job()
        try:
            future.set_result(function())
        except Exception as error:
            self._on_error(self.name, error)
            future.cancel()
