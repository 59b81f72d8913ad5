"""Localization error of SIFT and KLT, between a real frame and a known warp of it."""

from itertools import islice

import cv2
import numpy as np

import odometry
from common import print_table
from footage import make_footage_parser, select_sequences
from uw_recon_ros import Pipeline
from uw_recon_ros.utils.image_ops import get_size

FRAME_INDEX = 5
# About the origin: a rotation of 1 degree, a scale of 1.02 and a subpixel translation.
WARP = cv2.getRotationMatrix2D((0, 0), 1, 1.02) + np.array([[0, 0, -8.3], [0, 0, 2.4]])
NOISE_SIGMA = 2.0  # gray levels, independent in each frame and channel
SIFT_FEATURE_COUNT = 1000
MAX_REPEAT_DISTANCE = 1.5  # pixels


def make_frame_pair(frame):
    """Return `frame` and its warp with noise, as two consecutive frames of a stream."""
    warped = cv2.warpAffine(
        frame, WARP, get_size(frame), flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT
    )
    noisy = np.random.default_rng(0).normal([frame, warped], NOISE_SIGMA)
    return [(i, i / 30, np.uint8(x.round().clip(0, 255))) for i, x in enumerate(noisy)]


def warp_points(points):
    return points @ WARP[:, :2].T + WARP[:, 2]


def measure_pair(first, second):
    sift = cv2.SIFT_create(SIFT_FEATURE_COUNT)
    starts, ends = (np.reshape([x.pt for x in sift.detect(i)], (-1, 2)) for i in (first, second))
    distances = np.linalg.norm(warp_points(starts)[:, None] - ends, axis=2).min(1, initial=np.inf)
    distances = distances[distances < MAX_REPEAT_DISTANCE]
    corners = odometry.detect_corners(first)
    tracked, is_valid = odometry.track_points(
        first, second, corners, odometry.MAX_FORWARD_BACKWARD_ERROR
    )
    track_errors = np.linalg.norm(tracked - warp_points(corners), axis=1)[is_valid]
    return {
        "Repeated SIFT features": len(distances),
        "SIFT error, px": np.median(distances) if len(distances) else "",
        "KLT error, px": np.median(track_errors),
    }


def measure_sequences(args):
    engines = Pipeline(models=args.models).engines
    for sequence in select_sequences(args):
        _, _, frame = next(islice(sequence.iterate_frames(), FRAME_INDEX, None))
        inputs = odometry.compute_inputs(make_frame_pair(frame), args.input, engines)
        for name, images in inputs.items():
            yield {"Sequence": sequence.name, "Input": name} | measure_pair(*images.values())


if __name__ == "__main__":
    parser = make_footage_parser(__doc__)
    odometry.add_input_argument(parser)
    print_table(measure_sequences(parser.parse_args()))
