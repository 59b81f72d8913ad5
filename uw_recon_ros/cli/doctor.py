"""`uw-recon doctor`: checks the installation, and prints a remedy for each problem."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ..backends.engine_cache import EngineCache
from ..backends.registry import get_backend_class
from ..errors import EngineError, InputError
from ..models import DEFAULT_BUNDLE, Bundle
from ..ros import dds_config
from ..settings import Settings

MIN_RECEIVE_BUFFER_BYTES = 8 << 20
MIN_SEND_BUFFER_BYTES = 1 << 20
TRACK_ARRAY_MODULE = "uw_recon_msgs.msg._track_array"  # a build from before 0.3 lacks it
TORCH_TENSORRT_VERSIONS = [f"2.{minor}" for minor in range(8, 16)]  # as in the `gpu` extra


class CheckResult(NamedTuple):
    component: str
    status: str
    remedy: str = ""  # empty if the check passed
    is_fatal: bool = False  # the pipeline cannot run until it is fixed


def get_package_version(package: str) -> str:
    """Return the installed version of `package`, or "" if it is not installed."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def get_minor_version(version: str) -> str:
    return ".".join(version.split(".")[:2])


def get_import_error(module: str) -> str:
    """Return the error from importing `module`, or "" if the import succeeds."""
    # A subprocess, because a library built for another NumPy version can crash the interpreter.
    command = [sys.executable, "-c", f"import {module}"]
    result = subprocess.run(command, capture_output=True, text=True)
    if not result.returncode:
        return ""
    return (result.stderr.strip().splitlines() or [f"import {module} crashes"])[-1]


def check_imports() -> Iterator[CheckResult]:
    if error := get_import_error("uw_recon_ros.backends.openvino_backend"):
        yield CheckResult("OpenVINO", error, "pip install openvino numba", is_fatal=True)
    else:
        yield CheckResult("OpenVINO", f"found {get_package_version('openvino')}")
    for component, modules, remedy in (
        ("ROS 2", "rclpy", "source /opt/ros/<distro>/setup.bash"),
        ("messages", f"{TRACK_ARRAY_MODULE}, std_srvs.srv", "make setup; . install/setup.bash"),
        ("ros2 launch", "launch_ros, ros2launch", "apt install ros-<distro>-ros2launch"),
    ):
        error = get_import_error(modules)
        yield CheckResult(component, error or "found", error and f"for the node only: {remedy}")


def check_gpu(settings: Settings) -> Iterator[CheckResult]:
    try:
        get_backend_class("cuda")
    except EngineError as error:
        is_required = settings.backend in ("cuda", "tensorrt")
        remedy = "until that is fixed, only the cpu backend is available"
        yield CheckResult("GPU", str(error), remedy, is_required)
    else:
        import torch

        yield CheckResult("GPU", torch.cuda.get_device_name())


def check_tensorrt(settings: Settings) -> Iterator[CheckResult]:
    torch_version = get_package_version("torch")
    torch_tensorrt_version = get_package_version("torch-tensorrt")
    minor_version = get_minor_version(torch_version)
    if not torch_version or not torch_tensorrt_version:
        problem = f"{'torch-tensorrt' if torch_version else 'torch'} is not installed"
    elif minor_version != get_minor_version(torch_tensorrt_version):
        problem = f"torch-tensorrt {torch_tensorrt_version} does not match torch {torch_version}"
    else:
        problem = get_import_error("torch_tensorrt")
    if problem:
        remedy = "with a GPU: install the `gpu` extra, with `make setup EXTRAS=gpu`"
        # pip would shadow a system TensorRT, which `make setup` keeps.
        if minor_version in TORCH_TENSORRT_VERSIONS and not get_package_version("tensorrt"):
            remedy = f"with a GPU: pip install 'torch-tensorrt=={minor_version}.*'"
        yield CheckResult("TensorRT", problem, remedy, settings.backend == "tensorrt")
    else:
        yield CheckResult("TensorRT", f"torch-tensorrt {torch_tensorrt_version}")


def check_model_bundle(settings: Settings) -> Iterator[CheckResult]:
    try:
        bundle = Bundle(settings.models or DEFAULT_BUNDLE)
    except InputError as error:
        yield CheckResult("models", str(error), "copy or export the bundle again", is_fatal=True)
    else:
        has_graphs = all(spec.graph_sha256 for spec in bundle.specs.values())
        can_build = has_graphs or get_package_version("torch")
        remedy = "" if can_build else "pip install torch: a format 1 bundle's engines require it"
        yield CheckResult("models", str(bundle.directory), remedy)


def check_engine_cache(settings: Settings) -> Iterator[CheckResult]:
    directory = EngineCache(settings.engine_cache).directory
    try:
        existing_directory = next(path for path in (directory, *directory.parents) if path.exists())
        tempfile.TemporaryFile(dir=existing_directory).close()
    except OSError as error:
        remedy = "set engine_cache to a writable directory"
        yield CheckResult("engine cache", f"{directory}: {error.strerror}", remedy)
    else:
        engine_count = len(list(directory.glob("*.engine")))
        remedy = "" if engine_count else "uw-recon build-engines"
        yield CheckResult("engine cache", f"{engine_count} in {directory}", remedy)


