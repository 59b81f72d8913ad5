"""Real marine snow removed, before cameras that are nearly stationary."""

from itertools import islice

import cv2
import numpy as np

from common import print_table
from footage import make_footage_parser, select_sequences
from uw_recon_ros import Pipeline
from uw_recon_ros.pipeline.masks import ConnectedComponents
from uw_recon_ros.utils.image_ops import to_gray

SEQUENCES = ("reefwatch/fish20", "open-water-turtle", "bubbles", "deep-litter")
FRAME_COUNT, MEDIAN_WINDOW = 120, 9  # frames
MIN_EXCESS, MAX_SPECK_SIDE = 12, 8  # gray levels, and pixels
MAX_ROUGHNESS = 2.5  # gray levels
MAX_CHANGED_FRACTION = 0.02  # of pixels; above this, the camera is not stationary


def compute_roughness(gray):
    """Return the local mean of the absolute difference from the local median."""
    return cv2.blur(np.float32(cv2.absdiff(gray, cv2.medianBlur(gray, 9))), (21, 21))


def list_removed_specks(raw_frames, outputs):
    """Return, for each bright spot above the temporal median, whether half of it is gone."""
    is_removed, radius = [], MEDIAN_WINDOW // 2
    for index in range(radius, len(raw_frames) - radius, 3):
        window = slice(index - radius, index + radius + 1)
        excess = raw_frames[index] - np.median(raw_frames[window], axis=0).astype(np.float32)
        if np.mean(np.abs(excess) > MIN_EXCESS) > MAX_CHANGED_FRACTION:
            continue
        specks = ConnectedComponents(excess > MIN_EXCESS)
        remaining = specks.compute_means(excess - raw_frames[index] + outputs[index])
        is_speck = specks.boxes[:, 2:].max(1) <= MAX_SPECK_SIDE
        # Flicker on a textured surface also exceeds the median, but is not snow.
        is_speck &= specks.compute_means(compute_roughness(raw_frames[index])) < MAX_ROUGHNESS
        is_removed += list((remaining < specks.compute_means(excess) / 2)[is_speck])
    return is_removed


if __name__ == "__main__":
    args = make_footage_parser(__doc__).parse_args()
    args.sequence, rows = args.sequence or SEQUENCES, []
    pipeline = Pipeline(models=args.models, strength=0)
    for sequence in select_sequences(args, select_all=True):
        pipeline.reset()
        frames = list(islice(sequence.iterate_frames(), FRAME_COUNT))
        outputs = [to_gray(pipeline.process(frame, stamp).final) for _, stamp, frame in frames]
        is_removed = list_removed_specks([to_gray(frame) for *_, frame in frames], outputs)
        fraction = f"{np.mean(is_removed):.0%}" if is_removed else ""
        rows.append({"Sequence": sequence.name, "Specks": len(is_removed), "Removed": fraction})
    print_table(rows)
