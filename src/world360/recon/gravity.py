"""Which way is down, and the lens too if it is unknown, from straight edges and from directions that are level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from world360.native.arrays import Floats
from world360.recon.rotations import rays_through, rotation_from_vector, unit

_END_NOISE = 0.35  # pixels, at each end of a segment
_BUILDING_NOISE = math.radians(0.3)  # how far built edges are from true
_TREE_NOISE = math.radians(4)  # and grown ones
_VERTICAL = 0.5  # odds against clutter, that a segment is a built vertical,
_GROWN = 0.2  # a rough one,
_HORIZONTAL = 0.3  # or along one given horizontal axis
_INDEPENDENCE = 0.5  # segments come in pairs and rows, so each counts for less than one observation
_CROWD = 0.07  # and for less still, for each parallel neighbour
_GRAIN = math.radians(8)  # segments within this angle share a grain, as ripples and strata do
_SKY_ABOVE = np.radians([1, 5])  # how far above the horizon a straight skyline is spread, and a hilly one
_SKY_BELOW = math.radians(1)
_SKY_WEIGHT = 1.5  # independent observations in one picture's clear horizon
_STEP = 1e-4  # for derivatives
_WILD, _BUILT = 0.5, 1.05  # the `Upright.order` of natural and of built places
_LEAST_TRUST = 0.04  # in the edges of a natural place


@dataclass(frozen=True)
class Sight:
    """What one picture shows of the vertical."""

    rotation: Floats  # common_from_camera
    segments: Floats  # [N, 2, 2], in pixels from the centre
    skyline: Floats = field(default_factory=lambda: np.empty((0, 3)))  # from `find_skyline`, in the same pixels


@dataclass(frozen=True)
class Level:
    """Directions that are expected to be horizontal."""

    directions: Floats  # [N, 3], unit, in the common axes
    sigma: float  # radians
    weight: float = 1.0  # how many independent observations they make together


@dataclass(frozen=True)
class Upright:
    down: Floats  # [3], in the common axes
    sigma: float  # radians, in the least certain direction
    focal: float
    focal_sigma: float  # of log focal
    order: float  # the mean log odds that an edge follows the axes

    @property
    def is_built(self) -> bool:
        """Whether the edges are too orderly to be so by chance."""
        return self.order > 0.85


class _Evidence:
    """Scores hypotheses, which are axes [..., 3, 3] whose rows are down and two horizontal directions."""

    def __init__(self, sights: Sequence[Sight], levels: Sequence[Level], focal: float, focal_sigma: float) -> None:
        self.focal, self.focal_sigma = focal, focal_sigma
        ends = np.concatenate([sight.segments for sight in sights])
        rotations = np.concatenate([np.broadcast_to(s.rotation, (len(s.segments), 3, 3)) for s in sights])
        middle, span = ends.mean(axis=1), ends[:, 1] - ends[:, 0]
        self.variances = np.square(2 * _END_NOISE / np.linalg.norm(span, axis=1)) + _BUILDING_NOISE**2
        self.clutter, self.counts = np.concatenate([_clutter(sight.segments, focal) for sight in sights], axis=1)
        # From a segment's middle, a direction d vanishes towards focal·d_xy − middle·d_z. These are the parts of that
        # across the segment and along it, as linear forms in d: (focal·lateral + axial)·d.
        ways = np.stack([unit(span)[:, ::-1] * (-1, 1), unit(span)])  # [2, N, 2]
        self._lateral = np.einsum("nij,knj->kin", rotations[..., :2], ways)  # [2, 3, N]
        self._axial = -(ways * middle).sum(axis=2)[:, None] * rotations[..., 2].T

        self._levels = np.concatenate([level.directions / level.sigma for level in levels])
        self._sights = sights
        self._sky_spread = np.concatenate([np.full(len(s.skyline), _sky_spread(s.skyline, focal)) for s in sights])
        weights = [np.full(len(level.directions), level.weight / len(level.directions)) for level in levels]
        weights += [sight.skyline[:, 2] * _SKY_WEIGHT / math.sqrt(len(sights)) for sight in sights]
        self.tilt_weights = np.concatenate(weights)

    def misses(self, directions: Floats, focal: float) -> Floats:  # [..., 3] -> [..., N]
        """The tangent of the angle by which each segment misses a direction's vanishing point."""
        across, along = (focal * self._lateral + self._axial).astype(directions.dtype)
        return ((directions @ across) / (directions @ along + 1e-9)).clip(-3, 3)

    def odds(self, misses: Floats, blur: float, share: float) -> Floats:
        """How much likelier each miss is for a segment that follows the direction than for clutter."""
        variance = self.variances + blur**2
        spread = 1 + misses * misses / (3 * variance).astype(misses.dtype)  # Student's t, of three degrees
        return (1.15 * share / self.clutter / np.sqrt(variance)).astype(misses.dtype) / (spread * spread)

    def support(self, odds: Floats) -> Floats:  # [..., N] -> [...]
        return np.log1p(odds) @ self.counts.astype(odds.dtype)

    def tilts(self, down: Floats, focal: float) -> Floats:  # [..., 3] -> [..., K]
        """How many sigmas each direction that should be level is not."""
        skyline = np.concatenate([unit(rays_through(s.skyline[:, :2], focal)) @ s.rotation.T for s in self._sights])
        rise = -(down @ skyline.T) - 0.3 * self._sky_spread
        return np.concatenate([down @ self._levels.T, rise / np.where(rise > 0, self._sky_spread, _SKY_BELOW)], axis=-1)

    def prior(self, down: Floats, focal: float) -> Floats:  # [..., 3] -> [...]
        tilt = -2 * np.log1p(np.square(self.tilts(down, focal)) / 3) @ self.tilt_weights
        return tilt - (math.log(focal / self.focal) / self.focal_sigma) ** 2 / 2


