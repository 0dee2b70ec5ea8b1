"""Whole worlds from pans of real panoramas: how true the pictures are, and what a frame and a world cost.

python -m benchmarks.world [--data FOLDER_OF_PANORAMAS] [--only quality|speed]
"""

import argparse
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

from benchmarks.timing import print_table, race, run_command
from tests.scenes import film, pan, panorama, psnr
from world360 import engine, native
from world360.engine.media import open_source, read_picture
from world360.native.camera import similar_size

SIZE, FOV, FPS = (1280, 720), 70.0, 30


def film_pan(path, scene, count, sweep):
    return film(path, pan(scene, count, SIZE, FOV, sweep=sweep, pitch=3, shake=0.4, seed=7)[0], FPS)


def input_psnr(world, clip):
    """Each input frame, edge to edge, against the same view of the decoded panorama, at the panorama's density."""
    scale = native.Camera(*world.size).focal / world.cameras[0].focal
    size = similar_size(SIZE, scale, 1.04 * scale)
    return [
        psnr(native.erp_to_perspective(f.image, f.camera.rotation, f.camera.fov_x, size), original.scaled(size))
        for f, original in zip(world.frames(), open_source(clip).frames(), strict=True)
    ]


def flicker(world):
    """The largest mean change between two frames, in the quarter of the sphere that is furthest from the pan."""
    behind = [frame.image[:, 128:640].astype(np.int16) for frame in world.frames() if frame.index < 40]
    return np.abs(np.diff(behind, axis=0)).mean(axis=(1, 2, 3)).max()


def quality(scenes, folder):
    rows = []
    for name, scene in scenes.items():
        clip = film_pan(folder / "clip.mp4", scene, 81, 80)
        world = engine.generate_world(clip, generator="patch", splats=False)
        scores = input_psnr(world, clip)
        rows.append((name, f"{statistics.mean(scores):.1f}", f"{min(scores):.1f}", f"{flicker(world):.2f}"))
    print_table(("Scene", "Input back out, dB", "Worst frame, dB", "Flicker of the fill, levels"), rows)


def decode_and_encode(clip, panoramas, path):
    """The floor for any tool: no tracking, no drawing. `panoramas` are ready in memory."""
    with av.open(clip) as source, av.open(path, "w") as target:
        source.streams.video[0].codec_context.thread_type = "AUTO"
        track = target.add_stream("libx264", FPS, options={"preset": "veryfast", "crf": "18"})
        codec = track.codec_context
        codec.width, codec.height, codec.thread_type = panoramas[0].width, panoramas[0].height, "AUTO"
        for index, (_, picture) in enumerate(zip(source.decode(video=0), panoramas, strict=False)):
            picture.pts, picture.time_base, picture.pict_type = index, 1 / codec.framerate, 0
            target.mux(track.encode(picture))
        target.mux(track.encode())


def further_frame(scene, folder, short=81, long=324):
    """The slope between a short and a long clip of the same turning speed, so that fixed costs cancel."""
    clip = film_pan(folder / "long.mp4", scene, long, long * 0.5)
    world = engine.generate_world(clip, generator="patch", splats=False)
    with av.open(world.panorama_path) as made:
        yuv = list(made.decode(video=0))
    rgb = [frame.reformat(format="rgb24") for frame in yuv]
    jobs = {
        "world360": lambda count: engine.generate_world(clip, generator="patch", splats=False, frames=count),
        "decode, and encode from RGB": lambda count: decode_and_encode(clip, rgb[:count], folder / "floor.mp4"),
        "decode, and encode from YUV": lambda count: decode_and_encode(clip, yuv[:count], folder / "floor.mp4"),
    }
    contenders = {(name, n): lambda job=job, n=n: job(n) for name, job in jobs.items() for n in (short, long)}
    seconds = race(contenders, rounds=3)
    cost = {name: (seconds[name, long] - seconds[name, short]) / (long - short) for name in jobs}
    rows = [(name, f"{1000 * each:.1f}", f"{cost['world360'] / each:.2f}") for name, each in cost.items()]
    print_table(("A further frame", "ms", "world360's cost over this"), rows)


def whole_world(scene, folder):
    """Through the command line, in a new process, with kernels already cached."""
    clip = film_pan(folder / "short.mp4", scene, 81, 80)
    seconds, peak = [run_command("generate", clip, "-o", folder / f"world{run}") for run in range(2)][-1]
    row = ("81 frames, with splats", f"{seconds:.1f}", f"{peak / 2**30:.2f}")
    print_table(("A whole world", "Seconds", "Peak GiB"), [row])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of level panoramas to use beside the demo scene")
    parser.add_argument("--only", choices=("quality", "speed"))
    arguments = parser.parse_args()
    paths = sorted(arguments.data.glob("*.jpg")) if arguments.data else []
    scenes = {"demo": panorama(4096)} | {path.stem: read_picture(path) for path in paths}
    with TemporaryDirectory() as folder:
        if arguments.only != "speed":
            quality(scenes, Path(folder))
        if arguments.only != "quality":
            for measure in (further_frame, whole_world):
                measure(list(scenes.values())[-1], Path(folder))


if __name__ == "__main__":
    main()
