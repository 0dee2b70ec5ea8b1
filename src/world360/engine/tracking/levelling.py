"""Gravity in a leg: from what its pictures show, and from how cameras are held and moved."""

import math
from collections.abc import Sequence

import numpy as np

from world360.engine.tracking.atlas import Atlas
from world360.native.arrays import Floats
from world360.recon.gravity import Level, Sight, Upright, find_upright
from world360.recon.rotations import unit
from world360.recon.spacing import spaced
from world360.report import Finding

_ROLL = math.radians(3)  # how far from level cameras are held
_PITCH = math.radians(15)
_WOBBLE = math.radians(1.7)  # how far a pan strays from its own axis
_SLOPE = math.radians(4)  # of a camera's path
_CLIMBING = 0.85  # a path whose cosine with the picture's upright is more than this is a climb, and not level
_DRIFT = math.radians(1)  # of the vertical over one leg
_MOST_SIGHTS = 8
_SURE = math.radians(1.5)


def upright_of(atlas: Atlas, focal_sigma: float = 0.0, carried: Floats | None = None) -> tuple[Upright, Finding]:
    """Gravity in a leg, and where it came from. `carried` is down in the leg's axes, according to the leg before."""
    telling = [atlas.stations[index] for index in few_of(len(atlas.stations))]
    sights = [station.clues.sight(station.rotation, station.zoom) for station in telling]
    headings = [station.rotation @ station.heading for station in atlas.stations if station.heading is not None]
    return upright_from(sights, atlas.rotations, headings, atlas.focal, focal_sigma, carried)


def few_of(count: int) -> list[int]:
    """Which of so many keyframes are worth looking for gravity in."""
    return spaced(count, min(math.ceil(count / 2), _MOST_SIGHTS))


def upright_from(
    sights: Sequence[Sight],
    rotations: Floats,
    headings: Sequence[Floats],
    focal: float,
    focal_sigma: float = 0.0,
    carried: Floats | None = None,
) -> tuple[Upright, Finding]:
    rights, aheads = rotations[..., 0], rotations[..., 2]
    swing = aheads - aheads.mean(axis=0)
    independent = 1 + 3 * float(np.linalg.norm(swing, axis=1).mean())
    # Only a pan swings the view in a level plane. It turns the camera's right side too, which a tilt does not.
    panning = min(1.0, float(rights.var(axis=0).sum() / (aheads.var(axis=0).sum() + 1e-12)))
    levels = [
        Level(rights, _ROLL, independent),
        Level(aheads, _PITCH),
        Level(swing, _WOBBLE, independent * panning**2),
        Level(rights - rights.mean(axis=0), _WOBBLE, independent),
    ]
    foot = unit(rotations[..., 1].mean(axis=0))
    headings = [heading for heading in headings if abs(heading @ foot) < _CLIMBING]
    if len(headings) > 2:
        levels.append(Level(np.array(headings), _SLOPE, 2))
    if carried is not None:
        levels.append(Level(np.linalg.svd(unit(carried)[None])[2][1:], _DRIFT, 2))
    upright = find_upright(sights, levels, focal, focal_sigma)

    if upright.is_built and upright.sigma < _SURE:
        return upright, Finding("lines", True, "from straight edges")
    if np.mean([sight.skyline[:, 2].sum() for sight in sights]) > 0.25:
        return upright, Finding("horizon", False, "estimated from the skyline")
    if independent > 1.5 or len(headings) > 2:
        return upright, Finding("motion", False, "estimated from how the camera moves")
    return upright, Finding("assumed", False, "the camera is taken to be held about level")
