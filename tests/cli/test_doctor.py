import os
from importlib import metadata

import pytest
import torch
from packaging.requirements import Requirement

from uw_recon_ros import Settings
from uw_recon_ros.backends import registry
from uw_recon_ros.cli import doctor
from uw_recon_ros.ros import dds_config


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.parametrize(("backend", "is_fatal"), [("auto", False), ("cuda", True)])
def test_driver_older_than_the_cuda_version_of_torch_is_reported(monkeypatch, backend, is_fatal):
    monkeypatch.setattr(registry, "get_driver_cuda_version", lambda: (12, 4))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    (result,) = doctor.check_gpu(Settings(backend=backend))
    assert "driver is too old: it runs CUDA 12.4" in result.status
    assert result.is_fatal == is_fatal


def test_missing_launch_package_is_reported(tmp_path, monkeypatch):
    pytest.importorskip("rclpy")
    (tmp_path / "launch_ros.py").write_text("raise ModuleNotFoundError('no launch_ros')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    results = {result.component: result for result in doctor.check_imports()}
    assert not results["ROS 2"].remedy
    assert "ros2launch" in results["ros2 launch"].remedy


@pytest.mark.parametrize(
    ("versions", "status", "remedy"),
    [
        ({}, "torch is not installed", "the `gpu` extra"),
        ({"torch": "2.8.0+cu126"}, "torch-tensorrt is not installed", "torch-tensorrt==2.8.*"),
        ({"torch": "2.16.0"}, "torch-tensorrt is not installed", "the `gpu` extra"),
        (
            {"torch": "2.11.0", "torch-tensorrt": "2.8.0"},
            "does not match",
            "torch-tensorrt==2.11.*",
        ),
    ],
)
def test_tensorrt_remedy_matches_the_installed_torch(monkeypatch, versions, status, remedy):
    monkeypatch.setattr(doctor, "get_package_version", lambda package: versions.get(package, ""))
    (result,) = doctor.check_tensorrt(Settings())
    assert status in result.status
    assert remedy in result.remedy


def test_minor_version_ignores_the_patch_number_and_the_cuda_suffix():
    assert doctor.get_minor_version("2.8.0+cu126") == doctor.get_minor_version("2.8.1")
    assert doctor.get_minor_version("2.11.0") != doctor.get_minor_version("2.8.0")


def test_recommended_versions_match_the_gpu_extra():
    requirements = map(Requirement, metadata.requires("uw_recon_ros"))
    (specifier,) = (item.specifier for item in requirements if item.name == "torch-tensorrt")
    assert (
        list(specifier.filter(f"2.{minor}" for minor in range(50)))
        == doctor.TORCH_TENSORRT_VERSIONS
    )


@pytest.fixture
def clean_environment(monkeypatch):
    dds_variables = dds_config.PROFILE_VARIABLES + dds_config.TRANSPORT_VARIABLES
    for name in (*dds_variables, "ROS_DISTRO", "CYCLONEDDS_URI"):
        monkeypatch.setenv(name, "")
    return monkeypatch


@pytest.mark.parametrize(
    ("distribution", "variable"),
    [
        ("", "FASTRTPS_DEFAULT_PROFILES_FILE"),
        ("humble", "FASTRTPS_DEFAULT_PROFILES_FILE"),
        ("jazzy", "FASTRTPS_DEFAULT_PROFILES_FILE"),
        ("kilted", "FASTDDS_DEFAULT_PROFILES_FILE"),
        ("lyrical", "FASTDDS_DEFAULT_PROFILES_FILE"),
        ("rolling", "FASTDDS_DEFAULT_PROFILES_FILE"),
    ],
)
def test_profile_variable_follows_the_distribution(clean_environment, distribution, variable):
    clean_environment.setenv("ROS_DISTRO", distribution)
    (result,) = doctor.check_fast_dds_profile()
    assert f"export {variable}=" in result.remedy
    dds_config.configure_shared_memory()
    assert [name for name in dds_config.PROFILE_VARIABLES if os.environ.get(name)] == [variable]


def test_profile_under_the_variable_of_another_distribution_is_reported(clean_environment):
    clean_environment.setenv("ROS_DISTRO", "rolling")
    clean_environment.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", str(dds_config.PROFILE_PATH))
    (result,) = doctor.check_fast_dds_profile()
    assert "FASTDDS_DEFAULT_PROFILES_FILE" in result.remedy


def test_user_transports_are_reported_as_a_risk_on_slow_links(clean_environment):
    clean_environment.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", str(dds_config.PROFILE_PATH))
    (result,) = doctor.check_non_blocking_send()
    assert not result.remedy
    clean_environment.setenv("FASTDDS_BUILTIN_TRANSPORTS", "LARGE_DATA")
    (result,) = doctor.check_non_blocking_send()
    assert "FASTDDS_BUILTIN_TRANSPORTS" in result.status
    assert "non-blocking" in result.remedy


@pytest.mark.parametrize(("min_bytes", "has_remedy"), [(1, False), (1 << 40, True)])
def test_small_socket_buffer_limit_is_reported(min_bytes, has_remedy):
    (result,) = doctor.check_buffer_limit("send buffer", "wmem_max", min_bytes, "raw frames")
    assert (f"sysctl -w net.core.wmem_max={min_bytes}" in result.remedy) == has_remedy


@pytest.mark.parametrize("middleware", ["fastrtps", "cyclonedds", "zenoh"])
def test_remedies_apply_only_to_the_active_middleware(clean_environment, middleware):
    clean_environment.setenv("RMW_IMPLEMENTATION", f"rmw_{middleware}_cpp")
    remedies = " ".join(result.remedy for result in doctor.check_middleware())
    keywords = {"fastrtps": "PROFILES_FILE", "cyclonedds": "CYCLONEDDS_URI", "zenoh": "rmw_zenohd"}
    assert [name for name, keyword in keywords.items() if keyword in remedies] == [middleware]
