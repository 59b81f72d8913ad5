"""Compatibility with training runs that version 0.2.0 stored.

Each run has two steps of 0.2.0's preset with a narrow network. The detector's learning rate was 0,
so that its weights compress.
"""

import tarfile

import numpy as np
import pytest
import torch

from helpers.synthetic import ROOT
from uw_recon_ros.backends.validation import wrap_module
from uw_recon_ros.models import NETWORKS
from uw_recon_training.checkpoints import Checkpoint
from uw_recon_training.cli import main

CHECKPOINT_PATHS = {
    "restorer": "restorer/last.safetensors",
    "detector": "detector/best.safetensors",
    "inpainter": "inpainter/best.safetensors",
}


@pytest.fixture(autouse=True)
def released_runs(tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests/data/runs-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)  # the checkpoints store relative paths


@pytest.mark.parametrize("name", NETWORKS)
def test_checkpoint_reproduces_its_recorded_output(tmp_path, name):
    network = Checkpoint.load(tmp_path / CHECKPOINT_PATHS[name]).build_network()
    recorded = np.load("outputs.npz")
    inputs = [recorded["picture"], recorded["hole"]][: 2 if name == "inpainter" else 1]
    np.testing.assert_allclose(wrap_module(network)(*inputs)[-1], recorded[name], atol=1e-4)


def test_run_resumes_with_its_optimizer_state(data_directory, tmp_path):
    (tmp_path / "pairs").symlink_to(data_directory / "pairs")
    released = Checkpoint.load(path := tmp_path / CHECKPOINT_PATHS["restorer"])
    released_weights = {key: value.clone() for key, value in released.groups["model"].items()}
    assert main(["train", "restorer/preset.yaml", "steps=3"]) == 0
    resumed = Checkpoint.load(path)
    assert resumed.metadata["step"] == resumed.groups["optimiser0"]["0.step"] == 3
    for name, tensors in released.groups.items():
        assert resumed.groups[name].keys() == tensors.keys()
    torch.testing.assert_close(resumed.groups["model"], released_weights, rtol=0, atol=0.01)
