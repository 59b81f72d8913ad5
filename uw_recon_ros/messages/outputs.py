"""The output topics of one camera, and the conversion of pipeline results to their messages."""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from ..backends import FrameBuffer
from ..pipeline import Result
from ..settings import TopicSettings
from ..utils.image_ops import Size, to_uint8
from .preview import (
    JPEG_QUALITIES,
    MAX_BYTES_FACTOR,
    MIN_BYTE_LIMIT,
    RateLimiter,
    render_preview,
    resize_to_width,
)

ImageGetter = Callable[[], np.ndarray]
ImageCompressor = Callable[[np.ndarray], dict[str, Any]]
IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
REGION_OF_INTEREST = "sensor_msgs/msg/RegionOfInterest"
OCCLUDED_REGION = "uw_recon_msgs/msg/OccludedRegion"
OCCLUSION_REPORT = "uw_recon_msgs/msg/OcclusionReport"
TRACK = "uw_recon_msgs/msg/Track"
TRACK_ARRAY = "uw_recon_msgs/msg/TrackArray"
CUSTOM_TYPES = (OCCLUDED_REGION, OCCLUSION_REPORT, TRACK, TRACK_ARRAY)


def list_transports(base_topic: str) -> dict[str, str]:
    return {base_topic: IMAGE, f"{base_topic}/compressed": COMPRESSED_IMAGE}


# Each maps a topic name to its message type.
RESTORED_TOPICS = list_transports("restored/image") | {"restored/camera_info": CAMERA_INFO}
NAVIGATION_IMAGE_TOPICS = list_transports("navigation/image")
INPAINTING_TOPICS = {
    **NAVIGATION_IMAGE_TOPICS,
    **list_transports("navigation/source"),
    **list_transports("navigation/exclusion_mask"),
    **list_transports("inpainted/image"),
    **list_transports("inpainted/source"),
}
OCCLUSION_TOPICS = {
    **INPAINTING_TOPICS,
    "inpainted/camera_info": CAMERA_INFO,
    "navigation/camera_info": CAMERA_INFO,
    **list_transports("occlusion/mask"),
    "occlusion/report": OCCLUSION_REPORT,
    "occlusion/tracks": TRACK_ARRAY,
}
PREVIEW_TOPIC = "preview/image/compressed"
TOPICS = RESTORED_TOPICS | OCCLUSION_TOPICS | {PREVIEW_TOPIC: COMPRESSED_IMAGE}


class StageTopics(NamedTuple):
    restoration: set[str]  # need no later stage
    occlusion: set[str]  # include the inpainting topics
    inpainting: set[str]


def get_stage_topics(preview_view: str) -> StageTopics:
    """Return the topics of each stage. The preview's stage depends on its view."""
    if preview_view == "restored":
        return StageTopics(
            {*RESTORED_TOPICS, PREVIEW_TOPIC}, {*OCCLUSION_TOPICS}, {*INPAINTING_TOPICS}
        )
    return StageTopics(
        {*RESTORED_TOPICS}, {*OCCLUSION_TOPICS, PREVIEW_TOPIC}, {*INPAINTING_TOPICS, PREVIEW_TOPIC}
    )


class MessageSink(Protocol):
    """The destination of output messages: a node's publishers, or a bag."""

    def has_subscribers(self, topic: str, /) -> bool:
        """Return whether `topic` has a consumer."""

    def create_message(self, message_type: str, /, **fields: Any) -> Any:
        """Return a message of `message_type`. A `data` field is passed as a flat uint8 array."""

    def publish(self, topic: str, message: Any, /) -> None:
        """Publish `message` on `topic`."""

    def get_time(self) -> float:
        """Return the seconds on the clock that `preview_rate` refers to."""


def build_image_fields(image: np.ndarray, channel_order: str = "bgr") -> dict[str, Any]:
    """`image` is grayscale or BGR. `channel_order`, "bgr" or "rgb", is that of the message."""
    if image.ndim == 3 and channel_order == "rgb":
        image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
    image = np.ascontiguousarray(image)
    return {
        "height": len(image),
        "width": image.shape[1],
        "encoding": ("mono" if image.ndim == 2 else channel_order) + str(8 * image.itemsize),
        "is_bigendian": 0,
        "step": image[0].nbytes,
        "data": image.reshape(-1).view(np.uint8),
    }


