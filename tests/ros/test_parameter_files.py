"""Parameter files: sections that do not apply to the node, and empty lists."""

import uuid
from dataclasses import fields

import pytest
import rclpy
import yaml
from diagnostic_msgs.msg import DiagnosticStatus

from helpers.synthetic import ROOT
from uw_recon_ros.ros.parameter_files import describe_unmatched_files
from uw_recon_ros.settings import NodeSettings

SETTING_NAMES = [spec.name for spec in fields(NodeSettings)]
SECTION = "{ros__parameters: {strength: 0.5}}"


def describe_file(path, node_name):
    return describe_unmatched_files(["--params-file", str(path)], node_name, SETTING_NAMES)


@pytest.mark.parametrize(
    "template",
    [
        "/**: SECTION",
        "\ufeff/**:\tSECTION\t# a byte order mark, tabs and CRLF\r\n",
        "pipeline_node: SECTION",
        "/pipeline_node: SECTION",
        "/*: SECTION",
        "/*/*: SECTION",
        "/**/pipeline_node: SECTION",
        "/*/pipeline_node: SECTION",
        "/ROV/pipeline_node: SECTION",
        "ROV: {pipeline_node: SECTION}",
        "/ROV/**: SECTION",
        "/ROV/pipeline: SECTION",
        "/other/pipeline_node: SECTION\n/ROV/pipeline_node: SECTION",
        "/**: {ros__parameters: {use_sim_time: false}}\npipeline_node: SECTION",
    ],
)
def test_warning_is_given_exactly_if_rcl_ignores_the_settings(tmp_path, template):
    namespace, path = f"rov_{uuid.uuid4().hex[:8]}", tmp_path / "site.yaml"
    path.write_text(template.replace("SECTION", SECTION).replace("ROV", namespace), "utf-8")
    rclpy.init(
        args=["--ros-args", "--params-file", str(path)], context=(context := rclpy.Context())
    )
    node = rclpy.create_node("pipeline_node", namespace=namespace, context=context)
    is_applied = node.declare_parameter("strength", 1.0).value == 0.5
    node.destroy_node()
    context.shutdown()
    assert len(describe_file(path, f"/{namespace}/pipeline_node")) == (not is_applied)


def test_wildcard_section_does_not_hide_a_section_without_the_namespace(tmp_path):
    (path := tmp_path / "site.yaml").write_text(f"/**: {SECTION}\npipeline_node: {SECTION}")
    assert describe_file(path, "/pipeline_node") == []
    (warning,) = describe_file(path, "/rov/pipeline_node")
    assert "its section /pipeline_node does not apply to the node /rov/pipeline_node" in warning


def test_unmatched_file_is_reported_and_empty_lists_are_applied(start_node, tmp_path):
    (tmp_path / "site.yaml").write_text(f"pipeline_node: {SECTION}")
    (tmp_path / "lists.yaml").write_text(
        "/**: {ros__parameters: {occluders: [], cameras: [], protect_masks: []}}"
    )
    harness = start_node(*(f"--params-file={tmp_path}/{name}.yaml" for name in ("site", "lists")))
    status = harness.wait_for_status("site.yaml", "parameters")
    assert status.level == DiagnosticStatus.WARN
    assert status.message in harness.log
    assert "lists.yaml" not in status.message
    (occluders,) = harness.get_parameter_values("occluders")
    assert occluders.string_array_value == ["none"]
    assert harness.set_parameters(occluders=["fish"]).successful
    assert harness.set_parameters(occluders=[]).successful


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_every_value_of_a_released_file_is_applied(start_node, version):
    path = ROOT / f"tests/data/pipeline-{version}.yaml"
    expected = yaml.safe_load(path.read_text())["/**"]["ros__parameters"]
    harness = start_node(f"--params-file={path}")
    values = harness.get_parameter_values(*expected)
    assert list(map(rclpy.parameter.parameter_value_to_python, values)) == list(expected.values())
    harness.wait_until(harness.get_diagnostic_values, "diagnostics")
    assert "parameter" not in harness.log
