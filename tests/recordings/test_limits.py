"""Small files that would decode to gigabytes are refused under a cap on memory and CPU time."""

import bz2
import io
import struct
import subprocess
import sys
import zlib
from functools import cache
from types import SimpleNamespace

import av
import cv2
import lz4.frame
import mcap.writer
import numpy as np
import pytest
import tifffile
import zstandard
from PIL import Image
from PIL.ExifTags import Base as Tag
from rosbags import rosbag1

from helpers.bags import make_raw_entries, write_mcap
from helpers.recordings import write_bag
from helpers.videos import render_pattern
from uw_recon_ros.recordings.bag.decompression import decompress_buffer
from uw_recon_ros.recordings.image.io import read_image_file
from uw_recon_ros.utils.image_limits import PNG_SIGNATURE, pack_png_chunk

BLOCK = bytes(1 << 24)
READ_WITH_LIMITS = """
import logging, resource, sys, time
from pathlib import Path
import av, psutil, tifffile, yaml
from uw_recon_ros import InputError
from uw_recon_ros.messages.image_decoding import decode_compressed_image
from uw_recon_ros.recordings.bag.reader import open_bag
from uw_recon_ros.recordings.frames import read_image, recorded_frames

def count_messages(path):
    with open_bag(path) as bag:
        return len(list(bag.read_messages())), bag.errors

logging.basicConfig(stream=sys.stdout, format="%(message)s")
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + (250 << 20)] * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, [320 << 20] * 2)
for path in map(Path, sys.argv[2:]):
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 4, -1))
    try:
        print(eval(sys.argv[1]))
    except InputError as error:
        print(error)
    print("\\0")
"""


def read_with_limits(expression, paths):
    """Return the value or the InputError of `expression`, and its log, for each `path`."""
    command = [sys.executable, "-c", READ_WITH_LIMITS, expression, *paths]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.split("\0")[:-1]


