import shutil

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from helpers.recordings import write_video
from helpers.synthetic import crop_panorama, render_seabed, render_seabed_with_fish
from helpers.training_data import IMAGE, write_files
from uw_recon_ros import InputError
from uw_recon_ros.models import Bundle
from uw_recon_ros.recordings.frames import recorded_frames
from uw_recon_training.config import load_config
from uw_recon_training.data.discovery import (
    MASK_DIRECTORIES,
    REFERENCE_DIRECTORIES,
    find_pairs,
    find_recordings,
)
from uw_recon_training.data.hard_negatives import (
    compute_max_confidences,
    compute_sampling_probabilities,
)
from uw_recon_training.data.loading import read_frames, read_pair, read_rgb, read_split_frames
from uw_recon_training.data.reference_correction import remove_pink_cast
from uw_recon_training.data.synthetic import occluders
from uw_recon_training.pretrained import load_imagenet_weights
from uw_recon_training.tasks.inpainting import InpaintingTask
from uw_recon_training.tasks.restoration import RestorationTask


@pytest.mark.parametrize(
    ("image_directory", "target_directory", "layouts"),
    [
        ("input", "GT", REFERENCE_DIRECTORIES),
        ("raw-890", "reference-890", REFERENCE_DIRECTORIES),
        ("Paired/underwater_dark/trainA", "Paired/underwater_dark/trainB", REFERENCE_DIRECTORIES),
        ("underwater_imagenet/trainA", "underwater_imagenet/trainB", REFERENCE_DIRECTORIES),
        ("train_val/images", "train_val/masks", MASK_DIRECTORIES),
    ],
    ids=["LSUI", "UIEB", "EUVP", "UGAN", "SUIM"],
)
def test_published_layout_is_discovered(tmp_path, image_directory, target_directory, layouts):
    expected = [tmp_path / image_directory / "a.JPG", tmp_path / target_directory / "a.bmp"]
    for path in (*expected, tmp_path / image_directory / "._a.jpg"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (sample,) = find_pairs([str(tmp_path)], layouts, "", "test")
    assert [sample.image_path, sample.target_path] == expected


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (lambda path: path.unlink(), "3.png has no matching file"),
        (lambda path: path.write_text("x"), "3.png is not a readable image"),
        (lambda path: cv2.imwrite(str(path), np.zeros((9, 8))), "3.png is 8x9"),
    ],
)
def test_invalid_file_is_reported_before_training(
    data_directory, tmp_path, corrupt_file, expected_message
):
    directory = shutil.copytree(data_directory / "pairs", tmp_path / "pairs")
    corrupt_file(directory / "target/3.png")
    with pytest.raises(InputError, match=expected_message):
        RestorationTask(load_config("restorer", [f"data={directory}", "out=x"]))


def test_12_bit_image_is_scaled_to_the_full_range(tmp_path):
    bgr = render_seabed()
    cv2.imwrite(str(tmp_path / "a.png"), bgr.astype(np.uint16) * 16)
    assert np.abs(read_rgb(tmp_path / "a.png").astype(int) - bgr[..., ::-1]).max() <= 1


def test_dark_image_has_the_bit_depth_of_its_dataset(tmp_path):
    for name, value in {"bright": 4000, "dark": 800}.items():
        image = np.full((48, 64), value, np.uint16)
        write_files(tmp_path, {f"input/{name}.png": image, f"target/{name}.tif": image * 16})
    for sample in find_pairs([str(tmp_path)], REFERENCE_DIRECTORIES, "", "test"):
        image, reference = read_pair(sample, None)
        assert np.abs(image.astype(int) - reference).max() <= 1


