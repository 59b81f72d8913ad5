"""The result of the segmenter's background task, and its propagation to later frames.

Maps are at the low resolution.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from ...utils.image_ops import Size, downsample_image
from ..masks import LowResMask
from ..motion.gray_frame import CONTRAST_WINDOW
from ..motion.sparse_flow import normalize_local_contrast
from ..motion.warp import warp_by_flow, warp_by_homography
from ..types import Track
from .background_model import BackgroundModel
from .segmenter import Segmentation
from .tracker import TrackSet


@dataclass(frozen=True)
class TrackedFrame:
    """A segmented frame, with the state that the next one starts from."""

    segmentation: Segmentation
    texture: np.ndarray
    background_model: BackgroundModel
    history: list[Segmentation]  # the recent ones up to this one, oldest first
    new_detections: LowResMask  # the regions that the previous segmentation did not have
    track_sets: dict[str, TrackSet] = field(default_factory=dict)  # by class
    velocities: np.ndarray | None = None  # of each pixel's nearest track; None without tracks

    @property
    def time(self) -> float:
        return self.segmentation.frame.time


@dataclass(frozen=True)
class PropagatedFrame:
    """The latest tracked frame, and the motion that propagates it to the current frame."""

    latest: TrackedFrame
    age: float = 0.0  # seconds since the segmented frame
    transform: np.ndarray | None = None  # the camera motion to that frame; None if unknown
    is_new: bool = False  # the previous frame had an earlier segmentation

    @cached_property
    def diver_mask(self) -> LowResMask | None:
        """The union of the positions that a diver may have: the prediction can be wrong."""
        mask = self.latest.segmentation.diver_mask
        if mask is None or not self.age:
            return mask
        positions = mask | self.propagate_map(mask) | self.warp_by_camera_motion(mask)
        return cv2.compare(positions, 0, cv2.CMP_GT)

    @cached_property
    def predicted_low_confidence_mask(self) -> LowResMask:
        return self.propagate_map(self.latest.segmentation.low_confidence_mask)

    @cached_property
    def low_confidence_mask(self) -> LowResMask:
        """The union of the mask at its segmented position and at its predicted position."""
        predicted = cv2.compare(self.predicted_low_confidence_mask, 0, cv2.CMP_GT)
        return self.latest.segmentation.low_confidence_mask | predicted

    def warp_by_camera_motion(self, values: np.ndarray) -> np.ndarray:
        return values if self.transform is None else warp_by_homography(values, self.transform)

    def propagate_map(self, values: np.ndarray) -> np.ndarray:
        """Warp a map from the segmented frame to this one, with each track at constant velocity."""
        if not self.age:
            return values
        if self.latest.velocities is not None:
            values = warp_by_flow(values, self.latest.velocities * np.float32(-self.age))
        return self.warp_by_camera_motion(values)

    def predict_tracks(self, frame_size: Size, min_area_fraction: float) -> Iterator[Track]:
        """Yield the tracks in the current frame, except small ones that never moved."""
        low_res_size = self.latest.segmentation.frame.low_res_size
        scale = np.divide(frame_size, low_res_size)
        for label, track_set in self.latest.track_sets.items():
            tracks = [
                track
                for track in (*track_set.tracks, *track_set.hidden_tracks)
                if track.is_confirmed or track.detection.area_fraction >= min_area_fraction
            ]
            if not tracks:
                continue
            boxes = np.array([track.detection.box for track in tracks], float)
            velocities = np.array([track.detection.velocity for track in tracks])
            corners = np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)
            corners = (corners + self.age * velocities[:, None]) / low_res_size
            if self.age and self.transform is not None:
                corners = cv2.perspectiveTransform(corners, np.linalg.inv(self.transform))
            corners = np.rint(corners.clip(0, 1) * frame_size).astype(int)
            for track, ((left, top), (right, bottom)), (velocity_x, velocity_y) in zip(
                tracks, corners.tolist(), (velocities * scale).tolist(), strict=True
            ):
                if right > left and bottom > top:
                    box = left, top, right - left, bottom - top
                    is_masked = label != "diver" and track.is_confirmed and not track.is_hidden
                    velocity = velocity_x, velocity_y
                    yield Track(
                        track.id, label, track.state, is_masked, box, track.confidence, velocity
                    )


def compute_low_res_texture(gray: np.ndarray, size: Size) -> np.ndarray:
    return normalize_local_contrast(downsample_image(gray, size), CONTRAST_WINDOW)
