"""The inpainting stage: fills holes from keyframes where possible, and else by synthesis."""

from .kernels import prepare_kernels
from .stage import InpaintingConfig, InpaintingOutput, InpaintingStage

__all__ = ["InpaintingConfig", "InpaintingOutput", "InpaintingStage", "prepare_kernels"]
