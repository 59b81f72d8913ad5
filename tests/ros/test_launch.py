"""The launch files, through `ros2 launch`."""

import subprocess
import sys
from pathlib import Path

import cv2
import psutil
import pytest
from ament_index_python import get_package_prefix

from helpers.node_harness import LAUNCH_COMMAND, make_camera_message, requires_launch
from helpers.synthetic import render_seabed
from uw_recon_ros.messages.outputs import COMPRESSED_IMAGE
from uw_recon_ros.ros.tools.node_client import make_header

STEREO_LAUNCH_COMMAND = [*LAUNCH_COMMAND[:-1], "stereo.launch.py"]
PARENT_LAUNCH_FILE = """<launch><group>
  <push_ros_namespace namespace="$(var namespace)/auv"/>
  <set_remap from="restored/image" to="front/restored/image"/>
  <include file="$(find-pkg-share uw_recon_ros)/launch/pipeline.launch.py">
    <arg name="namespace" value=""/>
  </include>
</group></launch>"""


def assert_node_respawns(harness, output_topic):
    (node_process,) = psutil.Process(harness.process.pid).children()
    node_process.kill()
    harness.warm_up(harness.image_publisher, make_camera_message(render_seabed(), 7), output_topic)
    assert psutil.Process(harness.process.pid).children() != [node_process]


@requires_launch
def test_default_launch_delivers_1080p_and_respawns_a_killed_node(start_node):
    harness = start_node(launch_command=LAUNCH_COMMAND).connect_topics("restored/image")
    header = harness.publish_frame(cv2.resize(render_seabed(), (1920, 1080)))
    assert harness.wait_for_message("restored/image", header).width == 1920
    assert_node_respawns(harness, "restored/image")


@requires_launch
def test_arguments_override_the_parameter_file(start_node, tmp_path):
    path = tmp_path / "my dive.yaml"
    path.write_text("/**:\n  ros__parameters: {occluders: [fish], inpainted_always: true}\n")
    arguments = "image:=front/image", "backend:=cpu", f"params_file:={path}", "occluders:=none"
    harness = start_node(*arguments, "max_occlusion:=1", launch_command=LAUNCH_COMMAND)
    harness.connect_topics("inpainted/source", image_topic="front/image")
    header = harness.publish_fish_sequence("inpainted/source")
    assert not harness.wait_for_image("inpainted/source", header).any()


@requires_launch
@pytest.mark.parametrize("argument_name", ["models", "bag", "params_file"])
def test_missing_file_aborts_the_launch(start_node, argument_name):
    harness = start_node(f"{argument_name}:=/absent", launch_command=LAUNCH_COMMAND)
    assert harness.process.wait(60)
    assert "/absent" in harness.log


@requires_launch
@pytest.mark.parametrize(
    ("argument", "expected_error"),
    [
        ("max_occlusion:=[", "max_occlusion must be"),
        ("cameras:=front camera", "cameras must be"),
        ("log_level:=loud", "loud"),
        ("image:=/2nd/image", "2nd"),
        (f"params_file:={__file__}", "test_launch.py"),
    ],
)
def test_invalid_argument_aborts_the_launch_without_a_respawn(start_node, argument, expected_error):
    harness = start_node(argument, launch_command=LAUNCH_COMMAND)
    assert harness.process.wait(60)
    assert expected_error in harness.log
    assert harness.log.count("process started") <= 1
    assert "Traceback" not in harness.log


@requires_launch
def test_node_that_crashes_at_startup_is_not_respawned_indefinitely(start_node):
    harness = start_node(launch_command=["env", "RMW_IMPLEMENTATION=absent", *LAUNCH_COMMAND])
    assert harness.process.wait(120)
    assert "absent" in harness.log


@requires_launch
def test_respawned_node_keeps_the_namespace_and_remappings_of_its_group(start_node, tmp_path):
    path = tmp_path / "vehicle.launch.xml"
    path.write_text(PARENT_LAUNCH_FILE)
    harness = start_node(launch_command=["ros2", "launch", str(path)])
    harness.connect_topics("auv/front/restored/image", image_topic="auv/image_raw")
    assert_node_respawns(harness, "auv/front/restored/image")


@requires_launch
def test_stereo_launch_subscribes_to_compressed_topics(start_node):
    arguments = [f"{camera}_image:={camera}/image/compressed" for camera in ("left", "right")]
    harness = start_node(*arguments, launch_command=STEREO_LAUNCH_COMMAND)
    publisher = harness.connect_publisher("right/image/compressed", COMPRESSED_IMAGE)
    assert publisher.get_subscription_count() == 1


@requires_launch
def test_stereo_launch_processes_both_cameras(start_node):
    harness = start_node(launch_command=STEREO_LAUNCH_COMMAND)
    publishers = [harness.connect_publisher(f"{camera}/image_raw") for camera in ("left", "right")]
    harness.subscribe("right/restored/image")

    def publish_and_get_outputs():
        for publisher in publishers:
            publisher.publish(make_camera_message(render_seabed(), 3))
        return harness.received["right/restored/image"]

    outputs = harness.wait_until(publish_and_get_outputs, "right/restored/image")
    assert outputs[0].header == make_header(3)


def test_installed_node_runs_in_its_venv_from_any_python(start_node):
    """`ros2 launch` uses the system's Python, whose NumPy and cv_bridge may be incompatible."""
    program = "import sys, uw_recon_ros.ros.main, uw_recon_ros.settings; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "cv2", "torch"} & set(modules)
    script_path = Path(get_package_prefix("uw_recon_ros"), "lib/uw_recon_ros/pipeline_node")
    assert script_path.read_text().startswith(f"#!{sys.prefix}/bin/python")
    harness = start_node(setup_code="import sys; sys.modules['cv_bridge'] = None")
    harness.connect_topics("restored/image")
    assert harness.wait_for_message("restored/image", harness.publish_frame(render_seabed()))
