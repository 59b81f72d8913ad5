"""Maps a backend's name to its class, after checking that this machine can run it."""

import ctypes

from ..errors import EngineError
from .base import Backend


def get_driver_cuda_version() -> tuple[int, int]:
    """Return the newest CUDA version that the NVIDIA driver supports, without importing torch."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise EngineError("there is no NVIDIA driver") from None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def check_gpu() -> None:
    """Raise EngineError, with the reason, unless torch can use a GPU."""
    major, minor = get_driver_cuda_version()
    try:
        import torch
    except (ImportError, OSError) as error:
        raise EngineError(f"cannot import torch ({error}): install the `gpu` extra") from error
    required_version = torch.version.cuda
    if required_version is None:
        raise EngineError(f"torch {torch.__version__} was built without CUDA")
    if torch.cuda.is_available():
        return
    if major < int(required_version.partition(".")[0]):  # minor versions are compatible
        raise EngineError(
            f"the NVIDIA driver is too old: it runs CUDA {major}.{minor}, and torch "
            f"{torch.__version__} needs {required_version}. "
            f"Update the driver, or install torch for CUDA {major}"
        )
    raise EngineError(f"torch {torch.__version__} finds no usable GPU")


def get_backend_class(name: str) -> type[Backend]:
    """Return the class. Raises EngineError, with the reason, if this machine cannot run it."""
    if name == "cpu":
        from .openvino_backend import CpuBackend

        return CpuBackend
    check_gpu()
    if name == "cuda":
        from .cuda_backend import CudaBackend

        return CudaBackend
    try:
        from .tensorrt_backend import TensorRtBackend
    except Exception as error:  # torch-tensorrt raises a bare Exception if TensorRT is missing
        raise EngineError(f"cannot import torch-tensorrt: {error}") from error
    return TensorRtBackend
