"""The on-disk cache of built engines. Each file is a SHA-256 digest followed by the engine."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from ..models import ModelSpec
from ..utils.filesystem import expand_user_path, write_atomic
from ..utils.image_ops import Size

T = TypeVar("T")
log = logging.getLogger(__name__)
DIGEST_SIZE = hashlib.sha256().digest_size


@cache
def hash_module_sources() -> str:
    """Return a hash of the networks and operators, so that a change invalidates the cache."""
    package = Path(__file__).parents[1]
    paths = sorted([*package.glob("networks/*.py"), *package.glob("operators/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def compute_key(name: str, metadata: Any) -> str:
    """Return the cache key of the engine that the JSON-serializable `metadata` describes."""
    text = json.dumps([metadata, hash_module_sources()], sort_keys=True)
    return f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:24]}"


def compute_engine_key(network: str, spec: ModelSpec, size: Size, **runtime: Any) -> str:
    """Return a network's key. `runtime` holds the precision, the device and library versions."""
    return compute_key(network, [spec.sha256, spec.graph_sha256, spec.settings, size, runtime])


class EngineCache:
    def __init__(self, directory: str | Path = "") -> None:
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        self.directory = expand_user_path(directory or cache_home / "uw_recon_ros", "engine_cache")
        self.write_error: str | None = None

    def load_or_build(
        self,
        key: str,
        build: Callable[[], bytes],
        load: Callable[[bytes], T],
        validate: Callable[[T], None],
    ) -> T:
        """Return the cached engine if it passes `validate`; else build, validate and store one."""
        path = self.directory / f"{key}.engine"
        try:
            content = path.read_bytes()
            if hashlib.sha256(content[DIGEST_SIZE:]).digest() != content[:DIGEST_SIZE]:
                raise ValueError("checksum mismatch")
            engine = load(content[DIGEST_SIZE:])
            validate(engine)
            return engine
        except (FileNotFoundError, NotADirectoryError):
            log.info("building the engine %s, once for this machine", key)
        except (OSError, ValueError, RuntimeError) as error:
            log.warning("rebuilding %s: %s", path, error)
        start_time, data = time.monotonic(), build()
        engine = load(data)
        validate(engine)
        log.info("built %s in %.0f s", key, time.monotonic() - start_time)
        try:
            write_atomic(path, hashlib.sha256(data).digest() + data)
        except OSError as error:
            self.write_error = error.strerror
            log.warning(
                "engine_cache %s cannot be written (%s): engines will be rebuilt at every start",
                self.directory,
                error.strerror,
            )
        return engine
