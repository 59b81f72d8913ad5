"""The subcommands and argument validation of `uw-recon`."""

import pytest


def test_doctor_reports_each_failure_and_its_fix(run_cli, tmp_path):
    output = run_cli("doctor", "--models", tmp_path, "--engine-cache", tmp_path, status=1)
    assert "manifest.json is missing" in output
    assert "-> uw-recon build-engines" in output
    assert all(subject in output for subject in ("ROS 2", "GPU", "TensorRT", "shared memory"))


def test_build_engines_prints_the_cache_directory(run_cli, engines):
    assert str(engines.cache.directory) in run_cli("build-engines", "--backend", "cpu")


def test_invalid_setting_or_path_is_reported(run_cli, tmp_path):
    assert "does not exist" in run_cli("process", tmp_path / "a.png", tmp_path / "b.png", status=2)
    assert "from 0 to 1" in run_cli("process", "a", "b", "--max-occlusion", "3", status=2)


@pytest.mark.parametrize("value", ["0", "nan", "fast"])
def test_invalid_number_is_reported_with_the_expected_range(run_cli, capsys, value):
    with pytest.raises(SystemExit, match="2"):
        run_cli("process", "a", "b", "--fps", value)
    assert f"--fps: invalid value '{value}'; expected a number above 0" in capsys.readouterr().err
