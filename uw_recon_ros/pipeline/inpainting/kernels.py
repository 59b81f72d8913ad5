"""Numba kernels over a hole's tiles or pixels. Their cost is proportional to the hole's area.

Images are rows x columns x channels. Keyframe arrays are stacked newest first. Positions (x, y) are
in normalized coordinates.
"""

import numpy as np
from numba import float32, int32, uint64
from numba.extending import register_jitable

from ...utils.fill_plan import LABEL, LAYER_COUNT, LAYER_WIDTH, OFFSET
from ...utils.jit import INLINE_OPTIONS, compile_lazily

Array = np.ndarray
Taps = tuple[int, int, float]  # two adjacent indices on one axis, and the second one's weight
OPAQUE_WEIGHT = 0.9  # a tile's total weight above which older keyframes are skipped
KEYFRAME_SIGNATURE = "int64[::1], float32[:,:,:,::1], uint8[:,:,::1], float32[:,:,:,::1]"


@register_jitable(**INLINE_OPTIONS)
def compute_axis_taps(position: float, length: int) -> Taps:
    last_index = float32(length - 1)
    index = min(max(float32(position) * float32(length) - float32(0.5), float32(0)), last_index)
    next_index = min(index + float32(1), last_index)
    return uint64(int32(index)), uint64(int32(next_index)), index - np.floor(index)


@register_jitable(**INLINE_OPTIONS)
def compute_taps(maps: Array, x: float, y: float) -> tuple[Taps, Taps]:
    return compute_axis_taps(x, maps.shape[2]), compute_axis_taps(y, maps.shape[1])


@register_jitable(**INLINE_OPTIONS)
def sample_bilinear(maps: Array, layer: int, taps: tuple[Taps, Taps], channel: int) -> float:
    (left, right, x_weight), (top, bottom, y_weight) = taps
    layer, channel = uint64(layer), uint64(channel)  # unsigned indices skip the wraparound check
    top_left, bottom_left = maps[layer, top, left, channel], maps[layer, bottom, left, channel]
    upper = top_left + x_weight * (float32(maps[layer, top, right, channel]) - top_left)
    lower = bottom_left + x_weight * (float32(maps[layer, bottom, right, channel]) - bottom_left)
    return float32(upper + y_weight * (lower - upper))


@register_jitable(**INLINE_OPTIONS)
def sample_visibility(visibility: Array, keyframe: int, x: float, y: float) -> float:
    """Return the visibility, from 0 to 1, at (x, y) in a keyframe."""
    if not (0 <= x < 1 and 0 <= y < 1):
        return float32(0)
    column, row = uint64(int32(x * visibility.shape[2])), uint64(int32(y * visibility.shape[1]))
    return visibility[uint64(keyframe), row, column] * float32(1 / 255)


def compute_residuals(
    slots: Array,
    flows: Array,
    visibility: Array,
    previews: Array,
    preview: Array,
    tiles: Array,
    residuals: Array,
    visible: Array,
) -> None:
    """Write `preview` minus each keyframe's at `tiles` to `residuals`, and set `visible` there."""
    rows, columns, channels = preview.shape
    for tile in range(len(tiles)):
        column, row = tiles[tile, 0], tiles[tile, 1]
        flow_taps = compute_taps(flows, (column + 0.5) / columns, (row + 0.5) / rows)
        for keyframe in range(len(slots)):
            x = (column + 0.5) / columns + sample_bilinear(flows, keyframe, flow_taps, 0)
            y = (row + 0.5) / rows + sample_bilinear(flows, keyframe, flow_taps, 1)
            if sample_visibility(visibility, keyframe, x, y) == 0:
                continue
            visible[keyframe, tile] = 1
            taps = compute_taps(previews, x, y)
            for channel in range(channels):
                value = sample_bilinear(previews, keyframe, taps, channel)
                residuals[keyframe, tile, channel] = preview[row, column, channel] - value


