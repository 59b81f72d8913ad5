"""What the host knows of the keyframes: their flow from the current frame, and per-tile maps.

Their full-resolution pixels are in the backend's `KeyframeStore`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...utils.image_ops import dilate_mask, get_size
from ..masks import LowResMask, TileMask, sample_mask
from ..motion.background_flow import compute_mean_displacement
from ..motion.warp import compute_sampling_grid, remap_image

FEATHER_WINDOW = 7  # tiles over which visibility fades out toward occluded tiles
MIN_VISIBILITY = 8  # of 255, for a tile that is not occluded
DENSE_DURATION = 0.2  # seconds of history in which eviction keeps about uniform spacing


@dataclass(frozen=True)
class RetentionConfig:
    """An old keyframe is used only if the camera has hardly moved, and the scene is unchanged."""

    short_term_age: float = 1.0  # seconds for which a keyframe is kept regardless
    max_displacement: float = 0.03  # frame widths
    max_difference: float = 0.12  # of the intensity range; a tile that differs more has changed
    change_margin: int = 3  # tiles around a change, for the rest of an object that has moved
    coverage_weight: float = 1000  # of the frame that only one keyframe shows, against a time gap


@dataclass(eq=False)
class Keyframe:
    time: float
    preview: np.ndarray  # float32 HWC, one pixel per tile
    visibility: np.ndarray  # per tile: 0 where occluded, rising to 255 with the distance from there
    slot: int = 0  # in the KeyframeStore
    flow: np.ndarray | None = None  # from the current frame; None while this is the current frame
    changed: TileMask | None = None  # the tiles that a later frame showed with another color

    def compose_flow(self, flow: np.ndarray, sampling_grid: np.ndarray) -> None:
        """Advance to a new frame, whose `flow` to the previous one has this `sampling_grid`."""
        self.flow = flow if self.flow is None else flow + remap_image(self.flow, sampling_grid)


def compute_visibility(occluded: TileMask) -> np.ndarray:
    """Return the feathered visibility map of a keyframe with these `occluded` tiles."""
    visible = ~cv2.dilate(occluded, None)  # dilated, because a warped tile overlaps its neighbors
    mean = cv2.blur(visible, (FEATHER_WINDOW, FEATHER_WINDOW))
    return cv2.addWeighted(mean, 2, mean, 0, -255).clip(MIN_VISIBILITY, 255) & visible


def stack_keyframes(keyframes: Sequence[Keyframe]) -> tuple[np.ndarray, ...]:
    """Return the leading arguments of the keyframe kernels."""
    return (
        np.array([keyframe.slot for keyframe in keyframes], np.int64),
        np.array([keyframe.flow for keyframe in keyframes]),
        np.array([keyframe.visibility for keyframe in keyframes]),
        np.array([keyframe.preview for keyframe in keyframes]),
    )


class KeyframeBuffer:
    """Assigns the store's `slots` to earlier frames."""

    def __init__(self, slots: range, config: RetentionConfig) -> None:
        self._slots, self._config = slots, config
        self.keyframes: list[Keyframe] = []  # newest first

    @property
    def newest_time(self) -> float:
        return self.keyframes[0].time if self.keyframes else -math.inf

    def propagate_flows(self, flow: np.ndarray | None, time: float, max_age: float) -> None:
        """Advance to the frame at `time`, and drop the keyframes that are too old.

        Without a `flow` to align them, all are dropped.
        """
        if flow is None:
            self.keyframes = []
            return
        sampling_grid, retained = compute_sampling_grid(flow, get_size(flow)), []
        for keyframe in (x for x in self.keyframes if time - x.time <= max_age):
            keyframe.compose_flow(flow, sampling_grid)
            if time - keyframe.time > self._config.short_term_age:
                if not self._is_near(keyframe):
                    continue
                if keyframe.changed is not None:
                    changed = dilate_mask(keyframe.changed, self._config.change_margin)
                    keyframe.visibility, keyframe.changed = keyframe.visibility & ~changed, None
            retained.append(keyframe)
        self.keyframes = retained

    def _is_near(self, keyframe: Keyframe) -> bool:
        assert keyframe.flow is not None
        return compute_mean_displacement(keyframe.flow) <= self._config.max_displacement

    def invalidate_region(self, mask: LowResMask, newer_than: float = -math.inf) -> None:
        """Mark the current frame's `mask` as occluded in keyframes that may show it undetected."""
        for keyframe in (keyframe for keyframe in self.keyframes if keyframe.time > newer_than):
            assert keyframe.flow is not None
            warped = remap_image(mask, compute_sampling_grid(-keyframe.flow, get_size(mask)))
            keyframe.visibility *= sample_mask(warped, get_size(keyframe.visibility)) == 0

    def add_keyframe(self, keyframe: Keyframe, max_value: int) -> None:
        """Set the slot of `keyframe`, the current frame's, evicting another one if necessary."""
        if len(self.keyframes) == len(self._slots):
            del self.keyframes[self._select_eviction_index(keyframe)]
        for earlier in filter(self._is_near, self.keyframes):
            record_changes(earlier, keyframe, self._config.max_difference * max_value)
        keyframe.slot = min(set(self._slots) - {other.slot for other in self.keyframes})
        self.keyframes.insert(0, keyframe)

    def _select_eviction_index(self, newest: Keyframe) -> int:
        """Return the keyframe that shows least that no other does, and leaves the smallest gap."""
        keyframes = [newest, *self.keyframes]
        times = np.array([*(keyframe.time for keyframe in keyframes), -np.inf])
        # The oldest keyframe's gap is that of doubling its age.
        times[-1] = 2 * times[-2] - newest.time
        gaps = (times[:-2] - times[2:]) / (newest.time - times[1:-1] + DENSE_DURATION)
        is_visible = np.array([keyframe.visibility[::4, ::4] for keyframe in keyframes]) > 0
        unique_fractions = (is_visible[1:] & (is_visible.sum(0) == 1)).mean((1, 2))
        return int(np.argmin(gaps + self._config.coverage_weight * unique_fractions))


def record_changes(earlier: Keyframe, current: Keyframe, max_difference: float) -> None:
    """Add to `earlier.changed` the tiles that `current` shows with another color."""
    assert earlier.flow is not None
    width, height = size = get_size(current.visibility)
    dx, dy = np.rint(np.multiply(cv2.mean(earlier.flow)[:2], size)).astype(int).tolist()
    target = np.s_[max(dy, 0) : height + min(dy, 0), max(dx, 0) : width + min(dx, 0)]
    source = np.s_[max(-dy, 0) : height + min(-dy, 0), max(-dx, 0) : width + min(-dx, 0)]
    differences = cv2.absdiff(earlier.preview[target], current.preview[source])
    channel_count = current.preview.shape[2]
    is_changed = ~cv2.inRange(differences, (0,) * channel_count, (max_difference,) * channel_count)
    is_comparable = cv2.min(earlier.visibility[target], current.visibility[source]) > 0
    if earlier.changed is None:
        earlier.changed = np.zeros_like(earlier.visibility)
    earlier.changed[target] |= is_changed * is_comparable
