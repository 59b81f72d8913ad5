"""Moving equipment in the detector's training, and the validation of its motion input."""

import cv2
import numpy as np
import pytest
import torch

from helpers.training_data import DIVER, FISH, IMAGE
from uw_recon_training.config import load_config
from uw_recon_training.data.loading import LabeledImage
from uw_recon_training.data.synthetic import equipment
from uw_recon_training.tasks.base import collate_examples
from uw_recon_training.tasks.detection import DetectionTask


@pytest.fixture(scope="module")
def task(data_directory):
    overrides = [f"data={data_directory / 'labeled'}", "out=x", "size=[192,128]", "batch=1"]
    return DetectionTask(load_config("detector", overrides))


@pytest.mark.parametrize("draw", dict.fromkeys(equipment.DRAW_FUNCTIONS))
def test_pasted_sprite_changes_only_the_pixels_of_its_alpha(draw):
    background = np.full((128, 192, 3), 0.4, np.float32)
    for rng in map(np.random.default_rng, range(8)):
        canvas, image = equipment.SpriteCanvas(rng), background.copy()
        draw(canvas, rng)
        alpha = equipment.add_equipment(image, rng, canvas.to_sprite())
        is_changed = np.abs(image - background).max(2) > 0.01
        assert 0 < is_changed.mean() < 0.6
        assert (alpha[is_changed] > 0).all()
        assert -1e-3 <= image.min() <= image.max() <= 1.001


def test_each_large_robot_region_becomes_a_sprite():
    robots = FISH.repeat(8, 0).repeat(8, 1)
    robots[-3:, -3:] = True  # below MIN_SPRITE_AREA
    image = cv2.resize(IMAGE, None, fx=8, fy=8)
    labeled_images = [
        LabeledImage(image, np.zeros_like(image), robot_mask=np.uint8(255 * robots)),
        LabeledImage(IMAGE, np.dstack([np.uint8(255 * DIVER)] * 3)),
    ]
    (sprite,) = equipment.extract_robot_sprites(labeled_images)
    assert sprite.shape == (96, 192, 4)
    assert (sprite == (*IMAGE[0, 0], 255)).all()


def test_validation_has_still_examples_and_moving_equipment_labeled_as_background(task):
    still, moving = task.validation_examples
    assert not still[2].any()
    assert not still[3].any()
    _, labels, difference, equipment_mask = moving
    assert difference.any()
    assert equipment_mask.any()
    assert not labels[equipment_mask > 0].any()


def test_validation_passes_the_frame_difference_to_the_network(task):
    batch = collate_examples(task.validation_examples)
    still, moving = task.predict(lambda _, difference: (difference,), *batch)
    assert (still == 0.5).all()
    assert (moving != 0.5).any()


def test_detecting_equipment_as_fish_lowers_the_score(task):
    batch = collate_examples(task.validation_examples)
    exact = task.compute_scores(batch[1], *batch)
    erasing = task.compute_scores(torch.maximum(batch[1], batch[3]), *batch)
    assert (exact["equipment_erased"], erasing["equipment_erased"]) == (0, 1)
    assert erasing["moving_fish_iou"] < exact["moving_fish_iou"] == 1
    assert erasing["score"] == pytest.approx(exact["score"] - 1)
