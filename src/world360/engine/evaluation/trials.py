"""One trial: a true panorama is filmed with an ordinary camera, and a generator makes a panorama of that."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from world360.engine.canonical import canonical_rotations
from world360.engine.canonical_layout import as_sphere
from world360.engine.composite import Compositor
from world360.engine.frames import Frame, View
from world360.engine.generators.base import WINDOW_FRAMES, Generator
from world360.engine.journal import Journal
from world360.engine.media import open_source
from world360.engine.memory import SphereMemory
from world360.engine.pipeline import Pipeline
from world360.engine.settings import Settings
from world360.engine.training.recipe import Cameras
from world360.engine.training.trajectories import draw_trajectory
from world360.engine.windows import Scheduler
from world360.native.arrays import Floats, Image, Mask
from world360.native.camera import Camera
from world360.native.remap import erp_to_perspective, perspective_to_erp, resize_erp, rotate_erp
from world360.recon.viewpoint import Viewpoint
from world360.report import Report, no_progress

TRACKED_FPS = 30.0  # of the trajectories that `film` is given

_STANDARD_FOV = 90.0
_INPUT_WIDTHS = 64, 1280  # between them, the input is as sharp as the true panorama


@dataclass(frozen=True)
class Trial:
    truth: list[Image]
    pictures: list[Image]
    cameras: list[Camera]
    fps: float

    @property
    def is_video(self) -> bool:
        return len(self.truth) > 1

    @property
    def seen(self) -> Mask:
        """Where the camera looks, at any time."""
        size, blank = self.truth[0].shape[1::-1], np.zeros(self.cameras[0].size[::-1], np.uint8)
        seen = np.zeros(size[::-1], bool)
        for camera in self.cameras:
            seen |= perspective_to_erp(blank, camera.rotation, camera.fov_x, size)[1] > 0
        return seen


def film(
    file: Path, settings: Settings, random: np.random.Generator, tracked: Sequence[Floats], varied: bool, level: bool
) -> Trial:
    """A photo is seen level through a square 90° lens, unless `varied`. A video is seen by a camera that turns."""
    source, limit = as_sphere(open_source(file)), settings.frames or WINDOW_FRAMES
    turns = canonical_rotations(source, limit) if level and not source.is_photo else None
    count = sum(1 for _ in islice(source.frames(), limit))
    options = Cameras(tracked=1.0, sweep=Cameras().sweep * min(count / WINDOW_FRAMES, 1))  # short clips turn no faster
    is_varied = varied or count > 1
    fov = random.uniform(*options.fov) if is_varied else _STANDARD_FOV
    paced = [path[np.linspace(0, len(path) - 1, _frames_in(path, source.fps)).round().astype(int)] for path in tracked]
    rotations = draw_trajectory(options, paced, count, random) if is_varied else [np.eye(3)]
    width = int(np.clip(round(source.size[0] / math.pi * math.tan(math.radians(fov) / 2) / 32) * 32, *_INPUT_WIDTHS))
    size = width, (width * 9 // 16 if count > 1 else width)

    trial = Trial([], [], [Camera(*size, fov, rotation) for rotation in rotations], float(source.fps))
    for camera, frame in zip(trial.cameras, source.frames(), strict=False):
        turn = np.eye(3) if turns is None else turns[frame.index]
        image = frame.image
        trial.truth.append(
            resize_erp(image, settings.size) if turns is None else rotate_erp(image, turn, settings.size)
        )
        trial.pictures.append(erp_to_perspective(image, turn @ camera.rotation, fov, size))
    return trial


def _frames_in(path: Floats, fps: Fraction) -> int:
    return 1 + math.ceil((len(path) - 1) * fps / TRACKED_FPS)


def attempt(
    trial: Trial, generator: Generator, settings: Settings, true_cameras: bool
) -> tuple[list[Image], list[Camera]]:
    """The panoramas that `generate` would write, before compression, and the cameras that it used."""
    with TemporaryDirectory(prefix="world360-") as scratch:
        if true_cameras:
            frames = _with_true_cameras(trial, generator, settings)
        else:
            source = open_source(np.array(trial.pictures) if trial.is_video else trial.pictures[0], fps=trial.fps)
            journal = Journal(Path(scratch, "work"), None)
            frames = Pipeline(source, generator, settings, Report(), journal).frames(no_progress)
        made = [(frame.image.copy(), frame.camera) for frame in islice(frames, len(trial.truth))]
    return [image for image, _ in made], [camera for _, camera in made]


def _with_true_cameras(trial: Trial, generator: Generator, settings: Settings) -> Iterator[Frame]:
    memory, compositor = SphereMemory(settings.size), Compositor()
    filmed = list(zip(trial.pictures, trial.cameras, strict=True))
    for picture, camera in filmed:
        memory.remember(Viewpoint(camera, picture))
    views = (View(index, index / trial.fps, *each) for index, each in enumerate(filmed))
    for view, fill in Scheduler(generator, memory).fills(views):
        yield compositor.draw(view, memory.recall(view.camera.position), fill)
