"""Buffers `external_mask` messages until the compositing thread needs them."""

import threading
import time
from collections import deque
from typing import Any

import numpy as np

from ..errors import InputError
from ..messages.image_decoding import get_stamp_nanoseconds
from ..messages.mask_matching import MaskMatcher, MaskRequest, decode_mask
from ..utils.image_ops import Size
from .metrics import Metrics

MAX_EXPIRED_STAMPS = 300  # of frames that got no mask; stored to report a late mask


class ExternalMaskBuffer:
    """The executor calls `add_mask` and `create_request`; compositing calls `wait_for_mask`."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._matcher = MaskMatcher()
        self._expired_stamps: deque[int] = deque(maxlen=MAX_EXPIRED_STAMPS)
        self._condition = threading.Condition()

    def add_mask(self, message: Any) -> None:
        stamp = get_stamp_nanoseconds(message.header)
        with self._condition:
            if stamp in self._expired_stamps:
                self._expired_stamps.remove(stamp)
                self._metrics.increment_counter("late masks")
                self._metrics.report_problem("external_mask ignored: it arrived after mask_timeout")
            self._matcher.add_mask(message, time.monotonic())  # a later frame may repeat the stamp
            self._condition.notify()

    def create_request(self, stamp: int, arrival_time: float) -> MaskRequest:
        with self._condition:
            self._condition.notify()
            request = self._matcher.create_request(stamp, arrival_time)
            if stamp in self._expired_stamps:  # a mask with this stamp is no longer late
                self._expired_stamps.remove(stamp)
            return request

    def wait_for_mask(
        self, request: MaskRequest, image_size: Size, timeout: float
    ) -> np.ndarray | None:
        """Return the mask, or None if no valid one arrives within `timeout` of its frame."""
        with self._condition:
            while True:
                deadline = min(self._matcher.get_deadline(request), request.arrival_time + timeout)
                if (remaining_time := deadline - time.monotonic()) <= 0:
                    break
                self._condition.wait(remaining_time)
            message = self._matcher.pop_mask(request)
            if message is None:
                if not request.is_ambiguous:
                    self._expired_stamps.append(request.stamp)
                return None
        try:
            return decode_mask(message, image_size)
        except InputError as error:
            self._metrics.increment_counter("refused masks")
            self._metrics.report_problem(f"external_mask ignored: {error}")
            return None
