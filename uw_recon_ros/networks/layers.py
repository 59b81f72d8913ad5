"""Layers that more than one network uses."""

import torch.nn.functional as F
from torch import Tensor, nn


def resize_like(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[-2:], mode="bilinear")


def compute_spatial_mean(x: Tensor) -> Tensor:
    """Return each channel's mean in fp32, because the sum over an image overflows fp16."""
    return x.float().mean((2, 3), keepdim=True)


def make_conv_block(
    in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def init_to_zero(layer: nn.Module) -> nn.Module:
    """Zero the parameters and return `layer`, so that a residual branch starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
