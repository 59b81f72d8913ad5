"""End-to-end evaluation of a bundle through `Pipeline`. Score keys are `evaluate`'s JSON keys."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from tqdm import tqdm

from uw_recon_ros import Pipeline, Result, Source
from uw_recon_ros.backends import BackendManager
from uw_recon_ros.baseline import apply_gray_world_clahe
from uw_recon_ros.utils.image_ops import from_float32, to_float32

from . import metrics
from .data.classes import IGNORE_LABEL
from .data.loading import check_has_labels, read_labeled_sample, read_pair, read_sample_image
from .data.samples import DatasetSample
from .data.synthetic import occluders, structures
from .data.transforms import resize_image, swap_red_blue

IMAGE_SIZE = (256, 256)
IOU_KEYS = {"fish": "fish_iou", "bubbles": "bubbles_iou"}  # in the order of the label channels
STRUCTURE_KEYS: dict[structures.Renderer, str] = {
    structures.render_buoy: "buoy_filled",
    structures.render_ladder: "ladder_filled",
    structures.render_cone: "cone_filled",
}
Scores = dict[str, float]


@dataclass
class BundleEvaluator:
    engines: BackendManager

    def evaluate_restoration(self, pairs: Sequence[DatasetSample]) -> Scores:
        """Return image quality metrics, at IMAGE_SIZE except for `*_own_size` and clipping."""
        pipeline = self._create_pipeline()

        def score_sample(sample: DatasetSample) -> Scores:
            full_raw, full_reference = read_pair(sample, None)
            raw, reference = (resize_image(x, IMAGE_SIZE) for x in (full_raw, full_reference))
            restored, full_restored = (
                swap_red_blue(pipeline.restore(swap_red_blue(x))) for x in (raw, full_raw)
            )
            baseline = swap_red_blue(apply_gray_world_clahe(swap_red_blue(raw)))
            return {
                "psnr": metrics.compute_psnr(restored, reference),
                "ssim": metrics.compute_ssim(restored, reference),
                "uiqm": metrics.compute_uiqm(restored),
                "uciqe": metrics.compute_uciqe(restored),
                "psnr_own_size": metrics.compute_psnr(full_restored, full_reference),
                "ssim_own_size": metrics.compute_ssim(full_restored, full_reference),
                "newly_clipped": metrics.compute_clipped_fraction(full_raw, full_restored),
                "psnr_raw": metrics.compute_psnr(raw, reference),
                "psnr_clahe": metrics.compute_psnr(baseline, reference),
            }

        return compute_mean_scores(pairs, score_sample, "restoration")

    def evaluate_detection(self, samples: Sequence[DatasetSample]) -> Scores:
        """Return each class's pooled IoU, and the fraction of diver pixels that are inpainted."""
        class_pipelines = {name: self._create_pipeline(occluders=name) for name in IOU_KEYS}
        default_pipeline = self._create_pipeline()
        intersections, unions = Counter[str](), Counter[str]()
        labeled_pixel_count = diver_pixel_count = inpainted_diver_pixel_count = 0
        for sample in tqdm(samples, "detection", leave=False, disable=None):
            full_rgb, full_labels = read_labeled_sample(sample, None)
            rgb, labels = (resize_image(x, IMAGE_SIZE) for x in (full_rgb, full_labels))
            # Resizing also produces IGNORE_LABEL on a fish's outline, which is scored.
            is_ignored = (
                resize_image((full_labels[..., 0] == IGNORE_LABEL).astype(np.float32), IMAGE_SIZE)
                > 0.5
            )
            labeled_pixel_count += int((full_labels > IGNORE_LABEL).sum())
            bgr = swap_red_blue(rgb)
            for channel, (name, pipeline) in enumerate(class_pipelines.items()):
                predicted, label = pipeline.process(bgr).mask > 0, labels[..., channel]
                valid = np.abs(label - 127.5) > 25 if name == "bubbles" else ~is_ignored
                intersections[name] += np.sum(predicted & (label > 127) & valid)
                unions[name] += np.sum((predicted | (label > 127)) & valid)
            diver = (labels[..., 2] > 127) & ~is_ignored
            inpainted = get_inpainted_mask(default_pipeline.process(bgr))
            diver_pixel_count += int(diver.sum())
            inpainted_diver_pixel_count += int(inpainted[diver].sum())
        check_has_labels(labeled_pixel_count, "the evaluated images")
        scores = {key: intersections[name] / max(unions[name], 1) for name, key in IOU_KEYS.items()}
        return scores | {"diver_filled": inpainted_diver_pixel_count / max(diver_pixel_count, 1)}

    def evaluate_false_positives(self, negatives: Sequence[DatasetSample]) -> Scores:
        """Return false positive rates on `negatives`, unmodified and with held-out structures."""
        pipeline, rng = self._create_pipeline(), np.random.default_rng(0)

        def find_inpainted_pixels(rgb: np.ndarray) -> np.ndarray:
            return get_inpainted_mask(pipeline.process(swap_red_blue(rgb)))

        def score_sample(sample: DatasetSample) -> Scores:
            image = read_sample_image(sample)
            scores = {"clear_inpainted": float(find_inpainted_pixels(image).any())}
            for renderer in structures.HELD_OUT_RENDERERS:
                canvas = to_float32(resize_image(image, (384, 256)))
                structure = structures.add_structure(canvas, rng, renderer) > 0.5
                inpainted = find_inpainted_pixels(from_float32(canvas, image))[structure]
                scores[STRUCTURE_KEYS[renderer]] = inpainted.sum() / max(inpainted.size, 1)
            return scores

        return compute_mean_scores(negatives, score_sample, "false positives")

    def evaluate_inpainting(
        self, samples: Sequence[DatasetSample], fish_sprites: Sequence[np.ndarray]
    ) -> Scores:
        """Return the PSNR inside random fish-shaped holes."""
        pipeline, rng = self._create_pipeline(occluders=()), np.random.default_rng(0)

        def score_sample(sample: DatasetSample) -> Scores:
            original = swap_red_blue(resize_image(read_sample_image(sample), IMAGE_SIZE))
            hole = occluders.generate_fish_hole(rng, IMAGE_SIZE, fish_sprites)
            if not hole.any():
                return {}
            occluded = original.copy()
            occluded[hole] = cv2.mean(original)[:3]
            psnr, telea_psnr = compute_inpainting_psnr(pipeline, original, occluded, hole, hole)
            return {"hole_psnr": psnr, "hole_psnr_telea": telea_psnr}

        return compute_mean_scores(samples, score_sample, "inpainting")

    def evaluate_diver_inpainting(
        self, samples: Sequence[DatasetSample], fish_sprites: Sequence[np.ndarray]
    ) -> Scores:
        """Return the PSNR of diver pixels behind a pasted fish, as in the inpainting paper."""
        pipeline, rng = self._create_pipeline(occluders=()), np.random.default_rng(0)

        def score_sample(sample: DatasetSample) -> Scores:
            image, labels = read_labeled_sample(sample, IMAGE_SIZE)
            diver = labels[..., 2] > 127
            for _ in range(50 if diver.any() else 0):
                canvas, sprite = to_float32(image), fish_sprites[rng.choice(len(fish_sprites))]
                hole = occluders.add_fish(canvas, rng, sprite) > 0.02
                if 0.1 < hole[diver].mean() < 0.4:
                    occluded = swap_red_blue(from_float32(canvas, image))
                    psnr, telea_psnr = compute_inpainting_psnr(
                        pipeline, swap_red_blue(image), occluded, hole, hole & diver
                    )
                    return {"diver_hole_psnr": psnr, "diver_hole_psnr_telea": telea_psnr}
            return {}

        return compute_mean_scores(samples, score_sample, "diver inpainting")

    def _create_pipeline(self, **settings: object) -> Pipeline:
        return Pipeline(engines=self.engines, **settings)  # type: ignore[arg-type]


