"""Tracking against known truth, beside OpenCV's Stitcher and COLMAP.

python -m benchmarks.tracking [pans] [photos] [speed] [walks] [colmap] [--data PANORAMA ...]
"""

import math
import statistics
import time
from argparse import ArgumentParser
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import av
import cv2
import numpy as np
import psutil

from benchmarks.timing import print_table
from tests import rooms, scenes
from world360 import native
from world360.engine.media import SourceFrame, open_source, read_picture
from world360.engine.tracking import Tracker
from world360.native.camera import fov_from_focal
from world360.recon.colmap.worker import call_in_worker
from world360.report import Report

WALKS = ((100, 65, {}), (101, 80, {"sky": True}), (102, 90, {"blank": True}))  # seed, lens, room


@dataclass(frozen=True)
class Pan:
    name: str
    size: tuple[int, int]
    fov_x: float
    sweep: float
    frames: int


PANS = (
    Pan("45° sweep, 65° lens", (640, 360), 65, 45, 81),
    Pan("120° sweep, 90° lens", (640, 360), 90, -120, 81),
    Pan("90° sweep, 45° portrait", (360, 640), 45, 90, 81),
    Pan("full circle, 72° lens", (640, 360), 72, 375, 200),
)


def handheld(pan, seed):
    """Cameras of an uneven pan, held off level, with a slow wander and a tremor."""
    random = np.random.default_rng(seed)
    share = np.linspace(0, 1, pan.frames)
    angles = np.tile([random.uniform(0, 360), random.uniform(-12, 12), random.normal(0, 2.5)], (pan.frames, 1))
    angles[:, 0] += pan.sweep * (share - 0.08 * np.sin(math.tau * share))
    for degrees, slowest, fastest in ((1.0, 0.02, 0.08), (0.15, 0.3, 1.2)):  # radians a frame
        rates, phases = random.uniform(slowest, fastest, (3, 3)), random.uniform(0, math.tau, (3, 3))
        angles += degrees * np.sin(np.arange(pan.frames)[:, None, None] * rates + phases).sum(axis=1)
    fov_x = pan.fov_x + random.uniform(-3, 3)
    return [native.Camera(*pan.size, fov_x, native.rotation_from_angles(*triple)) for triple in angles]


def compress(path, images, size, seed):
    """Write H.264 at CRF 23, with sensor noise and an exposure that drifts."""
    random = np.random.default_rng(seed)
    noise = random.normal(0, 2, (size[1] + 64, size[0], 1)).astype(np.float32)
    with av.open(path, "w") as container:
        stream = container.add_stream(
            "libx264", 30, {"crf": "23", "preset": "veryfast", "threads": "1"}, width=size[0], height=size[1]
        )
        for index, image in enumerate(images):
            exposed = image * np.float32(1 + 0.2 * math.sin(index / 15)) + noise[random.integers(64) :][: size[1]]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(exposed.clip(0, 255).astype(np.uint8))))
        container.mux(stream.encode())
    return list(open_source(path).frames())


def errors(cameras, truth):
    """Degrees: of the lens; of rotation, on average after one best turn of the whole; and of gravity, on average."""
    found, true = (np.array([camera.rotation for camera in side]) for side in (cameras, truth))
    left, _, right = np.linalg.svd((true @ found.swapaxes(1, 2)).sum(axis=0))
    cosines = (np.einsum("nij,nij->n", left @ right @ found, true) - 1) / 2
    rotation, gravity = (np.degrees(np.arccos(c.clip(-1, 1))).mean() for c in (cosines, (found * true)[:, 1].sum(1)))
    return np.mean([abs(a.fov_x - b.fov_x) for a, b in zip(cameras, truth, strict=True)]), rotation, gravity


