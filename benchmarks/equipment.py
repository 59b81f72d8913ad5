"""How often moving equipment is erased: SUIM's real robots, pasted over real footage."""

from functools import partial
from itertools import islice

import cv2
import numpy as np

from common import print_table
from footage import list_general_sequences, make_footage_parser
from occlusion import get_inpainted_mask
from uw_recon_ros import Pipeline

FRAME_RATE, FRAME_COUNT = 15, 36
ROBOT_LENGTH, ROBOT_SPEED = 130, 8  # pixels, and pixels per frame
MIN_ROBOT_FRACTION = 0.01  # of its source image
MIN_ERASED_FRACTION = 0.25
BACKGROUNDS = ("litter", "reef")  # fish-free, at 30 Hz


def read_robot_sprites(directory):
    """Yield a BGRA sprite of the largest robot of each image, unless the border cuts it."""
    for path in sorted((directory / "masks").glob("*.bmp")):
        labels = cv2.imread(str(path))
        is_robot = cv2.inRange(labels, (0, 0, 128), (127, 127, 255))
        count, components, stats, _ = cv2.connectedComponentsWithStats(is_robot)
        if count < 2:
            continue
        index = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
        x, y, width, height, area = stats[index]
        image = cv2.imread(str(directory / "images" / f"{path.stem}.jpg"))
        is_whole = min(x, y) > 0 and x + width < image.shape[1] and y + height < len(image)
        if is_whole and area >= MIN_ROBOT_FRACTION * is_robot.size:
            box, scale = np.s_[y : y + height, x : x + width], ROBOT_LENGTH / max(width, height)
            sprite = np.dstack([image[box], np.uint8(255 * (components[box] == index))])
            yield cv2.resize(sprite, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def paste_robot(sprite, backgrounds):
    """Yield each frame's stamp and pixels, and the robot's mask."""
    for index, background in enumerate(backgrounds):
        shift = np.float32([[1, 0, 20 + ROBOT_SPEED * index], [0, 1, 110]])
        layer = cv2.warpAffine(sprite, shift, background.shape[1::-1])
        alpha = layer[..., 3] / np.float32(255)
        frame = cv2.blendLinear(layer[..., :3].copy(), background, alpha, 1 - alpha)
        yield index / FRAME_RATE, frame, alpha > 0.5


def list_robot_streams(root, suim_part):
    """Return a function for each robot, which yields its stream."""
    backgrounds = [
        [frame for *_, frame in islice(sequence.iterate_frames(), 0, 2 * FRAME_COUNT, 2)]
        for sequence in list_general_sequences(root)
        if sequence.name in BACKGROUNDS
    ]
    return [
        partial(paste_robot, sprite, backgrounds[index % len(backgrounds)])
        for index, sprite in enumerate(read_robot_sprites(root / "SUIM" / suim_part))
    ]


if __name__ == "__main__":
    args = make_footage_parser(__doc__).parse_args()
    pipeline, is_erased = Pipeline(models=args.models), []
    streams = list_robot_streams(args.footage, "train_val" if args.split == "tuning" else "test")
    for iterate_frames in streams:
        pipeline.reset()
        for stamp, frame, mask in iterate_frames():
            filled = get_inpainted_mask(pipeline.process(frame, stamp))
            is_erased.append(filled[mask].mean() >= MIN_ERASED_FRACTION)
    print_table([{"Robots": len(streams), "Frames with one erased": f"{np.mean(is_erased):.1%}"}])
