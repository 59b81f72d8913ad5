"""The public reading functions, `recorded_frames` and `read_image`."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

from helpers.recordings import get_sample_frames, write_bag
from helpers.synthetic import compute_mean_abs_error
from helpers.videos import FRAME_RATE, render_pattern, write_pattern_video
from uw_recon_ros.errors import InputError
from uw_recon_ros.recordings.frames import recorded_frames

READ_WITHOUT_FORMAT_LIBRARIES = """
import sys
from pathlib import Path

blocked = "av", "imagecodecs", "lz4", "mcap", "rosbags", "tifffile", "zstandard"
sys.modules.update(dict.fromkeys(blocked))
from uw_recon_ros.recordings.frames import read_image, recorded_frames

directory = Path(sys.argv[1])
for frame, path in zip(recorded_frames(directory), sorted(directory.iterdir()), strict=True):
    assert (frame.pixels == read_image(path)).all()
"""


def test_video_frames_are_upright(tmp_path):
    def rotate_stream(stream):
        stream.set_display_rotation(90)

    path = write_pattern_video(tmp_path / "a.mp4", frame_count=3, configure_stream=rotate_stream)
    cameras, stamps, images = zip(*recorded_frames(path), strict=True)
    assert (set(cameras), stamps) == ({str(path)}, (0, 1 / FRAME_RATE, 2 / FRAME_RATE))
    assert compute_mean_abs_error(images[0], np.rot90(render_pattern())) < 4


def test_bag_yields_the_frames_of_every_camera(tmp_path):
    all_frames = list(recorded_frames(write_bag(tmp_path / "in", ".mcap", cameras=("/a", "/b"))))
    for camera in ("/a/image_raw", "/b/image_raw"):
        frames = [frame for frame in all_frames if frame.camera == camera]
        assert np.array_equal([frame.pixels for frame in frames], get_sample_frames())
        assert np.diff([frame.stamp for frame in frames]) == pytest.approx(0.1, abs=1e-4)


def test_directory_yields_8_bit_bgr_in_natural_order_and_logs_failures(tmp_path, caplog):
    pattern = render_pattern()
    cv2.imwrite(str(tmp_path / "10.png"), pattern[..., 0])
    cv2.imwrite(str(tmp_path / "2.png"), pattern.astype(np.uint16) * 16)  # 12 bits
    (tmp_path / "3.jpg").write_text("not an image")
    color_frame, gray_frame = recorded_frames(tmp_path)
    assert (color_frame.stamp, color_frame.pixels.dtype) == (None, np.uint8)
    assert compute_mean_abs_error(color_frame.pixels, pattern) < 1
    assert np.array_equal(gray_frame.pixels, pattern[..., [0, 0, 0]])
    assert "3.jpg" in caplog.text
    with pytest.raises(InputError, match="does not exist"):
        next(recorded_frames(tmp_path / "missing"))


def test_jpeg_and_png_are_read_without_the_libraries_of_other_formats(tmp_path):
    cv2.imwrite(str(tmp_path / "a.jpg"), render_pattern())
    cv2.imwrite(str(tmp_path / "b.png"), render_pattern().astype(np.uint16) * 16)
    subprocess.run([sys.executable, "-c", READ_WITHOUT_FORMAT_LIBRARIES, tmp_path], check=True)
