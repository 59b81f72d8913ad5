"""The detector's `change` input, as computed in a stream and as synthesized in training."""

import cv2
import numpy as np
import pytest
import torch

from helpers.synthetic import crop_panorama, paste_fish
from uw_recon_ros.models import Bundle
from uw_recon_ros.networks import Detector
from uw_recon_ros.pipeline.motion.dense_flow import FramePair
from uw_recon_ros.pipeline.motion.frame_difference import (
    compute_frame_difference,
    normalize_frame_difference,
)
from uw_recon_ros.pipeline.motion.gray_frame import GrayFrame
from uw_recon_training.config import load_config
from uw_recon_training.data.loading import write_pseudo_label
from uw_recon_training.data.synthetic.motion import synthesize_frame_difference
from uw_recon_training.tasks.detection import DetectionTask, to_gray_float

SIZE = (480, 270)


def test_difference_suppresses_pan_and_exposure_change_but_not_a_fish():
    image, fish_mask = paste_fish(cv2.convertScaleAbs(crop_panorama(12), alpha=1.1), (240, 135))
    homography = np.array([[1, 0, 12 / SIZE[0]], [0, 1, 0], [0, 0, 1]])
    pair = FramePair(
        GrayFrame.from_image(image, SIZE), GrayFrame.from_image(crop_panorama(0), SIZE), homography
    )
    difference = np.abs(compute_frame_difference(pair, SIZE))
    assert difference[fish_mask].mean() > 4 * difference[~fish_mask].mean()


def test_synthetic_difference_is_larger_on_moving_objects():
    image, fish_mask = paste_fish(crop_panorama(0), (240, 135))
    gray, empty_mask, rng = to_gray_float(image), np.zeros_like(fish_mask), np.random.default_rng(0)
    differences = [
        normalize_frame_difference(synthesize_frame_difference(gray, fish_mask, empty_mask, rng))
        for _ in range(12)
    ]
    mean = np.abs(differences).mean(0)
    assert mean[fish_mask].mean() > 2 * mean[~fish_mask].mean()


@pytest.mark.parametrize("fish_has_moved", [True, False])
def test_previous_frame_of_a_pseudo_label_determines_its_difference(
    data_directory, tmp_path, fish_has_moved
):
    image, fish_mask = paste_fish(crop_panorama(0), (240, 135))
    write_pseudo_label(
        tmp_path, "a", image[..., ::-1], np.uint8(fish_mask[..., None] * (255, 0, 0))
    )
    (tmp_path / "earlier/a").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "earlier/a/1.png"), crop_panorama(0) if fish_has_moved else image)
    overrides = [f"data={data_directory / 'labeled'}", f"taught={tmp_path}", "out=x", "batch=8"]
    config = load_config("detector", overrides)
    config.augment = {"taught": 1, "motion": 1}
    _, labels, difference, _ = DetectionTask(config)[0, 0]
    is_fish, magnitude = labels[:, :1, ::2, ::2] > 127, difference.abs()
    assert (magnitude[is_fish].mean() > 2.5 * magnitude[~is_fish].mean()) == fish_has_moved


def test_omitted_difference_equals_zero_difference():
    detector, image = Bundle().load_network("detector"), torch.rand(1, 3, 64, 96)
    assert torch.equal(detector(image)[0], detector(image, torch.zeros(1, 1, 32, 48))[0])


def test_motion_detector_is_initialized_from_an_appearance_only_detector():
    appearance_only, with_motion = Detector().eval(), Detector(motion=True).eval()
    with_motion.load_weights_from(appearance_only)
    image, difference = torch.rand(1, 3, 64, 96), torch.randn(1, 1, 32, 48)
    assert torch.equal(with_motion(image, difference)[0], appearance_only(image)[0])
