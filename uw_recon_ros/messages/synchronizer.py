"""Groups the frames of synchronized cameras by their stamps."""

from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")
DEFAULT_QUEUE_SIZE = 5  # unmatched frames per camera


class ApproximateTimeSynchronizer(Generic[T]):
    """Matches one frame from each camera. With a single camera, every frame matches immediately."""

    def __init__(self, camera_count: int, queue_size: int = DEFAULT_QUEUE_SIZE) -> None:
        self._queue_size = queue_size
        self._queues: list[deque[tuple[int, T]]] = [deque() for _ in range(camera_count)]

    def add_frame(
        self, camera_index: int, stamp: int, frame: T, tolerance: float
    ) -> tuple[list[T], list[T]]:
        """Return the frames that can no longer be matched, and the group that `frame` completes.

        Either list may be empty. `stamp` is in nanoseconds, `tolerance` in seconds.
        """
        camera_queue = self._queues[camera_index]
        camera_queue.append((stamp, frame))
        indices = [find_nearest_index(queue, stamp, tolerance) for queue in self._queues]
        unmatched: list[T] = []
        group: list[T] = []
        if None in indices:
            if len(camera_queue) > self._queue_size:
                unmatched.append(camera_queue.popleft()[1])
            return unmatched, group
        for queue, index in zip(self._queues, indices, strict=True):
            unmatched += [queue.popleft()[1] for _ in range(index or 0)]
            group.append(queue.popleft()[1])
        return unmatched, group

    def drain_queues(self) -> list[T]:
        """Remove and return all queued frames, at the end of a recording."""
        unmatched = [frame for queue in self._queues for _, frame in queue]
        for queue in self._queues:
            queue.clear()
        return unmatched


def find_nearest_index(queue: deque[tuple[int, T]], stamp: int, tolerance: float) -> int | None:
    """Return the index of the frame nearest to `stamp`, or None if it is beyond `tolerance`.

    A tie, as between zero stamps, selects the newest frame.
    """
    indices = {abs(frame_stamp - stamp): index for index, (frame_stamp, _) in enumerate(queue)}
    return indices[min(indices)] if indices and min(indices) <= tolerance * 1e9 else None
