"""Pseudo-labels from a teacher that is too large to ship: a small head on frozen DINOv2 features.

They let the detector train on far more scenes than SUIM has.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

from uw_recon_ros.networks.layers import make_conv_block, resize_like

from ..data.files import log_skipped
from ..data.loading import (
    get_pseudo_label_stem,
    read_labeled_images,
    read_sample_image,
    write_pseudo_label,
)
from ..data.samples import DatasetSample
from ..data.splits import Parts
from ..data.transforms import resize_image
from ..losses.segmentation import compute_pooled_iou, compute_segmentation_loss
from ..precision import DEVICE, autocast
from ..tensors import to_batch

IMAGE_SIZE = (448, 336)
PATCH_SIZE = 14
MAX_HELD_OUT_SIMILARITY = 0.85  # cosine of two embeddings, above which they show the same scene
MIN_MEAN_CONFIDENCE = 0.86  # over the pixels of an image that are predicted as one class


class TeacherInputs(NamedTuple):
    """Each tensor has a batch dimension."""

    features: Tensor  # fp16 patch features from two DINOv2 layers
    images: Tensor  # at half of IMAGE_SIZE
    embeddings: Tensor  # the last layer's class token, normalized


class SegmentationHead(nn.Module):
    """Fuses DINOv2's semantic features with a shallow image branch that localizes edges."""

    def __init__(self, feature_channels: int) -> None:
        super().__init__()
        self.semantic_branch = nn.Sequential(
            nn.Dropout2d(0.15),
            nn.Conv2d(feature_channels, 96, 1),
            nn.GELU(),
            make_conv_block(96, 32),
        )
        self.edge_branch = nn.Sequential(make_conv_block(3, 16, 2), make_conv_block(16, 16))
        self.classifier = nn.Sequential(make_conv_block(48, 24), nn.Conv2d(24, 3, 3, padding=1))

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        edges = self.edge_branch(4 * (image - 0.5))
        semantics = resize_like(self.semantic_branch(features), edges)
        return self.classifier(torch.cat([semantics, edges], 1)).float()


class Dinov2Teacher:
    def __init__(self, model_name: str, patches_per_row: int) -> None:
        from transformers import Dinov2Model

        self.grid_shape = patches_per_row * IMAGE_SIZE[1] // IMAGE_SIZE[0], patches_per_row
        self.backbone = Dinov2Model.from_pretrained(model_name).to(DEVICE).eval()
        head = SegmentationHead(2 * self.backbone.config.hidden_size)
        self.head = head.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def extract_features(self, image: np.ndarray) -> TeacherInputs:
        batch = to_batch([image]).to(DEVICE)
        input_shape = [count * PATCH_SIZE for count in self.grid_shape]
        resized = F.interpolate(batch, input_shape, mode="bilinear", antialias=True)
        with autocast():
            output = self.backbone((resized - 0.45) / 0.225, output_hidden_states=True)
        tokens = torch.cat([self.backbone.layernorm(output.hidden_states[i]) for i in (-4, -1)], 2)
        features = tokens[:, 1:].unflatten(1, self.grid_shape).permute(0, 3, 1, 2)
        embedding = F.normalize(tokens[0, 0].chunk(2)[1], dim=0)
        return TeacherInputs(features.half(), F.avg_pool2d(batch, 2), embedding[None])

    def extract_dataset_features(
        self, samples: Sequence[DatasetSample], part: str
    ) -> tuple[TeacherInputs, Tensor]:
        """Return the inputs of all labeled `samples`, and their labels at a quarter of the size."""
        pairs = [x[:2] for x in read_labeled_images(samples, IMAGE_SIZE, part)]
        progress = tqdm(pairs, "extracting features", disable=None)
        inputs = [self.extract_features(image) for image, _ in progress]
        labels = to_batch([cv2.resize(label, None, fx=0.25, fy=0.25) for _, label in pairs])
        return TeacherInputs(*map(torch.cat, zip(*inputs, strict=True))), labels.to(DEVICE)

    def predict_logits(self, features: Tensor, images: Tensor) -> Tensor:
        with autocast():
            return self.head(features.float(), images)

    def train_head(self, inputs: TeacherInputs, labels: Tensor, step_count: int) -> None:
        optimizer = torch.optim.AdamW(self.head.parameters(), weight_decay=0.05)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, step_count, pct_start=0.1)
        for step in tqdm(range(step_count), "training", disable=None):
            indices = torch.randint(len(labels), (12,))
            features, images, targets = (
                tensor[indices].flip(3) if step % 2 else tensor[indices]
                for tensor in (inputs.features, inputs.images, labels)
            )
            optimizer.zero_grad()
            compute_segmentation_loss(self.predict_logits(features, images), targets).backward()
            optimizer.step()
            scheduler.step()
        self.head.eval().requires_grad_(False)


def has_low_confidence(labels: np.ndarray) -> bool:
    """Return whether the pixels of any predicted class average below MIN_MEAN_CONFIDENCE.

    Such a detection is as often coral as a distant shoal, so neither label is safe to train on.
    """
    positives = (channel[channel > 127] for channel in labels.transpose(2, 0, 1))
    return any(values.size and values.mean() < 255 * MIN_MEAN_CONFIDENCE for values in positives)


def label_images(
    teacher: Dinov2Teacher,
    parts: Parts,
    samples: Sequence[DatasetSample],
    output_directory: Path,
    step_count: int,
) -> dict[str, float]:
    """Train `teacher` on a labeled dataset's `parts`, then write pseudo-labels for `samples`.

    Skip the images that have low confidence or resemble a held-out image. Return the teacher's
    validation IoU, and the numbers of labeled and skipped images.
    """

    def extract_part(part: str) -> tuple[TeacherInputs, Tensor]:
        return teacher.extract_dataset_features(parts[part], part)

    torch.manual_seed(0)
    teacher.train_head(*extract_part("train"), step_count)
    (features, images, held_out_embeddings), targets = extract_part("val")
    scores = compute_pooled_iou(teacher.predict_logits(features, images) > 0, targets)
    tqdm.write(f"teacher on the validation set: {scores}")
    if parts.get("test"):
        test_embeddings = extract_part("test")[0].embeddings
        held_out_embeddings = torch.cat([held_out_embeddings, test_embeddings])
    labeled_count, skipped_paths = 0, defaultdict(list)
    for sample in tqdm(samples, "labeling", disable=None):
        image = resize_image(read_sample_image(sample), IMAGE_SIZE)
        inputs = teacher.extract_features(image)
        if (held_out_embeddings @ inputs.embeddings[0]).max() > MAX_HELD_OUT_SIMILARITY:
            skipped_paths["it is similar to a val or test image"].append(sample.image_path)
            continue
        logits = teacher.predict_logits(inputs.features, inputs.images)
        probabilities = F.interpolate(logits, IMAGE_SIZE[::-1], mode="bilinear").sigmoid()
        labels = (255 * probabilities[0]).round().byte().permute(1, 2, 0).cpu().numpy()
        if has_low_confidence(labels):
            skipped_paths["it has a low-confidence detection"].append(sample.image_path)
            continue
        labeled_count += 1
        write_pseudo_label(
            output_directory, get_pseudo_label_stem(sample.image_path), image, labels
        )
    for reason, paths in skipped_paths.items():
        log_skipped(str(output_directory), reason, paths)
    return scores | {"labelled": labeled_count, "left_out": len(samples) - labeled_count}
