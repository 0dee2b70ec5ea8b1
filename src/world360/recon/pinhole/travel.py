"""How a pinhole turned between two pictures while it also moved, so that parallax does not drag the rotation."""

from dataclasses import dataclass

import numpy as np

from world360.native.arrays import Floats, Mask
from world360.recon.pinhole.turns import GUESS_WEIGHT, TOLERANCE, Matches, Turn, linearise
from world360.recon.rotations import rotation_from_vector, unit

_FAR_WEIGHT = 0.03  # how much a point is expected to show no parallax; it settles a turn against a sideways step


@dataclass(frozen=True)
class Travel:
    turn: Turn
    heading: Floats  # [3], the way the camera moved, in the first camera's axes
    explained: Mask  # [N]


def _sphere(count: int) -> Floats:
    height, angle = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    return np.stack([np.sqrt(1 - height**2) * np.cos(angle), np.sqrt(1 - height**2) * np.sin(angle), height], axis=1)


_HEADINGS = _sphere(80)[:40]  # a heading and its opposite share their epipolar lines
_NEIGHBOURS = np.vstack([np.zeros(3), _sphere(10)])


def fit_travel(matches: Matches, guess: Turn, heading: Floats | None = None) -> Travel:
    """The turn and heading that put the most matches on their epipolar lines, in front of the camera.

    Given a `heading`, only those near it are tried.
    """
    turn, best = Turn(guess.rotation, guess.focal), heading
    for spread in (None, 0.25, 0.15, 0.08, 0.04, 0.02) if heading is None else (0.15, 0.04):
        headings = _HEADINGS if best is None else unit(best + spread * _NEIGHBOURS)
        across, along = _split(matches, turn, headings)  # [H, N, 4]
        steps = np.zeros((len(headings), 4, 1))
        steps[:, 3] = 1
        for scale in (8.0, 2.0, 0.7) if spread is None else (1.5, 0.6):
            off, parallax = across @ steps, along @ steps
            normal = (across / np.square(1 + np.square(off / scale))).swapaxes(1, 2) @ across
            normal += (along * (_FAR_WEIGHT / np.square(1 + np.square(parallax / scale)))).swapaxes(1, 2) @ along
            steps[:, :3] = np.linalg.solve(
                normal[:, :3, :3] + GUESS_WEIGHT * turn.focal**2 * np.eye(3), -normal[:, :3, 3:]
            )
        off, parallax = (across @ steps)[..., 0], (along @ steps)[..., 0]
        squared = off**2 + np.minimum([parallax, -parallax], 0) ** 2  # [2, H, N]: forwards, and backwards
        costs = (squared / (squared + TOLERANCE**2)).sum(axis=2)
        backwards, index = np.unravel_index(costs.argmin(), costs.shape)
        best = -headings[index] if backwards else headings[index]
        turn = Turn(rotation_from_vector(steps[index, :3, 0].copy()) @ turn.rotation, turn.focal)
    assert best is not None
    return Travel(turn, best, squared[backwards, index] < TOLERANCE**2)


def _split(matches: Matches, turn: Turn, headings: Floats) -> tuple[Floats, Floats]:
    """Each error and its derivatives by rotation, across the epipolar line and along it."""
    terms = linearise(matches, turn.rotation, turn.focal)[..., [0, 1, 2, 5]]  # [N, 2, 4]
    outwards = matches.first * headings[:, None, 2:] - turn.focal * headings[:, None, :2]  # [H, N, 2]
    x, y = unit(np.einsum("nij,hnj->hni", matches.shape, outwards)).transpose(2, 0, 1)[..., None]
    return x * terms[:, 1] - y * terms[:, 0], x * terms[:, 0] + y * terms[:, 1]
