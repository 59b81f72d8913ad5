"""The reduced images on which the host estimates motion and makes its decisions."""

import torch.nn.functional as F
from torch import Tensor, nn

from ..networks.restorer import downsample_frame
from ..utils.image_ops import LUMA, Size
from .layout import to_batch, to_pixels


class Downsample(nn.Module):
    """Approximates an area resize to `size`."""

    def __init__(self, size: Size, max_value: float) -> None:
        super().__init__()
        self.size, self.max_value = size, max_value

    def forward(self, image: Tensor) -> tuple[Tensor]:
        return (to_pixels(downsample_frame(to_batch(image), self.size), self.max_value),)


class Preprocess(Downsample):
    """Converts to grayscale. Returns that image, and the same at `size`."""

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        gray, (width, height) = to_batch(image), self.size
        if gray.shape[1] == 3:
            blue, green, red = LUMA.tolist()
            gray = blue * gray[:, :1] + green * gray[:, 1:2] + red * gray[:, 2:]
        small = gray
        while small.shape[3] >= 2 * width and small.shape[2] >= 2 * height:
            half_size = small.shape[2] // 2, small.shape[3] // 2
            small = F.interpolate(small, half_size, mode="bilinear")
        small = F.interpolate(small, (height, width), mode="bilinear")
        return to_pixels(gray, self.max_value), to_pixels(small, self.max_value)
