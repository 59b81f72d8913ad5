"""The CPU implementation of `operators.Composite`. Its cost is proportional to the holes' area."""

import cv2
import numpy as np
from numba import float32, int32, uint64

from ..utils.fill_plan import HOLE, LABEL, LAYER_COUNT, LAYER_WIDTH, OFFSET
from ..utils.image_ops import compute_tile_edges, get_size
from ..utils.jit import compile_lazily
from .base import KeyframeStore
from .frame_buffer import FrameBuffer

Array = np.ndarray
VECTOR_WIDTH = 16  # a loop whose length is a multiple of this has no scalar remainder


class CpuKeyframeStore(KeyframeStore):
    def __init__(self, like: FrameBuffer, grid_size: tuple[int, int], slot_count: int) -> None:
        self._x_edges, self._y_edges = map(compute_tile_edges, grid_size, like.size)
        # The kernel reads whole vectors, from tiles that may extend past the keyframe's border.
        tile_side = max(np.diff(self._x_edges).max(), np.diff(self._y_edges).max())
        self._padding = int(tile_side) + VECTOR_WIDTH + 1
        height, width = (side + 2 * self._padding for side in like.shape[:2])
        self._images = np.zeros((slot_count, height, width, 1 if like.is_gray else 3), like.dtype)

    def write_keyframe(self, slot: int, frame: FrameBuffer) -> None:
        destination = self._images[slot, ..., 0] if frame.is_gray else self._images[slot]
        cv2.copyMakeBorder(frame.pixels, *[self._padding] * 4, cv2.BORDER_REPLICATE, destination)

    def composite(
        self, frame: FrameBuffer, labels: Array, plan: Array
    ) -> tuple[FrameBuffer, FrameBuffer]:
        image, source = frame.pixels.copy(), labels
        assert get_size(source) == frame.size
        get_composite_kernel()(
            self._images, np.atleast_3d(image), source, plan, self._x_edges, self._y_edges
        )
        return FrameBuffer(image), FrameBuffer(source)


def composite_tiles(
    keyframes: Array, image: Array, source: Array, plan: Array, x_edges: Array, y_edges: Array
) -> None:
    """Fill the HOLE pixels of `source` in `image`, and set them to their tile's label."""
    height, width, channels = image.shape
    padding = (keyframes.shape[1] - height) // 2
    row_stride, pixel_stride = uint64(keyframes.shape[2] * channels), uint64(channels)
    samples, flat_image, flat_source = keyframes.reshape(-1), image.reshape(-1), source.reshape(-1)
    max_value = float32(np.iinfo(image.dtype).max)
    start_indices = np.empty(LAYER_COUNT, np.uint64)  # the tile's flat index in each keyframe
    tap_weights = np.empty((LAYER_COUNT, 4), np.float32)  # and its bilinear weights
    max_length = (width // plan.shape[1] + 1) * channels
    row_length = uint64(-(-max_length // VECTOR_WIDTH) * VECTOR_WIDTH)
    row_sums, row_offsets = np.empty(row_length, np.float32), np.zeros(row_length, np.float32)
    row_values = np.empty(row_length, image.dtype)
    for tile_y in range(plan.shape[0]):
        for tile_x in range(plan.shape[1]):
            label = int32(plan[tile_y, tile_x, LABEL])
            if not label:
                continue
            left, top = x_edges[tile_x], y_edges[tile_y]
            columns, rows = x_edges[tile_x + 1] - left, y_edges[tile_y + 1] - top
            layer_count = 0
            for start in range(0, LAYER_COUNT * LAYER_WIDTH, LAYER_WIDTH):
                weight = plan[tile_y, tile_x, start + 3]
                if weight == 0:
                    continue
                x = left + padding + float(plan[tile_y, tile_x, start + 1])
                y = top + padding + float(plan[tile_y, tile_x, start + 2])
                first_row = int(plan[tile_y, tile_x, start]) * keyframes.shape[1] + int(y)
                start_indices[layer_count] = (first_row * keyframes.shape[2] + int(x)) * channels
                x_weight, y_weight = float32(x - int(x)), float32(y - int(y))
                tap_weights[layer_count, 0] = weight * (1 - y_weight) * (1 - x_weight)
                tap_weights[layer_count, 1] = weight * (1 - y_weight) * x_weight
                tap_weights[layer_count, 2] = weight * y_weight * (1 - x_weight)
                tap_weights[layer_count, 3] = weight * y_weight * x_weight
                layer_count += 1
            for channel in range(channels):
                row_offsets[channel] = plan[tile_y, tile_x, OFFSET + channel] + float32(0.5)
            for element in range(pixel_stride, uint64(columns * channels)):
                row_offsets[element] = row_offsets[element - pixel_stride]

            for row in range(uint64(rows)):
                for element in range(row_length):
                    row_sums[element] = row_offsets[element]
                for layer in range(uint64(layer_count)):
                    row_start = start_indices[layer] + row * row_stride
                    a, b = tap_weights[layer, 0], tap_weights[layer, 1]
                    c, d = tap_weights[layer, 2], tap_weights[layer, 3]
                    for element in range(row_length):
                        upper = row_start + element
                        lower = upper + row_stride
                        row_sums[element] += (
                            a * float32(samples[upper])
                            + b * float32(samples[upper + pixel_stride])
                            + c * float32(samples[lower])
                            + d * float32(samples[lower + pixel_stride])
                        )
                for element in range(row_length):
                    row_values[element] = int32(min(max(row_sums[element], float32(0)), max_value))
                row_start = (uint64(top) + row) * uint64(width) + uint64(left)
                for column in range(uint64(columns)):
                    if flat_source[row_start + column] == HOLE:
                        flat_source[row_start + column] = label
                        index, element = (row_start + column) * pixel_stride, column * pixel_stride
                        flat_image[index] = row_values[element]
                        if channels == 3:  # unrolled: a loop this short is twice as slow
                            flat_image[index + uint64(1)] = row_values[element + uint64(1)]
                            flat_image[index + uint64(2)] = row_values[element + uint64(2)]


get_composite_kernel = compile_lazily(
    composite_tiles,
    "(pixel[:,:,:,::1], pixel[:,:,::1], uint8[:,::1], float32[:,:,::1], int64[::1], int64[::1])",
)
