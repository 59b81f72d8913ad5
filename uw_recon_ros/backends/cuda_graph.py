"""CUDA graphs, and the stream of each thread."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

TensorFunction = Callable[..., Sequence[Tensor]]
_thread_state = threading.local()
_capture_lock = threading.Lock()  # torch captures one graph at a time


@contextmanager
def use_thread_stream() -> Iterator[None]:
    """Use one CUDA stream per thread, so that a frame never queues behind a background task."""
    if not hasattr(_thread_state, "stream"):
        _thread_state.stream = torch.cuda.Stream()
    with torch.cuda.stream(_thread_state.stream):
        yield


class CudaGraph:
    """Captures a function's kernels once, so that each call costs a single launch.

    Each call overwrites the outputs of the previous one.
    """

    def __init__(self, function: TensorFunction, inputs: Sequence[Tensor]) -> None:
        self._function, self._inputs = function, inputs  # the graph points into their memory
        stream = torch.cuda.Stream(priority=-1)  # from a different pool than the threads' streams
        stream.wait_stream(torch.cuda.current_stream())
        autotuning = torch.backends.cudnn.flags(enabled=True, benchmark=True)
        with _capture_lock, torch.cuda.stream(stream), autotuning:
            for _ in range(3):  # warm-up, so that cuDNN selects its kernels before the capture
                function(*inputs)
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._outputs = function(*inputs)
        stream.synchronize()

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        for static_input, value in zip(self._inputs, inputs, strict=True):
            static_input.copy_(value)
        self._graph.replay()
        return self._outputs
