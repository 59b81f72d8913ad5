"""Layout of line plots in percent of their width and height, so that labels do not scale."""

import math
from typing import NamedTuple

from ...utils.formatting import format_duration
from .statistics import StreamStatistics

MAX_TICK_INTERVALS = 4  # the limit for a phone screen
TIME_TICK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)  # seconds
MIN_TIME_AXIS_DURATION = 2  # seconds; a shorter recording is plotted by frame number
MIN_Y_RANGE = 0.1  # in the unit of the y axis

Ticks = list[tuple[float, str]]  # the position and label of each tick


class PlotLayout(NamedTuple):
    x_title: str
    x_ticks: Ticks
    y_ticks: Ticks
    lines: list[str]  # the `points` attribute of each SVG polyline


def compute_tick_step(span: float) -> float:
    """Return the smallest step of 1, 2 or 5 times a power of ten that covers `span`."""
    power = 10.0 ** math.floor(math.log10(span / MAX_TICK_INTERVALS))
    steps = (power * factor for factor in (1, 2, 5, 10))
    return next(step for step in steps if step * MAX_TICK_INTERVALS >= span)


def build_x_axis(stream: StreamStatistics) -> tuple[str, Ticks, list[float]]:
    """Return the axis title, the ticks, and the x coordinate of each point."""
    if (span := stream.duration) >= MIN_TIME_AXIS_DURATION:
        steps = (step for step in TIME_TICK_STEPS if step * MAX_TICK_INTERVALS >= span)
        step = next(steps, 3600 * math.ceil(span / 3600 / MAX_TICK_INTERVALS))
        times = range(0, int(span) + 1, step)
        ticks = [(100 * time / span, format_duration(time, show_tenths=False)) for time in times]
        return "Time (m:ss)", ticks, [100 * point.time / span for point in stream.points]
    title, first_number = ("Image number", 1) if stream.start_time is None else ("Frame number", 0)
    last_index = stream.counts.frame_count - 1
    indices = range(0, last_index + 1, math.ceil(compute_tick_step(last_index)))
    ticks = [(100 * index / last_index, f"{first_number + index:,}") for index in indices]
    return title, ticks, [100 * point.frame_index / last_index for point in stream.points]


def build_plot(stream: StreamStatistics, metrics: list[str]) -> PlotLayout:
    """Return one line for each of `metrics`, which name `PlotPoint` fields. Needs two frames."""
    series = [[getattr(point, metric) for point in stream.points] for metric in metrics]
    max_value = max(MIN_Y_RANGE, *map(max, series))
    step = compute_tick_step(max_value)
    step_count = math.ceil(max_value / step)
    y_ticks = [
        (100 - 100 * index / step_count, f"{index * step:g}") for index in range(step_count + 1)
    ]
    x_title, x_ticks, x_coordinates = build_x_axis(stream)
    lines = []
    for values in series:
        y_coordinates = [100 - 100 * value / (step_count * step) for value in values]
        lines.append(" ".join(map("{:.2f},{:.1f}".format, x_coordinates, y_coordinates)))
    return PlotLayout(x_title, x_ticks, y_ticks, lines)
