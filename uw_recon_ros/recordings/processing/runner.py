"""Execution of the pipeline on a sequence of frames, with one thread for each stage."""

import queue
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ...backends import BackendManager
from ...errors import InputError
from ...pipeline import Pipeline, RestoredFrame, Result
from ..report.html_report import HtmlReport
from ..report.statistics import FrameCounts, ProcessedFrame
from .options import OutputLevel, ProcessingOptions
from .output_paths import OutputGuard, save_partial_output
from .visualization import draw_side_by_side

MAX_PRINTED_ERRORS = 100  # a corrupt bag may cause one error for each frame
MAX_BYTES_IN_FLIGHT = 200e6  # of frames that are read but not written; reading blocks above it
STAGE_QUEUE_SIZE = 2


@dataclass
class FrameTask:
    """One item that passes through the stages, from the reader to the writer."""

    context: Any  # data for the writer; the stages ignore it
    pipeline: Pipeline | None = None  # None for an item that is not a frame and is only forwarded
    pixels: np.ndarray = field(default_factory=lambda: np.zeros(0))
    stamp: float | None = None
    stream_name: str = ""  # the report section
    label: str = ""  # the frame's name in the report
    mask: np.ndarray | None = None  # pixels to fill in addition to the detected ones
    other_cameras: "tuple[FrameTask, ...]" = ()  # the rest of the pipeline's camera group
    camera_index: int = 0  # in that group
    time: float | None = None  # monotonic seconds since the start of the recording
    neighbors: list[np.ndarray] = field(default_factory=list)  # adjacent image files, downsampled
    restored: RestoredFrame | None = None
    result: Result = field(init=False)  # set only if the runner needs detection
    stage_durations: list[float] = field(default_factory=list)  # seconds


class StageThread(threading.Thread):
    """Applies `function` to `tasks`. Iteration yields the results, or raises the thread's error."""

    def __init__(
        self,
        tasks: Iterable[FrameTask],
        function: Callable[[FrameTask], FrameTask],
        stop_event: threading.Event,
    ) -> None:
        super().__init__(daemon=True)
        self._results, self._stop_event = map(function, tasks), stop_event
        self._queue: queue.Queue[FrameTask | Exception] = queue.Queue(STAGE_QUEUE_SIZE)
        self.start()

    def run(self) -> None:
        try:
            if all(map(self._enqueue_item, self._results)):
                self._enqueue_item(StopIteration())
        except Exception as error:
            self._enqueue_item(error)

    def _enqueue_item(self, item: FrameTask | Exception) -> bool:
        """Block until the queue accepts `item`. Return False if `stop_event` is set first."""
        while not self._stop_event.is_set():
            try:
                self._queue.put(item, timeout=0.1)
            except queue.Full:
                continue
            return True
        return False

    def __iter__(self) -> Iterator[FrameTask]:
        while not self._stop_event.is_set():
            try:
                item = self._queue.get(timeout=0.1)
            except queue.Empty:
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, Exception):
                raise item
            yield item


