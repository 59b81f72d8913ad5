"""A few training steps of each preset, in the GPU's mixed precision."""

import pytest
import torch

from helpers.synthetic import ROOT
from helpers.training_data import write_datasets

pytestmark = pytest.mark.gpu
PRESETS = sorted(path.stem for path in ROOT.glob("training/uw_recon_training/presets/*.yaml"))
STEP_COUNT = 4


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return write_datasets(tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_trains_on_the_gpu(preset, data_directory, tmp_path):
    for package in ("accelerate", "huggingface_hub", "omegaconf", "tensorboard"):
        pytest.importorskip(package)
    from huggingface_hub.errors import LocalEntryNotFoundError

    from uw_recon_training.config import load_config
    from uw_recon_training.trainer import BEST_CHECKPOINT, Trainer

    data = data_directory / ("labeled" if preset == "detector" else "pairs")
    overrides = [f"data={data}", f"out={tmp_path}", f"steps={STEP_COUNT}", "batch=2", "warm_up=1"]
    overrides += ["init=default"] * (preset == "detector")
    try:
        trainer = Trainer(load_config(preset, overrides))
    except LocalEntryNotFoundError:
        pytest.skip(f"the pretrained weights of {preset} cannot be downloaded")
    parameters = list(trainer.objective.network.parameters())
    initial = [parameter.detach().clone() for parameter in parameters]
    trainer.run()
    assert trainer.step == STEP_COUNT
    assert all(parameter.is_cuda and parameter.isfinite().all() for parameter in parameters)
    assert not all(map(torch.equal, parameters, initial))
    assert (tmp_path / BEST_CHECKPOINT).exists()
