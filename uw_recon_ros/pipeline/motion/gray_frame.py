"""The downsampled grayscale frame on which dense flow and feature matching operate."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ...utils.image_ops import Size, downsample_image, fit_size, to_gray, to_uint8
from ..masks import LOW_RES_SIDE
from .sparse_flow import normalize_local_contrast

CONTRAST_WINDOW = 21  # pixels; lower frequencies are treated as illumination
MAX_FEATURE_COUNT = 600


@dataclass(frozen=True)
class GrayFrame:
    """A uint8 grayscale frame at twice the low resolution."""

    gray: np.ndarray
    time: float = 0.0

    @classmethod
    def from_image(cls, image: np.ndarray, frame_size: Size, time: float = 0.0) -> "GrayFrame":
        """Return `image` resized as a frame of `frame_size` would be."""
        width, height = fit_size(frame_size, min(LOW_RES_SIDE, -(-max(frame_size) // 2)))
        return cls(downsample_image(to_gray(to_uint8(image)), (2 * width, 2 * height)), time)

    @property
    def low_res_size(self) -> Size:
        return self.gray.shape[1] // 2, self.gray.shape[0] // 2

    @cached_property
    def texture(self) -> np.ndarray:
        """The image after local contrast normalization."""
        return normalize_local_contrast(self.gray, CONTRAST_WINDOW)

    @cached_property
    def features(self) -> tuple[np.ndarray, np.ndarray | None]:
        """SIFT keypoint positions and descriptors."""
        sift = cv2.SIFT.create(MAX_FEATURE_COUNT)
        keypoints, descriptors = sift.detectAndCompute(self.texture, None)
        return np.array([keypoint.pt for keypoint in keypoints], np.float32), descriptors
