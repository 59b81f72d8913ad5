"""The occlusion detector: MobileNetV3-Large (Howard et al., 2019) with a feature pyramid.

The backbone's layers have timm's names, so that its ImageNet weights load.
"""

from collections.abc import Iterator

import torch.nn.functional as F
from torch import Tensor, nn

from .layers import compute_spatial_mean, init_to_zero, make_conv_block, resize_like

# Per stage: whether it uses hard swish, the kernel size, the output channels, and each block's
# (expansion, squeeze-excite) channels. All but the fourth start by halving the resolution.
STAGES = (
    (False, 3, 24, ((64, 0), (72, 0))),
    (False, 5, 40, ((72, 24), (120, 32), (120, 32))),
    (True, 3, 80, ((240, 0), (200, 0), (184, 0), (184, 0))),
    (True, 3, 112, ((480, 120), (672, 168))),
    (True, 5, 160, ((672, 168), (960, 240), (960, 240))),
)


def make_depthwise_conv(width: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, stride, kernel // 2, groups=width, bias=False)


class SqueezeExcite(nn.Module):
    def __init__(self, width: int, se_channels: int) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(width, se_channels, 1)
        self.conv_expand = nn.Conv2d(se_channels, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        squeezed = self.conv_reduce(compute_spatial_mean(x).to(x.dtype)).relu()
        return x * F.hardsigmoid(self.conv_expand(squeezed))


class SeparableBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = make_depthwise_conv(width, 3), nn.BatchNorm2d(width)
        self.conv_pw, self.bn2 = nn.Conv2d(width, width, 1, bias=False), nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bn2(self.conv_pw(self.bn1(self.conv_dw(x)).relu_()))


class InvertedResidual(nn.Module):
    def __init__(
        self,
        in_channels: int,
        mid_channels: int,
        se_channels: int,
        out_channels: int,
        kernel: int,
        stride: int,
        swish: bool,
    ) -> None:
        super().__init__()
        self.conv_pw = nn.Conv2d(in_channels, mid_channels, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(mid_channels)
        self.conv_dw = make_depthwise_conv(mid_channels, kernel, stride)
        self.bn2 = nn.BatchNorm2d(mid_channels)
        self.se = SqueezeExcite(mid_channels, se_channels) if se_channels else nn.Identity()
        self.conv_pwl = nn.Conv2d(mid_channels, out_channels, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(out_channels)
        self.act = nn.Hardswish() if swish else nn.ReLU(inplace=True)
        self.residual = in_channels == out_channels

    def forward(self, x: Tensor) -> Tensor:
        y = self.act(self.bn2(self.conv_dw(self.act(self.bn1(self.conv_pw(x))))))
        y = self.bn3(self.conv_pwl(self.se(y)))
        return x + y if self.residual else y


def make_motion_stem(width: int) -> nn.Sequential:
    """Return a stem without biases, so that a zero frame difference gives a zero output."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, 2, 2, bias=False),
        nn.ReLU(inplace=True),
        init_to_zero(nn.Conv2d(16, width, 3, padding=1, bias=False)),
    )


class Detector(nn.Module):
    """Outputs one logit map per class (fish, bubbles, diver), at a quarter of the input size.

    With `motion` it also takes `change`, a frame difference at half the input size, which reveals
    camouflaged fish. If `change` is None or zero, it classifies by appearance alone.
    """

    def __init__(self, width: int = 64, motion: bool = False) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16)
        self.blocks = nn.ModuleList([nn.Sequential(SeparableBlock(16))])
        in_channels = 16
        for swish, kernel, out_channels, blocks in STAGES:
            stage = nn.Sequential()
            for mid_channels, se_channels in blocks:
                stride = 2 if in_channels != out_channels and out_channels != 112 else 1
                stage.append(
                    InvertedResidual(
                        in_channels, mid_channels, se_channels, out_channels, kernel, stride, swish
                    )
                )
                in_channels = out_channels
            self.blocks.append(stage)
        self.motion = make_motion_stem(STAGES[0][2]) if motion else None
        self.context = make_conv_block(160, 2 * width)
        widths = (2 * width, width, width // 2)
        self.lateral = nn.ModuleList(
            nn.Conv2d(a, b, 1) for a, b in zip((112, 40, 24), widths, strict=True)
        )
        self.merge = nn.ModuleList(
            make_conv_block(a, b)
            for a, b in zip(widths, (width, width // 2, width // 2), strict=True)
        )
        self.head = nn.Conv2d(width // 2, 3, 1)
        self.head.get_parameter("bias").data.fill_(-3)

    def forward(self, image: Tensor, change: Tensor | None = None) -> tuple[Tensor]:
        return (self.decode(self.encode(image, change)),)

    def load_weights_from(self, other: "Detector") -> None:
        """Load the weights of `other`, which may have no motion stem."""
        stem = self.motion.state_dict(prefix="motion.") if self.motion else {}
        self.load_state_dict(stem | other.state_dict())

    def encode(self, image: Tensor, change: Tensor | None = None) -> list[Tensor]:
        """Return the backbone's features, from coarse to fine."""
        x = F.hardswish(self.bn1(self.conv_stem((image - 0.45) / 0.225)))
        x = self.blocks[1](self.blocks[0](x))
        if self.motion and change is not None:
            x = x + self.motion(change)
        levels = [x]
        for stage in self.blocks[2:]:
            levels.append(x := stage(x))
        return [levels[4], levels[3], levels[1], levels[0]]

    def decode(self, features: list[Tensor]) -> Tensor:
        x, finer = self.context(features[0]), features[1:]
        for lateral, merge, level in zip(self.lateral, self.merge, finer, strict=True):
            x = merge(lateral(level) + resize_like(x, level))
        return self.head(x)

    def get_decoder_parameters(self) -> Iterator[nn.Parameter]:
        for module in (self.context, self.lateral, self.merge, self.head):
            yield from module.parameters()