def get_middleware() -> str:
    """Return the RMW implementation that a node would load."""
    if middleware := os.environ.get("RMW_IMPLEMENTATION"):
        return middleware
    program = "import rclpy.utilities as x; print(x.get_rmw_implementation_identifier())"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    return result.stdout.strip() or "rmw_fastrtps_cpp"


def check_middleware() -> Iterator[CheckResult]:
    middleware = get_middleware()
    yield CheckResult("middleware", middleware)
    if "fastrtps" in middleware:
        yield from check_shared_memory()
        yield from check_fast_dds_profile()
        yield from check_non_blocking_send()
        yield from check_receive_buffer("raw frames between machines")
        purpose = "raw frames or 1080p JPEG over a tether"
        yield from check_buffer_limit("send buffer", "wmem_max", MIN_SEND_BUFFER_BYTES, purpose)
    elif "cyclonedds" in middleware:
        element = f'<SocketReceiveBufferSize min="{MIN_RECEIVE_BUFFER_BYTES >> 20}MiB"/>'
        remedy = f"for raw frames: set CYCLONEDDS_URI to a file with {element} in Domain/Internal"
        uri = os.environ.get("CYCLONEDDS_URI", "")
        yield CheckResult("Cyclone config", uri or "the default", "" if uri else remedy)
        yield from check_receive_buffer("raw frames, which use UDP on one machine too")
    elif "zenoh" in middleware:
        remedy = "start one before the node: ros2 run rmw_zenoh_cpp rmw_zenohd"
        yield CheckResult("Zenoh router", "nodes discover each other through it", remedy)
        override = "transport/shared_memory/enabled=true"
        is_enabled = override in os.environ.get("ZENOH_CONFIG_OVERRIDE", "")
        config = override if is_enabled else os.environ.get("ZENOH_SESSION_CONFIG_URI", "")
        remedy = f"for raw frames: export ZENOH_CONFIG_OVERRIDE={override} for every process"
        status = config or "shared memory is disabled"
        yield CheckResult("Zenoh config", status, "" if config else remedy)
        yield from check_shared_memory()


def check_shared_memory() -> Iterator[CheckResult]:
    free_bytes = dds_config.get_free_shared_memory()
    is_sufficient = dds_config.can_allocate_large_segment()
    remedy = "" if is_sufficient else "enlarge /dev/shm; in Docker, --ipc=host"
    yield CheckResult("shared memory", f"{free_bytes >> 20} MiB free", remedy)


def check_fast_dds_profile() -> Iterator[CheckResult]:
    variable = dds_config.get_profile_variable()
    profile = next(iter(dds_config.find_profiles()), "")
    if not profile:
        remedy = f"for a best-effort camera: export {variable}={dds_config.PROFILE_PATH}"
    elif not os.path.isfile(profile):
        remedy = "no such file"
    elif profile in map(os.environ.get, set(dds_config.PROFILE_VARIABLES) - {variable}):
        remedy = "" if os.environ.get(variable) else f"this distribution reads {variable}"
    else:
        remedy = ""
    status = profile or "the node sets its own; other processes use the default"
    yield CheckResult("DDS profile", status, remedy)


def check_non_blocking_send() -> Iterator[CheckResult]:
    if configuration := dds_config.find_user_configuration():
        remedy = "if a remote subscriber slows the node, remove it or enable non-blocking sends"
        yield CheckResult("slow links", f"{configuration} replaces the node's transports", remedy)
    else:
        yield CheckResult("slow links", "the node does not wait for them")


def check_receive_buffer(purpose: str) -> Iterator[CheckResult]:
    yield from check_buffer_limit("UDP buffer", "rmem_max", MIN_RECEIVE_BUFFER_BYTES, purpose)


def check_buffer_limit(
    component: str, limit_name: str, min_bytes: int, purpose: str
) -> Iterator[CheckResult]:
    if (limit_path := Path("/proc/sys/net/core", limit_name)).exists():
        max_bytes = int(limit_path.read_text())
        remedy = f"for {purpose}: sysctl -w net.core.{limit_name}={min_bytes}"
        yield CheckResult(
            component, f"{max_bytes >> 10} KiB", remedy if max_bytes < min_bytes else ""
        )


def run_checks(settings: Settings) -> int:
    """Print the result of every check, and return the exit status: 1 if any is fatal."""
    has_fatal_result = False
    for result in chain(
        check_imports(),
        check_gpu(settings),
        check_tensorrt(settings),
        check_model_bundle(settings),
        check_engine_cache(settings),
        check_middleware(),
    ):
        severity = "FAIL" if result.is_fatal else "note" if result.remedy else "ok"
        print(f"{severity:5}{result.component:15}{result.status}")
        if result.remedy:
            print(f"{'':20}-> {result.remedy}")
        has_fatal_result |= result.is_fatal
    return int(has_fatal_result)
