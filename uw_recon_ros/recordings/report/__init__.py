"""One self-contained HTML page about a run: how much was changed, when, and how it looked."""

import base64
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ... import __version__
from ...utils.filesystem import write_atomic
from ...utils.formatting import counted
from .plots import plot
from .statistics import Entry, StreamRecord

JPEG_QUALITY = 82


class SettingUsed(NamedTuple):
    name: str
    value: object
    changed: bool  # from its default
    meaning: str

    @property
    def text(self) -> str:
        if isinstance(self.value, bool):
            return "on" if self.value else "off"
        return ", ".join(self.value) if isinstance(self.value, tuple) else str(self.value)


class Run(NamedTuple):
    source: str
    target: str
    summary: str
    problems: list[str]
    settings: list[SettingUsed]
    filling_flag: str  # what would put fills in the output; empty if it has them


def data_url(picture: np.ndarray) -> str:
    jpeg = cv2.imencode(".jpg", picture, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


class Report:
    def __init__(self) -> None:
        self._streams: dict[str, StreamRecord] = defaultdict(StreamRecord)

    def add(self, stream: str, entry: Entry) -> None:
        self._streams[stream].add(entry)

    def write(self, path: Path, run: Run) -> None:
        from jinja2 import StrictUndefined, Template

        text = Path(__file__).with_name("page.html").read_text("utf-8")
        template = Template(text, autoescape=True, undefined=StrictUndefined)
        helpers = {"plot": plot, "data_url": data_url, "counted": counted}
        page = template.render(run=run, streams=self._streams, version=__version__, **helpers)
        write_atomic(path, page.encode(errors="replace"))
