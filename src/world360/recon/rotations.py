"""How a pinhole turned between two pictures. Points are in pixels from the picture's centre; angles are radians."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from world360.native.arrays import Floats, Ints, Mask, Size

TOLERANCE = 0.8  # pixels between a match and a model that explains it
_NOISE = 0.3  # pixels; the scale of the robust loss
_GUESS_WEIGHT = 0.01  # of one match; it decides only what the matches leave open


def rotation_from_vector(vector: Floats) -> Floats:
    return cv2.Rodrigues(vector)[0]


def vector_from_rotation(rotation: Floats) -> Floats:
    return cv2.Rodrigues(rotation)[0].ravel()


def rays_through(points: Floats, focal: float) -> Floats:  # [N, 2] -> [N, 3], not of unit length
    rays = np.empty((len(points), 3))
    rays[:, :2], rays[:, 2] = points, focal
    return rays


def unit(vectors: Floats) -> Floats:
    return vectors / np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True) + 1e-30)


@cache
def spread_points(size: Size) -> Floats:  # [9, 2]
    """A few points that stand for a whole picture."""
    return np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]) * size / 3


@dataclass(frozen=True)
class Matches:
    """The same features in two pictures."""

    first: Floats  # [N, 2]
    second: Floats  # [N, 2]
    shape: Floats  # [N, 2, 2]; scales an error in the first picture, and drops its part along a straight edge
    weight: Floats  # [N], at most 1

    @staticmethod
    def plain(first: Floats, second: Floats, weight: float = 1.0) -> "Matches":
        return Matches(first, second, np.tile(np.eye(2), (len(first), 1, 1)), np.full(len(first), weight))

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: Mask | Ints) -> "Matches":
        return Matches(self.first[chosen], self.second[chosen], self.shape[chosen], self.weight[chosen])

    def errors(self, predicted: Floats) -> Floats:  # [N, 2] -> [N]
        """How far points in the first picture are from the features there."""
        return np.hypot(*np.einsum("nij,nj->in", self.shape, predicted - self.first))


@dataclass(frozen=True)
class Turn:
    """A rotation between two pictures, and the focal length at which it aligns them."""

    rotation: Floats  # first_from_second
    focal: float

    @property
    def inverse(self) -> "Turn":
        return Turn(self.rotation.T, self.focal)

    @property
    def homography(self) -> Floats:  # first_from_second
        scale = np.array([self.focal, self.focal, 1.0])
        return self.rotation * scale[:, None] / scale

    def carry(self, points: Floats) -> Floats:
        """Where points of the second picture lie in the first; very far away if they are behind it."""
        rays = rays_through(points, self.focal) @ self.rotation.T
        return rays[:, :2] * (self.focal / np.maximum(rays[:, 2:], 1e-6))

    def refocused(self, focal: float, size: Size) -> "Turn":
        """The turn that comes nearest to the same alignment with another lens."""
        return Turn(refocus(self.rotation[None], np.array([self.focal]), focal, size)[0], focal)


def refocus(rotations: Floats, focals: Floats, focal: float, size: Size) -> Floats:  # [N, 3, 3], [N] -> [N, 3, 3]
    """`Turn.refocused` for many turns."""
    if (focals == focal).all():
        return rotations
    second = rays_through(spread_points(size), focal)
    stretch = np.ones((len(focals), 1, 3))
    stretch[:, 0, 2] = focals / focal
    first = unit((second * stretch) @ rotations.swapaxes(1, 2) / stretch)
    left, _, right = np.linalg.svd(first.swapaxes(1, 2) @ unit(second))
    return left @ right


def linearise(matches: Matches, rotation: Floats, focal: float) -> Floats:
    """Per match, the derivatives of its error by a turn of the first camera and by log focal, then the error itself.

    `rotation` is [3, 3], or [N, 3, 3] with one for each match. The result is [N, 2, 5], in pixels.
    """
    rays = np.einsum("...ij,...j->i...", rotation, rays_through(matches.second, focal))
    depth = np.maximum(rays[2], 0.05 * focal)
    x, y = rays[:2] / depth
    axis = rotation[..., 2].T
    terms = np.empty((5, 2, len(x)))
    terms[1, 1] = x * y
    terms[0, 0], terms[1, 0], terms[2, 0] = -terms[1, 1], 1 + x * x, -y
    terms[0, 1], terms[2, 1] = -1 - y * y, x
    terms[3, 0], terms[3, 1] = x + (axis[0] - x * axis[2]) * focal / depth, y + (axis[1] - y * axis[2]) * focal / depth
    terms[4, 0], terms[4, 1] = x - matches.first[:, 0] / focal, y - matches.first[:, 1] / focal
    return matches.shape @ (terms.T * focal)


@cache
def _triples(count: int) -> Ints:
    return np.random.default_rng(0).integers(count, size=(24, 3))


def fit_turn(matches: Matches, guess: Turn, focal_sigma: float) -> Turn:
    """The turn that most matches agree on, within some degrees of `guess`. Log focal may move by about `focal_sigma`."""
    stiffness = np.array([*[_GUESS_WEIGHT * guess.focal**2] * 3, (_NOISE / focal_sigma) ** 2])
    terms = linearise(matches, guess.rotation, guess.focal)

    sampled = terms[_triples(len(matches))].reshape(-1, 6, 5)
    normal = sampled.swapaxes(1, 2) @ sampled
    steps = np.ones((len(sampled) + 1, 5))  # the last hypothesis is the guess itself
    steps[:-1, :4] = np.linalg.solve(normal[:, :4, :4] + np.diag(stiffness), -normal[:, :4, 4:])[..., 0]
    steps[-1, :4] = 0
    squared = np.square(terms.reshape(-1, 5) @ steps.T).reshape(len(matches), 2, -1).sum(axis=1)
    best = steps[np.minimum(squared, TOLERANCE**2).sum(axis=0).argmin()]

    moved, step = np.zeros(4), best
    turn = guess
    for relinearise in (True, False):
        for _ in range(2):
            weights = matches.weight / np.square(1 + np.square(terms @ step).sum(axis=1) / TOLERANCE**2)
            normal = (terms * weights[:, None, None]).reshape(-1, 5).T @ terms.reshape(-1, 5)
            step[:4] = np.linalg.solve(normal[:4, :4] + np.diag(stiffness), -normal[:4, 4] - stiffness * moved)
        step[3] = np.clip(step[3], -0.5, 0.5)
        turn = Turn(rotation_from_vector(step[:3]) @ turn.rotation, turn.focal * float(np.exp(step[3])))
        if relinearise:
            moved, step = step[:4].copy(), np.array([0, 0, 0, 0, 1.0])
            terms = linearise(matches, turn.rotation, turn.focal)
    return turn