@cache
def deflate_zeros():
    """Return a zlib stream of 2 GiB of zeros."""
    compressor = zlib.compressobj()
    first, block = (compressor.compress(BLOCK) + compressor.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    return first + block * 127 + b"\x03\x00" + struct.pack(">HH", (128 << 24) % 65521, 1)


@cache
def compress_zeros(compression):
    """Return 384 MiB of zeros, compressed without a declared size."""
    compressor = {
        "zstd": zstandard.ZstdCompressor(level=1).compressobj,
        "lz4": lz4.frame.LZ4FrameCompressor,
    }[compression]()
    header = compressor.begin() if compression == "lz4" else b""
    return b"".join([header, *map(compressor.compress, [BLOCK] * 24), compressor.flush()])


def make_png(*chunks, pixel_data=None):
    header = b"IHDR", struct.pack(">IIBBBBB", 64, 64, 8, 0, 0, 0, 0)
    pixels = b"IDAT", pixel_data or zlib.compress(bytes(65 * 64))
    records = [pack_png_chunk(*chunk) for chunk in (header, *chunks, pixels, (b"IEND", b""))]
    return b"".join([PNG_SIGNATURE, *records])


def make_tiff(tags, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, np.zeros((64, 64), np.uint8), compression="zlib", **options)
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        for tag, value in tags.items():
            tiff.pages[0].tags[tag].overwrite(value, dtype="I")
    return file.getvalue()


def make_overlapping_tags(count=3000, size=10**6):
    entries = [struct.pack("<HHII", 52_000 + index, 7, size, 8) for index in range(count)]
    return b"".join([b"II*\0\x08\0\0\0", struct.pack("<H", count), *entries, bytes(size)])


def make_oversized_images():
    """Return pairs of a file's content, and the expected error message or image shape."""
    jpeg = cv2.imencode(".jpg", np.zeros((64, 64), np.uint8), (cv2.IMWRITE_JPEG_PROGRESSIVE, 1))[1]
    jpeg, text_chunk = jpeg.tobytes(), (b"zTXt", b"key\0\0" + zlib.compress(bytes(7 * 10**6)))
    last_scan = jpeg[jpeg.rindex(b"\xff\xda") : -2]
    large_tiles = {Tag.TileWidth: 32_768, Tag.TileLength: 32_768}
    return [
        (make_png(pixel_data=deflate_zeros()), "more pixel data than 64x64 pixels need"),
        (make_png(*[text_chunk] * 600), "(64, 64"),
        (make_png((b"iCCP", b"name\0\0" + deflate_zeros())), "(64, 64"),
        (make_png(*[(b"abCd", b"")] * 100_000), "PNG chunks"),
        (jpeg[:-2] + last_scan * 2000 + jpeg[-2:], "more than 40 scans"),
        (jpeg[:2] + b"\xff\xfe\0\2" * 100_000 + jpeg[2:], "JPEG segments"),
        (jpeg[:2] + b"\xff" * 2**21 + jpeg[2:], "1 MB of padding"),
        (make_tiff(large_tiles, tile=(64, 64)), "32768x32768 tiles are too large for 64x64"),
        (make_tiff({Tag.SamplesPerPixel: 60_000}), "60000 samples per pixel"),
        (make_tiff({Tag.BitsPerSample: 2**31}), "tiles and samples decode to"),
        (make_tiff({Tag.Compression: 34_712}), "compression JPEG 2000 is not supported"),
        (make_tiff({Tag.StripByteCounts: [10**4] * 64}, rowsperstrip=1), "overlap"),
        (make_overlapping_tags(), "their values overlap"),
    ]


@pytest.mark.parametrize(
    "expression", ["read_image(path).shape", "decode_compressed_image('', path.read_bytes()).shape"]
)
def test_image_that_expands_beyond_its_size_is_refused(tmp_path, expression):
    contents, expected_texts = zip(*make_oversized_images(), strict=True)
    paths = [tmp_path / str(index) for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    for output, expected in zip(read_with_limits(expression, paths), expected_texts, strict=True):
        assert expected in output


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA", "I;16"])
def test_valid_png_is_decoded_as_by_opencv(tmp_path, mode):
    image = Image.fromarray(render_pattern(size=(1501, 700)))
    image.convert("L" if mode == "I;16" else mode).convert(mode).save(path := tmp_path / "a.png")
    expected = cv2.imread(str(path), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    assert np.array_equal(read_image_file(path).pixels, expected)


def test_png_with_slight_surplus_and_large_text_keeps_its_orientation(tmp_path):
    (exif := Image.Exif())[Tag.Orientation] = 6
    text_chunk = b"zTXt", b"key\0\0" + zlib.compress(bytes(2 * 10**6))
    pixel_data = zlib.compress(bytes(65 * 70))
    data = make_png(text_chunk, (b"eXIf", exif.tobytes()[6:]), pixel_data=pixel_data)
    (tmp_path / "a.png").write_bytes(data)
    pixels, metadata, _ = read_image_file(tmp_path / "a.png")
    assert (pixels.shape, metadata.orientation) == ((64, 64), 6)


def test_bag_that_expands_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    def write_oversized_message(writer):
        writer.add_message(1, 10**11 + 5, compress_zeros("zstd"), 0)

    entries, zeros = make_raw_entries("/cam/image", [render_pattern()] * 3), compress_zeros("zstd")
    paths = [write_mcap(tmp_path / "message.mcap", entries, write_oversized_message)]
    paths.append(tmp_path / "file.mcap.zstd")
    paths[-1].write_bytes(zeros)
    lz4_zeros, zstd_compressor = compress_zeros("lz4"), SimpleNamespace(compress=lambda _: zeros)
    monkeypatch.setattr(zstandard, "ZstdCompressor", lambda: zstd_compressor)
    monkeypatch.setattr(lz4.frame, "compress", lambda _: lz4_zeros)
    for compression in ("zstd", "lz4"):
        for index_type in (mcap.writer.IndexType.ALL, mcap.writer.IndexType.NONE):
            path = tmp_path / f"{compression}-{index_type.name}.mcap"
            compression_type = mcap.writer.CompressionType[compression.upper()]
            paths.append(
                write_mcap(path, entries, compression=compression_type, index_types=index_type)
            )
    writer = rosbag1.Writer(tmp_path / "indexed.bag")
    writer.set_compression(rosbag1.Writer.CompressionFormat.LZ4)
    writer.compressor = lambda _: lz4_zeros
    monkeypatch.setattr(rosbag1, "Writer", lambda _: writer)
    paths += [write_bag(tmp_path / "indexed", ".bag"), tmp_path / "truncated.bag"]
    paths[-1].write_bytes(paths[-2].read_bytes()[:-2000])
    outputs = read_with_limits("count_messages(path)", paths)
    assert [text for text in outputs if "expand beyond the limit of 300 MB" not in text] == []
    assert outputs[0].startswith("(3, ")


@pytest.mark.parametrize("size", [0, 1000, 40 * 10**6])
def test_buffer_within_the_limit_is_decompressed(size):
    data = bytes(range(250)) * (size // 250)
    assert decompress_buffer("zstd", zstandard.compress(data)) == data
    assert decompress_buffer("lz4", lz4.frame.compress(data)) == data
    assert decompress_buffer("bz2", bz2.compress(bytes(size))) == bytes(size)


def test_oversized_video_frame_is_refused_before_decoding(tmp_path):
    with av.open(str(path := tmp_path / "in.h264"), "w") as container:
        options = {"preset": "ultrafast", "threads": "1"}
        stream = container.add_stream("libx264", 25, options, width=16_000, height=2600)
        frame = av.VideoFrame.from_ndarray(np.zeros((3900, 16_000), np.uint8), "yuv420p")
        container.mux([*stream.encode(frame), *stream.encode()])
    (output,) = read_with_limits("next(recorded_frames(path))", [path])
    assert f"{path}: frame size 16000x2600 exceeds the limit of 8K" in output
