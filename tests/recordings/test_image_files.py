"""Pixel layouts and metadata of image files."""

import io
import itertools
import struct

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, IptcImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from helpers.synthetic import compute_mean_abs_error
from helpers.videos import render_pattern
from uw_recon_ros.errors import InputError
from uw_recon_ros.recordings.image.io import read_image_file
from uw_recon_ros.recordings.orientation import undo_orientation
from uw_recon_ros.utils.tiff_tags import TagReader, pack_tags

RGB, GRAY = render_pattern()[..., ::-1].copy(), render_pattern()[..., 1].copy()
ALPHA = np.full_like(GRAY, 99)
CHANNEL_LAYOUTS = {  # the stored samples, the photometric interpretation and the extra sample count
    "rgb": (RGB, "rgb", 0),
    "rgb with alpha": (np.dstack([RGB, ALPHA]), "rgb", 1),
    "rgb with two extra samples": (np.dstack([RGB, ALPHA, ALPHA]), "rgb", 2),
    "three bands": (RGB, "minisblack", 2),
    "cmyk": (np.dstack([~RGB, 0 * ALPHA]), "separated", 0),
    "gray with alpha": (np.dstack([GRAY, ALPHA]), "minisblack", 1),
    "gray inverted": (~GRAY, "miniswhite", 0),
}
STORAGE_OPTIONS = [
    {"bigtiff": True},
    {"tile": (16, 48), "byteorder": ">"},
    {"compression": "zlib", "predictor": True},
]
ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><depth>Köln, 31 m</depth></x:xmpmeta>'.encode()
IPTC = b"\x1c\x02\x78\x00\x07A wreck"
METADATA_SUFFIXES = [".jpg", ".png", ".tif", ".webp"]


@pytest.mark.parametrize("layout_name", CHANNEL_LAYOUTS)
def test_tiff_is_read_in_every_layout(tmp_path, layout_name):
    samples, photometric, extra_count = CHANNEL_LAYOUTS[layout_name]
    expected = GRAY if layout_name.startswith("gray") else render_pattern()
    path = tmp_path / "in.tif"
    cases = itertools.product((1, 257), ("contig", "separate"), STORAGE_OPTIONS)
    for scale, planar_config, options in cases:
        pixels = samples * (np.uint8 if scale == 1 else np.uint16)(scale)
        if pixels.ndim == 3:
            options = options | {"planarconfig": planar_config, "extrasamples": [2] * extra_count}
            pixels = pixels.transpose(2, 0, 1) if planar_config == "separate" else pixels
        tifffile.imwrite(path, pixels, photometric=photometric, **options)
        assert np.array_equal(read_image_file(path).pixels, expected * np.uint16(scale)), options


@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits", "zstd", "jpeg"])
@pytest.mark.parametrize("mode", ["RGB", "L", "P"])
def test_compressed_tiff_is_read_and_rotated_once(tmp_path, compression, mode):
    image = Image.fromarray(RGB).quantize() if mode == "P" else Image.fromarray(RGB).convert(mode)
    compression = None if (mode, compression) == ("P", "jpeg") else compression
    rotated, path = image.transpose(Image.Transpose.ROTATE_90), tmp_path / "in.tif"
    rotated.save(path, compression=compression, tiffinfo={Base.Orientation: 6})
    expected = np.array(image) if mode == "L" else np.array(image.convert("RGB"))[..., ::-1]
    max_error = 2 if compression == "jpeg" else 0
    assert compute_mean_abs_error(read_image_file(path).pixels, expected) <= max_error


def test_planar_16_bit_lzw_tiff_is_read(tmp_path):
    """Photoshop's "per channel" layout, built by retagging a three-strip grayscale TIFF."""
    rgb16 = RGB.astype(np.uint16) * 251
    options = (cv2.IMWRITE_TIFF_ROWSPERSTRIP, len(rgb16))
    data = cv2.imencode(".tif", np.vstack(rgb16.transpose(2, 0, 1)), options)[1].tobytes()
    with tifffile.TiffFile(file := io.BytesIO(data)) as tiff:
        assert tiff.pages[0].compression == tifffile.COMPRESSION.LZW
        tags = {Base.ImageLength: len(rgb16), Base.SamplesPerPixel: 3, Base.PlanarConfiguration: 2}
        for tag, value in (tags | {Base.PhotometricInterpretation: 2}).items():
            tiff.pages[0].tags[tag].overwrite(value)
    (tmp_path / "in.tif").write_bytes(file.getvalue())
    assert np.array_equal(read_image_file(tmp_path / "in.tif").pixels, rgb16[..., ::-1])


def test_unreadable_tiff_raises_an_error_with_the_reason(tmp_path):
    tifffile.imwrite(path := tmp_path / "in.tif", RGB / np.float32(255), photometric="rgb")
    with pytest.raises(InputError, match="float32 samples; expected 8- or 16-bit"):
        read_image_file(path)
    tifffile.imwrite(path, RGB)
    data = path.read_bytes()
    for length in (6, 40, len(data) - 9):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match="truncated"):
            read_image_file(path)


