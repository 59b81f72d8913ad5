"""The CPU implementation of `operators.ApplyCorrection`: one pass, compiled by Numba.

It computes in floating point, because 8-bit gains cause banding in open water. Each step is a short
loop over one row, which is faster than a fused loop and is skipped where it has no effect.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import cv2
import numpy as np
from numba import float32, int32, uint32
from numba.extending import register_jitable

from ..utils.image_ops import LUMA, STILL_IMAGE_LIMIT, check_size, get_max_value, get_size
from ..utils.jit import INLINE_OPTIONS, compile_lazily
from ..utils.tone_mapping import CHROMA_THRESHOLD, HIGHLIGHT_LINES, OVERFLOW_LEVEL, OVERFLOW_WEIGHT
from .base import Correction

Array2D = np.ndarray
Lines = tuple[tuple[float, float], tuple[float, float]]  # like HIGHLIGHT_LINES, in pixel levels

# The planes of the row buffer. The first are the field's channels at the preceding field row.
BLUE_TARGET, RED_TARGET, NOISE_GAIN = 6, 7, 8
STEP = 9  # added to a channel: its change from the preceding to the following field row
BLUE, GREEN, RED, RAW_PEAK, PLANE_COUNT = range(2 * STEP, 2 * STEP + 5)
# A constant stride needs no register per plane. The padding avoids cache set conflicts.
PLANE_STRIDE = STILL_IMAGE_LIMIT.max_side + 16

BLUE_LUMA, _, RED_LUMA = LUMA
IDENTITY_LINES = ((0, 2), (0, 2))  # above every pixel value
MIN_CELL_WIDTH = 8  # pixels; `resize_field_rows` does not vectorize for a finer field
MAX_THREADS = 4
MIN_VALUES_PER_THREAD = 1_300_000  # below this, waking a thread costs more than it saves
_thread_pool = ThreadPoolExecutor(MAX_THREADS - 1, "correction")


def apply_correction(frame: np.ndarray, correction: Correction) -> np.ndarray:
    """Return the corrected frame. The fields are resized bilinearly to the frame's size."""
    check_size(*get_size(frame), STILL_IMAGE_LIMIT)  # a wider frame would overflow the row buffer
    correction = correction.to_gray() if frame.ndim == 2 else correction
    height, max_value = len(frame), get_max_value(frame)
    output = np.empty(frame.shape, frame.dtype)
    curve = HIGHLIGHT_LINES if correction.compress_highlights else IDENTITY_LINES
    # The kernel computes in pixel levels plus 0.5, which turns truncation into rounding.
    lines = [(slope, intercept * max_value + 0.5 * (1 - slope)) for slope, intercept in curve]
    chroma_scale = np.array([max_value, max_value, 1], np.float32)
    scaled = correction._replace(
        offset=correction.offset * max_value + 0.5,
        chroma=None if correction.chroma is None else correction.chroma * chroma_scale,
    )
    field = scaled.stack_fields()
    if frame.ndim == 2 and field.shape[1] * MIN_CELL_WIDTH > frame.shape[1]:
        field = cv2.resize(field, (frame.shape[1], len(field)))
    arguments = (
        np.ascontiguousarray(frame).reshape(height, -1),
        output.reshape(height, -1),
        np.array(correction.matrix, np.float32, order="C"),
        field,
        np.array(lines, np.float32),
        max_value,
    )
    thread_count = max(
        1, min(cv2.getNumThreads(), MAX_THREADS, frame.size // MIN_VALUES_PER_THREAD)
    )
    first_range, *other_ranges = pairwise(
        height * index // thread_count for index in range(thread_count + 1)
    )
    kernel = get_correction_kernel()
    futures = [_thread_pool.submit(kernel, *arguments, *row_range) for row_range in other_ranges]
    kernel(*arguments, *first_range)
    for future in futures:
        future.result()
    return output


@register_jitable(**INLINE_OPTIONS)
def get_field_position(index: int, length: int, field_length: int) -> tuple[int, float]:
    """Return the field sample that precedes pixel `index`, and the weight of the next sample."""
    position = min(max((index + 0.5) * field_length / length - 0.5, 0), field_length - 1)
    return int(position), float32(position - int(position))


@register_jitable(**INLINE_OPTIONS)
def resize_field_rows(
    above: Array2D, below: Array2D, edges: np.ndarray, weights: np.ndarray, planes: Array2D
) -> None:
    """Resize two field rows, each columns x channels, into `planes`.

    The pixels from `edges[i]` to `edges[i + 1]` lie between columns i and i + 1, at `weights`.
    """
    for left in range(len(above)):
        right, start = min(left + 1, len(above) - 1), uint32(edges[left])
        for channel in range(above.shape[1]):
            value, slope = above[left, channel], above[right, channel] - above[left, channel]
            plane = uint32(channel)
            step = below[left, channel] - value
            step_slope = below[right, channel] - below[left, channel] - slope
            for index in range(edges[left + 1] - edges[left]):
                x = start + index  # only a provably non-negative index vectorizes
                weight = weights[x]
                planes[plane, x] = value + weight * slope
                planes[plane + STEP, x] = step + weight * step_slope


@register_jitable(**INLINE_OPTIONS)
def copy_gray_field_rows(above: Array2D, below: Array2D, planes: Array2D) -> None:
    """Do what `resize_field_rows` does, for a gain and an offset that have the frame's width."""
    upper, lower = above.reshape(-1), below.reshape(-1)
    for x in range(len(above)):
        planes[0, x], planes[STEP, x] = upper[2 * x], lower[2 * x] - upper[2 * x]
        planes[1, x] = upper[2 * x + 1]
        planes[1 + STEP, x] = lower[2 * x + 1] - upper[2 * x + 1]


@register_jitable(**INLINE_OPTIONS)
def find_noisy_span(above: Array2D, below: Array2D, edges: np.ndarray) -> tuple[int, int]:
    """Return the pixel range between two field rows outside which the noise gain is 1."""
    start, end = edges[-1], 0
    if above.shape[1] > NOISE_GAIN:
        for column in range(len(above)):
            if min(above[column, NOISE_GAIN], below[column, NOISE_GAIN]) < 1:
                start, end = min(start, edges[max(column - 1, 0)]), edges[column + 1]
    return start, end


@register_jitable(**INLINE_OPTIONS)
def sample_field(planes: Array2D, weight: float, channel: int, x: int) -> float:
    return planes[channel, x] + weight * planes[channel + STEP, x]


@register_jitable(**INLINE_OPTIONS)
def apply_field(
    value: float, planes: Array2D, weight: float, channels: tuple[int, int], x: int
) -> float:
    """Return value * gain + offset. `channels` holds the indices of the gain and the offset."""
    return value * sample_field(planes, weight, channels[0], x) + sample_field(
        planes, weight, channels[1], x
    )


@register_jitable(**INLINE_OPTIONS)
def transform_colors(row: np.ndarray, matrix: Array2D, planes: Array2D, weight: float) -> None:
    (bb, bg, br), (gb, gg, gr), (rb, rg, rr) = matrix[0], matrix[1], matrix[2]
    for x in range(len(row) // 3):
        b, g, r = float32(row[3 * x]), float32(row[3 * x + 1]), float32(row[3 * x + 2])
        planes[BLUE, x] = apply_field(bb * b + bg * g + br * r, planes, weight, (0, 3), x)
        planes[GREEN, x] = apply_field(gb * b + gg * g + gr * r, planes, weight, (1, 4), x)
        planes[RED, x] = apply_field(rb * b + rg * g + rr * r, planes, weight, (2, 5), x)
        planes[RAW_PEAK, x] = max(b, g, r)


@register_jitable(**INLINE_OPTIONS)
def denoise_chroma(planes: Array2D, weight: float, span: tuple[int, int], max_value: int) -> None:
    signal_scale = float32(1 / (CHROMA_THRESHOLD * max_value) ** 2)
    for index in range(span[1] - span[0]):
        x = uint32(span[0]) + index
        blue, green, red = planes[BLUE, x], planes[GREEN, x], planes[RED, x]
        blue_error = blue - green - sample_field(planes, weight, BLUE_TARGET, x)
        red_error = red - green - sample_field(planes, weight, RED_TARGET, x)
        noise_gain = sample_field(planes, weight, NOISE_GAIN, x)
        signal = (blue_error * blue_error + red_error * red_error) * noise_gain * noise_gain
        attenuation = max(float32(1) - noise_gain - signal * signal_scale, float32(0))
        luma_error = BLUE_LUMA * blue_error + RED_LUMA * red_error
        planes[BLUE, x] = blue + attenuation * (luma_error - blue_error)
        planes[GREEN, x] = green + attenuation * luma_error
        planes[RED, x] = red + attenuation * (luma_error - red_error)


@register_jitable(**INLINE_OPTIONS)
def get_highlight_limit(peak: float, raw_peak: float, lines: Lines) -> float:
    compressed = min(lines[0][0] * peak + lines[0][1], lines[1][0] * peak + lines[1][1])
    return max(raw_peak, compressed)


@register_jitable(**INLINE_OPTIONS)
def saturate_cast(value: float, max_value: int) -> int:
    return min(max(int32(value), int32(0)), max_value)


@register_jitable(**INLINE_OPTIONS)
def find_max_value(row: np.ndarray) -> int:
    max_value = row[0]
    for index in range(len(row)):  # `row.max()` does not vectorize
        max_value = max(max_value, row[index])
    return max_value


@register_jitable(**INLINE_OPTIONS)
def write_linear(planes: Array2D, max_value: int, output: np.ndarray) -> None:
    for x in range(len(output) // 3):
        for channel in range(3):
            output[3 * x + channel] = saturate_cast(planes[BLUE + channel, x], max_value)


@register_jitable(**INLINE_OPTIONS)
def write_compressed(planes: Array2D, lines: Lines, max_value: int, output: np.ndarray) -> None:
    overflow_level = float32(OVERFLOW_LEVEL * max_value + 0.5)
    for x in range(len(output) // 3):
        peak = max(planes[BLUE, x], planes[GREEN, x], planes[RED, x])
        limit = get_highlight_limit(peak, planes[RAW_PEAK, x], lines)
        overflow = float32(OVERFLOW_WEIGHT) * max(peak - overflow_level, float32(0))
        for channel in range(3):
            value = min(planes[BLUE + channel, x] - overflow, limit)
            output[3 * x + channel] = saturate_cast(value, max_value)


def correct_rows(
    source: Array2D,
    target: Array2D,
    matrix: Array2D,
    field: np.ndarray,
    curve: Array2D,
    max_value: int,
    start_row: int,
    end_row: int,
) -> None:
    (row_count, column_count, _), width = field.shape, source.shape[1] // len(matrix)
    lines = (curve[0, 0], curve[0, 1]), (curve[1, 0], curve[1, 1])
    knee = int(curve[0, 1] / (1 - curve[0, 0]))  # where the first line crosses the identity
    edges, weights = np.zeros(column_count + 1, np.int64), np.empty(width, np.float32)
    for x in range(width):
        column, weights[x] = get_field_position(x, width, column_count)
        edges[column + 1] = x + 1
    for column in range(column_count):  # a field wider than the frame has columns without pixels
        edges[column + 1] = max(edges[column + 1], edges[column])
    planes = np.empty((PLANE_COUNT, PLANE_STRIDE), np.float32)
    previous_index, span, has_highlights = -1, (0, 0), False

    for y in range(start_row, end_row):
        row, output = source[y], target[y]
        index, weight = get_field_position(y, len(source), row_count)
        if index != previous_index:
            above, below = field[index], field[min(index + 1, row_count - 1)]
            if len(matrix) == 1 and column_count == width:
                copy_gray_field_rows(above, below, planes)
            else:
                resize_field_rows(above, below, edges, weights, planes)
            previous_index, span = index, find_noisy_span(above, below, edges)
        if len(matrix) == 1:
            scale = matrix[0, 0]
            for x in range(width):
                value = apply_field(scale * float32(row[x]), planes, weight, (0, 1), x)
                if knee <= max_value:
                    value = min(value, get_highlight_limit(value, float32(row[x]), lines))
                output[x] = saturate_cast(value, max_value)
            continue
        transform_colors(row, matrix, planes, weight)
        denoise_chroma(planes, weight, span, max_value)
        # Most rows have no highlights, and a row usually has them if the previous row did.
        if not has_highlights:
            write_linear(planes, max_value, output)
        if has_highlights or find_max_value(output) >= knee:
            write_compressed(planes, lines, max_value, output)
            has_highlights = find_max_value(output) >= knee


get_correction_kernel = compile_lazily(
    correct_rows,
    "(Array(pixel, 2, 'C', readonly=True), pixel[:,::1],"
    " float32[:,::1], float32[:,:,::1], float32[:,::1], int32, int64, int64)",
)
