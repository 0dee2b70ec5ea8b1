"""The camera search beside an exhaustive one, and what canonicalising leaves of shake and tilt.

python -m benchmarks.locating search [--data PANORAMAS] [--views N]
python -m benchmarks.locating canonical [--data PANORAMAS]
"""

import argparse
import itertools
import time
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.timing import print_table
from tests.rooms import make_room, walk
from tests.scenes import panorama
from world360 import native
from world360.engine.canonical import find_poses
from world360.engine.locating import Locator
from world360.engine.media import open_source, read_picture
from world360.engine.scene.footage import Footage
from world360.report import no_progress


def spoiled(scene):
    """Blurred and tinted."""
    return (cv2.GaussianBlur(scene, (0, 0), 1.0) * [0.85, 0.95, 0.8] + [20, 5, 15]).astype(np.uint8)


TARGETS = {
    "True": lambda scene: scene,
    "256×128, blurred and tinted": lambda scene: spoiled(native.resize_erp(scene, (256, 128))),
    "64×32": lambda scene: native.resize_erp(scene, (64, 32)),
}


def exhaustive(picture, scene, yaw):
    """The paper's search, on a 3° grid of 32×18 views. It is told the yaw."""
    small, scene = cv2.resize(picture, (32, 18), interpolation=cv2.INTER_AREA), native.resize_erp(scene, (128, 64))

    def error(camera):
        view = native.erp_to_perspective(scene, native.rotation_from_angles(yaw, *camera[1:]), camera[0], (32, 18))
        return cv2.norm(view, small)

    return min(itertools.product(range(30, 121, 3), range(-60, 61, 3), range(-15, 16, 3)), key=error)


def search(scenes, count):
    random, views, rows = np.random.default_rng(100), [], []
    for scene in itertools.islice(itertools.cycle(scenes), count):
        fov, *angles = truth = random.uniform([30, -180, -60, -15], [120, 180, 60, 15])
        views.append(
            (native.erp_to_perspective(scene, native.rotation_from_angles(*angles), fov, (1280, 720)), scene, truth)
        )
    Locator(*views[0][:2]).search()

    def row(name, errors, close, seconds):
        errors = np.abs(errors)
        medians = " / ".join(f"{error:.3f}°" for error in np.median(errors, axis=0))
        within = (f"{(errors.max(axis=1) < limit).sum()} of {len(errors)}" for limit in (0.3, 5))
        rows.append([name, medians, *within, close, f"{np.mean(seconds):.2f} s", f"{max(seconds):.2f} s"])

    for name, target in {**TARGETS, "Upside down, so that no place is right": lambda scene: scene[::-1]}.items():
        errors, close, seconds = [], 0, []
        for picture, scene, truth in views:
            scene, started = target(scene), time.process_time()
            match = Locator(picture, scene).search()
            seconds.append(time.process_time() - started)
            errors.append(
                [match.camera.fov_x, *native.angles_from_rotation(match.camera.rotation)[1:]] - truth[[0, 2, 3]]
            )
            close += match.is_close
        row(name, errors, close, seconds)
    (picture, scene, truth), started = views[0], time.process_time()
    errors = [exhaustive(picture, scene, truth[1]) - truth[[0, 2, 3]]]
    row("True, by exhaustive search", errors, "", [time.process_time() - started])
    header = ["Panorama", "Median error: FoV / pitch / roll", "Within 0.3°", "Within 5°", "Called close", "CPU", "Most"]
    print_table(header, rows)


def canonical(scenes, names):
    random, rows = np.random.default_rng(100), []

    def shaken(count):
        angles = random.uniform([0, -15, -15], [360, 15, 15]) + random.normal(0, 1.5, (count, 3))
        return [native.rotation_from_angles(*each) for each in angles]

    def row(name, frames, truth):
        found, report = find_poses(Footage(open_source(np.array(frames))), no_progress)
        gravity, turns = report.findings["gravity"], [pose.rotation.T for shot in found.shots for pose in shot.cameras]
        cells = []
        for rotations in (truth, np.array(truth) @ turns):
            left = Rotation.from_matrix(rotations)
            shake, tilt = (left * left.mean().inv()).magnitude().max(), np.arccos(left.mean().as_matrix()[1, 1])
            cells += [f"{np.degrees(shake):.3f}°", f"{np.degrees(tilt):.2f}°"]
        rows.append([name, *cells, "Measured" if gravity.measured else f"Assumed: {gravity.detail}"])

    for name, scene in zip(names, scenes, strict=True):
        truth = shaken(10)
        row(name, [native.rotate_erp(scene, rotation, (1024, 512)) for rotation in truth], truth)
    room, truth = make_room(100), shaken(16)
    path = zip(walk(100, 16, length=2), truth, strict=True)
    row(
        "A 2 m walk through a room",
        [room.render(native.Camera(1024, 512, 360, r, at.position))[0] for at, r in path],
        truth,
    )
    print_table(["Scene", "Worst shake", "Tilt", "Worst shake left", "Tilt left", "Gravity"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", choices=("search", "canonical"), nargs="?", default="search")
    parser.add_argument("--data", type=Path, help="level equirectangular JPEGs; by default, made scenes")
    parser.add_argument("--views", type=int, default=24)
    options = parser.parse_args()
    files = sorted(options.data.glob("*.jpg")) if options.data else []
    scenes = [read_picture(file) for file in files] or [panorama(1024, seed) for seed in (100, 101)]
    if options.question == "search":
        search(scenes, options.views)
    else:
        canonical(scenes, [file.stem for file in files] or ["Village 100", "Village 101"])
