"""Rendering of a self-contained HTML page with a run's statistics, plots and sample frames."""

import base64
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ... import __version__
from ...utils.filesystem import write_atomic
from ...utils.formatting import format_count
from .plots import build_plot
from .statistics import ProcessedFrame, StreamStatistics

JPEG_QUALITY = 82


class ReportedSetting(NamedTuple):
    name: str
    value: object
    is_changed: bool  # from its default
    description: str

    @property
    def formatted_value(self) -> str:
        if isinstance(self.value, bool):
            return "on" if self.value else "off"
        return ", ".join(self.value) if isinstance(self.value, tuple) else str(self.value)


class RunSummary(NamedTuple):
    input_name: str
    output_name: str
    text: str
    errors: list[str]
    settings: list[ReportedSetting]
    inpainting_flag: str  # the flag that adds fills to the output; empty if it has them
    occluders: tuple[str, ...]  # the types that were searched for; empty if detection was off


def to_data_url(image: np.ndarray) -> str:
    jpeg = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


class HtmlReport:
    def __init__(self) -> None:
        self._streams: dict[str, StreamStatistics] = defaultdict(StreamStatistics)

    def add_frame(self, stream_name: str, frame: ProcessedFrame) -> None:
        self._streams[stream_name].add_frame(frame)

    def write(self, path: Path, run: RunSummary) -> None:
        from jinja2 import StrictUndefined, Template

        source = Path(__file__).with_name("page.html").read_text("utf-8")
        page = Template(source, autoescape=True, undefined=StrictUndefined).render(
            run=run,
            streams=self._streams,
            version=__version__,
            build_plot=build_plot,
            to_data_url=to_data_url,
            format_count=format_count,
        )
        write_atomic(path, page.encode(errors="replace"))
