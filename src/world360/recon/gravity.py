"""Which way is down, and the lens too if it is unknown, from straight edges and from directions that are level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from world360.native.arrays import Floats
from world360.recon.rotations import rotation_from_vector, unit

_END_NOISE = 0.5  # pixels, at each end of a segment
_BUILDING_NOISE = math.radians(0.4)  # how far real edges are from true
_SHARES = np.array(
    [0.3, 0.15, 0.15]
)  # of segments that are vertical, and along either horizontal axis, against clutter
_INDEPENDENCE = 0.5  # segments come in pairs and rows, so each counts for less than one observation
_STEP = 1e-4  # for derivatives


@dataclass(frozen=True)
class Sight:
    """One picture's straight edges."""

    rotation: Floats  # common_from_camera
    segments: Floats  # [N, 2, 2], in pixels from the centre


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
    support: float  # log likelihood ratio of the edges, against edges in no order


class _Evidence:
    """Scores hypotheses, which are axes [..., 3, 3] whose rows are down and two horizontal directions."""

    def __init__(self, sights: Sequence[Sight], levels: Sequence[Level], focal: float, focal_sigma: float) -> None:
        self.focal, self.focal_sigma = focal, focal_sigma
        ends = np.concatenate([sight.segments for sight in sights])
        rotations = np.concatenate([np.broadcast_to(s.rotation, (len(s.segments), 3, 3)) for s in sights])
        middle, span = ends.mean(axis=1), ends[:, 1] - ends[:, 0]
        self.sigmas = np.hypot(2 * _END_NOISE / np.linalg.norm(span, axis=1), _BUILDING_NOISE)
        # From a segment's middle, a direction d vanishes towards focal·d_xy − middle·d_z. These are the parts of that
        # across the segment and along it, as linear forms in d: (focal·lateral + axial)·d.
        ways = np.stack([unit(span)[:, ::-1] * (-1, 1), unit(span)])  # [2, N, 2]
        self._lateral = np.einsum("nij,knj->kin", rotations[..., :2], ways)  # [2, 3, N]
        self._axial = -(ways * middle).sum(axis=2)[:, None] * rotations[..., 2].T
        self.levels = np.concatenate([level.directions / level.sigma for level in levels])
        self.level_weights = np.concatenate([np.full(len(v.directions), v.weight / len(v.directions)) for v in levels])

    def misses(self, directions: Floats, focal: float) -> Floats:  # [..., 3] -> [..., N]
        """The tangent of the angle by which each segment misses a direction's vanishing point."""
        across, along = (focal * self._lateral + self._axial).astype(directions.dtype)
        return (directions @ across) / (directions @ along + 1e-9)

    def odds(self, misses: Floats, blur: float) -> Floats:
        """How much likelier each miss is for a segment that follows the direction than for clutter."""
        variance = (self.sigmas**2 + blur**2).astype(misses.dtype)
        spread = 1 + misses * misses / (3 * variance)  # Student's t, with three degrees of freedom
        with np.errstate(over="ignore"):
            return 1.15 / np.sqrt(variance) / (spread * spread)

    def support(self, odds: Floats) -> Floats:  # [..., N] -> [...]
        return _INDEPENDENCE * np.log(0.5 + 0.8 * odds).sum(axis=-1)

    def prior(self, down: Floats, focal: float) -> Floats:  # [..., 3] -> [...]
        tilt = -2 * np.log1p(np.square(down @ self.levels.T) / 3) @ self.level_weights
        return tilt - (math.log(focal / self.focal) / self.focal_sigma) ** 2 / 2


