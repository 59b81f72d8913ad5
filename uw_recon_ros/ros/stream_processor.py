"""Runs the frames of one camera, or of a stereo pair, through the pipeline.

The subscription callback only queues a frame. The frame path has two threads: one restores, and one
composites the occlusion topics, so that `restored/image` never waits for an `external_mask`. Each
network runs on a further thread, and the frame path uses its newest result.
"""

import logging
import math
import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from ..backends import BackendManager
from ..errors import InputError
from ..messages.image_decoding import decode_image_message, get_stamp_nanoseconds, get_stamp_seconds
from ..messages.mask_matching import MAX_QUEUED_MASKS, MaskRequest
from ..messages.outputs import TOPICS, get_stage_topics
from ..messages.synchronizer import ApproximateTimeSynchronizer
from ..pipeline import Pipeline, PreparedSettings, RestoredFrame, TaskExecutors
from ..settings import NodeSettings
from .camera_topics import CameraTopics
from .worker import TaskWorker, Worker

log = logging.getLogger(__name__)
COMPOSITING_QUEUE_SIZE = 2  # absorbs the scheduling jitter of a busy CPU
MAX_FRAMES_AWAITING_MASKS = MAX_QUEUED_MASKS - COMPOSITING_QUEUE_SIZE - 1
BACKPRESSURE_TIMEOUT = 0.1  # seconds that restoration waits for compositing, if it alone consumes
# In the order of TaskExecutors: the seconds for which each task defers to a backlog of frames.
TASK_DELAYS = {"color estimation": 0.3, "detection": 0.1, "inpainting": 0.6}


class ReceivedFrame(NamedTuple):
    camera: CameraTopics
    message: Any
    arrival_time: float  # on the monotonic clock
    mask_request: MaskRequest
    reset_count: int  # of the resets requested before its arrival


def get_frame_settings(restored: RestoredFrame) -> NodeSettings:
    """Return the settings that the frame was restored with, which later changes do not affect."""
    return cast(NodeSettings, restored.frame.settings)


def get_mask_timeout(camera: CameraTopics, settings: NodeSettings) -> float:
    return settings.mask_timeout if camera.subscriptions["mask"].publisher_count else 0.0


