"""Scattered data interpolation on an image pyramid."""

import cv2
import numpy as np

from ..utils.image_ops import get_size


def interpolate_push_pull(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return HxWxC `values`, interpolated smoothly from where `weight` is 1 to where it is 0."""
    if min(weight.shape) <= 2:
        positive_weight = (weight + np.float32(1e-9))[..., None]
        coarse = (values * positive_weight).sum((0, 1)) / positive_weight.sum()
    else:
        coarse_weight = cv2.pyrDown(weight)
        weighted_sum = np.atleast_3d(cv2.pyrDown(values * weight[..., None]))
        coarse = interpolate_push_pull(
            weighted_sum / np.maximum(coarse_weight, 1e-6)[..., None],
            np.minimum(3 * coarse_weight, 1),
        )
        coarse = np.atleast_3d(cv2.resize(coarse, get_size(weight)))
    return coarse + weight[..., None] * (values - coarse)
