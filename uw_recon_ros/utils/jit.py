"""Compiling per-pixel loops with Numba."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numba

log = logging.getLogger(__name__)
KERNEL_OPTIONS = {"fastmath": True, "nogil": True, "error_model": "numpy"}
# For the functions that kernels call. Inlining by LLVM compiles much faster than by Numba.
INLINE_OPTIONS = {"forceinline": True, "fastmath": True, "error_model": "numpy"}
Kernel = Callable[..., Any]


def compile_lazily(function: Kernel, signature: str) -> Callable[[], Kernel]:
    """Return a getter for the compiled kernel, which compiles `function` on its first call.

    In the Numba `signature`, `pixel` is a placeholder for uint8 and uint16. Numba caches the
    result next to the source file, or else in the user's cache directory.
    """
    return cache(lambda: compile_kernel(function, signature))


def compile_kernel(function: Kernel, signature: str) -> Kernel:
    signatures = sorted({signature.replace("pixel", dtype) for dtype in ("uint8", "uint16")})
    try:
        try:
            return numba.njit(signatures, cache=True, **KERNEL_OPTIONS)(function)
        except Exception:  # a corrupt cache file raises arbitrary exception types
            numba.njit(cache=True)(function).recompile()  # clears the cache
            return numba.njit(signatures, cache=True, **KERNEL_OPTIONS)(function)
    except (RuntimeError, OSError) as error:
        log.warning(
            "cannot cache %s, so it will be compiled at every start: %s", function.__name__, error
        )
        return numba.njit(signatures, **KERNEL_OPTIONS)(function)
