"""The torch modules. Images are RGB, NCHW, in [0, 1]; masks are 1 in the hole.

Each network's `forward` is one static graph with no data-dependent control flow, so that it
compiles into a single engine.
"""

from torch import nn

from .detector import Detector
from .inpainter import Inpainter
from .restorer import Restorer

ARCHITECTURES: dict[str, type[nn.Module]] = {
    "restorer": Restorer,
    "detector": Detector,
    "inpainter": Inpainter,
}
