"""Conversion of fish bounding boxes to masks, with SAM 2.1 (Ravi et al., 2024)."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from tqdm import tqdm

from uw_recon_ros.errors import InputError
from uw_recon_ros.utils.image_ops import fit_size, get_size

from ..data.annotations import draw_outlines
from ..data.classes import IGNORE_LABEL, ClassSelection
from ..data.files import DatasetFiles
from ..data.labeled_datasets import ANNOTATION_FORMATS, count_boxes, find_annotated_samples
from ..data.loading import (
    check_images_readable,
    get_pseudo_label_stem,
    read_sample_image,
    write_pseudo_label,
)
from ..data.samples import DatasetSample
from ..data.transforms import resize_image
from ..precision import DEVICE, autocast
from ..tensors import to_batch

INPUT_SIDE = 512  # pixels; half of SAM's native size is four times as fast, and accurate enough
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MIN_PREDICTED_IOU = 0.6  # SAM's estimate of a mask's quality
MIN_BOX_FRACTION = 0.15  # of a box's area that its mask must cover
BOX_MARGIN = 2  # pixels by which a mask may extend beyond its box


class SamBoxSegmenter:
    def __init__(self, model_name: str) -> None:
        from transformers import Sam2Config, Sam2Model

        config: Any = Sam2Config.from_pretrained(model_name)
        feature_sizes = [[INPUT_SIDE // stride] * 2 for stride in (4, 8, 16)]
        config.vision_config.backbone_feature_sizes = feature_sizes
        config.vision_config.backbone_config.image_size = [INPUT_SIDE, INPUT_SIDE]
        config.prompt_encoder_config.image_size = INPUT_SIDE
        self._model = Sam2Model.from_pretrained(model_name, config=config).eval()
        self._model.to(DEVICE)

    @torch.no_grad()
    def predict_mask(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return 255 on each object, and IGNORE_LABEL in each box whose mask is rejected.

        `boxes` are (left, top, right, bottom), normalized to [0, 1].
        """
        size, labels = get_size(image), np.zeros(image.shape[:2], np.uint8)
        resized = resize_image(image, (INPUT_SIDE, INPUT_SIDE))
        batch = to_batch([(resized / 255 - IMAGENET_MEAN) / IMAGENET_STD])
        prompts = torch.tensor(INPUT_SIDE * boxes[None], dtype=torch.float32)
        with autocast():
            output = self._model(
                pixel_values=batch.to(DEVICE),
                input_boxes=prompts.to(DEVICE),
                multimask_output=False,
            )
        mask_logits, predicted_ious = (
            x[0, :, 0].float().cpu().numpy() for x in (output.pred_masks, output.iou_scores)
        )
        for box, logits, predicted_iou in zip(boxes, mask_logits, predicted_ious, strict=True):
            corners = np.rint(box.reshape(2, 2) * size + [[-BOX_MARGIN], [BOX_MARGIN]])
            in_box = cv2.rectangle(np.zeros_like(labels), *corners.astype(int).tolist(), 1, -1) > 0
            mask = in_box & (cv2.resize(logits, size) > 0)
            if predicted_iou > MIN_PREDICTED_IOU and mask.sum() > MIN_BOX_FRACTION * in_box.sum():
                labels[mask] = 255
            else:
                labels[in_box & (labels == 0)] = IGNORE_LABEL
        return labels


def find_boxed_samples(root: Path, selection: ClassSelection) -> list[DatasetSample]:
    """Return the annotated images. Raises InputError if they have no fish or cannot be read."""
    samples = find_annotated_samples(DatasetFiles(root), selection)
    if not samples:
        raise InputError(
            f"no images with boxes or polygons found in {root}; expected {ANNOTATION_FORMATS}"
        )
    selection.check_all_matched()
    if not any(sample.classes.fish for sample in samples):
        raise InputError(f"the labels in {root} have no box or polygon of a fish class")
    check_images_readable(samples)
    return samples


def label_boxes(samples: Sequence[DatasetSample], model_name: str, output_directory: Path) -> None:
    """Write a pseudo-label for each sample: its outlines as they are, and its boxes segmented."""
    segmenter = SamBoxSegmenter(model_name) if count_boxes(samples) else None

    def draw_class(
        sample: DatasetSample, image: np.ndarray, class_ids: Collection[int]
    ) -> np.ndarray:
        assert sample.annotations is not None
        if not class_ids:
            return np.full(image.shape[:2], IGNORE_LABEL, np.uint8)
        labels = draw_outlines(sample.annotations, class_ids, get_size(image))
        boxes = sample.annotations.list_boxes(class_ids)
        return labels | segmenter.predict_mask(image, boxes) if segmenter and len(boxes) else labels

    for sample in tqdm(samples, "labeling", disable=None):
        image = read_sample_image(sample)
        image = resize_image(image, fit_size(get_size(image), INPUT_SIDE))
        # No class denotes bubbles, so their channel is ignored.
        channels = (sample.classes.fish, (), sample.classes.divers)
        labels = np.dstack([draw_class(sample, image, class_ids) for class_ids in channels])
        write_pseudo_label(
            output_directory, get_pseudo_label_stem(sample.image_path), image, labels
        )
