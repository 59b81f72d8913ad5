"""Loading of datasets into memory, so that every invalid file is reported before training.

Images and videos are read by the runtime's readers, so the networks are trained on the same
pixels that `uw-recon process` passes to them. The returned images are RGB, HWC, uint8.
"""

import os
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

import cv2
import numpy as np

from uw_recon_ros.errors import InputError
from uw_recon_ros.recordings.frames import recorded_frames
from uw_recon_ros.recordings.image.bit_depth import convert_to_bgr8, detect_bit_depth
from uw_recon_ros.utils.filesystem import IMAGE_EXTENSIONS, write_atomic
from uw_recon_ros.utils.formatting import format_count
from uw_recon_ros.utils.image_ops import Size, get_size

from .annotations import draw_labels
from .classes import IGNORE_LABEL, OPTION_NAMES
from .discovery import PSEUDO_LABEL_DIRECTORIES, find_recordings
from .files import decode_file, log, read_in_parallel
from .masks import read_class_ids, read_mask_file, unpack_colors
from .samples import DatasetSample
from .splits import SPLIT_DIRECTORY, split_samples
from .transforms import resize_image, swap_red_blue

VIDEO_FRAME_STRIDE = 10
LABEL_NAMES = ("fish", "bubbles", "divers")  # of the label channels
SUIM_BUBBLE_DIRECTORY = SPLIT_DIRECTORY / "suim-bubbles"
SUIM_BUBBLE_FREE_STEMS = set((SUIM_BUBBLE_DIRECTORY / "none.txt").read_text().split())
# SUIM training images whose "fish" label marks a starfish, clam, urchin or crab.
SUIM_BENTHIC_STEMS = set((SPLIT_DIRECTORY / "suim-benthic.txt").read_text().split())


class LabeledImage(NamedTuple):
    image: np.ndarray
    labels: np.ndarray  # channels: fish, bubbles, diver
    previous_frames: tuple[np.ndarray, ...] = ()  # grayscale
    robot_mask: np.ndarray | None = None  # 255 on robots and instruments; None if there are none


def read_rgb(path: Path, bit_depth: int = 0) -> np.ndarray:
    """`bit_depth` is that of a 16-bit image's dataset; 0 detects it from this file alone."""
    pixels = decode_file(path).pixels
    return swap_red_blue(convert_to_bgr8(pixels, bit_depth or detect_bit_depth([path])))


def read_sample_image(sample: DatasetSample) -> np.ndarray:
    """Return the image, which must have the aspect ratio of its annotations."""
    image = read_rgb(sample.image_path, sample.bit_depth)
    if sample.annotations and sample.annotations.size:
        (width, height), (expected_width, expected_height) = (
            get_size(image),
            sample.annotations.size,
        )
        if abs(width * expected_height / (height * expected_width) - 1) > 0.02:
            raise_size_error(
                f"an entry of {sample.annotations.path}", sample.annotations.size, sample, image
            )
    return image


def check_images_readable(samples: Sequence[DatasetSample]) -> None:
    """Raise InputError now, so that a long command does not fail with its output incomplete."""
    read_in_parallel(samples, lambda sample: read_sample_image(sample).shape)


def raise_size_error(
    target: object, size: Size, sample: DatasetSample, image: np.ndarray
) -> NoReturn:
    width, height = get_size(image)
    hint = " after its EXIF orientation is applied" if size == (height, width) else ""
    raise InputError(
        f"{target} is {size[0]}x{size[1]}; "
        f"expected {width}x{height}, the size of {sample.image_path}{hint}"
    )


def read_target(
    sample: DatasetSample, image: np.ndarray, read_file: Callable[[Path], np.ndarray]
) -> np.ndarray:
    """Return the sample's target, which must have the size of `image`."""
    assert sample.target_path is not None
    target = read_file(sample.target_path)
    if get_size(target) != get_size(image):
        raise_size_error(sample.target_path, get_size(target), sample, image)
    return target


