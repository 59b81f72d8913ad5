"""`uw-recon process` from a bag to a bag."""

import shutil

import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader

from helpers.bags import read_topic_messages
from helpers.recordings import FRAME_COUNT, get_sample_frames, write_bag
from helpers.synthetic import compute_mean_abs_error
from uw_recon_ros.messages.image_decoding import decode_image_message, get_stamp_seconds


def read_records(path, topics=None):
    with AnyReader([path]) as reader:
        return [
            (channel.topic, channel.msgtype, channel.msgdef.data, channel.ext, time, bytes(data))
            for channel, time, data in reader.messages()
            if not topics or channel.topic in topics
        ]


def list_topics(path):
    return {topic for topic, *_ in read_records(path)}


def assert_matches_pipeline(path, reference, frame_count=FRAME_COUNT, compressed=False):
    """Assert that the bag has the outputs of the pipeline `reference` for one continuous stream."""
    transport, max_error = ("/compressed", 6) if compressed else ("", 0)
    images = read_topic_messages(path, f"/front/restored/image{transport}")
    masks = read_topic_messages(path, f"/front/occlusion/mask{transport}")
    assert len(images) == frame_count
    for index, (image, mask) in enumerate(zip(images, masks, strict=True)):
        stamp = get_stamp_seconds(image.header)
        assert stamp == pytest.approx(100 + index / 10)
        expected = reference.process(get_sample_frames()[index % FRAME_COUNT], stamp)
        assert compute_mean_abs_error(decode_image_message(image), expected.restored) <= max_error
        assert np.array_equal(decode_image_message(mask), expected.mask)


@pytest.mark.parametrize("suffix", [".bag", ".db3", ".mcap"])
@pytest.mark.parametrize("compressed", [False, True])
def test_input_is_copied_and_output_topics_are_added(
    run_cli, make_pipeline, tmp_path, suffix, compressed
):
    source = write_bag(tmp_path / "in", suffix, compressed)
    target = tmp_path / ("out.bag" if suffix == ".bag" else "out")
    run_cli("process", source, target)
    assert read_records(target, list_topics(source)) == read_records(source)
    assert_matches_pipeline(target, make_pipeline(), compressed=compressed)
    assert len(read_topic_messages(target, "/front/restored/camera_info")) == FRAME_COUNT
    assert len(read_topic_messages(target, "/front/occlusion/report")) == FRAME_COUNT


def test_mcap_library_reads_identical_custom_messages(run_cli, tmp_path):
    def read_custom_messages(path):
        with path.open("rb") as file:
            entries = make_reader(file, validate_crcs=True).iter_messages(["/altitude"])
            return [
                (schema.name, schema.data, channel.message_encoding, message.log_time, message.data)
                for schema, channel, message in entries
            ]

    (source,) = write_bag(tmp_path / "in", ".mcap").glob("*.mcap")
    run_cli("process", source, tmp_path / "out.mcap")
    assert read_custom_messages(tmp_path / "out.mcap") == read_custom_messages(source)
    assert len(read_custom_messages(source)) == FRAME_COUNT


@pytest.mark.parametrize("suffix", [".db3", ".mcap"])
@pytest.mark.parametrize("use_file_path", [False, True])
def test_bag_without_metadata_is_read_and_not_modified(
    run_cli, make_pipeline, tmp_path, suffix, use_file_path
):
    directory = write_bag(tmp_path / "in", suffix).rename(tmp_path / "dive #1 ü")
    (directory / "metadata.yaml").unlink()
    (file,) = directory.iterdir()
    original_data = file.read_bytes()
    run_cli("process", file if use_file_path else directory, tmp_path / "out")
    assert [path.read_bytes() for path in directory.iterdir()] == [original_data]
    assert_matches_pipeline(tmp_path / "out", make_pipeline())


@pytest.mark.parametrize(
    ("suffix", "mode"), [(".db3", "FILE"), (".db3", "MESSAGE"), (".mcap", "STORAGE")]
)
def test_compressed_splits_are_processed_as_one_stream(
    run_cli, make_pipeline, tmp_path, suffix, mode
):
    (tmp_path / "in").mkdir()
    for split, indices in ((2, range(3)), (10, range(3, 6))):
        directory = tmp_path / f"dive_{split}"
        write_bag(directory, suffix, frame_indices=indices, compression_mode=mode)
        shutil.move(next(directory.glob("dive*")), tmp_path / "in")
    run_cli("process", tmp_path / "in", tmp_path / "out")
    assert_matches_pipeline(tmp_path / "out", make_pipeline())


def test_truncated_mcap_is_processed_up_to_the_truncation(run_cli, make_pipeline, tmp_path):
    (file,) = write_bag(tmp_path / "in", ".mcap", frame_indices=range(60)).glob("*.mcap")
    file.write_bytes(file.read_bytes()[:-900_000])
    output = run_cli("process", file, tmp_path / "out", status=1)
    assert "the last readable message is at 10" in output
    frame_count = len(read_topic_messages(tmp_path / "out", "/front/image_raw"))
    assert 20 < frame_count < 60
    assert_matches_pipeline(tmp_path / "out", make_pipeline(), frame_count)


def test_topic_flag_selects_cameras(run_cli, tmp_path):
    source = write_bag(tmp_path / "in", ".db3", cameras=("/front", "/down"))
    output = run_cli("process", source, tmp_path / "none", "--topic", "/up", status=2)
    assert "/down/image_raw" in output
    run_cli("process", source, tmp_path / "one", "--topic", "/down/image_raw")
    run_cli("process", source, tmp_path / "all")
    for name, expected_cameras in (("one", {"down"}), ("all", {"down", "front"})):
        topics = [
            topic for topic in list_topics(tmp_path / name) if topic.endswith("restored/image")
        ]
        assert {topic.split("/")[1] for topic in topics} == expected_cameras


def test_overwrite_does_not_delete_a_non_bag_directory(run_cli, tmp_path):
    (target := tmp_path / "thesis").mkdir()
    (target / "chapter.tex").touch()
    source = write_bag(tmp_path / "in", ".db3")
    assert "chapter.tex" in run_cli("process", source, target, "--overwrite", status=2)
    assert (target / "chapter.tex").exists()
