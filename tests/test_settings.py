from dataclasses import fields

import pytest
import yaml

from helpers.synthetic import ROOT
from uw_recon_ros import InputError, Settings
from uw_recon_ros.settings import NodeSettings, format_settings_table


def test_values_are_converted_to_the_settings_types():
    settings = Settings(max_occlusion=1, occluders="fish, snow", models=ROOT)
    assert (settings.max_occlusion, settings.occluders) == (1.0, ("fish", "snow"))
    assert Settings(occluders=["none"]).occluders == ()


@pytest.mark.parametrize(
    ("name", "value", "expected_text"),
    [
        ("max_occlusion", 2, "from 0 to 1"),
        ("max_occlusion", float("nan"), "from 0 to 1"),
        ("max_occlusion", True, "a number"),
        ("backend", "gpu", "tensorrt"),
        ("occluders", ["whale"], "fish"),
        ("bit_depth", 11, "12"),
    ],
)
def test_invalid_value_error_lists_the_valid_values(name, value, expected_text):
    with pytest.raises(InputError, match=f"{name} must be .*{expected_text}"):
        Settings(**{name: value})


def test_manual_and_parameter_file_list_every_setting():
    assert format_settings_table() in (ROOT / "docs/interface.md").read_text()
    values = yaml.safe_load((ROOT / "config/pipeline.yaml").read_text())["/**"]["ros__parameters"]
    assert NodeSettings(**values) == NodeSettings()
    assert values.keys() == {spec.name for spec in fields(NodeSettings)}
