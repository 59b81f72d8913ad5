"""Fish recall and false alarms on real footage, with the default settings."""

import heapq
import subprocess
import tempfile
from pathlib import Path

import cv2
import numpy as np

from common import print_table
from footage import list_images, make_footage_parser, select_sequences
from uw_recon_ros import Pipeline, Source
from uw_recon_ros.pipeline.masks import ConnectedComponents
from uw_recon_training.data.classes import ClassSelection
from uw_recon_training.data.labeled_datasets import find_labeled_parts
from uw_recon_training.data.loading import read_labeled_sample

FIRST_SCORED_INDEX = 9  # recall is scored from a clip's tenth frame on
BOX_MARGIN = 7  # pixels around a box that count as part of the fish
WHOLE_FRACTION, PART_FRACTION = 0.9, 0.15  # of a fish that is filled
TILE_SIZE, COLUMN_COUNT = (480, 300), 4  # of the contact sheet
WORST_FRAME_COUNT = 2  # per sequence


def get_inpainted_mask(result):
    if result.source is None:
        return np.zeros(result.mask.shape, bool)
    return np.isin(result.source, (Source.MEMORY, Source.NETWORK))


def draw_tile(frame, mask, title):
    contours = cv2.findContours(np.uint8(mask > 0), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    tile = cv2.resize(cv2.drawContours(frame.copy(), contours, -1, (0, 0, 255)), TILE_SIZE)
    return cv2.putText(tile, title, (6, 18), 0, 0.5, (0, 255, 255), 1, cv2.LINE_AA)


class OcclusionScorer:
    """Accumulates one sequence's metrics, and the frames with the largest errors."""

    def __init__(self, sequence):
        self.sequence, self.worst_frames = sequence, []
        self.false_alarms, self.inpainted_fractions, self.outside_fractions = [], [], []  # by frame
        self.box_hits, self.point_hits = [], []  # by fish
        self.hole_area = self.unobserved_area = 0  # before a fixed camera

    def add_result(self, index, frame, result):
        sequence, mask, error = self.sequence, result.mask > 0, 0
        if sequence.is_fish_free:
            self.false_alarms.append(any(r.label in ("fish", "bubbles") for r in result.regions))
            self.inpainted_fractions.append(get_inpainted_mask(result).mean())
            error = mask.mean()
        if sequence.is_camera_fixed and result.source is not None:
            self.hole_area += np.count_nonzero(result.source)
            self.unobserved_area += np.count_nonzero(result.source > Source.MEMORY)
        if sequence.boxes and index >= FIRST_SCORED_INDEX:
            error = self._score_boxes(mask, sequence.boxes[index])
        for x, y in sequence.fish_points.get(index, ()):
            self.point_hits.append(mask[int(y * len(mask)), int(x * mask.shape[1])])
            error += not self.point_hits[-1]
        if error:
            heapq.heappush(self.worst_frames, (error, index, frame, mask))
            if len(self.worst_frames) > WORST_FRAME_COUNT:
                heapq.heappop(self.worst_frames)

    def _score_boxes(self, mask, boxes):
        """Record the hits and the area masked outside `boxes`, and return the frame's error."""
        outside, missed_fraction = mask.copy(), 0
        for left, top, right, bottom in boxes:
            inside = mask[top:bottom, left:right]
            if inside.size > 0.01 * mask.size:
                self.box_hits.append(inside.mean() >= 0.25)
                missed_fraction += (not self.box_hits[-1]) * inside.size / mask.size
            top, left = max(top - BOX_MARGIN, 0), max(left - BOX_MARGIN, 0)
            outside[top : bottom + BOX_MARGIN, left : right + BOX_MARGIN] = False
        self.outside_fractions.append(outside.mean())
        return missed_fraction + 10 * outside.mean()

    def compute_means(self):
        metrics = {
            "False alarms": self.false_alarms,
            "Filled": self.inpainted_fractions,
            "Boxed fish found": self.box_hits,
            "Masked outside boxes": self.outside_fractions,
            "Marked, fixed camera": self.point_hits * self.sequence.is_camera_fixed,
            "Marked, moving camera": self.point_hits * (not self.sequence.is_camera_fixed),
            "Hole invented or unfilled": [self.unobserved_area / self.hole_area]
            if self.hole_area and not self.sequence.is_fish_free
            else [],
        }
        return {name: np.mean(values) if values else None for name, values in metrics.items()}


def score_sequence(sequence, pipeline):
    scorer = OcclusionScorer(sequence)
    for index, stamp, frame in sequence.iterate_frames():
        scorer.add_result(index, frame, pipeline.process(frame, stamp))
    return scorer


def format_rows(scorers):
    """Yield a row for each sequence, then the unweighted mean and the maximum."""
    rows = {scorer.sequence.name: scorer.compute_means() for scorer in scorers}
    columns = {
        name: [row[name] for row in rows.values() if row[name] is not None]
        for name in scorers[0].compute_means()
    }
    rows["Mean"] = {name: np.mean(x) if x else None for name, x in columns.items()}
    rows["Max"] = {name: max(x, default=None) for name, x in columns.items()}
    for title, row in rows.items():
        yield {"Sequence": title} | {k: "" if x is None else f"{x:.2%}" for k, x in row.items()}


def write_contact_sheet(scorers, path):
    tiles = [
        draw_tile(frame, mask, f"{scorer.sequence.name} {index}")
        for scorer in scorers
        for _, index, frame, mask in scorer.worst_frames
    ]
    tiles += [np.zeros((*TILE_SIZE[::-1], 3), np.uint8)] * (-len(tiles) % COLUMN_COUNT)
    rows = [np.hstack(tiles[i : i + COLUMN_COUNT]) for i in range(0, len(tiles), COLUMN_COUNT)]
    if rows:
        cv2.imwrite(str(path), np.vstack(rows))


def measure_suim(root, engines):
    pipeline, fish_pipeline = Pipeline(engines=engines), Pipeline(engines=engines, occluders="fish")
    intersection = union = diver_area = inpainted_diver_area = 0
    fish_fractions = []
    for sample in find_labeled_parts([str(root / "SUIM")], ClassSelection(), "suim", ["test"])[
        "test"
    ]:
        rgb, labels = read_labeled_sample(sample, None)
        image, fish, diver = rgb[..., ::-1], labels[..., 0] > 127, labels[..., 2] > 127
        result, bodies = fish_pipeline.process(image), ConnectedComponents(fish)
        detected, is_large = result.mask > 0, bodies.areas[1:] > 0.01 * fish.size
        fish_fractions += list(bodies.compute_means(get_inpainted_mask(result))[1:][is_large])
        intersection += (detected & fish).sum()
        union += (detected | fish).sum()
        if diver.any():
            diver_area += diver.sum()
            inpainted_diver_area += get_inpainted_mask(pipeline.process(image))[diver].sum()
    fractions = np.array(fish_fractions)
    return {
        "Fish IoU, suim-test": intersection / union,
        "Fish filled whole": f"{np.mean(fractions >= WHOLE_FRACTION):.0%}",
        "In part": f"{np.mean((fractions >= PART_FRACTION) & (fractions < WHOLE_FRACTION)):.0%}",
        "Diver pixels filled": f"{inpainted_diver_area / diver_area:.2%}",
    }


def measure_survey(root, engines):
    """Run `uw-recon process --masks` on overlapping survey images without fish."""
    input_directory = root / "haltbrekken/Left"
    paths = list_images(input_directory)
    with tempfile.TemporaryDirectory() as directory:
        output_directory, mask_directory = Path(directory, "out"), Path(directory, "out.masks")
        command = ["uw-recon", "process", input_directory, output_directory, "--masks"]
        subprocess.run([*command, "--models", engines.bundle.directory], check=True)
        pipeline, masked_fractions, edited_count = Pipeline(engines=engines), [], 0
        for path in paths:
            mask = cv2.imread(str(mask_directory / f"{path.name}.png"), cv2.IMREAD_GRAYSCALE)
            masked_fractions.append(np.mean(mask == 0))
            restored = pipeline.restore(cv2.imread(str(path)))
            output = cv2.imread(str(output_directory / path.name))
            edited_count += not np.array_equal(output, restored)
    return {
        "Survey masked": f"{np.mean(masked_fractions):.2%}",
        "Images edited": f"{edited_count} of {len(paths)}",
    }


if __name__ == "__main__":
    parser = make_footage_parser(__doc__)
    parser.set_defaults(split="held-out")
    parser.add_argument("--only", choices=("sequences", "images", "survey"))
    parser.add_argument("--sheet", type=Path, default=Path("worst-frames.jpg"))
    args = parser.parse_args()
    engines = Pipeline(models=args.models).engines
    if args.only in (None, "sequences"):
        sequences = select_sequences(args, select_all=True)
        scorers = [score_sequence(sequence, Pipeline(engines=engines)) for sequence in sequences]
        print_table(format_rows(scorers))
        write_contact_sheet(scorers, args.sheet)
    for name, measure in (("images", measure_suim), ("survey", measure_survey)):
        if args.only in (None, name):
            print_table([measure(args.footage, engines)])
