"""A model bundle: a directory with a manifest, and each network's fp16 weights and graph.

Loading a bundle executes no code from it. Format 1 has no graphs, so the CPU backend traces them
with torch.
"""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..utils.filesystem import expand_user_path, write_atomic

if TYPE_CHECKING:
    from torch import nn

FORMAT_VERSION = 2
READABLE_FORMATS = (1, 2)
NETWORKS = ("restorer", "detector", "inpainter")
CLASSES = ("fish", "bubbles", "diver")  # the detector's output channels
DEFAULT_BUNDLE = Path(__file__).parent / "default"
MANIFEST_NAME = "manifest.json"
MAX_MANIFEST_BYTES = 1 << 20
MAX_WEIGHTS_BYTES = 1 << 29
MAX_INPUT_SIDE = 2048


@dataclass(frozen=True)
class ModelSpec:
    """One network's entry in the manifest. The field names are the manifest's keys."""

    settings: dict[str, Any]  # the architecture's keyword arguments
    size: tuple[int, int]  # the input's width and height
    sha256: str  # of the weights file
    data: str = ""  # a description of the training data
    scores: dict[str, float] = field(default_factory=dict)
    graph_sha256: str = ""  # empty if there is no graph file

    def __post_init__(self) -> None:
        width, height = self.size
        if not all(type(n) is int and 0 < n <= MAX_INPUT_SIDE and n % 32 == 0 for n in self.size):
            raise ValueError(
                f"size is {self.size}; expected multiples of 32 up to {MAX_INPUT_SIDE}"
            )
        if not re.fullmatch("[0-9a-f]{64}", self.sha256):
            raise ValueError(f"sha256 is {self.sha256!r:.80}; expected 64 hex digits")
        if not re.fullmatch("([0-9a-f]{64})?", self.graph_sha256):
            raise ValueError(f"graph_sha256 is {self.graph_sha256!r:.80}; expected 64 hex digits")
        object.__setattr__(self, "size", (width, height))
        object.__setattr__(self, "settings", dict(self.settings))

    @property
    def change_size(self) -> tuple[int, int] | None:
        """The size of the `change` input (the frame difference), or None if there is none."""
        return (self.size[0] // 2, self.size[1] // 2) if self.settings.get("motion") else None

    def get_weights_file_name(self, network: str) -> str:
        # Content-addressed, so that a manifest cannot reference other paths, and new weights never
        # overwrite those that the manifest on disk still references.
        return f"{network}-{self.sha256[:12]}.safetensors"

    def get_graph_file_name(self, network: str) -> str:
        return f"graph-{network}-{self.graph_sha256[:12]}.safetensors"


class Bundle:
    """The constructor validates the manifest and every checksum, and does not import torch."""

    def __init__(self, directory: Path | str = DEFAULT_BUNDLE) -> None:
        self.directory = expand_user_path(directory, "models")
        self.specs = self._read_manifest()
        for name in NETWORKS:
            self.read_weights(name)
            self.read_graph(name)

    @property
    def is_image_to_image(self) -> bool:
        """Whether the restorer outputs an image, as in the paper, rather than a correction."""
        return self.specs["restorer"].settings.get("output") == "pixels"

    def read_weights(self, name: str) -> bytes:
        """Return the content of the network's weights file."""
        spec = self.specs[name]
        return self._read_verified_file(spec.get_weights_file_name(name), spec.sha256)

    def read_graph(self, name: str) -> bytes | None:
        """Return the content of the graph file (see `backends.openvino_graph`), or None."""
        spec = self.specs[name]
        if not spec.graph_sha256:
            return None
        return self._read_verified_file(spec.get_graph_file_name(name), spec.graph_sha256)

    def load_network(self, name: str) -> nn.Module:
        """Return the torch module in fp32 and in evaluation mode."""
        import torch
        from safetensors import SafetensorError
        from safetensors.torch import load

        from ..networks import ARCHITECTURES

        spec = self.specs[name]
        try:
            with torch.device("meta"):  # so that `settings` cannot cause a large allocation
                network = ARCHITECTURES[name](**spec.settings)
            network.load_state_dict(load(self.read_weights(name)), assign=True)
        except (TypeError, ValueError, LookupError, RuntimeError, SafetensorError) as error:
            path = self.directory / spec.get_weights_file_name(name)
            raise InputError(f"{path} does not match the manifest's settings: {error}") from error
        return network.float().eval().requires_grad_(False)

    def _read_verified_file(self, file_name: str, sha256: str) -> bytes:
        data = self._read_file(file_name, MAX_WEIGHTS_BYTES)
        if hashlib.sha256(data).hexdigest() != sha256:
            path = self.directory / file_name
            raise InputError(f"{path} is damaged: its SHA-256 does not match the manifest")
        return data

    def _read_file(self, file_name: str, max_bytes: int) -> bytes:
        path = self.directory / file_name
        if not path.is_file():
            raise InputError(f"{path} is missing: {self.directory} is not a complete model bundle")
        # `colcon build --symlink-install` links each file, so compare with the manifest's target.
        if path.resolve().parent != (self.directory / MANIFEST_NAME).resolve().parent:
            raise InputError(f"{path} links to a file outside its bundle")
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes >> 20} MiB")
        return path.read_bytes()

    def _read_manifest(self) -> dict[str, ModelSpec]:
        text, path = (
            self._read_file(MANIFEST_NAME, MAX_MANIFEST_BYTES),
            self.directory / MANIFEST_NAME,
        )
        try:
            manifest = json.loads(text)
            version = manifest["format"]
            if version in READABLE_FORMATS:
                return {name: ModelSpec(**manifest["networks"][name]) for name in NETWORKS}
        except KeyError as error:
            raise InputError(f"{path} is damaged: the key {error} is missing") from error
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        raise InputError(f"{path} has format {version!r}; this release reads 1 to {FORMAT_VERSION}")


def write_bundle(
    directory: Path,
    networks: dict[str, tuple[ModelSpec, bytes]],
    graphs: dict[str, bytes] | None = None,
) -> None:
    """Write each network's weights and graph, then the manifest, then delete unreferenced files.

    In this order, a crash leaves the previous bundle in `directory` intact.
    """
    files, entries = {}, {}
    for name in NETWORKS:
        spec, weights = networks[name]
        graph_sha256 = hashlib.sha256(graphs[name]).hexdigest() if graphs else ""
        spec = replace(spec, graph_sha256=graph_sha256)
        entries[name], files[spec.get_weights_file_name(name)] = asdict(spec), weights
        if graphs:
            files[spec.get_graph_file_name(name)] = graphs[name]
    for file_name, data in files.items():
        write_atomic(directory / file_name, data)
    manifest = {"format": FORMAT_VERSION, "networks": entries}
    write_atomic(directory / MANIFEST_NAME, json.dumps(manifest, indent=2).encode() + b"\n")
    for name in NETWORKS:
        pattern = f"{name}-{'[0-9a-f]' * 12}.safetensors"
        for path in (*directory.glob(pattern), *directory.glob(f"graph-{pattern}")):
            if path.name not in files:
                path.unlink()
