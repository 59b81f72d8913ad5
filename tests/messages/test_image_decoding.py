import gzip
import json
import struct
import subprocess
import sys
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.image_messages import (
    BAYER_ENCODINGS,
    DIRECT_ENCODINGS,
    ENCODINGS,
    GENERIC_ENCODINGS,
    build_raw_fields,
    convert_to_encoding,
    encode_image,
    is_grayscale,
    make_fake_image_message,
)
from helpers.synthetic import compute_mean_abs_error, render_seabed
from uw_recon_ros import InputError
from uw_recon_ros.messages.image_decoding import decode_compressed_image, decode_image_message
from uw_recon_ros.messages.outputs import build_image_fields, build_jpeg_fields
from uw_recon_ros.utils.image_ops import to_gray, to_uint8

RED_IMAGE = np.full((16, 24, 3), (20, 70, 200), np.uint8)
even_lengths = st.integers(2, 20).map(lambda half_length: 2 * half_length)
uint32_values = st.integers(0, 12) | st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_decoding_preserves_the_color(encoding):
    expected = to_gray(RED_IMAGE) if is_grayscale(encoding) else RED_IMAGE
    decoded = decode_image_message(make_fake_image_message(RED_IMAGE, encoding))
    assert np.abs(to_uint8(decoded) - expected.astype(int)).max() <= 2


@given(st.sampled_from(ENCODINGS), even_lengths, even_lengths, st.integers(0, 9), st.booleans())
def test_padding_and_byte_order_do_not_affect_pixels(encoding, width, height, padding, big_endian):
    image = cv2.resize(render_seabed(), (width, height))
    expected = decode_image_message(make_fake_image_message(image, encoding))
    message = make_fake_image_message(image, encoding, padding, big_endian)
    assert np.array_equal(decode_image_message(message), expected)


def test_nv24_has_full_chroma_resolution_at_odd_sizes():
    image = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    decoded = decode_image_message(make_fake_image_message(image, "nv24", padding=3))
    assert np.abs(decoded - image.astype(int)).max() <= 2


@pytest.mark.parametrize("encoding", ["nv12", "nv24"])
def test_step_may_cover_both_yuv_planes(encoding):
    message = make_fake_image_message(RED_IMAGE, encoding)
    expected, message.step = decode_image_message(message), len(message.data) // message.height
    assert np.array_equal(decode_image_message(message), expected)


@given(st.sampled_from(ENCODINGS), even_lengths, even_lengths, st.floats(0, 0.999))
def test_truncated_raw_image_is_rejected(encoding, width, height, data_fraction):
    message = make_fake_image_message(cv2.resize(render_seabed(), (width, height)), encoding)
    message.data = message.data[: int(data_fraction * len(message.data))]
    with pytest.raises(InputError, match="data is truncated"):
        decode_image_message(message)


@given(
    encoding=st.sampled_from(ENCODINGS) | st.text(),
    width=uint32_values,
    height=uint32_values,
    step=uint32_values,
    byte_count=st.integers(0, 3000),
)
def test_arbitrary_fields_decode_to_their_size_or_raise(encoding, width, height, step, byte_count):
    fields = {"encoding": encoding, "width": width, "height": height, "step": step}
    message = SimpleNamespace(**fields, is_bigendian=0, data=bytes(byte_count))
    try:
        image = decode_image_message(message)
    except InputError as error:
        assert str(error)
    else:
        assert image.shape[:2] == (height, width)


@pytest.mark.parametrize(
    ("invalid_fields", "expected_error"),
    [
        ({"encoding": "32FC1"}, "32FC1"),
        ({"encoding": "hsv"}, "hsv"),
        ({"step": 5}, "step"),
        ({"width": 0}, "empty"),
        ({"width": 9000}, "8K"),
    ],
)
def test_error_for_an_invalid_field_names_the_cause(invalid_fields, expected_error):
    with pytest.raises(InputError, match=expected_error):
        decode_image_message(SimpleNamespace(**build_raw_fields(RED_IMAGE) | invalid_fields))


