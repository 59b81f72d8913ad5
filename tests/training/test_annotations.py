"""Boxes, polygons and run-length masks in YOLO and COCO format."""

import json

import numpy as np
import pytest

from helpers.training_data import DIVER, FISH, IMAGE, read_labels, write_files
from uw_recon_ros import InputError
from uw_recon_training.data.classes import IGNORE_LABEL, ClassSelection
from uw_recon_training.data.coco import decode_counts
from uw_recon_training.data.labeled_datasets import find_labeled_parts

YOLO_BOX = "0 0.3125 0.375 0.375 0.25"
YOLO_POLYGON = "0 0.125 0.25 0.5 0.25 0.5 0.5 0.125 0.5"
YOLO_DIVER = "1 0.625 0.625 0.875 0.625 0.875 0.875 0.625 0.875"
COCO_BOX = {"bbox": [8, 12, 24, 12]}
COCO_POLYGON = COCO_BOX | {"segmentation": [[8, 12, 32, 12, 32, 24, 8, 24]]}


def format_coco(*annotations, file_name="a.jpg", width=64):
    return json.dumps(
        {
            "images": [{"id": 5, "file_name": file_name, "width": width, "height": 48}],
            "categories": [{"id": 3, "name": "salmon"}],
            "annotations": [{"image_id": 5, "category_id": 3} | x for x in annotations],
        }
    )


def compute_run_lengths(mask):
    boundaries = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return np.diff([0, *boundaries, mask.size]).tolist()


def assert_matches_mask(labels, expected):
    """Rasterization may add the pixels that an outline touches, and no others."""
    assert (labels[expected] == 255).all()
    assert np.count_nonzero(labels[~expected]) <= expected.any(0).sum() + expected.any(1).sum() + 1


@pytest.mark.parametrize(
    ("image_name", "label_name", "text"),
    [
        ("images/a.jpg", "labels/a.txt", YOLO_POLYGON),
        ("images/train/a.jpg", "labels/train/a.txt", f"\ufeff{YOLO_POLYGON}\r\n\r\n"),
        ("train/images/a.rf.1.jpg", "train/labels/a.rf.1.txt", YOLO_POLYGON),
        ("images/cafe\u0301.jpg", "labels/caf\u00e9.txt", YOLO_POLYGON),
        ("JPEGImages/a.jpg", "labels/a.txt", YOLO_POLYGON),
        ("obj_train_data/a.jpg", "obj_train_data/a.txt", YOLO_POLYGON),
        ("train/a.jpg", "train/_annotations.coco.json", format_coco(COCO_POLYGON)),
        ("images/a.jpg", "result.json", format_coco(COCO_POLYGON, file_name=r"C:\dive\a.jpg")),
    ],
)
def test_polygon_is_rasterized_in_each_layout(tmp_path, image_name, label_name, text):
    ((fish, _, _),) = read_labels(write_files(tmp_path, {image_name: IMAGE, label_name: text}))
    assert_matches_mask(fish, FISH)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", YOLO_BOX),
        ("a.txt", f"{YOLO_BOX} 0.9"),  # with a confidence
        ("a.json", format_coco(COCO_BOX | {"segmentation": []})),
    ],
)
def test_box_is_ignored_except_for_its_center(tmp_path, name, text):
    ((fish, _, _),) = read_labels(write_files(tmp_path, {"a.jpg": IMAGE, name: text}))
    assert np.array_equal(fish > 0, FISH)
    assert (fish[18, 20], fish[12, 8]) == (255, IGNORE_LABEL)


@pytest.mark.parametrize("seed", range(5))
def test_random_run_length_mask_is_decoded_exactly(tmp_path, seed):
    mask = np.random.default_rng(seed).random(FISH.shape) < 0.3
    segmentation = {"size": [48, 64], "counts": compute_run_lengths(mask)}
    files = {"a.jpg": IMAGE, "a.json": format_coco({"segmentation": segmentation})}
    assert np.array_equal(read_labels(write_files(tmp_path, files))[0, 0], 255 * mask)


def test_compressed_run_lengths_are_decoded():
    # "\\<" is 12 + 12 * 32. "T1" is 36. "0" repeats the count two before, and "O" subtracts 1.
    assert decode_counts("\\<<T10O") == [396, 12, 36, 12, 35]


@pytest.mark.parametrize(
    "class_file",
    [
        {"data.yaml": "names: [fish, diver]"},
        {"data.yaml": "names:\n  0: Fish\n  1: person"},
        {"labels/classes.txt": "fish\ndiver\n"},
    ],
)
def test_class_names_select_fish_and_divers(tmp_path, class_file):
    files = {"images/a.jpg": IMAGE, "labels/a.txt": f"{YOLO_POLYGON}\n{YOLO_DIVER}"}
    root = write_files(tmp_path, files)
    with pytest.raises(InputError, match="has the classes 0, 1"):
        read_labels(root)
    ((fish, _, diver),) = read_labels(write_files(tmp_path, class_file))
    assert_matches_mask(fish, FISH)
    assert_matches_mask(diver, DIVER)


def test_image_without_a_yolo_file_has_no_objects(tmp_path, dataset_log):
    files = dict.fromkeys(["images/a.jpg", "images/b.jpg", "unlabeled/c.jpg"], IMAGE)
    files |= dict.fromkeys(["labels/a.txt", "labels/z.txt"], YOLO_BOX)
    assert [x.any() for x in read_labels(write_files(tmp_path, files))] == [True, False]
    assert "2 images in YOLO format, 1 without objects; boxes: 1" in dataset_log.text
    assert "(it has no labels): unlabeled/" in dataset_log.text
    assert "(no image has its name): labels/z.txt" in dataset_log.text


def test_coco_file_names_declare_the_split(tmp_path):
    files = {}
    for part in ("train", "val"):
        files[f"{part}2017/a.jpg"] = IMAGE
        files[f"annotations/instances_{part}2017.json"] = format_coco(COCO_POLYGON)
    root = write_files(tmp_path, files)
    parts = find_labeled_parts([root], ClassSelection(), "", ["train", "val"])
    assert {part: [x.image_path for x in samples] for part, samples in parts.items()} == {
        part: [tmp_path / f"{part}2017/a.jpg"] for part in ("train", "val")
    }


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.txt", "0 20 18 24 12", r"a\.txt, line 1.*normalized"),
        ("a.txt", YOLO_BOX.encode("utf-16"), r"a\.txt is not UTF-8"),
        ("a.xml", "<annotation/>", "has no labeled image; expected COCO JSON, or YOLO"),
        ("a.json", format_coco(COCO_BOX)[:-9], r"a\.json is not valid JSON"),
        ("a.json", format_coco({}), r"annotations\[0\] has no 'bbox'"),
        ("a.json", format_coco({"bbox": [0.1, 0.2, 0.3, 0.2]}), "in pixels"),
        ("a.json", format_coco(COCO_BOX | {"image_id": 6}), "no image has the id 6"),
        ("a.json", format_coco(COCO_BOX, width=48), "is 48x48; expected 64x48"),
        ("a.json", format_coco(COCO_BOX, width=10**9), r"images\[0\] is invalid"),
        (
            "a.json",
            format_coco({"segmentation": {"size": [48, 64], "counts": [0, 10**12]}}),
            "do not cover the 64x48 image",
        ),
    ],
)
def test_invalid_annotation_is_reported(tmp_path, name, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_labels(write_files(tmp_path, {"a.jpg": IMAGE, name: content}))
