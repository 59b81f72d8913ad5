"""Dependency resolution for each supported platform, and real installs on other Pythons."""

import json
import os
import shutil
import subprocess
from typing import NamedTuple

import pytest
from packaging.requirements import Requirement

from helpers.recordings import write_bag
from helpers.synthetic import ROOT
from install_dependencies import (
    BUILD_TOOLS,
    TENSORRT_PACKAGES,
    UnsupportedSystemError,
    plan_install,
)
from uw_recon_ros.recordings.frames import recorded_frames


class Platform(NamedTuple):
    python: str
    target: str  # uv's name for the architecture and the glibc version
    system_versions: dict[str, str]
    use_gpu: bool = True
    is_jetson: bool = False


UBUNTU_22 = {"numpy": "1.21.5", "empy": "3.3.4"}
UBUNTU_24 = {"numpy": "1.26.4", "empy": "3.3.4"}
JETPACK_6 = UBUNTU_22 | {"tensorrt": "10.3.0", "torch": "2.8.0"}
JETPACK_7 = UBUNTU_24 | {"tensorrt": "10.16.2.10", "torch": "2.12.0+cu132"}
PLATFORMS = {
    "jetpack-6.2": Platform("3.10", "aarch64-manylinux_2_35", JETPACK_6, is_jetson=True),
    "jetpack-7.2": Platform("3.12", "aarch64-manylinux_2_39", JETPACK_7, is_jetson=True),
    "ubuntu-24.04": Platform("3.12", "x86_64-manylinux_2_39", UBUNTU_24),
    "ubuntu-26.04": Platform("3.14", "x86_64-manylinux_2_40", {"numpy": "2.3.5"}),
    "raspberry-pi-humble": Platform("3.10", "aarch64-manylinux_2_35", UBUNTU_22, use_gpu=False),
    "raspberry-pi-jazzy": Platform("3.12", "aarch64-manylinux_2_39", UBUNTU_24, use_gpu=False),
}
PURE_PYTHON_SOURCE_RELEASES = ("empy",)


def resolve_versions(platform, directory):
    """Fail unless each dependency has a wheel for the platform."""
    plan = plan_install(platform.system_versions, platform.use_gpu, platform.is_jetson)
    if not platform.is_jetson:  # PyPI's TensorRT packages are stubs that download from NVIDIA
        plan.exclusions += TENSORRT_PACKAGES
    command = ["uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate", "-"]
    command += ["--python-version", platform.python, "--python-platform", platform.target]
    command += ["--only-binary", ":all:", *plan.write_uv_arguments(directory)]
    for name in ("uw_recon_ros", *PURE_PYTHON_SOURCE_RELEASES):
        command += ["--no-binary", name]
    requirements = [*BUILD_TOOLS, f"uw_recon_ros[{'gpu' * platform.use_gpu}] @ {ROOT.as_uri()}"]
    output = subprocess.check_output(command, input="\n".join(requirements), text=True)
    return {x.name: str(x.specifier).lstrip("=") for x in map(Requirement, output.splitlines())}


@pytest.mark.platforms
@pytest.mark.parametrize("name", PLATFORMS)
def test_dependencies_resolve(name, tmp_path):
    platform = PLATFORMS[name]
    versions = resolve_versions(platform, tmp_path)
    assert versions["numpy"][0] == platform.system_versions["numpy"][0]
    assert "openvino" in versions
    assert ("torch-tensorrt" in versions) == platform.use_gpu
    assert ("torch" in versions) == (platform.use_gpu and not platform.is_jetson)
    if platform.is_jetson:
        assert not any(package.startswith("tensorrt") for package in versions)
        torch_version = platform.system_versions["torch"].rpartition(".")[0]
        assert versions["torch-tensorrt"].startswith(f"{torch_version}.")


@pytest.mark.parametrize(
    ("system_versions", "message"),
    [
        (UBUNTU_22, "TensorRT is missing"),
        (JETPACK_6 | {"tensorrt": "8.5.2"}, "TensorRT is 8.5.2; expected one of 10.3"),
        (JETPACK_7 | {"torch": "2.8.0"}, "torch is 2.8.0; expected 2.12"),
    ],
)
def test_jetson_without_matching_libraries_is_rejected(system_versions, message):
    with pytest.raises(UnsupportedSystemError, match=message):
        plan_install(system_versions, use_gpu=True, is_jetson=True)
    assert plan_install(system_versions, use_gpu=False, is_jetson=True).constraints


@pytest.fixture
def checkout(tmp_path):
    """A copy of the sources, with nothing built."""
    ignored = shutil.ignore_patterns(".*", "build", "install", "log", "runs", "*.egg-info")
    return shutil.copytree(ROOT, tmp_path / "checkout", ignore=ignored)


def run_shell(script, directory, **variables):
    inherited = ("VIRTUAL_ENV", "PYTHON", "AMENT_", "COLCON_", "CMAKE_", "LD_", "ROS_DIS", "_ROS")
    environment = {key: x for key, x in os.environ.items() if not key.startswith(inherited)}
    command = ["bash", "-ec", script]
    return subprocess.check_output(command, cwd=directory, env=environment | variables, text=True)


@pytest.mark.platforms
def test_node_runs_on_python_3_10_with_numpy_1(checkout):
    (checkout / ".python-version").write_text("3.10")
    (checkout / "constraints.txt").write_text("numpy<2")
    script = """
        make setup EXTRAS=
        . .venv/bin/activate && . install/setup.bash
        uw-recon demo demo --seconds 1
        python -c 'import sys, numpy; print(sys.version_info[:2], numpy.__version__)'
    """
    output = run_shell(script, checkout, UV_CONSTRAINT="constraints.txt")
    assert output.splitlines()[-1].startswith("(3, 10) 1.")
    assert (
        json.loads((checkout / "demo/timings.json").read_text())["share of the fish filled"] > 0.5
    )
    assert not list(checkout.glob(".venv/lib/*/site-packages/torch"))

    run_shell("make setup EXTRAS=dev", checkout, UV_CONSTRAINT="constraints.txt")
    assert list(checkout.glob(".venv/lib/*/site-packages/pytest"))


@pytest.mark.platforms
def test_plain_pip_install_processes_a_bag_on_python_3_15(checkout, tmp_path):
    bag = write_bag(tmp_path / "dive", ".mcap")
    script = f"""
        uv venv --quiet --seed --python 3.15 venv
        venv/bin/pip install --quiet {checkout}
        venv/bin/uw-recon process {bag} restored.mp4 --report
    """
    run_shell(script, tmp_path)
    assert len(list(recorded_frames(tmp_path / "restored.mp4"))) == len(list(recorded_frames(bag)))
