"""Filling holes from keyframes, as a per-tile plan from the host prescribes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..utils.fill_plan import HOLE, LABEL, LAYER_COUNT, LAYER_WIDTH, OFFSET
from ..utils.image_ops import Size, compute_nearest_indices
from .layout import to_batch, to_pixels


class Composite(nn.Module):
    rows: Tensor
    columns: Tensor
    y: Tensor
    x: Tensor

    def __init__(self, frame_size: Size, grid_size: Size, max_value: float) -> None:
        super().__init__()
        self.max_value = max_value
        columns, rows = map(compute_nearest_indices, grid_size, frame_size)
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int32))
        self.register_buffer("rows", torch.tensor(rows, dtype=torch.int32))
        self.register_buffer("x", torch.arange(float(frame_size[0]))[None, :, None])
        self.register_buffer("y", torch.arange(float(frame_size[1]))[:, None, None])

    def forward(
        self, keyframes: Tensor, image: Tensor, labels: Tensor, plan: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the inpainted image and its source map.

        `keyframes` has the images of all slots, one below the other. `labels` is the source map,
        with HOLE in each pixel to fill. `utils.fill_plan` describes `plan`.
        """
        height, width, channel_count = image.shape
        plan = plan.index_select(1, self.columns).index_select(0, self.rows)
        fill = to_batch(plan[..., OFFSET : OFFSET + channel_count])
        for start in range(0, LAYER_COUNT * LAYER_WIDTH, LAYER_WIDTH):
            slot, dx, dy, weight = plan[..., start : start + LAYER_WIDTH].chunk(LAYER_WIDTH, 2)
            x = (self.x + dx).clamp(0, width - 1)
            y = (self.y + dy).clamp(0, height - 1) + slot * height
            grid = torch.cat([(2 * x + 1) / width, (2 * y + 1) / keyframes.shape[0]], 2) - 1
            layer = F.grid_sample(to_batch(keyframes), grid[None], align_corners=False)
            fill = fill + to_batch(weight) * layer
        is_hole = labels == HOLE
        return (
            torch.where(is_hole, to_pixels(fill, self.max_value), image),
            torch.where(is_hole, plan[..., LABEL : LABEL + 1], labels),
        )
