"""Matching of recorded frames to their CameraInfo, external mask and stereo counterpart."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from ...errors import InputError
from ...messages.image_decoding import get_stamp_nanoseconds
from ...messages.mask_matching import MaskMatcher, MaskRequest, decode_mask
from ...messages.synchronizer import ApproximateTimeSynchronizer
from ...utils.image_ops import get_size
from .discovery import RecordedCamera
from .frame_decoder import BagFrame, FrameDecoder
from .reader import Bag
from .records import Record
from .typestore import deserialize_message

# A frame is buffered because its mask or its stereo counterpart may be recorded after it.
MATCH_TIMEOUT = 1.0  # seconds of receive time
MAX_PENDING_FRAMES = 24
MAX_UNPAIRED_FRAMES = 15


class PendingFrame(NamedTuple):
    frame: BagFrame
    mask_request: MaskRequest


class CameraReader:
    """Reads the image, CameraInfo and mask topics of one camera."""

    def __init__(
        self,
        bag: Bag,
        camera: RecordedCamera,
        mask_topic: str | None,
        on_error: Callable[[str], None],
        on_warning: Callable[[str], None],
    ) -> None:
        self.camera, self.mask_topic, self._on_error = camera, mask_topic, on_error
        self.warn_once = cache(lambda message: on_warning(f"{camera.image_topic}: {message}"))
        self.topics = {camera.image_topic, camera.info_topic, mask_topic}
        self.mask_count = self.matched_mask_count = 0
        self._decoder = FrameDecoder(
            partial(self._report_error, camera.image_topic), self.warn_once
        )
        self._mask_matcher = MaskMatcher()
        self._last_frame: BagFrame | None = None
        self._camera_info: Any = None
        if camera.info_topic and (first_info := next(bag.read_messages({camera.info_topic}), None)):
            self.read_record(first_info)  # it also applies to the frames that precede it

    def read_record(self, record: Record) -> list[PendingFrame]:
        """Process a record on one of `topics`, and return the frames that it completes."""
        topic = record.channel.topic
        if topic == self.camera.image_topic:
            return [self._register_frame(frame) for frame in self._decoder.decode_record(record)]
        try:
            message = deserialize_message(record.channel, record.data)
        except InputError as error:
            self._report_error(topic, record.receive_time, str(error))
            return []
        if topic == self.mask_topic:
            self.mask_count += 1
            self._mask_matcher.add_mask(message, record.receive_time / 1e9)
        else:
            self._set_camera_info(message)
        return []

    def flush(self) -> list[PendingFrame]:
        return [self._register_frame(frame) for frame in self._decoder.flush()]

    def is_frame_ready(self, pending: PendingFrame, now: float) -> bool:
        """Return True once the frame's mask and CameraInfo have arrived or timed out."""
        frame, request = pending
        if abs(now - request.arrival_time) > MATCH_TIMEOUT:
            return True
        if self.camera.info_topic and frame is self._last_frame:
            return False
        return not (self.mask_topic and self._mask_matcher.get_deadline(request) > now)

    def attach_mask(self, pending: PendingFrame) -> None:
        frame, request = pending
        if (message := self._mask_matcher.pop_mask(request)) is not None:
            self.matched_mask_count += 1
            try:
                frame.mask = decode_mask(message, get_size(frame.pixels))
            except InputError as error:
                self._report_error(self.mask_topic, frame.receive_time, f"invalid mask: {error}")

    def _set_camera_info(self, camera_info: Any) -> None:
        self._camera_info = camera_info
        if (frame := self._last_frame) is None:
            return
        if get_stamp_nanoseconds(frame.header) == get_stamp_nanoseconds(camera_info.header):
            frame.camera_info = camera_info  # drivers publish it just after its image

    def _register_frame(self, frame: BagFrame) -> PendingFrame:
        frame.camera_info, self._last_frame = self._camera_info, frame
        stamp = get_stamp_nanoseconds(frame.header)
        return PendingFrame(
            frame, self._mask_matcher.create_request(stamp, frame.receive_time / 1e9)
        )

    def _report_error(self, topic: str | None, receive_time: int, reason: str) -> None:
        self._on_error(f"{topic} at {receive_time / 1e9:.3f} s: {reason}")


GroupEntry = tuple[int, PendingFrame]  # a frame, with its camera's index in the group


class CameraGroupReader:
    """Yields frame sets by camera index: a synchronized stereo pair, or a single frame."""

    def __init__(self, readers: Sequence[CameraReader], stereo_tolerance: float) -> None:
        self._readers, self._stereo_tolerance = readers, stereo_tolerance
        self._synchronizer: ApproximateTimeSynchronizer[GroupEntry] = ApproximateTimeSynchronizer(
            len(readers), MAX_UNPAIRED_FRAMES
        )
        self._pending_sets: deque[list[GroupEntry]] = deque()

    def read_record(self, record: Record) -> Iterator[dict[int, BagFrame]]:
        for camera_index, reader in enumerate(self._readers):
            if record.channel.topic in reader.topics:
                self._synchronize_frames(camera_index, reader.read_record(record))
                while self._pending_sets and self._is_next_set_ready(record.receive_time / 1e9):
                    yield self._pop_frame_set()

    def flush(self) -> Iterator[dict[int, BagFrame]]:
        for camera_index, reader in enumerate(self._readers):
            self._synchronize_frames(camera_index, reader.flush())
        self._add_unpaired_frames(self._synchronizer.drain_queues())
        while self._pending_sets:
            yield self._pop_frame_set()

    def _synchronize_frames(self, camera_index: int, frames: list[PendingFrame]) -> None:
        for pending in frames:
            stamp, entry = pending.mask_request.stamp, (camera_index, pending)
            unpaired, pair = self._synchronizer.add_frame(
                camera_index, stamp, entry, self._stereo_tolerance
            )
            self._add_unpaired_frames(unpaired)
            if pair:
                self._pending_sets.append(pair)

    def _add_unpaired_frames(self, entries: list[GroupEntry]) -> None:
        sorted_entries = sorted(entries, key=lambda entry: entry[1].mask_request.stamp)
        self._pending_sets.extend([entry] for entry in sorted_entries)

    def _is_next_set_ready(self, now: float) -> bool:
        return len(self._pending_sets) > MAX_PENDING_FRAMES or all(
            self._readers[camera_index].is_frame_ready(pending, now)
            for camera_index, pending in self._pending_sets[0]
        )

    def _pop_frame_set(self) -> dict[int, BagFrame]:
        entries = self._pending_sets.popleft()
        for camera_index, pending in entries:
            self._readers[camera_index].attach_mask(pending)
        return {camera_index: pending.frame for camera_index, pending in entries}
