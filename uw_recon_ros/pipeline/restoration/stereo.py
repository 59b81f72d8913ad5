"""One color correction for a camera group: spatially uniform, to preserve stereo matching."""

from collections.abc import Sequence

import numpy as np

from ...backends import Correction
from .correction import correct_preview

# Ridge prior: color directions with less variance keep the network's mean correction.
PRIOR_VARIANCE = 1e-4


def fit_group_correction(correction: Correction, previews: Sequence[np.ndarray]) -> Correction:
    """Return the first camera's `correction`, made uniform if the group has several cameras."""
    return correction if len(previews) == 1 else fit_uniform_correction(correction, previews[0])


def fit_uniform_correction(correction: Correction, preview: np.ndarray) -> Correction:
    """Return the least-squares matrix and constant offset that match `correction` on `preview`."""
    raw, restored = preview.reshape(-1, 3), correct_preview(preview, correction).reshape(-1, 3)
    prior_matrix = correction.gain.mean((0, 1))[:, None] * correction.matrix
    centered, prior_weight = raw - raw.mean(0), PRIOR_VARIANCE * len(raw)
    covariance = centered.T @ centered + prior_weight * np.eye(3)
    matrix = np.linalg.solve(covariance, centered.T @ restored + prior_weight * prior_matrix.T).T
    offset = restored.mean(0) - matrix @ raw.mean(0)
    ones = np.ones_like(preview)
    return Correction(matrix.astype(np.float32, order="C"), ones, ones * offset.astype(np.float32))
