"""The path of a 360° camera through one shot: a level pose in metres for every frame, in bounded memory."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from world360.native.arrays import Floats, Image, Mask
from world360.native.camera import Camera
from world360.recon.colmap.worker import ColmapError, call_in_worker
from world360.recon.rig.ground import find_ground
from world360.recon.rig.level import find_level
from world360.recon.rig.rider import find_rider
from world360.recon.rig.structure import Piece, Sighting, moved
from world360.recon.rotations import facing_front
from world360.recon.spacing import spaced
from world360.report import Finding

MOST_KEYFRAMES = 160  # that are adjusted together
_MOST_FRAMES = 5000
_USUAL_DISTANCE = 2.5  # camera heights, to the median point; it sets the scale where no ground is in sight


@dataclass
class Shot:
    cameras: list[Camera] = field(default_factory=list)  # of every frame
    piece: Piece | None = None  # the longest that registered; None without parallax
    rider: Mask | None = None  # with a piece: what travels with the camera, in its axes
    registered: int = 0  # frames
    troubles: Counter[str] = field(default_factory=Counter)  # why frames did not register, and how many
    gravity: Finding | None = None  # None where the poses were known
    is_ground_measured: bool = False

    def transform(self, rotation: Floats, shift: Floats | float = 0.0, scale: float = 1.0) -> None:
        self.cameras = [moved(camera, rotation, shift, scale) for camera in self.cameras]
        self.piece = self.piece and self.piece.transformed(rotation, shift, scale)


def split_at_cuts(sightings: Iterable[Sighting]) -> Iterator[Iterator[Sighting]]:
    """Frames that cannot be tracked at all join the shot after them."""
    shots, has_tracked = 0, False

    def number(sighting: Sighting) -> int:
        nonlocal shots, has_tracked
        shots += sighting.is_cut and has_tracked
        has_tracked = not sighting.is_cut
        return shots

    return (shot for _, shot in groupby(sightings, number))


def trace_shot(sightings: Iterable[Sighting], camera_height: float, known: Sequence[Camera] | None = None) -> Shot:
    """The first frame is at the origin and looks at yaw 0, unless the poses are `known`: then their axes are kept."""
    tracer = _Tracer(known)
    for stretch in _stretches(sightings):
        tracer.add(stretch)
    shot, greys = tracer.shot, tracer.greys
    if shot.piece:
        shot.rider = find_rider(greys, shot.piece.structure.cameras)
    if known is not None:
        return shot

    level, shot.gravity = find_level(greys, tracer.keyframes, shot.cameras)
    level = facing_front(level, shot.cameras[0].rotation)
    shot.transform(level, -level @ shot.cameras[0].position)
    if shot.piece and shot.rider is not None:
        ground = find_ground(greys, shot.rider, shot.piece.structure)
        usual = float(np.median(shot.piece.structure.distances_from(len(greys) // 2)))
        shot.is_ground_measured = ground < 10 * usual
        height = ground if shot.is_ground_measured else usual / _USUAL_DISTANCE
        shot.transform(np.eye(3), scale=camera_height / height)
    return shot


def _stretches(sightings: Iterable[Sighting]) -> Iterator[list[Sighting]]:
    """Each begins with the keyframe that ended the one before."""
    stretch, keyframes = [], 0
    for sighting in sightings:
        stretch.append(sighting)
        keyframes += sighting.is_key
        if sighting.is_key and (keyframes == MOST_KEYFRAMES or len(stretch) > _MOST_FRAMES):
            yield stretch
            stretch, keyframes = [sighting], 1
    yield stretch


class _Tracer:
    """Joins registered pieces end to end. Between them the camera turns as its tracks did, and stands still."""

    def __init__(self, known: Sequence[Camera] | None) -> None:
        self.shot = Shot()
        self.keyframes: list[int] = []  # of the longest piece, or a few of any
        self.greys: list[Image] = []  # of these keyframes
        self._known = known
        self._world_from_rough = np.eye(3)
        self._distance = 1.0  # to the median point at the end of the last piece

    def add(self, stretch: list[Sighting]) -> None:
        cameras = self.shot.cameras
        first = max(len(cameras) - 1, 0)
        known = None if self._known is None else self._known[first : first + len(stretch)]
        if not cameras:
            keys = [index for index, sighting in enumerate(stretch) if sighting.is_key]
            self._remember(stretch, first, [keys[k] for k in spaced(len(keys), 4)])

        trouble, pieces = "the tracks fit no still scene", []
        if has_moved := any(sighting.has_moved for sighting in stretch[1:]):
            try:
                bare = [replace(sighting, grey=None) for sighting in stretch]
                pieces = call_in_worker("world360.recon.colmap.mapper:register", bare, known)
            except ColmapError as error:
                trouble = str(error)

        registered = {index for piece in pieces for index in piece.frames}
        starting = {piece.frames[0]: piece for piece in pieces}
        placed: dict[int, Camera] = {}
        for index, sighting in enumerate(stretch):
            position = cameras[-1].position if cameras else np.zeros(3)
            camera = replace(sighting.camera, rotation=self._world_from_rough @ sighting.camera.rotation)
            camera = placed.get(index) or (known[index] if known else replace(camera, position=position))
            if piece := starting.get(index):
                piece = self._joined(piece, camera, known)
                placed = _with_gaps_bridged(piece)
                if self.shot.piece is None or len(piece.keyframes) > len(self.keyframes):
                    self._remember(stretch, first, piece.keyframes)
                    self.shot.piece = replace(piece, frames=[first + k for k in piece.frames], keyframes=self.keyframes)
            camera = placed.get(index, camera)
            self._world_from_rough = camera.rotation @ sighting.camera.rotation.T
            if first + index < len(cameras):
                continue
            cameras.append(camera)
            if index in registered:
                self.shot.registered += 1
            elif index in placed:
                self.shot.troubles["blurred or covered, so their poses are interpolated"] += 1
            elif sighting.is_cut and all(later.is_cut for later in stretch[index + 1 : index + 2]) and len(stretch) > 1:
                self.shot.troubles["blank, blurred, or too unlike the next frame to track"] += 1
            elif has_moved:
                self.shot.troubles[trouble] += 1

    def _remember(self, stretch: list[Sighting], first: int, keyframes: list[int]) -> None:
        self.keyframes = [first + index for index in keyframes]
        self.greys = [grey for index in keyframes if (grey := stretch[index].grey) is not None]

    def _joined(self, piece: Piece, start: Camera, known: Sequence[Camera] | None) -> Piece:
        """Moved so that it begins at `start`, in the scale of what came before or of the known poses."""
        first, structure = piece.cameras[0], piece.structure
        if known:
            scale = _extent([known[index] for index in piece.frames]) / _extent(piece.cameras)
        else:
            scale = self._distance / float(np.median(structure.distances_from(0)))
        self._distance = scale * float(np.median(structure.distances_from(len(structure.cameras) - 1)))
        rotation = start.rotation @ first.rotation.T
        return piece.transformed(rotation, start.position - scale * rotation @ first.position, scale)


def _extent(cameras: Sequence[Camera]) -> float:
    return math.sqrt(np.var([camera.position for camera in cameras], axis=0).sum())


def _with_gaps_bridged(piece: Piece) -> dict[int, Camera]:
    """A camera for each frame from the piece's first to its last; a blurred one lies between its neighbours."""
    times, frames = piece.frames, range(piece.frames[0], piece.frames[-1] + 1)
    rotations = Slerp(times, Rotation.from_matrix([camera.rotation for camera in piece.cameras]))(frames).as_matrix()
    axes = np.transpose([camera.position for camera in piece.cameras])
    positions = np.column_stack([np.interp(frames, times, axis) for axis in axes])
    poses = zip(frames, rotations, positions, strict=True)
    return {index: replace(piece.cameras[0], rotation=rotation, position=at) for index, rotation, at in poses}