def _sky_spread(skyline: Floats, focal: float) -> float:
    """A long, straight skyline is the horizon itself."""
    if skyline[:, 2].sum() < 0.5:
        return _SKY_ABOVE[1]
    rays = unit(rays_through(skyline[:, :2], focal))
    normal = np.linalg.svd(rays * skyline[:, 2:], full_matrices=False)[2][2]
    return np.clip(6 * np.median(np.abs(rays @ normal)), *_SKY_ABOVE)


def _clutter(segments: Floats, focal: float) -> Floats:  # [2, N]
    """How much each segment's neighbours make its slope likely by chance, and how far it counts as an observation."""
    middle, way = segments.mean(axis=1), unit(segments[:, 1] - segments[:, 0])
    near = np.exp(-np.square(middle[:, None] - middle).sum(axis=2) / (2 * (0.15 * focal) ** 2)) - np.eye(len(middle))
    alike = (near * np.exp((np.square(way @ way.T) - 1) / (2 * _GRAIN**2))).sum(axis=1)
    grain = (1 + alike * math.sqrt(math.pi / 2) / _GRAIN) / (1 + near.sum(axis=1))
    return np.array([1 + np.square(way[:, 0]) * (grain - 1).clip(0), _INDEPENDENCE / (1 + _CROWD * alike)])


