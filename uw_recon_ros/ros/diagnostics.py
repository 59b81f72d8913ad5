"""Reports the node's state on `/diagnostics` and in the ROS log."""

import logging
import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from .camera_topics import CameraTopics
from .metrics import DiagnosticProblem, Metrics

INPUT_TIMEOUT = 2.0  # seconds without a frame
MAX_STATUS_PROBLEMS = 8


class RosLogHandler(logging.Handler):
    """Forwards log records to ROS. Warnings from other packages are throttled by `metrics`."""

    def __init__(self, logger: Any, metrics: Metrics) -> None:
        super().__init__()
        self._logger, self._metrics = logger, metrics
        self.last_info_message = ""  # shows the progress of an engine build

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        # rclpy allows only one severity per call site.
        if record.levelno >= logging.WARNING and not record.name.startswith(__package__):
            self._metrics.report_problem(text, record.levelno)
        elif record.levelno >= logging.ERROR:
            self._logger.error(text)
        elif record.levelno >= logging.WARNING:
            self._logger.warning(text)
        elif record.levelno >= logging.INFO:
            self.last_info_message = text
            self._logger.info(text)
        else:
            self._logger.debug(text)


def check_input_timeout(camera: CameraTopics) -> list[DiagnosticProblem]:
    """Return a warning if `camera` has received no frame for INPUT_TIMEOUT, or else no problem."""
    subscription = camera.subscriptions.get("image")
    elapsed = time.monotonic() - camera.last_arrival_time
    if subscription is None or elapsed < INPUT_TIMEOUT:
        return []
    hint = "" if subscription.publisher_count else ", which has no publisher"
    text = f"no frame for {elapsed:.0f} s on {subscription.topic_name}{hint}"
    return [DiagnosticProblem(logging.WARNING, text)]


def build_status(
    node_name: str,
    camera: CameraTopics,
    node_metrics: Metrics,
    active_problems: list[DiagnosticProblem],
    backend_name: str,
) -> DiagnosticStatus:
    """Return the status of `camera`, with `active_problems` and the recently reported problems."""
    recent_problems = camera.metrics.get_recent_problems() + node_metrics.get_recent_problems()
    problems = sorted(active_problems + recent_problems, key=lambda problem: -problem.level)
    level = DiagnosticStatus.OK
    if problems:
        is_error = problems[0].level >= logging.ERROR
        level = DiagnosticStatus.ERROR if is_error else DiagnosticStatus.WARN
    values = {
        "backend": backend_name,
        "last error": camera.metrics.last_error or node_metrics.last_error,
        "publishers": str(camera.count_image_publishers()),
        "subscribers": str(camera.count_matched_subscribers()),
    } | camera.metrics.get_values()
    return DiagnosticStatus(
        level=level,
        name=f"{node_name}: {camera.metrics.name}",
        message="; ".join(problem.text for problem in problems[:MAX_STATUS_PROBLEMS]) or "ok",
        hardware_id=camera.subscriptions["image"].topic_name if camera.subscriptions else "",
        values=[KeyValue(key=key, value=value) for key, value in values.items()],
    )
