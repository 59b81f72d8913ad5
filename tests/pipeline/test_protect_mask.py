"""When `Pipeline.configure` reads a protect mask, and what remains if that fails."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from helpers.synthetic import render_seabed
from uw_recon_ros import InputError


def write_uniform_mask(path, value):
    cv2.imwrite(str(path), np.full((8, 8), value, np.uint8))
    return path


def get_protected_cameras(pipeline):
    restored_frames = pipeline.restore_group([render_seabed()] * len(pipeline.group))
    masks = [restored.frame.get_protect_mask((8, 8)) for restored in restored_frames]
    return [camera for camera, mask in zip(pipeline.group, masks, strict=True) if np.any(mask)]


def test_other_settings_can_change_after_the_mask_file_is_deleted(make_pipeline, tmp_path):
    mask_path = write_uniform_mask(tmp_path / "hull.png", 255)
    pipeline = make_pipeline(group=["front"], protect_mask=mask_path)
    mask_path.unlink()
    pipeline.configure(replace(pipeline.settings, strength=0.5))
    assert pipeline.settings.strength == 0.5
    assert get_protected_cameras(pipeline) == ["front"]


def test_only_the_camera_whose_filename_changes_reads_its_mask_again(make_pipeline, tmp_path):
    mask_path = write_uniform_mask(tmp_path / "hull.png", 0)
    other_path = write_uniform_mask(tmp_path / "arm.png", 0)
    pipeline = make_pipeline(
        group=["left", "right"], protect_mask=mask_path, protect_masks=f"right={other_path}"
    )
    write_uniform_mask(mask_path, 255)
    pipeline.configure(replace(pipeline.settings, protect_masks=()))
    assert get_protected_cameras(pipeline) == ["right"]


def test_unreadable_mask_leaves_the_previous_settings_and_mask(make_pipeline, tmp_path):
    mask_path = write_uniform_mask(tmp_path / "hull.png", 255)
    pipeline = make_pipeline(group=["front"], protect_mask=mask_path)
    settings = pipeline.settings
    with pytest.raises(InputError, match=r"absent\.png: no such file"):
        pipeline.configure(replace(settings, strength=0, protect_mask=tmp_path / "absent.png"))
    assert pipeline.settings == settings
    assert get_protected_cameras(pipeline) == ["front"]