def find_upright(sights: Sequence[Sight], levels: Sequence[Level], focal: float, focal_sigma: float = 0.0) -> Upright:
    """The likeliest vertical. Log focal is expected within `focal_sigma` of the given one; at 0 it is known."""
    evidence = _Evidence(sights, levels, focal, max(focal_sigma, 1e-6))
    camera = sights[len(sights) // 2].rotation
    upright = _likeliest(evidence, camera, focal * np.exp(focal_sigma * np.linspace(-2, 2, 7)))
    if upright.order < _BUILT:  # edges that look ordered may be so by chance, so they count for less
        evidence.counts *= max((max(upright.order - _WILD, 0) / (_BUILT - _WILD)) ** 2, _LEAST_TRUST)
        cautious = _likeliest(evidence, camera, np.array([focal, upright.focal]))
        upright = replace(cautious, order=upright.order)
    return upright


def _likeliest(evidence: _Evidence, camera: Floats, focals: Floats) -> Upright:
    starts = [start for focal in np.unique(focals).tolist() for start in _search(evidence, camera, focal)]
    found = []
    for _, axes, focal in sorted(starts, key=lambda start: -start[0])[:3]:
        # Edges cannot tell a room's three axes apart; how the camera is held can. It is seldom aimed straight up.
        axes = axes * np.where(axes @ (camera[:, 1] + 0.1 * camera[:, 2]) < 0, -1, 1)[:, None]
        found.append(_refine(evidence, np.roll(axes, -evidence.prior(axes, focal).argmax(), axis=0), focal))
    return max(found, key=lambda scored: scored[0])[1]


def _search(evidence: _Evidence, camera: Floats, focal: float) -> list[tuple[float, Floats, float]]:
    """Promising axes on a coarse grid, and their scores: first the vertical, then the turn about it."""
    blur = math.radians(1.5)
    pitch, roll = np.meshgrid(np.radians(np.arange(-87, 88, 3)), np.radians(np.arange(-24, 25, 3)), indexing="ij")
    downs = np.stack([np.cos(pitch) * np.sin(roll), np.cos(pitch) * np.cos(roll), -np.sin(pitch)], axis=-1) @ camera.T
    downs = downs.astype(np.float32)
    vertical = evidence.odds(evidence.misses(downs, focal), blur, _VERTICAL + _GROWN)  # [P, R, N]
    priors = evidence.prior(downs, focal)
    scores = evidence.support(vertical) + priors
    rows = np.argsort(-scores.max(axis=1))[:10]
    downs, vertical, priors = (grid[rows, scores[rows].argmax(axis=1)] for grid in (downs, vertical, priors))

    ahead = unit(np.cross(camera[:, 0], downs))[:, None]
    turns = np.radians(np.arange(0, 180, 3))[:, None]
    ways = (np.cos(turns) * ahead + np.sin(turns) * np.cross(downs[:, None], ahead)).astype(np.float32)  # [D, 60, 3]
    odds = evidence.odds(evidence.misses(ways, focal), blur, _HORIZONTAL)
    scores = evidence.support(vertical[:, None] + odds[:, :30] + odds[:, 30:]) + priors[:, None]
    best = [(row, scores[row].argmax()) for row in np.argsort(-scores.max(axis=1))[:3]]
    return [(scores[d, t], np.array([downs[d], ways[d, t], ways[d, t + 30]], float), focal) for d, t in best]


def _refine(evidence: _Evidence, axes: Floats, focal: float) -> tuple[float, Upright]:
    """Reweighted Gauss-Newton on a turn of the axes and log focal; returns the score too."""
    nudges = np.array([np.eye(3), *(rotation_from_vector(step).T for step in np.eye(3) * _STEP)])
    for blur in np.radians([1.5, 1.5, 1, 0.7, 0.4, 0.2, 0, 0, 0, 0]):
        nudged, longer = axes @ nudges, focal * (1 + _STEP)
        misses = np.concatenate([evidence.misses(nudged, focal), [evidence.misses(axes, longer)]])  # [5, 3, N]
        tilts = np.concatenate([evidence.tilts(nudged[:, 0], focal), [evidence.tilts(axes[0], longer)]])
        kinds = (0, blur, _VERTICAL), (1, blur, _HORIZONTAL), (2, blur, _HORIZONTAL), (0, _TREE_NOISE, _GROWN)
        odds = np.array([evidence.odds(misses[0, axis], noise, share) for axis, noise, share in kinds])
        grips = np.array([4 / (3 * (evidence.variances + noise**2) + misses[0, axis] ** 2) for axis, noise, _ in kinds])
        grips *= evidence.counts * odds / (1 + odds.sum(axis=0))
        grips[0] += grips[3]
        weights = np.concatenate([grips[:3].ravel(), evidence.tilt_weights * 4 / (3 + tilts[0] ** 2)])
        errors = np.hstack([misses.reshape(5, -1), tilts])
        slopes = (errors[1:] - errors[0]) / _STEP
        normal = (slopes * weights) @ slopes.T + np.diag([0.1, 0.1, 0.1, evidence.focal_sigma**-2])
        gradient = slopes @ (weights * errors[0])
        gradient[3] += math.log(focal / evidence.focal) / evidence.focal_sigma**2
        step = -np.linalg.solve(normal, gradient)
        axes, focal = axes @ rotation_from_vector(step[:3]).T, focal * math.exp(np.clip(step[3], -0.3, 0.3))
    covariance = np.linalg.inv(normal)
    sigma = math.sqrt(np.linalg.eigvalsh(axes[1:] @ covariance[:3, :3] @ axes[1:].T)[-1])
    support = float(evidence.support(odds.sum(axis=0)))
    order = support / (float(evidence.counts.sum()) + 1)
    upright = Upright(unit(axes[0]), sigma, focal, math.sqrt(covariance[3, 3]), order)
    return support + float(evidence.prior(axes[0], focal)), upright


def levelling(down: Floats) -> Floats:
    """The least rotation that takes `down` to +y."""
    axis = np.cross(down, (0, 1, 0))
    angle = math.atan2(np.linalg.norm(axis), down[1])
    if angle > math.pi - 1e-9:  # straight up, where any level axis will do
        return np.diag([1.0, -1.0, -1.0])
    return rotation_from_vector(unit(axis) * angle)
