"""Hard negative mining: negatives that cause false positives are sampled more often."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from tqdm import trange

from uw_recon_ros.utils.image_ops import Size

from ..precision import DEVICE
from ..tensors import to_batch
from .transforms import resize_image

BATCH_SIZE = 16


@torch.no_grad()
def compute_max_confidences(
    detector: nn.Module, images: Sequence[np.ndarray], size: Size
) -> np.ndarray:
    """Return the maximum fish or bubbles probability of each image."""
    confidences, detector = [], detector.to(DEVICE)
    for start in trange(0, len(images), BATCH_SIZE, desc="mining", leave=False, disable=None):
        batch = to_batch([resize_image(x, size) for x in images[start : start + BATCH_SIZE]])
        (logits,) = detector(batch.to(DEVICE))
        confidences.append(logits[:, :2].amax((1, 2, 3)).sigmoid())
    return torch.cat(confidences).double().cpu().numpy()


def compute_sampling_probabilities(confidences: np.ndarray) -> np.ndarray:
    weights = confidences.round(2) + 0.01  # rounded, so that a resumed run samples the same images
    return weights / weights.sum()
