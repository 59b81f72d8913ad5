"""Common code of the soak tests: frame sizes, setting values, fault injection and the checks."""

import random
import threading

import numpy as np

from common import print_table
from uw_recon_ros.backends.openvino_backend import OpenVinoEngine

SIZES = ((128, 72), (161, 121), (128, 96), (320, 180))
SIZE_WEIGHTS = (30, 2, 3, 1)
INITIAL_SIZE = max(SIZES)  # it is rare, and a late allocation of its buffers would look like a leak
CLIP_FRAME_COUNT = 120
SETTING_VALUES = {
    "occluders": ["fish", "fish,bubbles,snow", "fish,bubbles,snow,fouling"],
    "max_occlusion": [0.5, 1.0, 7.0],  # the last value is invalid
    "strength": [0.0, 0.5, 1.0, 1.0, 2.0],
    "max_memory_age": [0.0, 1.0, 1.0, 3.0],
}
FAULT_PROBABILITY = 0.0005  # per network call


def install_fault_injection():
    """Patch the CPU engines to output NaN or raise at random. Return a function that enables it.

    Faults are disabled at first, so that the engines pass their validation.
    """
    original_call, rng, enabled = OpenVinoEngine.__call__, random.Random(1), threading.Event()

    def call_with_faults(engine, *inputs):
        outputs = original_call(engine, *inputs)
        if not enabled.is_set() or rng.random() > FAULT_PROBABILITY:
            return outputs
        if rng.random() < 0.5:
            raise RuntimeError("fault injected by the soak test")
        return tuple(np.full_like(output, np.nan) for output in outputs)

    OpenVinoEngine.__call__ = call_with_faults
    return enabled.set


def get_private_memory(process):
    """Return RSS minus shared pages, which the kernel can reclaim and which could hide a leak."""
    memory = process.memory_info()
    return memory.rss - memory.shared


def check_soak_results(samples, checks):
    """Print the results of `checks` and of the memory check, and return the exit status.

    `samples` holds each frame's latency in seconds and the memory use after it in bytes.
    """
    fifths = np.array_split(np.array(samples), 5)
    latencies_ms = [1000 * np.nanmedian(part[:, 0]) for part in fifths]
    memory_mb = [np.median(part[:, 1]) / 1e6 for part in fifths]
    print_table(
        {"Fifth": i + 1, "Median time, ms": latencies_ms[i], "Memory, MB": f"{memory_mb[i]:.1f}"}
        for i in range(5)
    )
    is_memory_stable = memory_mb[-1] < 1.02 * memory_mb[1]
    return print_checks(checks | {"memory grew under 2% after the first fifth": is_memory_stable})


def print_checks(checks):
    """Print whether each check has passed, and return the exit status."""
    for name, passed in checks.items():
        print("ok  " if passed else "FAIL", name)
    return 0 if all(checks.values()) else 1
