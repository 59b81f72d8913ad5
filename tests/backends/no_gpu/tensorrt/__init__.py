"""A `tensorrt` shim over TensorRT-RTX, the real compiler, which can build plans without a GPU.

It reports the TensorRT version that users have with each torch-tensorrt, so that torch-tensorrt
takes the same code path. Only torch's device queries and the loading of a plan are stubbed.
"""

from importlib import metadata
from types import SimpleNamespace

import tensorrt_rtx_bindings as rtx
import torch
from tensorrt_rtx_bindings import *  # noqa: F403
from tensorrt_rtx_bindings import tensorrt_rtx as tensorrt  # noqa: F401

__version__ = metadata.version("tensorrt")  # tools/fetch-tensorrt writes it
IAlgorithmSelector = IInt8Calibrator = object  # TensorRT-RTX lacks them; 2.8 annotates with them

GPU = SimpleNamespace(major=8, minor=6, name="none", total_memory=8 << 30)
torch._C._CudaDeviceProperties = object
torch.cuda.current_device = lambda: 0
torch.cuda.get_device_capability = lambda *_: (GPU.major, GPU.minor)
torch.cuda.get_device_name = lambda *_: GPU.name
torch.cuda.get_device_properties = lambda *_: GPU
torch.cuda.mem_get_info = lambda *_: (GPU.total_memory, GPU.total_memory)


def check_dtype(tensor, dtype):
    assert tensor.dtype == dtype


# torch-tensorrt before 2.13 sets each output's dtype, which is read-only in TensorRT-RTX.
rtx.ITensor.dtype = property(rtx.ITensor.dtype.fget, check_dtype)

compiled_networks = []


class Builder(rtx.Builder):
    def build_serialized_network(self, network, config):
        config.num_compute_capabilities = 1
        config.set_compute_capability(rtx.ComputeCapability.SM86, 0)
        compiled_networks.append(network)
        return super().build_serialized_network(network, config)

    def build_engine_with_config(self, network, config):
        plan = self.build_serialized_network(network, config)
        return plan and SimpleNamespace(
            serialize=lambda: plan, get_aliased_input_tensor=lambda name: None
        )
