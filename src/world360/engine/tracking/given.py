"""Cameras that the user has already solved, as a COLMAP model."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from world360.engine.media.source import Source, SourceFrame
from world360.engine.tracking.clues import TRACKED_PIXELS, Clues, working_size
from world360.engine.tracking.levelling import few_of, upright_from
from world360.engine.tracking.scale import USUAL_DISTANCE, height_over_ground, scale_finding
from world360.engine.tracking.tracker import Cameras
from world360.errors import InputError
from world360.native.arrays import Floats, Size
from world360.native.camera import Camera
from world360.recon.colmap.worker import ColmapError, call_in_worker
from world360.recon.gravity import levelling
from world360.recon.rotations import between, facing_front, unit, vector_from_rotation
from world360.recon.viewpoint import CAMERA_HEIGHT
from world360.report import Finding, Report

_BASELINE = 0.06  # between keyframes, over the distance to a typical point
_MOST_MISFIT = 0.01  # of the width, between the model's lens and a central pinhole


class GivenCameras:
    """Stands in for a `Tracker`. The cameras are levelled, scaled and centred as a tracker's would be."""

    def __init__(self, size: Size, known: dict[int, tuple[Camera, Floats]], camera_height: float | None) -> None:
        """`known` holds, for some frames, the camera and the points that it sees."""
        self.cuts: list[int] = []
        self._size, self._height = size, camera_height or CAMERA_HEIGHT
        self._cameras = {frame: known[frame][0] for frame in sorted(known)}
        self._clouds = {frame: known[frame][1] for frame in _choose_keyframes(known)}
        self._clues: dict[int, Clues] = {}
        self._telling = {list(self._clouds)[index] for index in few_of(len(self._clouds))}
        self._landmarks: dict[int, Floats] = {}
        self._count = 0

    def add(self, frame: SourceFrame) -> bool:
        number, self._count = self._count, self._count + 1
        if number in self._telling or not number:
            self._clues[number] = Clues(frame, frame.grey(working_size(self._size, TRACKED_PIXELS)))
        return number in self._clouds or not number

    def solve(self, report: Report) -> Sequence[Camera]:
        rotations, positions, fovs = self._every_frame()
        working = Camera(*working_size(self._size, TRACKED_PIXELS), float(fovs[0]))
        zooms = math.tan(math.radians(fovs[0]) / 2) / np.tan(np.radians(fovs) / 2)
        sights = [clues.sight(rotations[frame], zooms[frame]) for frame, clues in self._clues.items()]
        keys = [self._cameras[frame] for frame in self._clouds]
        headings = list(unit(np.diff([camera.position for camera in keys], axis=0)))
        upright, gravity = upright_from(sights, np.array([key.rotation for key in keys]), headings, working.focal)
        level = facing_front(levelling(upright.down), rotations[0])

        clouds = [cloud - self._cameras[frame].position for frame, cloud in self._clouds.items()]
        distances, ground = np.linalg.norm(np.concatenate(clouds), axis=1), height_over_ground(clouds, upright.down)
        scale = self._height / (ground or np.median(distances) / USUAL_DISTANCE) if len(distances) else 1.0
        self._landmarks = {frame: scale * (cloud - positions[0]) @ level.T for frame, cloud in self._clouds.items()}
        report.findings.update(
            lens=Finding("colmap", False, f"{fovs[0]:.1f}°, from the COLMAP model"),
            gravity=gravity,
            motion=Finding(
                "travelling" if np.ptp(positions, axis=0).any() else "rotating", False, "from the COLMAP model"
            ),
            scale=scale_finding(bool(ground)) if len(distances) else Finding("colmap", False, "the model's own units"),
        )
        if missing := self._count - sum(frame < self._count for frame in self._cameras):
            report.note(f"The COLMAP model lacks {missing} of the frames; their cameras are interpolated.")
        return Cameras(self._size, level @ rotations, scale * (positions - positions[0]) @ level.T, fovs)

    def landmarks(self, frame: int) -> Floats:  # [N, 3]
        return self._landmarks.get(frame, np.empty((0, 3)))

    def _every_frame(self) -> tuple[Floats, Floats, Floats]:
        """Rotations, positions and fields of view: even between known frames, and held beyond them."""
        known, rotations, positions, fovs = list(self._cameras.values()), [], [], []
        for place in np.interp(range(self._count), list(self._cameras), range(len(known))):
            before, after, share = known[math.floor(place)], known[math.ceil(place)], place % 1
            rotations.append(between(before.rotation, after.rotation, share))
            positions.append(before.position + share * (after.position - before.position))
            fovs.append(before.fov_x + share * (after.fov_x - before.fov_x))
        return np.array(rotations), np.array(positions), np.array(fovs)


