"""The options of one run of `uw-recon process`."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from ...settings import TopicSettings
from ...utils.filesystem import VIDEO_EXTENSIONS


class OutputLevel(IntEnum):
    """The last pipeline stage whose result the output contains."""

    RESTORED = 0
    MASK = 1
    INPAINTED = 2


@dataclass(frozen=True)
class BagOptions:
    """The unparsed values of the bag flags, with one entry for each occurrence of a flag."""

    outputs: tuple[str, ...] = ()
    stereo: tuple[str, ...] = ()
    external_mask: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProcessingOptions:
    input_path: Path
    output_path: Path
    settings: TopicSettings
    report_path: Path | None = None
    overwrite: bool = False
    topics: tuple[str, ...] = ()
    view: str | None = None  # the content of an image or video output; None means restored
    side_by_side: bool = False
    write_masks: bool = False
    fps: float | None = None
    bag: BagOptions = BagOptions()

    @property
    def has_video_output(self) -> bool:
        return self.output_path.suffix.lower() in VIDEO_EXTENSIONS

    @property
    def view_output_level(self) -> OutputLevel:
        """The level of an image or video output. That of a bag depends on its topics."""
        if self.side_by_side or self.view in ("inpainted", "navigation"):
            return OutputLevel.INPAINTED
        return OutputLevel.MASK if self.write_masks else OutputLevel.RESTORED
