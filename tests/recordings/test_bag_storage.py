"""Bag storage: non-camera channels, splits, duplicate files and truncated files."""

import shutil
import sqlite3
from contextlib import closing
from typing import NamedTuple

import pytest
import yaml
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap.writer import CompressionType, IndexType

from helpers.bags import get_frame_timestamp, make_bag_header, make_raw_entries, write_mcap
from helpers.recordings import FRAME_COUNT, get_sample_frames, write_bag
from uw_recon_ros import InputError
from uw_recon_ros.recordings.bag.reader import open_bag

FAST_FLAGS = "--occluders", "none", "--outputs", "occlusion/report"
EXTRA_CHANNELS = {  # the message encoding, then the schema's name, encoding and data
    "/service": ("cdr", "std_srvs/srv/SetBool_Event", "unknown", b""),
    "/json": ("json", "Telemetry", "jsonschema", b"{}"),
    "/proto": ("protobuf", "foxglove.CompressedImage", "protobuf", b"\xff\xfe\0"),
    "/schemaless": ("json",),
}


class McapMessageFields(NamedTuple):
    schema: tuple | None
    topic: str
    encoding: str
    data: bytes
    log_time: int
    mcap_only_fields: tuple  # the channel metadata, publish time and sequence number


def make_camera_entries(count=FRAME_COUNT):
    return make_raw_entries("/cam/image", get_sample_frames()[:count])


def write_extra_records(writer):
    for topic, (encoding, *schema) in EXTRA_CHANNELS.items():
        schema_id = writer.register_schema(*schema) if schema else 0
        metadata = {"offered_qos_profiles": "{not yaml", "unit": "m"}
        channel_id = writer.register_channel(topic, encoding, schema_id, metadata)
        data = b"\x28\xb5\x2f" + topic.encode()
        log_time, publish_time = get_frame_timestamp(1), get_frame_timestamp(0)
        writer.add_message(channel_id, log_time, data, publish_time, sequence=3)
    writer.add_attachment(1, 2, "calibration.yaml", "text/yaml", b"k: 1")
    writer.add_metadata("dive", {"pilot": "Åse"})


def read_mcap_content(path, topics):
    """Return the messages on `topics`, the attachments and the metadata records."""
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        messages = [
            McapMessageFields(
                schema and (schema.name, schema.encoding, schema.data),
                channel.topic,
                channel.message_encoding,
                message.data,
                message.log_time,
                (channel.metadata, message.publish_time, message.sequence),
            )
            for schema, channel, message in reader.iter_messages(topics)
        ]
        metadata = [record for record in reader.iter_metadata() if record.name != "rosbag2"]
        return sorted(messages, key=str), list(reader.iter_attachments()), metadata


def read_bag(path):
    """Return each message's topic, receive time and data, and the bag's errors."""
    with open_bag(path) as bag:
        records = [
            (record.channel.topic, record.receive_time, record.data)
            for record in bag.read_messages()
        ]
        return records, bag.errors


@pytest.mark.parametrize(
    "writer_options",
    [
        {"profile": ""},
        {"use_chunking": False},
        {"compression": CompressionType.LZ4, "index_types": IndexType.NONE},
        {"use_statistics": False, "compression": CompressionType.ZSTD},
    ],
)
def test_extra_channels_attachments_and_metadata_are_copied(run_cli, tmp_path, writer_options):
    entries = make_camera_entries(2)
    source = write_mcap(tmp_path / "in.mcap", entries, write_extra_records, **writer_options)
    run_cli("process", source, tmp_path / "out", *FAST_FLAGS)
    topics = ["/cam/image", *EXTRA_CHANNELS]
    content = read_mcap_content(tmp_path / "out/out.mcap", topics)
    assert content == read_mcap_content(source, topics)
    assert list(map(len, content)) == [2 + len(EXTRA_CHANNELS), 1, 1]
    metadata = yaml.safe_load((tmp_path / "out/metadata.yaml").read_text())
    assert metadata["rosbag2_bagfile_information"]["message_count"] == 4 + len(EXTRA_CHANNELS)


