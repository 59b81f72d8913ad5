"""Training examples for `adapt`: the site's frames, with pasted fish to prevent forgetting."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from uw_recon_ros.pipeline.motion.frame_difference import normalize_frame_difference
from uw_recon_ros.simulation.seabed import render_seabed_texture
from uw_recon_ros.utils.image_ops import get_size, to_float32

from ..data import transforms
from ..data.synthetic import motion, occluders
from ..labeling.motion_labels import LabeledFrame, PixelLabel

RENDERED_SEABED_PROBABILITY = 0.25
HARD_FRAME_PROBABILITY = 0.7  # of sampling only among the frames that have a detection
PASTE_FISH_PROBABILITY = 0.7
SITE_SPRITE_PROBABILITY = 0.5  # of pasting one of the site's fish instead of a rendered one
JITTER_WATER_PROBABILITY = 0.3
MOTION_PROBABILITY = 0.5  # of a nonzero frame difference, as a stream's frames have
RENDERED_SPRITE_COUNT = 48
MIN_FISH_FRAME_FRACTION = 0.1  # of frames with an OCCLUDER label, above which the site has fish


class AdaptationDataset:
    def __init__(self, frames: Sequence[LabeledFrame]) -> None:
        self._frames = frames
        self._hard_frames = [frame for frame in frames if frame.has_detection] or frames
        self._size = get_size(frames[0].sample.image)
        self._rendered_sprites = occluders.render_fish_sprites(RENDERED_SPRITE_COUNT)
        fish_samples = [
            (
                frame.sample.image,
                np.atleast_3d(255 * (self._upsample_labels(frame) == PixelLabel.OCCLUDER)),
            )
            for frame in frames
            if PixelLabel.OCCLUDER in frame.labels
        ]
        self.site_has_fish = len(fish_samples) > MIN_FISH_FRAME_FRACTION * len(frames)
        self._site_sprites = occluders.extract_fish_sprites(fish_samples)
        seabed_bgr = render_seabed_texture(np.random.default_rng(0xBED), 2 * self._size[0])
        self._seabed_texture = np.asarray(255 * seabed_bgr[..., ::-1], np.uint8)

    def sample_example(self, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return an augmented float image, and its PixelLabel map of the same size."""
        if rng.random() < RENDERED_SEABED_PROBABILITY:
            (seabed,) = transforms.apply_random_crop(
                (self._seabed_texture,), self._size, rng, 0.3, 0.7, max_degrees=180
            )
            image = transforms.simulate_water(to_float32(seabed), rng)
            labels = np.full(image.shape[:2], PixelLabel.UNDETECTED, np.uint8)
        else:
            frames = self._hard_frames if rng.random() < HARD_FRAME_PROBABILITY else self._frames
            image, labels = self._crop_frame(frames[int(rng.integers(len(frames)))], rng)
        for _ in range(rng.integers(1, 4) if rng.random() < PASTE_FISH_PROBABILITY else 0):
            use_site_sprite = self._site_sprites and rng.random() < SITE_SPRITE_PROBABILITY
            sprites = self._site_sprites if use_site_sprite else self._rendered_sprites
            alpha = occluders.add_fish(image, rng, sprites[rng.integers(len(sprites))])
            labels[cv2.dilate(alpha, None, iterations=4) > 0.1] = PixelLabel.UNKNOWN
            labels[alpha > 0.5] = PixelLabel.OCCLUDER
        image = transforms.apply_gain_offset(image, rng.uniform(0.9, 1.1, 3))
        if rng.random() < JITTER_WATER_PROBABILITY:
            image = transforms.jitter_water(image, rng, 0.4)
        return image.clip(0, 1), labels

    def _crop_frame(self, frame: LabeledFrame, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        # The labels are one-hot encoded, because the crop interpolates.
        one_hot = np.eye(4, dtype=np.uint8)[self._upsample_labels(frame)] * np.uint8(255)
        image, one_hot = transforms.apply_random_crop(
            (frame.sample.image, one_hot), self._size, rng, 0.55, 1.15, max_degrees=8
        )
        return to_float32(image), one_hot.argmax(2).astype(np.uint8)

    def _upsample_labels(self, frame: LabeledFrame) -> np.ndarray:
        return cv2.resize(frame.labels, self._size, interpolation=cv2.INTER_NEAREST_EXACT)


def sample_frame_difference(image: np.ndarray, labels: np.ndarray, rng: Generator) -> np.ndarray:
    """Return an example's `change` input: synthetic motion of its occluders, or else zeros."""
    moving_mask = labels[::2, ::2] == PixelLabel.OCCLUDER
    if rng.random() >= MOTION_PROBABILITY:
        return np.zeros(moving_mask.shape, np.float32)
    gray = 255 * cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), get_size(moving_mask))
    return normalize_frame_difference(
        motion.synthesize_frame_difference(gray, moving_mask, np.zeros_like(moving_mask), rng)
    )
