"""Conversion of decoded frames to BGR, and access to the properties that affect their display."""

import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import av.filter
import cv2
import numpy as np

from ...errors import InputError
from ...utils.image_ops import FRAME_LIMIT, check_size
from ..orientation import convert_display_matrix

BT709, UNSPECIFIED, BT2020 = 1, 2, 9  # H.273 code points for color matrices and primaries
HD_WIDTH, SD_HEIGHT = 1280, 576  # pixels
TOP_FIELD_FIRST, BOTTOM_FIELD_FIRST = "tff", "bff"
# Makes FFmpeg refuse an oversized frame before allocating it. The margin is for its row alignment.
DECODER_OPTIONS = {"max_pixels": str(FRAME_LIMIT.max_pixel_count * 11 // 10)}


@dataclass(frozen=True)
class DisplayProperties:
    """The stream properties that a player needs in addition to the pixels."""

    pixel_aspect: Fraction = Fraction(0)  # 0: unspecified
    field_order: str = ""  # empty: progressive
    color_primaries: int = UNSPECIFIED
    transfer_function: int = UNSPECIFIED


def describe_oversized_frames(codec_context: Any) -> str:
    """Return an error message if the decoder's current frame size exceeds the limit, else ""."""
    try:
        check_size(codec_context.width or 1, codec_context.height or 1)
    except InputError as error:
        return str(error)
    return ""


def convert_to_bgr(frame: Any, reformatter: Any) -> np.ndarray:
    """Return BGR pixels in stored orientation: uint16 if `frame` has more than 8 bits."""
    check_size(frame.width, frame.height)
    if frame.colorspace == UNSPECIFIED and (frame.width >= HD_WIDTH or frame.height > SD_HEIGHT):
        frame.colorspace = BT709  # what players assume; FFmpeg's default is BT.601
    # Only the color matrix is inverted. swscale rejects some of these tags, such as a log curve.
    frame.color_primaries = frame.color_trc = UNSPECIFIED
    if frame.format.components[0].bits > 8:
        rgb = reformatter.reformat(frame, format="rgb48le").to_ndarray()
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    return reformatter.reformat(frame, format="bgr24").to_ndarray()


def get_orientation(frame: Any) -> int:
    """Return the frame's display matrix as an EXIF orientation."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return 1 if matrix is None else convert_display_matrix(struct.unpack("9i", bytes(matrix)))


def get_field_order(frame: Any) -> str:
    """Return "tff", "bff", or "" for a progressive frame."""
    if not frame.interlaced_frame:
        return ""
    # PyAV does not expose the field order, but FFmpeg's `select` filter can test it.
    graph = build_filter_graph(frame, "select", "eq(interlace_type,TOPFIRST)")
    graph.push(frame)
    try:
        graph.pull()
    except av.BlockingIOError:
        return BOTTOM_FIELD_FIRST
    return TOP_FIELD_FIRST


def build_filter_graph(template: Any, filter_name: str, arguments: str) -> Any:
    """Return a graph of one filter, for frames of the size and pixel format of `template`."""
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=template.width, height=template.height, format=template.format, time_base=Fraction(1)
    )
    graph.link_nodes(source, graph.add(filter_name, arguments), graph.add("buffersink")).configure()
    return graph


def pull_frames(graph: Any) -> list[Any]:
    """Return all the frames that a filter graph can output without further input."""
    frames = []
    while True:
        try:
            frames.append(graph.pull())
        except (av.BlockingIOError, av.EOFError):
            return frames