class StreamProcessor:
    def __init__(
        self,
        cameras: Sequence[CameraTopics],
        backend_manager: BackendManager,
        prepared: PreparedSettings,
    ) -> None:
        self.cameras = cameras
        camera_names = [camera.name for camera in cameras]
        task_workers = [
            TaskWorker(name, self._report_failure, len(cameras), partial(self._defer_task, delay))
            for name, delay in TASK_DELAYS.items()
        ]
        executors = TaskExecutors(*task_workers)
        self.pipeline = Pipeline(engines=backend_manager, group=camera_names, executors=executors)
        self.pipeline.apply_settings(prepared)
        self._requested_reset_count = self._applied_reset_count = 0
        self._synchronizer = ApproximateTimeSynchronizer[ReceivedFrame](len(cameras))
        self._restoration_worker = Worker(
            "restoration", self._restore_frames, lambda _: self._increment_counters("skipped")
        )
        self._compositing_worker = Worker(
            "compositing",
            self._composite_frames,
            lambda _: self._increment_counters("occlusion skipped"),
            COMPOSITING_QUEUE_SIZE,
        )
        self.workers: list[Worker[Any]] = [
            self._restoration_worker,
            self._compositing_worker,
            *task_workers,
        ]
        transport = cast(NodeSettings, prepared.settings).transport
        for camera in cameras:
            camera.create_subscriptions(transport, partial(self._on_frame, camera))

    def _defer_task(self, timeout: float) -> None:
        self._compositing_worker.wait_until_empty(timeout)

    def request_reset(self) -> None:
        """Reset the pipeline before the next frame that arrives. Runs on the executor thread."""
        self._requested_reset_count += 1

    def _on_frame(self, camera: CameraTopics, message: Any) -> None:
        """Queue `message` for restoration. Runs on the executor thread."""
        stamp, now = get_stamp_nanoseconds(message.header), time.monotonic()
        camera.record_frame(stamp, now)
        mask_request = camera.external_masks.create_request(stamp, now)
        frame = ReceivedFrame(camera, message, now, mask_request, self._requested_reset_count)
        tolerance = cast(NodeSettings, self.pipeline.settings).stereo_tolerance
        camera_index = self.cameras.index(camera)
        unmatched, group = self._synchronizer.add_frame(camera_index, stamp, frame, tolerance)
        for skipped_frame in unmatched:
            skipped_frame.camera.metrics.increment_counter("skipped")
        if not group:
            if unmatched:
                problem = "the other camera has no frame within stereo_tolerance"
                camera.metrics.report_problem(problem)
        elif not self._has_any_subscriber(TOPICS):
            self._increment_counters("unwanted")
        else:
            self._restoration_worker.submit_job(group)

    def _restore_frames(self, group: list[ReceivedFrame]) -> None:
        """Restore and publish one frame per camera. Runs on the restoration thread."""
        if (reset_count := min(frame.reset_count for frame in group)) != self._applied_reset_count:
            self._applied_reset_count = reset_count
            self.pipeline.reset()
        try:
            images = [self._decode_frame(frame) for frame in group]
            start_time = time.monotonic()
            stamp = get_stamp_seconds(group[0].message.header)
            restored_frames = self.pipeline.restore_group(images, stamp)
            for camera in self.cameras:
                camera.metrics.record_latency("restore", start_time)
            results = list(zip(group, restored_frames, strict=True))
            for (camera, message, arrival_time, *_), restored in results:
                settings = get_frame_settings(restored)
                camera.outputs.publish_restored(message.header, restored.buffer, settings)
                camera.metrics.record_latency("input to restored", arrival_time)
        except InputError as error:
            self._increment_counters("refused")
            for camera in self.cameras:
                camera.metrics.report_problem(f"frame dropped: {error}")
        except Exception as error:
            self._increment_counters("failed")
            self._report_failure("restoration", error)
            self.pipeline.reset()
        else:
            self._increment_counters("restored")
            self._submit_for_compositing(results)

    def _submit_for_compositing(self, results: list[tuple[ReceivedFrame, RestoredFrame]]) -> None:
        restored = results[0][1]
        settings = get_frame_settings(restored)
        stage_topics = get_stage_topics(settings.preview_view)
        if not self._has_any_subscriber(stage_topics.occlusion):
            return
        # The frames that arrive during a wait for an external_mask are not a backlog.
        timeout = max(get_mask_timeout(camera, settings) for camera in self.cameras)
        waiting_count = min(math.ceil(timeout / restored.frame.interval), MAX_FRAMES_AWAITING_MASKS)
        self._compositing_worker.submit_job(results, waiting_count)
        # If compositing is the only consumer, skip frames before restoration instead of after.
        if not timeout and not self._has_any_subscriber(stage_topics.restoration):
            self._compositing_worker.wait_until_empty(BACKPRESSURE_TIMEOUT)

    def _decode_frame(self, frame: ReceivedFrame) -> np.ndarray:
        metrics = frame.camera.metrics
        warn_once = partial(metrics.report_problem, once=True)
        try:
            with metrics.measure_latency("decode"):
                return decode_image_message(frame.message, warn_once)
        except InputError as error:
            if len(self.cameras) > 1:  # both cameras report the error, so name its source
                raise InputError(f"{frame.camera.name}: {error}") from error
            raise

    def _composite_frames(self, results: list[tuple[ReceivedFrame, RestoredFrame]]) -> None:
        """Runs on the compositing thread."""
        for frame, restored in results:
            stage_topics = get_stage_topics(get_frame_settings(restored).preview_view)
            if frame.camera.has_any_subscriber(stage_topics.occlusion):
                try:
                    self._composite_frame(frame, restored, stage_topics.inpainting)
                except Exception as error:
                    frame.camera.metrics.increment_counter("occlusion failed")
                    self._report_failure("compositing", error)

    def _composite_frame(
        self, frame: ReceivedFrame, restored: RestoredFrame, inpainting_topics: Collection[str]
    ) -> None:
        """Mask and inpaint a frame, and publish its occlusion topics."""
        camera, metrics, settings = frame.camera, frame.camera.metrics, get_frame_settings(restored)
        timeout = get_mask_timeout(camera, settings)
        mask = camera.external_masks.wait_for_mask(frame.mask_request, restored.frame.size, timeout)
        self._compositing_worker.reset_watchdog()
        should_inpaint = camera.has_any_subscriber(inpainting_topics)
        with metrics.measure_latency("occlusion"):
            result = self.pipeline.remove_occluders(restored, mask, should_inpaint)
        camera.outputs.publish_occlusion(frame.message.header, result, settings, should_inpaint)
        metrics.record_latency("input to occlusion outputs", frame.arrival_time)
        metrics.increment_counter("occlusion done")
        metrics.increment_counter("inpainted", result.inpainted_buffer is not None)
        if result.masks_lapsed:
            metrics.increment_counter("masks lapsed")
            metrics.report_problem("masks lapsed: detection is too slow, so occluders pass through")

    def _report_failure(self, stage: str, error: Exception) -> None:
        problem = f"{stage} failed: {type(error).__name__}: {error}"
        for camera in self.cameras:
            camera.metrics.report_problem(problem, logging.ERROR)
        log.debug("traceback of the %s failure", stage, exc_info=error)

    def _has_any_subscriber(self, topics: Collection[str]) -> bool:
        return any(camera.has_any_subscriber(topics) for camera in self.cameras)

    def _increment_counters(self, name: str) -> None:
        for camera in self.cameras:
            camera.metrics.increment_counter(name)