def find_upright(sights: Sequence[Sight], levels: Sequence[Level], focal: float, focal_sigma: float = 0.0) -> Upright:
    """The likeliest vertical. Log focal is expected within `focal_sigma` of the given one; at 0 it is known."""
    evidence = _Evidence(sights, levels, focal, max(focal_sigma, 1e-6))
    focals = focal * np.exp(focal_sigma * np.linspace(-2, 2, 9)) if focal_sigma else [focal]
    camera = sights[len(sights) // 2].rotation
    starts = [start for trial in focals for start in _search(evidence, camera, trial)]
    starts.sort(key=lambda start: -start[0])
    found = []
    for _, axes, trial in starts[:4]:
        # Edges cannot tell a room's three axes apart; how the camera is held can.
        axes = np.roll(axes, -evidence.prior(axes, trial).argmax(), axis=0)
        found.append(_refine(evidence, axes * np.sign(axes[0] @ camera[:, 1]), trial))
    return max(found, key=lambda scored: scored[0])[1]


def _search(evidence: _Evidence, camera: Floats, focal: float) -> list[tuple[float, Floats, float]]:
    """Promising axes on a coarse grid, and their scores: first the vertical, then the turn about it."""
    blur = math.radians(1.5)
    pitch, roll = np.meshgrid(np.radians(np.arange(-87, 88, 3)), np.radians(np.arange(-24, 25, 3)), indexing="ij")
    downs = np.stack([np.cos(pitch) * np.sin(roll), np.cos(pitch) * np.cos(roll), -np.sin(pitch)], axis=-1) @ camera.T
    downs = downs.astype(np.float32)
    vertical = _SHARES[0].item() * evidence.odds(evidence.misses(downs, focal), blur)  # [P, R, N]
    scores = evidence.support(vertical + 0.3) + evidence.prior(downs, focal)
    rows = np.argsort(-scores.max(axis=1))[:10]
    downs, vertical = downs[rows, scores[rows].argmax(axis=1)], vertical[rows, scores[rows].argmax(axis=1)]

    ahead = unit(np.cross(camera[:, 0], downs))[:, None]
    turns = np.radians(np.arange(0, 180, 3))[:, None]
    ways = (np.cos(turns) * ahead + np.sin(turns) * np.cross(downs[:, None], ahead)).astype(np.float32)  # [D, 60, 3]
    odds = _SHARES[1].item() * evidence.odds(evidence.misses(ways, focal), blur)
    scores = evidence.support(vertical[:, None] + odds[:, :30] + odds[:, 30:]) + evidence.prior(downs, focal)[:, None]
    best = [(row, scores[row].argmax()) for row in np.argsort(-scores.max(axis=1))[:3]]
    return [(scores[d, t], np.array([downs[d], ways[d, t], ways[d, t + 30]], float), focal) for d, t in best]


def _refine(evidence: _Evidence, axes: Floats, focal: float) -> tuple[float, Upright]:
    """Reweighted Gauss-Newton on a turn of the axes and log focal; returns the score too."""
    nudges = np.array([np.eye(3), *(rotation_from_vector(step).T for step in np.eye(3) * _STEP)])
    for blur in np.radians([1.5, 1.5, 1, 0.7, 0.4, 0.2, 0, 0, 0, 0]):
        nudged = axes @ nudges
        misses = np.concatenate([evidence.misses(nudged, focal), [evidence.misses(axes, focal * (1 + _STEP))]])
        odds = _SHARES[:, None] * evidence.odds(misses[0], blur)  # [3, N]
        variance = evidence.sigmas**2 + blur**2
        weights = _INDEPENDENCE * odds / (0.625 + odds.sum(axis=0)) * 4 / (3 * variance + misses[0] ** 2)
        tilts = np.concatenate([nudged[:, 0], axes[:1]]) @ evidence.levels.T
        errors = np.hstack([misses.reshape(5, -1).clip(-1, 1), tilts])
        weights = np.concatenate([weights.ravel(), evidence.level_weights * 4 / (3 + tilts[0] ** 2)])
        slopes = (errors[1:] - errors[0]) / _STEP
        normal = (slopes * weights) @ slopes.T + np.diag([0.1, 0.1, 0.1, evidence.focal_sigma**-2])
        gradient = slopes @ (weights * errors[0])
        gradient[3] += math.log(focal / evidence.focal) / evidence.focal_sigma**2
        step = -np.linalg.solve(normal, gradient)
        axes, focal = axes @ rotation_from_vector(step[:3]).T, focal * math.exp(np.clip(step[3], -0.3, 0.3))
    covariance = np.linalg.inv(normal)
    sigma = math.sqrt(np.linalg.eigvalsh(axes[1:] @ covariance[:3, :3] @ axes[1:].T)[-1])
    support = float(evidence.support(odds.sum(axis=0)))
    upright = Upright(unit(axes[0]), sigma, focal, math.sqrt(covariance[3, 3]), support)
    return support + float(evidence.prior(axes[0], focal)), upright


def levelling(down: Floats) -> Floats:
    """The least rotation that takes `down` to +y."""
    axis = np.cross(down, (0, 1, 0))
    return rotation_from_vector(unit(axis) * math.atan2(np.linalg.norm(axis), down[1]))
