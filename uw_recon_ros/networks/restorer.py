"""The restorer of "Recovery of underwater images based on the attention mechanism and SOS
mechanism". With `output="pixels"` it is the paper's network. With `output="field"` it estimates,
from a thumbnail, a color correction for a frame of any size. That neither moves pixels nor
synthesizes texture.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import compute_spatial_mean, init_to_zero, resize_like

PAPER_DILATIONS = (2, 2, 2, 4, 4, 4, 1)
# Below this mean absolute deviation a frame is blank, and a correction would only amplify noise.
MIN_CONTRAST = 1 / 255
GAIN_BIAS = 1.0986  # ln 3, so that a gain, which lies between 0 and 4, starts at 1
GATE_OPEN_LOGIT = 8.0  # the gate logit that selects a single input


def apply_correction(frame: Tensor, matrix: Tensor, field: Tensor) -> Tensor:
    """Apply a 3x3 color matrix, then a smooth field of three gains and three offsets."""
    gain, offset = resize_like(field, frame).chunk(2, 1)
    mixed = (matrix @ frame.flatten(2)).unflatten(2, frame.shape[-2:])
    return torch.addcmul(offset, mixed, gain)


def compute_mean_and_std(x: Tensor) -> Tensor:
    mean = compute_spatial_mean(x)
    variance = compute_spatial_mean((x.float() - mean).square())
    return torch.cat([mean, (variance + 1e-4).sqrt()], 1).flatten(1).to(x.dtype)


class MeanStdAttention(nn.Module):
    """Channel attention from each channel's mean and standard deviation (equations 6 to 8)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(2 * width, width // 2)
        self.second = nn.Linear(width // 2, width // 2)
        self.third = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        statistics = compute_mean_and_std(x)
        first = self.first(statistics).relu()
        shift = self.third(torch.cat([first, self.second(first).relu()], 1))
        return x * (shift + statistics[:, : x.shape[1]]).sigmoid()[..., None, None]


class ResidualBlock(nn.Module):
    """A dilated block smooths its input first, to avoid gridding artifacts."""

    def __init__(self, width: int, attention: bool, dilation: int = 1, smooth: bool = True) -> None:
        super().__init__()
        size = 2 * dilation - 1
        smoothing = nn.Conv2d(width, width, size, padding=size // 2, groups=width, bias=False)
        nn.init.dirac_(smoothing.weight, groups=width)
        self.body = nn.Sequential(
            smoothing if smooth and dilation > 1 else nn.Identity(),
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1),
            MeanStdAttention(width) if attention else nn.Identity(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class Restorer(nn.Module):
    def __init__(
        self,
        output: str = "field",
        widths: Sequence[int] = (32, 48, 64),
        attention: bool = True,
        sos: bool = True,
        gated_fusion: bool = True,
        smoothed_dilation: bool = True,
        dilations: Sequence[int] = PAPER_DILATIONS,
    ) -> None:
        super().__init__()
        if output not in ("field", "pixels"):
            raise ValueError(f"the restorer's output must be 'field' or 'pixels', not {output!r}")
        self.is_image_to_image, self.sos = output == "pixels", sos
        stem_width, bottleneck_width = widths[0], widths[-1]
        width_pairs = list(pairwise(widths))
        self.stem = (
            nn.Conv2d(3, stem_width, 3, 1, 1)
            if self.is_image_to_image
            else nn.Conv2d(3, stem_width, 4, 4)
        )
        self.encode = nn.ModuleList(ResidualBlock(w, attention) for w, _ in width_pairs)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 3, 2, 1) for a, b in width_pairs)
        self.middle = nn.ModuleList(
            ResidualBlock(bottleneck_width, attention, dilation, smoothed_dilation)
            for dilation in dilations
        )
        self.gate = nn.Conv2d(3 * bottleneck_width, 3, 3, padding=1) if gated_fusion else None
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in reversed(width_pairs))
        self.boost = nn.ModuleList(ResidualBlock(w, attention) for w, _ in reversed(width_pairs))
        if self.is_image_to_image:
            self.pixels = nn.Conv2d(stem_width, 3, 3, padding=1)
        else:
            self.matrix = init_to_zero(nn.Linear(2 * bottleneck_width, 9))
            self.field = init_to_zero(nn.Conv2d(stem_width, 6, 3, padding=1))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the restored image, or the `matrix` and `field` for `apply_correction`."""
        x, skips = self.stem(4 * (image - 0.5)), []
        for encode, down in zip(self.encode, self.down, strict=True):
            skips.append(encode(x))
            x = down(skips[-1])
        x = bottleneck = self._run_bottleneck(x)
        for up, boost, skip in zip(self.up, self.boost, reversed(skips), strict=True):
            x = resize_like(up(x), skip)
            x = boost(skip + x) - x if self.sos else boost(skip + x)  # equation 5
        if self.is_image_to_image:
            return (self.pixels(x).to(image.dtype).sigmoid(),)

        deviation = (image.float() - compute_spatial_mean(image)).abs()
        contrast = compute_spatial_mean(deviation).mean(1, keepdim=True)
        confidence = (contrast / MIN_CONTRAST - 1).clamp(0, 1).to(image.dtype)
        statistics = compute_mean_and_std(bottleneck)
        residual = 0.25 * self.matrix(statistics).to(image.dtype).view(-1, 3, 3)
        gain, offset = (confidence * self.field(x).to(image.dtype)).chunk(2, 1)
        field = torch.cat([4 * (gain - GAIN_BIAS).sigmoid(), 2 * offset.sigmoid() - 1], 1)
        matrix = confidence[:, 0] * residual + torch.eye(3, dtype=image.dtype, device=image.device)
        return matrix, field

    def load_weights_from(self, source: "Restorer") -> None:
        """Load the weights of `source`, which may have more or fewer dilated blocks, or no gate.

        Layers that `source` lacks are initialized to the identity.
        """
        for block in self.middle[len(source.middle) :]:
            init_to_zero(block.get_submodule("body.3"))
        if self.gate is not None and source.gate is None:
            init_to_zero(self.gate).get_parameter("bias").data[-1] = GATE_OPEN_LOGIT
        state, source_state = self.state_dict(), source.state_dict()
        unmatched_names = state.keys() ^ source_state.keys()
        if any(not name.startswith(("middle.", "gate.")) for name in unmatched_names):
            raise RuntimeError("the two restorers differ in more than their dilated blocks")
        self.load_state_dict({name: source_state.get(name, x) for name, x in state.items()})

    def _run_bottleneck(self, x: Tensor) -> Tensor:
        """Run the dilated blocks, and fuse the features of three depths (equations 9, 10)."""
        features = [x]
        for block in self.middle:
            features.append(block(features[-1]))
        if self.gate is None:
            return features[-1]
        first, middle, last = features[0], features[len(self.middle) // 2], features[-1]
        weights = self.gate(torch.cat([first, middle, last], 1)).softmax(1)
        return weights[:, :1] * first + weights[:, 1:2] * middle + weights[:, 2:] * last


def downsample_frame(frame: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize to `size` (width, height) like `image_ops.downsample_image` does on the CPU."""
    width, height = size
    if frame.shape[-2] <= 2 * height and frame.shape[-1] <= 2 * width:
        return F.interpolate(frame, (height, width), mode="bilinear")
    return F.avg_pool2d(F.interpolate(frame, (2 * height, 2 * width), mode="bilinear"), 2)
