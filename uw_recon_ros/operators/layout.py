"""Conversions between HWC images and the NCHW batches that torch resamples."""

from torch import Tensor


def to_batch(image: Tensor) -> Tensor:
    return image.permute(2, 0, 1)[None]


def to_pixels(batch: Tensor, max_value: float) -> Tensor:
    """Return an HWC image, rounded and saturated, so that a cast to an integer type is exact."""
    return (batch[0] + 0.5).clamp(0, max_value).floor().permute(1, 2, 0)
