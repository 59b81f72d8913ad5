"""Small simulated data sets for the trainer."""

import cv2
import numpy as np
from PIL import Image

from uw_recon_ros.simulation import DiveSimulator
from uw_recon_training.data.classes import ClassSelection
from uw_recon_training.data.labeled_datasets import find_labeled_parts
from uw_recon_training.data.loading import read_labeled_image

IMAGE = np.full((48, 64, 3), (50, 120, 140), np.uint8)  # RGB
FISH, DIVER = np.zeros((2, 48, 64), bool)  # masks of two objects in IMAGE
FISH[12:24, 8:32] = DIVER[30:42, 40:56] = True


def write_files(root, contents_by_name):
    """Write text, bytes, RGB or grayscale arrays, and Pillow images. Return `root` as text."""
    for name, content in contents_by_name.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path)
    return str(root)


def read_labels(root, fish_classes=(), diver_classes=()):
    """Return the fish, bubbles and diver labels of each image of a dataset, channels first."""
    selection = ClassSelection(fish_classes, diver_classes)
    samples = find_labeled_parts([str(root)], selection, "", ["test"])["test"]
    return np.array([read_labeled_image(x, None).labels.transpose(2, 0, 1) for x in samples])


def write_datasets(root):
    """Write `pairs` of water and air images, and `labeled` images with masks in SUIM's colors."""
    water, air = (
        DiveSimulator((192, 128), fish_count=3),
        DiveSimulator((192, 128), water="air", fish_count=0),
    )
    for index in range(8):
        frame = water.render_frame(index)
        for directory, image in {
            "pairs/input": frame.background,
            "pairs/target": air.render_frame(index).background,
            "labeled/images": frame.camera,
            "labeled/masks": np.uint8(frame.fish[..., None] * (0, 255, 255)),
        }.items():
            (root / directory).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(root / directory / f"{index}.png"), image)
    return root
