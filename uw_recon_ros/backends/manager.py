"""Selects the active backend, counts its faults, and replaces it when it keeps failing."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..errors import EngineError, InputError
from ..models import DEFAULT_BUNDLE, Bundle
from ..settings import Settings
from ..utils.image_ops import Size
from .base import Backend, NotFiniteError, get_padded_size
from .engine_cache import EngineCache
from .registry import get_backend_class

T = TypeVar("T")
log = logging.getLogger(__name__)
BACKEND_PRIORITY = ("tensorrt", "cuda", "cpu")
FAULT_LIMIT = 3  # with `build_in_background`, this many faults of one type replace the backend
FAULT_WINDOW = 10.0  # seconds within which they must occur
MAX_FRAME_SIZE_COUNT = 4  # frame sizes for which an image-to-image restorer gets an engine
BUILD_THREAD_NAME = "engine-builder"


class FaultCounter:
    """Counts faults in a sliding window of `FAULT_WINDOW` seconds."""

    def __init__(self, limit: int) -> None:
        self._timestamps: deque[float] = deque(maxlen=limit)

    def record_fault(self, now: float) -> bool:
        """Return whether the count has reached the limit."""
        self._timestamps.append(now)
        is_full = len(self._timestamps) == self._timestamps.maxlen
        return is_full and now - self._timestamps[0] <= FAULT_WINDOW


class BackendManager:
    """Runs the networks of one bundle for any number of pipelines and threads.

    With `build_in_background`, for a live camera, `run` never blocks on a build: `cuda` is active
    until TensorRT is ready, and jobs that fail on the GPU fall back to the CPU. Without it, the
    first fault replaces the backend and the job is retried, so that a recording loses no frame.
    """

    backend: Backend

    def __init__(
        self, settings: Settings, build_in_background: bool = False, frame_size: Size | None = None
    ) -> None:
        self.bundle = Bundle(settings.models or DEFAULT_BUNDLE)
        self.cache = EngineCache(settings.engine_cache)
        self.unavailable_backends: dict[str, str] = {}  # name: the reason why `auto` skips it
        self._candidates = BACKEND_PRIORITY if settings.backend == "auto" else (settings.backend,)
        self._build_in_background = build_in_background
        self._full_precision = False
        self._frame_sizes = frozenset([get_padded_size(frame_size)] if frame_size else [])
        self._fallback_backend: Backend | None = None
        self._failed_backend: Backend | None = None  # stays active only until it is replaced
        self._pending_name = ""  # of the backend that is being prepared in the background
        # Incremented by each replacement. A backend built for an older generation is discarded.
        self._generation = 0
        self._lock = threading.RLock()

        if not build_in_background or len(self._candidates) == 1:
            self._activate_first_available(self._candidates, self._generation)
        else:
            self._activate_first_available(self._candidates[1:], self._generation)
            if self.backend.name == "cuda":
                self._load_fallback_backend()
                self._replace_backend()

    def __str__(self) -> str:
        notes = [
            f"no {name}: {reason}" for name, reason in self.unavailable_backends.copy().items()
        ]
        if pending_name := self._pending_name:
            notes.append(f"preparing {pending_name}")
        return f"{self.backend.name} ({'; '.join(notes)})" if notes else self.backend.name

    def run(self, job: Callable[[Backend], T]) -> T:
        """Return `job(backend)`. After a fault, `job` may be called again with another backend.

        Raises NotFiniteError if a network outputs NaN or infinity and the job is not retried.
        """
        while True:
            backend = self.backend
            try:
                result = job(backend)
            except NotFiniteError:
                self._handle_overflow(backend)
                if self._build_in_background or self.backend is backend:
                    raise
            except RuntimeError as error:  # CUDA errors, including out of memory
                if backend.name == self._candidates[-1]:
                    raise
                self._handle_runtime_error(backend, get_first_line(error))
                if self._fallback_backend is not None:
                    return job(self._fallback_backend)
                if self.backend is backend:
                    raise
            else:
                if not backend.missing_frame_sizes <= self._frame_sizes:
                    self._add_frame_sizes(backend)
                return result

    def _handle_overflow(self, backend: Backend) -> None:
        with self._lock:
            if backend is not self.backend or backend.full_precision or self._full_precision:
                return
            if self._overflow_counter.record_fault(time.monotonic()):
                log.warning("network outputs overflow on %s: switching to fp32", backend.name)
                self._full_precision = True
                self._replace_backend()

    def _handle_runtime_error(self, backend: Backend, cause: str) -> None:
        log.warning("%s failed: %s", backend.name, cause)
        with self._lock:
            if backend is not self.backend or backend is self._failed_backend:
                return
            if self._error_counter.record_fault(time.monotonic()):
                # A faster backend that is still being built would fail on this GPU too.
                for name in self._candidates[: self._candidates.index(backend.name) + 1]:
                    self.unavailable_backends.setdefault(name, cause)
                if self._fallback_backend is None:
                    self._failed_backend = backend
                else:
                    self._activate_backend(self._fallback_backend)
                self._replace_backend()

    def _add_frame_sizes(self, backend: Backend) -> None:
        with self._lock:
            sizes = self._frame_sizes | backend.missing_frame_sizes
            can_add = len(self._frame_sizes) < len(sizes) <= MAX_FRAME_SIZE_COUNT
            if backend is self.backend and can_add:
                self._frame_sizes = sizes
                self._replace_backend()

    def _replace_backend(self) -> None:
        """Prepare and activate the available backend with the highest priority."""
        self._generation += 1
        names = [name for name in self._candidates if name not in self.unavailable_backends]
        if not self._build_in_background:
            self._activate_first_available(names, self._generation)
            return
        self._pending_name = names[0]
        threading.Thread(
            target=self._prepare_replacement,
            args=(names, self._generation),
            name=BUILD_THREAD_NAME,
            daemon=True,
        ).start()

    def _prepare_replacement(self, names: list[str], generation: int) -> None:
        try:
            needs_fp32 = self._full_precision and not self.backend.full_precision
            if needs_fp32 and len(names) > 1 and names[0] == "tensorrt":
                # `cuda` is ready in seconds, whereas TensorRT takes minutes.
                self._activate_first_available(names[1:], generation)
            if "cuda" in self.unavailable_backends:
                names = names[-1:]
            self._activate_first_available(names, generation)
        except (EngineError, InputError) as error:
            log.warning("continuing with %s: %s", self.backend.name, error)
        finally:
            with self._lock:
                if generation == self._generation:
                    self._pending_name = ""

    def _activate_first_available(self, names: Sequence[str], generation: int) -> None:
        """Activate the first backend in `names` that loads. Raises EngineError if none does."""
        for name in names:
            if generation != self._generation:
                return
            try:
                backend = self._load_backend(name)
            except EngineError as error:
                if name == names[-1]:
                    raise
                with self._lock:
                    if generation == self._generation:
                        self.unavailable_backends[name] = get_first_line(error.__cause__ or error)
            else:
                with self._lock:
                    if generation == self._generation:
                        self._activate_backend(backend)
                return

    def _activate_backend(self, backend: Backend) -> None:
        if backend is not getattr(self, "backend", None):
            limit = FAULT_LIMIT if self._build_in_background else 1
            self._overflow_counter, self._error_counter = FaultCounter(limit), FaultCounter(limit)
        self.backend, self._failed_backend = backend, None
        if self._pending_name == backend.name:
            self._pending_name = ""
        log.info("back end: %s", self)

    def _load_fallback_backend(self) -> None:
        try:
            self._fallback_backend = self._load_backend("cpu")
        except EngineError as error:
            log.warning("no CPU fallback for GPU errors: %s", error)

    def _load_backend(self, name: str) -> Backend:
        """Return a prepared backend, reusing the active or the fallback one if it is compatible."""
        for loaded in (getattr(self, "backend", None), self._fallback_backend):
            if loaded is not None and loaded.name == name and self._is_compatible(loaded):
                return loaded
        try:
            backend = get_backend_class(name)(
                self.bundle, self.cache, self._full_precision, self._frame_sizes
            )
            backend.build_in_background = self._build_in_background
            try:
                return backend.load_engines()
            except EngineError as error:
                if backend.full_precision:
                    raise
                log.warning("%s: retrying in fp32", error)
                return backend.to_full_precision()
        except InputError:
            raise
        except Exception as error:  # the compilers raise arbitrary exception types
            raise EngineError(f"the {name} backend cannot run: {error}") from error

    def _is_compatible(self, backend: Backend) -> bool:
        """Return whether `backend` has the required precision and frame sizes."""
        has_precision = backend.full_precision or not self._full_precision
        return has_precision and not (backend.missing_frame_sizes & self._frame_sizes)


def get_first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]
