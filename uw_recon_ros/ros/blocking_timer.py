"""Limits how long a socket stays in blocking mode, in case its link stalls during a send.

rclpy holds the GIL in `publish`, so the timer's thread runs compiled code.
"""

import os
import socket
import struct
import threading
from fcntl import F_SETFL

import numpy as np
from numba import types

from ..utils.jit import compile_kernel

# Fast DDS limits a blocked send only during the first 0.1 s of `publish`, so this must be shorter.
BLOCKING_TIMEOUT = struct.pack("ll", 0, 70_000)  # a timeval: seconds and microseconds
libc_read = types.ExternalFunction("read", types.intp(types.intc, types.uintp, types.uintp))
libc_fcntl = types.ExternalFunction("fcntl", types.intc(types.intc, types.intc, types.intc))


def run_timer(timer_descriptor: int, socket_descriptor: int, buffer: np.ndarray) -> None:
    """Make the socket non-blocking whenever a read from `timer_descriptor` times out."""
    while True:  # Numba cannot type an external call in a loop's condition
        byte_count = libc_read(timer_descriptor, buffer.ctypes.data, buffer.size)
        if byte_count == 0:
            return
        if byte_count < 0:
            libc_fcntl(socket_descriptor, F_SETFL, os.O_NONBLOCK)


class BlockingTimer:
    def __init__(self, udp_socket: socket.socket) -> None:
        self._socket = udp_socket
        self._sender, self._receiver = socket.socketpair()
        self._receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, BLOCKING_TIMEOUT)
        threading.Thread(target=self._run_thread, name="blocking timer", daemon=True).start()

    def start_blocking(self) -> None:
        """Make the socket blocking for at most BLOCKING_TIMEOUT."""
        self._sender.send(b"\0")
        # Humble's Fast DDS sets no valid timeout of its own.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, BLOCKING_TIMEOUT)
        os.set_blocking(self._socket.fileno(), True)

    def _run_thread(self) -> None:
        kernel = compile_kernel(run_timer, "void(intc, intc, uint8[::1])")
        kernel(self._receiver.fileno(), self._socket.fileno(), np.empty(64, np.uint8))
