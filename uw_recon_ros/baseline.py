"""The classical enhancement method that the benchmarks use as their baseline."""

import cv2
import numpy as np


def apply_gray_world_clahe(bgr: np.ndarray) -> np.ndarray:
    """Apply gray-world white balance, then CLAHE with 8x8 tiles to the L channel of Lab."""
    means = np.array(cv2.mean(bgr)[:3]) + 1e-6
    lab = cv2.cvtColor(cv2.transform(bgr, np.diag(means.mean() / means)), cv2.COLOR_BGR2Lab)
    cv2.insertChannel(cv2.createCLAHE(2.0, (8, 8)).apply(cv2.extractChannel(lab, 0)), lab, 0)
    return cv2.cvtColor(lab, cv2.COLOR_Lab2BGR)
