"""Trajectory error on SUBVO and on three degraded copies of it, with COLMAP and evo."""

import hashlib
import json
import tempfile
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import pycolmap
from evo.core.metrics import APE, StatisticsType
from evo.core.trajectory import PosePath3D

import degradations
from common import print_table
from footage import FootageSequence, make_footage_parser, read_images
from odometry import add_input_argument, compute_inputs
from uw_recon_ros import Pipeline

FRAME_RATE = 1  # Hz
COPIES = ("original", "murk", "lamp", "fish")
# Fitted at 640x360, because the dataset's calibration file does not match its images.
READER_OPTIONS = {"camera_model": "SIMPLE_RADIAL", "camera_params": "720,320,180,-0.285"}
SIFT_OPTIONS = {"first_octave": 0, "upright": True, "max_num_features": 1000}
PAIRING_OPTIONS = {"overlap": 3}  # frames 1, 2 and 4 apart
MAPPER_OPTIONS = {
    "ba_refine_focal_length": False,
    "ba_refine_extra_params": False,
    "extract_colors": False,
    "max_num_models": 5,
    "init_num_trials": 20,
    "ba_local_max_num_iterations": 5,
    "ba_local_max_refinements": 1,
    "ba_global_frames_ratio": 4.0,
    "ba_global_points_ratio": 4.0,
    "ba_global_max_num_iterations": 5,
    "ba_global_max_refinements": 1,
    "mapper": {
        # The defaults reject forward motion, and accept a match to the adjacent floor tile.
        "init_max_forward_motion": 1.0,
        "init_min_tri_angle": 4.0,
        "abs_pose_max_error": 3.0,
        "filter_max_reproj_error": 2.0,
        "ba_local_num_images": 4,
        "ba_global_ignore_redundant_points3D": True,
    },
}

pycolmap.logging.minloglevel = 3


def read_copy(root, name):
    """Return the frames of one of COPIES."""
    read_frames = partial(read_images, sorted(root.glob("SUBVO/images/*.jpg")))
    sequence = FootageSequence("SUBVO", "tuning", FRAME_RATE, read_frames)
    frames, rng = [frame for _, _, frame in sequence.iterate_frames()], np.random.default_rng(0)
    match name:
        case "murk":
            return list(degradations.add_murk(frames, rng))
        case "lamp":
            return list(degradations.add_lamp_cone(frames, rng))
        case "fish":
            sprites = degradations.read_fish_sprites(root / "SUIM")
            return list(degradations.add_fish(frames, rng, sprites))
    return frames


def read_ground_truth(root):
    """Return the position in centimeters, by frame index."""
    rows = np.loadtxt(root / "SUBVO/gt1.csv", delimiter=",", skiprows=1)
    return {index: (x, 0, z) for index, (x, z) in enumerate(rows)}


def match_images(images, workspace):
    """Write `images` to `workspace`, and return the path of the database of their matches."""
    database = workspace / "features.db"
    for index, image in enumerate(images):
        cv2.imwrite(str(workspace / f"{index:04}.pgm"), image)
    pycolmap.extract_features(
        database,
        workspace,
        [path.name for path in sorted(workspace.glob("*.pgm"))],
        pycolmap.CameraMode.SINGLE,
        READER_OPTIONS,
        {"num_threads": 1, "sift": SIFT_OPTIONS},
    )
    verification_options = {"ransac": {"random_seed": 0}}
    pycolmap.match_sequential(database, {"num_threads": 1}, PAIRING_OPTIONS, verification_options)
    return database


def run_mapper(database, seed):
    """Return the largest model's (frame index, position) pairs, and its reprojection error."""
    pycolmap.set_random_seed(seed)
    options = MAPPER_OPTIONS | {"num_threads": 1, "random_seed": seed}
    models = pycolmap.incremental_mapping(database, database.parent, database.parent, options)
    if not models:
        return [], np.nan
    model = max(models.values(), key=lambda model: model.num_reg_images())
    images = map(model.image, model.reg_image_ids())
    positions = [(int(Path(x.name).stem), x.projection_center().tolist()) for x in images]
    return positions, model.compute_mean_reprojection_error()


def estimate_trajectories(images, seed_count, cache_directory):
    """Yield `run_mapper`'s result for each seed. The cache key covers the pixels and options."""
    options = pycolmap.__version__, READER_OPTIONS, SIFT_OPTIONS, PAIRING_OPTIONS, MAPPER_OPTIONS
    key = hashlib.sha256(np.array(images).tobytes() + repr(options).encode()).hexdigest()[:16]
    cache_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as workspace:
        get_database = cache(partial(match_images, images, Path(workspace)))
        for seed in range(seed_count):
            path = cache_directory / f"{key}-{seed}.json"
            if not path.exists():
                path.write_text(json.dumps(run_mapper(get_database(), seed)))
            positions, reprojection_error = json.loads(path.read_text())
            yield dict(positions), reprojection_error


def align_trajectory(positions, reference):
    """Return `positions` aligned to `reference` by a similarity, and the RMS of their distances."""
    indices = sorted(positions.keys() & reference.keys())
    if len(indices) < 3:
        return {}, np.nan
    orientations = np.tile([1.0, 0, 0, 0], (len(indices), 1))  # the ground truth has none
    actual, expected = (
        PosePath3D(np.array([x[i] for i in indices], float), orientations)
        for x in (positions, reference)
    )
    actual.align(expected, correct_scale=True)
    metric = APE()
    metric.process_data((expected, actual))
    aligned = dict(zip(indices, actual.positions_xyz, strict=True))
    return aligned, metric.get_statistic(StatisticsType.rmse)


def format_median_and_range(values, precision):
    low, median, high = (f"{x:.{precision}f}" for x in np.percentile(values, (0, 50, 100)))
    return median if low == high else f"{median} ({low} to {high})"


def measure_copies(args):
    engines, ground_truth = Pipeline(models=args.models).engines, read_ground_truth(args.footage)

    def estimate_inputs(copy, input_names):
        frames = [(i, i / FRAME_RATE, x) for i, x in enumerate(read_copy(args.footage, copy))]
        for name, images in compute_inputs(frames, input_names, engines).items():
            yield name, list(estimate_trajectories(list(images.values()), args.seeds, args.cache))

    clear_positions, _ = dict(estimate_inputs("original", ["raw"]))["raw"][0]
    clear_path, _ = align_trajectory(clear_positions, ground_truth)
    for copy in args.copy:
        for name, results in estimate_inputs(copy, args.input):
            paths, reprojection_errors = zip(*results, strict=True)
            errors, deviations = (
                [align_trajectory(path, reference)[1] for path in paths]
                for reference in (ground_truth, clear_path)
            )
            yield {
                "Copy": copy if copy == "original" else f"degraded: {copy}",
                "Input": name,
                "Frames in the path": format_median_and_range(list(map(len, paths)), 0),
                "Error, cm": format_median_and_range(errors, 1),
                "From the clear-water path, cm": format_median_and_range(deviations, 1),
                "Reprojection error, px": np.median(reprojection_errors),
            }


if __name__ == "__main__":
    parser = make_footage_parser(__doc__)
    add_input_argument(parser)
    parser.add_argument("--copy", nargs="+", choices=COPIES, default=COPIES)
    parser.add_argument("--seeds", type=int, default=5, help="the number of mapper runs")
    parser.add_argument("--cache", type=Path, default=Path("build/trajectories"))
    print_table(measure_copies(parser.parse_args()))
