"""Presets and `key=value` overrides."""

from pathlib import Path

import pytest

from uw_recon_ros import InputError
from uw_recon_training.config import PATH_FIELDS, load_config

REQUIRED_OVERRIDES = ["data=x", "out=x"]
PRESET = "task: restorer\nsize: [64, 64]\nloss: {l1: 1}\n"


@pytest.mark.parametrize(
    "text", ["2024_05_02", "007", "1e3", "1.10", "12:30", "no", "a: b", "a #1", "${x}", "a=b,c"]
)
def test_path_is_not_parsed(text):
    keys = ("data", *PATH_FIELDS)
    config = load_config("restorer", [f"{key}={text}" for key in keys])
    assert {getattr(config, key) for key in keys} == {text}


def test_paths_in_a_preset_and_in_a_list_are_not_parsed(tmp_path):
    (tmp_path / "site.yaml").write_text(f"{PRESET}data: [2024_05_01, 007]\nout: 2024_05_02\n")
    config = load_config(str(tmp_path / "site.yaml"))
    assert (config.data_paths, config.out) == (["2024_05_01", "007"], "2024_05_02")
    config = load_config("restorer", ["data=[1_0,~/a]", "out=x"])
    assert config.data_paths == ["1_0", str(Path.home() / "a")]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"augment:\n\tcrop: 0.5\n", "line 5"),
        (b"betas: [0.9, 0.99\nlr: 1\n", "line 4"),
        (b"lr: fast\n", "line 4.*fast"),
        (b"stepz: 1\n", "line 4.*stepz"),
        (b"task: detector\n", "line 4: task is set twice"),
        ("# café\n".encode("cp1252"), "is not UTF-8"),
    ],
)
def test_preset_error_names_the_file_and_the_cause(tmp_path, content, expected_message):
    (tmp_path / "site.yaml").write_bytes(PRESET.encode() + content)
    with pytest.raises(InputError, match=rf"site\.yaml.*{expected_message}"):
        load_config(str(tmp_path / "site.yaml"), REQUIRED_OVERRIDES)


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("stepz=1", "stepz"),
        ("lr=fast", "fast"),
        ("size=[50,50]", "32"),
        ("size=[64,", r"size=\[64,"),
        ("steps", "expected key=value"),
        ("out=", "out is not set"),
        ("loss={}", "expected a term"),
    ],
)
def test_invalid_override_is_reported(override, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_config("restorer", [*REQUIRED_OVERRIDES, override])


def test_mapping_override_is_merged_unless_it_is_empty():
    def load_augmentations(*overrides):
        return load_config("restorer", [*REQUIRED_OVERRIDES, *overrides]).augment

    assert load_augmentations("augment={crop: 0}") == load_augmentations() | {"crop": 0}
    assert load_augmentations("augment={}") == {}
    assert load_augmentations("augment={}", "augment.crop=1e-1") == {"crop": 0.1}