def test_db3_keeps_extra_channels_and_reports_unsupported_records(run_cli, tmp_path):
    def read_db3_fields(path):
        messages = read_mcap_content(path, list(EXTRA_CHANNELS))[0]
        return [message._replace(mcap_only_fields=()) for message in messages]

    source = write_mcap(tmp_path / "in.mcap", make_camera_entries(2), write_extra_records)
    db3_path, mcap_path = tmp_path / "a.db3", tmp_path / "b.mcap"
    assert "calibration.yaml" in run_cli("process", source, db3_path, *FAST_FLAGS, status=1)
    run_cli("process", db3_path, mcap_path, "--occluders", "none", "--outputs", "restored")
    assert read_db3_fields(mcap_path) == read_db3_fields(source)


def test_standard_definitions_are_added_to_a_humble_db3(run_cli, tmp_path):
    (file,) = write_bag(tmp_path / "in", ".db3").glob("*.db3")
    with closing(sqlite3.connect(file)) as database:
        database.executescript(
            "DROP TABLE message_definitions; ALTER TABLE topics DROP type_description_hash"
        )
    run_cli("process", file, tmp_path / "out.mcap", *FAST_FLAGS)
    messages = read_mcap_content(tmp_path / "out.mcap", None)[0]
    schemas = {message.topic: message.schema for message in messages}
    assert schemas["/altitude"] == ("acme_msgs/msg/Altitude", "", b"")
    assert b"string encoding" in schemas["/front/image_raw"][2]


@pytest.mark.parametrize("suffix", [".db3", ".mcap"])
@pytest.mark.parametrize("truncated_copy", ["", "uncompressed", "compressed"])
def test_decompressed_copy_is_not_read_twice(tmp_path, suffix, truncated_copy):
    directory = write_bag(tmp_path / "in", suffix)
    expected, (uncompressed,) = read_bag(directory), directory.glob(f"*{suffix}")
    compressed = uncompressed.with_name(f"{uncompressed.name}.zstd")
    compressed.write_bytes(zstandard.compress(uncompressed.read_bytes()))
    if file := {"uncompressed": uncompressed, "compressed": compressed}.get(truncated_copy):
        file.write_bytes(file.read_bytes()[:99_000])
    assert read_bag(directory) == expected


@pytest.mark.parametrize(
    "names",
    [
        ("monday.mcap", "tuesday.mcap"),
        ("monday_0.db3", "tuesday_0.db3"),
        ("dive.mcap", "dive.db3"),
        ("dive_2024-05-01-10-00-00_0.bag", "dive_2024-05-02-10-00-00_0.bag"),
        ("0_dive_2026_06_01-10_00_00.mcap", "0_dive_2026_06_02-10_00_07.mcap"),
        ("0_front_2026_06_01-10_00_00.mcap", "1_down_2026_06_01-10_00_07.mcap"),
        ("monday/a_0.mcap", "tuesday/a_1.mcap"),
    ],
)
def test_directory_of_unrelated_bags_is_rejected_with_their_names(run_cli, tmp_path, names):
    for name in names:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).touch()
    output = run_cli("process", tmp_path / "in", tmp_path / "out", status=2)
    assert "multiple bags" in output
    assert all(name.split("/")[0] in output for name in names)


def test_unlisted_file_in_a_bag_directory_is_logged_and_skipped(tmp_path, caplog):
    directory = write_bag(tmp_path / "in", ".mcap")
    expected = read_bag(directory)
    write_mcap(unlisted_path := directory / "restored.mcap", make_camera_entries())
    assert read_bag(directory) == expected
    assert f"skipped {unlisted_path}" in caplog.text


@pytest.mark.parametrize("text", ["", "[" * 1000, "- a list"], ids=["empty", "nested", "list"])
def test_invalid_metadata_file_is_ignored(tmp_path, text):
    expected = read_bag(source := write_bag(tmp_path / "in", ".mcap"))
    (source / "metadata.yaml").write_text(text)
    assert read_bag(source) == expected


