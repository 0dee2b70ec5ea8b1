"""Bundle adjustment of a travelling pinhole with an unknown lens.

A point is a pixel of the view that first saw it and a nearness (one over its depth there), so that far points and
views that only turn need no special care. Pixels are counted from the picture's centre.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from world360.native.arrays import Floats, Ints, Mask
from world360.recon.rotations import rays_through, rotation_from_vector

_CORRELATION = 7.0  # how much worse a focal length is than independent errors would make it
_LENS_SIGMA = 0.3  # of log focal, around where it starts


@dataclass(frozen=True)
class Scene:
    focal: float
    rotations: Floats  # [V, 3, 3] world_from_camera
    positions: Floats  # [V, 3]
    hosts: Ints  # [P] the view that first saw each point
    origins: Floats  # [P, 2] and where
    nearness: Floats  # [P]
    views: Ints  # [M] each later sight of a point: by which view,
    points: Ints  # [M] of which point,
    pixels: Floats  # [M, 2] and where

    def keeping(self, sights: Mask | Ints) -> "Scene":
        return replace(self, views=self.views[sights], points=self.points[sights], pixels=self.pixels[sights])

    @property
    def directions(self) -> Floats:  # [P, 3]
        """From each point's host towards it, in the world, with a depth of 1."""
        return np.einsum("pij,pj->pi", self.rotations[self.hosts], rays_through(self.origins / self.focal, 1))

    @property
    def baselines(self) -> Floats:  # [M, 3]
        return self.positions[self.hosts[self.points]] - self.positions[self.views]

    def rays(self) -> Floats:  # [M, 3]
        """Towards each sighted point, in its view's axes; the depth is over the depth in its host."""
        offsets = self.directions[self.points] + self.nearness[self.points, None] * self.baselines
        return np.einsum("mji,mj->mi", self.rotations[self.views], offsets)

    def errors(self) -> Floats:  # [M] pixels
        rays = self.rays()
        return np.hypot(*(self.focal * rays[:, :2] / np.maximum(rays[:, 2:], 1e-3) - self.pixels).T)

    def triangulate(self) -> tuple[Floats, Floats]:  # [P] twice
        """Each point's nearness for these poses, and the pixels of parallax that a nearness of 1 would give it."""
        seen = np.einsum("mij,mj->mi", self.rotations[self.views], rays_through(self.pixels / self.focal, 1))
        miss, sweep = np.cross(seen, self.directions[self.points]), np.cross(seen, self.baselines)
        pull, grip = (np.bincount(self.points, (sweep * part).sum(axis=1), len(self.hosts)) for part in (miss, sweep))
        return np.maximum(-pull / (grip + 1e-12), 0), self.focal * np.sqrt(grip)


def adjust(
    scene: Scene, free: Mask, rounds: int, noise: float, *, lens: bool = False, depths: bool = True
) -> tuple[Scene, float]:
    """Refine the `free` views, and the lens and nearnesses if asked. Errors well over `noise` pixels count little.

    Also returns the standard deviation of log focal.
    """
    if not len(scene.views):
        return scene, math.inf
    order = np.lexsort([scene.views, scene.hosts[scene.points]])
    scene, start_focal = scene.keeping(order), scene.focal
    unknown = np.append(np.repeat(free, 6), lens)
    damping, errors = 1e-4, scene.errors()
    for _ in range(rounds):
        normal, gradient, coupling, grip, pull = _normal_equations(scene, noise)
        normal[-1, -1] += (noise / _LENS_SIGMA) ** 2
        gradient[-1] += (noise / _LENS_SIGMA) ** 2 * math.log(scene.focal / start_focal)
        normal, gradient, coupling = normal[unknown][:, unknown], gradient[unknown], coupling[:, unknown]
        cost = np.log1p(np.square(errors / noise)).sum()
        for _ in range(4):
            give = depths / (grip * (1 + damping) + 0.1)
            reduced = normal + np.diag(damping * normal.diagonal() + 1e-3) - (coupling.T * give) @ coupling
            step = np.zeros(len(unknown))
            step[unknown] = np.linalg.solve(reduced, coupling.T @ (give * pull) - gradient)
            trial = _stepped(scene, step, -give * (pull + coupling @ step[unknown]))
            trial_errors = trial.errors()
            gain = cost - np.log1p(np.square(trial_errors / noise)).sum()
            damping *= 0.1 if gain > 0 else 30
            if gain > 0:
                scene, errors = trial, trial_errors
                break
        if gain < 3e-4 * cost:
            break
    if not lens:
        return scene, math.inf
    give = 1 / (grip + 0.1)
    variance = np.linalg.inv(normal + 1e-3 * np.eye(len(normal)) - (coupling.T * give) @ coupling)[-1, -1]
    return scene, _CORRELATION * max(float(np.median(errors)), 0.1) * math.sqrt(abs(variance))


