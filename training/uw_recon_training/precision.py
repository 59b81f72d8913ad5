"""Selection of the device and of the mixed-precision mode."""

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def resolve_mixed_precision(precision: str) -> str:
    """Return Accelerate's `mixed_precision` value for `Config.precision`.

    "auto" selects bf16 only with hardware support: emulated bf16 is far slower than fp32.
    """
    if precision != "auto":
        return "no" if precision == "fp32" else precision
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"


def autocast() -> torch.autocast:
    """Return a bf16 autocast context for use outside `Trainer`, if DEVICE supports bf16."""
    enabled = resolve_mixed_precision("auto") == "bf16"
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=enabled)
