"""The coarse-to-fine inpainter of "Fine reconstruction of underwater images with environmental
feature fusion". Unlike the paper's, it predicts a residual over a smooth initial fill.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import CoherenceLayer, EnvironmentAttention
from .layers import init_to_zero, make_conv_block, resize_like


def interpolate_push_pull(image: Tensor, hole: Tensor) -> Tensor:
    """Return a smooth fill of `hole`. `image` must be square, with a power-of-two side."""
    pyramid = [torch.cat([image * (1 - hole), 1 - hole], 1)]
    while pyramid[-1].shape[-1] > 1:
        pyramid.append(F.avg_pool2d(pyramid[-1], 2))
    filled = pyramid[-1][:, :3] / pyramid[-1][:, 3:].clamp_min(1e-3)
    for level in reversed(pyramid[:-1]):
        filled = level[:, :3] + (1 - level[:, 3:]) * resize_like(filled, level)
    return filled


class InpainterOutput(NamedTuple):
    image: Tensor
    encoded: Tensor  # 1/8-scale features before and after attention, for the consistency loss
    decoded: Tensor


class InpainterUNet(nn.Module):
    """A U-Net that applies `layer` at 1/8 scale and refines the initial `guess` inside the hole."""

    def __init__(self, layer: nn.Module, widths: Sequence[int]) -> None:
        super().__init__()
        self.layer = layer
        self.down = nn.ModuleList(make_conv_block(a, b, 2) for a, b in pairwise((4, *widths)))
        self.middle = nn.ModuleList(
            make_conv_block(widths[3], widths[3], 1, d) for d in (1, 2, 4, 1)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(widths[i + 1], widths[i], 1) for i in (2, 1, 0))
        self.up = nn.ModuleList(make_conv_block(widths[i], widths[i]) for i in (2, 1, 0))
        self.mix = make_conv_block(2 * widths[2], widths[2])
        self.head = init_to_zero(nn.Conv2d(widths[0], 12, 3, padding=1))

    def forward(self, guess: Tensor, hole: Tensor) -> InpainterOutput:
        x, skips = torch.cat([4 * (guess - 0.5), hole], 1), []
        for down in self.down:
            skips.append(x := down(x))
        for block in self.middle:
            x = x + block(x)
        x = self._upsample_and_merge(0, x, skips[2])
        decoded = self.mix(torch.cat([x, self.layer(x, F.max_pool2d(hole, 8))], 1))
        x = self._upsample_and_merge(2, self._upsample_and_merge(1, decoded, skips[1]), skips[0])
        residual = 0.25 * F.pixel_shuffle(self.head(x), 2).to(guess.dtype)
        return InpainterOutput(guess + hole * residual, skips[2], decoded)

    def _upsample_and_merge(self, level: int, x: Tensor, skip: Tensor) -> Tensor:
        return self.up[level](skip + resize_like(self.narrow[level](x), skip))


class Inpainter(nn.Module):
    def __init__(self, widths: Sequence[int] = (24, 48, 96, 160)) -> None:
        super().__init__()
        self.attention_width = widths[2]
        self.coarse = InpainterUNet(EnvironmentAttention(widths[2]), widths)
        self.fine = InpainterUNet(CoherenceLayer(), widths)

    def run_stages(self, image: Tensor, hole: Tensor) -> tuple[InpainterOutput, InpainterOutput]:
        """Return the outputs of the coarse stage and the fine stage."""
        coarse = self.coarse(interpolate_push_pull(image, hole), hole)
        return coarse, self.fine(coarse.image, hole)

    def forward(self, image: Tensor, hole: Tensor) -> tuple[Tensor]:
        return (self.run_stages(image, hole)[1].image,)
