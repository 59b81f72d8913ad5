"""Mask files. Their encoding is decided once per dataset, because one file is ambiguous.

For example, white is a fish in a binary mask, and seabed in SUIM's colors.
"""

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from uw_recon_ros.errors import InputError
from uw_recon_ros.recordings.image.io import read_file_header
from uw_recon_ros.recordings.orientation import apply_orientation
from uw_recon_ros.utils.image_ops import to_uint8

from .classes import COLOR_FLAG, OPTION_NAMES, ClassMap, ClassSelection
from .files import decode_file, log, read_in_parallel, read_lines

BLACK, WHITE = 0, 255
YELLOW, BLUE, RED = COLOR_FLAG | 0xFFFF00, COLOR_FLAG | 0x0000FF, COLOR_FLAG | 0xFF0000
SUIM_NAMES = {
    BLACK: "water",
    BLUE: "diver",
    COLOR_FLAG | 0x00FF00: "plant",
    COLOR_FLAG | 0x00FFFF: "wreck",
    RED: "robot",
    COLOR_FLAG | 0xFF00FF: "reef",
    YELLOW: "fish",
    WHITE: "seabed",
}
SUIM_CLASSES = ClassMap(frozenset({YELLOW}), frozenset({BLUE}), frozenset({RED}))
MIN_SATURATED_FRACTION = 0.7  # of the non-black pixels; the others are on smoothed edges
MIN_NEAR_WHITE = 232  # gray levels from this to 254 indicate smoothing or lossy compression
MAX_CLASS_INDEX = 63  # if no other value exceeds it, 255 marks ignored pixels, as in Pascal VOC


class MaskEncoding(Enum):
    BINARY = "binary"
    SUIM = "SUIM's colors"
    PALETTE = "palette indices"
    EXACT = "one gray level or color per class"


class MaskFile(NamedTuple):
    values: np.ndarray  # each pixel's gray level, or COLOR_FLAG | 0xRRGGBB
    palette_indices: np.ndarray | None


class MaskStatistics(NamedTuple):
    value_counts: Counter[int]
    index_counts: Counter[int]  # empty without a palette
    palette: dict[int, int]  # the value of each index in use


def read_mask_file(path: Path) -> MaskFile:
    """Return an upright mask with its values unscaled. Transparent pixels are black."""
    pixels, metadata, _ = decode_file(path)
    if pixels.ndim == 2:
        values = np.where(pixels == 65535, WHITE, pixels).astype(np.int32)
    else:
        values = pack_colors(*cv2.split(to_uint8(pixels))[::-1])
    if not read_file_header(path).startswith(b"\x89PNG"):
        return MaskFile(values, None)
    with Image.open(path) as png:  # the runtime's reader drops palettes and alpha
        indices = None
        if png.mode == "P":
            indices = apply_orientation(np.asarray(png), metadata.orientation)
        elif png.mode in ("LA", "RGBA"):
            alpha = apply_orientation(np.asarray(png.getchannel("A")), metadata.orientation)
            if 0 < alpha.max() > alpha.min():
                is_visible = alpha > alpha.max() // 2
                # Without visible colors, the mask is in the alpha channel alone.
                values = is_visible * (values if values[is_visible].any() else np.int32(WHITE))
    return MaskFile(values, indices)


