"""Inpainting PSNR and marine snow recall on the real sequences."""

from itertools import islice

import cv2
import numpy as np

from common import print_table
from footage import make_footage_parser, select_sequences
from uw_recon_ros import Pipeline, Source
from uw_recon_ros.simulation import DiveSimulator
from uw_recon_ros.utils.image_ops import from_float32, get_size, to_float32
from uw_recon_training.metrics import compute_psnr

HOLE_FRAME_COUNT, SNOW_FRAME_COUNT = 100, 40


def make_moving_hole(size, step):
    """Return the mask of an ellipse, a quarter of the frame wide, that crosses it in 40 steps."""
    (width, height), hole = size, np.zeros(size[::-1], np.uint8)
    center = int(width * (step % 50 - 5) / 40), int(height * (0.55 + 0.15 * np.sin(step / 9)))
    return cv2.ellipse(hole, center, (width // 8, height // 10), 15, 0, 360, 255, -1)


def measure_hole_psnr(engines, sequence):
    """Return the PSNR in a moving hole, against the same stream restored without it."""
    reference, pipeline, scores = Pipeline(engines=engines), Pipeline(engines=engines), []
    for step, (_, stamp, frame) in enumerate(islice(sequence.iterate_frames(), HOLE_FRAME_COUNT)):
        hole, expected = make_moving_hole(get_size(frame), step), reference.restore(frame, stamp)
        occluded = np.where(hole[..., None], np.uint8(frame.mean((0, 1))), frame)
        result, in_hole = pipeline.process(occluded, stamp, hole), hole > 0
        if in_hole.any():
            outputs = result.final, cv2.inpaint(result.restored, hole, 3, cv2.INPAINT_TELEA)
            psnrs = [compute_psnr(x[in_hole], expected[in_hole]) for x in outputs]
            scores.append([*psnrs, np.mean(result.source[in_hole] == Source.MEMORY)])
    psnr, telea_psnr, keyframe_fraction = np.mean(scores, 0)
    return {
        "Hole PSNR, dB": psnr,
        "Telea": telea_psnr,
        "Gain": psnr - telea_psnr,
        "From keyframes": keyframe_fraction,
    }


def measure_snow_recall(engines, sequence):
    pipeline, hits = Pipeline(engines=engines), []
    simulator = DiveSimulator((64, 64), seed=11, fish_count=0, snow_count=150)
    for _, stamp, frame in islice(sequence.iterate_frames(), SNOW_FRAME_COUNT):
        canvas = to_float32(frame)
        snow_mask = simulator.add_occluders(canvas, stamp)[2]
        hits.append(pipeline.process(from_float32(canvas, frame), stamp).mask[snow_mask] > 0)
    return {"Added snow masked": np.concatenate(hits).mean()}


if __name__ == "__main__":
    args = make_footage_parser(__doc__).parse_args()
    engines = Pipeline(models=args.models).engines
    print_table(
        {"Sequence": sequence.name, "Hz": sequence.frame_rate}
        | measure_hole_psnr(engines, sequence)
        | measure_snow_recall(engines, sequence)
        for sequence in select_sequences(args)
    )
