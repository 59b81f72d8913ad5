"""Dense optical flow between two frames, for both background and foreground pixels."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ...utils.image_ops import get_size
from .gray_frame import GrayFrame
from .warp import compute_cell_centers, denormalize_homography, warp_by_flow, warp_by_homography

MIN_FLOW_SIDE = 32  # pixels; the flow of a smaller image is taken as zero
ERROR_WINDOW = 5  # low-resolution pixels


def compute_dense_flow(current: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Return the backward flow in pixels, by dense inverse search (Kroeger et al., 2016)."""
    if min(current.shape) < MIN_FLOW_SIDE:
        return np.zeros((*current.shape, 2), np.float32)
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    estimator.setFinestScale(1)
    return estimator.calc(current, previous, np.empty(0))


def compute_magnitude(flow: np.ndarray) -> np.ndarray:
    return cv2.magnitude(*cv2.split(flow))


@dataclass(frozen=True)
class FramePair:
    """Two frames and the camera motion between them. Derived maps are computed lazily.

    The maps are at the low resolution, half of the frames', because dense flow has no finer detail.
    Flow values are in GrayFrame pixels. A residual flow is what remains after compensating
    `transform`: it maps the current frame to `aligned_texture`.
    """

    current: GrayFrame
    previous: GrayFrame
    transform: np.ndarray

    @cached_property
    def aligned_texture(self) -> np.ndarray:
        """The previous frame's texture, with the camera motion compensated."""
        return self.warp_by_camera_motion(self.previous.texture)

    @property
    def interval(self) -> float:
        return self.current.time - self.previous.time

    @property
    def positions(self) -> np.ndarray:
        """The (x, y) of each low-resolution pixel, in GrayFrame pixels."""
        return compute_cell_centers(self.current.low_res_size, get_size(self.current.gray))

    @cached_property
    def overlap(self) -> np.ndarray:
        """True for each pixel that the camera motion maps inside the previous frame."""
        width, height = get_size(self.current.gray)
        previous_positions = self.positions + self.compute_total_flow(np.float32(0))
        return cv2.inRange(previous_positions, (0, 0), (width - 1, height - 1)) > 0

    def compute_total_flow(self, residual_flow: np.ndarray | np.float32) -> np.ndarray:
        """Return `residual_flow` composed with the camera motion: the flow to `previous`."""
        homography = denormalize_homography(self.transform, get_size(self.current.gray))
        return cv2.perspectiveTransform(self.positions + residual_flow, homography) - self.positions

    @cached_property
    def residual_flow(self) -> np.ndarray:
        return self._to_low_res(compute_dense_flow(self.current.texture, self.aligned_texture))

    @cached_property
    def forward_backward_error(self) -> np.ndarray:
        """The magnitude of `residual_flow` composed with the flow in the opposite direction."""
        forward = self._to_low_res(compute_dense_flow(self.aligned_texture, self.current.texture))
        return compute_magnitude(self.residual_flow + warp_by_flow(forward, self.residual_flow / 2))

    @cached_property
    def flow_error(self) -> np.ndarray:
        """The photometric error of `residual_flow`."""
        return self.compute_warp_error(self.residual_flow)

    def compute_warp_error(self, residual_flow: np.ndarray) -> np.ndarray:
        """Return the photometric error of `aligned_texture` warped by `residual_flow`."""
        flow = cv2.resize(residual_flow, get_size(self.aligned_texture))
        return self.compute_photometric_error(warp_by_flow(self.aligned_texture, flow))

    def compute_photometric_error(self, texture: np.ndarray) -> np.ndarray:
        """Return the local mean absolute difference between `texture` and the current frame's."""
        difference = self._to_low_res(cv2.absdiff(self.current.texture, texture))
        return cv2.boxFilter(difference, cv2.CV_32F, (ERROR_WINDOW, ERROR_WINDOW))

    def warp_by_camera_motion(
        self, image: np.ndarray, interpolation: int = cv2.INTER_LINEAR
    ) -> np.ndarray:
        """Warp an image of any size from the previous frame to the current one by `transform`."""
        return warp_by_homography(image, self.transform, interpolation)

    def warp_by_dense_flow(
        self, image: np.ndarray, interpolation: int = cv2.INTER_LINEAR
    ) -> np.ndarray:
        """Warp a low-resolution map from the previous frame to the current one, per pixel."""
        return warp_by_flow(image, self._low_res_flow, interpolation)

    @cached_property
    def _low_res_flow(self) -> np.ndarray:
        return self.compute_total_flow(self.residual_flow) / 2

    def _to_low_res(self, image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, self.current.low_res_size)
