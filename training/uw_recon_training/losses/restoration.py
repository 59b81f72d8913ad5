"""The restoration paper's losses (equations 11 to 17), and our correction field's regularizers."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_log_mse_loss(image_mse: Tensor) -> Tensor:
    """Return the mean log of the per-image MSE, which weights all images equally, like PSNR."""
    return (image_mse + 2e-4).log().mean()


def compute_fast_ssim(a: Tensor, b: Tensor) -> Tensor:
    """Return SSIM over 8x8 box windows with stride 4, an approximation for training."""
    mean_a, mean_b, mean_squares, mean_product = (
        F.avg_pool2d(F.avg_pool2d(x, 4), 2, 1) for x in (a, b, a * a + b * b, a * b)
    )
    squared_means, product_of_means = mean_a * mean_a + mean_b * mean_b, mean_a * mean_b
    c1, c2 = 1e-4, 9e-4
    structure = (2 * (mean_product - product_of_means) + c2) / (mean_squares - squared_means + c2)
    luminance = (2 * product_of_means + c1) / (squared_means + c1)
    return (luminance * structure).mean()


def stretch_contrast(image: Tensor, std_count: float = 2.5) -> Tensor:
    """Map each channel's mean +- `std_count` standard deviations to [0, 1] (equations 16, 17)."""
    std, mean = torch.std_mean(image, (2, 3), correction=0, keepdim=True)
    return (0.5 + (image - mean) / (2 * std_count * std + 1e-6)).clamp(0, 1)


def remove_haze(image: Tensor, window_size: int = 15) -> Tensor:
    """Apply the dark channel prior (He et al., 2009), with a guided filter on the transmission."""

    def compute_dark_channel(x: Tensor) -> Tensor:
        return -F.max_pool2d(-x.amin(1, keepdim=True), window_size, 1, window_size // 2)

    def apply_box_filter(x: Tensor) -> Tensor:
        for shape in ((1, 41), (41, 1)):
            x = F.avg_pool2d(x, shape, 1, (shape[0] // 2, shape[1] // 2), count_include_pad=False)
        return x

    dark_channel = compute_dark_channel(image).flatten(2)
    top_indices = dark_channel.topk(max(1, dark_channel.shape[2] // 1000)).indices.expand(-1, 3, -1)
    airlight = image.flatten(2).gather(2, top_indices).mean(2)[..., None, None].clamp_min(1e-3)
    coarse, guide = 1 - 0.95 * compute_dark_channel(image / airlight), image.mean(1, keepdim=True)
    coarse_mean, guide_mean = apply_box_filter(coarse), apply_box_filter(guide)
    covariance = apply_box_filter(guide * coarse) - guide_mean * coarse_mean
    slope = covariance / (apply_box_filter(guide**2) - guide_mean**2 + 1e-3)
    transmission = apply_box_filter(slope) * guide + apply_box_filter(
        coarse_mean - slope * guide_mean
    )
    return ((image - airlight) / transmission.clamp(0.1, 1) + airlight).clamp(0, 1)


def compute_dehazing_loss(restored: Tensor, reference: Tensor) -> Tensor:
    return F.l1_loss(restored, remove_haze(stretch_contrast(reference)))


def compute_local_variance_loss(
    image: Tensor, exponent: float = 1.2, epsilon: float = 0.1
) -> Tensor:
    """Return equation 14, which penalizes noise (gradients whose 3x3 mean is 0) more than edges.

    The weights are detached, as in the iteratively reweighted solvers that the equation is from.
    """
    total = image.new_zeros(())
    for gradient in (image.diff(dim=3), image.diff(dim=2)):
        mean = F.avg_pool2d(gradient.detach(), 3, 1, 1, count_include_pad=False)
        total = total + (gradient / (mean.abs() ** exponent + epsilon)).square().mean()
    return total


def compute_clipping_loss(restored: Tensor, raw: Tensor, margin: float = 0.02) -> Tensor:
    """Return a hinge loss on values outside [margin, 1 - margin], where `raw` is not clipped."""
    undershoot, overshoot = (margin - restored).relu(), (restored - 1 + margin).relu()
    return (undershoot * (raw > 0.005) + overshoot * (raw < 0.995)).mean()


def compute_total_variation(field: Tensor) -> Tensor:
    """Return the field's total variation. Discontinuities cause halos in a large frame."""
    return field.diff(dim=2).abs().mean() + field.diff(dim=3).abs().mean()


def compute_warm_cast_loss(restored: Tensor, raw: Tensor, tolerance: float = 0.015) -> Tensor:
    """Return a hinge loss on red minus green beyond `raw`'s, in white or textureless areas."""
    restored, raw = F.avg_pool2d(restored, 2), F.avg_pool2d(raw, 2)
    raw_green = raw[:, 1]
    local_range = F.max_pool2d(raw_green, 3, 1, 1) + F.max_pool2d(-raw_green, 3, 1, 1)
    textureless_weight = (2 - local_range / 0.012).clamp(0, 1)
    white_weight = ((restored.detach().amin(1) - 0.55) / 0.15).clamp(0, 1)
    allowed_cast = 2 * (raw[:, 0] - raw_green).relu()
    excess = (restored[:, 0] - restored[:, 1] - allowed_cast - tolerance).relu()
    return (torch.maximum(textureless_weight, white_weight) * excess).mean()
