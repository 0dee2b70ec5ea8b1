"""Whether a small `lift` model learns where its input goes, and what circular latents do for the seam.

python -m benchmarks.lift placing FOLDER [--train PANORAMAS --data UNSEEN_PANORAMAS]
python -m benchmarks.lift seam FOLDER --vae MODEL --train PANORAMAS --data UNSEEN_PANORAMAS

Models are trained into FOLDER, which takes minutes, so a second run only measures.
"""

import argparse
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace

from benchmarks.lift_scenes import toy_panorama, write_toys
from benchmarks.timing import print_table
from world360 import native
from world360.engine.diffusion.models import find_checkpoint
from world360.engine.diffusion.small_transformer import SmallShape
from world360.engine.diffusion.trained import load_coder
from world360.engine.evaluation.seams import discontinuity
from world360.engine.generators.base import Window
from world360.engine.generators.lift import LiftGenerator
from world360.engine.locating import find_camera
from world360.engine.media import read_picture, save_picture
from world360.engine.settings import Settings
from world360.engine.training.recipe import Model, Objective, Stage, read_recipe
from world360.engine.training.trainer import train

TRAINING_SEEDS, UNSEEN_SEEDS = range(200), range(1000, 1025)


def views(panoramas, count, seed=0):
    """Pictures by the paper's cameras, with each one's field of view, pitch and roll, and its true panorama."""
    random = np.random.default_rng(seed)
    for index in range(count):
        scene = panoramas[index % len(panoramas)]
        scene = np.roll(scene, random.integers(scene.shape[1]), axis=1)
        fov, pitch, roll = camera = random.uniform([30, -60, -15], [120, 60, 15])
        yield (
            native.erp_to_perspective(scene, native.rotation_from_angles(0, pitch, roll), fov, (32, 32)),
            camera,
            scene,
        )


def lifted(generator, picture, index):
    shape = 1, *generator.size[::-1]
    window = Window(index, np.full((*shape, 3), 128, np.uint8), np.zeros(shape, np.uint8), 0, [], [picture])
    return next(generator.generate(window))


def located(picture, panorama):
    camera = find_camera(picture, panorama)
    return camera.fov_x, *native.angles_from_rotation(camera.rotation)[1:]


def papers_search(size):
    """The least squared error over a grid of fields of view, pitches and rolls, at yaw 0."""
    fovs, tilts = range(21, 136, 3), list(product(range(-70, 71, 2), range(-20, 21, 5)))
    turns = np.array([native.rotation_from_angles(0, *tilt).T for tilt in tilts])
    rays = (native.Camera(12, 12, fov).rays().reshape(-1, 3) @ turns for fov in fovs)
    places = np.concatenate([native.Camera(*size).pixels(each) - 0.5 for each in rays]).astype(np.float32)
    cameras = [(fov, *tilt) for fov in fovs for tilt in tilts]

    def search(picture, panorama):
        seen = cv2.remap(panorama, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        wanted = cv2.resize(picture, (12, 12), interpolation=cv2.INTER_AREA)
        errors = np.subtract(seen.reshape(len(seen), -1), wanted.ravel(), dtype=np.float32)
        return cameras[np.einsum("ij,ij->i", errors, errors).argmin()]

    return search


def placing(folder, scenes, count):
    """A search can get far on sky, horizon and ground alone, so it is also run on a panorama made for another view."""
    generator = LiftGenerator(Settings(model=folder))
    pictures, cameras, truths = zip(*views(scenes, count), strict=True)
    results = [lifted(generator, picture, index) for index, picture in enumerate(pictures)]
    truths = [native.resize_erp(truth, generator.size) for truth in truths]
    others = [lifted(generator, picture, 0) for picture, _, _ in views(scenes, count, seed=1)]  # of the same scenes
    paper = papers_search(generator.size)
    found = {
        "The paper's search, in the model's panorama": list(map(paper, pictures, results)),
        "… in its panorama for another view of the scene": list(map(paper, pictures, others)),
        "… in the true panorama": list(map(paper, pictures, truths)),
        "`find_camera`, in the model's panorama": list(map(located, pictures, results)),
        "No search: always 75° and level": [(75, 0, 0)],
    }
    errors = {name: np.median(np.abs(np.subtract(each, cameras)), axis=0) for name, each in found.items()}
    rows = [[name, *(f"{error:.1f}°" for error in each)] for name, each in errors.items()]
    print_table([f"Median error of {count} views", "FoV", "Pitch", "Roll"], rows)
    return np.vstack([np.hstack(row) for row in zip(pictures[:12], results, truths, strict=False)])


def tuning(base):
    """The recipe that takes the toy model on to real panoramas."""
    small = read_recipe("lift-small")
    return replace(
        small,
        model=Model(str(base)),
        augment=replace(small.augment, colour=0.6, light=0.3, swap_ground=0.3),
        optimiser=replace(small.optimiser, learning_rate=3e-3, cooldown=5000, ema=0.995),
        stages=(Stage(64, steps=9000, batch=32),),
    )


def seam(folder, vae, data, scenes):
    rows, small = [], read_recipe("lift-small")
    pictures = [picture for picture, _, _ in views(scenes, 64)]
    for name, circular in (("plain", False), ("circular", True)):
        recipe = replace(
            small,
            model=Model(vae, SmallShape(width=64, depth=2, patch=1), circular_latents=circular),
            cameras=replace(small.cameras, source_share=0.125),
            objective=Objective(sigma_floor=1),
            optimiser=replace(small.optimiser, warmup=20, cooldown=150),
            stages=(Stage(64, steps=300, batch=16),),
            sampling=replace(small.sampling, steps=8, shift=3.0),
        )
        train(data, folder / name, recipe)
        scores = []
        for wrapped in (False, True):
            generator = LiftGenerator(Settings(model=folder / name))
            coder = load_coder(find_checkpoint(vae), generator.model.device, wrapped)
            generator.model = type(generator.model)(
                generator.model.backbone, coder, generator.model.card, generator.model.device
            )
            scores.append(np.mean([discontinuity(lifted(generator, each, i)) for i, each in enumerate(pictures)]))
        rows.append([name, *(f"{score:.2f}" for score in scores)])
    print_table(["Latents in training", "Discontinuity, plain decoder", "Circular decoder"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", choices=("placing", "seam"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, help="unseen equirectangular JPEGs; by default, unseen toy scenes")
    parser.add_argument("--train", type=Path, help="panoramas to train on; by default, toy scenes")
    parser.add_argument("--vae", help="a Wan or FLUX model whose VAE is trained")
    parser.add_argument("--views", type=int, default=100)
    options = parser.parse_args()
    folder, toys = options.folder, options.folder / "toys"
    if not toys.exists():
        write_toys(toys, TRAINING_SEEDS)
    files = sorted(options.data.glob("*.jpg")) if options.data else []
    unseen = list(map(read_picture, files) if files else map(toy_panorama, UNSEEN_SEEDS))
    if options.question == "seam":
        seam(folder, options.vae or parser.error("seam needs --vae"), options.train or toys, unseen)
    else:
        train(toys, model := folder / "lift", read_recipe("lift-small"))
        if options.train:
            train(options.train, folder / "tuned", tuning(model))
            model = folder / "tuned"
        save_picture(folder / "placed.png", placing(model, unseen, options.views))
