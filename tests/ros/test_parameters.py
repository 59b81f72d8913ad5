"""The node's parameters, at startup and through its services."""

import tarfile
from dataclasses import fields

import cv2
import numpy as np
import pytest
import rclpy
from rcl_interfaces.msg import Parameter, ParameterValue
from rcl_interfaces.srv import DescribeParameters, SetParameters

from helpers.node_harness import make_camera_message, make_parameter_messages
from helpers.synthetic import ROOT, make_disc_mask, render_seabed
from uw_recon_ros import Source
from uw_recon_ros.ros.tools.node_client import make_header, make_image_message
from uw_recon_ros.settings import NodeSettings

SETTING_NAMES = [spec.name for spec in fields(NodeSettings)]
SET_PARAMETERS_SERVICE = "pipeline_node/set_parameters"
EDGE_CASE_VALUES = (
    *(None, True, -1, 2**63 - 1, 1e308, float("nan"), [b"\0"], [1, 2], [0.5], ["", "="]),
    *("", "~masks/hull.png", "/", "x" * 5000, "ø\n{}%s", "a=b=c", __file__),
)
# With this delay, a change that is applied after the response would miss the next frame.
SLOW_APPLY_PATCH = """
import time
from uw_recon_ros.ros.node import PipelineNode
original_apply = PipelineNode.apply_settings
PipelineNode.apply_settings = lambda *args: time.sleep(0.3) or original_apply(*args)
"""
# rclpy calls the newest callback first, so this one runs after the node's own has succeeded.
REJECTING_CALLBACK_PATCH = """
from rcl_interfaces.msg import SetParametersResult
from uw_recon_ros.ros.node import PipelineNode
original_declare = PipelineNode.declare_settings
def reject_zero(parameters):
    is_zero = any(p.name == "strength" and p.value == 0 for p in parameters)
    return SetParametersResult(successful=not is_zero, reason="another callback")
def declare_settings(self):
    self.add_on_set_parameters_callback(reject_zero)
    original_declare(self)
PipelineNode.declare_settings = declare_settings
"""
MASK_DELETION_PATCH = """
import os
from uw_recon_ros.ros.node import PipelineNode
original_validate = PipelineNode.validate_settings
def validate_settings(self, settings, previous):
    prepared = original_validate(self, settings, previous)
    if os.path.exists(settings.protect_mask):
        os.remove(settings.protect_mask)
    return prepared
PipelineNode.validate_settings = validate_settings
"""


def is_fish_masked(harness):
    header = harness.publish_fish_sequence("occlusion/mask")
    return harness.wait_for_image("occlusion/mask", header).any()


def is_restoration_enabled(harness):
    """Return whether the next frame is modified, which it is unless `strength` is 0."""
    restored = harness.wait_for_image("restored/image", harness.publish_frame(render_seabed()))
    return not np.array_equal(restored, render_seabed())


def test_every_parameter_has_a_description_and_constraints(harness):
    descriptors = harness.call_service(
        DescribeParameters, "pipeline_node/describe_parameters", names=SETTING_NAMES
    ).descriptors
    assert len(descriptors) == len(SETTING_NAMES)
    assert all(item.description and item.additional_constraints for item in descriptors)


def test_runtime_change_applies_from_the_next_frame(harness):
    assert harness.set_parameters(max_occlusion=1, occluders="none").successful
    assert not is_fish_masked(harness)
    assert harness.set_parameters(occluders=["fish"]).successful
    assert is_fish_masked(harness)


def test_first_frame_after_the_response_of_either_service_has_the_new_settings(start_node):
    harness = start_node(setup_code=SLOW_APPLY_PATCH).connect_topics("restored/image")
    for strength in (0, 1):
        assert harness.set_parameters(strength=strength).successful
        assert is_restoration_enabled(harness) == bool(strength)
    for strength in (0, 1):
        parameters = make_parameter_messages(strength=strength, jpeg_quality=0)
        response = harness.call_service(
            SetParameters, SET_PARAMETERS_SERVICE, parameters=parameters
        )
        assert [result.successful for result in response.results] == [True, False]
        assert is_restoration_enabled(harness) == bool(strength)


@pytest.mark.parametrize(
    ("invalid_values", "expected_reason"),
    [
        ({"max_occlusion": 1.5}, "max_occlusion must be a number from 0 to 1"),
        ({"jpeg_quality": "high"}, "jpeg_quality must be an integer"),
        ({"backend": "cuda"}, "cannot change backend to 'cuda': it can only be set at startup"),
        ({"protect_mask": "absent.png"}, "absent.png"),
    ],
)
def test_rejected_change_has_no_effect(harness, invalid_values, expected_reason):
    initial_values = harness.get_parameter_values(*SETTING_NAMES)
    result = harness.set_parameters(occluders="none", **invalid_values)
    assert not result.successful
    assert expected_reason in result.reason
    assert harness.get_parameter_values(*SETTING_NAMES) == initial_values
    assert is_fish_masked(harness)


