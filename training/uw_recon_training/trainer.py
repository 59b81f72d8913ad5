"""The training loop, on Accelerate. The same command resumes a run from its last checkpoint."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from uw_recon_ros.errors import InputError
from uw_recon_ros.networks import Detector, Restorer
from uw_recon_ros.networks.layers import resize_like

from .checkpoints import (
    EMA_GROUP,
    MODEL_GROUP,
    OPTIMIZER_GROUP,
    Checkpoint,
    get_optimizer_state,
    load_initial_network,
    load_optimizer_state,
)
from .config import Config, load_config
from .data.files import log
from .muon import Muon, is_muon_parameter
from .precision import resolve_mixed_precision
from .tasks.base import Task, collate_examples
from .tasks.detection import DetectionTask
from .tasks.inpainting import InpaintingTask
from .tasks.restoration import RestorationTask
from .tensors import to_float_tensor

TASKS: dict[str, type[Task]] = {
    "restorer": RestorationTask,
    "detector": DetectionTask,
    "inpainter": InpaintingTask,
}
LAST_CHECKPOINT, BEST_CHECKPOINT = "last.safetensors", "best.safetensors"
FIELDS_MUTABLE_ON_RESUME = {
    "out",
    "compile",
    "steps",
    "minutes",
    "workers",
    "validate_every",
    "save_every",
}


def load_run_config(preset: str, overrides: Sequence[str]) -> Config:
    """Return the configuration of a new run, or of the run in `out` that is to be resumed."""
    config = load_config(preset, overrides)
    path = Path(config.out) / LAST_CHECKPOINT
    return load_config(preset, overrides, Checkpoint.load(path).config) if path.exists() else config


class Trainer:
    def __init__(self, config: Config) -> None:
        self.config, self.output_directory = config, Path(config.out)
        self.accelerator = Accelerator(
            mixed_precision=resolve_mixed_precision(config.precision),
            cpu=not torch.cuda.is_available(),
            dynamo_backend="inductor" if config.compile else "no",
            kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False)],
        )
        log.disabled = not self.accelerator.is_main_process  # report the dataset once
        checkpoint = self._load_checkpoint()
        torch.manual_seed(config.seed)
        torch.backends.cudnn.benchmark = True  # all batches have the same shape
        self.objective = TASKS[config.task].objective_class(config)
        if not checkpoint:
            self._initialize_weights()
        self.task = TASKS[config.task](config)
        self.objective.to(self.accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.ema_model = copy.deepcopy(self.objective.network).eval().requires_grad_(False)
        self.optimizers = self._create_optimizers()
        self.step, self.elapsed_seconds, self.best_score = 0, 0.0, -math.inf
        if checkpoint:
            self._restore_state(checkpoint)
        self.model, *self.optimizers = self.accelerator.prepare(self.objective, *self.optimizers)

    def run(self) -> None:
        """Train until `config.steps` or `config.minutes` is reached."""
        config, accelerator = self.config, self.accelerator
        loader = DataLoader(
            self.task,  # type: ignore[arg-type, var-annotated]
            batch_size=None,
            sampler=((step, accelerator.process_index) for step in range(self.step, config.steps)),
            num_workers=config.workers,
            # Forked workers share the dataset's memory; Python 3.14's default would copy it.
            multiprocessing_context="fork" if config.workers else None,
            pin_memory=accelerator.device.type == "cuda",
        )
        is_main = accelerator.is_main_process
        writer = SummaryWriter(self.output_directory, purge_step=self.step + 1) if is_main else None
        start_time, progress = time.monotonic() - self.elapsed_seconds, self._compute_progress()
        with tqdm(
            total=1,
            initial=progress,
            desc=config.task,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
            disable=None if is_main else True,
        ) as progress_bar:
            for batch in loader if progress < 1 else ():
                on_device = (x.to(accelerator.device, non_blocking=True) for x in batch)
                losses = self._train_step(list(map(to_float_tensor, on_device)), progress)
                self.elapsed_seconds = self._synchronize_elapsed(time.monotonic() - start_time)
                progress = self._compute_progress()
                progress_bar.set_postfix(step=self.step, loss=losses["total"], refresh=False)
                progress_bar.update(progress - progress_bar.n)
                if writer:
                    self._finish_step(writer, losses, is_last=progress >= 1)
                if progress >= 1:
                    break
        if writer:
            writer.close()
        accelerator.end_training()

    def _train_step(self, batch: list[Tensor], progress: float) -> dict[str, float]:
        """Update the weights once. Return each loss term and their weighted "total"."""
        config = self.config
        torch.manual_seed(hash((config.seed, self.step, self.accelerator.process_index)))
        self.step += 1
        lr_decay = (1 + math.cos(math.pi * progress)) / 2 if config.cosine else 1
        self.model.train()
        terms = self.model(*batch)
        total = self.objective.compute_total_loss(terms)
        if not total.isfinite():
            raise InputError(
                f"the loss is not finite at step {self.step} with lr={config.lr:g}: "
                "reduce lr, or set precision=fp32"
            )
        self.accelerator.backward(total)
        for optimizer in self.optimizers:
            # Unscale one optimizer at a time: each step resets the fp16 GradScaler's record of
            # which optimizers are unscaled.
            self.accelerator.unscale_gradients(optimizer)
            (group,) = optimizer.param_groups
            group["lr"] = config.lr * min(self.step / config.warm_up, 1) * lr_decay
            nn.utils.clip_grad_norm_(group["params"], 1.0)
            optimizer.step()
            optimizer.zero_grad()
        self._update_ema()
        return {name: loss.item() for name, loss in (terms | {"total": total}).items()}

    @torch.no_grad()
    def _update_ema(self) -> None:
        update_weight = max(1 - self.config.averaging, 9 / (self.step + 8))
        ema_tensors, current_tensors = (
            [x for x in (*network.parameters(), *network.buffers()) if x.is_floating_point()]
            for network in (self.ema_model, self.objective.network)
        )
        torch._foreach_lerp_(ema_tensors, current_tensors, update_weight)

    def _compute_progress(self) -> float:
        """Return the used fraction of the step or the time budget, whichever is larger."""
        minutes = self.config.minutes
        time_fraction = self.elapsed_seconds / (60 * minutes) if minutes else 0.0
        return min(1.0, max(self.step / self.config.steps, time_fraction))

    def _synchronize_elapsed(self, seconds: float) -> float:
        """Return the maximum of `seconds` over all processes, so that all stop at one step."""
        local = torch.tensor([seconds], dtype=torch.float64, device=self.accelerator.device)
        return self.accelerator.gather(local).max().item()

    def _finish_step(self, writer: SummaryWriter, losses: dict[str, float], is_last: bool) -> None:
        """Log `losses`, then validate and save checkpoints if they are due."""
        for name, value in losses.items():
            writer.add_scalar(f"loss/{name}", value, self.step)
        should_validate = is_last or self.step % self.config.validate_every == 0
        if should_validate:
            scores = self._run_validation(writer)
            summary = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
            tqdm.write(f"step {self.step}, {self.elapsed_seconds / 60:.1f} min: {summary}")
            if (score := next(iter(scores.values()))) >= self.best_score:
                self.best_score = score
                self._save_best_checkpoint(scores)
        if should_validate or self.step % self.config.save_every == 0:
            self._save_last_checkpoint()

    @torch.no_grad()
    def _run_validation(self, writer: SummaryWriter) -> dict[str, float]:
        """Return the EMA model's validation scores, and log them with sample images."""
        task, device = self.task, self.accelerator.device
        tensors = collate_examples(task.validation_examples)
        with self.accelerator.autocast():
            prediction = torch.cat(
                [
                    task.predict(self.ema_model, *(x.to(device) for x in batch)).float().cpu()
                    for batch in zip(*(x.split(self.config.batch) for x in tensors), strict=True)
                ]
            )
        scores = task.compute_scores(prediction, *tensors)
        for name, value in scores.items():
            writer.add_scalar(f"validation/{name}", value, self.step)
        rows = [
            resize_like(x[:6], prediction).expand(-1, 3, -1, -1) for x in (*tensors, prediction)
        ]
        writer.add_images("samples", torch.cat(rows, 2).clamp(0, 1), self.step)
        return scores

    def _create_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return AdamW, the critics' AdamW and Muon, omitting those that have no parameters.

        Checkpoints identify an optimizer by its index in this list.
        """
        config, (beta1, beta2) = self.config, self.config.betas
        critic_parameters = list(self.objective.critics.parameters())
        trainable = [
            parameter
            for parameter in self.objective.parameters()
            if parameter.requires_grad and parameter not in set(critic_parameters)
        ]
        muon_parameters = [p for p in trainable if config.muon and is_muon_parameter(p)]
        adamw_parameters = [p for p in trainable if p not in set(muon_parameters)]
        optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(
                parameters, config.lr, (beta1, beta2), weight_decay=config.weight_decay, fused=True
            )
            for parameters in (adamw_parameters, critic_parameters)
            if parameters
        ]
        if muon_parameters:
            optimizers.append(Muon(muon_parameters, config.lr, config.weight_decay))
        return optimizers

    def _initialize_weights(self) -> None:
        if not self.config.init:
            self.objective.load_pretrained_weights()
        if not self.config.is_fine_tuning:
            return
        network, initial_network = self.objective.network, load_initial_network(self.config)
        try:
            if isinstance(network, Restorer | Detector):
                network.load_weights_from(initial_network)  # type: ignore[arg-type]
            else:
                network.load_state_dict(initial_network.state_dict())
        except RuntimeError as error:
            raise InputError(
                f"the architecture of init={self.config.init} does not match "
                f"task={self.config.task} with network={self.config.network}"
            ) from error

    def _build_metadata(self) -> dict[str, Any]:
        scaler = self.accelerator.scaler
        return {
            "config": asdict(self.config),
            "step": self.step,
            "seconds": self.elapsed_seconds,
            "best": self.best_score,
            "scaler": scaler.state_dict() if scaler else {},
        }

    def _save_best_checkpoint(self, scores: dict[str, float]) -> None:
        groups = {EMA_GROUP: self.ema_model.state_dict()}
        metadata = self._build_metadata() | {"scores": scores}
        Checkpoint(groups, metadata).save(self.output_directory / BEST_CHECKPOINT)

    def _save_last_checkpoint(self) -> None:
        groups = {EMA_GROUP: self.ema_model.state_dict(), MODEL_GROUP: self.objective.state_dict()}
        for index, optimizer in enumerate(self.optimizers):
            groups[OPTIMIZER_GROUP.format(index=index)] = get_optimizer_state(optimizer)
        Checkpoint(groups, self._build_metadata()).save(self.output_directory / LAST_CHECKPOINT)

    def _load_checkpoint(self) -> Checkpoint | None:
        """Return the last checkpoint in the output directory, or None for a new run."""
        path = self.output_directory / LAST_CHECKPOINT
        if not path.exists():
            return None
        checkpoint = Checkpoint.load(path)
        saved, current = (
            asdict(x) | {"data": x.data_paths} for x in (checkpoint.config, self.config)
        )
        mismatches = [
            f"{key} is {value!r}, but the checkpoint has {saved[key]!r}"
            for key, value in current.items()
            if key not in FIELDS_MUTABLE_ON_RESUME and saved[key] != value
        ]
        if mismatches:
            raise InputError(
                f"cannot resume out={self.output_directory}: {'; '.join(mismatches)}. "
                "Set out to a new directory to start a new run"
            )
        return checkpoint

    def _restore_state(self, checkpoint: Checkpoint) -> None:
        groups, metadata = checkpoint.groups, checkpoint.metadata
        self.objective.load_state_dict(groups[MODEL_GROUP])
        self.ema_model.load_state_dict(groups[EMA_GROUP])
        for index, optimizer in enumerate(self.optimizers):
            load_optimizer_state(optimizer, groups[OPTIMIZER_GROUP.format(index=index)])
        if self.accelerator.scaler and metadata["scaler"]:
            self.accelerator.scaler.load_state_dict(metadata["scaler"])
        self.step, self.elapsed_seconds = metadata["step"], metadata["seconds"]
        self.best_score = metadata["best"]
        self.accelerator.print(f"resuming {self.output_directory} at step {self.step}")
