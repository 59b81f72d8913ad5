"""Statistics and sample frames of one camera stream, in memory that is bounded for any length."""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from ...pipeline import Result, Source
from ...utils.formatting import format_duration
from ...utils.image_ops import downsample_image, fit_size, get_size, to_bgr, to_uint8
from ..processing.visualization import draw_source_overlay

MAX_SAMPLES, MAX_POINTS = 6, 600  # a longer list is decimated by two
MAX_WORST_FRAMES, MAX_BLOCKED_FRAMES = 4, 2
MIN_SNAPSHOT_INTERVAL = 1.0  # seconds; of closer frames, only the worst is kept
SNAPSHOT_MAX_SIDE, METRICS_SIZE = 720, (96, 64)  # pixels


class ProcessedFrame(NamedTuple):
    label: str  # the name of an image file
    time: float | None  # seconds; None for independent images
    camera_image: np.ndarray
    result: Result
    stage_durations: list[float]  # seconds of restoration, and of detection and inpainting


@dataclass
class FrameCounts:
    frame_count: int = 0
    occluded_count: int = 0
    filled_count: int = 0
    blocked_count: int = 0

    def add_result(self, result: Result | None) -> None:
        self.frame_count += 1
        if result:
            self.occluded_count += result.occluded_share > 0
            self.filled_count += compute_filled_fraction(result) > 0
            self.blocked_count += result.blocked


def compute_filled_fraction(result: Result) -> float:
    if result.source is None:
        return 0
    filled = cv2.inRange(result.source, Source.MEMORY.value, Source.NETWORK.value)
    return cv2.countNonZero(filled) / filled.size


class FrameSnapshot(NamedTuple):
    """A frame that the report displays."""

    caption: str  # its position in the recording
    time: float | None
    filled_percent: float
    occluded_percent: float
    images: dict[str, np.ndarray]

    @property
    def severity(self) -> tuple[float, float]:
        return self.filled_percent, self.occluded_percent


@dataclass
class PlotPoint:
    """Consecutive frames: the maximum of each percentage, and the first frame's other metrics."""

    frame_index: int
    time: float
    color_change: float  # mean CIELAB distance between the camera and restored images
    camera_contrast: float  # standard deviation of L*
    restored_contrast: float
    camera_cast: float  # chroma of the mean color
    restored_cast: float
    stage_durations: list[float]
    filled_percent: float = 0
    occluded_percent: float = 0

    def update_maxima(self, other: "PlotPoint | FrameSnapshot") -> None:
        self.filled_percent = max(self.filled_percent, other.filled_percent)
        self.occluded_percent = max(self.occluded_percent, other.occluded_percent)


def sample_lab_colors(image: np.ndarray) -> np.ndarray:
    """Return an Nx3 array of the CIELAB colors of the image at `METRICS_SIZE`."""
    lab = cv2.cvtColor(to_bgr(to_uint8(downsample_image(image, METRICS_SIZE))), cv2.COLOR_BGR2Lab)
    return (lab.reshape(-1, 3) - np.array([0, 128, 128])) * np.array([100 / 255, 1, 1])


def compute_plot_point(frame_index: int, time: float, frame: ProcessedFrame) -> PlotPoint:
    camera_lab = sample_lab_colors(frame.camera_image)
    restored_lab = sample_lab_colors(frame.result.restored)
    return PlotPoint(
        frame_index,
        time,
        color_change=float(np.linalg.norm(restored_lab - camera_lab, axis=1).mean()),
        camera_contrast=float(camera_lab[:, 0].std()),
        restored_contrast=float(restored_lab[:, 0].std()),
        camera_cast=float(np.hypot(*camera_lab[:, 1:].mean(0))),
        restored_cast=float(np.hypot(*restored_lab[:, 1:].mean(0))),
        stage_durations=frame.stage_durations,
    )


