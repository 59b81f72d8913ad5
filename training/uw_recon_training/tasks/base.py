"""The interface between `Trainer` and each network's training task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from uw_recon_ros.errors import InputError
from uw_recon_ros.networks import ARCHITECTURES

from ..config import Config
from ..data.files import log
from ..tensors import stack_images, to_batch

OPTIONAL_DATASETS = ("unpaired", "extra_pairs", "taught", "clear")  # `Config` and `augment` keys

Example = tuple[np.ndarray, ...]
LossTerms = dict[str, Tensor]


class Objective(nn.Module):
    """The network and the auxiliary modules of its losses. `forward` returns the loss terms.

    The names of the submodules, also in subclasses, are checkpoint keys.
    """

    network: Any

    def __init__(self, config: Config) -> None:
        super().__init__()
        try:
            self.network = ARCHITECTURES[config.task](**config.network)
        except (TypeError, ValueError) as error:
            raise InputError(f"invalid network={config.network}: {error}") from error
        self.loss_weights = {name: weight for name, weight in config.loss.items() if weight}
        self.critics = nn.ModuleDict()  # GAN discriminators, which have a separate optimizer

    def load_pretrained_weights(self) -> None:
        """Initialize the network when `config.init` is empty. The default does nothing."""

    def compute_total_loss(self, terms: LossTerms) -> Tensor:
        weighted = [self.loss_weights.get(name, 1) * loss for name, loss in terms.items()]
        return torch.stack(weighted).sum()


class Task(ABC):
    """A dataset of random training batches, with its validation set and scores."""

    objective_class: ClassVar[type[Objective]]
    loss_names: ClassVar[tuple[str, ...]]  # valid `loss.*` keys
    augmentation_names: ClassVar[tuple[str, ...]]  # valid `augment.*` keys
    validation_examples: Sequence[Example]

    def __init__(self, config: Config) -> None:
        for section, names in (("loss", self.loss_names), ("augment", self.augmentation_names)):
            for name in getattr(config, section).keys() - set(names):
                expected = f"one of {', '.join(names)}" if names else f"no {section} keys"
                raise InputError(f"unknown key {section}.{name}; expected {expected}")
        for name in OPTIONAL_DATASETS:
            if (path := getattr(config, name)) and not config.augment.get(name):
                log.warning("%s=%s is not sampled, because augment.%s is 0", name, path, name)
        self.config = config

    @abstractmethod
    def sample_example(self, rng: np.random.Generator) -> Example:
        """Return one augmented example, as the arguments of the objective's `forward`."""

    @abstractmethod
    def predict(self, network: nn.Module, *batch: Tensor) -> Tensor:
        """Return the network's prediction for a validation batch, as images in [0, 1]."""

    @abstractmethod
    def compute_scores(self, prediction: Tensor, *batch: Tensor) -> dict[str, float]:
        """Return validation scores. The first one selects the best checkpoint; higher is better."""

    def should_apply(self, augmentation: str, rng: np.random.Generator) -> bool:
        """Return True with the probability `config.augment[augmentation]`, which defaults to 0."""
        return rng.random() < self.config.augment.get(augmentation, 0)

    def __getitem__(self, step_and_rank: tuple[int, int]) -> list[Tensor]:
        """Return a batch that depends only on seed, step and rank, so that resuming is exact."""
        rng = np.random.default_rng([self.config.seed, *step_and_rank])
        examples = [self.sample_example(rng) for _ in range(self.config.batch)]
        # uint8 is converted on the device, because float32 is four times the data to transfer.
        return [stack_images(column) for column in zip(*examples, strict=True)]


def collate_examples(examples: Sequence[Example]) -> list[Tensor]:
    """Return one float batch for each element of the examples."""
    return [to_batch(column) for column in zip(*examples, strict=True)]
