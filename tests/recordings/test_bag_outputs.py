"""The navigation masks, the tracks, the preview and `output_encoding` in bags."""

import numpy as np
import pytest

from helpers.bags import read_topic_messages
from helpers.recordings import FRAME_COUNT, get_sample_frames, write_bag
from helpers.synthetic import compute_mean_abs_error
from uw_recon_ros.messages.image_decoding import decode_image_message, get_stamp_seconds
from uw_recon_ros.messages.outputs import PREVIEW_TOPIC, get_source_map
from uw_recon_ros.messages.preview import resize_to_width


@pytest.mark.parametrize(("suffix", "compressed"), [(".bag", False), (".mcap", True)])
def test_navigation_masks_and_tracks_are_written_for_every_frame(
    run_cli, make_pipeline, tmp_path, suffix, compressed
):
    source, target = write_bag(tmp_path / "in", suffix, compressed), tmp_path / f"out{suffix}"
    run_cli("process", source, target, "--outputs", "navigation,occlusion")
    transport, reference = "/compressed" * compressed, make_pipeline()
    topics = f"navigation/source{transport}", f"navigation/exclusion_mask{transport}"
    messages = [read_topic_messages(target, f"/front/{x}") for x in (*topics, "occlusion/tracks")]
    for image, source_map, mask, track_array in zip(get_sample_frames(), *messages, strict=True):
        expected = reference.process(image, get_stamp_seconds(mask.header))
        assert np.array_equal(decode_image_message(source_map), get_source_map(expected))
        assert np.array_equal(decode_image_message(mask), expected.exclusion_mask)
        assert [track.id for track in track_array.tracks] == [x.id for x in expected.tracks]


@pytest.mark.parametrize("view", ["restored", "navigation"])
def test_preview_follows_the_receive_times(run_cli, make_pipeline, tmp_path, view):
    source, target = write_bag(tmp_path / "in", ".mcap"), tmp_path / "out.mcap"
    flags = "--outputs", "preview", "--preview-view", view, "--preview-width", "100"
    run_cli("process", source, target, *flags)
    previews = read_topic_messages(target, f"/front/{PREVIEW_TOPIC}")
    stamps = [100 + index / 10 for index in range(FRAME_COUNT)]
    assert [get_stamp_seconds(x.header) for x in previews] == pytest.approx(stamps[::2])
    expected = getattr(make_pipeline().process(get_sample_frames()[0], 100), view)
    actual = decode_image_message(previews[0])
    assert compute_mean_abs_error(actual, resize_to_width(expected, 100)) < 12


def test_output_encoding_applies_to_raw_color_topics(run_cli, make_pipeline, tmp_path):
    source, target = write_bag(tmp_path / "in", ".mcap"), tmp_path / "out.mcap"
    run_cli("process", source, target, "--outputs", "restored", "--output-encoding", "rgb8")
    message = read_topic_messages(target, "/front/restored/image")[0]
    expected = make_pipeline().restore(get_sample_frames()[0], 100)
    assert (message.encoding, bytes(message.data)) == ("rgb8", expected[..., ::-1].tobytes())
