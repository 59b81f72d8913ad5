"""Velocities of regions relative to the background, in low-resolution pixels per second."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..masks import ConnectedComponents
from ..motion.dense_flow import FramePair
from ..motion.warp import compute_cell_centers


def compute_centroids(labels: np.ndarray, label_count: int) -> np.ndarray:
    """Return the mean (x, y) of each label's pixels."""
    size = labels.shape[::-1]
    indices = np.flatnonzero(labels)
    points, pixel_labels = (
        compute_cell_centers(size, size).reshape(-1, 2)[indices],
        labels.take(indices),
    )
    sums = [np.bincount(pixel_labels, coordinates, label_count) for coordinates in points.T]
    return np.transpose(sums / np.bincount(pixel_labels, minlength=label_count).clip(1))


def estimate_velocities(
    regions: ConnectedComponents,
    pair: FramePair,
    parents: np.ndarray,
    previous_labels: np.ndarray,
    previous_velocities: np.ndarray,
) -> np.ndarray:
    """Return, for each region, the hypothesis that predicts its texture best.

    Dense flow loses a small or fast fish, and a centroid jumps when regions merge or split.
    `parents` has each region's label in `previous_labels`, or 0.
    """
    to_flow = -2 * pair.interval  # a flow is backward, and in GrayFrame pixels
    mean_flows = np.transpose([regions.compute_means(x) for x in cv2.split(pair.residual_flow)])
    aligned_labels = pair.warp_by_camera_motion(previous_labels, cv2.INTER_NEAREST)
    shifts = compute_centroids(regions.labels, regions.count)
    shifts -= compute_centroids(aligned_labels, len(previous_velocities))[parents]
    shifts *= (parents > 0)[:, None]
    hypotheses = np.array(
        [mean_flows / to_flow, shifts / pair.interval, previous_velocities[parents]], np.float32
    )
    hypotheses[:, 0] = 0
    errors = [
        regions.compute_means(pair.compute_warp_error(flows.take(regions.labels, axis=0)))
        for flows in hypotheses * np.float32(to_flow)
    ]
    return hypotheses[np.argmin(errors, axis=0), np.arange(regions.count)]


def compute_velocity_field(
    label_images: Sequence[np.ndarray], velocities: Sequence[np.ndarray]
) -> np.ndarray | None:
    """Return the velocity of each pixel's nearest region, which covers the pixels it will enter.

    Each of `velocities` is indexed by the labels of one of `label_images`. None without a region.
    """
    if not any(len(x) > 1 for x in velocities):
        return None
    labels, offset = np.zeros(label_images[0].shape, np.int32), 0
    for image, image_velocities in zip(label_images, velocities, strict=True):
        np.add(image, offset, labels, where=image > 0)
        offset += len(image_velocities)
    # This numbers the regions' pixels in row-major order, from 1.
    _, nearest_pixels = cv2.distanceTransformWithLabels(
        (labels == 0).view(np.uint8), cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return np.concatenate(velocities)[labels[labels > 0]].take(nearest_pixels - 1, axis=0)
