"""Drift of a KLT front end on the fixed reef cameras, as they are and with a known pan."""

from itertools import islice, pairwise

import cv2
import numpy as np

from common import print_table
from footage import make_footage_parser, select_sequences
from odometry import add_input_argument, compute_inputs, track_points
from uw_recon_ros import Pipeline
from uw_recon_ros.utils.image_ops import get_size

FIRST_FRAME, FRAME_COUNT = 10, 120  # the pipeline also gets the frames before FIRST_FRAME
MAX_CORNERS, CORNER_QUALITY, CORNER_SPACING = 150, 0.01, 15
MAX_FORWARD_BACKWARD_ERROR = 0.5  # pixels
MAX_STATIC_DISPLACEMENT = 0.5  # pixels per frame; a track that exceeds it is moving
RANSAC_THRESHOLD = 1.0  # pixels
PROBES = np.array([[[0.2, 0.2], [0.8, 0.2], [0.2, 0.8], [0.8, 0.8]]])  # where drift is measured
PAN_STEP = np.array([0.8, 0.3])  # pixels per frame


def replenish_corners(image, points):
    """Return `points`, and enough new corners between them to reach MAX_CORNERS."""
    if len(points) == MAX_CORNERS:
        return points
    mask = np.full(image.shape, 255, np.uint8)
    for point in points.astype(int).tolist():
        cv2.circle(mask, point, CORNER_SPACING, 0, -1)
    corners = cv2.goodFeaturesToTrack(
        image, MAX_CORNERS - len(points), CORNER_QUALITY, CORNER_SPACING, mask=mask
    )
    return points if corners is None else np.vstack([points, corners[:, 0]])


def iterate_tracks(images):
    """Yield the start and end points of the valid tracks of each consecutive pair of images."""
    points = np.zeros((0, 2), np.float32)
    for previous, current in pairwise(images):
        starts = replenish_corners(previous, points)
        ends, is_valid = track_points(previous, current, starts, MAX_FORWARD_BACKWARD_ERROR)
        points = ends[is_valid]
        yield starts[is_valid], points


def measure_drift(images, true_step=(0, 0)):
    """Return the largest error of the accumulated motion, the moving fraction and the track count.

    The scene is displaced by `true_step` pixels in each frame.
    """
    probes, transform, rows = PROBES * get_size(images[0]), np.eye(3), []
    for step_count, (starts, ends) in enumerate(iterate_tracks(images), 1):
        cv2.setRNGSeed(0)
        if len(starts) >= 2:
            step, _ = cv2.estimateAffinePartial2D(starts, ends, None, cv2.RANSAC, RANSAC_THRESHOLD)
            transform = transform if step is None else np.vstack([step, [0, 0, 1]]) @ transform
        expected = probes + np.multiply(true_step, step_count)
        error = np.linalg.norm(cv2.perspectiveTransform(probes, transform) - expected, axis=2)
        is_moving = np.linalg.norm(ends - starts - true_step, axis=1) > MAX_STATIC_DISPLACEMENT
        rows.append((error.mean(), is_moving.sum() / max(len(starts), 1), len(starts)))
    errors, moving_fractions, track_counts = np.transpose(rows)
    return errors.max(), moving_fractions.mean(), track_counts.mean()


def add_pan(frames):
    """Return crops of `frames` through a window that moves by PAN_STEP in each frame."""
    size = np.subtract(get_size(frames[0][2]), np.ceil(PAN_STEP * FRAME_COUNT)).astype(int)
    transforms = (np.c_[np.eye(2), -index * PAN_STEP] for index in range(len(frames)))
    return [
        (index, stamp, cv2.warpAffine(frame, transform, size, flags=cv2.INTER_CUBIC))
        for (index, stamp, frame), transform in zip(frames, transforms, strict=True)
    ]


def measure_sequence(sequence, input_names, engines):
    """Return `measure_drift`'s results and the error of the pan, by input name."""
    frames = list(islice(sequence.iterate_frames(), FRAME_COUNT))
    fixed, panned = (compute_inputs(x, input_names, engines) for x in (frames, add_pan(frames)))
    return {
        name: (
            *measure_drift(list(fixed[name].values())[FIRST_FRAME:]),
            measure_drift(list(panned[name].values())[FIRST_FRAME:], -PAN_STEP)[0],
        )
        for name in input_names
    }


def format_row(title, input_name, drift, moving_fraction, track_count, pan_error):
    return {
        "Sequence": title,
        "Input": input_name,
        "Drift, px": drift,
        "Moving tracks": f"{moving_fraction:.1%}",
        "Tracks": f"{track_count:.0f}",
        "Pan error, px": pan_error,
    }


def measure_sequences(args):
    engines, results = Pipeline(models=args.models).engines, []
    for sequence in select_sequences(args, select_all=True):
        if sequence.name.startswith("reefwatch/"):
            results.append(measure_sequence(sequence, args.input, engines))
            yield from (format_row(sequence.name, name, *x) for name, x in results[-1].items())
    for name in args.input if results else ():
        yield format_row("Mean", name, *np.mean([result[name] for result in results], 0))


if __name__ == "__main__":
    parser = make_footage_parser(__doc__)
    add_input_argument(parser)
    print_table(measure_sequences(parser.parse_args()))
