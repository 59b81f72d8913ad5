"""Soak test of `Pipeline`, with small frames and injected faults. Exits with 1 if a check fails."""

import argparse
import logging
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import psutil
from tqdm import trange

from common import get_ping_pong_frame, load_clip, print_table
from soak_common import (
    CLIP_FRAME_COUNT,
    INITIAL_SIZE,
    SETTING_VALUES,
    SIZE_WEIGHTS,
    SIZES,
    check_soak_results,
    get_private_memory,
    install_fault_injection,
)
from uw_recon_ros import EngineError, InputError, Pipeline, Source

STAMP_RATE = 300  # Hz; high, so that per-frame code dominates over periodic network runs
CLIP_RATE = 120  # clip frames per second of stamp time
INVALID_FRAMES = (
    np.zeros((0, 4, 3), np.uint8),
    np.zeros((9, 9), np.float32),
    np.zeros((9, 9, 4), np.uint8),
)


class PipelineSoak:
    def __init__(self, video, seed):
        enable_faults = install_fault_injection()
        self.pipeline, self.counts = Pipeline(backend="cpu"), Counter()
        self.rng = random.Random(seed)
        enable_faults()
        self.clips = {size: load_clip(video, size, CLIP_FRAME_COUNT) for size in SIZES}
        self.size, self.stamp, self.frame_index = INITIAL_SIZE, 1e6, 0

    def change_size(self):
        self.size = self.rng.choices(SIZES, SIZE_WEIGHTS)[0]

    def jump_clock(self):
        self.stamp += self.rng.uniform(-500, 500)

    def change_setting(self):
        name = self.rng.choice(list(SETTING_VALUES))
        with suppress(InputError):
            change = {name: self.rng.choice(SETTING_VALUES[name])}
            self.pipeline.configure(replace(self.pipeline.settings, **change))

    def process_frame(self):
        """Process the next frame, and return the name of the outcome."""
        self.stamp, self.frame_index = self.stamp + 1 / STAMP_RATE, self.frame_index + 1
        frame = get_ping_pong_frame(
            self.clips[self.size], self.frame_index * CLIP_RATE // STAMP_RATE
        )
        if is_invalid := self.rng.random() < 0.002:
            frame = self.rng.choice(INVALID_FRAMES)
        try:
            result = self.pipeline.process(frame, self.stamp)
        except InputError:
            return "rejected" if is_invalid else "incorrect"
        except (EngineError, RuntimeError) as error:
            is_injected = "injected" in str(error) or "NaN" in str(error)
            return "backend fault" if is_injected else "incorrect"
        shapes = {x.shape[:2] for x in (frame, result.final, result.mask, result.navigation)}
        if is_invalid or len(shapes) > 1:
            return "incorrect"
        if result.source is None:
            return "clear"
        unreported_changes = cv2.copyTo(
            result.inpainted ^ result.restored, np.uint8(result.source == Source.CAMERA.value)
        )
        return "incorrect" if unreported_changes.any() else "occluded"

    def run(self, frame_count, minutes):
        """Return each frame's latency and the memory use after it."""
        deadline = time.monotonic() + 60 * minutes
        probabilities = {
            self.change_size: 0.0005,
            self.jump_clock: 0.0005,
            self.change_setting: 0.001,
        }
        process = psutil.Process()
        samples = np.ones((frame_count, 2))  # written now, so that it does not look like a leak
        for index in trange(frame_count, mininterval=10):
            if time.monotonic() > deadline:
                return samples[:index]
            for event, probability in probabilities.items():
                if self.rng.random() < probability:
                    self.counts[event.__name__] += 1
                    event()
            start_time = time.perf_counter()
            self.counts[self.process_frame()] += 1
            samples[index] = time.perf_counter() - start_time, get_private_memory(process)
        return samples


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--video", type=Path, help="footage with fish; default: a simulated dive")
    parser.add_argument("--minutes", type=float, default=np.inf, help="time limit")
    parser.add_argument("--seed", type=int, default=0, help="random seed")
    args = parser.parse_args()
    logging.getLogger("uw_recon_ros").setLevel(logging.ERROR)
    soak = PipelineSoak(args.video, args.seed)
    samples, counts = soak.run(args.frames, args.minutes), soak.counts
    print_table([{"frames": len(samples)} | counts])
    checks = {
        "no frame had an incorrect result": not counts["incorrect"],
        "half of the frames were occluded": counts["occluded"] >= len(samples) / 2,
    }
    sys.exit(check_soak_results(samples, checks))
