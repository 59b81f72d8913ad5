"""The two layers of the inpainting paper that copy known features into a hole."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def to_tokens(x: Tensor) -> Tensor:
    """Reshape NCHW to N x HW x C."""
    return x.flatten(2).transpose(1, 2)


def to_feature_map(x: Tensor, like: Tensor) -> Tensor:
    """Reshape N x HW x C to NCHW, with the height and width of `like`."""
    return x.transpose(1, 2).unflatten(2, like.shape[-2:])


def normalize_tokens(x: Tensor) -> Tensor:
    """Scale each token to unit L2 norm."""
    x_fp32 = x.float()  # squares overflow fp16
    scale = (x_fp32.square().mean(2, keepdim=True) + 1e-4).rsqrt() * x.shape[2] ** -0.5
    return (x_fp32 * scale).to(x.dtype)


class EnvironmentAttention(nn.Module):
    """Local and global attention over the known patches (equations 4 to 7).

    `reach` is the standard deviation, in patches, of the local attention's Gaussian window.
    """

    def __init__(self, width: int, reach: float = 5.0) -> None:
        super().__init__()
        self.reach = reach
        self.patch = nn.Conv2d(width, 64, 3, padding=1)
        self.fuse = nn.Conv2d(2 * width, width, 1)

    def forward(self, x: Tensor, hole: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        patches = normalize_tokens(to_tokens(self.patch(x)))
        similarity = patches @ patches.transpose(1, 2)
        # Smooth along rows, then columns, so that adjacent patches attend to adjacent patches.
        for step in (1, width):
            before = F.pad(similarity[:, :-step, :-step], (step, 0, step, 0))
            after = F.pad(similarity[:, step:, step:], (0, step, 0, step))
            similarity = (2 * similarity + before + after) / 4
        score = 10 * similarity - 30 * hole.flatten(2)
        rows, columns = (
            torch.arange(n, device=x.device).to(x.dtype) / self.reach for n in (height, width)
        )
        dy2, dx2 = ((axis[:, None] - axis).square() / 2 for axis in (rows, columns))
        distance = (dy2[:, None, :, None] + dx2[None, :, None]).reshape(height * width, -1)
        attended = [s.softmax(2).to(x.dtype) @ to_tokens(x) for s in (score - distance, score)]
        # Concatenate feature maps: TensorRT cannot build a convolution of concatenated tokens.
        return x + self.fuse(torch.cat([to_feature_map(y, x) for y in attended], 1))


class CoherenceLayer(nn.Module):
    """Each hole patch blends its best known match with the patch before it (equations 11 to 13).

    The paper's patch-by-patch loop is the recurrence y[i] = a[i] y[i-1] + b[i]. With a[i] taken
    from the input features it is a prefix scan of log2(n) steps, which compiles into an engine.
    """

    sharpness = 30.0  # inverse temperature of the softmax, a differentiable argmax

    def forward(self, x: Tensor, hole: Tensor) -> Tensor:
        values, in_hole = to_tokens(x), to_tokens(hole).to(x.dtype)
        normalized = normalize_tokens(values)
        similarity = normalized @ normalized.transpose(1, 2) - 4 * in_hole.transpose(1, 2)
        match = (self.sharpness * similarity).softmax(2).to(x.dtype) @ values
        match_similarity = similarity.amax(2, keepdim=True).clamp_min(1e-2)
        previous_similarity = (normalized * shift_tokens(normalized, 1)).sum(2, keepdim=True).relu()
        decay = in_hole * previous_similarity / (previous_similarity + match_similarity)
        y = in_hole * (1 - decay) * match + (1 - in_hole) * values
        for power in range((int(values.shape[1]) - 1).bit_length()):
            y = y + decay * shift_tokens(y, 2**power)
            decay = decay * shift_tokens(decay, 2**power)
        return to_feature_map(y, x).to(x.dtype)


def shift_tokens(x: Tensor, step: int) -> Tensor:
    """Shift the sequence by `step` tokens towards its end, padding with zeros."""
    return F.pad(x[:, :-step], (0, 0, step, 0))
