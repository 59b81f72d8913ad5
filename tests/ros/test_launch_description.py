"""The conversion of launch arguments to node descriptions, which needs no `launch`."""

import pytest

from uw_recon_ros import InputError
from uw_recon_ros.ros import launch_description as launch
from uw_recon_ros.ros.main import EXIT_CANNOT_START
from uw_recon_ros.settings import NodeSettings


def describe_pipeline(**arguments):
    defaults = {name: default for name, (default, _) in launch.PIPELINE_ARGUMENTS.items()}
    return launch.describe_pipeline_nodes(defaults | arguments)


def describe_stereo(**arguments):
    defaults = {name: default for name, (default, _) in launch.STEREO_ARGUMENTS.items()}
    return launch.describe_stereo_nodes(defaults | arguments)


def test_default_arguments_override_no_parameter():
    (node,) = describe_pipeline()
    assert (node.executable, node.namespace, node.parameters) == ("pipeline_node", None, [{}])
    assert dict(node.remappings) == {"image_raw": "image_raw", "camera_info": "camera_info"}
    assert node.respawn


def test_arguments_take_the_type_of_their_setting():
    arguments = {"min_occlusion": "1e-3", "strength": "1", "occluders": "[fish, snow]"}
    arguments |= {"models": "2024", "inpainted_always": "True", "jpeg_quality": "80"}
    (node,) = describe_pipeline(**arguments)
    assert NodeSettings(**node.parameters[0]) == NodeSettings(
        min_occlusion=0.001,
        strength=1.0,
        occluders=("fish", "snow"),
        models="2024",
        inpainted_always=True,
        jpeg_quality=80,
    )


def test_arguments_follow_the_parameter_file(tmp_path):
    path = tmp_path / "my dive.yaml"
    with pytest.raises(InputError, match=r"my dive\.yaml does not exist"):
        describe_pipeline(params_file=str(path))
    path.touch()
    (node,) = describe_pipeline(params_file=str(path), occluders="[]")
    assert node.parameters == [str(path), {"occluders": "none"}]


def test_bag_player_shares_the_namespace_and_topics_and_is_not_respawned():
    node, player = describe_pipeline(bag="dive", image="/front/image/compressed", namespace="auv")
    assert dict(node.remappings) == {
        "image_raw": "/front/image",
        "camera_info": "/front/camera_info",
    }
    assert (player.namespace, player.remappings) == ("auv", node.remappings)
    assert player.parameters == [{"transport": "compressed", "bag": "dive"}]
    assert not player.respawn


@pytest.mark.parametrize(("suffix", "transport"), [("", "raw"), ("/compressed", "compressed")])
def test_stereo_topics_select_the_transport(suffix, transport):
    (node,) = describe_stereo(left_image=f"/a/image{suffix}", right_image=f"/b/image{suffix}")
    expected = NodeSettings(transport=transport, cameras=("left", "right"), stereo=True)
    assert NodeSettings(**node.parameters[0]) == expected
    assert dict(node.remappings) == {
        "left/image_raw": "/a/image",
        "left/camera_info": "/a/camera_info",
        "right/image_raw": "/b/image",
        "right/camera_info": "/b/camera_info",
    }


def test_stereo_topics_with_different_transports_are_rejected():
    with pytest.raises(InputError, match="left_image:=a/compressed and right_image:=b mix"):
        describe_stereo(left_image="a/compressed", right_image="b")


@pytest.mark.parametrize(
    ("pushed_namespace", "namespace", "logger_name"),
    [
        ("", "", "pipeline_node"),
        ("/auv", "", "auv.pipeline_node"),
        ("/auv", "front", "auv.front.pipeline_node"),
        ("/auv", "/front", "front.pipeline_node"),
    ],
)
def test_log_level_applies_under_a_pushed_namespace(pushed_namespace, namespace, logger_name):
    (node,) = describe_pipeline(
        ros_namespace=pushed_namespace, namespace=namespace, log_level="debug"
    )
    assert node.ros_arguments == ["--log-level", f"{logger_name}:=debug"]


def test_respawning_ends_after_consecutive_crashes_or_a_configuration_error():
    policy = launch.RespawnPolicy()
    for uptime in (1, 1, 1, 1, 3600, 1, 1, 1, 1):
        policy.check_exit(-9, uptime)
    with pytest.raises(RuntimeError, match="5 times in a row"):
        policy.check_exit(-9, 1)
    with pytest.raises(RuntimeError, match="cannot start"):
        launch.RespawnPolicy().check_exit(EXIT_CANNOT_START, 3600)
