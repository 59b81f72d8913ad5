"""Muon (Jordan et al., 2024): momentum SGD that orthogonalizes each weight matrix's update.

`torch.optim.Muon` rejects convolution weights and computes in bf16, which many CPUs only emulate.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
# Below this norm the update scales with the gradient. Otherwise, the weights of an unused branch
# would grow until they overflow fp16.
MIN_NORM = 1e-6
ADAM_RMS = 0.2  # of a typical AdamW update, so that both optimizers can use one learning rate


def is_muon_parameter(parameter: Tensor) -> bool:
    """Return False for biases, depthwise filters, and the narrow first and last layers."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= 16


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return a matrix with the same singular vectors and all singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    matrix = matrix / matrix.norm().clamp_min(MIN_NORM)
    # Newton-Schulz iterations on the smaller Gram matrix. `eigh` fails if there are dead units.
    gram = matrix @ matrix.T
    whitening = identity = torch.eye(len(gram), device=gram.device)
    for _ in range(5):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        whitening, gram = factor @ whitening, factor @ gram @ factor
    return whitening @ matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (p for p in group["params"] if p.grad is not None):
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                nesterov_update = weight.grad.lerp(momentum, MOMENTUM)
                update = orthogonalize_matrix(nesterov_update.flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                scale = group["lr"] * ADAM_RMS * max(update.shape) ** 0.5
                weight.sub_(update.reshape(weight.shape), alpha=scale)
