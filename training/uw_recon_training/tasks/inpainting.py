"""Self-supervised training of the inpainter, on crops with random holes."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from uw_recon_ros.errors import InputError

from ..config import Config
from ..data import transforms
from ..data.files import read_in_parallel
from ..data.labeled_datasets import find_labeled_parts
from ..data.loading import VIDEO_FRAME_STRIDE, read_labeled_sample, read_split_frames
from ..data.samples import DatasetSample
from ..data.synthetic import occluders
from ..losses import inpainting as losses
from ..losses.restoration import compute_log_mse_loss
from .base import Example, LossTerms, Objective, Task

LOAD_SIZE = (320, 256)  # of the images in memory


class InpaintingObjective(Objective):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        enabled = self.loss_weights.keys()
        needs_vgg = enabled & {"consistency", "contrastive", "relativistic"}
        self.vgg = losses.Vgg16() if needs_vgg else None
        if "consistency" in enabled:
            width = self.network.attention_width
            self.to_vgg = nn.ModuleList(nn.Conv2d(width, losses.VGG_CHANNELS, 1) for _ in range(2))
        if "wasserstein" in enabled:
            self.critics["coarse"] = losses.build_discriminator(3, 64, 128, 256)
        if "relativistic" in enabled:
            self.critics["patch"] = losses.build_discriminator(3, 64, 128, 256)
            self.critics["feature"] = losses.build_discriminator(losses.VGG_CHANNELS, 256)

    def forward(self, image: Tensor, hole: Tensor) -> LossTerms:
        coarse, fine = self.network.run_stages(image, hole)
        coarse_image, fine_image = coarse.image, fine.image
        enabled, terms = self.loss_weights.keys(), {}
        if "l1" in enabled:
            errors = (coarse_image - image).abs() + (fine_image - image).abs()
            terms["l1"] = losses.compute_masked_mean(errors, hole)
        if "log_error" in enabled:
            masked_mse = ((fine_image - image).square() * hole).mean((1, 2, 3))
            hole_fraction = hole.mean((1, 2, 3)).clamp_min(1e-3)
            terms["log_error"] = compute_log_mse_loss(masked_mse / hole_fraction)
        if self.vgg:
            target_features, output_features = self.vgg(image), self.vgg(fine_image)
        if "consistency" in enabled:
            encoded, decoded = self.to_vgg[0](fine.encoded), self.to_vgg[1](fine.decoded)
            terms["consistency"] = losses.compute_consistency_loss(
                encoded.float(), decoded.float(), target_features, hole
            )
        if "contrastive" in enabled:
            terms["contrastive"] = losses.compute_contrastive_loss(output_features, target_features)
        if "wasserstein" in enabled:
            adversarial_losses = losses.compute_wasserstein_losses(
                self.critics["coarse"], image, coarse_image, hole
            )
            terms["wasserstein"], terms["critic"] = (loss.float() for loss in adversarial_losses)
        if "relativistic" in enabled:
            patch_generator, patch_discriminator = losses.compute_relativistic_losses(
                self.critics["patch"], image, fine_image
            )
            feature_generator, feature_discriminator = losses.compute_relativistic_losses(
                self.critics["feature"], target_features, output_features
            )
            terms["relativistic"] = patch_generator + feature_generator
            terms["discriminators"] = patch_discriminator + feature_discriminator
        return terms


class InpaintingTask(Task):
    objective_class = InpaintingObjective
    loss_names = ("l1", "log_error", "consistency", "contrastive", "wasserstein", "relativistic")
    augmentation_names = ("plume", "splash", "ripple", "other_colours")

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        side = config.size[0]
        if config.size[1] != side or side & (side - 1):
            raise InputError(
                f"size is {config.size}; the inpainter expects a square with a power-of-two side"
            )
        self.images, held_out = read_split_frames(
            config.data_paths, config.split, LOAD_SIZE, LOAD_SIZE
        )
        if not held_out:
            raise InputError(
                f"dataset {', '.join(config.data_paths)} has too few images: its val set is empty; "
                f"expected at least 2 images, or a video of over {VIDEO_FRAME_STRIDE} frames"
            )
        shapes = []
        if config.shapes:
            shapes = find_labeled_parts(
                [config.shapes], config.class_selection, config.shapes_split, ["train"]
            )["train"]
        self.fish_sprites = load_fish_sprites(config.shapes, shapes)
        rng = np.random.default_rng(0)
        self.validation_examples = [self._create_example(image, rng) for image in held_out[:200]]

    def sample_example(self, rng: np.random.Generator) -> Example:
        return self._create_example(self.images[rng.integers(len(self.images))], rng)

    def _create_example(self, image: np.ndarray, rng: np.random.Generator) -> Example:
        """Return a random crop of `image`, and a random hole mask."""
        size = self.config.input_size
        (crop,) = transforms.apply_random_crop(
            (image,), (2 * size[0], 2 * size[1]), rng, 0.5, 1, max_degrees=8
        )
        if self.should_apply("plume", rng):
            hole = occluders.generate_plume_hole(rng, size)
        elif self.should_apply("splash", rng):
            hole = occluders.generate_splash_hole(rng, size)
        elif self.should_apply("ripple", rng):
            hole = occluders.generate_ripple_hole(rng, size)
        else:
            # The pipeline crops around each hole, so a fish can span most of the input.
            hole = occluders.generate_fish_hole(rng, size, self.fish_sprites, max_length=0.7)
            hole |= occluders.generate_fish_hole(rng, size, self.fish_sprites)
        dilation_kernel = np.ones((rng.integers(1, 5),) * 2, np.uint8)
        crop = transforms.resize_image(crop, size)
        if self.should_apply("other_colours", rng):  # prevents memorization in a long run
            gain, offset = rng.uniform(0.6, 1.3, 3), rng.uniform(-20, 20, 3)
            crop = transforms.apply_gain_offset(crop, gain, offset)
        return crop, cv2.dilate(np.float32(hole), dilation_kernel)

    def predict(self, network: nn.Module, *batch: Tensor) -> Tensor:
        return network(*batch)[0].clamp(0, 1)

    def compute_scores(self, prediction: Tensor, *batch: Tensor) -> dict[str, float]:
        image, hole = batch
        squared_error = ((prediction - image).square() * hole).mean(1).sum((1, 2))
        mse = (squared_error + 1e-3) / (hole.sum((1, 2, 3)) + 1)
        return {"hole_psnr": -10 * torch.log10(mse).mean().item()}


def load_fish_sprites(dataset_path: str, samples: list[DatasetSample]) -> list[np.ndarray]:
    """Return the fish of a labeled dataset's `samples`, or rendered fish if there is no dataset."""
    if not dataset_path:
        return occluders.render_fish_sprites(32)
    sprites = occluders.extract_fish_sprites(
        read_in_parallel(samples, lambda sample: read_labeled_sample(sample, LOAD_SIZE))
    )
    if not sprites:
        raise InputError(
            f"dataset {dataset_path} has no fish mask to use as a hole; expected one that is clear "
            f"of the image border and has over {occluders.MIN_SPRITE_AREA} pixels "
            f"at {LOAD_SIZE[0]}x{LOAD_SIZE[1]}"
        )
    return sprites