def make_camera_exif():
    exif = Image.Exif()
    exif.update({Base.Model: "Paralenz", Base.Software: "1.2", Base.Orientation: 8})
    exif[IFD.Exif] = {Base.FocalLength: 4.5, Base.DateTimeOriginal: "2024:05:06 07:08:09"}
    exif[IFD.GPSInfo] = {GPS.GPSLatitude: (63.0, 26.0, 24.5), GPS.GPSLatitudeRef: "N"}
    return exif


@pytest.mark.parametrize("input_suffix", METADATA_SUFFIXES)
@pytest.mark.parametrize("output_suffix", METADATA_SUFFIXES)
def test_metadata_is_preserved_between_formats(run_cli, tmp_path, input_suffix, output_suffix):
    source, target = tmp_path / f"in{input_suffix}", tmp_path / f"out{output_suffix}"
    exif, png_info = make_camera_exif(), PngImagePlugin.PngInfo()
    png_info.add_itxt("XML:com.adobe.xmp", XMP)
    if input_suffix == ".tif":
        exif[Base.XMLPacket] = XMP
    options = {"exif": exif.tobytes(), "icc_profile": ICC_PROFILE, "xmp": XMP, "pnginfo": png_info}
    Image.fromarray(undo_orientation(RGB, 8)).save(source, **options)
    run_cli("process", source, target)
    output_image = Image.open(target)
    exif = output_image.getexif()
    assert (output_image.info["icc_profile"], output_image.info["xmp"]) == (ICC_PROFILE, XMP)
    assert (exif[Base.Software], exif[Base.Orientation]) == ("1.2", 8)
    assert exif.get_ifd(IFD.Exif)[Base.FocalLength] == 4.5
    assert exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] == (63, 26, 24.5)
    assert read_image_file(target).pixels.shape == RGB.shape


def test_jpeg_segments_and_png_chunks_are_preserved(run_cli, tmp_path):
    resource = b"Photoshop 3.0\0" + b"8BIM\4\4\0\0" + struct.pack(">I", len(IPTC)) + IPTC
    segments = [(0xED, resource), (0xE6, b"GoPro\0telemetry"), (0xFE, b"dive 7")]
    segment_bytes = b"".join(
        struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in segments
    )
    Image.fromarray(RGB).save(tmp_path / "in.jpg", extra=segment_bytes, dpi=(300, 300))
    for source, target in (("in.jpg", "a.jpg"), ("in.jpg", "a.tif"), ("a.tif", "b.jpg")):
        run_cli("process", tmp_path / source, tmp_path / target)
        assert IptcImagePlugin.getiptcinfo(Image.open(tmp_path / target)) == {(2, 120): b"A wreck"}
        assert Image.open(tmp_path / target).info["dpi"] == (300, 300)
    assert Image.open(tmp_path / "a.jpg").applist == Image.open(tmp_path / "in.jpg").applist
    output = run_cli("process", tmp_path / "a.jpg", tmp_path / "a.bmp")
    assert "cannot store the input's IPTC" in output
    (png_info := PngImagePlugin.PngInfo()).add_text("Depth", "31 m", zip=True)
    png_info.add(b"gAMA", struct.pack(">I", 50_000))
    Image.fromarray(RGB).save(tmp_path / "in.png", pnginfo=png_info)
    run_cli("process", tmp_path / "in.png", tmp_path / "a.png")
    assert Image.open(tmp_path / "a.png").info == {"Depth": "31 m", "gamma": 0.5}


@pytest.mark.parametrize("options", [{}, {"byteorder": ">", "bigtiff": True}])
def test_geotiff_keeps_its_georeferencing(run_cli, tmp_path, options):
    geotags = {33550: (0.01, 0.01, 0.0), 33922: (0.0, 0.0, 0.0, 571_234.5, 7_034_567.25, 0.0)}
    tags = [(tag, "d", len(values), values) for tag, values in geotags.items()]
    tags.append((34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32632)))
    source, target = tmp_path / "in.tif", tmp_path / "out.tif"
    tifffile.imwrite(source, RGB * np.uint16(257), extratags=tags, **options)
    run_cli("process", source, target)
    with tifffile.TiffFile(source) as input_tiff, tifffile.TiffFile(target) as output_tiff:
        assert output_tiff.geotiff_metadata == input_tiff.geotiff_metadata
        assert output_tiff.geotiff_metadata["ProjectedCSTypeGeoKey"] == 32632


def test_rgb_icc_profile_is_dropped_from_a_grayscale_output(run_cli, tmp_path):
    Image.fromarray(RGB).save(tmp_path / "in.jpg", icc_profile=ICC_PROFILE, exif=make_camera_exif())
    run_cli("process", tmp_path / "in.jpg", tmp_path / "out.jpg", "--view", "navigation")
    output_image = Image.open(tmp_path / "out.jpg")
    assert (output_image.mode, output_image.getexif()[Base.Model]) == ("L", "Paralenz")
    assert "icc_profile" not in output_image.info


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255))), st.integers(0, 300))
def test_tags_recovered_from_corrupt_exif_round_trip(corruptions, length):
    data = bytearray(make_camera_exif().tobytes()[6:].ljust(201, b"\0"))
    for offset, value in corruptions:
        data[offset] = value
    tags = TagReader(io.BytesIO(data[:length])).read_first_ifd()
    assert TagReader(io.BytesIO(pack_tags(tags))).read_first_ifd() == tags