def test_exif_orientation_is_applied_before_pairing(tmp_path):
    upright, exif = render_seabed(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    root = write_files(tmp_path, {"input/a.jpg": b"", "target/a.png": upright})
    Image.fromarray(np.rot90(upright)).save(tmp_path / "input/a.jpg", exif=exif, quality=95)
    (sample,) = find_pairs([root], REFERENCE_DIRECTORIES, "", "test")
    image, reference = read_pair(sample, None)
    assert np.abs(image.astype(int) - reference).mean() < 3
    write_files(tmp_path, {"target/a.png": np.rot90(upright)})
    with pytest.raises(InputError, match="after its EXIF orientation is applied"):
        read_pair(sample, None)


@pytest.mark.parametrize(
    "pairs",
    [
        {"input/a.png": "target/a.png", "input/dive2/a.png": "target/dive2/a.jpg"},
        {"dive1/input/a.png": "dive1/target/a.png", "dive2/Input/a.png": "dive2/GT/a.png"},
        {"input/a.jpg": "target/a_gt.png", "input/b.jpg": "target/b.jpg.png"},
        {"input/train/a.png": "target/a.png"},
        {"input/cafe\u0301.png": "target/caf\u00e9.png"},  # macOS decomposes accents
    ],
)
def test_images_are_paired_by_relative_path(tmp_path, pairs):
    root = write_files(tmp_path, dict.fromkeys([*pairs, *pairs.values()], IMAGE))
    samples = find_pairs([root], REFERENCE_DIRECTORIES, "", "test")
    expected = {tmp_path / image: tmp_path / target for image, target in pairs.items()}
    assert {sample.image_path: sample.target_path for sample in samples} == expected


def test_ambiguous_target_is_an_error(tmp_path):
    names = ["input/a.jpg", "target/a.png", "target/a.bmp"]
    root = write_files(tmp_path, dict.fromkeys(names, IMAGE))
    with pytest.raises(InputError, match=r"a\.jpg matches both .*a\.bmp and .*a\.png"):
        find_pairs([root], REFERENCE_DIRECTORIES, "", "test")


def test_each_skipped_file_is_logged_with_its_cause(tmp_path, dataset_log):
    images = dict.fromkeys(["input/a.png", "target/a.png", "previews/a.png"], IMAGE)
    others = dict.fromkeys(["input/._a.png", "input/.cache/a.png", "input/b.heic"], b"x")
    (_,) = find_pairs([write_files(tmp_path, images | others)], REFERENCE_DIRECTORIES, "", "test")
    for expected in (
        "(it is a hidden or system file): input/._a.png, input/.cache",
        "(HEIC is not supported: export it as JPEG, PNG or TIFF first): input/b.heic",
        "(it is outside the dataset's image and target directories): previews/",
        "1 image pair",
    ):
        assert expected in dataset_log.text


def test_video_frames_are_those_of_the_runtime_reader(tmp_path):
    video = write_video(tmp_path / "dive.mp4", range(0, 1000, 40), rotation=90)
    expected = [frame.pixels[..., ::-1] for frame in recorded_frames(video)][::10]
    assert np.array_equal(read_frames(find_recordings([str(video)]), (96, 160)), expected)


def test_unreadable_video_is_reported(tmp_path):
    (tmp_path / "dive.mp4").write_text("x")
    with pytest.raises(InputError, match=r"invalid dataset:\s.*dive\.mp4"):
        read_frames(find_recordings([str(tmp_path)]), (32, 32))


def test_inpainting_batch_is_sampled_from_a_video(tmp_path):
    video = write_video(tmp_path / "dive.mp4", range(0, 1200, 40))
    images, holes = InpaintingTask(load_config("inpainter", [f"data={video}", "out=x"]))[0, 0]
    assert (images.shape, holes.shape) == ((12, 3, 128, 128), (12, 1, 128, 128))


@pytest.mark.parametrize(
    "generate_hole",
    [occluders.generate_plume_hole, occluders.generate_splash_hole, occluders.generate_ripple_hole],
)
def test_holes_cover_2_to_50_percent_of_the_image(generate_hole):
    rng = np.random.default_rng(0)
    assert 0.02 < np.mean([generate_hole(rng, (128, 128)).mean() for _ in range(10)]) < 0.5


def test_pink_cast_is_reduced_and_gray_is_unchanged():
    gray = np.full((32, 32, 3), 0.6, np.float32)
    pink = gray * np.float32((1.08, 0.95, 1.02))
    assert np.ptp(remove_pink_cast(pink)) < 0.4 * np.ptp(pink)
    assert np.allclose(remove_pink_cast(gray), gray, atol=1e-3)


def test_single_video_is_split_in_time(tmp_path):
    video = str(write_video(tmp_path / "dive.mp4", range(0, 8000, 40)))
    training, held_out = read_split_frames([video], "", (32, 32), (32, 32))
    assert (len(training), len(held_out)) == (19, 1)


def test_hard_negative_has_a_higher_sampling_probability():
    images = [bgr[..., ::-1] for bgr in (crop_panorama(0), render_seabed_with_fish())]
    confidences = compute_max_confidences(Bundle().load_network("detector"), images, (384, 256))
    easy_probability, hard_probability = compute_sampling_probabilities(confidences)
    assert hard_probability > 4 * easy_probability > 0


def test_imagenet_weights_of_another_architecture_are_rejected():
    with pytest.raises(InputError, match="has no weights for"):
        load_imagenet_weights(Bundle().load_network("inpainter"), "mobilenetv3_large_100.ra_in1k")
