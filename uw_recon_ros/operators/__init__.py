"""Operators: the work that touches every pixel of a frame, as static torch modules.

These modules define the results. The GPU backends run them, and the CPU's kernels are tested
against them. Images are float32 HWC tensors in the pixel range of their dtype, BGR or grayscale.
"""

from torch import nn

from .composite import Composite
from .correction import ApplyCorrection
from .preprocess import Downsample, Preprocess

OPERATORS: dict[str, type[nn.Module]] = {
    "downsample": Downsample,
    "preprocess": Preprocess,
    "apply_correction": ApplyCorrection,
    "composite": Composite,
}
