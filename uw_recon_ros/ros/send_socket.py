"""Access to the UDP socket through which Fast DDS sends to every other host. Linux only.

Sizes are in payload bytes, unless their name says `buffer`.
"""

import fcntl
import os
import socket
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .blocking_timer import BlockingTimer

DATAGRAM_BYTES = 65_500  # Fast DDS splits a message into datagrams of this size
BUFFER_BYTES_PER_BYTE = 1.6  # the kernel charges about 2.3 kB for a packet of 1,480 bytes
IP_MTU_DISCOVER, IP_PMTUDISC_WANT, IP_PMTUDISC_DO = 10, 1, 2  # from <linux/in.h>
SAMPLE_INTERVAL = 0.0005  # seconds
SETTLING_DURATION = 0.003  # seconds; packets for a faster interface have left by then
MEASUREMENT_DURATION = 0.002  # seconds


class SendOptions(NamedTuple):
    buffer_bytes: int  # the kernel caps it at twice net.core.wmem_max
    is_blocking: bool = False
    # Without it, a datagram over the route's MTU fails at once. Loopback's MTU admits them all.
    allow_fragmentation: bool = True


class LinkRate(NamedTuple):
    bytes_per_second: float
    is_lower_bound: bool  # the queue became empty during the measurement


def get_capacity(buffer_bytes: int) -> float:
    """Return the payload that a buffer accepts without waiting. Its last datagram may overflow."""
    return (buffer_bytes / BUFFER_BYTES_PER_BYTE // DATAGRAM_BYTES + 1) * DATAGRAM_BYTES


class SendSocket:
    """If `is_configurable` is False, the socket is only observed, and keeps the user's options."""

    def __init__(self, udp_socket: socket.socket, is_configurable: bool) -> None:
        self._socket = udp_socket
        self._options: SendOptions | None = None
        self._timer = BlockingTimer(udp_socket) if is_configurable else None

    def set_options(self, options: SendOptions) -> None:
        if not self._timer or options == self._options:
            return
        self._options = options
        mtu_discovery = IP_PMTUDISC_WANT if options.allow_fragmentation else IP_PMTUDISC_DO
        self._socket.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, mtu_discovery)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, options.buffer_bytes // 2)
        if options.is_blocking:
            self._timer.start_blocking()
        else:
            os.set_blocking(self._socket.fileno(), False)

    def get_buffer_bytes(self) -> int:
        return self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)

    def get_queued_bytes(self) -> float:
        """Return the number of bytes that the network interfaces have not transmitted yet."""
        result = fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4))
        return int.from_bytes(result, sys.byteorder) / BUFFER_BYTES_PER_BYTE

    def measure_rate(self) -> LinkRate:
        """Return the rate at which the queue drains. It takes up to 5 ms."""
        rate = 0.0
        for duration in (SETTLING_DURATION, MEASUREMENT_DURATION):
            start_time, initial_bytes = time.monotonic(), self.get_queued_bytes()
            queued_bytes = initial_bytes
            while queued_bytes and time.monotonic() < start_time + duration:
                time.sleep(SAMPLE_INTERVAL)
                queued_bytes = self.get_queued_bytes()
            elapsed = time.monotonic() - start_time
            if not queued_bytes:
                # On a busy CPU the sleep outlasts `duration`, which would make any link look slow.
                return LinkRate(max(rate, initial_bytes / min(elapsed, duration)), True)
            rate = max(0, initial_bytes - queued_bytes) / elapsed
        return LinkRate(rate, is_lower_bound=False)


def list_unicast_sockets() -> list[socket.socket]:
    """Return a duplicate of the unicast send socket of each UDPv4 transport in this process."""
    sockets = []
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # a descriptor that has been closed, or is of another protocol
            if path.is_socket():
                duplicate = socket.socket(fileno=os.dup(int(path.name)))
                # Fast DDS gives only these sockets the loopback interface for multicast.
                interface = duplicate.getsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, 4)
                if socket.inet_ntoa(interface) == "127.0.0.1":
                    sockets.append(duplicate)
    return sockets


def open_send_socket(is_non_blocking: bool) -> SendSocket:
    """Call it after creating the node, with the result of `configure_non_blocking_send`."""
    sockets = list_unicast_sockets()
    if is_non_blocking:
        # Under LOCALHOST discovery, rmw_fastrtps adds a blocking transport to the profile's, which
        # would send a second copy of every datagram, also to a static peer.
        for blocking_socket in [item for item in sockets if os.get_blocking(item.fileno())]:
            sockets.remove(blocking_socket)
            with suppress(OSError):  # it takes effect, but reports ENOTCONN
                blocking_socket.shutdown(socket.SHUT_WR)
    # Under another middleware, an unused socket stands in, whose queue is always empty.
    udp_socket = sockets[0] if sockets else socket.socket(type=socket.SOCK_DGRAM)
    return SendSocket(udp_socket, is_non_blocking)
