"""Poses, depth and splats of 360° walks: a rendered room with known truth, and held-out frames of a real clip.

python -m benchmarks.reconstruct room [--seed N] [--sky] [--peer] [--output DIR]
python -m benchmarks.reconstruct real CLIP [--output DIR]

The peer, `pycolmap.panorama.reconstruct`, takes some minutes.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap
import pycolmap.panorama

from benchmarks.timing import print_table, run_command
from tests.rooms import make_room, path_error, walk, world_from_room
from tests.scenes import psnr
from tests.splat_reference import Viewer
from world360 import engine, native
from world360.engine.media import open_source, save_picture
from world360.engine.scene.footage import Footage
from world360.engine.scene.walk import Walk
from world360.native import Camera, rotation_from_angles
from world360.report import Report, no_progress

FRAMES, SIZE, SIDE = 24, (2048, 1024), 512
STEP = 0.3  # metres off the path


def our_poses(frames):
    started = time.perf_counter()
    found = Walk(Footage(open_source(frames)), engine.Settings(), no_progress)
    return found, time.perf_counter() - started


def peer_poses(frames, folder):
    pycolmap.logging.minloglevel = 2
    started = time.perf_counter()
    options = pycolmap.panorama.PanoramaReconstructionOptions(use_gpu=False, show_progress=False)
    models = pycolmap.panorama.reconstruct(frames, folder, options)
    seconds = time.perf_counter() - started
    model = max(models.values(), key=lambda model: model.num_reg_frames())
    centres = {int(Path(image.name).stem): image.projection_center() for image in model.images.values()}
    return {index: Camera(*SIZE, position=centre) for index, centre in sorted(centres.items())}, seconds


def depth_row(found, room, truth, folder):
    started = time.perf_counter()
    viewpoints = found.survey(next(found.frames(SIZE)), folder, Report())
    seconds, misses = time.perf_counter() - started, []
    room_from_world = world_from_room(truth, found.shots[0].cameras)
    scale = np.linalg.norm(truth[-1].position - truth[0].position) / np.linalg.norm(found.shots[0].cameras[-1].position)
    for view in viewpoints:
        if view.depth is not None:
            true = room.render(room_from_world(view.camera.resized(view.depth.shape[::-1])))[1]
            misses.append(np.abs(scale * view.depth[np.isfinite(true)] / true[np.isfinite(true)] - 1))
    miss = np.concatenate(misses)
    return f"{seconds:.1f}", len(misses), f"{np.median(miss):.2%}", f"{np.mean(miss < 0.05):.1%}", f"{1 / scale:.3f}"


def off_the_path(truth):
    """Half way between frames: to the left, to the right, above and below, each looking six ways."""
    for index, offset in zip((3, 9, 14, 19), [(-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0)], strict=True):
        position = (truth[index].position + truth[index + 1].position) / 2 + STEP * np.array(offset)
        for face in native.CUBE_ROTATIONS.values():
            yield Camera(SIDE, SIDE, 90, rotation_from_angles(17 * index) @ face, position)


def room(arguments, folder):
    scene, truth = make_room(arguments.seed, arguments.sky, arguments.sky), walk(arguments.seed, FRAMES, SIZE)
    (frames := folder / "frames").mkdir()
    for index, camera in enumerate(truth):
        save_picture(frames / f"{index:04}.png", scene.render(camera)[0])

    our_poses(frames)  # compiles the kernels
    found, seconds = our_poses(frames)
    shot = found.shots[0]
    rows = [("world360", f"{seconds:.1f}", shot.registered, f"{path_error(shot.cameras, truth):.4%}")]
    if arguments.peer:
        (folder / "peer").mkdir()
        cameras, seconds = peer_poses(frames, folder / "peer")
        error = path_error(cameras.values(), [truth[index] for index in cameras])
        rows.append(("`pycolmap.panorama.reconstruct`", f"{seconds:.1f}", len(cameras), f"{error:.4%}"))
    print_table(["Poses", "Seconds", "Frames registered", "RMS error, of the path's length"], rows)
    header = ["Depth and colmap/, seconds", "Maps", "Median error", "Within 5%", "Scale"]
    print_table(header, [depth_row(found, scene, truth, folder)])

    world, cost = reconstructed(frames, arguments.output or folder / "world")
    viewer, placed = Viewer((world.folder / "splats.ply").read_bytes()), world_from_room(world.cameras, truth)
    scores = [psnr(viewer.draw(placed(camera))[0], scene.render(camera)[0]) for camera in off_the_path(truth)]
    header = ["Whole command, seconds", "Peak GiB", "Splats", f"{STEP} m off the path, mean dB", "Worst"]
    print_table(header, [(*cost, f"{np.mean(scores):.1f}", f"{min(scores):.1f}")])


def real(arguments, folder):
    world, cost = reconstructed(arguments.clip, arguments.output or folder / "world")
    model = pycolmap.Reconstruction(world.folder / "colmap" / "sparse" / "0")
    centres = np.array([image.projection_center() for image in model.images.values()])
    positions = np.array([camera.position for camera in world.cameras])
    trained = np.unique(np.linalg.norm(centres[:, None] - positions, axis=2).argmin(axis=1))
    gaps = np.flatnonzero(np.diff(trained) > 1)[::4]
    held_out = dict(zip((trained[gaps] + trained[gaps + 1]) // 2, trained[gaps], strict=True))

    faces = {name: native.CUBE_ROTATIONS[name] for name in ("front", "left", "right", "up")}  # clear of an operator
    wanted = {*held_out, *held_out.values()}
    panoramas = {frame.index: frame.image for frame in world.frames() if frame.index in wanted}
    viewer, scores = Viewer((world.folder / "splats.ply").read_bytes()), []
    for index, nearest in held_out.items():
        for face in faces.values():
            true, copied = (native.erp_to_perspective(panoramas[k], face, 90, (SIDE, SIDE)) for k in (index, nearest))
            camera = replace(world.cameras[index], width=SIDE, height=SIDE, fov_x=90, rotation=face)
            scores.append((psnr(viewer.draw(camera)[0], true), psnr(copied, true)))
    print_table(["Seconds", "Peak GiB", "Splats", "Path"], [(*cost, world.report.findings["path"].detail)])
    means = np.reshape(scores, (len(held_out), len(faces), 2)).mean(axis=0).T
    names = ("Splats", "The nearest trained frame")
    rows = [(name, *(f"{x:.1f}" for x in (*row, row.mean()))) for name, row in zip(names, means, strict=True)]
    print_table([f"{len(held_out)} held-out frames, dB", *faces, "mean"], rows)


def reconstructed(source, output):
    seconds, peak = run_command("reconstruct", source, "-o", output, "--overwrite")
    world = engine.World.open(output)
    return world, (f"{seconds:.0f}", f"{peak / 2**30:.2f}", f"{len(world.splats):,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    rendered, filmed = commands.add_parser("room"), commands.add_parser("real")
    rendered.add_argument("--seed", type=int, default=100)
    rendered.add_argument("--sky", action="store_true", help="no ceiling, and one blank wall")
    rendered.add_argument("--peer", action="store_true")
    filmed.add_argument("clip", type=Path)
    for command, run in ((rendered, room), (filmed, real)):
        command.add_argument("--output", type=Path, help="keep the world here")
        command.set_defaults(run=run)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        arguments.run(arguments, Path(folder))


if __name__ == "__main__":
    main()
