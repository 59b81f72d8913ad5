"""Uniform sampling of a recording in bounded memory, with reference frames for motion labels."""

import logging
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from uw_recon_ros.pipeline.motion.gray_frame import GrayFrame
from uw_recon_ros.recordings.frames import CameraFrame, recorded_frames
from uw_recon_ros.utils.image_ops import Size, downsample_image, get_size

from .time_budget import TimeBudget

log = logging.getLogger("uw_recon_ros.adapt")
MIN_FRAME_COUNT = 30  # in all recordings together
MIN_REFERENCE_INTERVAL = 0.09  # seconds between the frames in the history
REFERENCE_LAGS = (1, 3, 9)  # in history frames; a hovering fish moves measurably only at lag 9


@dataclass
class SampledFrame:
    recording: Path
    index: int  # among the frames of its camera
    image: np.ndarray  # RGB, at the detector's input size
    gray_frame: GrayFrame
    reference_frames: list[GrayFrame]  # earlier frames, newest first


class FrameSampler:
    """Samples one camera. When full, it drops every second sample and doubles its stride."""

    def __init__(self) -> None:
        self.samples: list[SampledFrame] = []
        self.frame_count = 0
        self._stride = 1
        self._history: deque[GrayFrame] = deque(maxlen=max(REFERENCE_LAGS))  # newest first
        self._history_stamp: float | None = None  # of its newest frame

    def add_frame(self, recording: Path, frame: CameraFrame, size: Size, max_samples: int) -> None:
        index, self.frame_count = self.frame_count, self.frame_count + 1
        is_sample = index % self._stride == 0
        is_reference = (
            frame.stamp is None
            or self._history_stamp is None
            or not 0 < frame.stamp - self._history_stamp < MIN_REFERENCE_INTERVAL
        )
        if not (is_sample or is_reference):
            return
        gray_frame = GrayFrame.from_image(frame.pixels, get_size(frame.pixels))
        if self._history and self._history[0].gray.shape != gray_frame.gray.shape:
            self._history.clear()
        if is_sample:
            lags = {min(lag, len(self._history)) for lag in REFERENCE_LAGS} - {0}
            references = [self._history[lag - 1] for lag in sorted(lags)]
            image = cv2.cvtColor(downsample_image(frame.pixels, size), cv2.COLOR_BGR2RGB)
            self.samples.append(SampledFrame(recording, index, image, gray_frame, references))
        if is_reference:
            self._history.appendleft(gray_frame)
            self._history_stamp = frame.stamp
        if len(self.samples) > max_samples:
            self.samples, self._stride = self.samples[::2], 2 * self._stride


def sample_recording(
    recording: Path, size: Size, max_samples: int, budget: TimeBudget, timeout: float
) -> list[FrameSampler]:
    """Return a sampler for each camera, with about `max_samples` samples in total.

    Reading stops after `timeout` seconds, but not before MIN_FRAME_COUNT frames.
    """
    samplers: dict[str, FrameSampler] = defaultdict(FrameSampler)
    min_remaining = budget.remaining - timeout
    frames = tqdm(
        recorded_frames(recording), f"reading {recording.name}", leave=False, disable=None
    )
    for frame_count, frame in enumerate(frames, 1):
        sampler = samplers[frame.camera]
        sampler.add_frame(recording, frame, size, max(max_samples // len(samplers), 2))
        if budget.remaining <= min_remaining and frame_count >= MIN_FRAME_COUNT:
            log.info(
                "%s: --minutes allows reading only the first %d frames", recording, frame_count
            )
            break
    return list(samplers.values())
