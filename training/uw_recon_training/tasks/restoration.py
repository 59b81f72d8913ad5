"""Training of the restorer, on (raw, reference) image pairs."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uw_recon_ros.errors import InputError
from uw_recon_ros.networks.restorer import apply_correction
from uw_recon_ros.utils.image_ops import Size, to_float32

from ..checkpoints import load_initial_network
from ..config import Config
from ..data import transforms
from ..data.discovery import REFERENCE_DIRECTORIES, find_all_pairs, find_recordings
from ..data.files import read_in_parallel
from ..data.loading import read_frames, read_pair
from ..data.reference_correction import normalize_exposure, remove_pink_cast
from ..data.samples import DatasetSample
from ..data.splits import split_samples
from ..losses import restoration as losses
from ..tensors import to_batch
from .base import Example, LossTerms, Objective, Task


def compute_restored_image(raw: Tensor, outputs: tuple[Tensor, ...]) -> Tensor:
    """Return the unclamped image, from restorer outputs of (image,) or (matrix, field)."""
    with torch.autocast(raw.device.type, enabled=False):
        return outputs[0] if len(outputs) == 1 else apply_correction(raw, *outputs)


class RestorationObjective(Objective):
    def forward(self, raw: Tensor, reference: Tensor) -> LossTerms:
        outputs = self.network(raw)
        # The correction field is smooth, so subsampled pixels are enough for its losses.
        stride = 1 if self.network.is_image_to_image else 2
        # Make the tensors contiguous, because three interleaved channels vectorize badly.
        raw, reference = (x[..., ::stride, ::stride].contiguous() for x in (raw, reference))
        unclamped = compute_restored_image(raw, tuple(x.contiguous() for x in outputs))
        # Clamp with a straight-through gradient.
        restored = unclamped + (unclamped.clamp(0, 1) - unclamped).detach()
        loss_functions = {
            "l1": lambda: F.l1_loss(restored, reference),
            "log_error": lambda: losses.compute_log_mse_loss(
                (restored - reference).square().mean((1, 2, 3))
            ),
            "ssim": lambda: 1 - losses.compute_fast_ssim(restored, reference),
            "dehazing": lambda: losses.compute_dehazing_loss(restored, reference),
            "local_variance": lambda: losses.compute_local_variance_loss(restored),
            "clipping": lambda: losses.compute_clipping_loss(unclamped, raw),
            "warm_cast": lambda: losses.compute_warm_cast_loss(restored, raw),
            "roughness": lambda: losses.compute_total_variation(outputs[-1]),
        }
        return {name: loss_functions[name]() for name in self.loss_weights}


class RestorationTask(Task):
    objective_class = RestorationObjective
    loss_names = (
        "l1",
        "log_error",
        "ssim",
        "dehazing",
        "local_variance",
        "clipping",
        "warm_cast",
        "roughness",
    )
    augmentation_names = (
        "crop",
        "depink",
        "unpaired",
        "expose",
        "lamps",
        "other_water",
        "submerge",
        "in_air",
        "no_scene",
        "extra_pairs",
        "lamp_scene",
        "darken",
        "compress",
    )

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        # Examples are subsampled from larger images, so that they contain pixel-scale detail.
        load_size = config.size[0] * 8 // 5, config.size[1] * 8 // 5

        def read_pairs(samples: list[DatasetSample]) -> list[Example]:
            return read_in_parallel(samples, lambda sample: read_pair(sample, load_size))

        samples = find_all_pairs(config.data_paths, REFERENCE_DIRECTORIES, bool(config.split))
        parts = split_samples(config.data_paths, samples, config.split, ("train", "val"))
        self.pairs, held_out = read_pairs(parts["train"]), read_pairs(parts["val"])
        extra_paths = [config.extra_pairs] if config.extra_pairs else []
        self.extra_pairs = read_pairs(find_all_pairs(extra_paths, REFERENCE_DIRECTORIES))
        self.validation_examples = [tuple(self._resize_to_input(pair)) for pair in held_out]
        self.pseudo_labeled_pairs = self._label_unpaired(load_size) if config.unpaired else []

    @torch.no_grad()
    def _label_unpaired(self, size: Size) -> list[Example]:
        """Return each `unpaired` image with the `init` network's output as its reference."""
        if not self.config.is_fine_tuning:
            raise InputError(
                f"init is {self.config.init!r}; with unpaired={self.config.unpaired}, expected a "
                "trained network, which generates the reference images"
            )
        teacher = load_initial_network(self.config).eval()
        pairs: list[Example] = []
        for image in read_frames(find_recordings([self.config.unpaired]), size):
            inputs = [image] if teacher.is_image_to_image else self._resize_to_input((image,))
            restored = compute_restored_image(to_batch([image]), teacher(to_batch(inputs)))
            reference = (255 * restored[0].clamp(0, 1)).round().byte()
            pairs.append((image, reference.permute(1, 2, 0).contiguous().numpy()))
        return pairs

    def _resize_to_input(self, images: Example, flip: bool = False) -> list[np.ndarray]:
        resized = (cv2.resize(image, self.config.input_size) for image in images)
        return [cv2.flip(image, 1) if flip else image for image in resized]

    def sample_example(self, rng: np.random.Generator) -> Example:
        raw, reference = self._sample_pair(rng)
        if self.should_apply("compress", rng):
            raw = transforms.simulate_compression(raw, rng)
        return raw, reference

    def _sample_pair(self, rng: np.random.Generator) -> Example:
        is_unpaired = bool(self.pseudo_labeled_pairs) and self.should_apply("unpaired", rng)
        pairs = self.pseudo_labeled_pairs if is_unpaired else self.pairs
        if not is_unpaired and self.extra_pairs and self.should_apply("extra_pairs", rng):
            pairs = self.extra_pairs
        pair = pairs[rng.integers(len(pairs))]
        if is_unpaired or self.should_apply("crop", rng):
            images = transforms.apply_random_crop(pair, self.config.input_size, rng, 0.6, 1)
        else:
            images = self._resize_to_input(pair, flip=bool(rng.choice([True, False])))
        raw, reference = map(to_float32, images)
        if self.should_apply("depink", rng):
            reference = remove_pink_cast(reference)
        if self.should_apply("no_scene", rng):
            return (transforms.simulate_blank_frame(raw, rng),) * 2
        if self.should_apply("in_air", rng):
            return (transforms.simulate_in_air(reference, rng),) * 2
        if self.should_apply("lamp_scene", rng):
            neutral = transforms.simulate_in_air(normalize_exposure(reference), rng)
            return transforms.simulate_lamp_scene(neutral, rng)
        if self.should_apply("darken", rng):
            raw = raw * np.float32(np.exp(rng.uniform(-1.6, -0.4)))
        elif self.should_apply("submerge", rng):
            if rng.random() < 0.3:
                reference = transforms.simulate_in_air(reference, rng)
            raw = transforms.simulate_water(reference, rng)
        elif self.should_apply("other_water", rng):
            raw = transforms.jitter_water(raw, rng, rng.uniform(0.15, 0.7))
        elif self.should_apply("lamps", rng):
            raw = transforms.simulate_residual_falloff(raw, rng)
        elif not is_unpaired:
            return raw, reference  # a real pair keeps the exposure that the dataset's authors chose
        if self.should_apply("expose", rng):
            reference = remove_pink_cast(normalize_exposure(reference))
        return raw, reference

    def predict(self, network: nn.Module, *batch: Tensor) -> Tensor:
        return compute_restored_image(batch[0], network(batch[0])).clamp(0, 1)

    def compute_scores(self, prediction: Tensor, *batch: Tensor) -> dict[str, float]:
        mse = (prediction - batch[1]).square().mean((1, 2, 3))
        return {"psnr": -10 * mse.clamp_min(1e-10).log10().mean().item()}
