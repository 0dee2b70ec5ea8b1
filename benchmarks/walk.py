"""Worlds from walks: the 3D memory against one that knows rotation only, the splats, and the cost.

python -m benchmarks.walk room [--seed N] [--long]
python -m benchmarks.walk travel CLIP TRUE_PANORAMA_VIDEO [--fov DEG]
"""

import argparse
import statistics
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

from benchmarks.timing import print_table, run_command
from tests.rooms import make_room, walk, world_from_room
from tests.scenes import film, psnr
from world360 import engine, native
from world360.engine.media import open_source
from world360.engine.tracking import Tracker
from world360.native import Camera, rotation_from_angles


def seen_mask(room, camera, depth, cameras):
    """The pixels of a view whose surface some input frame saw."""
    points, seen = camera.position + camera.rays() * depth[..., None], np.zeros(depth.shape, bool)
    for other in cameras[::4]:
        small = other.resized((160, 90))
        pixels = np.nan_to_num(small.pixels(points - other.position), nan=-1)
        inside = ((pixels >= 0) & (pixels < small.size)).all(axis=2)
        x, y = pixels[inside].astype(int).T
        seen[inside] |= np.linalg.norm(points - other.position, axis=2)[inside] < 1.05 * room.render(small)[1][y, x]
    return seen


def new_viewpoints(world, room, cameras):
    """0.3 m to either side of the path, and turned from it, at the panorama's pixel density."""
    placed, scores = world_from_room(world.cameras, cameras), []
    for camera, side in zip(cameras[len(cameras) // 16 :: len(cameras) // 8], [-1, 1] * 4, strict=False):
        rotation = camera.rotation @ rotation_from_angles(10 * side)
        view = Camera(500, 282, 75, rotation, camera.position + 0.3 * side * camera.rotation[:, 0])
        truth, depth = room.render(view)
        seen = seen_mask(room, view, depth, cameras)
        scores.append(psnr(native.render_splats(world.splats, placed(view))[seen], truth[seen]))
    return scores


def agreement(world, index):
    """Splats against the generated video, over the six faces of a cube."""
    panorama, side = world.panorama_at(world.times[index]), world.size[0] // 4
    faces = [Camera(side, side, 90, turn, world.cameras[index].position) for turn in native.CUBE_ROTATIONS.values()]
    return psnr([native.render_splats(world.splats, face) for face in faces], native.erp_to_cube(panorama, side))


def room(arguments, folder):
    count, size, length = (300, (1920, 1080), 6.0) if arguments.long else (81, (640, 360), 3.0)
    scene, cameras = make_room(arguments.seed), walk(arguments.seed, count, size, 75, length)
    clip = film(folder / "walk.mp4", (scene.render(camera)[0] for camera in cameras))
    seconds, peak = run_command("generate", clip, "-o", arguments.output or folder / "world", "--overwrite")
    world = engine.World.open(arguments.output or folder / "world")
    scores = new_viewpoints(world, scene, cameras)
    agreed = ", ".join(f"{agreement(world, index):.1f}" for index in (0, count // 2, count - 1))
    header = ("Walk", "Seconds", "Peak GiB", "New viewpoints, dB (worst)", "Against the video: start, middle, end, dB")
    row = (f"{seconds:.0f}", f"{peak / 2**30:.2f}", f"{statistics.mean(scores):.1f} ({min(scores):.1f})", agreed)
    print_table(header, [(f"{count} frames, {size[0]}×{size[1]}", *row)])


def surroundings_psnr(world, truth):
    """Level 90° views to the left, to the right and behind, in the axes of each input frame."""
    scores = {yaw: [] for yaw in (-90, 90, 180)}
    for frame, true in islice(zip(world.frames(), open_source(truth).frames(), strict=False), 0, None, 6):
        for yaw, each in scores.items():
            turn = rotation_from_angles(yaw)
            ours = native.erp_to_perspective(frame.image, frame.camera.rotation @ turn, 90, (256, 256))
            each.append(psnr(ours, native.erp_to_perspective(true.image, turn, 90, (256, 256))))
    return [statistics.mean(each) for each in scores.values()]


def travel(arguments, folder):
    options = {"generator": "patch", "splats": False, "width": 1024, "fov": arguments.fov}
    worlds = {"With depth": engine.generate_world(arguments.clip, **options)}
    with mock.patch.object(Tracker, "landmarks", return_value=np.empty((0, 3))):
        worlds["Rotation only"] = engine.generate_world(arguments.clip, **options)
    scores = {name: surroundings_psnr(world, arguments.truth) for name, world in worlds.items()}
    rows = [(name, *(f"{score:.1f}" for score in (*each, statistics.mean(each)))) for name, each in scores.items()]
    print_table(("Memory", "Left, dB", "Right", "Behind", "Mean"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    rendered, real = commands.add_parser("room"), commands.add_parser("travel")
    rendered.add_argument("--seed", type=int, default=100)
    rendered.add_argument("--long", action="store_true", help="10 s of 1080p")
    rendered.add_argument("-o", "--output", type=Path, help="keep the world here, replacing any that is there")
    rendered.set_defaults(run=room)
    real.add_argument("clip", type=Path)
    real.add_argument("truth", type=Path, help="the 360° video that the clip is the front view of")
    real.add_argument("--fov", type=float)
    real.set_defaults(run=travel)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        arguments.run(arguments, Path(folder))


if __name__ == "__main__":
    main()
