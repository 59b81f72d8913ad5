"""`adapt`, on a rendered site whose seabed has a static, fish-shaped object."""

import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest

from helpers.synthetic import compute_mask_recall, crop_panorama, paste_fish, render_frames
from uw_recon_ros import Pipeline
from uw_recon_ros.models import Bundle
from uw_recon_ros.pipeline.motion.gray_frame import GrayFrame
from uw_recon_ros.recordings.frames import CameraFrame
from uw_recon_training import adaptation
from uw_recon_training.adaptation.command import split_frames
from uw_recon_training.adaptation.finetune import FineTuneConfig
from uw_recon_training.adaptation.sampling import FrameSampler, SampledFrame
from uw_recon_training.adaptation.validation import (
    AcceptanceConfig,
    AdaptationScores,
    is_improvement,
)
from uw_recon_training.cli import main
from uw_recon_training.labeling.motion_labels import (
    LabeledFrame,
    MotionLabelConfig,
    PixelLabel,
    label_frame,
)


def render_static_fish(index):
    """Return frame `index` of a pan, and the mask of a fish that is fixed to the seabed."""
    return paste_fish(crop_panorama(4 * index), (330 - 4 * index, 110))


def render_site_image(index):
    return render_static_fish(index)[0]


def write_recording(directory, render_image=render_site_image, frame_count=40):
    directory.mkdir()
    for index in range(frame_count):
        cv2.imwrite(str(directory / f"{index}.png"), render_image(index))
    return str(directory)


@pytest.fixture
def run_adapt(tmp_path, monkeypatch):
    """`max_steps` ends the fine-tuning, so that the result does not depend on the CPU's speed."""

    def run_command(*arguments, max_steps=40):
        fine_tuning = FineTuneConfig(batch_size=4, max_steps=max_steps)
        config = adaptation.AdaptationConfig(fine_tuning=fine_tuning)
        monkeypatch.setattr(adaptation, "AdaptationConfig", lambda: config)
        return main(["adapt", *arguments, "--out", str(tmp_path / "models"), "--minutes", "60"])

    return run_command


def test_static_object_is_suppressed_and_other_fish_are_still_masked(run_adapt, tmp_path, capsys):
    assert run_adapt(write_recording(tmp_path / "site")) == 0
    assert "Frames with a false positive" in capsys.readouterr().out
    assert cv2.imread(str(tmp_path / "models/changes.jpg")) is not None
    before, after = Pipeline(), Pipeline(models=tmp_path / "models")
    image, static_mask = render_static_fish(50)
    assert compute_mask_recall(before.process(image), static_mask) > 0.8
    assert compute_mask_recall(after.process(image), static_mask) == 0
    fish_images = [render_frames(1, seed=seed)[0].camera for seed in range(5, 13)]
    recalls = [
        compute_mask_recall(after.process(x), before.process(x).mask > 0) for x in fish_images
    ]
    assert np.mean(recalls) > 0.85


def test_initial_weights_are_kept_without_an_improvement(run_adapt, tmp_path, capsys):
    assert run_adapt("--clear", write_recording(tmp_path / "site"), max_steps=0) == 0
    assert "No improvement" in capsys.readouterr().out
    assert Bundle(tmp_path / "models").specs == Bundle().specs


@pytest.mark.parametrize(
    ("frame_count", "render_image", "expected_message"),
    [
        (5, crop_panorama, "only 5 frames"),
        (40, lambda index: np.full_like(crop_panorama(0), 90), "tracked in only 0%"),
    ],
)
def test_unusable_recording_is_rejected_with_advice(
    run_adapt, tmp_path, capsys, frame_count, render_image, expected_message
):
    assert run_adapt(write_recording(tmp_path / "site", render_image, frame_count)) == 2
    stderr = capsys.readouterr().err
    assert expected_message in stderr
    assert "Record at least 100 frames" in stderr


def test_sigint_ends_fine_tuning_and_the_bundle_is_still_written(tmp_path):
    recording, output_directory = write_recording(tmp_path / "site"), tmp_path / "models"
    arguments = ["adapt", recording, "--clear", "--out", output_directory]
    command = [sys.executable, "-m", "uw_recon_training", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "fine-tuning" in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == 0
    assert Bundle(output_directory).specs.keys() == Bundle().specs.keys()


def test_moving_fish_is_labeled_occluder_and_static_fish_background():
    def render_frame(index):
        background, static_mask = render_static_fish(index)
        return *paste_fish(background, (100, 230 - 8 * index)), static_mask

    image, moving_mask, static_mask = render_frame(4)
    current, *references = (
        GrayFrame.from_image(render_frame(index)[0], (480, 270)) for index in (4, 3, 2, 0)
    )
    sample = SampledFrame(None, 4, image, current, references)
    logits = np.where(moving_mask | static_mask, np.float32(6), -9)
    labels = label_frame(sample, logits, is_negative=False, config=MotionLabelConfig()).labels
    assert np.mean(labels[moving_mask] == PixelLabel.OCCLUDER) > 0.9
    assert np.mean(labels[static_mask] == PixelLabel.BACKGROUND) > 0.9


def test_long_recording_is_sampled_uniformly_in_bounded_memory():
    sampler, pixels = FrameSampler(), np.zeros((32, 32, 3), np.uint8)
    for index in range(1000):
        sampler.add_frame(None, CameraFrame("", index / 30, pixels), (32, 32), max_samples=50)
    assert [sample.index for sample in sampler.samples] == list(range(0, 1000, 32))


def test_contiguous_segments_are_held_out():
    frames = [LabeledFrame(index, None, True, False) for index in range(96)]
    training, held_out = split_frames([frames])
    assert [frame.sample for frame in held_out] == [*range(24, 36), *range(72, 84)]
    assert len(training) == 72


def test_fewer_false_positives_with_lower_recall_is_not_an_improvement():
    before = AdaptationScores(
        false_positive_rate=0.5, mean_max_confidence=0.6, site_recall=0.8, pasted_recall=0.9
    )
    after, config = before._replace(false_positive_rate=0.1), AcceptanceConfig()
    assert is_improvement(before, after, config)
    assert not is_improvement(before, after._replace(site_recall=0.6), config)
    assert not is_improvement(before, after._replace(pasted_recall=0.6), config)
    assert not is_improvement(before, before, config)
