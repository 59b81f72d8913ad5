"""An image that may be in host memory, in GPU memory, or in both."""

from typing import Any

import numpy as np

from ..utils.image_ops import Size


class FrameBuffer:
    """An image in host memory. A GPU backend keeps its upload in `device_pixels`."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._pixels = pixels
        self.shape, self.dtype = pixels.shape, pixels.dtype
        self.device_pixels: Any = None

    @property
    def pixels(self) -> np.ndarray:
        return self._pixels

    @property
    def size(self) -> Size:
        return self.shape[1], self.shape[0]

    @property
    def is_gray(self) -> bool:
        return len(self.shape) == 2

    @property
    def max_value(self) -> int:
        return 255 if self.dtype == np.uint8 else 65535

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameBuffer, (self.pixels,)
