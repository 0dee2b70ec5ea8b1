"""How a pinhole turned between two pictures. Points are in pixels from the picture's centre; angles are radians."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from world360.native.arrays import Floats, Ints, Mask, Size
from world360.recon.rotations import nearest_rotation, rays_through, rotation_from_vector

TOLERANCE = 0.8  # pixels between a match and a model that explains it
_NOISE = 0.3  # pixels; the scale of the robust loss
GUESS_WEIGHT = 0.01  # of one match; it decides only what the matches leave open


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

    @property
    def is_corner(self) -> Mask:
        return np.square(self.shape).sum(axis=(1, 2)) > 1.2

    def errors(self, predicted: Floats) -> Floats:  # [N, 2] -> [N]
        """How far points in the first picture are from the features there."""
        return np.hypot(*np.einsum("nij,nj->in", self.shape, predicted - self.first))


@dataclass(frozen=True)
class Turn:
    """A rotation between two pictures, and the focal lengths at which it aligns them."""

    rotation: Floats  # first_from_second
    focal: float  # the first picture's
    zoom: float = 1.0  # the second picture's focal length over the first's

    @property
    def inverse(self) -> "Turn":
        return Turn(self.rotation.T, self.focal * self.zoom, 1 / self.zoom)

    @property
    def homography(self) -> Floats:  # first_from_second
        first, second = (np.array([focal, focal, 1.0]) for focal in (self.focal, self.focal * self.zoom))
        return first[:, None] * self.rotation / second

    def carry(self, points: Floats) -> Floats:
        """Where points of the second picture lie in the first; very far away if they are behind it."""
        rays = rays_through(points, self.focal * self.zoom) @ self.rotation.T
        return rays[:, :2] * (self.focal / np.maximum(rays[:, 2:], 1e-6))

    def refocused(self, focal: float, size: Size) -> "Turn":
        """The turn that comes nearest to the same alignment with another lens."""
        is_same = abs(focal / self.focal - 1) < 1e-4
        return Turn(self.rotation if is_same else refocus(self.rotation, self.focal, focal, size), focal, self.zoom)


def refocus(rotations: Floats, old: Floats | float, new: Floats | float, size: Size) -> Floats:  # [..., 3, 3]
    """Rotations that align pictures under the `new` focal lengths about as these do under the `old`."""
    second = np.ones((*rotations.shape[:-2], 9, 3))
    second[..., :2] = spread_points(size) / np.asarray(new)[..., None, None]
    stretch = np.ones_like(second)
    stretch[..., 2] = np.divide(old, new)[..., None]
    return nearest_rotation((second * stretch) @ rotations.swapaxes(-1, -2) / stretch, second)


def linearise(matches: Matches, rotation: Floats, focal: float, zoom: float = 1.0) -> Floats:
    """Each match's error in pixels, after its derivatives by a turn of the first camera, log focal and log zoom.

    `rotation` is [3, 3], or [N, 3, 3] with one for each match. The result is [N, 2, 6].
    """
    rays = np.einsum("...ij,...j->i...", rotation, rays_through(matches.second / zoom, focal))
    depth = np.maximum(rays[2], 0.05 * focal)
    x, y = place = rays[:2] / depth
    axis = rotation[..., 2].T.reshape(3, -1)
    terms = np.empty((6, 2, len(x)))
    terms[1, 1] = x * y
    terms[0, 0], terms[1, 0], terms[2, 0] = -terms[1, 1], 1 + x * x, -y
    terms[0, 1], terms[2, 1] = -1 - y * y, x
    terms[4] = (axis[:2] - place * axis[2]) * (focal / depth)
    terms[3] = terms[4] + place
    terms[5] = place - matches.first.T / focal
    return matches.shape @ (terms.T * focal)


@cache
def _triples(count: int) -> Ints:
    return np.random.default_rng(0).integers(count, size=(32, 3))


def fit_turn(matches: Matches, guess: Turn, focal_sigma: float, *, zooming: bool = False) -> Turn:
    """The turn that most matches agree on, within some degrees of `guess`. Log focal may move by `focal_sigma`."""
    turning = GUESS_WEIGHT * guess.focal**2
    stiffness = np.array([turning, turning, turning, (_NOISE / focal_sigma) ** 2, turning / 10 if zooming else 1e15])
    damping = np.diag(stiffness)
    terms = linearise(matches, guess.rotation, guess.focal, guess.zoom)

    sampled = terms[_triples(len(matches))].reshape(-1, 6, 6)
    normal = sampled.swapaxes(1, 2) @ sampled
    steps = np.ones((len(sampled) + 1, 6))  # the last hypothesis is the guess itself
    steps[:-1, :5] = np.linalg.solve(normal[:, :5, :5] + damping, -normal[:, :5, 5:])[..., 0]
    steps[-1, :5] = 0
    squared = np.square(terms.reshape(-1, 6) @ steps.T).reshape(len(matches), 2, -1).sum(axis=1)
    step = steps[np.minimum(squared, TOLERANCE**2).sum(axis=0).argmin()]

    turn, moved = guess, np.zeros(5)
    for _ in range(3):
        for _ in range(2):
            weights = matches.weight / np.square(1 + np.square(terms @ step).sum(axis=1) / TOLERANCE**2)
            normal = (terms * weights[:, None, None]).reshape(-1, 6).T @ terms.reshape(-1, 6)
            step[:5] = np.linalg.solve(normal[:5, :5] + damping, -normal[:5, 5] - stiffness * moved)
        focal, zoom = np.exp(step[3:5].clip(-0.5, 0.5)).tolist()
        turn = Turn(rotation_from_vector(step[:3]) @ turn.rotation, turn.focal * focal, turn.zoom * zoom**zooming)
        if np.abs(step[:5]).max() < 0.01:  # small enough to be linear
            break
        moved, step = moved + step[:5], np.eye(6)[5]
        terms = linearise(matches, turn.rotation, turn.focal, turn.zoom)
    return turn
