"""The interface of an occluder detector."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...settings import Settings
from ...utils.image_ops import Size
from ..masks import WorkingMask
from ..motion.background_flow import BackgroundFlow
from ..motion.gray_frame import GrayFrame
from .tracked_frame import PropagatedFrame


@dataclass(frozen=True)
class DetectorInput:
    settings: Settings
    working_size: Size
    thumbnail: np.ndarray  # uint8 BGR
    is_stream: bool  # False for a still image
    tracked: PropagatedFrame | None  # None before the first segmentation, and after it lapses
    background_flow: BackgroundFlow | None  # None if it could not be estimated
    neighbors: Sequence[GrayFrame]  # images that may overlap a still image
    assigned_mask: WorkingMask  # divers, the user's masks, and the holes of preceding detectors


class OccluderMask(NamedTuple):
    mask: WorkingMask
    logits: np.ndarray | None = None  # low resolution; only for a mask from the network


class OccluderDetector(ABC):
    """Detects one class of occluder in one stream."""

    @abstractmethod
    def detect_mask(self, inputs: DetectorInput) -> OccluderMask | None:
        """Return the occluders in the current frame, or None if there are none."""
