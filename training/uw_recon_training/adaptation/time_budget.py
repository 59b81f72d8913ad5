"""The time budget of `adapt`, which SIGINT ends early."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

STDERR_FILENO = 2


class TimeBudget:
    def __init__(self, seconds: float, start_time: float) -> None:
        """`start_time` is a value of `time.monotonic()`."""
        self._deadline, self.interrupted = start_time + seconds, False

    @property
    def remaining(self) -> float:
        """The seconds until the deadline, or 0 after it or after SIGINT."""
        return 0.0 if self.interrupted else max(self._deadline - time.monotonic(), 0.0)

    @contextmanager
    def expire_on_sigint(self) -> Iterator[None]:
        """Let the first SIGINT set `remaining` to 0. A second one raises KeyboardInterrupt."""

        def handle_sigint(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)
            # Write unbuffered, because the signal may have interrupted another write.
            os.write(STDERR_FILENO, b"\nstopping with the current weights; Ctrl-C again aborts\n")

        previous_handler = signal.signal(signal.SIGINT, handle_sigint)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous_handler)
