"""The patch generator beside OpenCV's inpainting, on photos and pans cut from panoramas.

python -m benchmarks.fill [--data FOLDER_OF_PANORAMAS]
"""

import argparse
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import print_table, race
from tests import fills
from tests.scenes import panorama
from world360.engine.generators.patch import fill_panorama
from world360.engine.media import read_picture


def inpaint(method):
    return lambda pixels, known: cv2.inpaint(pixels, (~known).view(np.uint8), 3, method)


FILLS = {
    "patch": lambda pixels, known: fill_panorama(pixels, known, seed=0),
    "cv2.inpaint, Telea": inpaint(cv2.INPAINT_TELEA),
    "cv2.inpaint, Navier-Stokes": inpaint(cv2.INPAINT_NS),
}


def quality(panoramas):
    def summary(values, worst):
        return f"{np.median(values):.2f} ({worst(values):.2f})"

    rows = []
    for mask in (fills.photo, fills.sweep):
        for name, fill in FILLS.items():
            measures = []
            for truth in panoramas:
                known = mask(truth.shape[1])
                result = fill(fills.hidden(truth, known), known)
                steps = fills.wrap_step(result), fills.border_step(result, known)
                measures.append((*steps, fills.pinch(result, -90), fills.fine_contrast(result, known)))
            rows.append([mask.__name__, name, *map(summary, np.transpose(measures), (max, max, max, min))])
    print(f"Median (worst) of {len(panoramas)} scenes")
    print_table(["Seen", "Fill", "Wrap step", "Border step", "Nadir pinch", "Fine contrast"], rows)


def speed():
    truth = panorama(2048)
    holes = ~(fills.seen(2048, 30, -60) | fills.seen(2048, 15, 5, yaws=(70, 200)))
    rows = []
    for name, known in (("photo", fills.photo(2048)), ("sweep", fills.sweep(2048)), ("all but three holes", holes)):
        pixels = fills.hidden(truth, known)
        seconds = race({key: partial(fill, pixels, known) for key, fill in FILLS.items()}, rounds=1)
        rows.append([name, *(f"{value:.2f} s" for value in seconds.values())])
    print_table(["Seen, at 2048×1024", *FILLS], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of equirectangular JPEGs; by default, the demo scene")
    folder = parser.parse_args().data
    if folder:
        quality([read_picture(path) for path in sorted(folder.glob("*.jpg"))])
    else:
        quality([panorama(1024, seed) for seed in range(100, 103)])
        speed()
