"""Small helpers for rotations and directions. Angles are radians."""

import cv2
import numpy as np

from world360.native.arrays import Floats
from world360.native.camera import angles_from_rotation, rotation_from_angles


def rotation_from_vector(vector: Floats) -> Floats:
    return cv2.Rodrigues(vector)[0]


def vector_from_rotation(rotation: Floats) -> Floats:
    return cv2.Rodrigues(rotation)[0].ravel()


def between(first: Floats, second: Floats, share: float) -> Floats:
    """The rotation that lies a share of the way from one to another."""
    return first @ rotation_from_vector(share * vector_from_rotation(first.T @ second))


def facing_front(level: Floats, first: Floats) -> Floats:
    """`level`, followed by the turn about the vertical that makes a camera of rotation `first` look at yaw 0."""
    return rotation_from_angles(-angles_from_rotation(level @ first)[0]) @ level


def rays_through(points: Floats, focal: float) -> Floats:  # [N, 2] -> [N, 3], not of unit length
    rays = np.empty((len(points), 3))
    rays[:, :2], rays[:, 2] = points, focal
    return rays


def unit(vectors: Floats) -> Floats:
    return vectors / np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True) + 1e-30)


def nearest_rotation(first: Floats, second: Floats) -> Floats:  # [..., N, 3] twice -> [..., 3, 3]
    """The rotation that best takes the `second` directions to the `first`."""
    left, _, right = np.linalg.svd(unit(first).swapaxes(-1, -2) @ unit(second))
    left[..., 2] *= np.linalg.det(left @ right)[..., None]
    return left @ right
