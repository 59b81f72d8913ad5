import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helpers.synthetic import render_seabed
from helpers.training_data import FISH, IMAGE, write_files
from uw_recon_ros import Pipeline
from uw_recon_ros.models import Bundle
from uw_recon_ros.networks import Detector
from uw_recon_training.checkpoints import Checkpoint
from uw_recon_training.cli import main
from uw_recon_training.data.loading import read_rgb
from uw_recon_training.data.transforms import resize_image
from uw_recon_training.tasks import detection
from uw_recon_training.tensors import to_batch

FAST_OVERRIDES = ["size=[64,64]", "batch=2", "warm_up=1", "minutes=0", "precision=fp32"]
OCCLUDER_AUGMENTATIONS = ("real_fish", "rendered_fish", "shoal", "rendered_seabed", "plume")
TRAINER_COMMAND = [sys.executable, "-m", "uw_recon_training"]


@pytest.fixture
def build_arguments(data_directory):
    def build_train_arguments(preset, output_directory, *overrides):
        dataset = data_directory / ("labeled" if preset == "detector" else "pairs")
        paths = f"data={dataset}", f"out={output_directory}"
        return ["train", preset, *paths, *FAST_OVERRIDES, *overrides]

    return build_train_arguments


def read_losses(run_directory, name):
    events = EventAccumulator(str(run_directory)).Reload().Scalars(f"loss/{name}")
    return [event.value for event in events]


@pytest.mark.parametrize(
    ("preset", "loss_name", "overrides"),
    [
        ("restorer", "l1", ["steps=40", "augment={}"]),
        ("restorer-paper", "total", ["steps=30", "lr=3e-4"]),
        ("inpainter-paper", "consistency", ["steps=30", "network.widths=[8,8,16,16]", "lr=3e-3"]),
        ("detector", "total", ["steps=30"]),
    ],
)
def test_preset_reduces_its_loss_and_exports(
    build_arguments, tmp_path, preset, loss_name, overrides
):
    assert main(build_arguments(preset, tmp_path / "run", *overrides)) == 0
    first_half, second_half = np.array_split(read_losses(tmp_path / "run", loss_name), 2)
    assert second_half.mean() < 0.97 * first_half.mean()
    assert EventAccumulator(str(tmp_path / "run")).Reload().Images("samples")
    assert main(["export", str(tmp_path / "run"), "--out", str(tmp_path / "models")]) == 0
    pipeline = Pipeline(models=tmp_path / "models")
    result = pipeline.process(render_seabed()[:97, :131], mask=np.eye(97, 131))
    assert result.inpainted.shape == (97, 131, 3)


def test_last_checkpoint_is_best_if_the_validation_set_has_no_labels(tmp_path):
    files = {f"images/{part}/a.png": IMAGE for part in ("train", "val")}
    files |= {"masks/train/a.png": FISH, "masks/val/a.png": np.zeros_like(FISH)}
    paths = f"data={write_files(tmp_path / 'data', files)}", f"out={tmp_path}"
    overrides = "init=default", "steps=3", "validate_every=1"
    assert main(["train", "detector", *paths, *FAST_OVERRIDES, *overrides]) == 0
    assert Checkpoint.load(tmp_path / "best.safetensors").metadata["step"] == 3


def test_detector_trains_from_random_weights(build_arguments, tmp_path, monkeypatch):
    monkeypatch.delattr(detection, "load_imagenet_weights")
    assert main(build_arguments("detector", tmp_path, "init=random", "steps=2", "lr=1e-3")) == 0
    torch.manual_seed(0)
    trained = Checkpoint.load(tmp_path / "last.safetensors").groups["model"]
    update = trained["network.conv_stem.weight"] - Detector().conv_stem.weight
    assert 0 < update.abs().max() < 0.01


