"""Comparison of the initial and the fine-tuned detector on the held-out frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from uw_recon_ros.networks import Detector
from uw_recon_ros.pipeline.masks import ConnectedComponents
from uw_recon_ros.pipeline.occlusion.still_images import select_confident_regions
from uw_recon_ros.settings import Settings
from uw_recon_ros.utils.filesystem import write_atomic
from uw_recon_ros.utils.image_ops import get_size

from ..labeling.motion_labels import LabeledFrame, PixelLabel
from .dataset import AdaptationDataset
from .finetune import predict_logits

AUGMENTED_EXAMPLE_COUNT = 32  # for `pasted_recall`
COMPARISON_ROW_COUNT = 8


@dataclass(frozen=True)
class AcceptanceConfig:
    """Ratios are of the tuned detector's score to the initial detector's."""

    max_error_ratio: float = 0.75  # for a background score to count as improved
    min_recall_ratio: float = 0.9  # for a recall not to count as a regression
    min_recall_increase: float = 0.05  # for `site_recall` to count as improved
    min_initial_confidence: float = 0.01  # a lower `mean_max_confidence` needs no improvement


class AdaptationScores(NamedTuple):
    false_positive_rate: float  # fraction of the frames that have a detection on the background
    mean_max_confidence: float  # mean over the frames of the maximum confidence on the background
    site_recall: float  # of the OCCLUDER pixels; NaN if there are none
    pasted_recall: float  # the same, in augmented examples with pasted fish


SCORE_TITLES = (  # in the order of the AdaptationScores fields
    "Frames with a false positive",
    "Mean max confidence on background",
    "Recall of the site's fish",
    "Recall of pasted fish",
)


class HeldOutEvaluator:
    """Scores a detector on the held-out frames, both unmodified and with pasted fish."""

    def __init__(self, frames: Sequence[LabeledFrame]) -> None:
        self._images = [frame.sample.image for frame in frames]
        self._labels = np.array([frame.labels for frame in frames])
        dataset, rng = AdaptationDataset(frames), np.random.default_rng(1)
        examples = [dataset.sample_example(rng) for _ in range(AUGMENTED_EXAMPLE_COUNT)]
        self._pasted_images = [image for image, _ in examples]
        size, nearest = get_size(frames[0].labels), cv2.INTER_NEAREST_EXACT
        self._pasted_labels = np.array(
            [cv2.resize(labels, size, interpolation=nearest) for _, labels in examples]
        )

    def evaluate_network(self, detector: Detector) -> tuple[AdaptationScores, np.ndarray]:
        """Return the scores, and the logits of the unmodified frames."""
        logits = predict_logits(detector, self._images)
        pasted_logits = predict_logits(detector, self._pasted_images)
        background = np.isin(self._labels, (PixelLabel.BACKGROUND, PixelLabel.UNDETECTED))
        background_logits = np.where(background, logits, -20)
        scores = AdaptationScores(
            false_positive_rate=float(np.mean([compute_mask(x).any() for x in background_logits])),
            mean_max_confidence=float(np.mean(1 / (1 + np.exp(-background_logits.max((1, 2)))))),
            site_recall=compute_recall(logits, self._labels),
            pasted_recall=compute_recall(pasted_logits, self._pasted_labels),
        )
        return scores, logits


def compute_mask(logits: np.ndarray) -> np.ndarray:
    """Return the boolean mask that the default settings select from a still image's `logits`."""
    regions = ConnectedComponents(logits > 0)
    return regions.to_image(select_confident_regions(regions, logits, Settings()))


def compute_recall(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the masked fraction of a batch's OCCLUDER pixels, or NaN if it has none."""
    target = labels == PixelLabel.OCCLUDER
    if not target.any():
        return np.nan
    return float(np.array(list(map(compute_mask, logits)))[target].mean())


def is_improvement(
    before: AdaptationScores, after: AdaptationScores, config: AcceptanceConfig
) -> bool:
    """Return whether a score improved and none regressed. A NaN recall counts as neither."""
    has_regressed = (
        after.false_positive_rate > before.false_positive_rate
        or after.site_recall < config.min_recall_ratio * before.site_recall
        or after.pasted_recall < config.min_recall_ratio * before.pasted_recall
    )
    has_improved = (
        after.false_positive_rate < config.max_error_ratio * before.false_positive_rate
        or (
            before.mean_max_confidence > config.min_initial_confidence
            and after.mean_max_confidence < config.max_error_ratio * before.mean_max_confidence
        )
        or after.site_recall > before.site_recall + config.min_recall_increase
    )
    return has_improved and not has_regressed


def format_score_table(before: AdaptationScores, after: AdaptationScores, frame_count: int) -> str:
    lines = [f"{f'On {frame_count} held-out frames':38}{'Before':>8}{'After':>8}"]
    for title, *scores in zip(SCORE_TITLES, before, after, strict=True):
        cells = ("n/a" if np.isnan(score) else f"{score:.1%}" for score in scores)
        lines.append(f"{title:38}" + "".join(f"{cell:>8}" for cell in cells))
    return "\n".join(lines)


def write_comparison_image(
    path: Path, frames: Sequence[LabeledFrame], initial_logits: np.ndarray, tuned_logits: np.ndarray
) -> None:
    """Write a JPEG of the frames whose predictions changed most, with both masks side by side."""
    differences = np.abs(np.tanh(initial_logits / 2) - np.tanh(tuned_logits / 2)).sum((1, 2))
    rows = []
    for index in np.argsort(-differences)[:COMPARISON_ROW_COUNT]:
        sample = frames[index].sample
        title = f"before: {sample.recording.name}, frame {sample.index}"
        before = draw_detections(sample.image, initial_logits[index], title)
        after = draw_detections(sample.image, tuned_logits[index], "after")
        rows.append(np.hstack([before, after]))
    write_atomic(path, cv2.imencode(".jpg", np.vstack(rows))[1].tobytes())


def draw_detections(rgb: np.ndarray, logits: np.ndarray, title: str) -> np.ndarray:
    """Return a BGR copy of `rgb` with the mask's contours and `title`."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    mask = compute_mask(cv2.resize(logits, get_size(bgr))).view(np.uint8)
    contours = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    cv2.drawContours(bgr, contours, -1, (0, 0, 255), 2)
    font, yellow = cv2.FONT_HERSHEY_SIMPLEX, (0, 255, 255)
    return cv2.putText(bgr, title, (6, 16), font, 0.45, yellow, 1, cv2.LINE_AA)