class ProcessingRunner:
    """The mutable state of one run. Processors pass their reader and writer to `run_tasks`."""

    def __init__(self, options: ProcessingOptions, output_guard: OutputGuard) -> None:
        self.options, self.output_guard = options, output_guard
        self.output_level = options.view_output_level  # replaced for a bag output
        self.written_path = options.output_path  # replaced if the run is interrupted
        self.report = HtmlReport() if options.report_path else None
        self.interrupted = threading.Event()
        self.counts = FrameCounts()
        self.errors: list[str] = []  # only those that were printed
        self.error_count = 0

    @cached_property
    def backend_manager(self) -> BackendManager:
        return BackendManager(self.options.settings)

    @property
    def needs_detection(self) -> bool:
        return self.output_level > OutputLevel.RESTORED or self.report is not None

    @property
    def needs_inpainting(self) -> bool:
        """Also True for a report, which shows fills, and for masks, which include their margin."""
        has_inpainted_output = self.output_level is OutputLevel.INPAINTED
        return has_inpainted_output or self.report is not None or self.options.write_masks

    def create_pipeline(self, **overrides: Any) -> Pipeline:
        return Pipeline(self.options.settings, engines=self.backend_manager, **overrides)

    def record_error(self, message: str, always_print: bool = False) -> None:
        """Record a non-fatal error: the run continues, and its exit status becomes 1."""
        self.error_count += 1
        if always_print or self.error_count <= MAX_PRINTED_ERRORS:
            self.errors.append(message)
            tqdm.write(f"uw-recon: {message}", sys.stderr)

    def record_failed_file(self, file: Path | str, reason: str) -> None:
        self.record_error(f"cannot process {file}: {reason}", always_print=True)

    def render_view(self, task: FrameTask) -> np.ndarray:
        """Return the image that --view or --side-by-side selects."""
        if self.options.side_by_side:
            return draw_side_by_side(task.pixels, task.result)
        if self.options.view == "inpainted":
            return task.result.final
        if self.options.view == "navigation":
            return task.result.navigation
        assert task.restored
        return task.restored.image

    @contextmanager
    def stage_output(self, is_bag_directory: bool = False) -> Iterator[Path]:
        """Yield a temporary path, and move it to the output path if the block succeeds.

        The output of an interrupted run gets a partial path instead, set as `written_path`.
        """
        guard, path = self.output_guard, self.options.output_path
        reserve_output = guard.reserve_bag_directory if is_bag_directory else guard.reserve_file
        yield (staged_path := reserve_output(path))
        if not self.counts.frame_count:
            raise InputError("nothing was written: no frame was processed")
        if self.interrupted.is_set():
            self.written_path = save_partial_output(staged_path, path)
        else:
            guard.commit_output(staged_path, path)

    def run_tasks(
        self,
        tasks: Iterable[FrameTask],
        frame_count: int | None,
        write_task: Callable[[FrameTask], None],
    ) -> None:
        """Read, restore, inpaint and write `tasks` in order, with the four stages overlapping."""
        stop_event, written_bytes = threading.Event(), 0

        def read_with_backpressure() -> Iterator[FrameTask]:
            read_bytes = 0
            for task in tasks:
                if self.interrupted.is_set():
                    return
                read_bytes += task.pixels.nbytes
                yield task
                while read_bytes - written_bytes > MAX_BYTES_IN_FLIGHT and not stop_event.is_set():
                    stop_event.wait(0.01)

        stages = [StageThread(read_with_backpressure(), lambda task: task, stop_event)]
        try:
            stages.append(StageThread(stages[-1], self._restore_frame, stop_event))
            if self.needs_detection:
                stages.append(StageThread(stages[-1], self._remove_occluders, stop_event))
            with tqdm(
                total=frame_count, unit="frame", disable=frame_count == 1, mininterval=0.5
            ) as progress_bar:
                for task in stages[-1]:
                    write_task(task)
                    written_bytes += task.pixels.nbytes
                    if task.pipeline:
                        self._update_statistics(task)
                        progress_bar.update()
        finally:
            stop_event.set()
            for stage in stages:
                stage.join()

    def _restore_frame(self, task: FrameTask) -> FrameTask:
        if not task.pipeline:
            return task
        start_time = time.perf_counter()
        if task.restored is None:  # else it was restored with the first task of its group
            group = list(task.other_cameras)
            group.insert(task.camera_index, task)
            frames = task.pipeline.restore_group([member.pixels for member in group], task.stamp)
            for member, restored in zip(group, frames, strict=True):
                member.restored, member.pixels = restored, restored.frame.raw.pixels
        task.stage_durations.append(time.perf_counter() - start_time)
        return task

    def _remove_occluders(self, task: FrameTask) -> FrameTask:
        if task.pipeline and task.restored:
            start_time = time.perf_counter()
            task.result = task.pipeline.remove_occluders(
                task.restored, task.mask, self.needs_inpainting, task.neighbors
            )
            task.stage_durations.append(time.perf_counter() - start_time)
        return task

    def _update_statistics(self, task: FrameTask) -> None:
        self.counts.add_result(task.result if self.needs_detection else None)
        if self.report:
            frame = ProcessedFrame(
                task.label, task.time, task.pixels, task.result, task.stage_durations
            )
            self.report.add_frame(task.stream_name, frame)