def path_error(cameras, truth):
    """The root mean square miss over the path's length, after the best similarity; and the scale, over the true one."""
    found, true = (np.array([camera.position for camera in side]) for side in (cameras, truth))
    length = np.linalg.norm(np.diff(true, axis=0), axis=1).sum()
    found, true = found - found.mean(axis=0), true - true.mean(axis=0)
    left, strengths, right = np.linalg.svd(true.T @ found)
    factor = strengths.sum() / (np.square(found).sum() + 1e-12)
    misses = factor * found @ (left @ right).T - true
    return np.sqrt(np.square(misses).sum(axis=1).mean()) / length, 1 / (factor + 1e-12)


def track(footage, **options):
    """Track a file, or a list of pictures or of decoded frames."""
    frames = (
        footage
        if isinstance(footage, list) and isinstance(footage[0], SourceFrame)
        else list(open_source(footage).frames())
    )
    tracker, report = Tracker(frames[0].size, **options), Report()
    keyframes = [index for index, frame in enumerate(frames) if tracker.add(frame)]
    return SimpleNamespace(cameras=tracker.solve(report), keyframes=keyframes, report=report, tracker=tracker)


def stitch(images):
    """OpenCV's cameras with its default settings, by the index of each picture that it kept."""
    stitcher = cv2.Stitcher.create()
    try:
        if stitcher.estimateTransform(images) != cv2.Stitcher_OK:
            return {}
    except cv2.error:
        return {}
    height, width = images[0].shape[:2]
    return {
        int(index): native.Camera(width, height, fov_from_focal(found.focal / stitcher.workScale(), width), found.R)
        for index, found in zip(np.ravel(stitcher.component()), stitcher.cameras(), strict=True)
    }


def film(path, panorama, pan, seed):
    truth = handheld(pan, seed)
    images = (native.erp_to_perspective(panorama, camera.rotation, camera.fov_x, camera.size) for camera in truth)
    return compress(path, images, pan.size, seed), truth


def cpu_seconds(function, argument):
    start = time.process_time()
    function(argument)
    return time.process_time() - start


def summary(values):
    return f"{statistics.median(values):.2f} ({max(values):.2f})"


