"""Compatibility with bags that versions 0.1.0 and 0.2.0 wrote, with uw_recon_msgs messages."""

import tarfile

import pytest
from rosbags.highlevel import AnyReader

from helpers.bags import read_messages_in_file_order, read_topic_messages
from helpers.recordings import FRAME_COUNT
from helpers.synthetic import ROOT
from uw_recon_ros.recordings.bag.typestore import load_typestore


def extract_bags(version, directory):
    with tarfile.open(ROOT / f"tests/data/bag-{version}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def released_bag(tmp_path):
    return extract_bags("0.1.0", tmp_path) / "released.mcap"


def read_serialized_messages(path):
    """Return each topic's receive times and bytes, and its message definition."""
    with AnyReader([path]) as reader:
        return {
            connection.topic: (
                [(time, bytes(data)) for _, time, data in reader.messages([connection])],
                connection.msgdef,
            )
            for connection in reader.connections
        }


def get_report_fields(report):
    regions = [
        (region.label, region.box.width, region.box.height, region.confidence)
        for region in report.regions
    ]
    return report.header.stamp.nanosec, report.occluded_share, report.blocked, regions


def test_current_definitions_decode_released_reports(released_bag):
    topic = "/front/occlusion/report"
    actual = read_messages_in_file_order(released_bag)[topic]
    expected = read_topic_messages(released_bag, topic)
    assert any(report.regions for report in expected)
    assert list(map(get_report_fields, actual)) == list(map(get_report_fields, expected))


def test_bag_message_definitions_match_those_of_the_node():
    for path in (ROOT / "uw_recon_msgs/msg").glob("*.msg"):
        assert (ROOT / "uw_recon_ros/recordings/bag" / path.name).read_text() == path.read_text()
        assert f"uw_recon_msgs/msg/{path.stem}" in load_typestore("cdr").types


def test_adding_navigation_preserves_every_released_message(run_cli, released_bag, tmp_path):
    run_cli("process", released_bag, tmp_path / "new.mcap", "--outputs", "navigation")
    original = read_messages_in_file_order(released_bag)
    processed = read_messages_in_file_order(tmp_path / "new.mcap")
    assert len(processed["/front/navigation/image"]) == len(original["/front/image_raw"])
    for topic in original:
        assert repr(processed[topic]) == repr(original[topic])


@pytest.mark.parametrize(
    ("name", "encoding", "cameras"),
    [("stereo", "cdr", ["/left", "/right"]), ("front.bag", "ros1", ["/front"])],
)
def test_bag_of_version_0_2_is_decoded_and_copied_completely(
    run_cli, tmp_path, name, encoding, cameras
):
    source, target = extract_bags("0.2.0", tmp_path) / name, tmp_path / f"new-{name}"
    run_cli("process", source, target, "--outputs", "navigation/image")
    original, processed = read_serialized_messages(source), read_serialized_messages(target)
    assert {topic: processed[topic] for topic in original} == original
    typestore = load_typestore(encoding)
    deserialize = typestore.deserialize_cdr if encoding == "cdr" else typestore.deserialize_ros1
    for camera in cameras:
        assert len(processed[f"{camera}/navigation/image"][0]) == FRAME_COUNT
        expected = read_topic_messages(source, topic := f"{camera}/occlusion/report")
        actual = [deserialize(data, expected[0].__msgtype__) for _, data in original[topic][0]]
        assert len(actual) == FRAME_COUNT
        assert list(map(get_report_fields, actual)) == list(map(get_report_fields, expected))
