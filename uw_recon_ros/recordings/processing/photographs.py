"""Processing of frames that are too far apart in time to be a stream, as overlapping images."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

import numpy as np

from ...pipeline.input_validation import MAX_STAMP_GAP
from ...utils.image_ops import downsample_image, fit_size, get_size
from ..image.bit_depth import convert_to_bgr8
from .runner import MAX_BYTES_IN_FLIGHT, FrameTask

log = logging.getLogger(__name__)
NEIGHBOR_COUNT = 2  # images before and after an image that it is compared with
NEIGHBOR_MAX_SIDE = 640  # pixels
MAX_DELAYED_TASKS = 10_000


def detect_time_lapse(name: object, frame_period: float) -> bool:
    """Return whether `frame_period`, in seconds, is too long for a stream, and log that."""
    if frame_period <= MAX_STAMP_GAP:
        return False
    message = "%s: frames %.3g s apart are processed as overlapping photographs; a stream needs %s"
    log.info(message, name, frame_period, f"at least {1 / MAX_STAMP_GAP:g} fps")
    return True


def attach_neighbors(tasks: Iterable[FrameTask], bit_depth: int = 16) -> Iterator[FrameTask]:
    """Set the `neighbors` of each frame without a stamp, from those with its `stream_name`.

    Tasks are delayed but not reordered, so that no file is decoded twice. A frame gets fewer
    following neighbors if too many other tasks precede them.
    """
    delayed_tasks: deque[FrameTask] = deque()
    delayed_stream_bytes = 0
    # By stream name: the last images, and the delayed tasks that lack following neighbors.
    previous_images: dict[str, list[np.ndarray]] = defaultdict(list)
    incomplete_tasks: dict[str, deque[FrameTask]] = defaultdict(deque)
    for task in tasks:
        delayed_tasks.append(task)
        if task.stamp is not None:
            delayed_stream_bytes += task.pixels.nbytes
        elif task.pipeline:
            size = fit_size(get_size(task.pixels), NEIGHBOR_MAX_SIDE)
            image = convert_to_bgr8(downsample_image(task.pixels, size), bit_depth)
            task.neighbors = list(previous_images[task.stream_name])
            previous_images[task.stream_name] = [*task.neighbors, image][-NEIGHBOR_COUNT:]
            waiting_tasks = incomplete_tasks[task.stream_name]
            for waiting_task in waiting_tasks:
                waiting_task.neighbors.append(image)
            waiting_tasks.append(task)
            if len(waiting_tasks) > NEIGHBOR_COUNT:
                waiting_tasks.popleft()
        while delayed_tasks:
            first_task = delayed_tasks[0]
            waiting_tasks = incomplete_tasks[first_task.stream_name]
            if waiting_tasks and waiting_tasks[0] is first_task:
                is_full = delayed_stream_bytes > MAX_BYTES_IN_FLIGHT
                if not is_full and len(delayed_tasks) <= MAX_DELAYED_TASKS:
                    break
                waiting_tasks.popleft()
            if first_task.stamp is not None:
                delayed_stream_bytes -= first_task.pixels.nbytes
            yield delayed_tasks.popleft()
    while delayed_tasks:
        yield delayed_tasks.popleft()
