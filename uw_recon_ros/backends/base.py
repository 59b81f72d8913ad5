"""The backend interface. Images cross it in OpenCV's layout: HWC, BGR or grayscale."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from ..errors import EngineError
from ..models import NETWORKS, Bundle
from ..utils.image_ops import LUMA, Size
from .engine_cache import EngineCache
from .frame_buffer import FrameBuffer

Engine = Callable[..., Sequence[np.ndarray]]  # runs one network
SIZE_MULTIPLE = 16  # the input of an image-to-image restorer is padded to a multiple of this


class NotFiniteError(EngineError):
    """A network's output contains NaN or infinity."""


class Correction(NamedTuple):
    """restored = (matrix @ pixel) * gain + offset, in BGR and [0, 1]. Gain and offset are HxWx3."""

    matrix: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    # HxWx3: the target blue - green and red - green, and the gain for small deviations from them.
    chroma: np.ndarray | None = None
    compress_highlights: bool = False

    @classmethod
    def from_network(cls, matrix: np.ndarray, field: np.ndarray) -> Correction:
        """Convert the restorer's batched RGB outputs."""
        gain, offset = (x[::-1].transpose(1, 2, 0).copy() for x in (field[0, :3], field[0, 3:]))
        return cls(matrix[0, ::-1, ::-1].copy(), gain, offset)

    def to_gray(self) -> Correction:
        """Return the equivalent single-channel correction, for a grayscale frame."""
        if len(self.matrix) == 1:
            return self
        gain, offset = self.gain @ (LUMA * self.matrix.sum(1)), self.offset @ LUMA
        matrix = np.ones((1, 1), np.float32)
        return Correction(
            matrix, gain[..., None], offset[..., None], None, self.compress_highlights
        )

    def stack_fields(self) -> np.ndarray:
        """Return a new float32 HWC array of the gain, the offset and, if present, the chroma."""
        fields = [x for x in (self.gain, self.offset, self.chroma) if x is not None]
        return np.ascontiguousarray(np.dstack(fields), np.float32)


class KeyframeStore(ABC):
    """Full-resolution images in numbered slots, in the memory of the backend that created it."""

    @abstractmethod
    def write_keyframe(self, slot: int, frame: FrameBuffer) -> None: ...

    @abstractmethod
    def composite(
        self, frame: FrameBuffer, labels: np.ndarray, plan: np.ndarray
    ) -> tuple[FrameBuffer, FrameBuffer]:
        """Run `operators.Composite`: return the image and its source map. May modify `labels`."""