def read_pair(sample: DatasetSample, size: Size | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the image and its reference, resized to `size` unless that is None."""
    image = read_sample_image(sample)
    reference = read_target(sample, image, lambda path: read_rgb(path, sample.target_bit_depth))
    return resize_image(image, size), resize_image(reference, size)


def read_labeled_image(sample: DatasetSample, size: Size | None) -> LabeledImage:
    """Return the image and the labels from its mask or its annotations."""
    image, classes, robot_mask = read_sample_image(sample), sample.classes, None
    if sample.annotations:
        fish, diver = (
            draw_labels(sample.annotations, x, get_size(image))
            for x in (classes.fish, classes.divers)
        )
    else:
        class_ids = read_target(sample, image, lambda x: read_class_ids(x, sample.mask_encoding))
        fish, diver, robot, ignored = (
            np.isin(class_ids, list(x)) * np.uint8(255)
            for x in (classes.fish, classes.divers, classes.robots, classes.ignored)
        )
        fish[ignored > 0] = diver[ignored > 0] = IGNORE_LABEL
        robot_mask = resize_image(robot, size) if robot.any() else None
    if sample.image_path.stem in SUIM_BENTHIC_STEMS:
        fish[:] = 0
    labels = np.dstack([fish, read_bubble_labels(sample, diver), diver])
    return LabeledImage(resize_image(image, size), resize_image(labels, size), (), robot_mask)


def read_labeled_sample(sample: DatasetSample, size: Size | None) -> tuple[np.ndarray, np.ndarray]:
    return read_labeled_image(sample, size)[:2]


def read_bubble_labels(sample: DatasetSample, diver_labels: np.ndarray) -> np.ndarray:
    """Return the labels in `bubbles/`, or in SUIM_BUBBLE_DIRECTORY: SUIM has no bubbles class."""
    stem = sample.image_path.stem
    path = sample.bubbles_path or SUIM_BUBBLE_DIRECTORY / f"{stem}.png"
    if not path.is_file():  # an image with a diver may have unlabeled bubbles
        may_have_bubbles = diver_labels.max() == 255 and stem not in SUIM_BUBBLE_FREE_STEMS
        return np.full_like(diver_labels, IGNORE_LABEL if may_have_bubbles else 0)
    labels = np.maximum.reduce(unpack_colors(read_mask_file(path).values))
    labels = labels * 255 if labels.max() == 1 else labels.clip(0, 255)
    return cv2.resize(
        labels.astype(np.uint8), get_size(diver_labels), interpolation=cv2.INTER_NEAREST
    )


def read_labeled_images(
    samples: Sequence[DatasetSample], size: Size, part: str
) -> list[LabeledImage]:
    """Read and summarize the samples of `part`. Raises InputError if "train" has no labels."""
    labeled_images = read_in_parallel(samples, lambda sample: read_labeled_image(sample, size))
    pixel_counts = log_label_statistics(f"{part} set", labeled_images)
    if part == "train":
        check_has_labels(int(pixel_counts.sum()), "the train set")
    return labeled_images


def check_has_labels(pixel_count: int, description: str) -> None:
    if not pixel_count:
        raise InputError(
            f"nothing is labeled in {description}: no mask, box or polygon has a fish, bubbles or "
            f"a diver. If the labels are not empty, select their classes with {OPTION_NAMES}"
        )


def log_label_statistics(description: str, labeled_images: Sequence[LabeledImage]) -> np.ndarray:
    """Log and return the number of labeled pixels of each channel."""
    counts = np.array(
        [[np.count_nonzero(c > 160) for c in cv2.split(x.labels)] for x in labeled_images]
    )
    total_count = sum(x.labels[..., 0].size for x in labeled_images)
    summaries = (
        f"{name} in {np.count_nonzero(column):,} ({column.sum() / total_count:.2%} of the pixels)"
        for name, column in zip(LABEL_NAMES, counts.T, strict=True)
    )
    log.info("%s: %s; %s", description, format_count(len(counts), "image"), ", ".join(summaries))
    return counts.sum(0)


def check_pseudo_label_directory(output_directory: Path, samples: Sequence[DatasetSample]) -> None:
    """Raise InputError if pseudo-labels would be written to a directory of the input `samples`."""
    outputs = {(output_directory / name).resolve() for name in PSEUDO_LABEL_DIRECTORIES[0]}
    for sample in samples:
        annotation_path = sample.annotations.path if sample.annotations else None
        for path in filter(None, (sample.image_path, sample.target_path, annotation_path)):
            # The file may be a link, and so may its directory.
            if outputs & {*path.resolve().parents, *(path.parent.resolve() / path.name).parents}:
                raise InputError(
                    f"--out {output_directory} contains the input {path}; "
                    "expected a separate directory"
                )


def get_pseudo_label_stem(image_path: Path) -> str:
    """Return a stem that is unique to `image_path`, so that datasets can share a directory."""
    return f"{image_path.stem}-{zlib.crc32(os.fsencode(image_path.resolve())):08x}"


def write_pseudo_label(
    output_directory: Path, stem: str, image: np.ndarray, labels: np.ndarray
) -> None:
    """Write one sample for `taught=`. `labels` is 255 x the fish, bubbles and diver probability."""
    for subdirectory, suffix, rgb in (("images", ".jpg", image), ("labels", ".png", labels)):
        data = cv2.imencode(suffix, rgb[..., ::-1])[1].tobytes()
        write_atomic(output_directory / subdirectory / (stem + suffix), data)


def read_pseudo_label(sample: DatasetSample, size: Size) -> LabeledImage:
    """Return a sample of `taught=`, with a fixed camera's previous frames."""
    image = read_sample_image(sample)
    labels = read_target(sample, image, lambda path: read_rgb(path, 16))
    if labels.max() in (1, 255) and (labels == labels[..., :1]).all():
        raise InputError(
            f"{sample.target_path} is a grayscale mask; expected the RGB labels that `label` and "
            "`label-boxes` write. Pass a dataset with masks as data="
        )
    previous_frames = (
        resize_image(cv2.cvtColor(read_rgb(path, sample.bit_depth), cv2.COLOR_RGB2GRAY), size)
        for path in sample.previous_frame_paths
    )
    return LabeledImage(
        resize_image(image, size), resize_image(labels, size), tuple(previous_frames)
    )


def read_recording(sample: DatasetSample, size: Size) -> list[np.ndarray]:
    """Return an image, or every VIDEO_FRAME_STRIDE-th frame of each camera of a video or a bag."""
    path = sample.image_path
    if path.suffix.lower() in IMAGE_EXTENSIONS:
        return [resize_image(read_sample_image(sample), size)]
    images, frame_counts = [], Counter[str]()
    for frame in recorded_frames(path):
        if frame_counts[frame.camera] % VIDEO_FRAME_STRIDE == 0:
            images.append(swap_red_blue(resize_image(frame.pixels, size)))
        frame_counts[frame.camera] += 1
    if not images:
        raise InputError(f"{path} is not a readable video: it has no decodable frame")
    return images


def read_frames(samples: Sequence[DatasetSample], size: Size) -> list[np.ndarray]:
    frames_by_sample = read_in_parallel(samples, lambda sample: read_recording(sample, size))
    return [frame for frames in frames_by_sample for frame in frames]


def read_split_frames(
    roots: Sequence[str], split: str, training_size: Size, validation_size: Size
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the training frames and the validation frames of an unlabeled dataset.

    One video is split in time, with the last 5% held out. One frame has no validation part.
    """
    samples = find_recordings(roots)
    if len(samples) == 1 and not split:
        frames = read_frames(samples, training_size)
        training_count = max(1, len(frames) * 19 // 20)
        training = frames[:training_count]
        held_out = [resize_image(frame, validation_size) for frame in frames[training_count:]]
    else:
        parts = split_samples(roots, samples, split, ("train", "val"))
        training = read_frames(parts["train"], training_size)
        held_out = read_frames(parts["val"], validation_size)
    log.info(f"{', '.join(roots)}: frames per part: train {len(training):,}, val {len(held_out):,}")
    return training, held_out
