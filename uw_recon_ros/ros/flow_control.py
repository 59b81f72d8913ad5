"""Decides which messages are sent to other hosts, so that a slow link delays no local subscriber.

A non-blocking socket alone is not enough. It truncates every message that exceeds its buffer, even
on a fast link, and on a slow one the fragments of raw frames displace the compressed topics.
"""

import math
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from sensor_msgs.msg import Image

from .send_socket import (
    BUFFER_BYTES_PER_BYTE,
    DATAGRAM_BYTES,
    LinkRate,
    SendOptions,
    SendSocket,
    get_capacity,
)

MIN_BUFFER_BYTES = 212_992  # Linux's default
MAX_BUFFER_BYTES = 2_000_000  # more would overflow an interface's queue of 1,000 packets
MIN_QUEUE_LIMIT = 2 * DATAGRAM_BYTES
MAX_QUEUE_DELAY = 0.1  # seconds
MAX_WAIT = 0.06  # seconds; a 1080p frame at 1 Gbit/s
MAX_WAIT_FRACTION = 0.2  # of the elapsed time
MIN_RAW_WAIT_RATE = 25e6  # bytes per second; a raw frame never waits for a slower link
UNKNOWN_RATE = LinkRate(1e4, is_lower_bound=True)
RATE_UPDATE_PERIOD, RATE_LIFETIME = 0.5, 5.0  # seconds
PROBE_LINK_FRACTION = 0.05  # of the link's rate, for each topic that exceeds it
MAX_PROBE_INTERVAL = 3.0  # seconds
LOSS_WINDOW_LENGTH, MIN_REPORTED_LOSS_COUNT = 32, 12  # messages


class SendMode(Enum):
    """What other hosts receive of a message. Shared memory receives all of it in every mode."""

    COMPLETE = auto()
    PROBE = auto()  # what fits in the buffer, which shows whether a subscriber is remote
    WITHHELD = auto()


@dataclass
class TopicState:
    last_queued_time: float = -math.inf  # when a message last entered the send queue
    losses: deque[bool] = field(default_factory=lambda: deque(maxlen=LOSS_WINDOW_LENGTH))


class FlowController:
    def __init__(self, send_socket: SendSocket) -> None:
        self._socket = send_socket
        self._topics: dict[Any, TopicState] = defaultdict(TopicState)  # by publisher
        self._lock = threading.Lock()  # all publishers share the socket and its options
        self._rate, self._rate_time = UNKNOWN_RATE, -math.inf
        self._wait_budget, self._budget_time = MAX_WAIT, time.monotonic()  # seconds
        send_socket.set_options(SendOptions(MAX_BUFFER_BYTES))
        self._max_capacity = get_capacity(send_socket.get_buffer_bytes())
        send_socket.set_options(self._get_default_options())

    def publish(self, publisher: Any, message: Any) -> bool:
        """Publish `message`, and return whether the link is too slow for its topic."""
        size = len(getattr(message, "data", ()))
        with self._lock:
            topic, initial_bytes = self._topics[publisher], self._socket.get_queued_bytes()
            start_time = time.monotonic()
            self._update_limits(start_time)
            wait = self._predict_wait(initial_bytes + size) if size else 0.0
            is_admitted = self._admit_message(message, initial_bytes, wait)
            mode = SendMode.COMPLETE if is_admitted else self._select_overload_mode(topic)
            self._socket.set_options(self._select_options(mode, initial_bytes + size, wait))
            try:
                publisher.publish(message)
                final_bytes, end_time = self._socket.get_queued_bytes(), time.monotonic()
            finally:
                self._socket.set_options(self._get_default_options())

            is_backlogged = final_bytes > DATAGRAM_BYTES
            is_queued = final_bytes - initial_bytes > min(size, DATAGRAM_BYTES) / 2
            is_truncated = mode is SendMode.PROBE and is_queued and is_backlogged
            if mode is SendMode.COMPLETE:
                self._wait_budget -= min(wait, end_time - start_time)
            if is_truncated or (mode is SendMode.COMPLETE and is_queued):
                topic.last_queued_time = end_time
            is_rate_stale = end_time > self._rate_time + RATE_UPDATE_PERIOD
            is_overdue = end_time > start_time + MAX_WAIT
            if is_backlogged and (is_truncated or is_rate_stale or is_overdue):
                self._update_rate()
            topic.losses.append(is_lost := is_truncated or mode is SendMode.WITHHELD)
            return is_lost and sum(topic.losses) >= MIN_REPORTED_LOSS_COUNT

    def _update_limits(self, now: float) -> None:
        increment = MAX_WAIT_FRACTION * (now - self._budget_time)
        self._wait_budget, self._budget_time = min(MAX_WAIT, self._wait_budget + increment), now
        if now > self._rate_time + RATE_LIFETIME:
            self._rate = UNKNOWN_RATE

    def _update_rate(self) -> None:
        rate, is_lower_bound = self._socket.measure_rate()
        minimum = self._rate if is_lower_bound else UNKNOWN_RATE
        self._rate = LinkRate(max(rate, minimum.bytes_per_second), is_lower_bound)
        self._rate_time = time.monotonic()

    def _get_queue_limit(self) -> float:
        return max(MIN_QUEUE_LIMIT, self._rate.bytes_per_second * MAX_QUEUE_DELAY)

    def _predict_wait(self, total_bytes: float) -> float:
        """Return the seconds that it takes to put `total_bytes` into the largest buffer."""
        if total_bytes <= self._max_capacity:
            return 0.0
        # The kernel wakes a blocked sender once the buffer is half empty.
        return (total_bytes - self._max_capacity / 2) / self._rate.bytes_per_second

    def _admit_message(self, message: Any, queued_bytes: float, wait: float) -> bool:
        if not hasattr(message, "data"):  # camera_info, reports and diagnostics are small
            return True
        if isinstance(message, Image):
            if wait and self._rate.bytes_per_second < MIN_RAW_WAIT_RATE:
                return False
            queued_bytes += len(message.data)  # this gives the compressed topics precedence
        return queued_bytes <= self._get_queue_limit() and wait <= self._wait_budget

    def _select_overload_mode(self, topic: TopicState) -> SendMode:
        probe_duration = get_capacity(MIN_BUFFER_BYTES) / self._rate.bytes_per_second
        interval = min(probe_duration / PROBE_LINK_FRACTION, MAX_PROBE_INTERVAL)
        is_probe_due = time.monotonic() > topic.last_queued_time + interval
        return SendMode.PROBE if is_probe_due or self._rate.is_lower_bound else SendMode.WITHHELD

    def _get_default_options(self) -> SendOptions:
        """Return the options between messages, for discovery, services and retransmissions."""
        buffer_bytes = round(self._get_queue_limit() * BUFFER_BYTES_PER_BYTE)
        return SendOptions(min(max(buffer_bytes, MIN_BUFFER_BYTES), MAX_BUFFER_BYTES))

    def _select_options(self, mode: SendMode, total_bytes: float, wait: float) -> SendOptions:
        if mode is SendMode.COMPLETE and total_bytes > MIN_QUEUE_LIMIT:
            return SendOptions(MAX_BUFFER_BYTES, is_blocking=wait > 0)
        if mode is SendMode.PROBE:
            return SendOptions(MIN_BUFFER_BYTES)
        return self._get_default_options()._replace(allow_fragmentation=mode is SendMode.COMPLETE)
