"""Operations on corrections and on previews.

A preview is a frame at the resolution of a correction's gain and offset, as float BGR in [0, 1].
"""

from functools import lru_cache

import cv2
import numpy as np

from ...backends import Correction
from ...utils.image_ops import Size, downsample_image, get_size, to_float32
from ..types import Frame

Ramp = tuple[float, float]  # the inputs that `linear_step` maps to 0 and to 1


def create_preview(frame: Frame, size: Size) -> np.ndarray:
    """Return the preview of `frame`, with protected pixels set to the mean color of the others.

    The hull or an overlay therefore does not bias the statistics of the preview.
    """
    thumbnail, protect_mask = frame.thumbnail, frame.get_protect_mask(get_size(frame.thumbnail))
    if protect_mask is not None:
        thumbnail = thumbnail.copy()
        thumbnail[protect_mask > 0] = cv2.mean(thumbnail, ~protect_mask)[:3]
    return to_float32(downsample_image(thumbnail, size))


def correct_preview(preview: np.ndarray, correction: Correction) -> np.ndarray:
    """Return `preview` with `correction` applied, without clipping."""
    return cv2.transform(preview, correction.matrix) * correction.gain + correction.offset


def scale_correction(correction: Correction, gain: np.ndarray) -> Correction:
    """Return `correction` followed by a single-channel `gain` map of the same resolution."""
    gain = cv2.cvtColor(gain, cv2.COLOR_GRAY2BGR)
    return Correction(correction.matrix, correction.gain * gain, correction.offset * gain)


def blur_planes(planes: np.ndarray, sigma: float) -> np.ndarray:
    """Return `planes` blurred along the last two axes with a Gaussian, with replicated borders.

    For arrays as small as a preview, two matrix products are several times faster than a filter.
    """
    height, width = planes.shape[-2:]
    return create_blur_matrix(height, sigma) @ planes @ create_blur_matrix(width, sigma).T


def blur_channels(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return the HWC `image` blurred like `blur_planes`."""
    return cv2.merge(list(blur_planes(image.transpose(2, 0, 1), sigma)))


@lru_cache(64)
def create_blur_matrix(length: int, sigma: float) -> np.ndarray:
    kernel, identity = cv2.getGaussianKernel(round(8 * sigma + 1) | 1, sigma), np.eye(length)
    return cv2.filter2D(identity, -1, kernel, borderType=cv2.BORDER_REPLICATE).astype(np.float32)
