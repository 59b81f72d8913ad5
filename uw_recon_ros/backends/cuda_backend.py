"""The CUDA backend: fp16 torch networks replayed as CUDA graphs, with the frame kept on the GPU."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..networks.restorer import downsample_frame
from ..operators.layout import to_batch, to_pixels
from ..utils.image_ops import LUMA, Size
from .base import Backend, Correction, KeyframeStore, check_finite, get_padded_size
from .cuda_graph import CudaGraph, TensorFunction, use_thread_stream
from .cuda_operators import CudaKeyframeStore, OperatorEngine, OperatorSpec
from .cuda_transfer import (
    DEVICE,
    DeviceFrameBuffer,
    get_device_pixels,
    to_float,
    to_integer,
    upload_array,
)
from .frame_buffer import FrameBuffer
from .validation import check_engine, make_example_inputs

MAX_OPERATOR_ENGINES = 24  # a frame format needs five
DEVICE_TREE = Path("/proc/device-tree/compatible")


def get_device_identity() -> dict[str, Any]:
    """Return what an engine is tuned for. Every Orin module has the same name and capability."""
    properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    return {
        "name": properties.name,
        "capability": (properties.major, properties.minor),
        "multiprocessor_count": properties.multi_processor_count,
        "memory_gib": round(properties.total_memory / 2**30),
        # Orin NX and Orin Nano can agree in all of the above; this has the module's part number.
        "board": DEVICE_TREE.read_bytes().hex() if DEVICE_TREE.exists() else "",
    }


class TorchEngine:
    """Runs a network with fp32 inputs and outputs.

    The outputs are copied under a lock, because the next call overwrites a CUDA graph's buffers.
    """

    def __init__(self, network: TensorFunction, device: torch.device, dtype: torch.dtype) -> None:
        self._network, self._device, self._dtype = network, device, dtype
        self._lock = threading.Lock()

    def run_on_device(self, *inputs: Any) -> list[Tensor]:
        """Return the outputs without downloading them."""
        tensors = [torch.as_tensor(x).to(self._device, self._dtype).contiguous() for x in inputs]
        with self._lock, torch.no_grad():
            outputs = [x.to(torch.float32, copy=True) for x in self._network(*tensors)]
            torch.cuda.current_stream().synchronize()  # the next call may use another stream
        return outputs

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        return [x.cpu().numpy() for x in self.run_on_device(*inputs)]


class CudaBackend(Backend):
    name = "cuda"
    device = DEVICE
    engines: dict[str, TorchEngine]  # type: ignore[assignment]

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.full_precision else torch.float16

    def load_engines(self) -> Backend:
        self._get_operator_engine = lru_cache(MAX_OPERATOR_ENGINES)(self._create_operator_engine)
        return super().load_engines()

    def _load_engine(self, network: str) -> TorchEngine:
        size = self.bundle.specs[network].size
        module = self.bundle.load_network(network).to(self.device, self.dtype)
        forward: TensorFunction = module
        has_dynamic_shape = network == "restorer" and self.bundle.is_image_to_image
        module.to(memory_format=torch.channels_last)
        if not has_dynamic_shape:  # a CUDA graph is valid for one input shape only
            inputs = self._make_example_tensors(network, size, torch.channels_last)
            forward = CudaGraph(module, list(inputs.values()))
        engine = TorchEngine(forward, self.device, self.dtype)
        check_engine(self.bundle, network, engine)
        return engine

    def _make_example_tensors(
        self, network: str, size: Size, layout: torch.memory_format
    ) -> dict[str, Tensor]:
        examples = make_example_inputs(network, self.bundle.specs[network], size)
        return {
            name: self._to_device(x).to(self.dtype).contiguous(memory_format=layout)
            for name, x in examples.items()
        }

    def _use_cuda_stream(self) -> AbstractContextManager[None]:
        return use_thread_stream()

    def _to_device(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.device)

    def _make_thumbnail(self, frame: FrameBuffer, size: Size) -> Tensor:
        return to_rgb(downsample_frame(to_unit_batch(frame), size))

    def _get_restorer_engine(self, size: Size) -> TorchEngine:
        """Return the image-to-image restorer's engine for frames padded to `size`."""
        return self.engines["restorer"]

    def _compile_operator(
        self, spec: OperatorSpec, module: TensorFunction, examples: Sequence[Tensor]
    ) -> TensorFunction:
        return module

    def _create_operator_engine(
        self, spec: OperatorSpec, output_dtypes: Sequence[torch.dtype], *bound_inputs: Tensor
    ) -> OperatorEngine:
        return OperatorEngine(
            spec, output_dtypes, self._compile_operator, self.build_in_background, bound_inputs
        )

    def _run_operator(
        self, name: str, arguments: tuple[Any, ...], frame: FrameBuffer, *arrays: np.ndarray
    ) -> list[FrameBuffer]:
        """Run an operator whose outputs have the dtype of `frame`."""
        with use_thread_stream():
            inputs = get_device_pixels(frame), *map(upload_array, arrays)
            shapes = tuple(tuple(x.shape) for x in inputs)
            spec = OperatorSpec(name, (*arguments, frame.max_value), shapes)
            return self._get_operator_engine(spec, (inputs[0].dtype,) * 2)(*inputs)

    def downsample_frame(self, frame: FrameBuffer, size: Size) -> np.ndarray:
        return self._run_operator("downsample", (size,), frame)[0].pixels

    def preprocess_frame(self, frame: FrameBuffer, size: Size) -> tuple[FrameBuffer, np.ndarray]:
        gray, small = self._run_operator("preprocess", (size,), frame)
        return gray, small.pixels

    def apply_correction(self, frame: FrameBuffer, correction: Correction) -> FrameBuffer:
        correction = correction.to_gray() if frame.is_gray else correction
        arrays = np.asarray(correction.matrix, np.float32), correction.stack_fields()
        arguments = (correction.compress_highlights,)
        return self._run_operator("apply_correction", arguments, frame, *arrays)[0]

    def create_keyframe_store(
        self, like: FrameBuffer, grid_size: Size, slot_count: int
    ) -> KeyframeStore:
        return CudaKeyframeStore(like, grid_size, slot_count, self._create_operator_engine)

    def restore_pixels(self, frame: FrameBuffer) -> np.ndarray:
        width, height = frame.size
        padded_size = get_padded_size((width, height))
        with use_thread_stream():
            padding = 0, padded_size[0] - width, 0, padded_size[1] - height
            image = F.pad(to_rgb(to_unit_batch(frame)), padding, "replicate")
            (restored,) = self._get_restorer_engine(padded_size).run_on_device(image)
            check_finite(restored.sum().cpu().numpy(), "restorer")
            bgr = restored[..., :height, :width].flip(1)
            if frame.is_gray:
                bgr = (bgr * self._to_device(LUMA)[:, None, None]).sum(1, keepdim=True)
            pixels = to_pixels(bgr * frame.max_value, frame.max_value)
            return DeviceFrameBuffer(to_integer(pixels, frame.device_pixels.dtype)).pixels


def to_unit_batch(frame: FrameBuffer) -> Tensor:
    """Return the frame on the GPU as NCHW floats in [0, 1], grayscale or BGR."""
    return to_batch(to_float(get_device_pixels(frame)) / frame.max_value)


def to_rgb(image: Tensor) -> Tensor:
    """Convert a grayscale or BGR NCHW image to RGB."""
    return image.expand(-1, 3, -1, -1).flip(1)
