"""Conversion of NumPy images to batch tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def stack_images(images: Sequence[np.ndarray]) -> Tensor:
    """Return HW or HWC images as one NCHW tensor of the same dtype, in channels-last layout."""
    stack = np.stack([np.atleast_3d(image) for image in images])
    return torch.from_numpy(stack).permute(0, 3, 1, 2)


def to_float_tensor(tensor: Tensor) -> Tensor:
    """Return float32. uint8 is scaled to [0, 1]; other dtypes keep their values."""
    return tensor / 255 if tensor.dtype == torch.uint8 else tensor.float()


def to_batch(images: Sequence[np.ndarray]) -> Tensor:
    """Return a float32 NCHW tensor of images that are uint8, or float and already scaled."""
    return to_float_tensor(stack_images(images))
