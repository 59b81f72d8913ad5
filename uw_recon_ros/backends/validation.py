"""Validates an engine before use, by comparing it with torch in fp32 on a reference image."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..errors import EngineError
from ..models import Bundle, ModelSpec
from ..utils.image_ops import Size, to_float32
from .base import Engine, to_nchw

MEAN_TOLERANCE = 0.01  # mean absolute error, for outputs with a range of about 1
REFERENCE_IMAGE = Path(__file__).with_name("reference.jpg")  # simulated, with fish and bubbles
Inputs = dict[str, np.ndarray]  # named and ordered as in the network's `forward`


def make_example_inputs(network: str, spec: ModelSpec, size: Size | None = None) -> Inputs:
    """Return the network's inputs for the reference image at `size`, by default `spec.size`."""
    width, height = size or spec.size
    image = cv2.imdecode(np.fromfile(REFERENCE_IMAGE, np.uint8), cv2.IMREAD_COLOR)
    inputs = {"image": to_nchw(to_float32(cv2.resize(image, (width, height))))}
    if network == "inpainter":
        hole = np.zeros((height, width), np.float32)
        cv2.ellipse(hole, (width // 2, height // 2), (width // 3, height // 6), 20, 0, 360, 1, -1)
        inputs["hole"] = hole[None, None]
    if spec.change_size:
        gray = inputs["image"][:, :1, ::2, ::2]
        inputs["change"] = 8 * (gray - np.roll(gray, 1, axis=3))  # simulates a 1-pixel shift
    return inputs


def wrap_module(module: Callable[..., Any]) -> Engine:
    """Return a function that calls the torch `module` with NumPy inputs and outputs."""
    import torch

    return lambda *inputs: [x.numpy() for x in module(*map(torch.from_numpy, inputs))]


def compute_reference_outputs(bundle: Bundle, network: str, inputs: Inputs) -> Sequence[np.ndarray]:
    return wrap_module(bundle.load_network(network))(*inputs.values())


def compute_output_error(
    network: str, actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]
) -> float:
    """Return the largest mean absolute error among the network's outputs."""
    if network == "detector":  # compare probabilities; this form of the sigmoid cannot overflow
        expected, actual = ([0.5 + 0.5 * np.tanh(x[0] / 2)] for x in (expected, actual))
    return float(np.max([np.abs(a - b).mean() for a, b in zip(expected, actual, strict=True)]))


def check_outputs(
    network: str, actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]
) -> None:
    error = compute_output_error(network, actual, expected)
    if not error <= MEAN_TOLERANCE:  # also true for NaN
        raise EngineError(
            f"the {network}'s engine differs from torch fp32 by {error:.3g}; "
            f"expected at most {MEAN_TOLERANCE}"
        )


def check_engine(bundle: Bundle, network: str, engine: Engine, size: Size | None = None) -> None:
    """Raise EngineError unless `engine` matches torch fp32 within `MEAN_TOLERANCE`."""
    inputs = make_example_inputs(network, bundle.specs[network], size)
    check_outputs(
        network, engine(*inputs.values()), compute_reference_outputs(bundle, network, inputs)
    )
