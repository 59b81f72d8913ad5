"""Kills a process at random times while it rewrites a file in a loop, then reads the file."""

import hashlib
import multiprocessing
import random
import time

import pytest
import torch

from uw_recon_ros.backends.engine_cache import EngineCache
from uw_recon_ros.models import NETWORKS, Bundle, ModelSpec, write_bundle
from uw_recon_training.checkpoints import Checkpoint


def write_engine(directory, index):
    data = bytes([index % 256]) * 500_000
    EngineCache(directory).load_or_build(f"key{index}", lambda: data, bytes, lambda engine: None)


def read_engine(directory):
    for path in directory.glob("key*.engine"):
        engine = EngineCache(directory).load_or_build(path.stem, pytest.fail, bytes, len)
        assert len(engine) == 500_000


def write_models(directory, index):
    data = index.to_bytes(4, "big") * 100_000
    spec = ModelSpec({}, (32, 32), hashlib.sha256(data).hexdigest())
    write_bundle(directory, dict.fromkeys(NETWORKS, (spec, data)))


def read_models(directory):
    assert len({Bundle(directory).read_weights(name) for name in NETWORKS}) == 1


def write_checkpoint(directory, index):
    checkpoint = Checkpoint({"model": {"w": torch.tensor([index] * 20_000)}}, {"step": index})
    checkpoint.save(directory / "last")


def read_checkpoint(directory):
    checkpoint = Checkpoint.load(directory / "last")
    assert set(checkpoint.groups["model"]["w"].tolist()) == {checkpoint.metadata["step"]}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("write", "read"),
    [(write_engine, read_engine), (write_models, read_models), (write_checkpoint, read_checkpoint)],
)
def test_file_is_readable_after_the_writer_is_killed(tmp_path, write, read):
    context, rng = multiprocessing.get_context("fork"), random.Random(0)

    def write_in_loop(first_index, started):
        started.set()
        for index in range(first_index, first_index + 1000):
            write(tmp_path, index)

    write(tmp_path, 0)
    for attempt in range(1, 26):
        started = context.Event()
        writer = context.Process(target=write_in_loop, args=(1000 * attempt, started))
        writer.start()
        started.wait()
        time.sleep(rng.uniform(0, 0.02))
        writer.kill()
        writer.join()
        read(tmp_path)
