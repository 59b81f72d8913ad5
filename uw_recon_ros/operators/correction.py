"""Applying a correction: the restored image, and the navigation image from a grayscale one."""

import torch
from torch import Tensor, nn

from ..networks.layers import resize_like
from ..utils.image_ops import LUMA
from ..utils.tone_mapping import CHROMA_THRESHOLD, HIGHLIGHT_LINES, OVERFLOW_LEVEL, OVERFLOW_WEIGHT
from .layout import to_batch, to_pixels

BLUE_LUMA, _, RED_LUMA = LUMA.tolist()


class ApplyCorrection(nn.Module):
    def __init__(self, compress_highlights: bool, max_value: float) -> None:
        super().__init__()
        self.compress_highlights, self.max_value = compress_highlights, max_value

    def forward(self, image: Tensor, matrix: Tensor, field: Tensor) -> tuple[Tensor]:
        """`field` is `Correction.stack_fields()`: HWC, at any resolution."""
        raw, channel_count = to_batch(image) / self.max_value, image.shape[2]
        field = resize_like(to_batch(field), raw)
        gain, offset = field[:, :channel_count], field[:, channel_count : 2 * channel_count]
        # Not a matrix product, which a GPU may round to TF32.
        values = (matrix[:, :, None, None] * raw).sum(1)[None] * gain + offset
        if field.shape[1] > 2 * channel_count:
            values = denoise_chroma(values, field[:, 2 * channel_count :])
        if self.compress_highlights:
            values = compress_highlights(values, raw.amax(1, keepdim=True))
        return (to_pixels(values * self.max_value, self.max_value),)


def denoise_chroma(values: Tensor, chroma_field: Tensor) -> Tensor:
    """Attenuate small deviations from the field's chroma. Luma and large ones are unchanged."""
    blue, green, red = values.chunk(3, 1)
    blue_target, red_target, noise_gain = chroma_field.chunk(3, 1)
    blue_error, red_error = blue - green - blue_target, red - green - red_target
    signal = (blue_error * blue_error + red_error * red_error) * noise_gain * noise_gain
    attenuation = (1 - noise_gain - signal / CHROMA_THRESHOLD**2).clamp(min=0)
    blue_error, red_error = attenuation * blue_error, attenuation * red_error
    luma_error = BLUE_LUMA * blue_error + RED_LUMA * red_error
    return torch.cat([blue - blue_error, green, red - red_error], 1) + luma_error


def compress_highlights(values: Tensor, raw_peak: Tensor) -> Tensor:
    """Limit each pixel to the highlight curve of its peak channel.

    The limit is at least `raw_peak`, so white stays white.
    """
    peak = values.amax(1, keepdim=True)
    first, second = (slope * peak + intercept for slope, intercept in HIGHLIGHT_LINES)
    limit = torch.maximum(raw_peak, torch.minimum(first, second))
    return torch.minimum(values - OVERFLOW_WEIGHT * (peak - OVERFLOW_LEVEL).clamp(min=0), limit)