def pack_colors(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    red, green, blue = (np.asarray(x, np.int32) for x in (red, green, blue))
    return np.where((red == green) & (red == blue), red, COLOR_FLAG | red << 16 | green << 8 | blue)


def unpack_colors(values: np.ndarray) -> list[np.ndarray]:
    """Return the red, green and blue of each value."""
    return [np.where(values < COLOR_FLAG, values, values >> shift & 255) for shift in (16, 8, 0)]


def saturate_colors(values: np.ndarray) -> np.ndarray:
    """Threshold each channel, which removes smoothing and JPEG artifacts."""
    return pack_colors(*((x > 127) * np.uint8(255) for x in unpack_colors(values)))


def decode_values(values: np.ndarray, encoding: MaskEncoding) -> np.ndarray:
    """Return the class IDs of the values of one mask."""
    if encoding is MaskEncoding.BINARY and values.max() == 1:
        return values * WHITE
    if encoding in (MaskEncoding.BINARY, MaskEncoding.SUIM):
        return saturate_colors(values)
    return values


def read_class_ids(path: Path, encoding: MaskEncoding) -> np.ndarray:
    values, palette_indices = read_mask_file(path)
    if encoding is MaskEncoding.PALETTE and palette_indices is not None:
        return palette_indices
    if encoding is MaskEncoding.SUIM and values.min() == 0 < values.max() < 32:
        raise InputError(
            f"{path} has values from 0 to {values.max()}; "
            "expected SUIM's colors, as in the dataset's other masks"
        )
    return decode_values(values, encoding)


def compute_statistics(path: Path) -> MaskStatistics | None:
    def count_pixels(pixels: np.ndarray) -> Counter[int]:
        unique, counts = np.unique(pixels, return_counts=True)
        return Counter(dict(zip(unique.tolist(), counts.tolist(), strict=True)))

    try:
        values, indices = read_mask_file(path)
    except (InputError, OSError):  # reported when the mask is loaded, if the split uses it
        return None
    if indices is None:
        return MaskStatistics(count_pixels(values), Counter(), {})
    index_counts = count_pixels(indices)
    palette = {x: int(values.flat[np.argmax(indices == x)]) for x in index_counts}
    return MaskStatistics(count_pixels(values), index_counts, palette)


def detect_encoding(statistics: Sequence[MaskStatistics]) -> MaskEncoding:
    value_sets = [x.value_counts.keys() for x in statistics]
    values, counts = np.array([item for x in statistics for item in x.value_counts.items()]).T
    channels, saturated = np.array(unpack_colors(values)), saturate_colors(values)
    visible_counts = counts * (channels.max(0) >= 32)

    def is_saturated(tolerance: int) -> bool:
        """Return whether most visible pixels have each channel within `tolerance` of 0 or 255."""
        is_close = np.minimum(channels, np.abs(255 - channels)).max(0) <= tolerance
        return visible_counts[is_close].sum() > MIN_SATURATED_FRACTION * visible_counts.sum()

    has_color = counts[saturated >= COLOR_FLAG].sum() > 0.001 * visible_counts.sum()
    is_suim = has_color and is_saturated(32)
    # A paint program's yellow and blue are only close to SUIM's.
    if (has_color and YELLOW in saturated and is_saturated(96)) or (is_suim and BLUE in saturated):
        return MaskEncoding.SUIM
    if has_shared_palette(statistics):
        return MaskEncoding.PALETTE
    if is_suim:
        return MaskEncoding.SUIM
    is_smoothed = ((values >= MIN_NEAR_WHITE) & (values < WHITE)).any() and is_saturated(32)
    is_binary = is_smoothed or all(x <= {BLACK, 1} or x <= {BLACK, WHITE} for x in value_sets)
    return MaskEncoding.BINARY if is_binary else MaskEncoding.EXACT


def has_shared_palette(statistics: Sequence[MaskStatistics]) -> bool:
    """Return whether the palette indices denote classes, with 0 as the background.

    They do not after a PNG optimizer, which gives each file its own palette, in any order.
    """
    if any(not x.palette and x.value_counts.keys() != {BLACK} for x in statistics):
        return False
    entries = {entry for x in statistics for entry in x.palette.items()}
    palette = dict(entries)
    is_background_first = palette.get(0) == BLACK or BLACK not in palette.values()
    return len(palette) == len(entries) > 0 and is_background_first


def count_class_pixels(
    statistics: Sequence[MaskStatistics], encoding: MaskEncoding
) -> Counter[int]:
    pixel_counts: Counter[int] = Counter()
    for value_counts, index_counts, _ in statistics:
        if encoding is MaskEncoding.PALETTE and index_counts:
            pixel_counts.update(index_counts)
            continue
        class_ids = decode_values(np.array(list(value_counts)), encoding).tolist()
        for class_id, count in zip(class_ids, value_counts.values(), strict=True):
            pixel_counts[class_id] += count
    return pixel_counts


def read_label_map(paths: Sequence[Path]) -> dict[int, str]:
    """Return the class names by color, from the NAME:R,G,B:: lines of CVAT's labelmap.txt."""
    names = {}
    for path in paths:
        for line_number, line in read_lines(path):
            try:
                name, color = line.split(":")[:2]
                names[int(pack_colors(*np.array(color.split(","), np.uint8)))] = name
            except (OverflowError, TypeError, ValueError):
                raise InputError(
                    f"{path}, line {line_number}, is {line[:60]!r}; expected NAME:R,G,B::"
                ) from None
    return names


def detect_mask_format(
    root: Path, paths: Sequence[Path], label_maps: Sequence[Path], selection: ClassSelection
) -> tuple[MaskEncoding, ClassMap]:
    """Return and log the encoding and the classes of the masks `paths`."""
    statistics = [x for x in read_in_parallel(paths, compute_statistics) if x]
    if not statistics:
        read_in_parallel(paths, read_mask_file)  # raises each file's error
    names, default = read_label_map(label_maps), ClassMap()
    encoding = MaskEncoding.EXACT if names else detect_encoding(statistics)
    log.info("%s: mask encoding: %s", root, encoding.value)
    pixel_counts = count_class_pixels(statistics, encoding)
    if encoding is MaskEncoding.SUIM:
        names, default = SUIM_NAMES, SUIM_CLASSES
    elif encoding is MaskEncoding.BINARY:
        names = {WHITE: "1"}  # so that either value selects the class
    elif not names and 0 < max(pixel_counts.keys() - {WHITE}, default=0) <= MAX_CLASS_INDEX:
        default = ClassMap(ignored=frozenset({WHITE}))
    class_ids = [class_id for class_id, _ in pixel_counts.most_common()]
    classes = selection.map_classes(root, class_ids, names, default, background=BLACK)
    fish_fraction = sum(pixel_counts[x] for x in classes.fish) / pixel_counts.total()
    if fish_fraction > 0.5 and not (selection.fish or default.fish or label_maps):
        raise InputError(
            f"{root}: {fish_fraction:.0%} of the mask pixels would be fish, so the masks may be "
            f"inverted. Select the fish's value, such as 0 or 255, with {OPTION_NAMES}"
        )
    return encoding, classes