def build_jpeg_fields(image: np.ndarray, quality: int) -> dict[str, Any]:
    encoding = "mono8" if image.ndim == 2 else "bgr8"
    data = cv2.imencode(".jpg", to_uint8(image), (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
    return {"format": f"{encoding}; jpeg compressed {encoding}", "data": data.reshape(-1)}


def build_preview_fields(image: np.ndarray, preview_width: int) -> dict[str, Any]:
    """Return the fields at the highest JPEG quality that is within the preview's size limit."""
    byte_limit = max(MIN_BYTE_LIMIT, MAX_BYTES_FACTOR * preview_width**2)
    for quality in JPEG_QUALITIES:
        fields = build_jpeg_fields(image, quality)
        if len(fields["data"]) <= byte_limit:
            break
    return fields


def build_png_fields(label_map: np.ndarray) -> dict[str, Any]:
    # At level 6, a sparse label map takes a fifth of the bytes that it takes at OpenCV's default.
    data = cv2.imencode(".png", label_map, (cv2.IMWRITE_PNG_COMPRESSION, 6))[1]
    return {"format": "mono8; png compressed ", "data": data.reshape(-1)}


def get_source_map(result: Result) -> np.ndarray:
    source = result.source
    return np.zeros(result.restored_buffer.shape[:2], np.uint8) if source is None else source


def get_calibrated_sizes(info: Any) -> set[Size]:
    """Return the image sizes that match a CameraInfo: full resolution, and cropped and binned."""
    width, height = info.roi.width or info.width, info.roi.height or info.height
    binned_size = width // max(info.binning_x, 1), height // max(info.binning_y, 1)
    return {(info.width, info.height), binned_size}


class OutputPublisher:
    """Creates the messages of one camera, only for topics that have a consumer."""

    def __init__(self, sink: MessageSink, warn: Callable[[str], None]) -> None:
        self._sink, self._warn = sink, warn
        self._camera_info: Any = None
        self._pending_headers: dict[str, Any] = {}  # by namespace, until a CameraInfo arrives
        self._preview_limiter = RateLimiter()

    def set_camera_info(self, info: Any) -> None:
        """Store `info`. It usually arrives after its image, so publish it for pending headers."""
        self._camera_info = info
        for namespace in list(self._pending_headers):
            self._publish_camera_info(namespace, self._pending_headers.pop(namespace))

    def publish_restored(self, header: Any, image: FrameBuffer, settings: TopicSettings) -> None:
        info, (width, height) = self._camera_info, image.size
        if info is not None and info.width and (width, height) not in get_calibrated_sizes(info):
            self._warn(
                f"camera_info size {info.width}x{info.height} "
                f"does not match image size {width}x{height}"
            )
        self._publish_image_topics("restored", header, lambda: image.pixels, settings)
        if settings.preview_view == "restored" and self._is_preview_due(settings):
            preview = resize_to_width(image.pixels, settings.preview_width)
            self._publish_preview(header, preview, settings)

    def publish_occlusion(
        self, header: Any, result: Result, settings: TopicSettings, is_inpainted: bool = True
    ) -> None:
        """Publish the topics of the occlusion and inpainting stages.

        `is_inpainted` is False if inpainting was skipped for lack of subscribers. A subscriber that
        has connected since then must not receive the frame with its occluders.
        """
        sink = self._sink
        get_source = cache(partial(get_source_map, result))
        get_navigation = (lambda: result.navigation) if is_inpainted else None
        self._publish_image_topics("navigation", header, get_navigation, settings)
        if is_inpainted:
            self._publish_image("navigation/source", header, get_source)
            self._publish_image("navigation/exclusion_mask", header, lambda: result.exclusion_mask)
        self._publish_image("occlusion/mask", header, lambda: result.mask)
        if sink.has_subscribers("occlusion/report"):
            sink.publish("occlusion/report", self._create_report(header, result))
        if sink.has_subscribers("occlusion/tracks"):
            sink.publish("occlusion/tracks", self._create_track_array(header, result))
        if is_inpainted and settings.preview_view != "restored" and self._is_preview_due(settings):
            preview = render_preview(result, settings.preview_view, settings.preview_width)
            self._publish_preview(header, preview, settings)
        if not (result.occluded_share or settings.inpainted_always):
            return
        if is_inpainted:
            self._publish_image("inpainted/source", header, get_source)
        get_final = (lambda: result.final) if is_inpainted else None
        self._publish_image_topics("inpainted", header, get_final, settings)

    def _publish_image(
        self,
        base_topic: str,
        header: Any,
        get_image: ImageGetter,
        compress: ImageCompressor = build_png_fields,
        channel_order: str = "bgr",
    ) -> None:
        """Publish the raw and the compressed topic. Without a consumer, no image is computed."""
        sink = self._sink
        if sink.has_subscribers(base_topic):
            fields = build_image_fields(to_uint8(get_image()), channel_order)
            sink.publish(base_topic, sink.create_message(IMAGE, header=header, **fields))
        if sink.has_subscribers(topic := f"{base_topic}/compressed"):
            fields = compress(get_image())
            sink.publish(topic, sink.create_message(COMPRESSED_IMAGE, header=header, **fields))

    def _publish_image_topics(
        self, namespace: str, header: Any, get_image: ImageGetter | None, settings: TopicSettings
    ) -> None:
        if get_image is not None:
            compress = partial(build_jpeg_fields, quality=settings.jpeg_quality)
            channel_order = settings.output_encoding.removesuffix("8")
            self._publish_image(f"{namespace}/image", header, get_image, compress, channel_order)
        self._publish_camera_info(namespace, header)

    def _publish_camera_info(self, namespace: str, header: Any) -> None:
        if self._camera_info is None:
            self._pending_headers[namespace] = header
        elif self._sink.has_subscribers(topic := f"{namespace}/camera_info"):
            info = copy.copy(self._camera_info)
            info.header = header
            self._sink.publish(topic, info)

    def _publish_preview(self, header: Any, image: np.ndarray, settings: TopicSettings) -> None:
        fields = build_preview_fields(image, settings.preview_width)
        message = self._sink.create_message(COMPRESSED_IMAGE, header=header, **fields)
        self._sink.publish(PREVIEW_TOPIC, message)

    def _is_preview_due(self, settings: TopicSettings) -> bool:
        return self._sink.has_subscribers(PREVIEW_TOPIC) and self._preview_limiter.admit_frame(
            self._sink.get_time(), settings.preview_rate
        )

    def _create_box(self, box: tuple[int, int, int, int]) -> Any:
        bounds = dict(zip(("x_offset", "y_offset", "width", "height"), map(int, box), strict=True))
        return self._sink.create_message(REGION_OF_INTEREST, **bounds, do_rectify=False)

    def _create_report(self, header: Any, result: Result) -> Any:
        regions = [
            self._sink.create_message(
                OCCLUDED_REGION,
                label=region.label,
                box=self._create_box(region.box),
                confidence=region.confidence,
            )
            for region in result.regions
        ]
        return self._sink.create_message(
            OCCLUSION_REPORT,
            header=header,
            occluded_share=result.occluded_share,
            blocked=result.blocked,
            regions=regions,
        )

    def _create_track_array(self, header: Any, result: Result) -> Any:
        # rclpy aborts the process on a NumPy scalar in place of a built-in type.
        tracks = [
            self._sink.create_message(
                TRACK,
                id=int(track.id),
                label=track.label,
                state=int(track.state),
                is_masked=bool(track.is_masked),
                box=self._create_box(track.box),
                confidence=float(track.confidence),
                velocity_x=float(track.velocity[0]),
                velocity_y=float(track.velocity[1]),
            )
            for track in result.tracks
        ]
        return self._sink.create_message(TRACK_ARRAY, header=header, tracks=tracks)
