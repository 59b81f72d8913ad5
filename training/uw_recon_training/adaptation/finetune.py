"""Fine-tuning of the detector's decoder, regularized towards its initial weights and outputs."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from uw_recon_ros.networks import Detector
from uw_recon_ros.pipeline.occlusion.segmenter import LOW_CONFIDENCE_LOGIT

from ..labeling.motion_labels import PixelLabel
from ..precision import DEVICE, autocast
from ..tensors import to_batch
from .dataset import AdaptationDataset, sample_frame_difference
from .time_budget import TimeBudget

OCCLUDER_CHANNELS, DIVER_CHANNEL = slice(0, 2), 2
INFERENCE_BATCH_SIZE = 16


@dataclass(frozen=True)
class AdaptationLossConfig:
    """The weights are relative to the distillation loss."""

    background_weight: float
    occluder_weight: float
    min_occluder_logit: float  # hinge target for the occluders that the initial network detects
    max_background_logit: float = -6.0  # hinge target for the background


@dataclass(frozen=True)
class FineTuneConfig:
    batch_size: int = 8
    lr: float = 5e-4
    warmup_steps: int = 10
    max_steps: int = 1500  # further steps bring no gain, and cause forgetting
    decay_to_initial: float = 0.01  # per-step interpolation weight towards the initial weights
    # At a site with fish, some BACKGROUND labels are fish at rest, so they have a lower weight.
    loss_with_fish: AdaptationLossConfig = AdaptationLossConfig(
        background_weight=1.0, occluder_weight=1.0, min_occluder_logit=5.0
    )
    loss_without_fish: AdaptationLossConfig = AdaptationLossConfig(
        background_weight=3.0, occluder_weight=0.5, min_occluder_logit=3.5
    )


class DetectorFineTuner:
    """The backbone is frozen, so the initial and the tuned network share one encoder pass."""

    def __init__(self, detector: Detector, config: FineTuneConfig) -> None:
        self._config = config
        self.initial_network = detector.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.tuned_network = copy.deepcopy(self.initial_network)

    def train_decoder(
        self, dataset: AdaptationDataset, budget: TimeBudget, reserved_seconds: float
    ) -> int:
        """Train until `max_steps`, or until `reserved_seconds` remain. Return the step count."""
        config = self._config
        parameters = list(self.tuned_network.get_decoder_parameters())
        initial_parameters = list(self.initial_network.get_decoder_parameters())
        for parameter in parameters:
            parameter.requires_grad_(True)
        optimizer = torch.optim.AdamW(parameters, config.lr, (0.9, 0.99), weight_decay=0)
        rng, duration, step = np.random.default_rng(0), budget.remaining - reserved_seconds, 0
        loss_config = config.loss_with_fish if dataset.site_has_fish else config.loss_without_fish
        bar_format = "{l_bar}{bar}| {remaining}"
        with tqdm(desc="fine-tuning", total=100, bar_format=bar_format) as progress_bar:
            while step < config.max_steps and budget.remaining > reserved_seconds:
                time_fraction = 1 - (budget.remaining - reserved_seconds) / duration
                progress = max(step / config.max_steps, time_fraction)
                lr_scale = min((step + 1) / config.warmup_steps, 1, 2 * (1 - progress))
                optimizer.param_groups[0]["lr"] = lr_scale * config.lr
                optimizer.zero_grad()
                examples = [dataset.sample_example(rng) for _ in range(config.batch_size)]
                batch = [(*example, sample_frame_difference(*example, rng)) for example in examples]
                self._compute_batch_loss(batch, loss_config).backward()
                optimizer.step()
                with torch.no_grad():
                    for parameter, initial in zip(parameters, initial_parameters, strict=True):
                        parameter.lerp_(initial, lr_scale * config.decay_to_initial)
                step += 1
                progress_bar.update(int(100 * progress) - progress_bar.n)
            progress_bar.update(100 - progress_bar.n)
        return step

    def _compute_batch_loss(
        self, batch: Sequence[tuple[np.ndarray, ...]], config: AdaptationLossConfig
    ) -> Tensor:
        images, label_maps, differences = zip(*batch, strict=True)
        with autocast():
            with torch.no_grad():
                inputs = (to_batch(x).to(DEVICE) for x in (images, differences))
                features = self.initial_network.encode(*inputs)
                initial_logits = self.initial_network.decode(features).float()
            tuned_logits = self.tuned_network.decode(features).float()
        stride = len(label_maps[0]) // initial_logits.shape[2]
        cell_centers = slice(stride // 2, None, stride)
        labels = torch.from_numpy(np.stack(label_maps)[:, None, cell_centers, cell_centers])
        return compute_adaptation_loss(initial_logits, tuned_logits, labels.to(DEVICE), config)


@torch.no_grad()
def predict_logits(detector: Detector, images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the per-pixel maximum of the fish and bubbles logits, for each image."""
    batches = []
    for start in range(0, len(images), INFERENCE_BATCH_SIZE):
        with autocast():
            (logits,) = detector(to_batch(images[start : start + INFERENCE_BATCH_SIZE]).to(DEVICE))
        batches.append(logits[:, OCCLUDER_CHANNELS].amax(1).float().cpu().numpy())
    return np.concatenate(batches)


def compute_adaptation_loss(
    initial_logits: Tensor, tuned_logits: Tensor, labels: Tensor, config: AdaptationLossConfig
) -> Tensor:
    """Return hinge losses on background and occluders, plus distillation from `initial_logits`."""
    initial, tuned = initial_logits[:, OCCLUDER_CHANNELS], tuned_logits[:, OCCLUDER_CHANNELS]

    def compute_damped_mean(errors: Tensor, mask: Tensor) -> Tensor:
        mask = mask.expand_as(errors)
        return (errors * mask).sum() / (mask.sum() + 50)  # a few pixels must not dominate a step

    background = labels == PixelLabel.BACKGROUND
    background_errors = (tuned - config.max_background_logit).relu()
    hard_background = background & (torch.maximum(initial, tuned) > config.max_background_logit)
    detected_occluders = (labels == PixelLabel.OCCLUDER) & (initial > LOW_CONFIDENCE_LOGIT)
    occluder_errors = (initial.clamp_min(config.min_occluder_logit) - tuned).relu()
    drift = F.smooth_l1_loss(tuned_logits, initial_logits, reduction="none")
    easy_background = background & ~hard_background.any(1, keepdim=True)
    distilled = (labels == PixelLabel.UNDETECTED) | easy_background
    distillation_loss = (
        compute_damped_mean(drift[:, OCCLUDER_CHANNELS], distilled) + drift[:, DIVER_CHANNEL].mean()
    )
    return (
        config.background_weight * compute_damped_mean(background_errors, hard_background)
        + config.occluder_weight * compute_damped_mean(occluder_errors, detected_occluders)
        + distillation_loss
    )