@pytest.mark.parametrize(
    ("image_format", "stored_pixels"),
    [
        ("", RED_IMAGE),
        ("jpeg", RED_IMAGE),
        ("png", RED_IMAGE),
        ("rgb8; jpeg compressed bgr8", RED_IMAGE),
        ("bgr8; jpeg compressed rgb8", RED_IMAGE[..., ::-1]),
        ("bayer_rggb8; jpeg compressed ", convert_to_encoding(RED_IMAGE, "bayer_rggb8")),
    ],
)
@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_codec_is_detected_from_the_data(image_format, stored_pixels, suffix):
    decoded = decode_compressed_image(image_format, encode_image(stored_pixels, suffix))
    assert compute_mean_abs_error(decoded, RED_IMAGE) < 3


@pytest.mark.parametrize("encoding", [*DIRECT_ENCODINGS, *BAYER_ENCODINGS, *GENERIC_ENCODINGS])
@pytest.mark.parametrize("codec", ["jpeg", "png", "tiff"])
def test_every_image_transport_format_is_decoded(encoding, codec):
    """image_transport converts color to BGR, except for TIFF, and the rest to mono8 for JPEG."""
    is_16_bit, is_color = "16" in encoding and codec != "jpeg", encoding.startswith(("bgr", "rgb"))
    target, stored_pixels, expected = "", convert_to_encoding(RED_IMAGE, encoding), RED_IMAGE
    if is_color and codec != "tiff":
        target, stored_pixels = "bgr16" if is_16_bit else "bgr8", RED_IMAGE
    elif codec == "jpeg":
        target, stored_pixels = "mono8", to_gray(RED_IMAGE)
    if target == "mono8" or is_grayscale(encoding):
        expected = to_gray(RED_IMAGE)
    if is_16_bit:
        stored_pixels = stored_pixels.astype(np.uint16) * 257
    data = encode_image(stored_pixels, f".{codec}")
    decoded = decode_compressed_image(f"{encoding}; {codec} compressed {target}", data)
    assert (decoded.shape, decoded.itemsize) == (expected.shape, 2 if is_16_bit else 1)
    assert compute_mean_abs_error(to_uint8(decoded), expected) < 2


@pytest.mark.parametrize("encoding", ["rgb8", "bayer_rggb16", "nv12", "nv24"])
def test_zstd_transport_decodes_to_the_raw_image(encoding):
    message = make_fake_image_message(RED_IMAGE, encoding, padding=4)
    header = struct.pack("<IIBII", message.height, message.width, 0, message.step, len(encoding))
    data = header + encoding.encode() + gzip.compress(message.data)
    assert np.array_equal(decode_compressed_image("zstd", data), decode_image_message(message))
    for length in (5, 40):
        with pytest.raises(InputError, match=r"corrupt|truncated"):
            decode_compressed_image("zstd", data[:length])


def test_yuv_image_compressed_as_mono8_decodes_to_grayscale():
    data = encode_image(to_gray(RED_IMAGE))
    decoded = decode_compressed_image("yuv422_yuy2; jpeg compressed mono8", data)
    assert decoded.shape == RED_IMAGE.shape[:2]


@pytest.mark.parametrize("image_format", ["16UC1; compressedDepth png", "h264"])
def test_depth_images_and_video_packets_are_rejected(image_format):
    with pytest.raises(InputError, match="expected a JPEG or PNG"):
        decode_compressed_image(image_format, encode_image(RED_IMAGE, ".png"))


@given(st.sampled_from([".jpg", ".png"]), st.floats(0, 0.95))
def test_truncated_compressed_image_is_rejected(suffix, data_fraction):
    data = encode_image(render_seabed()[:48, :64], suffix)
    with pytest.raises(InputError):
        decode_compressed_image("", data[: int(data_fraction * len(data))])


