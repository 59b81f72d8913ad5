import json
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save

from helpers.synthetic import ROOT
from uw_recon_ros import InputError
from uw_recon_ros.backends.engine_cache import EngineCache
from uw_recon_ros.backends.openvino_backend import CpuBackend, OpenVinoEngine
from uw_recon_ros.backends.openvino_graph import load_model, ov
from uw_recon_ros.backends.validation import (
    compute_output_error,
    compute_reference_outputs,
    make_example_inputs,
    wrap_module,
)
from uw_recon_ros.models import DEFAULT_BUNDLE, NETWORKS, Bundle, write_bundle
from uw_recon_ros.models.bundle import READABLE_FORMATS
from uw_recon_training.checkpoints import Checkpoint


@pytest.fixture
def bundle_directory(tmp_path):
    return shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")


def edit_manifest(bundle_directory, mutate):
    manifest = json.loads((DEFAULT_BUNDLE / "manifest.json").read_text())
    mutate(manifest)
    (bundle_directory / "manifest.json").write_text(json.dumps(manifest))


def test_default_bundle_is_under_30_mb():
    assert sum(path.stat().st_size for path in DEFAULT_BUNDLE.iterdir()) < 30e6


def extract_sample(version, directory):
    with tarfile.open(ROOT / f"tests/data/format-{version}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.mark.parametrize("version", READABLE_FORMATS)
def test_each_bundle_format_reproduces_its_recorded_outputs(tmp_path, version):
    bundle, recorded = Bundle(extract_sample(version, tmp_path)), np.load(tmp_path / "outputs.npz")
    cpu_engines = CpuBackend(bundle, EngineCache(tmp_path / "cache")).to_full_precision().engines
    for name in NETWORKS:
        inputs = [recorded["picture"], recorded["hole"]][: 2 if name == "inpainter" else 1]
        for engine in (wrap_module(bundle.load_network(name)), cpu_engines[name]):
            assert np.allclose(engine(*inputs)[-1], recorded[name], atol=1e-4)


def test_format_1_checkpoint_reproduces_its_recorded_output(tmp_path):
    network = Checkpoint.load(
        extract_sample(1, tmp_path) / "checkpoint.safetensors"
    ).build_network()
    recorded = np.load(tmp_path / "outputs.npz")
    assert np.allclose(
        wrap_module(network)(recorded["picture"])[-1], recorded["restorer"], atol=1e-4
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_default_graph_matches_the_current_network_code(name):
    """If this fails, run: uw-recon-train export --out uw_recon_ros/models/default"""
    bundle = Bundle()
    inputs, model = make_example_inputs(name, bundle.specs[name]), load_model(bundle, name)
    engine = OpenVinoEngine(ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}))
    expected = compute_reference_outputs(bundle, name, inputs)
    assert compute_output_error(name, engine(*inputs.values()), expected) < 1e-4


def test_without_torch_the_default_bundle_runs_and_format_1_is_rejected(tmp_path):
    def run_process(*options):
        program = "import sys; sys.modules['torch'] = None; from uw_recon_ros.cli.main import main"
        command = [sys.executable, "-c", f"{program}; sys.exit(main())", "process", *options]
        command += [ROOT / "docs/demo.jpg", tmp_path / "out.png"]
        command += ["--engine-cache", tmp_path / "cold"]
        return subprocess.run(command, capture_output=True, text=True)

    rejected = run_process("--models", extract_sample(1, tmp_path / "old"))
    assert rejected.returncode == 2
    assert "requires torch" in rejected.stderr.splitlines()[-1]
    assert "Traceback" not in rejected.stderr
    assert run_process().returncode == 0
    assert (tmp_path / "out.png").exists()


def test_graph_is_retraced_after_a_manifest_edit(bundle_directory):
    edit_manifest(
        bundle_directory, lambda manifest: manifest["networks"]["restorer"].update(size=[64, 32])
    )
    assert list(load_model(Bundle(bundle_directory), "restorer").input().shape) == [1, 3, 32, 64]


@pytest.mark.parametrize("graph", [b"junk", save({"xml": np.zeros(1, np.uint8)})])
def test_invalid_graph_error_names_the_network_and_the_bundle(tmp_path, graph):
    default_bundle = Bundle()
    networks = {
        name: (default_bundle.specs[name], default_bundle.read_weights(name)) for name in NETWORKS
    }
    write_bundle(tmp_path, networks, dict.fromkeys(NETWORKS, graph))
    with pytest.raises(InputError, match=f"restorer's graph in {tmp_path}"):
        load_model(Bundle(tmp_path), "restorer")


@pytest.mark.parametrize("pattern", ["manifest.json", "detector-*", "graph-detector-*"])
@pytest.mark.parametrize("content", [None, b"", b"\x80\x04pickle"])
def test_error_names_the_missing_or_corrupt_file(bundle_directory, pattern, content):
    (path,) = bundle_directory.glob(pattern)
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(InputError, match=path.name):
        Bundle(bundle_directory)


def test_newer_format_error_names_the_version(bundle_directory):
    edit_manifest(bundle_directory, lambda manifest: manifest.update(format=3))
    with pytest.raises(InputError, match="format 3"):
        Bundle(bundle_directory)


def test_paths_outside_the_bundle_are_rejected(bundle_directory, tmp_path):
    (path,) = bundle_directory.glob("restorer-*")
    path.symlink_to(path.rename(tmp_path / "elsewhere"))
    with pytest.raises(InputError, match="outside"):
        Bundle(bundle_directory)
    edit_manifest(
        bundle_directory,
        lambda manifest: manifest["networks"]["restorer"].update(sha256="../elsewhere"),
    )
    with pytest.raises(InputError, match="sha256"):
        Bundle(bundle_directory)


def test_oversized_weights_are_rejected_before_reading(bundle_directory):
    with next(bundle_directory.glob("restorer-*")).open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(InputError, match="limit of 512 MiB"):
        Bundle(bundle_directory)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def fuzz_directory(tmp_path_factory):
    return shutil.copytree(DEFAULT_BUNDLE, tmp_path_factory.mktemp("fuzz") / "bundle")


@given(st.sampled_from(["settings", "size", "sha256", "scores", "widths", "output"]), json_values)
def test_fuzzed_manifest_loads_or_the_error_names_the_bundle(fuzz_directory, key, value):
    def set_value(manifest):
        entry = manifest["networks"]["restorer"]
        (entry if key in entry else entry["settings"])[key] = value

    edit_manifest(fuzz_directory, set_value)
    try:
        assert isinstance(Bundle(fuzz_directory).load_network("restorer"), torch.nn.Module)
    except InputError as error:
        assert str(fuzz_directory) in str(error)
