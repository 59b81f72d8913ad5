"""Training of the detector, on labeled images with copy-paste augmentation and synthetic motion."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor, nn

from uw_recon_ros.networks.layers import resize_like
from uw_recon_ros.pipeline.motion.frame_difference import normalize_frame_difference
from uw_recon_ros.simulation.particles import Plume
from uw_recon_ros.simulation.seabed import render_seabed_texture
from uw_recon_ros.utils.image_ops import get_size, to_float32

from ..checkpoints import load_initial_network
from ..config import Config
from ..data import transforms
from ..data.classes import IGNORE_LABEL
from ..data.discovery import PSEUDO_LABEL_DIRECTORIES, find_all_pairs
from ..data.files import log, read_in_parallel
from ..data.hard_negatives import compute_max_confidences, compute_sampling_probabilities
from ..data.labeled_datasets import count_boxes, find_labeled_parts
from ..data.loading import (
    LabeledImage,
    log_label_statistics,
    read_labeled_images,
    read_pseudo_label,
    read_split_frames,
)
from ..data.synthetic import equipment, motion, occluders, structures
from ..losses.segmentation import (
    compute_equipment_loss,
    compute_pooled_iou,
    compute_segmentation_loss,
)
from ..pretrained import load_imagenet_weights
from .base import Example, LossTerms, Objective, Task

FISH_CHANNEL, BUBBLES_CHANNEL = 0, 1
MAX_EQUIPMENT_EXAMPLES = 100  # in the validation set
MIN_ERASED_FRACTION = 0.25  # of an object's pixels that are detected as fish, to count it as erased


class DetectionObjective(Objective):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        # The pretrained first layers and depthwise filters need no tuning, and their gradients
        # would take half of the step time on a CPU.
        network = self.network
        self.frozen_modules = [network.conv_stem, network.bn1, *network.blocks[:2]]
        self.frozen_modules += [
            module for name, module in network.named_modules() if name.endswith("conv_dw")
        ]
        if config.init == "random" or not config.freeze:
            self.frozen_modules = []
        for module in self.frozen_modules:
            module.requires_grad_(False)

    def load_pretrained_weights(self) -> None:
        backbone_prefixes = ("conv_stem.", "bn1.", "blocks.")
        load_imagenet_weights(self.network, "mobilenetv3_large_100.ra_in1k", backbone_prefixes)

    def train(self, mode: bool = True) -> "DetectionObjective":
        super().train(mode)
        for module in self.frozen_modules:
            module.eval()
        return self

    def forward(
        self, image: Tensor, labels: Tensor, frame_difference: Tensor, equipment_mask: Tensor
    ) -> LossTerms:
        logits = self.network(image, frame_difference)[0].float()
        terms = {"segmentation": compute_segmentation_loss(logits, F.avg_pool2d(labels, 4))}
        if "equipment" in self.loss_weights:
            terms["equipment"] = compute_equipment_loss(logits, F.avg_pool2d(equipment_mask, 4))
        return terms


@dataclass
class CompositeImage:
    """A crop that objects are pasted into, and its labels."""

    image: np.ndarray  # float32
    labels: np.ndarray
    recorded_difference: np.ndarray | None = None  # in gray levels, if there is a previous frame

    def __post_init__(self) -> None:
        self.pasted_mask = np.zeros(self.image.shape[:2], np.uint8)
        self.equipment_mask = np.zeros_like(self.pasted_mask)  # background that moves as fish do

    def label_pasted_object(
        self, alpha: np.ndarray, channel: int | None = None, is_equipment: bool = False
    ) -> None:
        """Label the pixels with `alpha` above 0.5 as class `channel`, or as background if None."""
        inside = cv2.compare(alpha, 0.5, cv2.CMP_GT)
        label = tuple(255 * (index == channel) for index in range(3))
        cv2.subtract(self.labels, self.labels, self.labels, inside)
        cv2.add(self.labels, label, self.labels, inside)
        self.pasted_mask |= inside
        self.equipment_mask = (
            self.equipment_mask | inside if is_equipment else self.equipment_mask & ~inside
        )

    def add_equipment(self, sprite: np.ndarray, rng: Generator) -> None:
        alpha = equipment.add_equipment(self.image, rng, sprite)
        self.label_pasted_object(alpha, is_equipment=True)


class DetectionTask(Task):
    objective_class = DetectionObjective
    loss_names = ("equipment",)
    augmentation_names = (
        *("clear", "taught", "bubble_pictures", "rendered_seabed", "structure", "decoy"),
        *("real_fish", "rendered_fish", "shoal", "plume", "mined", "motion", "faint_fish"),
        *("other_water", "lamp", "grey", "blur", "noise", "zoom", "close_up"),
        *("equipment", "robot", "robot_scenes", "moving_structure"),
    )

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        load_size = config.size[0] * 7 // 6, config.size[0] * 7 // 8
        parts = find_labeled_parts(
            config.data_paths, config.class_selection, config.split, ("train", "val")
        )
        if box_count := count_boxes(parts["train"]):
            log.info(
                f"train set: only the centers of {box_count:,} boxes are labeled; "
                "`label-boxes` converts boxes to masks, for taught="
            )
        self.labeled_images = read_labeled_images(parts["train"], load_size, "train")
        held_out = read_labeled_images(parts["val"], config.input_size, "val")
        self.has_validation_labels = any(x.labels.max() > IGNORE_LABEL for x in held_out)
        if not self.has_validation_labels:
            log.warning("nothing is labeled in the val set, so the best checkpoint is the last one")
        self.negatives = []
        if config.clear:
            frames = read_split_frames(
                [config.clear], config.clear_split, load_size, config.input_size
            )
            self.negatives, held_out_negatives = map(label_negatives, frames)
            held_out += held_out_negatives
        self.zero_difference = np.zeros((config.size[1] // 2, config.size[0] // 2), np.float32)
        empty_mask = np.zeros(config.size[::-1], np.uint8)
        self.validation_examples = [
            *((x.image, x.labels, self.zero_difference, empty_mask) for x in held_out),
            *self._create_equipment_examples(held_out),
        ]
        self.still_example_count = len(held_out)
        self.robot_images = [x for x in self.labeled_images if x.robot_mask is not None]
        self.robot_sprites = equipment.extract_robot_sprites(self.robot_images)
        self.bubble_images = [
            x for x in self.labeled_images if (x.labels[..., BUBBLES_CHANNEL] > 200).any()
        ]
        self.pseudo_labeled_images = []
        if config.taught:
            samples = find_all_pairs([config.taught], PSEUDO_LABEL_DIRECTORIES)
            self.pseudo_labeled_images = read_in_parallel(
                samples, lambda sample: read_pseudo_label(sample, load_size)
            )
            log_label_statistics(config.taught, self.pseudo_labeled_images)
        self.real_sprites = occluders.extract_fish_sprites(
            [(x.image, x.labels) for x in self.labeled_images + self.pseudo_labeled_images]
        )
        self.hard_negative_probabilities = None
        if self.negatives and config.is_fine_tuning:
            images = [negative.image for negative in self.negatives]
            detector = load_initial_network(config)
            confidences = compute_max_confidences(detector, images, config.input_size)
            self.hard_negative_probabilities = compute_sampling_probabilities(confidences)
        self.rendered_sprites = occluders.render_fish_sprites(40 * config.batch)
        seabed_bgr = render_seabed_texture(np.random.default_rng(0xBED), 3 * load_size[0])
        self.seabed_texture = np.asarray(255 * seabed_bgr[..., ::-1], np.uint8)

    def _create_equipment_examples(self, held_out: list[LabeledImage]) -> list[Example]:
        """Return validation examples with motion, and a rendered object or a held-out robot."""
        rng, robots = np.random.default_rng(0), equipment.extract_robot_sprites(held_out)
        examples: list[Example] = []
        for index, labeled in enumerate(held_out[:MAX_EQUIPMENT_EXAMPLES]):
            composite = CompositeImage(to_float32(labeled.image), labeled.labels.copy())
            if robots and index % 2:
                composite.add_equipment(robots[index // 2 % len(robots)], rng)
            else:
                composite.add_equipment(equipment.render_equipment_sprite(rng), rng)
            image = cv2.convertScaleAbs(composite.image, alpha=255)
            difference = self._build_frame_difference(composite, image, rng)
            examples.append((image, composite.labels, difference, composite.equipment_mask))
        return examples

    def sample_example(self, rng: Generator) -> Example:
        is_rendered = self.should_apply("rendered_seabed", rng)
        has_motion = self.should_apply("motion", rng)
        composite = self._sample_rendered_crop(rng) if is_rendered else self._sample_real_crop(rng)
        self._add_distractors(composite, rng)
        is_equipment_behind_fish = rng.random() < 0.5
        if is_equipment_behind_fish:
            self._add_equipment(composite, rng)
        self._add_fish(composite, is_rendered, has_motion, rng)
        if not is_equipment_behind_fish:
            self._add_equipment(composite, rng)
        if self.should_apply("plume", rng):
            self._add_plume(composite, rng)
        image = self._apply_photometric_augmentation(composite.image, rng)
        difference = (
            self._build_frame_difference(composite, image, rng)
            if has_motion
            else self.zero_difference
        )
        return image, composite.labels, difference, composite.equipment_mask

    def _sample_rendered_crop(self, rng: Generator) -> CompositeImage:
        (seabed,) = transforms.apply_random_crop(
            (self.seabed_texture,), self.config.input_size, rng, 0.25, 0.6, max_degrees=180
        )
        image = transforms.simulate_water(to_float32(seabed), rng)
        return CompositeImage(image, np.zeros_like(seabed))

    def _sample_real_crop(self, rng: Generator) -> CompositeImage:
        candidates, probabilities = self.labeled_images, None
        if self.robot_images and self.should_apply("robot_scenes", rng):
            candidates = self.robot_images
        elif self.negatives and self.should_apply("clear", rng):
            candidates = self.negatives
            if self.should_apply("mined", rng):
                probabilities = self.hard_negative_probabilities
        elif self.pseudo_labeled_images and self.should_apply("taught", rng):
            candidates = self.pseudo_labeled_images
        elif self.bubble_images and self.should_apply("bubble_pictures", rng):
            candidates = self.bubble_images
        image, labels, frames, robot_mask = candidates[rng.choice(len(candidates), p=probabilities)]
        layers = {"image": image, "labels": labels}
        if frames:
            layers["previous"] = frames[rng.integers(len(frames))]
        if robot_mask is not None:
            layers["robot_mask"] = robot_mask
        min_scale = 0.3 if self.should_apply("zoom", rng) else 0.55
        cropped = transforms.apply_random_crop(
            tuple(layers.values()), self.config.input_size, rng, min_scale, 1.25, max_degrees=12
        )
        crops = dict(zip(layers, cropped, strict=True))
        composite = CompositeImage(to_float32(crops["image"]), crops["labels"])
        if frames:
            composite.recorded_difference = to_gray_float(crops["image"]) - crops["previous"]
        if robot_mask is not None:
            composite.equipment_mask = cv2.compare(crops["robot_mask"], 127, cv2.CMP_GT)
        return composite

    def _add_distractors(self, composite: CompositeImage, rng: Generator) -> None:
        if self.real_sprites and self.should_apply("decoy", rng):
            sprite = self._sample_distractor_sprite(rng)
            composite.label_pasted_object(self._paste_as_fish(composite, sprite, rng))
        if self.should_apply("structure", rng):
            renderer = structures.TRAINING_RENDERERS[
                rng.integers(len(structures.TRAINING_RENDERERS))
            ]
            is_moving = self.should_apply("moving_structure", rng)
            alpha = structures.add_structure(composite.image, rng, renderer)
            composite.label_pasted_object(alpha, is_equipment=is_moving)

    def _add_equipment(self, composite: CompositeImage, rng: Generator) -> None:
        sprites = []
        if self.should_apply("equipment", rng):
            sprites += [equipment.render_equipment_sprite(rng) for _ in range(rng.integers(1, 3))]
        if self.robot_sprites and self.should_apply("robot", rng):
            sprites.append(self.robot_sprites[rng.integers(len(self.robot_sprites))])
        for sprite in sprites:
            composite.add_equipment(sprite, rng)

    def _paste_as_fish(
        self, composite: CompositeImage, sprite: np.ndarray, rng: Generator, shoal: bool = False
    ) -> np.ndarray:
        """Return the alpha. Fish and distractors share this, so that their geometry is the same."""
        close_up_probability = self.config.augment.get("close_up", 0)
        return occluders.add_fish(
            composite.image, rng, sprite, shoal, close_up_probability, jitter_aspect=True
        )

    def _sample_distractor_sprite(self, rng: Generator) -> np.ndarray:
        """Return a sprite of background, so that pasting artifacts do not predict a fish."""
        image, labels, *_ = self.labeled_images[rng.integers(len(self.labeled_images))]
        side = len(image) // 2
        top, left = rng.integers(0, side, 2)
        box = np.s_[top : top + side, left : left + side]
        y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
        blob = np.hypot(x, y) < 0.45 + 0.5 * transforms.generate_smooth_noise(rng, (side, side), 5)
        is_background = labels[box].max() < IGNORE_LABEL
        return np.dstack([image[box], np.asarray(255 * (blob & is_background), np.uint8)])

    def _add_fish(
        self, composite: CompositeImage, is_rendered: bool, has_motion: bool, rng: Generator
    ) -> None:
        def paste_random_sprite(sprites: list[np.ndarray], shoal: bool = False) -> None:
            sprite = sprites[rng.integers(len(sprites))]
            gain = rng.uniform(0.6, 1.7)  # from dark to silvery
            sprite = cv2.multiply(sprite, (gain, gain, gain, 1))
            alpha = self._paste_as_fish(composite, sprite, rng, shoal)
            composite.label_pasted_object(alpha, FISH_CHANNEL)

        # A low-contrast fish is detectable mainly by its motion.
        is_low_contrast = has_motion and self.should_apply("faint_fish", rng)
        background = composite.image.copy() if is_low_contrast else None
        if self.real_sprites and self.should_apply("real_fish", rng):
            paste_random_sprite(self.real_sprites)
        for _ in range(rng.integers(4) if is_rendered else self.should_apply("rendered_fish", rng)):
            paste_random_sprite(self.rendered_sprites)
        if self.real_sprites and self.should_apply("shoal", rng):
            paste_random_sprite(self.real_sprites, shoal=True)
        if background is not None:
            opacity = rng.uniform(0.3, 0.7)
            composite.image = cv2.addWeighted(composite.image, opacity, background, 1 - opacity, 0)

    def _add_plume(self, composite: CompositeImage, rng: Generator) -> None:
        alpha = np.zeros_like(composite.pasted_mask, np.float32)
        bgr = transforms.swap_red_blue(composite.image)
        Plume(rng, int(rng.integers(120, 400))).draw(bgr, alpha, 0)
        composite.image = transforms.swap_red_blue(bgr)
        composite.label_pasted_object(cv2.blur(alpha, (5, 5)) + 0.15, BUBBLES_CHANNEL)

    def _apply_photometric_augmentation(self, image: np.ndarray, rng: Generator) -> np.ndarray:
        """Return the augmented float `image` as uint8."""
        image = transforms.apply_gain_offset(image, rng.uniform(0.8, 1.25, 3))
        if self.should_apply("other_water", rng):
            image = transforms.jitter_water(image, rng, 0.8)
        if self.should_apply("lamp", rng):
            image = transforms.simulate_lamps(image, rng)
        if self.should_apply("grey", rng):
            image = cv2.transform(image, np.tile(transforms.RGB_TO_LUMA, (3, 1)))
        if self.should_apply("blur", rng):
            image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 1.5))
        if self.should_apply("noise", rng):
            image += rng.uniform(0, 0.025) * rng.standard_normal(image.shape, np.float32)
        return cv2.addWeighted(image, 255, image, 0, 0, dtype=cv2.CV_8U)

    def _build_frame_difference(
        self, composite: CompositeImage, augmented: np.ndarray, rng: Generator
    ) -> np.ndarray:
        """Return the detector's `change` input.

        Pasted objects get synthetic motion. So do the image's own labeled objects and robots,
        unless it has a recorded difference.
        """

        def halve_resolution(image: np.ndarray) -> np.ndarray:
            return cv2.resize(image, get_size(self.zero_difference))

        gray = to_gray_float(halve_resolution(augmented))
        pasted_mask = halve_resolution(composite.pasted_mask) > 127
        moving_mask = np.maximum.reduce(cv2.split(halve_resolution(composite.labels))) > 200
        moving_mask |= halve_resolution(composite.equipment_mask) > 127
        foreground_mask, recorded = pasted_mask & ~moving_mask, np.float32(0)
        if composite.recorded_difference is not None:
            original_gray = to_gray_float(halve_resolution(composite.image))
            contrast_gain = gray.std() / (255 * original_gray.std() + 1e-3)
            recorded = (
                halve_resolution(composite.recorded_difference) * contrast_gain * ~pasted_mask
            )
            moving_mask = moving_mask & pasted_mask
        synthetic = motion.synthesize_frame_difference(gray, moving_mask, foreground_mask, rng)
        return normalize_frame_difference(synthetic + recorded)

    def predict(self, network: nn.Module, *batch: Tensor) -> Tensor:
        return resize_like(network(batch[0], batch[2])[0].float(), batch[0]).sigmoid()

    def compute_scores(self, prediction: Tensor, *batch: Tensor) -> dict[str, float]:
        masks, moving_masks = (prediction > 0.5).tensor_split([self.still_example_count])
        labels, moving_labels = batch[1].tensor_split([self.still_example_count])
        scores = compute_pooled_iou(masks, labels)
        # A few large, inconsistently labeled animals dominate pooled IoU, so add a per-image mean.
        image_ious = [
            compute_pooled_iou(mask[None], label[None])["fish_iou"]
            for mask, label in zip(masks, labels, strict=True)
            if label[FISH_CHANNEL].max() > 0.6
        ]
        scores["fish_iou_per_picture"] = sum(image_ious) / max(len(image_ious), 1)
        mean_iou = sum(scores.values()) / len(scores)
        erased = compute_erased_fraction(moving_masks, batch[3][self.still_example_count :] > 0)
        # A run without the equipment loss is ranked by IoU alone, as its stored best score is.
        score = mean_iou - erased if self.config.loss.get("equipment") else mean_iou
        return {
            "score": score if self.has_validation_labels else 0.0,
            "mean_iou": mean_iou,
            **scores,
            "moving_fish_iou": compute_pooled_iou(moving_masks, moving_labels)["fish_iou"],
            "equipment_erased": erased,
        }


def compute_erased_fraction(masks: Tensor, equipment_masks: Tensor) -> float:
    """Return the fraction of the objects, at most one per example, that are detected as fish."""
    areas = equipment_masks.sum((1, 2, 3))
    detected_areas = (masks[:, [FISH_CHANNEL]] & equipment_masks).sum((1, 2, 3))
    erased_count = int((detected_areas > MIN_ERASED_FRACTION * areas).sum())
    return erased_count / max(int(areas.count_nonzero()), 1)


def label_negatives(frames: list[np.ndarray]) -> list[LabeledImage]:
    """Return `frames`, which have one size, without fish or bubbles. They may contain divers."""
    labels = np.full_like(frames[0], (0, 0, IGNORE_LABEL)) if frames else np.empty(0)
    return [LabeledImage(frame, labels) for frame in frames]


def to_gray_float(rgb: np.ndarray) -> np.ndarray:
    """Return float32 grayscale, in the value range of `rgb`."""
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
