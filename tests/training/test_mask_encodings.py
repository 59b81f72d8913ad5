"""Masks in the encodings that labeling tools write."""

import numpy as np
import pytest
from PIL import Image

from helpers.training_data import DIVER, FISH, IMAGE, read_labels, write_files
from uw_recon_ros import InputError
from uw_recon_training.config import load_config
from uw_recon_training.data.classes import IGNORE_LABEL
from uw_recon_training.tasks.detection import DetectionTask

BLACK, WHITE, YELLOW, BLUE = (0, 0, 0), (255, 255, 255), (255, 255, 0), (0, 0, 255)
INDICES = np.uint8(FISH + 2 * DIVER)


def make_color_mask(indices, *colors):
    return np.array(colors, np.uint8)[np.uint8(indices)]


def make_palette_mask(indices, *colors):
    mask = Image.fromarray(np.uint8(indices))
    mask.putpalette(bytes(channel for color in colors for channel in color))
    return mask


def write_dataset(root, *masks, suffix=".png"):
    for index, mask in enumerate(masks):
        write_files(root, {f"images/{index}.jpg": IMAGE, f"masks/{index}{suffix}": mask})
    return root


FISH_MASKS = {
    "0 and 1": (np.uint8(FISH), ".png"),
    "0 and 255": (np.uint8(255 * FISH), ".png"),
    "1-bit": (FISH, ".png"),
    "1-bit TIFF": (FISH, ".tif"),
    "16-bit 0 and 1": (np.uint16(FISH), ".png"),
    "16-bit 0 and 65535": (np.uint16(65535 * FISH), ".tif"),
    "JPEG": (np.uint8(255 * FISH), ".jpg"),
    "RGB 0 and 1": (make_color_mask(FISH, BLACK, (1, 1, 1)), ".png"),
    "RGB white": (make_color_mask(FISH, BLACK, WHITE), ".bmp"),
    "one other color": (make_color_mask(FISH, BLACK, (250, 50, 83)), ".png"),
    "alpha": (make_color_mask(FISH, (0, 0, 0, 0), (0, 0, 0, 255)), ".png"),
    "transparent white": (make_color_mask(FISH, (*WHITE, 0), (*YELLOW, 255)), ".png"),
    "VOC palette": (make_palette_mask(FISH, BLACK, (128, 0, 0)), ".png"),
    "identity palette": (make_palette_mask(FISH, BLACK, (1, 1, 1)), ".png"),
    "reversed palette": (make_palette_mask(~FISH, WHITE, BLACK), ".png"),
    "SUIM": (make_color_mask(FISH, BLACK, YELLOW), ".bmp"),
    "SUIM palette": (make_palette_mask(FISH, WHITE, YELLOW), ".png"),
    "SUIM JPEG": (make_color_mask(FISH, BLACK, YELLOW), ".jpg"),
}


@pytest.mark.parametrize(("mask", "suffix"), FISH_MASKS.values(), ids=FISH_MASKS)
def test_each_encoding_gives_the_same_labels(tmp_path, mask, suffix):
    ((fish, bubbles, diver),) = read_labels(write_dataset(tmp_path, mask, suffix=suffix))
    assert np.count_nonzero(fish != 255 * FISH) <= (4 if suffix == ".jpg" else 0)
    assert not bubbles.any()
    assert not diver.any()


def test_white_is_seabed_only_if_the_dataset_has_suim_colors(tmp_path, dataset_log):
    white_mask = make_color_mask(FISH, BLACK, WHITE)
    labels = read_labels(write_dataset(tmp_path / "binary", white_mask, np.uint8(FISH)))
    assert (labels[:, 0] == 255 * FISH).all()
    assert "binary: mask encoding: binary" in dataset_log.text
    suim_mask = make_color_mask(INDICES, BLACK, YELLOW, BLUE)
    seabed, (fish, _, diver) = read_labels(write_dataset(tmp_path / "suim", white_mask, suim_mask))
    assert not seabed.any()
    assert np.array_equal([fish, diver], [255 * FISH, 255 * DIVER])
    assert "suim: mask encoding: SUIM's colors" in dataset_log.text
    assert "255 (seabed)" in dataset_log.text