def select_layers(
    slots: Array,
    flows: Array,
    visibility: Array,
    previews: Array,
    tiles: Array,
    usable: Array,
    color_offsets: Array,
    frame_size: tuple[int, int],
    label: int,
    nearest_neighbor: bool,
    plan: Array,
    preview: Array,
    coverage: Array,
) -> None:
    """Plan each of `tiles` as a blend of the newest keyframes, weighted by their visibility.

    For each tile that one shows, this writes `plan`, the result's color to `preview`, and the
    total weight to `coverage`.
    """
    rows, columns, channels = preview.shape
    colors = np.empty(channels, np.float32)
    for tile in range(len(tiles)):
        column, row = tiles[tile, 0], tiles[tile, 1]
        x, y = (column + 0.5) / columns, (row + 0.5) / rows
        flow_taps, offset_taps = compute_taps(flows, x, y), compute_taps(color_offsets, x, y)
        total_weight, start = float32(0), 0
        colors[:] = 0
        for keyframe in range(len(slots)):
            if not usable[tile, keyframe]:
                continue
            dx = sample_bilinear(flows, keyframe, flow_taps, 0)
            dy = sample_bilinear(flows, keyframe, flow_taps, 1)
            weight = sample_visibility(visibility, keyframe, x + dx, y + dy)
            weight *= float32(1) - total_weight
            if weight == 0:
                continue
            total_weight += weight
            source_row, source_column = int32((y + dy) * rows), int32((x + dx) * columns)
            for channel in range(channels):
                color_offset = sample_bilinear(color_offsets, keyframe, offset_taps, channel)
                plan[row, column, OFFSET + channel] += weight * color_offset
                color = previews[keyframe, source_row, source_column, channel]
                colors[channel] += weight * (color + color_offset)
            dx, dy = dx * frame_size[0], dy * frame_size[1]
            plan[row, column, start] = slots[keyframe]
            plan[row, column, start + 1] = np.rint(dx) if nearest_neighbor else dx
            plan[row, column, start + 2] = np.rint(dy) if nearest_neighbor else dy
            plan[row, column, start + 3] = weight
            start += LAYER_WIDTH
            if total_weight > OPAQUE_WEIGHT or start == LAYER_COUNT * LAYER_WIDTH:
                break
        if not start:
            continue
        coverage[row, column], plan[row, column, LABEL] = total_weight, label
        for layer in range(LAYER_COUNT):
            plan[row, column, layer * LAYER_WIDTH + 3] /= total_weight
        for channel in range(channels):
            plan[row, column, OFFSET + channel] /= total_weight
            preview[row, column, channel] = colors[channel] / total_weight


def blend_patch(
    image: Array,
    source: Array,
    label: int,
    tiles: Array,
    x_edges: Array,
    y_edges: Array,
    box: tuple[int, int, int, int],
    layers: Array,
    texture_offsets: Array,
    unknown_mask: Array,
    texture_strength: float,
    max_detail: float,
    weights: Array,
) -> None:
    """Upsample a patch to `box`, and blend it into the pixels of `tiles` whose source is `label`.

    `layers` are the patch and its low-pass version. Each pixel also gets `texture_strength` times
    the detail, clipped to `max_detail`, of the known pixel that `texture_offsets` points to.
    """
    channels = image.shape[2]
    left, top, box_width, box_height = box
    max_value = float32(np.iinfo(image.dtype).max)
    for tile in range(len(tiles)):
        tile_x, tile_y = tiles[tile, 0], tiles[tile, 1]
        weight = weights[tile_y, tile_x]
        for row in range(y_edges[tile_y], y_edges[tile_y + 1]):
            y = (row - top + 0.5) / box_height
            for column in range(x_edges[tile_x], x_edges[tile_x + 1]):
                if source[row, column] != label:
                    continue
                x = (column - left + 0.5) / box_width
                offset_index = int(y * texture_offsets.shape[0]), int(x * texture_offsets.shape[1])
                texture_row = row + texture_offsets[offset_index[0], offset_index[1], 1]
                texture_column = column + texture_offsets[offset_index[0], offset_index[1], 0]
                texture_x = (texture_column - left + 0.5) / box_width
                texture_y = (texture_row - top + 0.5) / box_height
                has_texture = 0 < texture_x < 1 and 0 < texture_y < 1
                if has_texture:
                    has_texture = not unknown_mask[
                        int(texture_y * len(unknown_mask)), int(texture_x * unknown_mask.shape[1])
                    ]
                patch_taps = compute_taps(layers, x, y)
                texture_taps = compute_taps(layers, texture_x, texture_y)
                for channel in range(channels):
                    value = sample_bilinear(layers, 0, patch_taps, channel)
                    if has_texture:
                        low_pass = sample_bilinear(layers, 1, texture_taps, channel)
                        detail = image[texture_row, texture_column, channel] - low_pass
                        value += texture_strength * min(max(detail, -max_detail), max_detail)
                    value = weight * value + (1 - weight) * image[row, column, channel]
                    image[row, column, channel] = min(max(value + 0.5, 0), max_value)


get_residual_kernel = compile_lazily(
    compute_residuals,
    f"({KEYFRAME_SIGNATURE}, float32[:,:,::1], int32[:,::1], float32[:,:,::1], float32[:,::1])",
)
get_layer_kernel = compile_lazily(
    select_layers,
    f"({KEYFRAME_SIGNATURE}, int32[:,::1], boolean[:,::1], float32[:,:,:,::1], UniTuple(int64, 2),"
    " int64, boolean, float32[:,:,::1], float32[:,:,::1], float32[:,::1])",
)
get_patch_kernel = compile_lazily(
    blend_patch,
    "(pixel[:,:,::1], uint8[:,::1], int64, int32[:,::1], int64[::1], int64[::1],"
    " UniTuple(int64, 4), float32[:,:,:,::1], int32[:,:,::1], uint8[:,::1], float32, float32,"
    " float32[:,::1])",
)


def prepare_kernels() -> None:
    """Compile or load the kernels now, so that the first frame is not delayed."""
    for get_kernel in (get_residual_kernel, get_layer_kernel, get_patch_kernel):
        get_kernel()
