"""Checkpoints: one safetensors file, with tensors named GROUP/NAME and JSON metadata."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.optim import Optimizer

from uw_recon_ros.errors import InputError
from uw_recon_ros.models import DEFAULT_BUNDLE, Bundle
from uw_recon_ros.networks import ARCHITECTURES
from uw_recon_ros.utils.filesystem import write_atomic

from .config import Config

FORMAT_VERSION = 1
# These strings are part of the file format.
METADATA_KEY = "facts"
EMA_GROUP = "average"  # the network that is validated and exported
MODEL_GROUP = "model"  # the `Objective` that is being optimized
OPTIMIZER_GROUP = "optimiser{index}"

StateDict = dict[str, Tensor]


@dataclass
class Checkpoint:
    groups: dict[str, StateDict]
    metadata: dict[str, Any]

    def save(self, path: Path) -> None:
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().contiguous()
            for group, state_dict in self.groups.items()
            for name, tensor in state_dict.items()
        }
        metadata_json = json.dumps({"format": FORMAT_VERSION, **self.metadata})
        write_atomic(path, save(tensors, {METADATA_KEY: metadata_json}))

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        groups: dict[str, StateDict] = defaultdict(dict)
        try:
            with safe_open(path, "pt") as file:
                metadata = json.loads(file.metadata()[METADATA_KEY])
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    group, name = key.split("/", 1)
                    groups[group][name] = file.get_tensor(key)
            version = metadata["format"]
        except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"cannot read checkpoint {path}: {error}") from error
        if version != FORMAT_VERSION:
            raise InputError(f"checkpoint {path} has format {version!r}; expected {FORMAT_VERSION}")
        return cls(groups, metadata)

    @property
    def config(self) -> Config:
        return Config(**self.metadata["config"])

    def build_network(self) -> nn.Module:
        """Return a new network with the EMA weights, frozen and in evaluation mode."""
        network = ARCHITECTURES[self.config.task](**self.config.network)
        network.load_state_dict(self.groups[EMA_GROUP])
        return network.eval().requires_grad_(False)


def load_initial_network(config: Config) -> nn.Module:
    """Return the network of the checkpoint or bundle that `config.init` specifies."""
    path = DEFAULT_BUNDLE if config.init == "default" else Path(config.init)
    return (
        Checkpoint.load(path).build_network()
        if path.is_file()
        else Bundle(path).load_network(config.task)
    )


def get_optimizer_state(optimizer: Optimizer) -> StateDict:
    """Return the optimizer's state tensors, keyed PARAMETER_INDEX.NAME."""
    return {
        f"{index}.{name}": tensor
        for index, parameter_state in optimizer.state_dict()["state"].items()
        for name, tensor in parameter_state.items()
    }


def load_optimizer_state(optimizer: Optimizer, tensors: StateDict) -> None:
    """Load tensors that `get_optimizer_state` returned."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, StateDict] = defaultdict(dict)
    for key, tensor in tensors.items():
        index, name = key.split(".")
        parameter = parameters[int(index)].detach()
        # Fused AdamW assumes that the moments have the parameter's memory layout.
        state[int(index)][name] = parameter.clone().copy_(tensor) if tensor.ndim else tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