@pytest.mark.parametrize(
    ("mask", "fish_class", "diver_class"),
    [
        (INDICES, "1", "2"),
        (make_palette_mask(INDICES, BLACK, (128, 0, 0), (0, 128, 0)), "1", "2"),
        (make_color_mask(INDICES, BLACK, (250, 50, 83), (51, 102, 153)), "#FA3253", "336699"),
    ],
)
def test_several_classes_need_a_selection(tmp_path, mask, fish_class, diver_class):
    root = write_dataset(tmp_path, mask)
    with pytest.raises(InputError, match=r"has the classes .* fish_classes="):
        read_labels(root)
    ((fish, _, diver),) = read_labels(root, [fish_class], [diver_class])
    assert np.array_equal([fish, diver], [255 * FISH, 255 * DIVER])


def test_cvat_label_map_names_the_classes(tmp_path):
    files = {
        "JPEGImages/a.jpg": IMAGE,
        "SegmentationClass/a.png": make_color_mask(INDICES, BLACK, BLUE, YELLOW),
        "labelmap.txt": "# label:color\nbackground:0,0,0::\nFish:0,0,255::\ndiver:255,255,0::\n",
    }
    ((fish, _, diver),) = read_labels(write_files(tmp_path, files))
    assert np.array_equal([fish, diver], [255 * FISH, 255 * DIVER])


def test_index_255_is_ignored_as_in_pascal_voc(tmp_path):
    ((fish, _, _),) = read_labels(write_dataset(tmp_path, np.uint8(FISH + 255 * DIVER)))
    assert np.array_equal(fish, 255 * FISH + IGNORE_LABEL * DIVER)


def test_inverted_mask_needs_a_selection(tmp_path):
    root = write_dataset(tmp_path, ~FISH)
    with pytest.raises(InputError, match="may be inverted"):
        read_labels(root)
    assert np.array_equal(read_labels(root, ["0"])[0, 0], 255 * FISH)


def test_index_mask_among_suim_masks_is_an_error(tmp_path):
    root = write_dataset(tmp_path, make_color_mask(FISH, BLACK, YELLOW), np.uint8(FISH))
    with pytest.raises(InputError, match=r"1\.png has values from 0 to 1"):
        read_labels(root)


def test_unsupported_sample_type_is_named(tmp_path):
    with pytest.raises(InputError, match=r"0\.tif .* has float32 samples"):
        read_labels(write_dataset(tmp_path, np.float32(FISH), suffix=".tif"))


def test_mask_beside_its_image_is_found(tmp_path):
    root = write_files(tmp_path, {"train/a.jpg": IMAGE, "train/a_mask.png": np.uint8(FISH)})
    assert np.array_equal(read_labels(root)[:, 0], [255 * FISH])


@pytest.mark.parametrize("color", [BLACK, (0, 255, 0)])
def test_detector_dataset_without_labels_is_an_error(tmp_path, color):
    root = write_dataset(tmp_path, *[make_color_mask(FISH, BLACK, color)] * 2)
    with pytest.raises(InputError, match="nothing is labeled in the train set"):
        DetectionTask(load_config("detector", [f"data={root}", "out=x"]))


def test_detector_logs_its_dataset_before_training(tmp_path, dataset_log):
    root = write_files(write_dataset(tmp_path, FISH, FISH, FISH), {"images/extra.jpg": IMAGE})
    DetectionTask(load_config("detector", [f"data={root}", "out=x", "size=[192,128]", "batch=1"]))
    for expected in (
        f"(it has no matching file in {root}/masks): images/extra.jpg",
        "3 images with masks",
        "train 2, val 1",
        "train set: 2 images; fish in 2 (9.",  # FISH covers 9.4% of the image
    ):
        assert expected in dataset_log.text
