"""The motion estimator, which is the stages' only source of motion."""

from functools import cached_property

import numpy as np

from ...utils.image_ops import fit_size, get_size, to_gray
from ..masks import LowResMask
from .background_flow import BackgroundFlow, estimate_background_flow
from .camera_motion import MotionHistory, estimate_motion_step
from .dense_flow import FramePair
from .feature_matching import estimate_homography_sift
from .gray_frame import GrayFrame
from .sparse_flow import normalize_local_contrast

CONTRAST_WINDOW = 31  # thumbnail pixels; removes illumination, which may move with the camera
HISTORY_DURATION = 2.0  # seconds
FLOW_GRID_SIDE = 22  # tracked points along the longer side
MIN_FLOW_GRID_SIDE = 4
MIN_MATCHING_INTERVAL = 0.17  # seconds between frames from which SIFT is tried if tracking failed


class FrameMotion:
    """The motion of one frame, without its masked pixels. Each part is computed on first use."""

    def __init__(
        self,
        gray: np.ndarray,
        time: float = 0.0,
        history: MotionHistory = MotionHistory(),  # noqa: B008
        previous: tuple[float, np.ndarray] | None = None,
        ignore_mask: LowResMask | None = None,
    ) -> None:
        self.gray, self.time = gray, time  # uint8, at the working resolution
        self.get_transform_since = history.get_transform_since
        self._previous, self._ignore_mask = previous, ignore_mask

    @cached_property
    def gray_frame(self) -> GrayFrame:
        return GrayFrame.from_image(self.gray, get_size(self.gray), self.time)

    @cached_property
    def background_flow(self) -> BackgroundFlow | None:
        """The flow to the previous frame; None for a first frame, or if tracking failed."""
        if self._previous is None:
            return None
        previous_time, previous_gray = self._previous
        transform = self.get_transform_since(previous_time)
        if transform is None:
            return None
        grid_size = fit_size(get_size(self.gray), FLOW_GRID_SIDE)
        columns, rows = (max(count, MIN_FLOW_GRID_SIDE) for count in grid_size)
        flow = estimate_background_flow(
            self.gray, previous_gray, transform, (columns, rows), self._ignore_mask
        )
        if flow is None:
            return None
        return BackgroundFlow(self.gray, previous_gray, flow, previous_time)

    def create_pair(self, earlier: GrayFrame) -> FramePair:
        """Return the pair for dense flow, aligned by tracking, else by SIFT, else not at all."""
        transform = self.get_transform_since(earlier.time)
        if transform is None and self.time - earlier.time >= MIN_MATCHING_INTERVAL:
            transform = estimate_homography_sift(self.gray_frame, earlier)
        return FramePair(self.gray_frame, earlier, np.eye(3) if transform is None else transform)


class MotionEstimator:
    """Serves one camera for one stream segment. Its two methods may run on different threads."""

    def __init__(self) -> None:
        self._previous_texture: tuple[float, np.ndarray] | None = None
        self._history = self._masked_history = MotionHistory()
        self._previous_gray: tuple[float, np.ndarray] | None = None

    def track_camera(
        self, thumbnail: np.ndarray, protect_mask: LowResMask | None, time: float
    ) -> MotionHistory:
        """Return the camera motion up to this frame. Call it for every frame."""
        texture = normalize_local_contrast(to_gray(thumbnail), CONTRAST_WINDOW)
        if self._previous_texture is not None:
            previous_time, previous_texture = self._previous_texture
            step = estimate_motion_step(texture, previous_texture, previous_time, protect_mask)
            steps = (x for x in self._history.steps if time - x.previous_time <= HISTORY_DURATION)
            self._history = MotionHistory((step, *steps))
        self._previous_texture = time, texture
        return self._history

    def refine_motion(
        self, history: MotionHistory, gray: np.ndarray, time: float, ignore_mask: LowResMask | None
    ) -> FrameMotion:
        """Return the motion of the frame whose `history` this is. Frames may be skipped.

        Occluders are excluded only here, so that restoration does not depend on their detection.
        """
        masked_steps = {step.previous_time: step for step in self._masked_history.steps}
        self._masked_history = MotionHistory(
            tuple(
                masked_steps.get(step.previous_time)
                or (step if ignore_mask is None else step.exclude_mask(ignore_mask))
                for step in history.steps
            )
        )
        previous, self._previous_gray = self._previous_gray, (time, gray)
        return FrameMotion(gray, time, self._masked_history, previous, ignore_mask)