def render_snapshot_images(frame: ProcessedFrame) -> dict[str, np.ndarray]:
    result, size = frame.result, fit_size(get_size(frame.camera_image), SNAPSHOT_MAX_SIDE)
    images = {"camera": frame.camera_image, "restored": result.restored}
    if result.inpainted is not None:
        images["inpainted"] = result.inpainted
    images = {name: to_uint8(downsample_image(image, size)) for name, image in images.items()}
    if result.source is not None:
        source_map = cv2.resize(result.source, size, interpolation=cv2.INTER_NEAREST)
        images["mask"] = draw_source_overlay(images["restored"], source_map)
    return images


@dataclass
class StreamStatistics:
    counts: FrameCounts = field(default_factory=FrameCounts)
    start_time: float | None = None  # None for independent images
    duration: float = 0  # seconds from the first frame to the last
    filled_percent_sum: float = 0
    samples: list[FrameSnapshot] = field(default_factory=list)
    worst_frames: list[FrameSnapshot] = field(default_factory=list)  # the most filled one first
    blocked_frames: list[FrameSnapshot] = field(default_factory=list)
    points: list[PlotPoint] = field(default_factory=list)
    sample_stride: int = 1
    point_stride: int = 1

    def add_frame(self, frame: ProcessedFrame) -> None:
        index, result = self.counts.frame_count, frame.result
        self.counts.add_result(result)
        if frame.time is None:
            time, caption = None, f"{frame.label} (image {index + 1:,})"
        else:
            self.start_time = frame.time if self.start_time is None else self.start_time
            time = self.duration = frame.time - self.start_time
            caption = f"{frame.label} {format_duration(time)} (frame {index:,})".lstrip()
        filled_percent = 100 * compute_filled_fraction(result)
        snapshot = FrameSnapshot(caption, time, filled_percent, 100 * result.occluded_share, {})
        self.filled_percent_sum += filled_percent
        self._update_points(index, snapshot, frame)
        if index % self.sample_stride == 0:
            self.samples.append(snapshot._replace(images=render_snapshot_images(frame)))
        if len(self.samples) > MAX_SAMPLES:
            self.samples, self.sample_stride = self.samples[::2], 2 * self.sample_stride
        if result.blocked:
            update_ranking(self.blocked_frames, MAX_BLOCKED_FRAMES, snapshot, frame)
        else:
            update_ranking(self.worst_frames, MAX_WORST_FRAMES, snapshot, frame)

    def _update_points(self, index: int, snapshot: FrameSnapshot, frame: ProcessedFrame) -> None:
        if index % self.point_stride == 0:
            self.points.append(compute_plot_point(index, snapshot.time or 0, frame))
        self.points[-1].update_maxima(snapshot)
        if len(self.points) > MAX_POINTS:
            for kept, dropped in zip(self.points[::2], self.points[1::2], strict=False):
                kept.update_maxima(dropped)
            self.points, self.point_stride = self.points[::2], 2 * self.point_stride

    def compute_mean(self, metric: str) -> float:
        return float(np.mean([getattr(point, metric) for point in self.points]))

    def compute_timings(self) -> dict[str, np.ndarray]:
        """Return the median and 95th percentile duration of each stage, in milliseconds."""
        seconds = np.percentile([point.stage_durations for point in self.points], (50, 95), axis=0)
        return dict(zip(("Restoration", "Detection and inpainting"), 1000 * seconds.T, strict=True))


def update_ranking(
    ranking: list[FrameSnapshot], max_length: int, candidate: FrameSnapshot, frame: ProcessedFrame
) -> None:
    """Insert `candidate` if it qualifies, keeping `ranking` in descending `severity`.

    It is compared with the entry within `MIN_SNAPSHOT_INTERVAL`, or else the last of a full list.
    """

    def is_near_candidate(entry: FrameSnapshot) -> bool:
        if candidate.time is None or entry.time is None:
            return False
        return candidate.time - entry.time < MIN_SNAPSHOT_INTERVAL

    last_entry = ranking[-1] if len(ranking) == max_length else None
    replaced = next(filter(is_near_candidate, ranking), last_entry)
    if candidate.severity > (replaced.severity if replaced else (0, 0)):
        ranking[:] = [entry for entry in ranking if entry is not replaced]
        ranking.append(candidate._replace(images=render_snapshot_images(frame)))
        ranking.sort(key=lambda entry: entry.severity, reverse=True)
