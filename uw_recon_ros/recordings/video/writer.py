"""Video encoding with a timestamp for each frame."""

import logging
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np

from ...utils.image_ops import get_size, to_bgr, to_uint8
from .conversion import BT709, BT2020, TOP_FIELD_FIRST, DisplayProperties, build_filter_graph
from .timeline import limit_frame_rate, to_fraction

log = logging.getLogger(__name__)
LIMITED_RANGE = 1
SWS_BILINEAR, SWS_ACCURATE_RND = 2, 0x40000  # swscale's default rounding adds a green cast
# Encoding dominates the run time. Compared with veryfast at crf 17, these options give the same
# quality in about half the time, at 1.25 times the size. AVI does not support B-frames.
H264_ENCODER = "libx264", {"crf": "19", "preset": "superfast", "bf": "0"}
VP9_ENCODER = "libvpx-vp9", {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6"}
AVI_TIME_BASE = Fraction(1, 600)  # the finest that FFmpeg allows for a variable frame rate
DEFAULT_DISPLAY = DisplayProperties()


class VideoWriter:
    """Encodes frames into `container`. The first sets the size, bit depth and display properties.

    Later frames of another size are scaled to fit, with black borders. Timestamps and durations
    are in units of `time_base`.
    """

    def __init__(
        self, container: Any, time_base: Fraction, frame_rate: Any, is_constant_rate: bool = False
    ) -> None:
        muxer = container.format.name
        self._container, self._input_time_base = container, time_base
        self.supports_interlacing = muxer != "webm"
        self.supports_timestamps = muxer != "avi"
        encoder, options = VP9_ENCODER if muxer == "webm" else H264_ENCODER
        frame_rate = limit_frame_rate(Fraction(frame_rate))
        self._time_base = time_base
        if not self.supports_timestamps:
            self._time_base = 1 / frame_rate if is_constant_rate else AVI_TIME_BASE
        elif muxer in ("matroska", "webm"):
            self._time_base = Fraction(1, 1000)
        self.stream = container.add_stream(encoder, frame_rate, options)
        self._codec = self.stream.codec_context
        self.stream.time_base = self._codec.time_base = self._time_base
        self._last_pts: int | None = None
        self._image_sizes: list[tuple[int, int]] = []  # the distinct ones, in order
        self._durations: dict[int, int] = {}  # by pts, of the frames inside the encoder
        self._default_duration = max(1, round(1 / (frame_rate * self._time_base)))
        self._reformatter = av.video.reformatter.VideoReformatter()

    @property
    def is_started(self) -> bool:
        return self._last_pts is not None

    def write(
        self,
        image: np.ndarray,
        pts: int,
        duration: int = 0,
        display: DisplayProperties = DEFAULT_DISPLAY,
    ) -> None:
        """Encode a frame. A `pts` that does not increase becomes the previous one plus 1."""
        scale = self._input_time_base / self._time_base
        pts, duration = round(pts * scale), round(duration * scale)
        if self._last_pts is None:
            self._configure_codec(image, display)
        self._last_pts = pts if self._last_pts is None else max(pts, self._last_pts + 1)
        frame = self._convert_image(self._pad_image(image, display), display)
        frame.pts, frame.time_base = self._last_pts, self._time_base
        self._durations[self._last_pts] = duration or self._default_duration
        self._encode_frame(frame)

    def flush(self) -> None:
        """Write the frames that the encoder has buffered."""
        if self.is_started:
            self._encode_frame(None)

    def _pad_image(self, image: np.ndarray, display: DisplayProperties) -> np.ndarray:
        """Add the borders with which scaling `image` to the output size preserves its shape."""
        codec, (width, height) = self._codec, get_size(image)
        if (width, height) not in self._image_sizes:
            self._image_sizes.append((width, height))
            if len(self._image_sizes) == 2:
                message = "the frame size changes to %dx%d: frames are scaled to fit in %dx%d"
                log.warning(message, width, height, codec.width, codec.height)
        if len(self._image_sizes) == 1:
            return image
        aspect = Fraction(codec.width, codec.height) * (to_fraction(codec.sample_aspect_ratio) or 1)
        aspect /= display.pixel_aspect or 1
        # Padding a narrow frame at its own resolution could take gigabytes, so scale it first.
        if (scale := codec.height / max(height, width / aspect)) < 0.5:
            width, height = max(1, round(width * scale)), max(1, round(height * scale))
            image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        left = max(0, round((height * aspect - width) / 2))
        top = max(0, round((width / aspect - height) / 2))
        shift = top % 2  # an odd offset would swap the fields of an interlaced frame
        return cv2.copyMakeBorder(image, top - shift, top + shift, left, left, cv2.BORDER_CONSTANT)

    def _convert_image(self, image: np.ndarray, display: DisplayProperties) -> Any:
        codec = self._codec
        use_16_bits = image.dtype == np.uint16 and codec.pix_fmt.endswith("10le")
        pixels = np.ascontiguousarray(to_bgr(image if use_16_bits else to_uint8(image)))
        if use_16_bits:
            frame = av.VideoFrame.from_ndarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), "rgb48le")
        else:
            frame = av.VideoFrame.from_numpy_buffer(pixels, "bgr24")
        if display.field_order:  # set first, so that swscale subsamples each field separately
            graph = build_filter_graph(frame, "setfield", display.field_order)
            graph.push(frame)
            frame = graph.pull()
        frame.colorspace = codec.colorspace  # inherited by the converted frame
        return self._reformatter.reformat(
            frame,
            codec.width,
            codec.height,
            codec.pix_fmt,
            interpolation=SWS_BILINEAR | SWS_ACCURATE_RND,
            dst_color_range=LIMITED_RANGE,
        )

    def _encode_frame(self, frame: Any) -> None:
        for packet in self.stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, self._default_duration)
            self._container.mux(packet)

    def _configure_codec(self, image: np.ndarray, display: DisplayProperties) -> None:
        codec = self._codec
        codec.height, codec.width = image.shape[:2]
        if display.pixel_aspect:
            self._set_pixel_aspect(display.pixel_aspect)
        row_alignment = 4 if display.field_order else 2  # 4:2:0 halves the height of each field
        subsampling = "yuv444p" if codec.width % 2 or codec.height % row_alignment else "yuv420p"
        codec.pix_fmt = subsampling + ("10le" if image.dtype == np.uint16 else "")
        codec.colorspace = BT2020 if display.color_primaries == BT2020 else BT709
        codec.color_primaries, codec.color_trc = display.color_primaries, display.transfer_function
        codec.color_range, codec.thread_type = LIMITED_RANGE, "AUTO"
        if display.field_order:
            field_order = "tt" if display.field_order == TOP_FIELD_FIRST else "bb"
            codec.options = codec.options | {"flags": "+ildct+ilme", "field_order": field_order}

    def _set_pixel_aspect(self, aspect: Fraction) -> None:
        if self._codec.name == VP9_ENCODER[0] and aspect != 1:
            # VP9 cannot store it and PyAV cannot set it on the container: resample to 1:1.
            self._codec.width, aspect = 2 * round(self._codec.width * aspect / 2), Fraction(1)
        self._codec.sample_aspect_ratio = aspect
