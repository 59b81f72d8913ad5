"""Illumination, false color, clipping and flicker on real footage, against raw frames and CLAHE."""

from collections import defaultdict
from dataclasses import replace

import cv2
import numpy as np

from common import print_table
from footage import make_footage_parser, select_sequences
from uw_recon_ros import Pipeline
from uw_recon_ros.baseline import apply_gray_world_clahe
from uw_recon_ros.utils.image_ops import to_float32, to_gray

LAMP_LIT_SEQUENCES = ("haltbrekken", "litter", "deep-litter", "tank/")
ANALYSIS_SIZE, BLUR_SIGMA, MIN_LIT_LEVEL = (640, 360), 20, 12
COLOR_ANALYSIS_SIZE = (1280, 720)
MIN_DARK_FRACTION = 0.01  # of a frame, for measuring its chroma noise
DIM_MEDIAN, DIM_NOISE, DIM_JPEG_QUALITY = 31, 1.5, 85  # for --darken
MEDIAN_FRAME_COUNT = 60  # the median gray level is that of this frame


def compute_uniformity(raw, *images):
    """Return each image's ratio of mean gray levels: darkest over brightest quartile.

    The quartiles are those of the lit area of the blurred `raw` frame.
    """
    raw_gray, *grays = (
        to_gray(cv2.resize(x, ANALYSIS_SIZE)).astype(np.float32) for x in (raw, *images)
    )
    illumination = cv2.GaussianBlur(raw_gray, (0, 0), BLUR_SIGMA)
    is_lit = illumination > MIN_LIT_LEVEL
    low, high = np.percentile(illumination[is_lit], (25, 75))
    is_dark, is_bright = is_lit & (illumination <= low), illumination >= high
    return [gray[is_dark].mean() / gray[is_bright].mean() for gray in grays]


def compute_flicker(colors, contrasts):
    """Return the mean absolute second difference of `colors` in time, over the mean contrast."""
    return np.abs(np.diff(colors, 2, axis=0)).mean() / np.mean(contrasts)


def blur_image(image, sigma):
    return cv2.GaussianBlur(image, (0, 0), sigma)


def measure_false_color(raw, restored):
    """Return the chroma noise relative to `raw` (NaN without dark water) and the magenta fraction.

    Chroma noise is the RMS of CIELAB chroma between scales of 2 and 16 pixels, where `raw` is dark
    and flat. Magenta counts where `raw` has no red cast.
    """
    images = [to_float32(cv2.resize(x, COLOR_ANALYSIS_SIZE)) for x in (raw, restored)]
    chromas = [cv2.cvtColor(x, cv2.COLOR_BGR2Lab)[..., 1:].copy() for x in images]
    before, after = (blur_image(chroma, 8) for chroma in chromas)
    is_magenta = (after[..., 0] > 5) & (after[..., 1] < after[..., 0]) & (before[..., 0] < 2)
    gray = 255 * to_gray(images[0])
    illumination = blur_image(gray, 8)
    is_dark = (illumination < 60) & (blur_image(abs(blur_image(gray, 2) - illumination), 16) < 1.5)
    if is_dark.mean() < MIN_DARK_FRACTION:
        return np.nan, is_magenta.mean()
    raw_noise, noise = (
        np.linalg.norm((blur_image(x, 2) - blur_image(x, 16))[is_dark]) for x in chromas
    )
    return noise / raw_noise, is_magenta.mean()


def darken_sequence(sequence):
    """Return `sequence` underexposed, with sensor noise and JPEG artifacts."""

    def read_frames():
        rng, gain = np.random.default_rng(0), None
        for _, _, frame in sequence.iterate_frames():
            gain = gain or DIM_MEDIAN / np.median(to_gray(frame))
            noisy = gain * frame + DIM_NOISE * rng.standard_normal(frame.shape, np.float32)
            options = cv2.IMWRITE_JPEG_QUALITY, DIM_JPEG_QUALITY
            jpeg = cv2.imencode(".jpg", cv2.convertScaleAbs(noisy.clip(0)), options)[1]
            yield cv2.imdecode(jpeg, cv2.IMREAD_COLOR)

    return replace(sequence, read_frames=read_frames)


def measure_sequence(engines, sequence):
    pipeline, uniformities, clipped_fractions = Pipeline(engines=engines), [], []
    colors, contrasts, false_colors = defaultdict(list), defaultdict(list), []
    for position, (index, stamp, raw) in enumerate(sequence.iterate_frames()):
        restored = pipeline.restore(raw, stamp)
        for name, image in (("raw", raw), ("restored", restored)):
            colors[name].append(cv2.mean(image)[:3])
            contrasts[name].append(to_gray(image).std())
        if position < MEDIAN_FRAME_COUNT:
            median_images = raw, restored
        if position % (3 * sequence.frame_rate) == 0:
            false_colors.append(measure_false_color(raw, restored))
        if index % max(1, sequence.frame_rate // 3) == 0:
            clipped_fractions.append(np.mean((restored.max(2) >= 250) & (raw.max(2) < 240)))
            if sequence.name.startswith(LAMP_LIT_SEQUENCES):
                baseline = apply_gray_world_clahe(raw)
                uniformities.append(compute_uniformity(raw, raw, baseline, restored))
    flicker = {name: compute_flicker(colors[name], contrasts[name]) for name in colors}
    mean_uniformity = np.mean(uniformities, 0) if uniformities else ("", "", "")
    noise_ratios, magenta_fractions = np.transpose(false_colors)
    medians = (np.median(to_gray(image)) for image in median_images)
    return {
        "Sequence": sequence.name,
        **dict(zip(("Uniformity: raw", "CLAHE", "Restored"), mean_uniformity, strict=True)),
        "Chroma noise": "" if np.isnan(noise_ratios).all() else np.nanmean(noise_ratios),
        "Magenta": f"{magenta_fractions.mean():.2%}",
        "Newly clipped": f"{np.mean(clipped_fractions):.2%}",
        "Median grey": "{:.0f} to {:.0f}".format(*medians),
        "Grey contrast": "{:.0f} to {:.0f}".format(*map(np.mean, contrasts.values())),
        "Flicker, relative to the camera": flicker["restored"] / flicker["raw"],
    }


if __name__ == "__main__":
    parser = make_footage_parser(__doc__)
    parser.add_argument(
        "--darken",
        action="store_true",
        help=f"scale each sequence to a median gray level of {DIM_MEDIAN}",
    )
    args = parser.parse_args()
    engines = Pipeline(models=args.models).engines
    sequences = select_sequences(args, select_all=bool(args.sequence))
    if args.darken:
        sequences = map(darken_sequence, sequences)
    print_table(measure_sequence(engines, sequence) for sequence in sequences)
