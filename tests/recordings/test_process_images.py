"""`uw-recon process` on an image file or a directory of them."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from helpers.image_messages import encode_image
from helpers.recordings import write_bag
from helpers.synthetic import (
    compute_mean_abs_error,
    crop_panorama,
    paste_fish,
    render_seabed,
    render_seabed_with_fish,
)
from helpers.videos import render_pattern, write_pattern_video
from uw_recon_ros import Pipeline
from uw_recon_ros.recordings.image.io import encode_image_file
from uw_recon_ros.recordings.image.metadata import ImageMetadata
from uw_recon_ros.recordings.orientation import undo_orientation
from uw_recon_ros.utils.filesystem import IMAGE_FORMATS
from uw_recon_ros.utils.image_ops import STILL_IMAGE_LIMIT, check_size

JPEG_DATA = encode_image(render_pattern(), ".jpg")


def read_pixels(path):
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)


def write_files(directory, contents):
    for name, data in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


def list_file_names(directory):
    files = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix() for path in files}


def test_each_view_matches_the_pipeline_result(run_cli, make_pipeline, tmp_path):
    (source := tmp_path / "in.png").write_bytes(encode_image(render_seabed_with_fish(), ".png"))
    result = make_pipeline().process(render_seabed_with_fish())
    assert result.inpainted is not None
    run_cli("process", source, tmp_path / "out.png")
    assert np.array_equal(read_pixels(tmp_path / "out.png"), result.restored)
    for view in ("restored", "inpainted", "navigation"):
        run_cli("process", source, tmp_path / f"{view}.png", "--view", view)
        assert np.array_equal(read_pixels(tmp_path / f"{view}.png"), getattr(result, view))
    run_cli("process", source, tmp_path / "grid.jpg", "--side-by-side")
    assert read_pixels(tmp_path / "grid.jpg").shape == (540, 960, 3)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", [1, 3, 5, 6, 8])
def test_display_orientation_is_preserved(run_cli, make_pipeline, tmp_path, orientation, suffix):
    exif, source, target = Image.Exif(), tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Model] = orientation, "Paralenz"
    stored_image = undo_orientation(render_seabed()[..., ::-1], orientation)
    Image.fromarray(stored_image).save(source, exif=exif, quality=99)
    run_cli("process", source, target)
    input_image, output_image = (
        np.array(ImageOps.exif_transpose(Image.open(path)))[..., ::-1] for path in (source, target)
    )
    assert input_image.shape == (270, 480, 3)
    assert compute_mean_abs_error(output_image, make_pipeline().restore(input_image)) < 5
    assert Image.open(target).getexif()[ExifTags.Base.Model] == "Paralenz"


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bit_image_is_not_quantized_to_8_bits(run_cli, tmp_path, suffix):
    source, target = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    image = cv2.GaussianBlur(render_seabed().astype(np.uint16) * 257, (0, 0), 2)
    (exif := Image.Exif())[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLength: 4.5}
    metadata = ImageMetadata(exif=exif.tobytes()[6:])
    source.write_bytes(encode_image_file(image, IMAGE_FORMATS[suffix], metadata))
    assert np.array_equal(read_pixels(source), image)
    run_cli("process", source, target)
    assert len(np.unique(read_pixels(target))) > 10_000
    output_exif = Image.open(target).getexif().get_ifd(ExifTags.IFD.Exif)
    assert output_exif[ExifTags.Base.FocalLength] == 4.5


def test_output_and_mask_directories_keep_the_file_names(run_cli, tmp_path):
    names = {"Tauchgang ü/海 1.JPG", "b.png", "z.jpeg"}
    files = {name: encode_image(render_pattern(), Path(name).suffix) for name in names}
    source = write_files(tmp_path / "in", files | {"truncated.jpg": files["z.jpeg"][:999]})
    output = run_cli("process", source, tmp_path / "out", "--masks", status=1)
    assert "truncated.jpg: the JPEG is truncated" in output
    assert list_file_names(tmp_path / "out") == names
    assert list_file_names(tmp_path / "out.masks") == {f"{name}.png" for name in names}


def test_mask_excludes_filled_pixels_in_the_stored_orientation(run_cli, make_pipeline, tmp_path):
    image = render_seabed_with_fish()
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(undo_orientation(image[..., ::-1], 6)).save(tmp_path / "in.png", exif=exif)
    run_cli("process", tmp_path / "in.png", tmp_path / "out.png", "--masks")
    is_included = read_pixels(tmp_path / "out.png.masks/out.png.png") > 0
    assert np.array_equal(
        is_included, undo_orientation(make_pipeline().process(image).source == 0, 6)
    )


def test_restored_output_does_not_run_occluder_detection(run_cli, tmp_path, monkeypatch):
    monkeypatch.delattr(Pipeline, "remove_occluders")
    directory = write_files(tmp_path / "in", {"a.png": encode_image(render_pattern(), ".png")})
    run_cli("process", directory, tmp_path / "out")
    video = write_pattern_video(tmp_path / "in.mp4", frame_count=2)
    run_cli("process", video, tmp_path / "out.mp4")
    bag = write_bag(tmp_path / "bag", ".mcap")
    run_cli("process", bag, tmp_path / "out.mcap", "--outputs", "restored")
    output = run_cli("process", bag, tmp_path / "view.mcap", "--view", "inpainted", status=2)
    assert "--outputs" in output


def test_each_failed_file_is_reported_with_its_reason(run_cli, tmp_path):
    reasons = {f"{index}.NEF": "RAW" for index in range(120)}
    reasons |= {"a.heic": "HEIC", "b.mp4": "it is a video", "nav.mcap": "it is a bag"}
    reasons |= {"c": "its extension", "d.png": "not a readable"}
    pnm_data = encode_image(render_pattern(), ".pnm")
    valid_files = {"a.jpg": JPEG_DATA, "b.pnm": pnm_data, "jpeg.tif": JPEG_DATA}
    source = write_files(tmp_path / "in", dict.fromkeys(reasons, b"?") | valid_files)
    (source / "left").symlink_to(write_files(tmp_path / "card", {"c.jfif": JPEG_DATA}))
    (source / "loop").symlink_to(source)
    (source / "dangling.jpg").symlink_to("missing")
    page = Image.fromarray(render_pattern())
    page.save(source / "pages.tif", save_all=True, append_images=[page])
    reasons |= {"dangling.jpg": "it is a broken link", "pages.tif": "it has 2 pages"}
    output = run_cli("process", source, tmp_path / "out", status=1)
    assert [name for name, reason in reasons.items() if f"/{name}: {reason}" not in output] == []
    assert list_file_names(tmp_path / "out") == {*valid_files, "left/c.jfif", "pages.tif"}
    assert "export it" in run_cli("process", source / "a.heic", tmp_path / "a.jpg", status=2)


def test_sidecar_and_system_files_are_skipped_without_an_error(run_cli, tmp_path):
    names = [".DS_Store", "._a.jpg", "Thumbs.db", "nav.csv", "a.jpg.png"]
    source = write_files(tmp_path / "in", dict.fromkeys(names, b"?") | {"a.jpg": JPEG_DATA})
    output = run_cli("process", source, tmp_path / "out")
    assert all(f"skipped {source / name}: " in output for name in names)
    assert "must be a directory" in run_cli("process", source, tmp_path / "out.mp4", status=2)


def test_image_in_a_bag_directory_is_reported(run_cli, tmp_path):
    bag = write_files(write_bag(tmp_path / "in", ".mcap"), {"snapshot.jpg": JPEG_DATA})
    output = run_cli("process", bag, tmp_path / "out", "--outputs", "restored", status=1)
    assert "snapshot.jpg: it is in a bag directory" in output


@pytest.mark.parametrize("flags", [(), ("--fps", "10")])
@pytest.mark.parametrize(("maxima", "bit_depth"), [((16_300, 16_500), 16), ((1000, 900, 4000), 12)])
def test_directory_uses_one_bit_depth(run_cli, make_pipeline, tmp_path, maxima, bit_depth, flags):
    pattern = render_pattern()
    images = [(pattern / pattern.max() * maximum).astype(np.uint16) for maximum in maxima]
    files = {f"{index}.png": encode_image(image, ".png") for index, image in enumerate(images)}
    run_cli("process", write_files(tmp_path / "in", files), tmp_path / "out", *flags)
    expected = make_pipeline(bit_depth=bit_depth).restore(images[0])
    assert compute_mean_abs_error(read_pixels(tmp_path / "out/0.png"), expected) < 257


def test_large_image_is_restored_and_oversized_image_is_rejected(run_cli, tmp_path):
    cv2.imwrite(str(tmp_path / "wide.jpg"), cv2.resize(render_pattern(), (11_648, 200)))
    run_cli("process", tmp_path / "wide.jpg", tmp_path / "out.jpg")
    assert Image.open(tmp_path / "out.jpg").size == (11_648, 200)
    check_size(11_648, 8736, STILL_IMAGE_LIMIT)  # the size of a "100-megapixel" sensor
    for side in (11_000, 30_000):
        # The file has only a header, so an attempt to decode it would give a different error.
        (tmp_path / "huge.ppm").write_text(f"P6 {side} {side} 255 ")
        output = run_cli("process", tmp_path / "huge.ppm", tmp_path / "huge.jpg", status=1)
        assert "limit of 110 megapixels" in output


def test_input_is_never_replaced_and_output_only_with_overwrite(run_cli, tmp_path):
    source, target = tmp_path / "in.png", tmp_path / "out.png"
    source.write_bytes(data := encode_image(render_seabed(), ".png"))
    target.write_bytes(b"existing")
    (tmp_path / "link.png").hardlink_to(source)
    assert "--overwrite" in run_cli("process", source, target, status=2)
    for overlapping_path in (source, tmp_path / "link.png", tmp_path):
        assert "overlaps" in run_cli("process", source, overlapping_path, "--overwrite", status=2)
    assert (source.read_bytes(), target.read_bytes()) == (data, b"existing")
    run_cli("process", source, target, "--overwrite")
    assert read_pixels(target).shape == (270, 480, 3)


def test_fish_is_masked_but_an_object_in_neighboring_images_is_not(run_cli, tmp_path):
    (tmp_path / "survey").mkdir()
    for index in (2, 1, 0):
        image, static_object = paste_fish(crop_panorama(60 * index), (330 - 60 * index, 110))
        if index == 0:
            image, fish = paste_fish(image, (230, 210))
        cv2.imwrite(str(tmp_path / f"survey/{index}.png"), image)
    run_cli("process", tmp_path / "survey", tmp_path / "out", "--masks")
    colmap_mask = cv2.imread(str(tmp_path / "out.masks/0.png.png"), cv2.IMREAD_GRAYSCALE)
    assert colmap_mask[static_object].all()
    assert not colmap_mask[fish].any()
