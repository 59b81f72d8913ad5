"""The pipeline node, which owns the cameras, the backend, the diagnostics and the watchdog."""

import faulthandler
import logging
import threading
from concurrent.futures import Future
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.clock import Clock, ClockType
from std_srvs.srv import Trigger

from ..backends import BackendManager
from ..pipeline import (
    PreparedSettings,
    check_protect_mask_cameras,
    prepare_kernels,
    prepare_settings,
)
from ..settings import NodeSettings
from .camera_topics import CameraTopics
from .dds_config import configure_non_blocking_send
from .diagnostics import RosLogHandler, build_status, check_input_timeout
from .flow_control import FlowController
from .metrics import DiagnosticProblem, Metrics
from .parameters import ConfigurableNode
from .readiness import create_readiness_service
from .send_socket import open_send_socket
from .stream_processor import StreamProcessor

log = logging.getLogger(__name__)
STALL_REPORT_THRESHOLD = 1.0  # seconds on one frame
STALL_EXIT_DELAY = 0.2  # seconds
CONNECTION_UPDATE_PERIOD = 0.1  # seconds
DIAGNOSTICS_PERIOD = 0.5  # seconds


class PipelineNode(ConfigurableNode):
    def __init__(self) -> None:
        is_non_blocking = configure_non_blocking_send()  # the first node loads the DDS profile
        super().__init__("pipeline_node")
        self._flow_controller = FlowController(open_send_socket(is_non_blocking))
        self._metrics = Metrics("engines")
        self._log_handler = RosLogHandler(self.get_logger(), self._metrics)
        package_logger = logging.getLogger("uw_recon_ros")
        package_logger.handlers, package_logger.propagate = [self._log_handler], False
        package_logger.setLevel(logging.DEBUG)

        self._processors: list[StreamProcessor] = []
        self.declare_settings()
        self._cameras = [
            CameraTopics(self, name, self._flow_controller)
            for name in self.settings.cameras or ("",)
        ]
        self._timed_out_cameras: set[CameraTopics] = set()

        self._backend_future: Future[BackendManager] = Future()  # a first build can take minutes
        threading.Thread(target=self._load_backend, daemon=True).start()
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 5)
        self.create_service(Trigger, "~/reset", self._handle_reset)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may not advance
        self.create_timer(CONNECTION_UPDATE_PERIOD, self._update_connections, clock=steady_clock)
        self.create_timer(DIAGNOSTICS_PERIOD, self._publish_diagnostics, clock=steady_clock)

    @property
    def is_ready(self) -> bool:
        return bool(self._processors)

    def report_error(self, text: str) -> None:
        self._metrics.report_problem(text, logging.ERROR)

    def validate_settings(
        self, settings: NodeSettings, previous: PreparedSettings | None
    ) -> PreparedSettings:
        cameras = settings.cameras or ("",)
        check_protect_mask_cameras(cameras, settings)
        return prepare_settings(settings, cameras, previous)

    def apply_settings(self, prepared: PreparedSettings) -> None:
        for processor in self._processors:
            processor.pipeline.apply_settings(prepared)

    def close(self) -> None:
        """Stop the workers and destroy the node, which also frees its shared memory."""
        logging.getLogger("uw_recon_ros").handlers = [logging.NullHandler()]
        for processor in self._processors:
            for worker in processor.workers:
                worker.stop()
        self.destroy_node()

    def _handle_reset(self, request: Any, response: Any) -> Any:
        for processor in self._processors:
            processor.request_reset()
        response.success = True
        return response

    def _load_backend(self) -> None:
        try:
            backend_manager = BackendManager(self.settings, build_in_background=True)
            prepare_kernels()
            self._backend_future.set_result(backend_manager)
        except Exception as error:
            self._backend_future.set_exception(error)

    def _update_connections(self) -> None:
        # Subscribe only after the backend has loaded, so that a match implies frames are processed.
        if not self.is_ready and self._backend_future.done():
            self._start_processors(self._backend_future.result())
        for camera in self._cameras:
            for subscription in camera.subscriptions.values():
                subscription.update_qos()

    def _start_processors(self, backend_manager: BackendManager) -> None:
        cameras = self._cameras
        groups = [cameras] if self.settings.stereo else [[camera] for camera in cameras]
        self._processors = [
            StreamProcessor(group, backend_manager, self.prepared_settings) for group in groups
        ]
        for camera in cameras:
            create_readiness_service(self, camera)
        image_topics = (camera.subscriptions["image"].topic_name for camera in cameras)
        log.info("ready for %s", ", ".join(image_topics))

    def _publish_diagnostics(self) -> None:
        problems = {camera: check_input_timeout(camera) for camera in self._cameras}
        for camera in self._cameras:
            if problems[camera] and camera not in self._timed_out_cameras:
                log.warning(problems[camera][0].text)
        self._timed_out_cameras = {camera for camera in self._cameras if problems[camera]}
        if self.is_ready:
            backend_name = str(self._backend_future.result())
            self._update_watchdog()
        else:
            backend_name, progress = "starting", self._log_handler.last_info_message or "loading"
            for camera in self._cameras:
                problems[camera].append(DiagnosticProblem(logging.WARNING, f"starting: {progress}"))
        node_name = self.get_fully_qualified_name()
        message = DiagnosticArray(
            status=[
                build_status(node_name, camera, self._metrics, problems[camera], backend_name)
                for camera in self._cameras
            ]
        )
        message.header.stamp = self.get_clock().now().to_msg()
        self._flow_controller.publish(self._diagnostics_publisher, message)

    def _update_watchdog(self) -> None:
        """Report stalled workers, and exit if one has exceeded `stall_timeout`."""
        max_duration = 0.0
        for processor in self._processors:
            for worker in processor.workers:
                max_duration = max(max_duration, duration := worker.get_busy_duration())
                if duration > STALL_REPORT_THRESHOLD:
                    problem = f"stalled: {worker.name} of one frame has run for {duration:.0f} s"
                    processor.cameras[0].metrics.report_problem(problem, logging.ERROR)
        # faulthandler's timer runs without the GIL: it prints every thread's stack and exits, even
        # if the executor hangs or a library holds the GIL.
        timeout = self.settings.stall_timeout
        delay = STALL_EXIT_DELAY if max_duration > timeout else timeout + 2 * DIAGNOSTICS_PERIOD
        faulthandler.dump_traceback_later(delay, exit=True)
