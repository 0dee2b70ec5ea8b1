"""Small and large inputs for the commands, made from one panorama and one rendered room. Each is made once."""

import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, wraps
from pathlib import Path

import numpy as np

from tests.rooms import Z, make_room, walk
from tests.scenes import film, panorama
from world360 import engine, native
from world360.engine.media import PanoramaWriter, read_picture, save_picture
from world360.files import replacing
from world360.native import Camera, rotation_from_angles

FOV, FPS, ROOM, ROOM_LENGTH = 72.0, 30, 207, 9.0


def kept(suffix: str) -> Callable:
    """Turns a method that writes to a path into one that returns the path."""

    def decorate(write):
        @wraps(write)
        def path_of(self, *options):
            path = self.folder / ("-".join(map(str, (write.__name__, *options))) + suffix)
            if not path.exists():
                with replacing(path) as partial:
                    write(self, partial, *options)
            return path

        return path_of

    return decorate


@cache
def _open_room(number):
    """A room without the walls and shelves at its ends."""
    room = make_room(ROOM + number, length=ROOM_LENGTH)
    return replace(room, solids=np.ascontiguousarray(room.solids[:, np.abs(room.solids[Z]) < ROOM_LENGTH / 2 - 0.01]))


def _in_hall(index, size):
    waves = np.sin(index * np.array([0.011, 0.37, 0.023, 0.09, 0.07]))
    rotation, position = rotation_from_angles(*waves[2:] * (14, 3, 2)), np.array([0.4, 0.02, 0]) * waves[:3]
    first, along = divmod(0.03 * index, ROOM_LENGTH)
    images, depths = [], []
    for ahead in range(3):
        position[2] = along - (ahead + 0.5) * ROOM_LENGTH
        image, depth = _open_room(int(first) + ahead).render(Camera(*size, FOV, rotation, position))
        images.append(image)
        depths.append(depth)
    return np.choose(np.argmin(depths, axis=0)[..., None], images)


class Inputs:
    def __init__(self, folder: Path, scene: Path | None) -> None:
        self.folder, self._scene = folder / (scene.stem if scene else "demo"), scene
        self.folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def scene(self):
        return read_picture(self._scene) if self._scene else panorama(4096, seed=5)

    def _view(self, index, size):
        """A hand-held pan that swings 100° each way at about 15° a second."""
        sway = np.sin(index * np.array([0.31, 0.07, 0.045]) + (0, 1, 2)) * (0.2, 2, 1)
        angles = np.add((100 * math.sin(index / 200), 4, 0), sway)
        return native.erp_to_perspective(self.scene, rotation_from_angles(*angles), FOV, size)

    @kept(".jpg")
    def photo(self, path, width):
        save_picture(path, self._view(40, (width, width * 3 // 4)))

    @kept(".mp4")
    def pan(self, path, width, frames):
        film(path, (self._view(index, (width, width * 9 // 16)) for index in range(frames)), FPS)

    @kept(".mp4")
    def walk(self, path, width, frames):
        """At 0.9 m/s through one room after another, so that no place is seen twice."""
        film(path, (_in_hall(index, (width, width * 9 // 16)) for index in range(frames)), FPS)

    @kept(".jpg")
    def sphere(self, path, width):
        """A tilted 360° photo."""
        level = native.resize_erp(self.scene, (width, width // 2))
        save_picture(path, native.rotate_erp(level, rotation_from_angles(0, 9, 4)), panoramic=True)

    @kept(".mp4")
    def sphere_walk(self, path, width, frames):
        """A 360° camera that is carried 2 m."""
        with PanoramaWriter(path, (width, width // 2), FPS) as video:
            for index, camera in enumerate(walk(ROOM, frames, (width, width // 2), length=2)):
                video.write(make_room(ROOM).render(camera)[0], index / FPS)

    def spheres(self, count):
        folder = self.folder / f"spheres-{count}"
        folder.mkdir(exist_ok=True)
        small = native.resize_erp(self.scene, (1024, 512))
        for index in range(count):
            save_picture(folder / f"{index}.jpg", np.roll(small, 97 * index, axis=1), panoramic=True)
        return folder

    def world(self, splats=None):
        """The world of a short pan. With a count, its splats are split until there are that many, of degree 3."""
        folder = self.folder / f"world-{splats or 'plain'}"
        if (folder / "world.json").exists():
            return folder
        if splats is None:
            return engine.generate_world(self.pan(1280, 60), folder).folder
        few, random = engine.World.open(self.world()).splats, np.random.default_rng(0)
        many = few[random.integers(len(few), size=splats)].with_degree(3)
        many.means[:] += np.exp(many.log_scales.mean(axis=1, keepdims=True)) * random.normal(0, 0.7, (splats, 3))
        many.log_scales[:] -= math.log(splats / len(few)) / 2
        many.sh[:, 1:] = 0.02 * random.standard_normal(many.sh[:, 1:].shape, np.float32)
        shutil.copytree(self.world(), folder, ignore=shutil.ignore_patterns("world.json"), dirs_exist_ok=True)
        for name in ("splats.ply", "splats.spz"):
            many.save(folder / name)
        shutil.copy(self.world() / "world.json", folder)
        return folder
