"""The DDS configuration of this package's processes. Set it before creating the first node."""

import os
import shutil
from pathlib import Path

PROFILE_PATH = Path(__file__).with_name("fastdds.xml")  # users export this one for their camera
NODE_PROFILE_PATH = PROFILE_PATH.with_name("fastdds_node.xml")
SMALL_SEGMENT_PROFILE_PATH = PROFILE_PATH.with_name("fastdds_node_small_segment.xml")
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
TRANSPORT_VARIABLES = ("FASTDDS_BUILTIN_TRANSPORTS", "ROS2_EASY_MODE")
# These have Fast DDS 2, which reads the first variable. The wheels are Jazzy, with no ROS_DISTRO.
FAST_DDS_2_DISTRIBUTIONS = ("", "humble", "iron", "jazzy")
MIN_SHARED_MEMORY_BYTES = 80 << 20


def get_profile_variable() -> str:
    """Return this distribution's variable. Lyrical deprecates the old one; Rolling ignores it."""
    return PROFILE_VARIABLES[os.environ.get("ROS_DISTRO", "") not in FAST_DDS_2_DISTRIBUTIONS]


def find_profiles() -> list[str]:
    """Return the Fast DDS profiles in the environment and the working directory."""
    environment_paths = (os.environ.get(name, "") for name in PROFILE_VARIABLES)
    local_paths = map(str, Path().glob("DEFAULT_FAST*_PROFILES.xml"))
    return list(filter(None, (*environment_paths, *local_paths)))


def find_user_configuration() -> str:
    """Return the user's own profile or transport variable, or "". Ours never replaces either."""
    variables = (name for name in TRANSPORT_VARIABLES if os.environ.get(name))
    profiles = (path for path in find_profiles() if Path(path).resolve() != PROFILE_PATH.resolve())
    return next(iter((*profiles, *variables)), "")


def get_free_shared_memory() -> int:
    return shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else 0


def can_allocate_large_segment() -> bool:
    # A segment that exceeds the free space in /dev/shm would kill the process on first access.
    return get_free_shared_memory() >= MIN_SHARED_MEMORY_BYTES


def select_profile(path: Path) -> None:
    for name in PROFILE_VARIABLES:
        os.environ.pop(name, None)
    os.environ[get_profile_variable()] = str(path)


def configure_shared_memory() -> None:
    """Select the profile with a large shared-memory segment, unless the user has configured DDS."""
    if not find_user_configuration() and can_allocate_large_segment():
        select_profile(PROFILE_PATH)


def configure_non_blocking_send() -> bool:
    """Select the node's profile, unless the user has configured DDS. Return whether it did."""
    # Humble implements ROS_LOCALHOST_ONLY with a loopback transport, which ours would bypass.
    if find_user_configuration() or os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        return False
    select_profile(
        NODE_PROFILE_PATH if can_allocate_large_segment() else SMALL_SEGMENT_PROFILE_PATH
    )
    return True


def restrict_discovery_to_localhost(domain_id: int) -> None:
    """Isolate this process and its children: synthetic frames must not reach a vehicle network."""
    os.environ.pop("ROS_STATIC_PEERS", None)
    os.environ.pop("ROS_DISCOVERY_SERVER", None)
    os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID=str(domain_id))
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
