"""SphereDiff's sampling as a plain reading: the reference for the kernels, and the peer in the benchmark."""

import math
from collections import deque

import numpy as np

from world360.native.lattice import ViewPlan, fusion_weights


def queue_view(points, rotation, side):
    """The grid of one view. Each point's place is in cells, on the equal-area plane."""
    places, axes, per_unit = {}, rotation.T.tolist(), math.sqrt(len(points) / (4 * math.pi))
    for index, point in enumerate(points):
        x, y, z = (point[0] * axis[0] + point[1] * axis[1] + point[2] * axis[2] for axis in axes)
        if z > 0:
            places[index] = complex(x, y) * per_unit * math.sqrt(2 / (1 + z))

    def reach(place):
        return max(abs(place.real), abs(place.imag))

    def way_round(place):  # the distance along the unit square's edge, clockwise from its top left corner
        on_edge = place / (reach(place) or 1)
        along = 2 + on_edge.real + on_edge.imag
        return along if on_edge.real >= on_edge.imag else 8 - along

    queue, grid = deque(sorted(places, key=lambda index: reach(places[index]))), {}
    cells = {(row, column): complex(column, row) - (side - 1) * (0.5 + 0.5j) for row, column in np.ndindex(side, side)}
    for radius in sorted({reach(place) for place in cells.values()}):
        ring = sorted((cell for cell in cells if reach(cells[cell]) == radius), key=lambda cell: way_round(cells[cell]))
        taken = [queue.popleft() for _ in ring]
        taken.sort(key=lambda index: (way_round(places[index]) + 4 / len(ring)) % 8)
        grid.update(zip(ring, taken, strict=True))

    def cost(cell, index):
        return abs(cells[cell] - places[index]) ** 2

    settled = False
    while not settled:
        settled = True
        for a in cells:
            for b in ((a[0], a[1] + 1), (a[0] + 1, a[1]), (a[0] + 1, a[1] + 1), (a[0] + 1, a[1] - 1)):
                if b in cells and cost(a, grid[b]) + cost(b, grid[a]) < cost(a, grid[a]) + cost(b, grid[b]) - 2e-9:
                    grid[a], grid[b], settled = grid[b], grid[a], False
    return [[grid[row, column] for column in range(side)] for row in range(side)]


def view_rays(rotation, side, half_width):  # [side, side, 3]
    """Directions through the centres of a grid on Lambert's plane, by angles."""
    x, y = np.meshgrid(*[((np.arange(side) + 0.5) / side * 2 - 1) * half_width] * 2)
    away, around = 2 * np.arcsin(np.hypot(x, y) / 2), np.arctan2(y, x)
    return np.stack([np.sin(away) * np.cos(around), np.sin(away) * np.sin(around), np.cos(away)], -1) @ rotation.T


def nearest_neighbour_plan(points, plan):
    """The paper's ablation: each cell takes the nearest point, whether or not another cell has it."""
    side = plan.cells.shape[1]
    cells = np.stack([(view_rays(each, side, plan.half_width) @ points.T).argmax(-1) for each in plan.rotations])
    return ViewPlan(plan.rotations, cells, fusion_weights(cells), len(points))
