"""Degraded copies of a clear-water sequence. No pixel is displaced, so its ground truth holds."""

from itertools import count

import cv2
import numpy as np

from uw_recon_ros.utils.image_ops import get_size

GAMMA = 2.2
SHOT_NOISE, READ_NOISE = (
    0.012,
    0.0008,
)  # linear standard deviations, at full scale and at 0
# The camera looks along a level floor, so the range is a function of the row.
HORIZON_ROW, MAX_RELATIVE_RANGE = -0.1, 4.0  # in frame heights; relative to the bottom row
MURK_OPTICAL_DEPTH = np.float32([1.1, 0.9, 1.4])  # at the bottom row, BGR
MURK_VEILING_LIGHT = np.float32([0.13, 0.19, 0.07])  # linear BGR
MURK_BLUR_SIGMA = 1.2  # pixels; forward scattering
LAMP_CENTER, LAMP_SIGMA = (0.5, 0.7), 0.14  # in frame widths and heights; in frame widths
LAMP_INTENSITY, AMBIENT_INTENSITY = 1.5, 0.004
FISH_LANE_COUNT = 4  # each lane has one fish at a time
FISH_LENGTH_RANGE, FISH_SPEED_RANGE = (0.2, 0.45), (0.02, 0.06)  # frame widths; the same per frame
MIN_FISH_AREA = 15_000  # pixels in the source image


def to_linear(frame):
    return cv2.LUT(frame, np.linspace(0, 1, 256, dtype=np.float32) ** GAMMA)


def simulate_sensor(linear, rng):
    """Return the 8-bit frame for the radiance `linear`, with shot noise and read noise."""
    deviation = np.sqrt(SHOT_NOISE**2 * linear + READ_NOISE**2)
    noisy = linear + deviation * rng.standard_normal(linear.shape, np.float32)
    return cv2.convertScaleAbs(cv2.pow(noisy.clip(0, 1), 1 / GAMMA), alpha=255)


def add_murk(frames, rng):
    rows = np.linspace(0, 1, len(frames[0]), dtype=np.float32)[:, None, None]
    relative_range = np.minimum((1 - HORIZON_ROW) / (rows - HORIZON_ROW), MAX_RELATIVE_RANGE)
    transmission = np.exp(-MURK_OPTICAL_DEPTH * relative_range)
    for frame in frames:
        direct = cv2.GaussianBlur(to_linear(frame), None, MURK_BLUR_SIGMA)
        yield simulate_sensor(transmission * direct + (1 - transmission) * MURK_VEILING_LIGHT, rng)


def add_lamp_cone(frames, rng):
    width, height = get_size(frames[0])
    y, x = np.ogrid[:height, :width]
    radius = np.hypot(x - LAMP_CENTER[0] * width, y - LAMP_CENTER[1] * height) / width
    illumination = AMBIENT_INTENSITY + LAMP_INTENSITY * np.exp(-0.5 * (radius / LAMP_SIGMA) ** 2)
    for frame in frames:
        yield simulate_sensor(to_linear(frame) * np.float32(illumination[..., None]), rng)


def read_fish_sprites(suim_directory):
    """Return BGRA cutouts of the large, uncropped fish in SUIM's test masks."""
    sprites = []
    for path in sorted((suim_directory / "test/masks").glob("*.bmp")):
        mask = cv2.inRange(cv2.imread(str(path)), (0, 128, 128), (127, 255, 255))
        image = cv2.imread(str(suim_directory / "test/images" / f"{path.stem}.jpg"))
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask)
        for label, (x, y, width, height, area) in enumerate(statistics[1:], 1):
            is_inside = 0 < x < mask.shape[1] - width and 0 < y < len(mask) - height
            if is_inside and area >= MIN_FISH_AREA and width > height:
                alpha = cv2.GaussianBlur(np.uint8(labels == label) * 255, None, 1.5)
                sprites.append(np.dstack([image, alpha])[y : y + height, x : x + width])
    return sprites


def render_fish_lane(sprites, size, rng):
    """Yield BGRA layers without end, in which one fish after another crosses the frame."""
    while True:
        sprite = sprites[rng.integers(len(sprites))]
        length, speed = size[0] * rng.uniform(*np.transpose([FISH_LENGTH_RANGE, FISH_SPEED_RANGE]))
        scale = length / sprite.shape[1]
        sprite = cv2.resize(sprite, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        direction, center_y = rng.choice([-1, 1]), size[1] * rng.uniform(0.1, 0.9)
        center, max_offset = np.divide(get_size(sprite), 2), (size[0] + length) / 2
        for step in count():
            if (offset := step * speed - max_offset) > max_offset:
                break
            transform = cv2.getRotationMatrix2D(center, 5 * np.sin(step / 2), 1)
            transform[:, 2] += (size[0] / 2 + direction * offset, center_y) - center
            yield cv2.warpAffine(sprite, transform, size)


def add_fish(frames, rng, sprites):
    size = get_size(frames[0])
    lanes = [render_fish_lane(sprites, size, lane_rng) for lane_rng in rng.spawn(FISH_LANE_COUNT)]
    for frame in frames:
        for layer in map(next, lanes):
            alpha = layer[..., 3] / np.float32(255)
            frame = cv2.blendLinear(layer[..., :3], frame, alpha, 1 - alpha)
        yield frame
