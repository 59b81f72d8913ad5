"""The description of a dataset's sample, before its files are read."""

from dataclasses import dataclass
from pathlib import Path

from .annotations import ImageAnnotations
from .classes import ClassMap
from .masks import SUIM_CLASSES, MaskEncoding


@dataclass(frozen=True)
class DatasetSample:
    image_path: Path  # an image, or in an unlabeled dataset any recording
    target_path: Path | None = None  # a reference image or a mask
    image_directory: Path | None = None  # of its layout, such as `images/` for images/train/a.png
    declared_part: str = ""  # "train", "val" or "test", if the dataset's layout says so
    bit_depth: int = 0  # of a 16-bit image; 0 detects it from this file alone
    target_bit_depth: int = 0
    bubbles_path: Path | None = None
    previous_frame_paths: tuple[Path, ...] = ()
    annotations: ImageAnnotations | None = None  # instead of a mask
    mask_encoding: MaskEncoding = MaskEncoding.SUIM
    classes: ClassMap = SUIM_CLASSES
