import ctypes
import fcntl
import os
import socket
import time

from uw_recon_ros.ros.blocking_timer import BlockingTimer


def test_socket_becomes_non_blocking_while_another_thread_holds_the_gil():
    libc = ctypes.PyDLL(None)  # unlike CDLL, it holds the GIL during a call
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        timer, deadline = BlockingTimer(udp_socket), time.monotonic() + 60
        while os.get_blocking(udp_socket.fileno()):  # until the timer's kernel has compiled
            assert time.monotonic() < deadline
            time.sleep(0.01)
        timer.start_blocking()
        libc.usleep(1_000_000)
        assert libc.fcntl(udp_socket.fileno(), fcntl.F_GETFL) & os.O_NONBLOCK
