"""The `pipeline_node` executable, and the process setup that `bag_player` shares with it."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from ..errors import EngineError, InputError
from .dds_config import configure_shared_memory

EXIT_CANNOT_START = 2  # the launch file respawns the node after any other exit status
RESERVED_CORE_COUNT = 2  # for the worker threads


def format_error(error: Exception) -> str:
    is_user_facing = isinstance(error, InputError | EngineError)
    return str(error) if is_user_facing else f"{type(error).__name__}: {error}"


def exit_on_import_error(error: ImportError) -> NoReturn:
    print(f"{error}: build with `make setup`, and source install/setup.bash", file=sys.stderr)
    sys.exit(EXIT_CANNOT_START)


def run_ros_program(program: Callable[[threading.Event], None]) -> NoReturn:
    """Initialize rclpy, call `program` and exit. It must return soon after a signal sets its event.

    Any exception counts as a configuration error, because rclpy raises a dozen types for those.
    """
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    configure_shared_memory()
    try:
        import rclpy
        from rclpy.logging import get_logger
        from rclpy.signals import SignalHandlerOptions

        from . import messages  # noqa: F401
    except ImportError as error:
        exit_on_import_error(error)
    exit_status = 0
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        program(stop_event)
    except Exception as error:
        get_logger("uw_recon_ros").fatal(format_error(error))
        exit_status = EXIT_CANNOT_START
    sys.stdout.flush()
    # A worker or an engine build may be in native code, which would crash on interpreter shutdown.
    os._exit(exit_status)


def spin_node(stop_event: threading.Event) -> None:
    import cv2
    from rclpy.executors import SingleThreadedExecutor

    from .node import PipelineNode

    sys.setswitchinterval(0.0005)  # by default, restoration would wait 5 ms for the GIL
    # OpenCV's pool threads busy-wait, so they must not compete with the workers for cores.
    cv2.setNumThreads(max(1, cv2.getNumThreads() - RESERVED_CORE_COUNT))
    node, executor = PipelineNode(), SingleThreadedExecutor()
    executor.add_node(node)
    gc.freeze()
    try:
        while not stop_event.is_set():
            try:
                executor.spin_once()
            except Exception as error:
                if not node.is_ready:
                    raise
                node.report_error(
                    f"a message or request could not be handled: {format_error(error)}"
                )
    finally:
        node.close()


def main() -> NoReturn:
    run_ros_program(spin_node)


if __name__ == "__main__":
    main()
