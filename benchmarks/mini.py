"""The mini generator beside patch, on photos and pans cut from panoramas that it was not trained on.

python -m benchmarks.mini [--data FOLDER_OF_PANORAMAS] [--model FOLDER] [--pictures FOLDER]
"""

import argparse
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import print_table, race
from tests import fills
from tests.scenes import panorama
from world360.engine.generators.base import Label, Window
from world360.engine.generators.mini import MiniGenerator
from world360.engine.generators.patch import PatchGenerator
from world360.engine.media import read_picture, save_picture
from world360.engine.settings import Settings
from world360.native import erp_to_perspective, resize_erp, rotation_from_angles

COARSE = (32, 16)


def window_of(truth, known):
    return Window(0, fills.hidden(truth, known)[None], (known * np.uint8(Label.LIVE))[None], 0, [], [])


def layout_decibels(result, truth, known):
    """PSNR at 32×16, over the unseen part of the sphere, by area."""
    result, truth, unseen = (
        cv2.resize(each.astype(np.float32), COARSE, interpolation=cv2.INTER_AREA) for each in (result, truth, ~known)
    )
    areas = unseen * np.sin((np.arange(COARSE[1])[:, None] + 0.5) * np.pi / COARSE[1])
    return 10 * np.log10(255**2 / np.average(np.square(result - truth).mean(axis=2), weights=areas))


def inside(result):
    """The panorama, over four views from within it."""
    side = len(result) // 2
    turns = [rotation_from_angles(*angles) for angles in ((40, -25), (130, 0), (220, 30), (300, -10))]
    return np.vstack([result, np.hstack([erp_to_perspective(result, turn, 100, (side, side)) for turn in turns])])


def quality(panoramas, model, width, pictures):
    patch, mini = PatchGenerator(Settings(width=width)), MiniGenerator(Settings(width=width, model=model))
    rows = []
    for mask in (fills.photo, fills.sweep):
        known, measures = mask(width), []
        for name, scene in panoramas.items():
            for turn in (width // 4, -width // 4):
                truth = np.roll(resize_erp(scene, (width, width // 2)), turn, axis=1)
                window = window_of(truth, known)
                results = [next(generator.generate(window)) for generator in (patch, mini)]
                layout = resize_erp(mini.lay_out(window.pixels[0], known, 0), (width, width // 2))
                layout = np.where(known[..., None], truth, layout)
                nearness = [layout_decibels(each, truth, known) for each in (*results, layout)]
                measures.append([*nearness, *(fills.fine_contrast(each, known) for each in results)])
                if pictures:
                    save_picture(
                        pictures / f"{name}-{mask.__name__}-{turn}.jpg", np.hstack([inside(each) for each in results])
                    )
        nearer = sum(mini_db > patch_db for patch_db, mini_db, *_ in measures)
        rows.append(
            [mask.__name__, *(f"{value:.2f}" for value in np.mean(measures, axis=0)), f"{nearer} of {len(measures)}"]
        )
    header = ["Seen", "patch, dB", "mini, dB", "Layout alone, dB", "patch detail", "mini detail", "mini is nearer"]
    print_table(header, rows)


def speed(model):
    """In a new process each time, so that importing PyTorch counts."""
    script = (
        "import pkgutil, sys, numpy as np; from world360.engine.settings import *;"
        "from world360.engine.generators.base import Window;"
        "pixels = np.random.default_rng(0).integers(0, 255, (1, 1024, 2048, 3), np.uint8);"
        "labels = np.zeros((1, 1024, 2048), np.uint8); labels[:, 380:640, 830:1220] = 3;"
        "generator = pkgutil.resolve_name(GENERATORS[sys.argv[1]])(Settings(model=(sys.argv[2:] or [None])[0]));"
        "next(generator.generate(Window(0, pixels, labels, 0, [], [])))"
    )

    def runner(*arguments):
        return lambda: subprocess.run([sys.executable, "-c", script, *arguments], check=True)

    seconds = race({"patch": runner("patch"), "mini": runner("mini", *filter(None, [model]))}, rounds=1)
    print_table(["Start and fill 2048×1024", "Seconds"], [[name, f"{value:.1f}"] for name, value in seconds.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of equirectangular JPEGs; by default, the demo scene")
    parser.add_argument("--model", help="a folder from `world360 train`; by default, the shipped model")
    parser.add_argument("--pictures", type=Path, help="a folder for patch and mini, side by side")
    parser.add_argument("--width", type=int, default=1024)
    options = parser.parse_args()
    if options.data:
        scenes = {path.stem: read_picture(path) for path in sorted(options.data.glob("*.jpg"))}
    else:
        scenes = {"demo": panorama()}
        speed(options.model)
    quality(scenes, options.model, options.width, options.pictures)
