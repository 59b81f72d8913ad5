import cv2
import pytest

from helpers.synthetic import paste_fish, render_seabed
from helpers.training_data import FISH, IMAGE, write_files
from uw_recon_training.cli import main
from uw_recon_training.data.classes import IGNORE_LABEL
from uw_recon_training.data.loading import read_rgb

FISH_BOX = f"{240 / 480} {135 / 270} {104 / 480} {60 / 270}"
FISH_POLYGON = "0 0.125 0.25 0.5 0.25 0.5 0.5 0.125 0.5"  # the outline of FISH


@pytest.fixture
def yolo_dataset(tmp_path):
    """Write two images without label files. Return the command's arguments and the fish's mask."""
    for directory in ("images", "labels"):
        (tmp_path / "dataset" / directory / "train").mkdir(parents=True)
    image, fish_mask = paste_fish(render_seabed(water="clear"), (240, 135))
    for stem in ("fish", "unlabeled"):
        cv2.imwrite(str(tmp_path / f"dataset/images/train/{stem}.png"), image)
    return ["label-boxes", str(tmp_path / "dataset"), "--out", str(tmp_path / "output")], fish_mask


def test_bounding_box_is_converted_to_a_fish_mask(yolo_dataset, tmp_path):
    arguments, fish_mask = yolo_dataset
    text = f"0 {FISH_BOX}\r\n\r\n3 0.1 0.1 0.2 0.2\r\n"  # as Notepad saves it; class 3 is not fish
    (tmp_path / "dataset/labels/train/fish.txt").write_bytes(text.encode("utf-8-sig"))
    assert main([*arguments, "--classes", "0"]) == 0
    labels, labels_without_box = map(read_rgb, sorted((tmp_path / "output/labels").iterdir()))
    predicted = labels[..., 0] > 0
    assert (predicted & fish_mask).sum() / (predicted | fish_mask).sum() > 0.7
    assert (labels[..., 1:] == IGNORE_LABEL).all()
    assert not labels_without_box[..., 0].any()


@pytest.mark.parametrize("line", ["0 240 135 104 60", "fish 0.5 0.5 0.1 0.1", "0 0.5 0.5"])
def test_invalid_box_is_reported_with_its_file_and_line(yolo_dataset, tmp_path, capsys, line):
    arguments, _ = yolo_dataset
    (tmp_path / "dataset/labels/train/fish.txt").write_text(f"0 {FISH_BOX}\n{line}\n")
    assert main(arguments) == 2
    assert "fish.txt, line 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "options", "expected_message"),
    [
        (None, [], "no images with boxes or polygons"),
        ("", [], "no box or polygon of a fish class"),
        (f"0 {FISH_BOX}", ["--classes", "7"], "has the class 7"),
    ],
)
def test_dataset_without_fish_boxes_is_an_error(
    yolo_dataset, tmp_path, capsys, text, options, expected_message
):
    if text is not None:
        (tmp_path / "dataset/labels/train/fish.txt").write_text(text)
    assert main([*yolo_dataset[0], *options]) == 2
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "output").exists()


def test_polygons_of_two_datasets_with_equal_names_share_an_output_directory(tmp_path):
    for name in ("first", "second", "first"):
        root = write_files(tmp_path / name, {"images/a.png": IMAGE, "labels/a.txt": FISH_POLYGON})
        assert main(["label-boxes", root, "--out", str(tmp_path / "output")]) == 0
    first, second = map(read_rgb, (tmp_path / "output/labels").iterdir())
    assert (first == second).all()
    assert ((first[..., 0] == 255) == FISH).mean() > 0.98


@pytest.mark.parametrize("output_name", ["dataset", "link"])
def test_output_directory_that_contains_the_input_is_rejected(tmp_path, capsys, output_name):
    root = write_files(tmp_path / "dataset", {"images/a.png": IMAGE, "labels/a.txt": FISH_POLYGON})
    (tmp_path / "link").symlink_to(root)
    assert main(["label-boxes", root, "--out", str(tmp_path / output_name)]) == 2
    assert "contains the input" in capsys.readouterr().err
