"""Which way is down in a 360° shot: eight views round the horizon vote on it, beside one fit to the straight edges."""

import math
from collections.abc import Sequence

import numpy as np

from world360.native.arrays import Floats, Image, Size
from world360.native.camera import Camera, rotation_from_angles
from world360.native.remap import erp_to_perspective, rotate_erp
from world360.recon.gravity import Level, Sight, Upright, find_upright, levelling
from world360.recon.lines import find_segments
from world360.recon.rig.level_cues import find_cues
from world360.recon.rotations import unit
from world360.recon.spacing import spaced
from world360.report import Finding

_FACE = Camera(320, 320, 90)
_SEGMENTS = 40  # in each face
_CAMERA_TILT, _PATH_SLOPE = math.radians(15), math.radians(5)
_EDGES_WEIGHT, _PERFECT_ORDER = 1.7, 1.5  # with less order, the fit to the edges is less sure than its sigma says
_CANDIDATES, _REACH = 600, math.radians(40)
_OUTLIER = 4.0  # log odds; among candidates this far under its own best, a view is an outlier and has no say
_MOST_DOUBT, _LEVEL_ENOUGH = math.radians(0.6), math.radians(2)
_NATURAL_LEAN = math.radians(6)  # a hillside or leaning trees can feign this much tilt
_ROUGH_SIZE = (512, 256)


def find_level(greys: Sequence[Image], keyframes: Sequence[int], cameras: Sequence[Camera]) -> tuple[Floats, Finding]:
    """The least rotation that levels the world of a shot's cameras, and what showed it. `greys` are the keyframes'."""
    pictures = [(greys[at], cameras[keyframes[at]].rotation) for at in spaced(len(greys), 4)]
    helds = np.array([camera.rotation[:, 1] for camera in cameras])
    held = unit(helds.mean(axis=0))
    steps = np.diff([cameras[index].position for index in keyframes], axis=0)
    edges = _fit_edges(pictures, held, steps)

    down = edges.down * np.sign(edges.down @ held) if edges and edges.is_built else held
    for _ in range(2):  # cues are found best in a picture that is nearly level
        down = _vote(pictures[:1], down, held, edges, _ROUGH_SIZE)[0]
    down, doubt = _vote(pictures, down, held, edges, None)

    is_steady = np.ptp(helds, axis=0).max() < 0.01  # such a camera may level itself, and then does it better
    tilt = np.linalg.norm(down - held)
    if doubt < _MOST_DOUBT:
        finding = Finding("views", True, "from straight edges and the skyline, in eight views")
        return levelling(held if is_steady and tilt < _LEVEL_ENOUGH else down), finding
    if tilt < doubt + min(doubt, _NATURAL_LEAN / 2) or (is_steady and tilt < _NATURAL_LEAN):
        return levelling(held), Finding("camera", False, "no clear tilt shows, so the camera is taken to be upright")
    detail = f"estimated to about {math.degrees(doubt):.1f}° from the skyline and what stands upright"
    return levelling(down), Finding("horizon", False, detail)


def _fit_edges(pictures: Sequence[tuple[Image, Floats]], held: Floats, steps: Floats) -> Upright | None:
    """The three square axes that the straight edges follow best, if there are enough of them."""
    sights = []
    for turn, (grey, rotation) in enumerate(pictures):
        for yaw in range(0, 360, 90):
            face = rotation_from_angles(yaw + 22.5 * turn)
            segments = find_segments(erp_to_perspective(grey, face, _FACE.fov_x, _FACE.size), _SEGMENTS)
            sights.append(Sight(rotation @ face, segments))
    if sum(len(sight.segments) for sight in sights) < _SEGMENTS:
        return None
    levels = [Level(levelling(held)[::2], _CAMERA_TILT, 2.0)]
    if steps.any():
        levels.append(Level(unit(steps), _PATH_SLOPE))
    # The search is wide in the middle face's pitch and narrow in its roll, so two faces take turns there.
    tries = [find_upright(order, levels, _FACE.focal) for order in (sights, sights[1:] + sights[:1])]
    return max(tries, key=lambda found: found.order + abs(found.down @ held))


def _vote(
    pictures: Sequence[tuple[Image, Floats]], guess: Floats, held: Floats, edges: Upright | None, size: Size | None
) -> tuple[Floats, float]:
    """Down, from candidates round a guess, and the angle that it is likely to be out by."""
    level, (candidates, areas) = levelling(guess), _spiral()
    cues = [cue for grey, rotation in pictures for cue in find_cues(rotate_erp(grey, (level @ rotation).T, size))]
    views = np.sum([cue.scores(candidates) for cue in cues], axis=0) / len(pictures)  # [VIEWS, D]
    scores = np.logaddexp(views, views.max(axis=1, keepdims=True) - _OUTLIER).sum(axis=0)

    downs = candidates @ level
    scores += 2 * _nearness(downs, held, math.sqrt(2) * _CAMERA_TILT)
    if edges:
        spread = edges.sigma / np.clip(edges.order / _PERFECT_ORDER, 0.1, 1)
        scores += _EDGES_WEIGHT * _nearness(downs, edges.down, spread)
    return _median(downs, areas * np.exp(scores - scores.max()))


def _spiral() -> tuple[Floats, Floats]:  # [D, 3], [D]
    """Directions round +y, which crowd towards it, and the area that each stands for."""
    share = (np.arange(_CANDIDATES) + 0.5) / _CANDIDATES
    tilts, turns = _REACH * share**2, np.arange(_CANDIDATES) * math.pi * (3 - math.sqrt(5))
    directions = np.column_stack([np.sin(tilts) * np.cos(turns), np.cos(tilts), np.sin(tilts) * np.sin(turns)])
    return directions, np.sin(tilts) * share


def _nearness(downs: Floats, axis: Floats, spread: float) -> Floats:
    """Log odds, with a long tail, that each direction is the one which `axis` estimates."""
    return -np.log1p(np.square(np.cross(downs, axis)).sum(axis=1) / spread**2)


def _median(downs: Floats, odds: Floats) -> tuple[Floats, float]:
    """The geometric median, and the distance from it that holds two thirds of the odds."""
    median = unit(odds @ downs)
    for _ in range(20):
        distances = np.linalg.norm(downs - median, axis=1)
        median = unit(odds / (distances + 1e-3) @ downs)
    order = distances.argsort()
    return median, float(np.interp(2 / 3, odds[order].cumsum() / odds.sum(), distances[order]))
