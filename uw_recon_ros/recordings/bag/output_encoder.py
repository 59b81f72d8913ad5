"""Selection and serialization of the output topics that are added to a bag, within a size limit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...backends import FrameBuffer
from ...errors import InputError
from ...messages.outputs import TOPICS, OutputPublisher
from ...pipeline import Result
from ...settings import TopicSettings
from .frame_decoder import BagFrame
from .records import Record
from .typestore import load_typestore, make_output_channel, serialize_message

OUTPUT_GROUPS = ("restored", "inpainted", "occlusion", "navigation", "preview")
DEFAULT_OUTPUT_GROUPS = OUTPUT_GROUPS[:3]
MAX_SIZE_RATIO = 1.85  # added bytes per camera byte; with the index, the bag at most triples
MAX_CARRYOVER_FRAMES = 10  # frames whose unused budget a burst of inpainted frames may spend
MESSAGE_OVERHEAD_BYTES = 64
MIN_JPEG_QUALITY, JPEG_QUALITY_STEP = 10, 5
MIN_HEADROOM = 0.1  # unused fraction of a frame's budget above which the quality increases


def select_output_topics(arguments: Sequence[str], is_compressed: bool) -> list[str]:
    """Return the topics that the --outputs `arguments` select.

    A group name selects the camera's own transport: compressed if `is_compressed`, else raw.
    """
    names = [name.strip(" /") for argument in arguments for name in argument.split(",")]
    names = names or list(DEFAULT_OUTPUT_GROUPS)
    for name in names:
        if name not in ("all", *OUTPUT_GROUPS, *TOPICS):
            expected = f"all, {', '.join(OUTPUT_GROUPS)}, or a topic such as restored/image"
            raise InputError(f"invalid --outputs value {name!r}; expected {expected}")
    raw_topics = [topic for topic in TOPICS if f"{topic}/compressed" in TOPICS]
    other_transport = raw_topics if is_compressed else [f"{x}/compressed" for x in raw_topics]
    return [
        topic
        for topic in TOPICS
        if "all" in names
        or topic in names
        or (topic.split("/")[0] in names and topic not in other_transport)
    ]


class BagOutputEncoder:
    """The message sink of one camera's `OutputPublisher`, which produces bag records.

    With `limit_size`, the JPEG quality is lowered as far as `MAX_SIZE_RATIO` requires.
    """

    def __init__(
        self,
        topic_prefix: str,
        topics: Sequence[str],
        encoding: str,
        settings: TopicSettings,
        limit_size: bool,
        warn: Callable[[str], None],
    ) -> None:
        self._channels = {
            topic: make_output_channel(topic_prefix + topic, TOPICS[topic], encoding)
            for topic in topics
        }
        self._encoding, self._settings, self._limit_size = encoding, settings, limit_size
        self._publisher = OutputPublisher(self, warn)
        self._serialized_messages: list[tuple[str, Any]] = []
        self._quality = self.min_quality_used = settings.jpeg_quality
        self._carryover_bytes = 0.0
        self._receive_time = 0  # of the current frame, in nanoseconds

    def has_subscribers(self, topic: str) -> bool:
        return topic in self._channels

    def create_message(self, message_type: str, /, **fields: Any) -> Any:
        return load_typestore(self._encoding).types[message_type](**fields)

    def publish(self, topic: str, message: Any) -> None:
        self._serialized_messages.append((topic, serialize_message(message, self._encoding)))

    def get_time(self) -> float:
        return self._receive_time / 1e9

    def encode_outputs(
        self, frame: BagFrame, restored: np.ndarray, result: Result | None
    ) -> list[Record]:
        """Return the output records of one frame, with its receive time."""
        self._receive_time = frame.receive_time
        if frame.camera_info is not None:
            self._publisher.set_camera_info(frame.camera_info)
        size = self._serialize_outputs(frame, restored, result)
        if self._limit_size and frame.compressed_size:
            budget = MAX_SIZE_RATIO * frame.compressed_size
            available_bytes = min(self._carryover_bytes, MAX_CARRYOVER_FRAMES * budget) + budget
            while size > available_bytes and self._quality > MIN_JPEG_QUALITY:
                self._quality = max(MIN_JPEG_QUALITY, self._quality - JPEG_QUALITY_STEP)
                size = self._serialize_outputs(frame, restored, result)
            self._carryover_bytes = available_bytes - size
            self.min_quality_used = min(self.min_quality_used, self._quality)
            if size < (1 - MIN_HEADROOM) * budget:
                self._quality = min(self._quality + 1, self._settings.jpeg_quality)
        return [
            Record(self._channels[topic], frame.receive_time, data)
            for topic, data in self._serialized_messages
        ]

    def _serialize_outputs(
        self, frame: BagFrame, restored: np.ndarray, result: Result | None
    ) -> int:
        """Serialize the frame's messages at the current quality, and return their size in bytes."""
        self._serialized_messages = []
        settings = replace(self._settings, jpeg_quality=self._quality)
        self._publisher.publish_restored(frame.header, FrameBuffer(restored), settings)
        if result:
            self._publisher.publish_occlusion(frame.header, result, settings)
        return sum(len(data) + MESSAGE_OVERHEAD_BYTES for _, data in self._serialized_messages)
