"""The TensorRT backend: the CUDA backend, with networks and operators compiled to cached plans."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import torch_tensorrt  # imported first: its RTX build aliases `tensorrt` to TensorRT-RTX

# isort: split
import tensorrt
from torch import Tensor

from ..errors import EngineError
from ..utils.image_ops import Size
from .base import Backend
from .cuda_backend import CudaBackend, TorchEngine, get_device_identity
from .cuda_graph import CudaGraph, TensorFunction
from .cuda_operators import OperatorSpec
from .engine_cache import compute_engine_key, compute_key
from .tensorrt_builder import build_operator_plan, build_plan
from .validation import check_engine

TORCH_DTYPES = {tensorrt.float16: torch.float16, tensorrt.float32: torch.float32}
MAX_OPERATOR_ERROR = 0.05  # mean absolute, in 8-bit levels: the two may round differently
LOGGER = tensorrt.Logger(tensorrt.Logger.ERROR)


def describe_runtime() -> dict[str, Any]:
    """Return the hardware and the library versions that a plan is valid for."""
    versions = tensorrt.__version__, torch_tensorrt.__version__, torch.__version__
    return {"device": get_device_identity(), "versions": versions}


class PlanRunner:
    """Runs a serialized plan on the current CUDA stream. Each call reuses the output buffers."""

    def __init__(self, plan: bytes, input_names: Sequence[str], device: torch.device) -> None:
        self._input_names = input_names
        self._runtime = tensorrt.Runtime(LOGGER)  # must outlive the engine
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        self._context = None if engine is None else engine.create_execution_context()
        if self._context is None:
            raise RuntimeError("TensorRT cannot load the plan")
        names = {engine.get_tensor_name(index) for index in range(engine.num_io_tensors)}
        self._outputs = {
            name: torch.empty(
                tuple(engine.get_tensor_shape(name)),
                dtype=TORCH_DTYPES[engine.get_tensor_dtype(name)],
                device=device,
            )
            for name in sorted(names - set(input_names))  # output0, output1
        }

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        assert self._context is not None
        inputs = tuple(tensor.contiguous() for tensor in inputs)
        for name, tensor in (*zip(self._input_names, inputs, strict=True), *self._outputs.items()):
            self._context.set_tensor_address(name, tensor.data_ptr())
        if not self._context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RuntimeError("TensorRT cannot run the plan")
        return list(self._outputs.values())


class TensorRtBackend(CudaBackend):
    """An image-to-image restorer needs one plan per frame size, and runs in torch without one."""

    name = "tensorrt"

    def load_engines(self) -> Backend:
        sizes = self.frame_sizes if self.bundle.is_image_to_image else ()
        self._restorer_engines = {size: self._load_plan("restorer", size) for size in sizes}
        return super().load_engines()

    def _load_engine(self, network: str) -> TorchEngine:
        if network == "restorer" and self.bundle.is_image_to_image:
            return super()._load_engine(network)
        return self._load_plan(network, self.bundle.specs[network].size)

    def _get_restorer_engine(self, size: Size) -> TorchEngine:
        if size in self._restorer_engines:
            return self._restorer_engines[size]
        self.missing_frame_sizes = frozenset([size])
        return super()._get_restorer_engine(size)

    def _load_plan(self, network: str, size: Size) -> TorchEngine:
        key = compute_engine_key(
            network,
            self.bundle.specs[network],
            size,
            precision=str(self.dtype),
            **describe_runtime(),
        )

        def deserialize_engine(plan: bytes) -> TorchEngine:
            inputs = self._make_example_tensors(network, size, torch.contiguous_format)
            graph = CudaGraph(PlanRunner(plan, list(inputs), self.device), list(inputs.values()))
            return TorchEngine(graph, self.device, self.dtype)

        return self.cache.load_or_build(
            key,
            lambda: build_plan(self.bundle, network, size, self.full_precision),
            deserialize_engine,
            lambda engine: check_engine(self.bundle, network, engine, size),
        )

    def _compile_operator(
        self, spec: OperatorSpec, module: TensorFunction, examples: Sequence[Tensor]
    ) -> TensorFunction:
        input_names = list(inspect.signature(spec.create_module().forward).parameters)

        def validate_plan(runner: PlanRunner) -> None:
            pairs = zip(runner(*examples), module(*examples), strict=True)
            error = max((a - b).abs().mean().item() for a, b in pairs) * 255 / spec.arguments[-1]
            if not error <= MAX_OPERATOR_ERROR:
                raise EngineError(
                    f"its plan differs from torch by {error:.3g} levels; "
                    f"expected at most {MAX_OPERATOR_ERROR}"
                )

        return self.cache.load_or_build(
            compute_key(spec.name, [spec, describe_runtime()]),
            lambda: build_operator_plan(spec),
            lambda plan: PlanRunner(plan, input_names, self.device),
            validate_plan,
        )
