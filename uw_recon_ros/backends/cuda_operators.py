"""Running the operators on a GPU: eagerly at first, and compiled once a stream's shapes repeat."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..operators import OPERATORS
from ..utils.image_ops import Size
from .base import KeyframeStore
from .cuda_graph import CudaGraph, TensorFunction, use_thread_stream
from .cuda_transfer import (
    DEVICE,
    DeviceFrameBuffer,
    get_device_pixels,
    to_float,
    to_integer,
    upload_array,
)
from .frame_buffer import FrameBuffer

log = logging.getLogger(__name__)
EAGER_CALL_COUNT = 30  # so that still images of many sizes compile nothing
MAX_COMPILED_PIXELS = 4096 * 2304  # a graph keeps all its intermediate tensors allocated


class OperatorSpec(NamedTuple):
    """Identifies one static graph. It is JSON-serializable."""

    name: str
    arguments: tuple[Any, ...]  # of the module's constructor
    input_shapes: tuple[tuple[int, ...], ...]

    def create_module(self) -> nn.Module:
        return OPERATORS[self.name](*self.arguments).eval()


# Returns a faster equivalent of the eager module, which it may validate on the example inputs.
OperatorCompiler = Callable[[OperatorSpec, TensorFunction, Sequence[Tensor]], TensorFunction]


class OperatorEngine:
    """Runs one operator on integer images. `bound_inputs` are float, and are never copied."""

    def __init__(
        self,
        spec: OperatorSpec,
        output_dtypes: Sequence[torch.dtype],
        compile_operator: OperatorCompiler,
        build_in_background: bool,
        bound_inputs: Sequence[Tensor] = (),
    ) -> None:
        self._spec, self._output_dtypes, self._bound_inputs = spec, output_dtypes, bound_inputs
        self._compile_operator, self._build_in_background = compile_operator, build_in_background
        self._module = spec.create_module().to(DEVICE)
        self._graph: CudaGraph | None = None
        self._call_count, self._lock = 0, threading.Lock()

    def __call__(self, *inputs: Tensor) -> list[FrameBuffer]:
        with self._lock, torch.no_grad():
            self._call_count += 1
            height, width = inputs[0].shape[:2]
            if self._call_count == EAGER_CALL_COUNT + 1 and height * width <= MAX_COMPILED_PIXELS:
                self._start_build([x.clone() for x in inputs])
            if graph := self._graph:
                outputs: Sequence[Tensor] = [x.clone() for x in graph(*inputs)]
            else:
                outputs = self._run_with_casts(self._module, *inputs)
            torch.cuda.current_stream().synchronize()  # another thread's stream may read them
        return list(map(DeviceFrameBuffer, outputs))

    def _run_with_casts(self, function: TensorFunction, *inputs: Tensor) -> list[Tensor]:
        """The casts are outside the operator, because torch-tensorrt converts none to uint8."""
        outputs = function(*self._bound_inputs, *map(to_float, inputs))
        return list(map(to_integer, outputs, self._output_dtypes))

    def _start_build(self, inputs: list[Tensor]) -> None:
        torch.cuda.current_stream().synchronize()
        if self._build_in_background:
            threading.Thread(target=self._build, args=[inputs], name="engines", daemon=True).start()
        else:
            self._build(inputs)

    def _build(self, inputs: list[Tensor]) -> None:
        try:
            with use_thread_stream(), torch.no_grad():
                examples = [*(x.clone() for x in self._bound_inputs), *map(to_float, inputs)]
                function = self._compile_operator(self._spec, self._module, examples)
                self._graph = CudaGraph(partial(self._run_with_casts, function), inputs)
        except RuntimeError as error:  # includes EngineError
            log.warning("the %s operator stays uncompiled: %s", self._spec.name, error)


class CudaKeyframeStore(KeyframeStore):
    def __init__(
        self,
        like: FrameBuffer,
        grid_size: Size,
        slot_count: int,
        create_engine: Callable[..., OperatorEngine],
    ) -> None:
        self._arguments = like.size, grid_size, like.max_value
        self._create_engine = create_engine
        self._engine: OperatorEngine | None = None
        shape = slot_count, *like.shape[:2], 1 if like.is_gray else 3
        with use_thread_stream():
            self._images = torch.zeros(shape, device=DEVICE)
            torch.cuda.current_stream().synchronize()

    def write_keyframe(self, slot: int, frame: FrameBuffer) -> None:
        with use_thread_stream():
            self._images[slot].copy_(to_float(get_device_pixels(frame)))
            torch.cuda.current_stream().synchronize()

    def composite(
        self, frame: FrameBuffer, labels: np.ndarray, plan: np.ndarray
    ) -> tuple[FrameBuffer, FrameBuffer]:
        with use_thread_stream():
            inputs = get_device_pixels(frame), upload_array(labels[..., None]), upload_array(plan)
            if self._engine is None:
                keyframes = self._images.flatten(0, 1)
                shapes = tuple(tuple(x.shape) for x in (keyframes, *inputs))
                spec = OperatorSpec("composite", self._arguments, shapes)
                self._engine = self._create_engine(spec, (inputs[0].dtype, torch.uint8), keyframes)
            image, source = self._engine(*inputs)
        return image, source
