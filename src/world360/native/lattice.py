"""SphereDiff's geometry: even points on the sphere, square views of them, and the weights that fuse the views.

A view that uses each of its points once is an equal-area picture, so its cells lie on Lambert's azimuthal plane, which
has a direction `θ` from the axis at radius `2 sin(θ / 2)`. Near the axis, where the weight is, that is a pinhole's.
"""

import math
from dataclasses import dataclass

import numpy as np

from world360.native.arrays import Floats, Ints
from world360.native.camera import rotation_from_angles
from world360.native.parallel import inline, kernel, run_parallel

VIEW_AREA = 4 * math.asin(math.sin(math.radians(40)) ** 2)  # steradians, as an 80° square pinhole's
FALLOFF = 0.1  # of a view's half-width, over which its weight falls by e

Rings = tuple[tuple[float, int], ...]  # (pitch, number of views) from the equator up, mirrored below it
PAPER_VIEWS: Rings = ((0, 15), (22.5, 14), (45, 11), (67.5, 8), (90, 4))  # 89
FEW_VIEWS: Rings = ((0, 10), (42, 7), (76, 2))  # 28, which still see every point twice


@dataclass(frozen=True)
class ViewPlan:
    rotations: Floats  # [V, 3, 3] world_from_view
    cells: Ints  # [V, side, side] the point in each cell
    weights: Floats  # [V, side, side]; those of one point sum to 1
    point_count: int

    @property
    def half_width(self) -> float:
        """Of every view, on Lambert's plane."""
        return self.cells.shape[1] * math.sqrt(math.pi / self.point_count)


def fibonacci_lattice(count: int) -> Floats:  # [count, 3]
    """Unit directions, each with the same share of the sphere, from the zenith down."""
    index = np.arange(count)
    y, longitude = (2 * index + 1) / count - 1, index * (math.pi * (3 - math.sqrt(5)))
    level = np.sqrt(1 - y * y)
    return np.stack([level * np.sin(longitude), y, level * np.cos(longitude)], axis=1)


def points_for(side: int) -> int:
    """The size of the lattice whose views are `side` cells wide."""
    return round(side**2 * 4 * math.pi / VIEW_AREA)


def view_rotations(rings: Rings) -> Floats:  # [V, 3, 3]
    """Upright views from the top down. Every other ring is turned by half a step."""
    return np.array(
        [
            rotation_from_angles((step + abs(ring) % 2 / 2) * 360 / count, math.copysign(pitch, -ring))
            for ring in range(1 - len(rings), len(rings))
            for pitch, count in [rings[abs(ring)]]
            for step in range(count)
        ]
    )


def plan_views(points: Floats, rotations: Floats) -> ViewPlan:
    """Give each view the grid that fits the lattice, and fill it from a queue of its points, centre first."""
    side = round(math.sqrt(len(points) * VIEW_AREA / (4 * math.pi)))
    cells = np.empty((len(rotations), side, side), np.int64)
    run_parallel(_fill_views, len(rotations), points, rotations, cells)
    return ViewPlan(rotations, cells, fusion_weights(cells), len(points))


def fusion_weights(cells: Ints) -> Floats:
    """Each view counts most at its centre, where it distorts least."""
    side = cells.shape[1]
    offsets = (2 * np.arange(side) + 1) / side - 1
    weights = np.broadcast_to(np.exp(-np.hypot(offsets, offsets[:, None]) / FALLOFF), cells.shape)
    return (weights / np.bincount(cells.ravel(), weights.ravel())[cells]).astype(np.float32)


@kernel
def _fill_views(start: int, stop: int, points: Floats, rotations: Floats, cells: Ints) -> None:
    side = cells.shape[1]
    cells_per_unit = math.sqrt(len(points) / (4 * math.pi))
    ids, places, reach = np.empty(len(points), np.int64), np.empty((len(points), 2)), np.empty(len(points))
    for view in range(start, stop):
        r, count = rotations[view], 0
        for point in range(len(points)):
            a, b, c = points[point, 0], points[point, 1], points[point, 2]
            z = a * r[0, 2] + b * r[1, 2] + c * r[2, 2]
            if z > 0:
                scale = cells_per_unit * math.sqrt(2 / (1 + z))
                x, y = (
                    (a * r[0, 0] + b * r[1, 0] + c * r[2, 0]) * scale,
                    (a * r[0, 1] + b * r[1, 1] + c * r[2, 1]) * scale,
                )
                if max(abs(x), abs(y)) < side / 2 + 1:  # a cell wider than the grid, so the queue never runs dry
                    ids[count], places[count, 0], places[count, 1], reach[count] = point, x, y, max(abs(x), abs(y))
                    count += 1
        grid = cells[view]
        _fill_rings(np.argsort(reach[:count]), places, grid)
        _untangle(places, grid)
        for row in range(side):
            for column in range(side):
                grid[row, column] = ids[grid[row, column]]


@kernel
def _fill_rings(queue: Ints, places: Floats, grid: Ints) -> None:
    """Each square ring, from the centre out, takes the next points of the queue, clockwise from its top left corner."""
    side = len(grid)
    for width in range(2 - side % 2, side + 1, 2):
        ring = queue[max(width - 2, 0) ** 2 : width**2]
        bearings = np.empty(len(ring))
        for index, point in enumerate(ring):
            bearings[index] = (_bearing(places[point, 0], places[point, 1]) + 4 / len(ring)) % 8  # from a cell's edge
        row = column = (side - width) // 2
        for step, index in enumerate(np.argsort(bearings)):
            grid[row, column] = ring[index]
            edge = step // max(width - 1, 1)
            row, column = row + (edge == 1) - (edge == 3), column + (edge == 0) - (edge == 2)


@inline
def _bearing(x: float, y: float) -> float:
    """The way round a square, from 0 to 8, clockwise from its top left corner."""
    if abs(y) >= abs(x):
        return (1 if y < 0 else 5) - x / y if y else 0.0
    return (3 if x > 0 else 7) + y / x


@kernel
def _untangle(places: Floats, grid: Ints) -> None:
    """Swap neighbours for as long as that brings them nearer to their cells, by the sum of squares."""
    side, swapped = len(grid), True
    while swapped:
        swapped = False
        for row in range(side):
            for column in range(side):
                for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
                    if row + down < side and 0 <= column + right < side:
                        a, b = grid[row, column], grid[row + down, column + right]
                        if (places[a, 0] - places[b, 0]) * right + (places[a, 1] - places[b, 1]) * down > 1e-9:
                            grid[row, column], grid[row + down, column + right], swapped = b, a, True