class Backend(ABC):
    """Engines are built only in `load_engines`. After that, every method is thread-safe.

    The code around each network is implemented here, for both NumPy and torch arrays. The
    operators' outputs stay in the backend's memory until their `pixels` are read.
    """

    name: str
    build_in_background = False  # whether to compile operators on a thread, not in a call

    def __init__(
        self,
        bundle: Bundle,
        cache: EngineCache,
        full_precision: bool = False,
        frame_sizes: frozenset[Size] = frozenset(),
    ) -> None:
        self.bundle, self.cache, self.full_precision = bundle, cache, full_precision
        self.frame_sizes = frame_sizes  # padded sizes to build an image-to-image restorer for
        self.missing_frame_sizes: frozenset[Size] = frozenset()  # received, but without an engine
        self.engines: dict[str, Engine] = {}

    def load_engines(self) -> Backend:
        """Load or build an engine for each network, and return self."""
        self.engines = {network: self._load_engine(network) for network in NETWORKS}
        return self

    def to_full_precision(self) -> Backend:
        """Return a copy of this backend with fp32 engines."""
        backend = copy.copy(self)
        backend.full_precision = True
        return backend.load_engines()

    def estimate_correction(self, frame: FrameBuffer, ignore_mask: np.ndarray | None) -> Correction:
        """Run the restorer. `ignore_mask`, at its input size, marks the pixels to exclude."""
        with self._use_cuda_stream():
            thumbnail = self._make_thumbnail(frame, self.bundle.specs["restorer"].size)
            if ignore_mask is not None:
                valid = self._to_device(np.float32(ignore_mask == 0))
                total = (thumbnail * valid).sum(axis=(2, 3), keepdims=True)
                mean = total / max(1, int((ignore_mask == 0).sum()))
                thumbnail = valid * thumbnail + (1 - valid) * mean
            return Correction.from_network(*self._run_network("restorer", thumbnail))

    def run_detector(self, frame: FrameBuffer, change: np.ndarray | None = None) -> np.ndarray:
        """Return the detector's logits, as classes x height x width.

        `change` is the frame difference at `ModelSpec.change_size`; None means no motion.
        """
        spec = self.bundle.specs["detector"]
        with self._use_cuda_stream():
            inputs = [self._make_thumbnail(frame, spec.size)]
            if spec.change_size:
                zeros = np.zeros(spec.change_size[::-1], np.float32)
                inputs.append((zeros if change is None else change)[None, None])
            return self._run_network("detector", *inputs)[0][0]

    def run_inpainter(self, crop: np.ndarray, hole: np.ndarray) -> np.ndarray:
        """Return `crop`, float BGR at the inpainter's size, filled where the float `hole` is 1."""
        with self._use_cuda_stream():
            return to_hwc(self._run_network("inpainter", to_nchw(crop), hole[None, None])[0])

    @abstractmethod
    def downsample_frame(self, frame: FrameBuffer, size: Size) -> np.ndarray:
        """Run `operators.Downsample`."""

    @abstractmethod
    def preprocess_frame(self, frame: FrameBuffer, size: Size) -> tuple[FrameBuffer, np.ndarray]:
        """Run `operators.Preprocess`: return the frame in grayscale, and the same at `size`."""

    @abstractmethod
    def apply_correction(self, frame: FrameBuffer, correction: Correction) -> FrameBuffer:
        """Run `operators.ApplyCorrection`. The result has the input's shape and dtype."""

    @abstractmethod
    def create_keyframe_store(
        self, like: FrameBuffer, grid_size: Size, slot_count: int
    ) -> KeyframeStore:
        """Return a store for frames in the format of `like`, and for plans of `grid_size`."""

    @abstractmethod
    def restore_pixels(self, frame: FrameBuffer) -> np.ndarray:
        """Return the output of an image-to-image restorer, with the input's shape and dtype."""

    @abstractmethod
    def _load_engine(self, network: str) -> Engine: ...

    @abstractmethod
    def _make_thumbnail(self, frame: FrameBuffer, size: Size) -> Any:
        """Return the frame at `size` as a network input: float RGB, NCHW."""

    def _to_device(self, values: Any) -> Any:
        """Return `values` as an array on the same device as the thumbnails."""
        return values

    def _use_cuda_stream(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def _run_network(self, network: str, *inputs: Any) -> list[np.ndarray]:
        return [check_finite(output, network) for output in self.engines[network](*inputs)]


def get_padded_size(size: Size) -> Size:
    return size[0] + -size[0] % SIZE_MULTIPLE, size[1] + -size[1] % SIZE_MULTIPLE


def check_finite(values: np.ndarray, network: str) -> np.ndarray:
    """Return `values`, or raise NotFiniteError."""
    if not np.isfinite(values).all():
        raise NotFiniteError(f"the {network}'s output contains NaN or infinity")
    return values


def to_nchw(bgr: np.ndarray) -> np.ndarray:
    """Convert an HWC BGR image to an NCHW RGB batch of one."""
    return np.ascontiguousarray(bgr.transpose(2, 0, 1)[None, ::-1])


def to_hwc(rgb: np.ndarray) -> np.ndarray:
    """Convert an NCHW RGB batch of one to an HWC BGR image."""
    return np.ascontiguousarray(rgb[0, ::-1].transpose(1, 2, 0))