def cameras_from_colmap(
    folder: str | Path, source: Source, report: Report, camera_height: float | None = None
) -> GivenCameras:
    """Read a model of the source's frames, from a folder that holds it directly or under sparse/0."""
    places = (Path(folder, under) for under in ("", "0", "sparse", "sparse/0"))
    place = next(
        (place for place in places if any((place / f"images.{end}").is_file() for end in ("bin", "txt"))), None
    )
    if place is None:
        raise InputError(f"{folder}: holds no COLMAP model (images.bin or images.txt)")
    try:
        images = call_in_worker("world360.recon.colmap.model:read_cameras", str(place))
    except ColmapError as error:
        is_text = not (place / "images.bin").is_file()
        hint = " Text must be UTF-8 with no byte-order mark, with two lines an image." * is_text
        raise InputError(f"{place}: cannot be read as a COLMAP model of a perspective camera.{hint} {error}") from error
    if not images:
        raise InputError(f"{place}: the COLMAP model has no registered images")
    width, height = source.size
    for name, (camera, _, misfit) in images.items():
        if abs(camera.width * height / (camera.height * width) - 1) > 0.02:
            raise InputError(
                f"{place}: {name} is {camera.width}×{camera.height}, but {source.name} is {width}×{height}"
            )
        if not misfit < _MOST_MISFIT:
            report.note(
                "The COLMAP model's lens distortion and off-centre axis are ignored; undistort the frames first."
            )
    frames = _frame_numbers(list(images), source, place)
    return GivenCameras(source.size, {frames[name]: image[:2] for name, image in images.items()}, camera_height)


def _frame_numbers(names: list[str], source: Source, place: Path) -> dict[str, int]:
    """One image for each frame, in order; or else by the last number in each name, counted from 0 if one is 0, or 1."""
    numbers = {name: int((re.findall(r"\d+", Path(name).stem) or [-1])[-1]) for name in names}
    if len(names) == source.frame_count:
        return {name: frame for frame, name in enumerate(sorted(names, key=lambda name: (numbers[name], name)))}
    least, most = min(numbers.values()), max(numbers.values())
    count = source.frame_count or most
    if least < 0 or len(set(numbers.values())) < len(names) or not 0.75 * count <= most <= count + 1:
        raise InputError(
            f"{place}: cannot tell which of the {count} frames of {source.name} its {len(names)} images are; "
            "name each image by its frame number"
        )
    return {name: number - min(least, 1) for name, number in numbers.items()}


def _choose_keyframes(known: dict[int, tuple[Camera, Floats]]) -> list[int]:
    first, *rest = sorted(known)
    chosen = [first]
    for frame in rest:
        (key, cloud), camera = known[chosen[-1]], known[frame][0]
        distance = np.median(np.linalg.norm(cloud - key.position, axis=1)) if len(cloud) else math.inf
        turn = math.degrees(np.linalg.norm(vector_from_rotation(key.rotation.T @ camera.rotation)))
        if turn > key.fov_x / 6 or np.linalg.norm(camera.position - key.position) > _BASELINE * distance:
            chosen.append(frame)
    return chosen