@pytest.mark.parametrize("suffix", [".db3", ".mcap"])
def test_split_lyrical_bag_without_metadata_is_read_as_one_stream(tmp_path, suffix):
    (tmp_path / "in").mkdir()
    for counter, indices in ((9, range(3)), (10, range(3, 6))):
        (file,) = write_bag(tmp_path / "split", suffix, frame_indices=indices).glob(f"*{suffix}")
        file.rename(tmp_path / f"in/{counter}_dive_2_2026_06_01-10_{counter:02}_00{suffix}")
        shutil.rmtree(tmp_path / "split")
    assert read_bag(tmp_path / "in") == read_bag(write_bag(tmp_path / "unsplit", suffix))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9)), min_size=1, max_size=20))
def test_overlapping_mcap_chunks_are_merged_as_by_the_mcap_library(tmp_path_factory, steps):
    times, entries = dict.fromkeys("abc", 1), []
    for index, (topic, interval) in enumerate(steps):
        times[topic] += interval
        entries.append((topic, times[topic], make_bag_header(index)))
    path = write_mcap(tmp_path_factory.mktemp("bag") / "in.mcap", entries, chunk_size=100)
    with path.open("rb") as file:
        messages = make_reader(file).iter_messages()
        expected = [(channel.topic, x.log_time, x.data) for _, channel, x in messages]
    assert read_bag(path) == (expected, [])


def test_split_ros1_bag_is_read_as_one_stream(tmp_path):
    (tmp_path / "in").mkdir()
    for split, indices in enumerate((range(3), range(3, 6))):
        path = tmp_path / f"in/dive_2024-05-01-10-0{split}-00_{split}"
        write_bag(path, ".bag", frame_indices=indices)
    assert read_bag(tmp_path / "in") == read_bag(write_bag(tmp_path / "unsplit", ".bag"))


@pytest.mark.parametrize("suffix", [".bag", ".db3", ".mcap"])
def test_messages_keep_their_file_order_after_a_clock_reset(tmp_path, suffix):
    indices = [2, 3, 4, 0, 1, 2, 3]
    records, errors = read_bag(write_bag(tmp_path / "in", suffix, frame_indices=indices))
    image_times = [time for topic, time, _ in records if "image" in topic]
    assert image_times == [get_frame_timestamp(index) + 5 for index in indices]
    assert not errors


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [(".bag", None), (".db3", None), (".db3", "FILE"), (".mcap", None), (".mcap", "STORAGE")],
)
@pytest.mark.parametrize("zero_count", [0, 5000])
def test_truncated_bag_yields_its_complete_messages(tmp_path, suffix, mode, zero_count):
    bag = write_bag(tmp_path / "in", suffix, frame_indices=range(18), compression_mode=mode)
    all_records, file = read_bag(bag)[0], bag if suffix == ".bag" else next(bag.glob("in*"))
    data, counts = file.read_bytes(), []
    for fraction in (0.9 if mode else 0.6, 0.96, 0.97, 0.98, 0.99):
        file.write_bytes(data[: int(fraction * len(data))] + bytes(0 if mode else zero_count))
        records, (error,) = read_bag(bag)
        assert "is truncated: the last readable message is at 10" in error
        assert records == all_records[: len(records)]
        counts.append(len(records))
    assert counts[-1] >= counts[0] >= (1 if mode else len(all_records) / 2)


@pytest.mark.parametrize("suffix", [".bag", ".db3", ".mcap"])
@pytest.mark.parametrize("data", [b"", b"not a bag" * 20, bytes(200)])
def test_invalid_bag_file_is_named_in_the_error(tmp_path, suffix, data):
    (file := tmp_path / f"dive{suffix}").write_bytes(data)
    with pytest.raises(InputError, match=f"dive{suffix} cannot be read"):
        read_bag(file)


def test_unclosed_ros1_bag_is_processed(run_cli, tmp_path):
    file = shutil.move(write_bag(tmp_path / "in", ".bag"), tmp_path / "in.bag.active")
    file.write_bytes(file.read_bytes()[:150_000])
    assert "is truncated" in run_cli("process", file, tmp_path / "out.bag", *FAST_FLAGS, status=1)
    topics = [topic for topic, *_ in read_bag(tmp_path / "out.bag")[0]]
    assert topics.count("/front/occlusion/report") == 3