def compare_pans(panoramas, folder):
    rows, everything = [], {"world360": [], "Stitcher": []}
    for number, (name, panorama) in enumerate(panoramas.items()):
        found = {"world360": [], "Stitcher": []}
        for kind, pan in enumerate(PANS):
            frames, truth = film(folder / "pan.mp4", panorama, pan, 1000 + 10 * number + kind)
            tracked = track(frames)
            found["world360"].append(errors(tracked.cameras, truth))
            keys = tracked.keyframes[:: 1 + len(tracked.keyframes) // 16]
            if len(stitched := stitch([frames[key].image for key in keys])) == len(keys):
                found["Stitcher"].append(errors(list(stitched.values()), [truth[keys[index]] for index in stitched]))
        for tool, results in found.items():
            everything[tool] += results
            rows.append([name, tool, len(results), *([*map(summary, zip(*results, strict=True))] or "–––")])
    rows += [
        ["all", tool, len(results), *map(summary, zip(*results, strict=True))] for tool, results in everything.items()
    ]
    print_table(["Scene", "Tool", "Pans in one piece", "FoV, °", "Rotation, °", "Gravity, °"], rows)


def measure_photos(panoramas, folder):
    random, rows = np.random.default_rng(1000), []
    for name, panorama in panoramas.items():
        misses = []
        for _ in range(20):
            fov_x, angles = (
                random.uniform(50, 95),
                (random.uniform(0, 360), random.uniform(-18, 18), random.normal(0, 4)),
            )
            tracked = track(
                [native.erp_to_perspective(panorama, native.rotation_from_angles(*angles), fov_x, (640, 480))]
            )
            camera = tracked.cameras[0]
            misses.append(
                np.abs([camera.fov_x - fov_x, *np.subtract(native.angles_from_rotation(camera.rotation), angles)[1:]])
            )
        rows.append([name, *(f"{miss:.1f}" for miss in np.median(misses, axis=0))])
    print_table(["Scene, 20 photos", "FoV, °", "Pitch, °", "Roll, °"], rows)


def measure_speed(panoramas, folder):
    panorama = next(iter(panoramas.values()))
    frames, _ = film(folder / "pan.mp4", panorama, Pan("", (640, 360), 65, 110, 81), 1000)
    images = [frames[key].image for key in track(frames).keyframes]
    rounds = [(cpu_seconds(track, frames), cpu_seconds(stitch, images)) for _ in range(3)]
    names = "world360, 81 frames of 640×360", f"Stitcher, the {len(images)} keyframes alone"
    rows = [[name, f"{seconds:.2f} s"] for name, seconds in zip(names, np.median(rounds, axis=0), strict=True)]

    frames, _ = film(folder / "pan.mp4", panorama, Pan("", (1280, 720), 65, 70, 81), 1000)
    tracker, process = Tracker(frames[0].size), psutil.Process()
    for name, order in (("new ground", frames), ("3,000 more, back and forth", ((frames[::-1] + frames) * 19)[:3000])):
        start, memory = time.process_time(), process.memory_info().rss
        for frame in order:
            tracker.add(frame)
        cost, growth = (time.process_time() - start) / len(order), process.memory_info().rss - memory
        rows.append([f"A 720p frame, {name}", f"{cost * 1e3:.1f} ms; memory {growth / 2**20:+.0f} MiB in all"])
    print_table(["Job", "CPU time"], rows)


def walk(folder, seed, fov_x, options):
    room, truth = rooms.make_room(seed, **options), rooms.walk(seed, 81, (640, 360), fov_x)
    return compress(folder / "walk.mp4", (room.render(camera)[0] for camera in truth), (640, 360), seed), truth


def measure_walks(panoramas, folder):
    rows = []
    for seed, fov_x, options in WALKS:
        frames, truth = walk(folder, seed, fov_x, options)
        start = time.process_time()
        cameras = track(frames).cameras
        seconds, (share, scale) = time.process_time() - start, path_error(cameras, truth)
        name = " ".join([f"{fov_x}° lens", *options])
        rows.append(
            [
                name,
                *(f"{miss:.2f}" for miss in errors(cameras, truth)),
                f"{share:.2%}",
                f"{scale:.2f}",
                f"{seconds:.1f}",
            ]
        )
    print_table(["Walk", "FoV, °", "Rotation, °", "Gravity, °", "Path", "Scale", "CPU seconds"], rows)


def stock_colmap(folder):
    """CPU seconds, and the frames in each model. This runs in a worker."""
    import pycolmap

    start = time.process_time()
    pycolmap.extract_features(folder / "db", folder / "images", camera_mode=pycolmap.CameraMode.SINGLE)
    pycolmap.match_sequential(folder / "db")
    models = pycolmap.incremental_mapping(folder / "db", folder / "images", folder)
    return time.process_time() - start, [model.num_reg_images() for model in models.values()]


def measure_colmap(panoramas, folder):
    (folder / "images").mkdir()
    for frame in walk(folder, *WALKS[0])[0]:
        cv2.imwrite(folder / f"images/{frame.index:03}.png", frame.image[..., ::-1])
    seconds, pieces = call_in_worker("benchmarks.tracking:stock_colmap", folder)
    print_table(["Stock COLMAP on the first walk", "Frames in each model"], [[f"{seconds:.0f} CPU seconds", pieces]])


def main():
    parts = {"pans": compare_pans, "photos": measure_photos, "speed": measure_speed}
    parts |= {"walks": measure_walks, "colmap": measure_colmap}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--data", nargs="+", type=Path, default=[], help="level panoramas, or folders of them")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)  # or threads that wait would add to the CPU times
    files = [file for path in arguments.data for file in (sorted(path.glob("*.jpg")) if path.is_dir() else [path])]
    panoramas = {file.stem: read_picture(file) for file in files} or {"demo": scenes.panorama(2048)}
    for part in arguments.parts or parts:
        with TemporaryDirectory() as folder:
            parts[part](panoramas, Path(folder))


if __name__ == "__main__":
    main()
