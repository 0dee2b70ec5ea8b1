"""Every command and public function, on small and large inputs, cold and warm; long runs; and the peers.

python -m benchmarks.everything [commands] [functions] [lengths] [resuming] [peers]
                                [--scene PANORAMA] [--inputs FOLDER] [--only TEXT] [--no-cold]

All of it takes about an hour on two cores. Cold is the first run after installing, with no kernel compiled.
"""

import os
import shutil
import subprocess
import sys
import time
from argparse import ArgumentParser
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock
from urllib.request import urlopen

import numpy as np

from benchmarks.inputs import FOV, Inputs
from benchmarks.timing import print_table, race, run_command, started_command
from tests.stream.helpers import free_endpoint
from world360 import engine, native, stream

MANY_SPLATS = 2_000_000
PEERS = ("remap --widths 512 4096", "tracking speed colmap", "world --only speed", "reconstruct room --peer", "stream")


@contextmanager
def new_path(name="out"):
    with TemporaryDirectory() as folder:
        yield Path(folder, name)


def writing(*arguments, to="out"):
    with new_path(to) as output:
        return run_command(*arguments, "-o", output)


def first_frame(*arguments):
    """Seconds from starting a command to the first frame at a subscriber."""
    endpoint, start = free_endpoint(), time.perf_counter()
    with started_command(*arguments, "--publish", endpoint), stream.Subscriber(endpoint, timeout=300) as messages:
        next(message for message in messages if isinstance(message, stream.Frame))
        return time.perf_counter() - start, None


def first_generated(source):
    with new_path() as output:
        return first_frame("generate", source, "-o", output)


def first_page(world):
    start = time.perf_counter()
    with started_command("view", world, "--port", 0, stdout=subprocess.PIPE, text=True) as viewer:
        urlopen(viewer.stdout.readline().split()[-1]).read()
        return time.perf_counter() - start, None


def training(data):
    with new_path("short.toml") as recipe:
        shape = "[model]\nsmall = {}\n[data]\nframes = 1\ncanonicalize = 'none'\n"
        recipe.write_text(shape + "[[stages]]\nwidth = 64\nsteps = 20\nbatch = 16\n[sampling]\nsteps = 1\n")
        return writing("train", data, "--recipe", recipe)


def command_jobs(inputs):
    """For each command, its jobs by name. The first is small, and is also run cold."""
    photo, pan, walk, world = inputs.photo, inputs.pan, inputs.walk, inputs.world
    sphere, sphere_walk = inputs.sphere, inputs.sphere_walk
    return {
        "--help": {"": lambda: run_command("--help")},
        "doctor": {"": lambda: run_command("doctor")},
        "demo": {"": lambda: writing("demo")},
        "generate": {
            "a 640×480 photo": lambda: writing("generate", photo(640)),
            "a 12-megapixel photo": lambda: writing("generate", photo(4032)),
            "that photo, `--width 8192`": lambda: writing("generate", photo(4032), "--width", 8192),
            "a 720p pan, 60 frames": lambda: writing("generate", pan(1280, 60)),
            "a 4K pan, 90 frames": lambda: writing("generate", pan(3840, 90)),
            "that pan, `--width 8192`": lambda: writing("generate", pan(3840, 90), "--width", 8192),
            "a 720p walk, 90 frames": lambda: writing("generate", walk(1280, 90)),
        },
        "generate --publish": {
            "first frame of a 720p pan": lambda: first_generated(pan(1280, 60)),
            "first frame of a 4K pan": lambda: first_generated(pan(3840, 90)),
        },
        "serve": {
            "first frame of a 720p pan": lambda: first_frame("serve", pan(1280, 60), "--wait"),
            "first frame of a 4K pan": lambda: first_frame("serve", pan(3840, 90), "--wait"),
            "first frame of a world": lambda: first_frame("serve", world(), "--wait"),
            "first frame of a world of 2 million splats": lambda: first_frame("serve", world(MANY_SPLATS), "--wait"),
        },
        "view": {"first page": lambda: first_page(world())},
        "reconstruct": {
            "a 1024×512 photo": lambda: writing("reconstruct", sphere(1024)),
            "an 8192×4096 photo": lambda: writing("reconstruct", sphere(8192)),
            "a 3840×1920 walk, 45 frames": lambda: writing("reconstruct", sphere_walk(3840, 45)),
        },
        "export": {
            "a world": lambda: writing("export", world()),
            "a world, `--target quest`": lambda: writing("export", world(), "--target", "quest"),
            "2 million splats": lambda: writing("export", world(MANY_SPLATS)),
            "2 million splats, `--target quest`": lambda: writing("export", world(MANY_SPLATS), "--target", "quest"),
        },
        "calibrate": {
            "a 640×480 photo": lambda: run_command("calibrate", photo(640)),
            "a 12-megapixel photo": lambda: run_command("calibrate", photo(4032)),
        },
        "canonicalize": {
            "a 1024×512 photo": lambda: writing("canonicalize", sphere(1024), to="out.jpg"),
            "an 8192×4096 photo": lambda: writing("canonicalize", sphere(8192), to="out.jpg"),
            "a 3840×1920 walk, 45 frames": lambda: writing("canonicalize", sphere_walk(3840, 45), to="out.mp4"),
        },
        "train": {"20 steps of a small model on 16 photos": lambda: training(inputs.spheres(16))},
        "eval": {"`patch` on 4 photos": lambda: writing("eval", inputs.spheres(4), "--generator", "patch")},
    }


