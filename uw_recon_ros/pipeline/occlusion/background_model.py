"""A per-pixel running mean of the background's color, excluding detected occluders.

Vegetation that sways, or that a fish uncovers, shows motion and may resemble a fish. Unlike a fish,
it introduces no color that is absent from the model in its neighborhood.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ...utils.image_ops import LUMA, Size, dilate_mask
from ..masks import LowResMask
from ..motion.dense_flow import FramePair
from ..motion.plane_parallax import SAMPLE_GRID


@dataclass(frozen=True)
class BackgroundModelConfig:
    averaging_time: float = 2.0  # seconds
    min_observed_time: float = 0.6  # seconds after which a pixel's model is valid
    radius: int = 3  # low-resolution pixels by which the background or a detection may be offset
    color_tolerance: float = 6.0  # 8-bit levels beyond the range of the colors within `radius`


def compute_opponent_colors(thumbnail: np.ndarray, size: Size) -> np.ndarray:
    """Return luma, blue - green and red - green. Chroma is doubled, because water attenuates it."""
    matrix = np.array([LUMA, (2, -2, 0), (0, -2, 2)], np.float32)
    return cv2.blur(cv2.transform(cv2.resize(thumbnail, size).astype(np.float32), matrix), (3, 3))


class BackgroundModel(NamedTuple):
    """An immutable model, as low-resolution maps."""

    mean_colors: np.ndarray
    observed_time: np.ndarray  # seconds
    config: BackgroundModelConfig

    @classmethod
    def create_empty(cls, colors: np.ndarray, config: BackgroundModelConfig) -> "BackgroundModel":
        """Return a model of the shape of `colors`, in which no pixel has been observed."""
        return cls(colors, np.zeros(colors.shape[:2], np.float32), config)

    @property
    def is_valid(self) -> np.ndarray:
        return self.observed_time > self.config.min_observed_time

    def warp_to_frame(self, pair: FramePair) -> "BackgroundModel":
        """Return the model of `pair.previous` in the coordinates of `pair.current`."""
        observed_time = pair.warp_by_camera_motion(self.observed_time) * pair.overlap
        mean_colors = pair.warp_by_camera_motion(self.mean_colors)
        return BackgroundModel(mean_colors, observed_time, self.config)

    def add_observation(
        self, colors: np.ndarray, detection_mask: LowResMask, duration: float
    ) -> "BackgroundModel":
        config = self.config
        is_background = dilate_mask(detection_mask, config.radius) == 0
        weight = np.float32(min(duration, config.averaging_time)) * is_background
        observed_time = np.minimum(self.observed_time + weight, config.averaging_time)
        mean_colors = cv2.blendLinear(colors, self.mean_colors, weight, observed_time - weight)
        return BackgroundModel(mean_colors, observed_time, config)

    def match_colors(self, colors: np.ndarray) -> np.ndarray:
        """Return True for each valid pixel whose color is within its neighborhood's range."""
        config, valid = self.config, self.is_valid
        samples = (colors - self.mean_colors)[SAMPLE_GRID][valid[SAMPLE_GRID]]
        if not len(samples):
            return np.zeros_like(valid)
        # The camera's exposure and white balance offset all pixels equally.
        offset = np.median(samples, axis=0)
        kernel = np.ones((2 * config.radius + 1,) * 2, np.uint8)
        min_colors = cv2.erode(np.where(valid[..., None], self.mean_colors, np.inf), kernel)
        max_colors = cv2.dilate(np.where(valid[..., None], self.mean_colors, -np.inf), kernel)
        distance = np.maximum(min_colors + offset - colors, colors - offset - max_colors)
        return valid & (distance < config.color_tolerance).all(axis=2)