@given(st.sampled_from([".jpg", ".png"]), st.lists(st.tuples(st.integers(0, 700), st.binary())))
def test_corrupt_compressed_image_is_decoded_or_rejected(suffix, corruptions):
    data = bytearray(encode_image(render_seabed()[:24, :32], suffix))
    for offset, replacement in corruptions:
        data[offset : offset + len(replacement)] = replacement
    try:
        assert decode_compressed_image("", bytes(data)).size
    except InputError as error:
        assert str(error)


def test_padding_after_a_jpeg_is_accepted():
    decoded = decode_compressed_image("jpeg", encode_image(RED_IMAGE) + bytes(999))
    assert compute_mean_abs_error(decoded, RED_IMAGE) < 3


@pytest.mark.parametrize("side_length", [9000, 30_000])
def test_decompression_bomb_is_rejected_under_a_memory_limit(side_length, tmp_path):
    data = bytearray(encode_image(RED_IMAGE, ".png"))
    data[16:24] = struct.pack(">II", side_length, side_length)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "bomb.png").write_bytes(data)
    program = """
import resource, sys, psutil
from uw_recon_ros.messages.image_decoding import decode_compressed_image
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + (100 << 20)] * 2)
decode_compressed_image("png", open(sys.argv[1], "rb").read())
"""
    command = [sys.executable, "-c", program, tmp_path / "bomb.png"]
    assert "limit of 8K" in subprocess.run(command, capture_output=True, text=True).stderr


CV_BRIDGE_PROGRAM = """
import json, sys
from cv_bridge import CvBridge
from sensor_msgs.msg import CompressedImage, Image
images = []
for fields, target_encoding in json.load(sys.stdin):
    fields["data"] = bytes(fields["data"])
    if "format" in fields:
        images.append(CvBridge().compressed_imgmsg_to_cv2(CompressedImage(**fields)).tolist())
    else:
        images.append(CvBridge().imgmsg_to_cv2(Image(**fields), target_encoding).tolist())
json.dump(images, sys.stdout)
"""


def decode_with_cv_bridge(requests):
    """Return an image for each pair of message fields and target encoding."""
    serializable_requests = [
        (fields | {"data": fields["data"].tolist()}, encoding) for fields, encoding in requests
    ]
    result = subprocess.run(
        # The system's Python, because cv_bridge's binaries are incompatible with NumPy 2.
        ["/usr/bin/python3", "-I", "-c", CV_BRIDGE_PROGRAM],
        input=json.dumps(serializable_requests),
        capture_output=True,
        text=True,
        env={},
    )
    if "ModuleNotFoundError" in result.stderr:
        pytest.skip("requires Debian's python3-cv-bridge and python3-sensor-msgs")
    assert not result.returncode, result.stderr
    return [np.array(image) for image in json.loads(result.stdout)]


def test_decoding_matches_cv_bridge():
    image = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    requests = [
        (
            build_raw_fields(image, encoding, big_endian=big_endian),
            ("mono" if is_grayscale(encoding) else "bgr") + ("16" if "16" in encoding else "8"),
        )
        for encoding in [*DIRECT_ENCODINGS, *BAYER_ENCODINGS, "yuv422"]
        for big_endian in (False, True)
    ]
    for (fields, _), expected in zip(requests, decode_with_cv_bridge(requests), strict=True):
        decoded = decode_image_message(SimpleNamespace(**fields))
        assert np.array_equal(decoded, expected), fields["encoding"]


def test_cv_bridge_decodes_the_published_messages():
    images = [RED_IMAGE[:15, :23], to_gray(RED_IMAGE), RED_IMAGE.astype(np.uint16) * 257]
    requests = [(build_image_fields(image), "passthrough") for image in images]
    requests += [(build_jpeg_fields(image, 90), "") for image in images]
    decoded = decode_with_cv_bridge(requests)
    for image, from_raw, from_jpeg in zip(images, decoded[:3], decoded[3:], strict=True):
        assert np.array_equal(image, from_raw)
        assert compute_mean_abs_error(to_uint8(image), from_jpeg) < 1.5
