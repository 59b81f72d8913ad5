"""Frame rates: raw video streams, image streams, and recordings that are too slow for a stream."""

from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from helpers.bags import make_raw_image, read_messages_in_file_order, write_mcap
from helpers.synthetic import compute_mean_abs_error, crop_panorama, paste_fish
from helpers.videos import decode_video, read_timestamps, render_pattern, write_pattern_video
from uw_recon_ros.messages.image_decoding import decode_image_message
from uw_recon_ros.recordings.frames import recorded_frames
from uw_recon_ros.recordings.processing import photographs
from uw_recon_ros.recordings.processing.runner import FrameTask

X265_OPTIONS = "log-level=none:pools=none"


def write_frames(path, images, codec, frame_rate, options=None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, frame_rate, options or {})
        context = stream.codec_context
        context.height, context.width = images[0].shape[:2]
        context.pix_fmt = {"mjpeg": "yuvj420p", "ffv1": "bgr0"}.get(codec, "yuv420p")
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "options", "header_rate"),
    [
        ("in.h264", "libx264", {}, 60),
        ("ntsc.h264", "libx264", {"flags": "+ildct"}, Fraction(30_000, 1001)),
        ("in.hevc", "libx265", {"x265-params": X265_OPTIONS}, 50),
        ("in.m2v", "mpeg2video", {}, 60),
        ("untimed.hevc", "libx265", {"x265-params": f"{X265_OPTIONS}:vui-timing-info=0"}, None),
        ("in.mjpeg", "mjpeg", {}, None),
    ],
)
def test_raw_stream_has_the_rate_of_its_header_or_of_the_flag(
    run_cli, tmp_path, name, codec, options, header_rate
):
    images = list(map(render_pattern, range(6)))
    source = write_frames(tmp_path / name, images, codec, header_rate or 10, options)
    expected_times = np.arange(6) / float(header_rate or 25)
    assert [frame.stamp for frame in recorded_frames(source)] == pytest.approx(expected_times)
    output = run_cli("process", source, tmp_path / "out.mp4")
    assert ("specifies no frame rate" in output) == (header_rate is None)
    assert read_timestamps(tmp_path / "out.mp4") == pytest.approx(expected_times, abs=1e-4)
    for suffix in (".mkv", ".avi"):
        output = run_cli("process", source, tmp_path / f"out{suffix}", "--fps", "12.5")
        assert "no frame rate" not in output
        assert read_timestamps(tmp_path / f"out{suffix}") == pytest.approx(np.arange(6) / 12.5)


def test_fps_is_refused_for_a_video_with_timestamps(run_cli, tmp_path):
    source = write_pattern_video(tmp_path / "in.mp4", frame_count=2)
    output = run_cli("process", source, tmp_path / "out.mp4", "--fps", "5", status=2)
    assert "has timestamps" in output


def test_each_subdirectory_is_a_separate_stream(run_cli, make_pipeline, tmp_path):
    images = {"a": crop_panorama(0), "b": np.uint8(crop_panorama(0) * (1, 0.9, 0.8))}
    for name, image in images.items():
        (tmp_path / "in" / name).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / f"in/{name}/0.png"), image)
    run_cli("process", tmp_path / "in", tmp_path / "out", "--fps", "10")
    expected = make_pipeline().restore(images["b"], 0)
    assert np.array_equal(cv2.imread(str(tmp_path / "out/b/0.png")), expected)


@pytest.fixture
def survey():
    """Three overlapping images with a fish-like static object. Only the first has a fish."""
    pairs = [paste_fish(crop_panorama(60 * index), (330 - 60 * index, 110)) for index in range(3)]
    first_image, fish = paste_fish(pairs[0][0], (230, 210))
    images = [first_image, pairs[1][0], pairs[2][0]]
    return SimpleNamespace(images=images, fish=fish, static_object=pairs[0][1])


def test_slow_images_are_processed_as_overlapping_photographs(run_cli, tmp_path, survey):
    (tmp_path / "in").mkdir()
    for index, image in enumerate(survey.images):
        cv2.imwrite(str(tmp_path / f"in/{index}.png"), image)
    output = run_cli("process", tmp_path / "in", tmp_path / "out", "--masks", "--fps", "0.2")
    assert "frames 5 s apart are processed as overlapping photographs" in output
    colmap_mask = cv2.imread(str(tmp_path / "out.masks/0.png.png"), cv2.IMREAD_GRAYSCALE)
    assert colmap_mask[survey.static_object].all()
    assert not colmap_mask[survey.fish].any()


def test_slow_bag_is_processed_as_overlapping_photographs(run_cli, tmp_path, survey):
    entries = [
        ("/cam/image", 10**11 + index, make_raw_image(image, 5 * 10**9 * index))
        for index, image in enumerate(survey.images)
    ]
    source, target = write_mcap(tmp_path / "in.mcap", entries), tmp_path / "out.mcap"
    assert "overlapping photographs" in run_cli("process", source, target)
    masks = read_messages_in_file_order(target)["/cam/occlusion/mask"]
    assert len(masks) == 3
    assert decode_image_message(masks[0])[survey.fish].mean() > 200
    assert not decode_image_message(masks[0])[survey.static_object].any()


def test_slow_video_is_processed_as_overlapping_photographs(
    run_cli, make_pipeline, tmp_path, survey
):
    source = write_frames(tmp_path / "in.avi", survey.images, "ffv1", Fraction(1, 5))
    output = run_cli("process", source, target := tmp_path / "out.mp4", "--view", "inpainted")
    assert "overlapping photographs" in output
    assert read_timestamps(target) == [0, 5, 10]
    actual = decode_video(target)[0].to_ndarray(format="bgr24")
    restored = make_pipeline().restore(survey.images[0])
    fish_change, object_change = (
        compute_mean_abs_error(actual[mask], restored[mask])
        for mask in (survey.fish, survey.static_object)
    )
    assert fish_change > 3 * object_change


def test_neighbors_are_of_the_same_camera_and_the_delay_is_bounded(monkeypatch):
    def make_photograph(camera, value):
        return FrameTask(None, object(), np.full((4, 4), value, np.uint8), stream_name=camera)

    monkeypatch.setattr(photographs, "MAX_DELAYED_TASKS", 20)
    tasks = [make_photograph("ab"[value % 2], value) for value in range(10)]
    tasks += [*(FrameTask(None) for _ in range(30)), make_photograph("a", 10)]
    assert list(map(id, photographs.attach_neighbors(tasks))) == list(map(id, tasks))
    values = [[image[0, 0, 0] for image in tasks[index].neighbors] for index in (0, 5, 8, -1)]
    assert values == [[2, 4], [1, 3, 7, 9], [4, 6], [6, 8]]
