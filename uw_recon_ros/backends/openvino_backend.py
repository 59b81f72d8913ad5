"""The CPU backend: OpenVINO for the networks and Numba kernels for the operators. No torch."""

import io
import threading
from typing import Any

import cv2
import numpy as np

from ..utils.image_ops import (
    Size,
    downsample_image,
    from_float32,
    get_size,
    to_bgr,
    to_float32,
    to_gray,
)
from .base import Backend, Correction, Engine, KeyframeStore, get_padded_size, to_hwc, to_nchw
from .cpu_composite import CpuKeyframeStore, get_composite_kernel
from .cpu_kernels import apply_correction, get_correction_kernel
from .engine_cache import compute_engine_key
from .frame_buffer import FrameBuffer
from .openvino_graph import load_expected_outputs, load_model, ov
from .validation import check_outputs, make_example_inputs


class OpenVinoEngine:
    def __init__(self, model: Any) -> None:
        self._request, self._lock = model.create_infer_request(), threading.Lock()

    def __call__(self, *inputs: Any) -> tuple[np.ndarray, ...]:
        with self._lock:
            return self._request.infer(list(inputs)).to_tuple()


class CpuBackend(Backend):
    name = "cpu"

    def load_engines(self) -> Backend:
        get_correction_kernel()  # compile both before the first frame
        get_composite_kernel()
        return super().load_engines()

    def _load_engine(self, network: str) -> Engine:
        core, spec = ov.Core(), self.bundle.specs[network]
        capabilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        # bf16 would quantize the restorer's output enough to cause banding or flicker.
        use_bf16 = "BF16" in capabilities and not self.full_precision and network != "restorer"
        # This restorer is too small to gain from threads, and must not wait for the shared pool.
        is_single_threaded = network == "restorer" and not self.bundle.is_image_to_image
        options = {
            "INFERENCE_PRECISION_HINT": "bf16" if use_bf16 else "f32",
            "INFERENCE_NUM_THREADS": 1 if is_single_threaded else min(cv2.getNumThreads(), 4),
            "ENABLE_CPU_PINNING": False,
        }
        device = core.get_property("CPU", "FULL_DEVICE_NAME"), capabilities
        key = compute_engine_key(
            network, spec, spec.size, device=device, openvino=ov.get_version(), **options
        )

        def build_engine() -> bytes:
            compiled = core.compile_model(load_model(self.bundle, network), "CPU", options)
            return compiled.export_model().getvalue()

        def deserialize_engine(data: bytes) -> Engine:
            return OpenVinoEngine(core.import_model(io.BytesIO(data), "CPU", options))

        def validate_engine(engine: Engine) -> None:
            outputs = engine(*make_example_inputs(network, spec).values())
            check_outputs(network, outputs, load_expected_outputs(self.bundle, network))

        return self.cache.load_or_build(key, build_engine, deserialize_engine, validate_engine)

    def _make_thumbnail(self, frame: FrameBuffer, size: Size) -> np.ndarray:
        return to_nchw(to_float32(to_bgr(downsample_image(frame.pixels, size))))

    def downsample_frame(self, frame: FrameBuffer, size: Size) -> np.ndarray:
        return downsample_image(frame.pixels, size)

    def preprocess_frame(self, frame: FrameBuffer, size: Size) -> tuple[FrameBuffer, np.ndarray]:
        small = gray = to_gray(frame.pixels)
        # Halving is several times faster than any other resize, and it preserves small particles.
        while small.shape[1] >= 2 * size[0] and len(small) >= 2 * size[1]:
            small = cv2.resize(small, (small.shape[1] // 2, len(small) // 2))
        return FrameBuffer(gray), cv2.resize(small, size)

    def apply_correction(self, frame: FrameBuffer, correction: Correction) -> FrameBuffer:
        return FrameBuffer(apply_correction(frame.pixels, correction))

    def create_keyframe_store(
        self, like: FrameBuffer, grid_size: Size, slot_count: int
    ) -> KeyframeStore:
        return CpuKeyframeStore(like, grid_size, slot_count)

    def restore_pixels(self, frame: FrameBuffer) -> np.ndarray:
        width, height = get_size(frame.pixels)
        padded_width, padded_height = get_padded_size((width, height))
        image = cv2.copyMakeBorder(
            frame.pixels, 0, padded_height - height, 0, padded_width - width, cv2.BORDER_REPLICATE
        )
        (restored,) = self._run_network("restorer", to_nchw(to_float32(to_bgr(image))))
        return from_float32(to_hwc(restored[..., :height, :width]), frame.pixels)
