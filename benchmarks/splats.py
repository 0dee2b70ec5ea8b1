"""Splats on the CPU. Quality is drawn from the PLY by the tests' independent renderer, with base colour only.

python -m benchmarks.splats still PANORAMA...    one viewpoint
python -m benchmarks.splats step                 a training step: Numba beside its PyTorch twin
python -m benchmarks.splats walk [--seed N]      24 frames of a room, seen from 0.3 m off the path; then `quest`
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

from benchmarks.timing import print_table, race
from tests.rooms import make_room, walk, world_from_room
from tests.scenes import psnr
from tests.splat_reference import Viewer
from world360 import engine
from world360.engine import outputs
from world360.engine.media import read_picture
from world360.engine.scene.build import write_scene
from world360.engine.scene.export import export_world
from world360.native import Camera, erp_to_perspective, rotation_from_angles
from world360.recon.splats import raster_torch
from world360.recon.splats.seeds import seed_splats
from world360.recon.splats.step_numba import NumbaStepper
from world360.recon.splats.step_torch import TorchStepper
from world360.recon.splats.training import Plan, Training
from world360.recon.splats.views import cube_faces
from world360.recon.surface import Surface
from world360.recon.viewpoint import Viewpoint
from world360.report import Report, no_progress


def all_round(camera):
    return cube_faces(camera, 1, np.random.default_rng(360))


def off_the_path(cameras, count=12):
    """90° views at the panoramas' pixel density, 0.3 m to the side of the path, above it or below it."""
    rng, side, views = np.random.default_rng(0), round(2 * cameras[0].focal), []
    for index in range(count):
        angle, camera = rng.uniform(0, 2 * np.pi), cameras[(2 * index + 1) * len(cameras) // (2 * count)]
        position = camera.position + 0.3 * np.array([np.cos(angle), np.sin(angle), 0])
        views.append(Camera(side, side, 90, rotation_from_angles(150 * index, rng.uniform(-40, 40)), position))
    return views


def stopwatch():
    """A function that gives the seconds since now and, in brackets, the CPU seconds of all this process's threads."""
    wall, cpu = time.perf_counter(), time.process_time()
    return lambda: f"{time.perf_counter() - wall:.1f} ({time.process_time() - cpu:.1f})"


def reconstructed(source, folder):
    """The world, the viewpoints that its splats were trained on, and how long those took."""
    seen = []

    def timed(folder, viewpoints, *rest):
        elapsed, splats = stopwatch(), write_scene(folder, viewpoints, *rest)
        seen.append((viewpoints, elapsed()))
        return splats

    with mock.patch.object(outputs, "write_scene", timed):
        return engine.reconstruct_world(source, folder, overwrite=True), *seen[0]


def still(arguments, folder):
    rows = []
    for path in arguments.panoramas[:1] + arguments.panoramas:  # the first run loads the kernels
        image = read_picture(path)
        camera, elapsed = Camera(*image.shape[1::-1]), stopwatch()
        splats = write_scene(folder, [Viewpoint(camera, image)], engine.Settings(), Report(), no_progress)
        seconds, viewer = elapsed(), Viewer((folder / "splats.ply").read_bytes())
        faces = all_round(camera)
        score = psnr(
            [viewer.draw(f)[0] for f in faces], [erp_to_perspective(image, f.rotation, 90, f.size) for f in faces]
        )
        aside = all_round(Camera(512, 256, position=np.array([0.35, 0, 0.35])))
        opacity = min(viewer.draw(face)[1].min() for face in aside)
        sizes = ", ".join(
            f"{(folder / name).stat().st_size / 1e6:.1f}" for name in ("splats.ply", "splats.spz", "mesh.glb")
        )
        rows.append((path.stem, seconds, f"{len(splats):,}", f"{score:.1f}", f"{opacity:.3f}", sizes))
    print_table(
        ("Panorama", "Seconds (CPU)", "Splats", "dB", "Least opacity 0.5 m aside", "PLY, SPZ, GLB in MB"), rows[1:]
    )


def step(arguments, folder):
    camera = Camera(1024, 512)
    viewpoint = Viewpoint(camera, *make_room(100).render(camera))
    seeds = seed_splats([Surface(viewpoint)], 80_000)
    steppers = NumbaStepper(), TorchStepper("torch", raster_torch.draw, "cpu", 1)
    rounds = {each.name: Training(seeds, [viewpoint], Plan(4, len(seeds)), each).run_round for each in steppers}
    seconds = race(rounds, rounds=2)
    rows = [(name, f"{1000 * each / 6:.1f}") for name, each in seconds.items()]
    print_table((f"Rasteriser, {len(seeds):,} splats", "ms a step at 324×324"), rows)


def room(arguments, folder):
    scene, cameras = make_room(arguments.seed, arguments.sky), walk(arguments.seed, 24, (2048, 1024))
    world, _, seconds = reconstructed(np.stack([scene.render(camera)[0] for camera in cameras]), folder)
    viewer, placed = Viewer((folder / "splats.ply").read_bytes()), world_from_room(world.cameras, cameras)
    scores = [psnr(viewer.draw(placed(view))[0], scene.render(view)[0]) for view in off_the_path(cameras)]
    row = (arguments.seed, seconds, f"{len(world.splats):,}", f"{np.mean(scores):.1f} ({min(scores):.1f})")
    print_table(("Room", "Seconds (CPU)", "Splats", "0.3 m off the path, dB (worst)"), [row])

    elapsed = stopwatch()
    figures = json.loads((export_world(world, target="quest", overwrite=True).folder / "export.json").read_text())
    print(f"quest, in {elapsed()} s: {figures['before']} became {figures['after']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, help="keep the world here, replacing any that is there")
    commands, parsers = parser.add_subparsers(required=True), {}
    for name, run in {"still": still, "step": step, "walk": room}.items():
        parsers[name] = commands.add_parser(name)
        parsers[name].set_defaults(run=run)
    parsers["still"].add_argument("panoramas", type=Path, nargs="+")
    parsers["walk"].add_argument("--seed", type=int, default=100)
    parsers["walk"].add_argument("--sky", action="store_true", help="a yard, with no ceiling")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = arguments.output or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        arguments.run(arguments, folder)


if __name__ == "__main__":
    main()