def commands(inputs, options):
    def rows():
        for command, jobs in command_jobs(inputs).items():
            for index, (name, job) in enumerate(jobs.items()):
                if options.only not in f"{command} {name}":
                    continue
                seconds, peak = job()
                if index == 0:  # that run may have compiled something
                    seconds, peak = job()
                cold = ""
                if index == 0 and options.cold:
                    with TemporaryDirectory() as empty, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
                        cold = f"{job()[0]:.1f}"
                yield f"`{command}`", name, f"{seconds:.2f}", cold, f"{peak / 2**30:.2f}" if peak else ""

    print_table(("Command", "Input", "Seconds", "Cold", "Peak GiB"), rows())


def function_jobs(inputs, width, world, folder):
    erp, turn = native.resize_erp(inputs.scene, (width, width // 2)), native.rotation_from_angles(150, 20, 5)
    camera = native.Camera(width * 15 // 32, width * 135 // 512, FOV, turn)
    picture, faces = native.erp_to_perspective(erp, turn, FOV, camera.size), native.erp_to_cube(erp, width // 4)
    fixed, splats = native.FixedView(camera, erp.shape[1::-1]), engine.World.open(world).splats
    nearness, clip = np.full((256, 512), 0.3, np.float32), inputs.pan(1280 if width < 4096 else 3840, 90)
    return {
        "native.erp_to_perspective": lambda: native.erp_to_perspective(erp, turn, FOV, camera.size),
        "native.FixedView": lambda: fixed(erp),
        "native.perspective_to_erp": lambda: native.perspective_to_erp(picture, turn, FOV, erp.shape[1::-1]),
        "native.rotate_erp": lambda: native.rotate_erp(erp, turn),
        "native.shift_erp": lambda: native.shift_erp(erp, nearness, np.array([0.1, 0, 0.2])),
        "native.resize_erp": lambda: native.resize_erp(erp, (width // 2, width // 4)),
        "native.erp_to_cube": lambda: native.erp_to_cube(erp, width // 4),
        "native.cube_to_erp": lambda: native.cube_to_erp(faces, erp.shape[1::-1]),
        "native.render_splats": lambda: native.render_splats(splats, camera),
        "Splats.transformed": lambda: splats.transformed(turn),
        "Splats.save, PLY": lambda: splats.save(folder / "s.ply"),
        "Splats.load, PLY": lambda: native.Splats.load(world / "splats.ply"),
        "Splats.save, SPZ": lambda: splats.save(folder / "s.spz"),
        "Splats.load, SPZ": lambda: native.Splats.load(world / "splats.spz"),
        "World.open": lambda: engine.World.open(world).cameras,
        "World.panorama_at": lambda: engine.World.open(world).panorama_at(1.5),
        "World.frames, all 60": lambda: sum(1 for _ in engine.World.open(world).frames()),
        "engine.stream_world, first frame": lambda: next(engine.stream_world(clip, width=width)),
        "engine.stream_world, all 90": lambda: sum(1 for _ in engine.stream_world(clip, width=width)),
    }


def functions(inputs, options):
    """The others are timed as the commands that call them."""
    columns = []
    for width, world in ((1024, inputs.world()), (8192, inputs.world(MANY_SPLATS))):
        with TemporaryDirectory() as folder:
            jobs = function_jobs(inputs, width, world, Path(folder))
            chosen = {name: job for name, job in jobs.items() if options.only in name}
            columns.append(
                {name: race({name: job}, 1 if "stream" in name else 3)[name] for name, job in chosen.items()}
            )
    rows = [(f"`{name}`", *(f"{1000 * column[name]:,.1f}" for column in columns)) for name in columns[0]]
    print_table(("Function, ms", "1024×512, 720p, a pan's splats", "8192×4096, 4K, 2 million splats"), rows)


def long_jobs(inputs, options):
    jobs = {
        "720p pan": lambda frames: ("generate", inputs.pan(1280, frames)),
        "270p walk, `--width 1024`": lambda frames: ("generate", inputs.walk(480, frames), "--width", 1024),
    }
    return {name: job for name, job in jobs.items() if options.only in name}.items()


def lengths(inputs, options):
    def row(name, job):
        (short, small), (long, large) = (writing(*job(frames)) for frames in (300, 3000))
        times = f"{short:.0f}", f"{long:.0f} ({long / short:.1f}×)"
        return name, *times, f"{small / 2**30:.2f}", f"{large / 2**30:.2f} ({large / small:.2f}×)"

    header = "Input", "Seconds: 300 frames", "3,000", "Peak GiB: 300 frames", "3,000"
    print_table(header, (row(*each) for each in long_jobs(inputs, options)))


def resuming(inputs, options):
    def row(name, arguments):
        with new_path() as output:
            whole, _ = run_command(*arguments, "-o", output)
            shutil.rmtree(output)
            with started_command(*arguments, "-o", output):
                time.sleep(0.75 * whole)
            rest, _ = run_command(*arguments, "-o", output)
        return name, f"{whole:.0f}", f"{rest:.0f} ({rest / whole:.0%})"

    jobs = {f"{name}, 300 frames": partial(job, 300) for name, job in long_jobs(inputs, options)}
    if options.only in "reconstruct":
        jobs["`reconstruct`, 3840×1920, 45 frames"] = lambda: ("reconstruct", inputs.sphere_walk(3840, 45))
    header = "Input", "Seconds, unbroken", "After a kill three quarters through"
    print_table(header, (row(name, job()) for name, job in jobs.items()))


def peers(inputs, options):
    """Each of these benchmarks runs its peer beside us."""
    for name, *arguments in (each.split() for each in PEERS if options.only in each):
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)


def main():
    parts = {part.__name__: part for part in (commands, functions, lengths, resuming, peers)}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default, all")
    parser.add_argument("--scene", type=Path, help="a level panorama to film; by default, a demo scene")
    parser.add_argument("--inputs", type=Path, help="keep the inputs here, for the next run")
    parser.add_argument("--only", default="", help="run only the rows that hold this text")
    parser.add_argument("--no-cold", dest="cold", action="store_false")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        inputs = Inputs(options.inputs or Path(folder), options.scene)
        for name in options.parts or parts:
            parts[name](inputs, options)


if __name__ == "__main__":
    main()