def compute_mean_scores(
    samples: Sequence[DatasetSample],
    score_sample: Callable[[DatasetSample], Scores],
    description: str,
) -> Scores:
    """Return each score's mean over the samples that have it, showing a progress bar."""
    values_by_key = defaultdict(list)
    for sample in tqdm(samples, description, leave=False, disable=None):
        for key, value in score_sample(sample).items():
            values_by_key[key].append(value)
    return {key: float(np.mean(values)) for key, values in values_by_key.items()}


def get_inpainted_mask(result: Result) -> np.ndarray:
    if result.source is None:
        return np.zeros(result.mask.shape, bool)
    return np.isin(result.source, (Source.MEMORY, Source.NETWORK))


def compute_inpainting_psnr(
    pipeline: Pipeline,
    original: np.ndarray,
    occluded: np.ndarray,
    hole: np.ndarray,
    region: np.ndarray,
) -> tuple[float, float]:
    """Inpaint `hole`. Return the pipeline's PSNR and the Telea baseline's, inside `region`."""
    target, result = pipeline.restore(original)[region], pipeline.process(occluded, mask=hole)
    telea = cv2.inpaint(result.restored, result.mask, 3, cv2.INPAINT_TELEA)
    return (
        metrics.compute_psnr(result.final[region], target),
        metrics.compute_psnr(telea[region], target),
    )
