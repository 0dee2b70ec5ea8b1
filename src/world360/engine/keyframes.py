"""From spooled frames to what the memory keeps: pictures with nothing moving in them and, on a walk, their depth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from world360.native.arrays import Floats
from world360.native.camera import Camera, similar_size
from world360.native.resize import resize
from world360.recon.depth.flow import Picture, find_movers, measure_depth, without_movers
from world360.recon.viewpoint import Viewpoint

_DEPTH_SIDE, _MOVER_SIDE = 384, 192  # the longer side of the pictures that are compared
_NEARBY = 16  # spooled frames, on each side, among which neighbours are chosen
_BASELINES = -0.05, 0.05, -0.14, 0.14  # of the scene's distance
_BLANK = 8.0  # levels of contrast, as in a fade
_LEAST_STEP = 0.05  # of the scene's distance, or of the field of view: a frame that moved less adds nothing


@dataclass(frozen=True, eq=False)
class Spooled:
    path: Path
    camera: Camera
    landmarks: Floats  # [N, 3] world points in view
    is_keyframe: bool  # the others only witness what moves

    def picture(self, side: int | None = None) -> Picture:
        image = np.load(self.path)
        if side and (scale := side / max(image.shape[:2])) < 1:
            image = resize(image, similar_size(image.shape[1::-1], 0.97 * scale, 1.05 * scale))
        return Picture(image, self.camera.resized(image.shape[1::-1]))

    def turn_to(self, other: "Spooled") -> float:
        """The angle between the two views, as a share of the field of view."""
        cosine = np.clip(self.camera.rotation[:, 2] @ other.camera.rotation[:, 2], -1, 1)
        return float(np.degrees(np.arccos(cosine)) / max(self.camera.fov_x, self.camera.fov_y))


def pan_keyframes(spool: Sequence[Spooled]) -> Iterator[Viewpoint]:
    small = lru_cache(maxsize=16)(lambda frame: frame.picture(_MOVER_SIDE))
    for index, frame in enumerate(spool):
        if frame.is_keyframe:
            others = sorted(_overlapping(spool, index), key=lambda other: abs(other - index))[1:7]
            moving = find_movers(small(frame), [small(spool[other]) for other in others])
            yield _still(frame, [spool[other] for other in others], moving, None)


def walk_keyframes(spool: Sequence[Spooled]) -> Iterator[Viewpoint]:
    small = lru_cache(maxsize=16)(lambda frame: frame.picture(_DEPTH_SIDE))
    last: Spooled | None = None
    placed = np.flatnonzero([len(frame.landmarks) for frame in spool])
    for index, frame in enumerate(spool):
        if not len(frame.landmarks):  # a stop to look round: the nearest points in time stand in, at their own distance
            if not frame.is_keyframe or small(frame).grey.std() < _BLANK:
                continue
            donor = spool[placed[np.abs(placed - index).argmin()]]
            turn = frame.camera.rotation @ donor.camera.rotation.T
            frame = replace(frame, landmarks=(donor.landmarks - donor.camera.position) @ turn.T + frame.camera.position)
        reach = float(np.median(np.linalg.norm(frame.landmarks - frame.camera.position, axis=1)))
        if last and index < len(spool) - 1:
            step = np.linalg.norm(frame.camera.position - last.camera.position) / reach
            if step + frame.turn_to(last) / 3 < _LEAST_STEP:
                continue
        last, others = frame, _partners(spool, index, reach)
        landmarks = np.concatenate([each.landmarks for each in (frame, *others[:2])])
        depth, moving = measure_depth(small(frame), [small(other) for other in others], landmarks)
        yield _still(frame, others, moving, depth)


def _partners(spool: Sequence[Spooled], index: int, reach: float) -> list[Spooled]:
    """Frames before and after one, at baselines that are short enough to match and long enough to measure."""
    here = spool[index].camera.position
    baselines = {
        other: float(np.linalg.norm(spool[other].camera.position - here)) / reach * np.sign(other - index)
        for other in _overlapping(spool, index)
    }
    usable = [other for other, baseline in baselines.items() if 0.01 < abs(baseline) < 0.8]
    chosen = []
    for wanted in _BASELINES[: len(usable)]:
        chosen.append(min(usable, key=lambda other: abs(baselines[other] - wanted)))
        usable.remove(chosen[-1])
    return [spool[other] for other in chosen]


def _overlapping(spool: Sequence[Spooled], index: int) -> list[int]:
    nearby = range(max(index - _NEARBY, 0), min(index + _NEARBY + 1, len(spool)))
    return [other for other in nearby if spool[index].turn_to(spool[other]) < 0.6]


def _still(frame: Spooled, others: Sequence[Spooled], moving: np.ndarray, depth: Floats | None) -> Viewpoint:
    picture = frame.picture()
    image = (
        without_movers(picture, [other.picture() for other in others], moving, depth) if moving.any() else picture.image
    )
    return Viewpoint(picture.camera, image, depth)
