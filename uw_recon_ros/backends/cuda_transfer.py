"""Transfers of images between host and GPU. On the GPU an image is HWC, in uint8 or int16."""

import threading
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .cuda_graph import use_thread_stream
from .frame_buffer import FrameBuffer

DEVICE = torch.device("cuda")
_upload_lock = threading.Lock()


class DeviceFrameBuffer(FrameBuffer):
    """An image in GPU memory. It is downloaded when `pixels` is first read."""

    def __init__(self, tensor: Tensor) -> None:
        self.device_pixels = tensor
        self.shape = tuple(tensor.shape[: 2 if tensor.shape[2] == 1 else 3])
        self.dtype = np.dtype(np.uint8 if tensor.dtype == torch.uint8 else np.uint16)

    @cached_property
    def pixels(self) -> np.ndarray:
        with use_thread_stream():
            pinned = torch.empty(self.shape, dtype=self.device_pixels.dtype, pin_memory=True)
            return pinned.copy_(self.device_pixels.reshape(self.shape)).numpy().view(self.dtype)


def get_device_pixels(frame: FrameBuffer) -> Tensor:
    """Return the frame on the GPU. Only the first call for a host frame uploads it."""
    if frame.device_pixels is None:
        with _upload_lock:
            if frame.device_pixels is None:
                # torch has few uint16 kernels, so 16-bit pixels are transferred as int16.
                values = frame.pixels if frame.dtype == np.uint8 else frame.pixels.view(np.int16)
                frame.device_pixels = torch.atleast_3d(upload_array(values))
    return frame.device_pixels


def upload_array(values: np.ndarray) -> Tensor:
    """The copy is synchronous, so any stream may read the result."""
    pinned = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), pin_memory=True)
    np.copyto(pinned.numpy(), values)
    return pinned.to(DEVICE)


def to_float(tensor: Tensor) -> Tensor:
    return (tensor.int() & 0xFFFF if tensor.dtype == torch.int16 else tensor).float()


def to_integer(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Cast rounded pixel values. Through int32, so that int16 wraps around to hold a uint16."""
    values = tensor.int() if dtype == torch.int16 else tensor
    return values.to(dtype, memory_format=torch.contiguous_format)
