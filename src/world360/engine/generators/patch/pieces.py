"""The ways to lay a piece. Each is a homography of directions, so straight lines stay straight from inside.

A pose is five numbers: the longitude and depression of the piece's centre in the source, in radians; the logarithms
of its magnification and of its extra width; and a turn.
"""

import numpy as np

from world360.native.arrays import Floats

LONGITUDE, DEPRESSION, SCALE, WIDTH, TURN = range(5)
HIGHEST_UPRIGHT = 55.0  # degrees of latitude; nearer a pole, upright pieces would meet like slices of a pie


def upright(longitude: float, depression: float, poses: Floats) -> Floats:  # [P, 5] -> [P, 3, 3]
    """Pieces that keep verticals vertical. The turn shows a wall from another side."""
    zoom = np.zeros((len(poses), 3, 3))
    zoom[:, 0, 0], zoom[:, 1, 1] = np.exp(-poses[:, SCALE] - poses[:, WIDTH]), np.exp(-poses[:, SCALE])
    zoom[:, 1, 2] = np.tan(np.clip(poses[:, DEPRESSION], -1.3, 1.3)) - np.tan(depression) * zoom[:, 1, 1]
    zoom[:, 2, 0], zoom[:, 2, 2] = poses[:, TURN], 1
    return _frames(poses[:, LONGITUDE], 0.0) @ zoom @ _frames(longitude, 0.0)[0].T


def lying(longitude: float, depression: float, flatness: float, poses: Floats) -> Floats:  # [P, 5] -> [P, 3, 3]
    """Pieces of a level plane, which grow and lose their foreshortening towards a pole. The turn spins them.

    True perspective would widen a piece by `nearer` and lengthen it by its square, which leaves only a smear.
    """
    nearer = np.clip(abs(np.sin(depression)) / np.maximum(np.abs(np.sin(poses[:, DEPRESSION])), 0.1), 0.3, 5)
    across = np.exp(-poses[:, SCALE] - poses[:, WIDTH]) * nearer**-0.3
    along = np.exp(-poses[:, SCALE]) * nearer ** (-0.3 - 0.4 * flatness)
    sin, cos = np.sin(poses[:, TURN]), np.cos(poses[:, TURN])
    zoom = np.zeros((len(poses), 3, 3))
    zoom[:, 0, 0], zoom[:, 0, 1], zoom[:, 1, 0], zoom[:, 1, 1] = across * cos, -across * sin, along * sin, along * cos
    zoom[:, 2, 2] = 1
    return _frames(poses[:, LONGITUDE], poses[:, DEPRESSION]) @ zoom @ _frames(longitude, depression)[0].T


def _frames(longitude: float | Floats, depression: float | Floats) -> Floats:  # -> [P, 3, 3]
    """`rotation_from_angles` for many cameras at once, none of them rolled."""
    sl, cl, sd, cd = np.sin(longitude), np.cos(longitude), np.sin(depression), np.cos(depression)
    frames = np.empty((np.size(longitude), 9))
    for index, entry in enumerate((cl, -sd * sl, cd * sl, 0 * cd, cd, sd, -sl, -sd * cl, cd * cl)):
        frames[:, index] = entry
    return frames.reshape(-1, 3, 3)
