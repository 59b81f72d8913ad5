"""The inputs that the odometry benchmarks compare, and a front end: ORB matching and KLT."""

from itertools import pairwise

import cv2
import numpy as np

from uw_recon_ros import Pipeline
from uw_recon_ros.utils.image_ops import get_size, to_gray

INPUT_NAMES = ("raw", "CLAHE", "restored", "navigation")
CLAHE_CLIP_LIMIT = 3.0
ORB_FEATURE_COUNT = 1000
LOWE_RATIO = 0.8
MIN_DISPLACEMENT = 3.0  # pixels; rejects features fixed to the camera, such as burnt-in text
EPIPOLAR_TOLERANCE = 1.5  # pixels
MIN_INLIERS = 30  # a pair with fewer counts as lost
MAX_CORNERS, CORNER_QUALITY, CORNER_SPACING = 200, 0.01, 10
MAX_FORWARD_BACKWARD_ERROR = 1.0  # pixels


def add_input_argument(parser):
    parser.add_argument("--input", nargs="+", choices=INPUT_NAMES, default=INPUT_NAMES)


def process_with_pipeline(frames, engines):
    pipeline, outputs = Pipeline(engines=engines), {"restored": {}, "navigation": {}}
    for index, stamp, frame in frames:
        result = pipeline.process(frame, stamp)
        outputs["restored"][index] = to_gray(result.restored)
        outputs["navigation"][index] = result.navigation
    return outputs


def compute_inputs(frames, input_names, engines, process_frames=process_with_pipeline):
    """Return grayscale images by input name and frame index, from (index, stamp, BGR) tuples."""
    clahe, raw = cv2.createCLAHE(CLAHE_CLIP_LIMIT), {index: to_gray(x) for index, _, x in frames}
    inputs = {"raw": raw, "CLAHE": {index: clahe.apply(image) for index, image in raw.items()}}
    if set(input_names) - set(inputs):
        inputs |= process_frames(frames, engines)
    return {name: inputs[name] for name in input_names}


def count_inliers(previous, current):
    """Return the number of moving ORB matches that are consistent with one fundamental matrix."""
    orb = cv2.ORB_create(ORB_FEATURE_COUNT)
    query_keypoints, query_descriptors = orb.detectAndCompute(previous, None)
    train_keypoints, train_descriptors = orb.detectAndCompute(current, None)
    if min(len(query_keypoints), len(train_keypoints)) < 2:
        return 0
    neighbors = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(query_descriptors, train_descriptors, 2)
    matches = [best for best, second in neighbors if best.distance < LOWE_RATIO * second.distance]
    pairs = np.float32(
        [(query_keypoints[m.queryIdx].pt, train_keypoints[m.trainIdx].pt) for m in matches]
    ).reshape(-1, 2, 2)
    pairs = pairs[np.linalg.norm(pairs[:, 0] - pairs[:, 1], axis=1) > MIN_DISPLACEMENT]
    if len(pairs) < 15:  # the minimum for OpenCV's RANSAC
        return 0
    inliers = cv2.findFundamentalMat(pairs[:, 0], pairs[:, 1], cv2.FM_RANSAC, EPIPOLAR_TOLERANCE)[1]
    return 0 if inliers is None else int(np.count_nonzero(inliers))


def track_points(previous, current, points, max_error):
    """Return the Nx2 `points` in `current`, and which of them pass a forward-backward check."""
    if not len(points):
        return points, np.zeros(0, bool)
    forward, forward_status, _ = cv2.calcOpticalFlowPyrLK(previous, current, points, None)
    backward, backward_status, _ = cv2.calcOpticalFlowPyrLK(current, previous, forward, None)
    is_tracked = (forward_status & backward_status).ravel() > 0
    return forward, is_tracked & (np.linalg.norm(backward - points, axis=1) < max_error)


def detect_corners(image):
    corners = cv2.goodFeaturesToTrack(image, MAX_CORNERS, CORNER_QUALITY, CORNER_SPACING)
    return np.zeros((0, 2), np.float32) if corners is None else corners[:, 0]


def compute_track_lengths(frames, points):
    """Return, for each of `points` in the first frame, the number of frames it is tracked into."""
    lengths, active_indices = np.zeros(len(points)), np.arange(len(points))
    for previous, current in pairwise(frames):
        forward, is_valid = track_points(previous, current, points, MAX_FORWARD_BACKWARD_ERROR)
        is_valid &= ((forward >= 0) & (forward < get_size(current))).all(1)
        points, active_indices = forward[is_valid], active_indices[is_valid]
        lengths[active_indices] += 1
    return lengths
