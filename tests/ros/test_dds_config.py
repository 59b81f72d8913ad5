import os

import pytest

from uw_recon_ros.ros import dds_config

VARIABLES = (*dds_config.PROFILE_VARIABLES, *dds_config.TRANSPORT_VARIABLES, "ROS_LOCALHOST_ONLY")


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in VARIABLES:
        monkeypatch.setenv(name, "")


def assert_environment_is_unchanged():
    initial_environment = dict(os.environ)
    dds_config.configure_shared_memory()
    assert not dds_config.configure_non_blocking_send()
    assert dict(os.environ) == initial_environment


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FASTRTPS_DEFAULT_PROFILES_FILE", "/etc/fastdds.xml"),
        ("FASTDDS_DEFAULT_PROFILES_FILE", "fastdds.xml"),
        ("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4"),
        ("ROS2_EASY_MODE", "127.0.0.1"),
    ],
)
def test_user_configuration_in_the_environment_is_kept(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert_environment_is_unchanged()


def test_user_profile_in_the_working_directory_is_kept(tmp_path):
    (tmp_path / "DEFAULT_FASTRTPS_PROFILES.xml").touch()
    assert_environment_is_unchanged()


@pytest.mark.parametrize("name", dds_config.PROFILE_VARIABLES)
def test_exported_camera_profile_is_replaced_in_the_node(monkeypatch, name):
    monkeypatch.setenv(name, str(dds_config.PROFILE_PATH))
    assert dds_config.configure_non_blocking_send()
    assert dds_config.find_profiles() == [str(dds_config.NODE_PROFILE_PATH)]


def test_localhost_only_gets_no_additional_udp_transport(monkeypatch):
    """On Humble, that transport would reach other hosts."""
    monkeypatch.setenv("ROS_LOCALHOST_ONLY", "1")
    dds_config.configure_shared_memory()
    assert not dds_config.configure_non_blocking_send()
    assert dds_config.find_profiles() == [str(dds_config.PROFILE_PATH)]
    assert "UDP" not in dds_config.PROFILE_PATH.read_text()
