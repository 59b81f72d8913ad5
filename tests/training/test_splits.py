"""The split into training, validation and test sets."""

import pytest

from helpers.training_data import FISH, IMAGE, write_files
from uw_recon_ros import InputError
from uw_recon_training.config import load_config
from uw_recon_training.data.discovery import find_recordings
from uw_recon_training.data.splits import read_split, split_samples
from uw_recon_training.trainer import TASKS


def split_files(root, names, split=""):
    """Return the relative paths in each part of a dataset of the images `names`."""
    roots = [write_files(root, dict.fromkeys(names, IMAGE))]
    parts = split_samples(roots, find_recordings(roots), split, ["train", "val"])
    return {part: [str(x.image_path.relative_to(root)) for x in parts[part]] for part in parts}


@pytest.mark.parametrize("split", ["lsui", "suim"])
def test_built_in_parts_are_disjoint(split):
    parts = [read_split(split, part) for part in ("train", "val", "test")]
    assert len(set().union(*parts)) == sum(map(len, parts))


def test_directories_declare_the_split(tmp_path):
    expected = {
        "train": ["test1/a.png", "train/a.png"],
        "val": ["valid/dive/a.png"],
        "test": ["TEST/a.png"],
    }
    assert split_files(tmp_path, [x for names in expected.values() for x in names]) == expected


@pytest.mark.parametrize("directory", ["dive", "train", "val", "test"])
def test_5_percent_of_a_single_part_is_held_out(tmp_path, directory):
    names = [f"{directory}/{index}.png" for index in range(40)]
    parts = split_files(tmp_path, names)
    assert len(parts["val"]) == 2
    assert sorted(parts["train"] + parts["val"]) == sorted(names)


def test_list_entry_is_a_stem_or_a_path(tmp_path, dataset_log):
    lists = {"s-train.txt": "\ufeff007\r\n\r\n# comment\r\n.\\x\\b.png\r\n", "s-val.txt": "y/b"}
    write_files(tmp_path, lists)
    names = ["007.png", "x/b.png", "y/b.png", "unlisted.png"]
    parts = split_files(tmp_path / "data", names, str(tmp_path / "s"))
    assert parts == {"train": ["007.png", "x/b.png"], "val": ["y/b.png"]}
    assert "s-*.txt): unlisted.png" in dataset_log.text


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("validation_list", "expected_message"),
    [
        (None, "its (train|val) set is empty"),
        ("", "its val set is empty"),
        ("a\ntypo", r"typo is listed in .*s-val\.txt but is not in the dataset"),
        ("a".encode("utf-16"), r"s-val\.txt is not UTF-8"),
        ("a".encode("utf-16-le"), r"s-val\.txt is not UTF-8"),
        ("café".encode("cp1252"), r"s-val\.txt is not UTF-8"),
    ],
)
def test_invalid_split_is_an_error(tmp_path, task, validation_list, expected_message):
    files = {
        "restorer": {"input/a.png": IMAGE, "target/a.png": IMAGE},
        "detector": {"images/a.png": IMAGE, "masks/a.png": FISH},
        "inpainter": {"a.png": IMAGE},
    }[task]
    overrides = [f"data={write_files(tmp_path / 'data', files)}", "out=x"]
    if validation_list is not None:
        write_files(tmp_path, {"s-train.txt": "a", "s-val.txt": validation_list})
        overrides.append(f"split={tmp_path / 's'}")
    with pytest.raises(InputError, match=expected_message):
        TASKS[task](load_config(task, overrides))
