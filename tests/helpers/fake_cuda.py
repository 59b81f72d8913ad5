"""Fake CUDA tensors, which run the GPU backends' own code without a GPU.

torch's FakeTensor has no values, and the pipeline branches on values. These tensors are computed
on the CPU. Their storage is tagged as device memory, and a GPU's rules are enforced on the tag.
"""

import threading
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
SCALAR_READS = {"item", "tolist", "__bool__", "__float__", "__int__", "nonzero"}
_device_storages = weakref.WeakSet()
_capture = threading.local()


def is_on_device(tensor):
    return tensor.untyped_storage() in _device_storages


def list_tensors(values):
    return [x for x in tree_leaves(values) if isinstance(x, Tensor)]


class FakeGraph:
    """Replays the captured calls on the same memory, without running the Python between them."""

    def __init__(self, counts):
        self.calls, self._counts = [], counts

    def replay(self):
        self._counts["graph_replays"] += 1
        with torch._C.DisableTorchFunction():
            for function, args, kwargs, outputs in self.calls:
                for output, value in zip(
                    outputs, list_tensors(function(*args, **kwargs)), strict=True
                ):
                    if output.untyped_storage() is not value.untyped_storage():
                        output.copy_(value)


@contextmanager
def capture_graph(graph, **_):
    _capture.graph = graph
    try:
        yield
    finally:
        _capture.graph = None


class FakeCuda(TorchFunctionMode):
    """Active in the entering thread and in threads that start meanwhile.

    `counts` has the number of uploads, downloads and synchronizations, and the bytes transferred.
    """

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __enter__(self):
        mode, run_thread = self, threading.Thread.run

        class FakeStream:
            def __init__(self, **_):
                pass

            def wait_stream(self, _):
                pass

            def synchronize(self):
                mode.count_host_access("synchronizations")

        def run_in_mode(thread):
            TorchFunctionMode.__enter__(mode)
            run_thread(thread)

        self._patches = ExitStack()
        self._patches.enter_context(mock.patch.object(threading.Thread, "run", run_in_mode))
        self._patches.enter_context(
            mock.patch.multiple(
                torch.cuda,
                _lazy_init=lambda: None,
                Stream=FakeStream,
                current_stream=FakeStream,
                stream=nullcontext,
                CUDAGraph=lambda: FakeGraph(self.counts),
                graph=capture_graph,
            )
        )
        return super().__enter__()

    def __exit__(self, *exception):
        self._patches.close()
        return super().__exit__(*exception)

    def count_host_access(self, name):
        if getattr(_capture, "graph", None):
            raise RuntimeError(f"{name} are not permitted during graph capture")
        self.counts[name] += 1

    def count_transfer(self, tensor, to_device, non_blocking):
        name = "uploads" if to_device else "downloads"
        self.count_host_access(name)
        self.counts[f"{name[:-1]}_bytes"] += tensor.nbytes
        self.counts["synchronizations"] += not non_blocking

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        inputs = list_tensors((args, kwargs))
        on_device = any(map(is_on_device, inputs))
        if name == "__get__" and function.__self__.__name__ == "device":
            return CUDA if on_device else function(*args)
        if name in ("__get__", "__set__", "_parse_to", "_has_compatible_shallow_copy_type"):
            return function(*args, **kwargs)
        if on_device and name in ("numpy", "__array__"):
            raise TypeError("cannot convert a cuda tensor to NumPy")
        if on_device and name in SCALAR_READS:
            self.count_host_access("synchronizations")
        if name in ("to", "cpu", "cuda"):
            return self.move_tensor(name, *args, **kwargs)

        kwargs.pop("pin_memory", None)
        if name == "copy_" and is_on_device(args[0]) != is_on_device(args[1]):
            self.count_transfer(args[0], is_on_device(args[0]), kwargs.get("non_blocking", False))
            return function(*args, **kwargs)
        if on_device and any(x.dim() and not is_on_device(x) for x in inputs):
            raise RuntimeError(f"{name} got tensors on both cuda and cpu")
        if kwargs.get("device") is not None:
            on_device = torch.device(kwargs["device"]).type == "cuda"
            if on_device and name in ("tensor", "as_tensor"):
                host_tensor = function(*args, **kwargs | {"device": CPU})
                return self.move_tensor("cuda", args[0] if inputs else host_tensor)
            kwargs["device"] = CPU if on_device else kwargs["device"]
        return self.call_function(function, args, kwargs, on_device)

    def move_tensor(self, method, tensor, *args, copy=False, **kwargs):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        target = {"cpu": CPU, "cuda": CUDA}.get(method, device)
        to_device = is_on_device(tensor) if target is None else target.type == "cuda"
        if to_device != is_on_device(tensor):
            self.count_transfer(tensor, to_device, non_blocking)
            copy = True
        options = {"dtype": dtype, "copy": copy, "memory_format": layout or torch.preserve_format}
        return self.call_function(Tensor.to, (tensor,), options, to_device)

    def call_function(self, function, args, kwargs, on_device):
        result = function(*args, **kwargs)
        if on_device:
            outputs = list_tensors(result)
            _device_storages.update(x.untyped_storage() for x in outputs)
            if graph := getattr(_capture, "graph", None):
                graph.calls.append((function, args, kwargs, outputs))
        return result
