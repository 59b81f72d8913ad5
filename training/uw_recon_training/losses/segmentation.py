"""Segmentation loss and IoU. Labels are in [0, 1], with one channel per class."""

import torch.nn.functional as F
from torch import Tensor

from uw_recon_ros.models import CLASSES


def compute_valid_mask(labels: Tensor) -> Tensor:
    """Return False for labels within 0.1 of 0.5, which are ignored."""
    return (labels - 0.5).abs() > 0.1


def compute_segmentation_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return binary cross-entropy plus a Dice loss, which gives weight to rare classes."""
    valid = compute_valid_mask(labels).float()
    predicted, target = logits.sigmoid() * valid, labels * valid
    intersection = (predicted * target).sum((0, 2, 3))
    dice = (2 * intersection + 50) / ((predicted + target).sum((0, 2, 3)) + 50)
    cross_entropy = F.binary_cross_entropy_with_logits(logits, labels, valid)
    return 4 * cross_entropy + 1 - (2 * dice[0] + dice[1] + dice[2]) / 4


def compute_equipment_loss(logits: Tensor, equipment_mask: Tensor) -> Tensor:
    """Return a soft hinge on the fish logits above -1 inside `equipment_mask`.

    It is normalized per image, so that a small object has almost the weight of a large one.
    """
    penalty = (F.softplus(logits[:, :1] + 1) * equipment_mask).sum((1, 2, 3))
    return (penalty / (equipment_mask.sum((1, 2, 3)) + 20)).mean()


def compute_pooled_iou(predicted: Tensor, labels: Tensor) -> dict[str, float]:
    """Return the IoU of a boolean prediction over the batch's valid pixels, keyed CLASS_iou."""
    target, valid = labels > 0.5, compute_valid_mask(labels)
    intersection, union = (
        (mask & valid).sum((0, 2, 3)) for mask in (predicted & target, predicted | target)
    )
    iou = (intersection / union.clamp_min(1)).tolist()
    return {f"{name}_iou": value for name, value in zip(CLASSES, iou, strict=True)}