def _stepped(scene: Scene, step: Floats, nearer: Floats) -> Scene:
    turns, shifts = step[:-1].reshape(-1, 2, 3).swapaxes(0, 1)
    return replace(
        scene,
        focal=scene.focal * math.exp(np.clip(step[-1], -0.3, 0.3)),
        rotations=np.array([rotation_from_vector(turn) for turn in turns.copy()]) @ scene.rotations,
        positions=scene.positions + shifts,
        nearness=np.maximum(scene.nearness + nearer, 0),
    )


def _normal_equations(scene: Scene, noise: float) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """For the views' turns and shifts then log focal: their matrix, their gradient and their coupling to the points;
    then the points' own diagonal and gradient. Sights must be sorted by host and view."""
    hosts, nearness = scene.hosts[scene.points], scene.nearness[scene.points, None]
    direction, baseline, axes = scene.directions[scene.points], scene.baselines, scene.rotations[scene.views]
    offset = direction + nearness * baseline
    ray = np.einsum("mji,mj->mi", axes, offset)
    depth = np.maximum(ray[:, 2:], 1e-3)
    place = ray[:, :2] / depth
    error = scene.focal * place - scene.pixels
    root = 1 / np.sqrt(1 + np.square(error).sum(axis=1, keepdims=True) / noise**2) * (depth > 0.05)
    by_offset = axes[..., :2].swapaxes(1, 2) - place[..., None] * axes[:, None, :, 2]  # [M, 2, 3]
    by_offset = by_offset * (scene.focal * root / depth)[..., None]

    terms = np.empty((len(error), 2, 14))  # host, view, log focal, error
    terms[..., 0:3] = np.cross(direction[:, None], by_offset)
    terms[..., 3:6] = by_offset * nearness[..., None]
    terms[..., 6:9] = np.cross(by_offset, offset[:, None])
    terms[..., 9:12] = -terms[..., 3:6]
    off_axis = direction - scene.rotations[hosts, :, 2]
    terms[..., 12] = scene.focal * place * root - np.einsum("mij,mj->mi", by_offset, off_axis)
    terms[..., 13] = error * root
    by_nearness = np.einsum("mij,mj->mi", by_offset, baseline)
    crossed = np.einsum("mi,mij->mj", by_nearness, terms)

    count = 6 * len(scene.rotations)
    normal, coupling = np.zeros((count + 2, count + 2)), np.zeros((len(scene.hosts), count + 2))
    bounds = np.flatnonzero(np.diff(hosts * count + scene.views, prepend=-1, append=-1))
    for start, stop in pairwise(bounds):
        host, view = 6 * hosts[start], 6 * scene.views[start]
        columns = np.array([*range(host, host + 6), *range(view, view + 6), count, count + 1])
        rows = terms[start:stop].reshape(-1, 14)
        normal[columns[:, None], columns] += rows.T @ rows
        coupling[scene.points[start:stop, None], columns] += crossed[start:stop]
    grip = np.bincount(scene.points, np.square(by_nearness).sum(axis=1), len(scene.hosts))
    return normal[:-1, :-1], normal[:-1, -1], coupling[:, :-1], np.asarray(grip, float), coupling[:, -1]
