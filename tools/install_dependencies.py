"""Install this package and its dependencies into the active virtual environment, with uv.

Usage: python tools/install_dependencies.py [EXTRAS] [uv pip install arguments]

The compiled packages of ROS and JetPack only work with the library versions that they were built
for. uv ignores system packages, so this script turns them into constraints and exclusions.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD_TOOLS = ("colcon-common-extensions", "setuptools<80")  # colcon needs `setup.py develop`
# cv_bridge is compiled for one NumPy ABI, and Humble's message generator fails with EmPy 4.
SAME_MAJOR_VERSION = ("numpy", "empy")
TORCH_PACKAGES = ("torch", "torch-tensorrt")
TORCH_VERSION_BY_TENSORRT = {
    "10.3": "2.8",  # JetPack 6.2
    "10.12": "2.8",
    "10.13": "2.9",
    "10.14": "2.10",
    "10.15": "2.11",
    "10.16": "2.12",  # JetPack 7.2
    "11.0": "2.13",
    "11.1": "2.14",
    "11.4": "2.15",
}
TENSORRT_PACKAGES = (
    "tensorrt",
    *(f"tensorrt-cu{cuda}{part}" for cuda in (12, 13) for part in ("", "-bindings", "-libs")),
)
VERSION_QUERY = """
import importlib.metadata, json, sys
versions = {}
for name in sys.argv[1:]:
    try:
        versions[name] = importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        pass
print(json.dumps(versions))
"""


class UnsupportedSystemError(Exception):
    pass


@dataclass
class InstallPlan:
    constraints: list[str] = field(default_factory=list)
    exclusions: list[str] = field(default_factory=list)

    def write_uv_arguments(self, directory: Path) -> list[str]:
        arguments = []
        for option, lines in (("constraints", self.constraints), ("excludes", self.exclusions)):
            if lines:
                (directory / option).write_text("\n".join(lines))
                arguments += [f"--{option}", str(directory / option)]
        return arguments


def get_minor_version(version: str) -> str:
    return ".".join(version.split(".")[:2])


def plan_install(system_versions: Mapping[str, str], use_gpu: bool, is_jetson: bool) -> InstallPlan:
    """`system_versions` maps each package that the system's Python has to its version."""
    # torch-tensorrt 2.12 requires this exporter, which we do not use and which requires NumPy 2.
    plan = InstallPlan(exclusions=["executorch"])
    for name in SAME_MAJOR_VERSION:
        if name in system_versions:
            plan.constraints.append(f"{name}=={system_versions[name].partition('.')[0]}.*")
    tensorrt_version = system_versions.get("tensorrt", "")
    torch_version = TORCH_VERSION_BY_TENSORRT.get(get_minor_version(tensorrt_version))
    if is_jetson and use_gpu and torch_version is None:
        raise UnsupportedSystemError(
            f"the system's TensorRT is {tensorrt_version or 'missing'}; expected one of "
            f"{', '.join(TORCH_VERSION_BY_TENSORRT)}: apt install python3-libnvinfer"
        )
    if torch_version is None:
        return plan
    plan.exclusions += TENSORRT_PACKAGES
    for name in TORCH_PACKAGES:
        if get_minor_version(system_versions.get(name, "")) == torch_version:
            plan.exclusions.append(name)
        elif is_jetson and use_gpu and name == "torch":
            raise UnsupportedSystemError(
                f"the system's torch is {system_versions.get(name, 'missing')}; expected "
                f"{torch_version}, built for this JetPack, to match TensorRT {tensorrt_version}. "
                "See docs/vehicle.md"
            )
        elif use_gpu:
            plan.constraints.append(f"{name}=={torch_version}.*")
    return plan


def read_system_versions() -> dict[str, str]:
    """Return the system packages' versions, or {} if the environment cannot import them."""
    if "include-system-site-packages = true" not in Path(sys.prefix, "pyvenv.cfg").read_text():
        return {}
    names = (*SAME_MAJOR_VERSION, *TORCH_PACKAGES, "tensorrt")
    command = [os.path.realpath(sys.executable), "-c", VERSION_QUERY, *names]
    return json.loads(subprocess.check_output(command))


def main(extras: str = "", *uv_arguments: str) -> int:
    if sys.prefix == sys.base_prefix:
        sys.exit(f"{sys.executable} is not in a virtual environment: activate one first")
    is_jetson = Path("/etc/nv_tegra_release").exists() or "tegra" in os.uname().release
    try:
        plan = plan_install(read_system_versions(), "gpu" in extras.split(","), is_jetson)
    except UnsupportedSystemError as error:
        sys.exit(str(error))
    with tempfile.TemporaryDirectory() as directory:
        command = ["uv", "pip", "install", "--quiet", "--python", sys.executable, *BUILD_TOOLS]
        command += ["--editable", f"{ROOT}[{extras}]" if extras else str(ROOT)]
        return subprocess.call([*command, *plan.write_uv_arguments(Path(directory)), *uv_arguments])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
