"""`uw-recon process` never loses an input, an unrelated file, or another run's result."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.image_messages import encode_image
from helpers.recordings import write_bag
from helpers.videos import render_pattern, write_pattern_video
from uw_recon_ros.recordings.processing.runner import ProcessingRunner
from uw_recon_ros.utils.filesystem import stage_output_path, write_atomic
from uw_recon_ros.utils.staging import remove_abandoned_directories

PNG_DATA = encode_image(render_pattern(), ".png")
BAG_FLAGS = "--outputs", "restored"
RUNS = {  # the arguments, and a file that they write
    "image": (("survey/a.png", "out/a.png"), "out/a.png"),
    "images": (("survey", "out"), "out/a.png"),
    "video": (("in.mp4", "out/a.mp4"), "out/a.mp4"),
    "bag file": (("bag", "out/a.mcap", *BAG_FLAGS), "out/a.mcap"),
    "bag directory": (("bag", "out/a", *BAG_FLAGS), "out/a/metadata.yaml"),
    "report": (("survey/a.png", "out/a.png", "--report", "out/a.html"), "out/a.html"),
}
KILLED_WRITER = """
import os, sys
from pathlib import Path
from uw_recon_ros.utils.staging import create_staging_directory
with create_staging_directory(Path("out"), sys.argv[1]) as directory:
    (directory / "a.mp4").write_text("partial")
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("survey/a.png", "card/b.png", "hull.png"):
        write_atomic(Path(name), PNG_DATA)
    write_pattern_video("in.mp4", frame_count=2)
    write_bag(Path("bag"), ".mcap", frame_indices=range(2))