def test_change_that_rclpy_rejects_after_validation_has_no_effect(start_node):
    harness = start_node(setup_code=REJECTING_CALLBACK_PATCH).connect_topics("restored/image")
    result = harness.set_parameters(strength=0)
    assert (result.successful, result.reason) == (False, "another callback")
    assert is_restoration_enabled(harness)
    assert harness.set_parameters(jpeg_quality=50).successful
    assert is_restoration_enabled(harness)


def test_protect_mask_that_is_deleted_after_validation_stays_in_use(start_node, tmp_path):
    cv2.imwrite(str(tmp_path / "at_startup.png"), np.zeros((8, 8), np.uint8))
    cv2.imwrite(str(tmp_path / "at_runtime.png"), np.full((8, 8), 255, np.uint8))
    harness = start_node(
        f"protect_mask:={tmp_path}/at_startup.png", setup_code=MASK_DELETION_PATCH
    ).connect_topics("restored/image", "occlusion/mask")
    assert is_fish_masked(harness)
    assert harness.set_parameters(protect_mask=f"{tmp_path}/at_runtime.png").successful
    assert not list(tmp_path.glob("at_*.png"))
    assert not is_fish_masked(harness)
    assert harness.set_parameters(strength=0).successful
    assert not is_restoration_enabled(harness)


def test_no_parameter_value_crashes_the_node(start_node):
    harness = start_node().connect_topics("restored/image", "occlusion/mask")
    parameters = [
        rclpy.Parameter(name, value=value).to_parameter_msg()
        for name in ["use_sim_time", "unknown", *SETTING_NAMES]
        for value in EDGE_CASE_VALUES
    ]
    response = harness.call_service(SetParameters, SET_PARAMETERS_SERVICE, parameters=parameters)
    assert len(response.results) == len(parameters)
    assert all(result.successful or result.reason for result in response.results)
    client = harness.node.create_client(SetParameters, SET_PARAMETERS_SERVICE)
    invalid_type_parameter = Parameter(name="jpeg_quality", value=ParameterValue(type=42))
    assert client.wait_for_service(60)
    client.call_async(SetParameters.Request(parameters=[invalid_type_parameter]))
    harness.wait_for_status("could not be handled")
    assert harness.wait_for_message("occlusion/mask", harness.publish_frame(render_seabed()))
    assert "Traceback" not in harness.log


def test_each_camera_has_its_own_protect_mask_at_startup_and_at_runtime(start_node, tmp_path):
    protect_masks = {}
    for camera, x in (("left", 100), ("right", 300)):
        protect_masks[camera] = make_disc_mask(render_seabed(), (x, 140), 30)
        cv2.imwrite(str(tmp_path / f"{camera}.png"), protect_masks[camera])
    harness = start_node(
        "cameras:=[left,right]",
        "occluders:=none",
        "mask_timeout:=0.9",
        "inpainted_always:=true",
        f"protect_masks:=[left={tmp_path}/left.png]",
        f"protect_mask:={tmp_path}/right.png",
    )
    external_mask = protect_masks["left"] | protect_masks["right"]
    mask_publishers, image_publishers = (
        {camera: harness.connect_publisher(f"{camera}/{topic}") for camera in protect_masks}
        for topic in ("external_mask", "image_raw")
    )

    def get_unfilled_mask(camera):
        stamp = harness.advance_stamp()
        mask_publishers[camera].publish(make_image_message(external_mask, stamp))
        image_publishers[camera].publish(make_camera_message(render_seabed(), stamp))
        source = harness.wait_for_image(f"{camera}/inpainted/source", make_header(stamp))
        return np.where(source == Source.NETWORK, 0, external_mask)

    for camera, publisher in image_publishers.items():
        harness.subscribe(topic := f"{camera}/inpainted/source")
        harness.warm_up(publisher, make_camera_message(render_seabed(), 1), topic)
        assert np.array_equal(get_unfilled_mask(camera), protect_masks[camera])
    assert "'lefty'" in harness.set_parameters(protect_masks=[f"lefty={tmp_path}/left.png"]).reason
    assert harness.set_parameters(protect_masks=[f"right={tmp_path}/left.png"]).successful
    assert np.array_equal(get_unfilled_mask("right"), protect_masks["left"])
    assert np.array_equal(get_unfilled_mask("left"), protect_masks["right"])


def test_node_starts_with_the_released_parameter_file_and_a_format_1_bundle(start_node, tmp_path):
    with tarfile.open(ROOT / "tests/data/format-1.tar.xz") as archive:
        archive.extractall(tmp_path / "models", filter="data")
    parameter_file = ROOT / "tests/data/pipeline-0.1.0.yaml"
    harness = start_node(f"--params-file={parameter_file}", f"models:={tmp_path}/models")
    # With an empty cache, the node first traces the three networks with torch.
    harness.connect_topics("restored/image", "occlusion/mask", timeout=300)
    restored = harness.wait_for_image("restored/image", harness.publish_frame(render_seabed()))
    assert restored.shape == render_seabed().shape
    assert "unknown parameter" not in harness.log
