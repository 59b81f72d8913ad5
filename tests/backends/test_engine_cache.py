import dataclasses
import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from helpers.synthetic import render_seabed
from uw_recon_ros import EngineError, InputError, Pipeline, Settings
from uw_recon_ros.backends import BackendManager, cuda_backend
from uw_recon_ros.backends.engine_cache import EngineCache, compute_engine_key
from uw_recon_ros.backends.openvino_graph import load_model, ov
from uw_recon_ros.backends.validation import check_engine
from uw_recon_ros.models import DEFAULT_BUNDLE, Bundle


class CountingBuilder:
    def __init__(self, directory):
        self.cache, self.count = EngineCache(directory), 0

    def get_engine(self, validate=lambda engine: None):
        return self.cache.load_or_build("key", self.build_engine, bytes.decode, validate)

    def build_engine(self):
        self.count += 1
        return b"engine"


@pytest.mark.parametrize("content", [b"", b"junk" * 99])
def test_engine_is_built_once_and_rebuilt_when_corrupt(tmp_path, content):
    builder = CountingBuilder(tmp_path)
    assert (builder.get_engine(), builder.get_engine(), builder.count) == ("engine", "engine", 1)
    (tmp_path / "key.engine").write_bytes(content)
    assert (builder.get_engine(), builder.get_engine(), builder.count) == ("engine", "engine", 2)


def test_key_depends_on_weights_size_precision_device_and_versions():
    spec = Bundle().specs["restorer"]
    defaults = {"spec": spec, "size": (256, 256), "precision": 16, "device": "Orin", "versions": 10}
    changes = [{}, {"size": (256, 128)}, {"precision": 32}, {"device": "H100"}, {"versions": 11}]
    changes.append({"spec": dataclasses.replace(spec, sha256="0" * 64)})
    keys = {compute_engine_key("restorer", **defaults | change) for change in changes}
    assert len(keys) == len(changes)


def test_unwritable_cache_logs_a_warning_and_returns_the_engine(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert CountingBuilder(tmp_path / "file" / "cache").get_engine() == "engine"
    assert "cannot be written" in caplog.text


def test_concurrent_writers_leave_one_valid_file(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: CountingBuilder(tmp_path).get_engine(), range(32))) == {
            "engine"
        }
    assert [path.name for path in tmp_path.iterdir()] == ["key.engine"]


def test_engine_that_fails_validation_is_neither_returned_nor_cached(tmp_path):
    def validate_engine(_):
        check_engine(Bundle(), "inpainter", lambda image, hole: [image * np.nan])

    with pytest.raises(EngineError, match="differs from torch"):
        CountingBuilder(tmp_path).get_engine(validate_engine)
    assert not list(tmp_path.iterdir())


def test_cached_engine_that_fails_validation_is_rebuilt(engines, tmp_path, caplog):
    """The file has a valid checksum and loads, but holds other weights."""
    directory = shutil.copytree(engines.cache.directory, tmp_path / "cache")
    model = load_model(engines.bundle, "restorer")
    for result in model.get_results():
        output = result.input_value(0)
        result.input(0).replace_source_output(ov.opset13.add(output, output).output(0))
    data = ov.Core().compile_model(model, "CPU").export_model().getvalue()
    for path in directory.glob("restorer-*"):
        path.write_bytes(hashlib.sha256(data).digest() + data)
    restored = Pipeline(backend="cpu", engine_cache=directory).restore(render_seabed())
    assert "differs from torch" in caplog.text
    assert np.array_equal(restored, Pipeline(engines=engines).restore(render_seabed()))


def test_each_orin_module_has_its_own_engine_key(monkeypatch, tmp_path):
    modules = [(16, 64, "p3701-0005"), (8, 16, "p3767-0000"), (8, 8, "p3767-0001")]
    modules += [(8, 8, "p3767-0003"), (4, 4, "p3767-0004")]
    modules += [(16, 64, ""), (8, 16, ""), (8, 8, ""), (4, 8, "")]  # a container hides the tree
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    spec, keys = Bundle().specs["restorer"], set()
    for multiprocessor_count, memory_gib, part_number in modules:
        properties = SimpleNamespace(name="Orin", major=8, minor=7, total_memory=memory_gib << 30)
        properties.multi_processor_count = multiprocessor_count
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, x=properties: x)
        monkeypatch.setattr(cuda_backend, "DEVICE_TREE", tmp_path / f"compatible{part_number}")
        if part_number:
            cuda_backend.DEVICE_TREE.write_text(f"nvidia,{part_number}\0nvidia,tegra234\0")
        keys.add(
            compute_engine_key(
                "restorer", spec, spec.size, device=cuda_backend.get_device_identity()
            )
        )
    assert len(keys) == len(modules)


def test_truncated_openvino_engine_is_rebuilt(engines, tmp_path):
    directory = shutil.copytree(engines.cache.directory, tmp_path / "cache")
    for path in directory.glob("restorer-*"):
        path.write_bytes(path.read_bytes()[:-99])
    rebuilt = Pipeline(backend="cpu", engine_cache=directory).restore(render_seabed())
    assert np.array_equal(rebuilt, Pipeline(engines=engines).restore(render_seabed()))


def test_tilde_expands_to_the_home_directory(engines, tmp_path, monkeypatch):
    (tmp_path / "models").symlink_to(DEFAULT_BUNDLE)
    (tmp_path / "cache").symlink_to(engines.cache.directory)
    monkeypatch.setenv("HOME", str(tmp_path))
    manager = BackendManager(Settings(backend="cpu", models="~/models", engine_cache="~/cache"))
    assert manager.bundle.directory == tmp_path / "models"
    assert manager.cache.directory == tmp_path / "cache"


@pytest.mark.parametrize("setting", ["models", "engine_cache"])
@pytest.mark.parametrize("path", ["~nobody-here/a", "a\0b"])
def test_invalid_path_error_names_the_setting(setting, path):
    with pytest.raises(InputError, match=setting):
        BackendManager(Settings(**{setting: path}))
