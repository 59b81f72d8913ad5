"""The inpainting paper's losses: consistency, contrastive, WGAN-GP and relativistic."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from ..pretrained import load_imagenet_weights

VGG_CHANNELS = 512  # at relu4_3


class Vgg16(nn.Module):
    """VGG-16 up to relu4_3, which is at 1/8 scale like the coherence layer."""

    def __init__(self) -> None:
        super().__init__()
        self.features, in_channels = nn.Sequential(), 3
        # 0 denotes max pooling.
        for width in (64, 64, 0, 128, 128, 0, 256, 256, 256, 0, 512, 512, VGG_CHANNELS):
            if width:
                self.features.extend([nn.Conv2d(in_channels, width, 3, padding=1), nn.ReLU()])
                in_channels = width
            else:
                self.features.append(nn.MaxPool2d(2))
        load_imagenet_weights(self, "vgg16.tv_in1k")
        self.requires_grad_(False)

    def forward(self, image: Tensor) -> Tensor:
        return self.features((image - 0.45) / 0.225)


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).mean() / mask.mean().clamp_min(1e-3)


def compute_consistency_loss(
    encoded: Tensor, decoded: Tensor, target_features: Tensor, hole: Tensor
) -> Tensor:
    """Return equation 18: the MSE in the hole of both sides of the coherence layer against VGG."""
    errors = (encoded - target_features).square() + (decoded - target_features).square()
    return compute_masked_mean(errors, F.max_pool2d(hole, 8))


def compute_contrastive_loss(
    output_features: Tensor, target_features: Tensor, temperature: float = 0.1
) -> Tensor:
    """Return equations 15 to 17: InfoNCE, with the batch's other targets as negatives."""
    anchors, targets = (
        F.normalize(x.float().mean((2, 3)), dim=1) for x in (output_features, target_features)
    )
    positive_indices = torch.arange(len(anchors), device=anchors.device)
    return F.cross_entropy(anchors @ targets.T / temperature, positive_indices)


def build_discriminator(*widths: int) -> nn.Sequential:
    """Return a patch discriminator without batch norm, which would break the gradient penalty."""
    layers = nn.Sequential()
    for in_channels, out_channels in pairwise(widths):
        layers.extend([nn.Conv2d(in_channels, out_channels, 4, 2, 1), nn.LeakyReLU(0.2)])
    return layers.append(nn.Conv2d(widths[-1], 1, 3, padding=1))


def score_frozen(discriminator: nn.Module, fake: Tensor) -> Tensor:
    """Return `discriminator(fake)` with gradients for `fake` only.

    One backward pass can then train both the generator and the discriminator.
    """
    detached = {name: parameter.detach() for name, parameter in discriminator.named_parameters()}
    return functional_call(discriminator, detached, fake)


def compute_gradient_penalty(
    discriminator: nn.Module, real: Tensor, fake: Tensor, hole: Tensor
) -> Tensor:
    """Return equation 9, restricted to the hole."""
    weights = torch.rand(len(real), 1, 1, 1, device=real.device)
    interpolated = torch.lerp(real, fake, weights).requires_grad_()
    score = discriminator(interpolated).mean((1, 2, 3)).sum()
    (gradient,) = torch.autograd.grad(score, interpolated, create_graph=True)
    return ((gradient * hole).flatten(1).norm(dim=1) - 1).square().mean()


def compute_wasserstein_losses(
    discriminator: nn.Module, real: Tensor, fake: Tensor, hole: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the generator's and the discriminator's WGAN-GP loss."""
    penalty = compute_gradient_penalty(discriminator, real, fake.detach(), hole)
    distance = discriminator(real).mean() - discriminator(fake.detach()).mean()
    return -score_frozen(discriminator, fake).mean(), 10 * penalty - distance


def compute_relativistic_margin_loss(positive: Tensor, negative: Tensor) -> Tensor:
    """Return the relativistic average least squares loss: 0 if `positive` is `negative` + 1."""
    positive_loss = (positive - negative.mean() - 1).square().mean()
    return positive_loss + (negative - positive.mean() + 1).square().mean()


def compute_relativistic_losses(
    discriminator: nn.Module, real: Tensor, fake: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the generator's and the discriminator's loss (equation 14)."""
    real_scores = discriminator(real).float()
    generator_loss = compute_relativistic_margin_loss(
        score_frozen(discriminator, fake).float(), real_scores.detach()
    )
    fake_scores = discriminator(fake.detach()).float()
    return generator_loss, compute_relativistic_margin_loss(real_scores, fake_scores)
