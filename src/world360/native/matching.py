"""Kernels that compare points of a picture with a panorama, under many cameras at once.

The panorama is float32 [3, H, W]. `points` [N, 2] lie on the picture, from its centre, in halves of its width.
`colours` [N, 3] are the picture's there, less their mean, and `weights` [N] sum to 1. A camera's `reach` is the
tangent of half its field of view.
"""

import math

import numpy as np
from numpy import float32

from world360.native.arrays import Floats
from world360.native.parallel import inline, kernel, run_parallel
from world360.native.trig import erp_position, wrap_pixel


def sweep(
    panorama: Floats, points: Floats, colours: Floats, weights: Floats, tilts: Floats, reach: float
) -> Floats:  # [K, 3, 3] -> [K, 5, W]
    """For each tilt and each column's yaw: the view's mean colour, variance, and covariance with the picture."""
    sums = np.zeros((len(tilts), 5, panorama.shape[2]), float32)
    twice = np.concatenate([panorama, np.square(panorama).sum(axis=0, keepdims=True)])
    twice = np.concatenate([twice, twice], axis=2)  # so that a turn of yaw is one run of memory
    run_parallel(_sweep, len(tilts), twice, points, colours, weights, tilts, reach, sums)
    return sums


@inline
def _ray(rotation: Floats, point: Floats, reach: float) -> tuple[float, float, float]:
    u, v = point[0] * reach, point[1] * reach
    return (
        rotation[0, 0] * u + rotation[0, 1] * v + rotation[0, 2],
        rotation[1, 0] * u + rotation[1, 1] * v + rotation[1, 2],
        rotation[2, 0] * u + rotation[2, 1] * v + rotation[2, 2],
    )


@kernel
def _sweep(
    start: int,
    stop: int,
    twice: Floats,
    points: Floats,
    colours: Floats,
    weights: Floats,
    tilts: Floats,
    reach: float,
    sums: Floats,
) -> None:
    height, width = twice.shape[1], twice.shape[2] // 2
    for k in range(start, stop):
        variance, covariance = sums[k, 3], sums[k, 4]
        for n in range(len(points)):
            x, y, z = _ray(tilts[k], points[n], reach)
            u, v = erp_position(float32(x), float32(y), float32(z), width, height)
            column, row, weight = min(max(int(u), 0), width), min(max(int(v), 0), height - 1), float32(weights[n])
            for channel in range(3):
                line, mean = twice[channel, row, column:], sums[k, channel]
                colour = float32(weights[n] * colours[n, channel])
                for yaw in range(width):
                    mean[yaw] += weight * line[yaw]
                    covariance[yaw] += colour * line[yaw]
            squares = twice[3, row, column:]
            for yaw in range(width):
                variance[yaw] += weight * squares[yaw]
        for channel in range(3):
            for yaw in range(width):
                variance[yaw] -= sums[k, channel, yaw] ** 2


def linearise(
    panorama: Floats, points: Floats, weights: Floats, rotations: Floats, reaches: Floats
) -> tuple[Floats, Floats]:  # [K, 3, 3], [K] -> [K, N, 3, 5], [K, 3]
    """What each camera sees at the points, less its mean; and that mean.

    The last axis is the colour, then its slopes along a turn about the world's x, y and z, and along log(reach).
    """
    seen, means = np.empty((len(rotations), len(points), 3, 5)), np.zeros((len(rotations), 3, 5))
    _linearise(panorama, points, weights, rotations, reaches, seen, means)
    return seen, means[..., 0]


@kernel
def _linearise(
    panorama: Floats, points: Floats, weights: Floats, rotations: Floats, reaches: Floats, seen: Floats, means: Floats
) -> None:
    _, height, width = panorama.shape
    for k in range(len(rotations)):
        axis = rotations[k, :, 2]
        for n in range(len(points)):
            x, y, z = _ray(rotations[k], points[n], reaches[k])
            u, v = erp_position(float32(x), float32(y), float32(z), width, height)
            left, top = math.floor(u - 0.5), math.floor(v - 0.5)
            across, down = u - 0.5 - left, v - 0.5 - top
            (x0, y0), (x1, _) = wrap_pixel(left, top, width, height), wrap_pixel(left + 1, top, width, height)
            (x2, y2), (x3, _) = wrap_pixel(left, top + 1, width, height), wrap_pixel(left + 1, top + 1, width, height)
            square = x * x + y * y + z * z
            level = math.sqrt(x * x + z * z + 1e-4 * square)
            for channel in range(3):
                a, b = panorama[channel, y0, x0], panorama[channel, y0, x1]
                c, d = panorama[channel, y2, x2], panorama[channel, y2, x3]
                upper, lower = a + (b - a) * across, c + (d - c) * across
                east = ((b - a) * (1 - down) + (d - c) * down) * width / math.tau / level**2
                south = (lower - upper) * height / math.pi / (level * square)
                gx, gy, gz = east * z - south * x * y, south * level**2, -east * x - south * z * y
                out = seen[k, n, channel]
                out[0] = upper + (lower - upper) * down
                out[1], out[2], out[3] = y * gz - z * gy, z * gx - x * gz, x * gy - y * gx
                out[4] = -(gx * axis[0] + gy * axis[1] + gz * axis[2])
                for i in range(5):
                    means[k, channel, i] += weights[n] * out[i]
        for n in range(len(points)):
            for channel in range(3):
                for i in range(5):
                    seen[k, n, channel, i] -= means[k, channel, i]
