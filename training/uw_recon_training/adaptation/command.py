"""The steps of `adapt`: sample, pseudo-label, split, fine-tune, validate, and write the bundle."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

import numpy as np
from tqdm import tqdm

from uw_recon_ros.errors import InputError
from uw_recon_ros.models import Bundle
from uw_recon_ros.networks import Detector
from uw_recon_ros.utils.image_ops import Size

from ..export import serialize_fp16, write_validated_bundle
from ..labeling.motion_labels import (
    LabeledFrame,
    MotionLabelConfig,
    label_frame,
    resolve_ambiguous_labels,
)
from .dataset import AdaptationDataset
from .finetune import DetectorFineTuner, FineTuneConfig, predict_logits
from .sampling import MIN_FRAME_COUNT, SampledFrame, sample_recording
from .time_budget import TimeBudget
from .validation import (
    AcceptanceConfig,
    HeldOutEvaluator,
    format_score_table,
    is_improvement,
    write_comparison_image,
)

COMPARISON_FILENAME = "changes.jpg"
READ_TIME_FRACTION = 0.2  # of the time budget
SAMPLES_PER_BUDGET_SECOND, SAMPLE_COUNT_RANGE = 1.5, (60, 1200)
SEGMENT_COUNT, HELD_OUT_SEGMENTS = 8, (2, 6)  # contiguous segments of each camera's samples
MIN_TRACKED_FRACTION = 0.25  # of the samples
EXPORT_SECONDS = 12  # reserved for writing the bundle; measured on two cores
RECORDING_ADVICE = (
    "Record at least 100 frames, at 1 Hz or faster, with the seabed or a structure in view "
    "and at least 50% overlap between consecutive frames."
)


@dataclass(frozen=True)
class AdaptationConfig:
    labeling: MotionLabelConfig = field(default_factory=MotionLabelConfig)
    fine_tuning: FineTuneConfig = field(default_factory=FineTuneConfig)
    acceptance: AcceptanceConfig = field(default_factory=AcceptanceConfig)


def adapt_detector(
    recordings: Sequence[Path],
    negative_recordings: Sequence[Path],
    base_bundle: Bundle,
    output_directory: Path,
    budget: TimeBudget,
    config: AdaptationConfig,
) -> None:
    """Write a copy of `base_bundle`, with a fine-tuned detector if its held-out scores improve.

    `negative_recordings` is the subset of `recordings` that contains no occluders.
    """
    spec = base_bundle.specs["detector"]
    tuner = DetectorFineTuner(
        cast(Detector, base_bundle.load_network("detector")), config.fine_tuning
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    with budget.expire_on_sigint():
        frames_by_camera = [
            label_samples(tuner.initial_network, samples, negative_recordings, config.labeling)
            for samples in read_samples(recordings, spec.size, budget)
        ]
        training, held_out = split_frames(frames_by_camera)
        evaluation_start = time.monotonic()
        evaluator = HeldOutEvaluator(held_out)
        initial_scores, initial_logits = evaluator.evaluate_network(tuner.initial_network)
        reserved_seconds = EXPORT_SECONDS + time.monotonic() - evaluation_start
        step_count = tuner.train_decoder(AdaptationDataset(training), budget, reserved_seconds)
        tuned_scores, tuned_logits = evaluator.evaluate_network(tuner.tuned_network)
        print(format_score_table(initial_scores, tuned_scores, len(held_out)))

        replacements = {}
        if is_improvement(initial_scores, tuned_scores, config.acceptance):
            weights = serialize_fp16("detector", tuner.tuned_network.state_dict())
            recording_names = ", ".join(recording.name for recording in recordings)
            provenance = f"{spec.data}; adapted to {recording_names}"
            replacements["detector"] = replace(spec, data=provenance, scores={}), weights
            print(f"Improved after {step_count} steps on {len(training)} frames.")
        else:
            print(f"No improvement after {step_count} steps: the bundle has the initial weights.")
        write_validated_bundle(output_directory, replacements, base_bundle)
        comparison_path = output_directory / COMPARISON_FILENAME
        write_comparison_image(comparison_path, held_out, initial_logits, tuned_logits)
    print(f"The frames whose detections changed most are in {comparison_path}")


def read_samples(
    recordings: Sequence[Path], size: Size, budget: TimeBudget
) -> list[list[SampledFrame]]:
    """Return one list of samples for each camera of each recording."""
    total_samples = np.clip(SAMPLES_PER_BUDGET_SECOND * budget.remaining, *SAMPLE_COUNT_RANGE)
    max_samples = int(total_samples) // len(recordings)
    timeout = READ_TIME_FRACTION * budget.remaining / len(recordings)
    samplers = [
        sampler
        for path in recordings
        for sampler in sample_recording(path, size, max_samples, budget, timeout)
    ]
    if budget.interrupted:
        raise KeyboardInterrupt
    frame_count = sum(sampler.frame_count for sampler in samplers)
    if frame_count < MIN_FRAME_COUNT:
        raise InputError(
            f"the recordings have only {frame_count} frames; the minimum is {MIN_FRAME_COUNT}. "
            f"{RECORDING_ADVICE}"
        )
    return [sampler.samples for sampler in samplers]


def label_samples(
    detector: Detector,
    samples: Sequence[SampledFrame],
    negative_recordings: Sequence[Path],
    config: MotionLabelConfig,
) -> list[LabeledFrame]:
    """Return the pseudo-labeled samples of one camera."""
    all_logits = predict_logits(detector, [sample.image for sample in samples])
    progress = tqdm(samples, f"labeling {samples[0].recording.name}", leave=False, disable=None)
    frames = [
        label_frame(sample, logits, sample.recording in negative_recordings, config)
        for sample, logits in zip(progress, all_logits, strict=True)
    ]
    resolve_ambiguous_labels(frames, config)
    return frames


def split_frames(
    frames_by_camera: Sequence[Sequence[LabeledFrame]],
) -> tuple[list[LabeledFrame], list[LabeledFrame]]:
    """Return the training frames and the held-out frames.

    Contiguous segments are held out, because adjacent frames are correlated.
    """
    all_frames = [frame for frames in frames_by_camera for frame in frames]
    tracked_fraction = np.mean([frame.is_tracked for frame in all_frames])
    if tracked_fraction < MIN_TRACKED_FRACTION:
        raise InputError(
            f"camera motion was tracked in only {tracked_fraction:.0%} of the frames; the minimum "
            f"is {MIN_TRACKED_FRACTION:.0%}. {RECORDING_ADVICE} "
            "A recording without occluders needs no tracking: pass it with --clear."
        )
    training: list[LabeledFrame] = []
    held_out: list[LabeledFrame] = []
    split_per_camera = all(len(frames) >= SEGMENT_COUNT for frames in frames_by_camera)
    for frames in frames_by_camera if split_per_camera else [all_frames]:
        for index, frame in enumerate(frames):
            segment = index * SEGMENT_COUNT // len(frames)
            (held_out if segment in HELD_OUT_SEGMENTS else training).append(frame)
    return training, held_out