def read_tree(directory="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def call_during_run(monkeypatch, function):
    """Call `function` once, when the next run has checked its outputs but written nothing."""
    run_tasks = ProcessingRunner.run_tasks

    def call_and_run_tasks(*arguments):
        monkeypatch.setattr(ProcessingRunner, "run_tasks", run_tasks)
        function()
        run_tasks(*arguments)

    monkeypatch.setattr(ProcessingRunner, "run_tasks", call_and_run_tasks)


@pytest.mark.parametrize(
    "names",
    [
        ["monday.mcap"],
        ["dive_2.db3", "dive_1.db3"],
        ["archive.mcap"],
        ["archive_0.mcap", "tuesday.bag"],
        ["archive_2.mcap", "archive_1.mcap"],
        ["archive_1.mcap", "archive_0.db3"],
        ["0_archive_2026_06_02-10_00_00.mcap", "0_archive_2026_06_01-10_00_00.mcap"],
        ["archive_0.mcap/notes.txt"],
        ["metadata.yaml"],
        ["monday/monday_0.mcap"],
    ],
)
def test_overwrite_refuses_a_directory_that_is_not_one_bag(run_cli, names):
    for name in names:
        write_atomic(Path("archive", name), b"dive: 1")
    expected = read_tree()
    output = run_cli("process", "bag", "archive", "--overwrite", *BAG_FLAGS, status=2)
    assert f"it contains {Path(names[-1]).parts[0]}" in output
    assert read_tree() == expected


def test_overwrite_replaces_one_bag_and_keeps_other_files(run_cli):
    write_bag(Path("old"), ".db3").rename("out")
    Path("out/old.db3-wal").write_text("log")
    Path("out/notes.txt").write_text("dive log")
    shutil.copy("bag/bag.mcap", "out/unlisted.mcap")
    assert "unlisted.mcap" in run_cli("process", "bag", "out", "--overwrite", status=2)
    Path("out/unlisted.mcap").unlink()
    assert "--overwrite" in run_cli("process", "bag", "out", status=2)
    run_cli("process", "bag", "out", "--overwrite", *BAG_FLAGS)
    assert list_names("out") == ["metadata.yaml", "notes.txt", "out.mcap"]


@pytest.mark.parametrize("pattern", ["out_{}.db3", "{0}_out_2026_06_01-10_00_0{0}.mcap"])
def test_overwrite_replaces_the_splits_of_a_bag_without_metadata(run_cli, pattern):
    for index in range(2):
        write_atomic(Path("out", pattern.format(index)), b"split")
    run_cli("process", "bag", "out", "--overwrite", *BAG_FLAGS)
    assert list_names("out") == ["metadata.yaml", "out.mcap"]


@pytest.mark.parametrize("name", ["out.mp4", "out.mcap"])
def test_output_file_does_not_replace_a_directory(run_cli, name):
    shutil.copytree("bag", name)
    expected = read_tree()
    assert "is a directory" in run_cli("process", "bag", name, "--overwrite", status=2)
    assert read_tree() == expected


def test_overwrite_keeps_the_images_that_the_run_does_not_write(run_cli):
    write_atomic(Path("card/a.png"), b"old")
    run_cli("process", "survey", "card", "--overwrite")
    assert list_names("card") == ["a.png", "b.png"]
    assert Path("card/b.png").read_bytes() == PNG_DATA
    assert Path("card/a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("links", "arguments"),
    [
        ({"survey/c.png": "card/b.png"}, ("survey", "out", "--report", "card/b.png")),
        ({"survey/c.png": "card/b.png", "survey/b.png": "hull.png"}, ("survey", "card")),
        ({"survey/left": "card"}, ("survey", "card/restored")),
        ({"survey/b.png": "hull.png", "out": "survey"}, ("survey", "out")),
        ({"survey/left": "card", "out.masks": "card"}, ("survey", "out", "--masks")),
        ({"linked/bag.mcap": "bag/bag.mcap"}, ("linked", "bag")),
        ({"linked/bag.mcap": "bag/bag.mcap"}, ("linked", "bag/bag.mcap")),
        ({}, ("bag/bag.mcap", "bag")),
        ({}, ("hull.png", "missing/../hull.png")),
        ({}, ("survey/a.png", "hull.png", "--protect-mask", "hull.png")),
        ({}, ("bag", "out", "--report", "hull.png", "--protect-masks", "front=hull.png")),
        ({}, ("in.mp4", "out.mp4", "--report", "in.mp4")),
    ],
)
def test_input_is_not_written_through_any_link_or_option(run_cli, links, arguments):
    for link, target in links.items():
        Path(link).parent.mkdir(exist_ok=True)
        Path(link).symlink_to(Path(target).absolute())
    expected = read_tree()
    assert "overlaps the input" in run_cli("process", *arguments, "--overwrite", status=2)
    assert read_tree() == expected


@pytest.mark.parametrize("report", ["out/a.png", "out.masks/a.png.png", "out.masks", "pipe"])
def test_report_does_not_replace_another_output_or_a_special_file(run_cli, report):
    os.mkfifo("pipe")
    flags = "--masks", "--overwrite", "--report", report
    output = run_cli("process", "survey", "out", *flags, status=2)
    assert ("a device" if report == "pipe" else "conflicts with another output") in output
    assert Path("pipe").is_fifo()
    assert not any(path.is_file() for path in Path().glob("out*/*"))


def test_output_directory_may_contain_the_input(run_cli):
    run_cli("process", "survey/a.png", ".")
    run_cli("process", "card", ".")
    assert {"a.png", "b.png"} < set(list_names("."))


def test_report_may_be_inside_the_output_bag(run_cli):
    for flags in ((), ("--overwrite",)):
        run_cli("process", "bag", "out", "--report", "out/report.html", *flags)
        assert list_names("out") == ["metadata.yaml", "out.mcap", "report.html"]


@pytest.mark.parametrize("run_name", RUNS)
def test_file_that_appears_during_the_run_is_kept(run_cli, monkeypatch, run_name):
    arguments, name = RUNS[run_name]
    call_during_run(monkeypatch, lambda: write_atomic(Path(name), b"other"))
    assert Path(name).name in run_cli("process", *arguments, status=2)
    assert Path(name).read_bytes() == b"other"


@pytest.mark.parametrize("run_name", RUNS)
def test_second_run_on_the_same_output_is_refused(run_cli, monkeypatch, run_name):
    (arguments, name), outputs = RUNS[run_name], []
    command = "process", *arguments, "--overwrite"
    call_during_run(monkeypatch, lambda: outputs.append(run_cli(*command, status=2)))
    run_cli(*command)
    assert "another run is writing" in outputs[0]
    assert Path(name).stat().st_size > 100
    assert not list(Path().rglob(".*"))


def test_runs_on_different_files_of_one_directory_both_succeed(run_cli, monkeypatch):
    Path("out").mkdir()
    call_during_run(monkeypatch, lambda: run_cli("process", "card/b.png", "out"))
    run_cli("process", "survey/a.png", "out")
    assert list_names("out") == ["a.png", "b.png"]


def test_next_run_removes_the_staging_directories_of_killed_runs(run_cli):
    write_atomic(Path("out/.partial-download/notes.txt"), b"unrelated")
    for key in ("a.mp4", "other.mp4"):
        subprocess.run([sys.executable, "-c", KILLED_WRITER, key])
    assert len(list_names("out")) == 3
    run_cli("process", "in.mp4", "out/a.mp4")
    assert list_names("out") == [".partial-download", "a.mp4"]


def test_staging_directory_in_use_is_not_removed():
    with stage_output_path(Path("out/a.txt")) as path:
        path.write_text("complete")
        remove_abandoned_directories(Path("out"))
    assert read_tree("out") == {Path("out/a.txt"): b"complete"}
