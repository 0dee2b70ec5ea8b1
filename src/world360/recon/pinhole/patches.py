"""Patches followed from picture to picture without drift: each is matched to how it first looked, under a warp."""

from dataclasses import dataclass

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Ints, Mask
from world360.recon.tracks import inside

RADIUS = 6  # pixels
_SIDE = 2 * RADIUS + 1
_GRID = np.stack([*np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1][::-1], np.ones((_SIDE, _SIDE))])
_GRID = _GRID.reshape(3, -1).astype(np.float32)  # [3, S]: x, y, 1
_STIFFNESS = np.diag([3.0, 3.0, 0.01, 3.0, 3.0, 0.01])  # keeps a patch's shape where its pixels leave it open
_LIKENESS = 0.85  # the least correlation with the first look
_MOST_STRETCH = 2.5


@dataclass(frozen=True)
class Patches:
    ids: Ints  # [N]
    warps: Floats  # [N, 2, 3], from a patch's own pixels to the picture's; the last column is its centre
    looks: Floats  # [N, S], with mean 0 and variance 1
    solvers: Floats  # [N, 6, S], from a difference in look to a change of warp

    @property
    def points(self) -> Floats:
        return self.warps[..., 2]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, chosen: Mask | Ints) -> "Patches":
        return Patches(self.ids[chosen], self.warps[chosen], self.looks[chosen], self.solvers[chosen])

    def __add__(self, other: "Patches") -> "Patches":
        return Patches(*(np.concatenate(both) for both in zip(vars(self).values(), vars(other).values(), strict=True)))


def cut_patches(grey: Image, points: Floats, ids: Ints) -> Patches:
    warps = np.concatenate([np.tile(np.eye(2), (len(points), 1, 1)), points[..., None]], axis=2)
    looks = _look(_smooth(grey), warps)
    dy, dx = (slope.reshape(-1, 1, _SIDE**2) for slope in np.gradient(looks.reshape(-1, _SIDE, _SIDE), axis=(1, 2)))
    slopes = np.concatenate([dx * _GRID, dy * _GRID], axis=1)  # [N, 6, S]
    slopes -= slopes.mean(axis=2, keepdims=True) + slopes @ looks[..., None] * looks[:, None] / _SIDE**2  # exposure
    solvers = np.linalg.inv(slopes @ slopes.swapaxes(1, 2) + _STIFFNESS).astype(np.float32) @ slopes
    return Patches(ids, warps, looks, solvers)


def align_patches(patches: Patches, grey: Image, warps: Floats) -> Patches:
    """The patches that are found in a picture, starting from `warps` that are right to a few pixels."""
    picture, warps = _smooth(grey), warps.copy()
    moving = np.flatnonzero(inside(warps[..., 2], grey, RADIUS))
    likeness = np.zeros(len(patches))
    for _ in range(8):
        looks = _look(picture, warps[moving])
        likeness[moving] = (looks * patches.looks[moving]).mean(axis=1)
        steps = (patches.solvers[moving] @ looks[..., None]).reshape(-1, 2, 3)
        warps[moving] -= warps[moving, :, :2] @ steps
        moving = moving[np.abs(steps[..., 2]).max(axis=1) > 0.02]
    likeness[moving] -= 0.05  # has not settled
    stretch = np.linalg.svd(warps[..., :2], compute_uv=False)
    sound = (stretch[:, 0] < _MOST_STRETCH) & (stretch[:, 1] > np.maximum(0.6, 0.5 * stretch[:, 0]))
    in_view = inside(warps[..., 2], grey, RADIUS * stretch[:, :1])
    return Patches(patches.ids, warps, patches.looks, patches.solvers)[(likeness > _LIKENESS) & sound & in_view]


def _smooth(grey: Image) -> Floats:
    return cv2.GaussianBlur(grey.astype(np.float32), (3, 3), 0.7)


def _look(picture: Floats, warps: Floats) -> Floats:  # [N, S]
    if not len(warps):
        return np.empty((0, _SIDE**2), np.float32)
    x, y = (warps[:, axis].astype(np.float32) @ _GRID - 0.5 for axis in (0, 1))
    looks = cv2.remap(picture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    looks -= looks.mean(axis=1, keepdims=True)
    return looks / np.sqrt(np.square(looks).mean(axis=1, keepdims=True) + 0.1)