def test_killed_run_resumes_bit_exactly(build_arguments, tmp_path):
    def build_command(run_name):
        arguments = build_arguments("restorer", tmp_path / run_name, "steps=60", "save_every=5")
        return [*TRAINER_COMMAND, *arguments]

    def load_checkpoint(run_name):
        return Checkpoint.load(tmp_path / run_name / "last.safetensors")

    with subprocess.Popen(build_command("killed")) as process:
        while not (tmp_path / "killed/last.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert load_checkpoint("killed").metadata["step"] < 60
    for run_name in ("killed", "uninterrupted"):
        subprocess.run(build_command(run_name), check=True)
    actual, expected = (dict(load_checkpoint(x).groups) for x in ("killed", "uninterrupted"))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_worker_count_does_not_change_the_losses(build_arguments, tmp_path):
    assert main(build_arguments("restorer", tmp_path / "serial", "steps=3")) == 0
    # Use a new process: this one may have DDS threads, which make forking unsafe.
    arguments = build_arguments("restorer", tmp_path / "parallel", "steps=3", "workers=2")
    subprocess.run([*TRAINER_COMMAND, *arguments], check=True)
    expected = read_losses(tmp_path / "serial", "total")
    assert read_losses(tmp_path / "parallel", "total") == pytest.approx(expected)


def test_two_processes_train_one_network_within_a_time_budget(build_arguments, tmp_path):
    with socket.socket() as port_probe:
        port_probe.bind(("127.0.0.1", 0))
        port = port_probe.getsockname()[1]
    torchrun = [
        "torchrun",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    arguments = build_arguments("restorer", tmp_path / "run", "minutes=0.03")
    subprocess.run([*torchrun, "-m", "uw_recon_training", *arguments], check=True, timeout=300)
    assert len(list((tmp_path / "run").glob("events*"))) == 1
    assert Checkpoint.load(tmp_path / "run/best.safetensors").metadata["seconds"] >= 1.8


def test_fine_tuning_starts_from_a_bundle_and_rejects_a_changed_config_on_resume(
    build_arguments, tmp_path, capsys
):
    arguments = build_arguments("inpainter", tmp_path, "init=default", "steps=1", "lr=1e-9")
    assert main(arguments) == 0
    tuned = Checkpoint.load(tmp_path / "best.safetensors").build_network()
    assert torch.allclose(
        tuned.fine.head.weight, Bundle().load_network("inpainter").fine.head.weight
    )
    assert main([*arguments, "seed=1"]) == 2
    assert "seed is 1, but the checkpoint has 0" in capsys.readouterr().err


def test_training_on_negatives_suppresses_their_detections(
    build_arguments, data_directory, tmp_path
):
    negatives = data_directory / "labeled/images"  # `clear=` declares their fish to be background
    overrides = ["init=default", "size=[384,256]", "steps=20", "lr=1e-3", "averaging=0"]
    overrides += [f"clear={negatives}", "augment.clear=1"]
    overrides += [f"augment.{name}=0" for name in OCCLUDER_AUGMENTATIONS]
    assert main(build_arguments("detector", tmp_path, *overrides)) == 0
    batch = to_batch([resize_image(read_rgb(negatives / "0.png"), (384, 256))])
    tuned = Checkpoint.load(tmp_path / "last.safetensors").build_network()
    initial_count, tuned_count = (
        (network(batch)[0][:, 0] > 0).sum()
        for network in (Bundle().load_network("detector"), tuned)
    )
    assert tuned_count < initial_count / 2


def test_checkpoint_has_the_stored_group_and_metadata_names(build_arguments, tmp_path):
    assert main(build_arguments("restorer", tmp_path, "steps=1")) == 0
    checkpoint = Checkpoint.load(tmp_path / "last.safetensors")
    assert checkpoint.groups.keys() == {"average", "model", "optimiser0", "optimiser1"}
    assert checkpoint.metadata.keys() == {"format", "config", "step", "seconds", "best", "scaler"}


def test_hugging_face_telemetry_is_disabled(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    program = "import uw_recon_training.pretrained, huggingface_hub.constants as constants"
    program += "; print(constants.HF_HUB_DISABLE_TELEMETRY)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "True"
