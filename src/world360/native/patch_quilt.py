"""Matching pieces of a panorama to a patchwork on the sphere, and cutting them into it.

A piece is a homography, `source_from_target`, of directions. Everything here lives on the cells of one coarse
panorama, flattened to N = H × W.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from world360.native.arrays import Floats, Ints, Mask
from world360.native.parallel import inline, kernel
from world360.native.patch_cut import minimum_cut
from world360.native.trig import erp_position

EMPTY, FIXED = -1, 0  # labels; pieces count from 1
FEATURES = 4  # the logarithms of red, green and blue, then roughness

_UNMATCHED = float32(0.35)  # the mismatch of a filled cell that a piece does not reach
_UNCOVERED = float32(0.45)  # the cost of an empty cell that a piece does not reach
_FORGIVEN = float32(0.5)  # the share of a uniform difference in colour that levelling will hide
_SEAM_LENGTH = float32(0.01)  # what even a perfect seam costs, so that seams stay short
_MASKED = float32(0.5)  # differences below this are mostly lost in texture or levelled out
_EDGE = float32(0.12)  # a step of this size halves the cost of a seam along it
_UNITS = float32(256)  # costs are cut as integers
_FORCED = 1 << 20


class Cells(NamedTuple):
    """The coarse panorama's geometry."""

    width: int
    height: int
    rays: Floats  # [N, 3]
    neighbours: Ints  # [N, 4]: left, right, up and down; past a pole, the cell itself
    areas: Floats  # [N], 1 on the horizon


class Fabric(NamedTuple):
    """What pieces are cut from."""

    features: Floats  # [N, FEATURES]
    blurred: Floats  # [N, FEATURES], for matching on few samples
    usable: Mask  # [N]
    foreign: Floats  # [N]: 0 on sky, ceiling and ground, up to 1 on what stands between them


class Patchwork(NamedTuple):
    """The pieces laid so far."""

    labels: Ints  # [N]
    features: Floats  # [N, FEATURES]
    origins: Ints  # [N], the cell of the fabric that each cell shows
    foreign: Floats  # [N], as in the fabric
    bareness: Floats  # [N]: what it costs to show something foreign here; 1 forbids it, and less than 0 favours it
    scrutiny: Floats  # [N], a factor on the cost of seams
    seams: Floats  # [N, 4], the cost of the seam towards each neighbour


@inline
def locate(piece: Floats, x: float32, y: float32, z: float32, width: int, height: int) -> tuple[float32, float32]:
    """Where in the source a piece finds the colour of a direction."""
    return erp_position(
        piece[0, 0] * x + piece[0, 1] * y + piece[0, 2] * z,
        piece[1, 0] * x + piece[1, 1] * y + piece[1, 2] * z,
        piece[2, 0] * x + piece[2, 1] * y + piece[2, 2] * z,
        width,
        height,
    )


@inline
def _cell_at(x: float32, y: float32, width: int, height: int) -> np.int32:
    return np.int32(min(np.int32(y), np.int32(height - 1)) * width + min(np.int32(x), np.int32(width - 1)))


@kernel
def score_pieces(
    pieces: Floats, samples: Ints, filled: int, tolls: Floats, cells: Cells, fabric: Fabric, patchwork: Patchwork
) -> Floats:  # [P, 3, 3], [S], [N] -> [P]
    """How badly each piece matches the first `filled` samples, and how badly it covers the rest."""
    count = len(samples)
    rays, origins = np.empty((3, count), float32), np.empty(count, np.int32)
    for i in range(count):
        for axis in range(3):
            rays[axis, i] = cells.rays[samples[i], axis]
    scores = np.empty(len(pieces), float32)
    for p in range(len(pieces)):
        piece = pieces[p]
        for i in range(count):
            x, y = locate(piece, rays[0, i], rays[1, i], rays[2, i], cells.width, cells.height)
            origins[i] = _cell_at(x, y, cells.width, cells.height)

        squares = red = green = blue = matched = float32(0)
        for i in range(filled):
            cell, origin = samples[i], origins[i]
            if fabric.usable[origin]:
                r, g, b, rough = _differences(fabric.blurred, origin, patchwork.features, cell)
                squares += r * r + g * g + b * b + rough * rough
                red, green, blue, matched = red + r, green + g, blue + b, matched + float32(1)
        squares -= _FORGIVEN * (red * red + green * green + blue * blue) / max(matched, float32(1))
        mismatch = np.sqrt(max(squares * matched, float32(0)) / float32(3)) + _UNMATCHED * (filled - matched)

        cost = float32(0)
        for i in range(filled, count):
            origin = origins[i]
            misfit = fabric.foreign[origin] * patchwork.bareness[samples[i]]
            cost += tolls[origin] + _UNCOVERED * misfit if fabric.usable[origin] and misfit < 1 else _UNCOVERED
        scores[p] = mismatch / max(filled, 1) + cost / max(count - filled, 1)
    return scores


@inline
def _differences(a: Floats, i: int, b: Floats, j: int) -> tuple[float32, float32, float32, float32]:
    return a[i, 0] - b[j, 0], a[i, 1] - b[j, 1], a[i, 2] - b[j, 2], a[i, 3] - b[j, 3]


@inline
def _distance(a: Floats, i: int, b: Floats, j: int) -> float32:
    r, g, blue, rough = _differences(a, i, b, j)
    return np.sqrt((r * r + g * g + blue * blue + rough * rough) * float32(1 / 3))


@kernel
def sample_cells(
    image: Floats, pieces: Floats, labels: Ints, targets: Ints, cells: Cells
) -> tuple[Floats, Ints]:  # [N, FEATURES], [P, 3, 3], [T], [T] -> [T, FEATURES], [T]
    """What the piece of each label shows of `image` at each target cell, and the cell that it comes from."""
    width, height, rays = cells.width, cells.height, cells.rays
    values, origins = np.empty((len(targets), FEATURES), float32), np.empty(len(targets), np.int32)
    for i in range(len(targets)):
        cell = targets[i]
        x, y = locate(pieces[labels[i]], rays[cell, 0], rays[cell, 1], rays[cell, 2], width, height)
        origins[i] = _cell_at(x, y, width, height)
        x, y = x - float32(0.5) if x >= 0.5 else x + float32(width - 0.5), max(y - float32(0.5), float32(0))
        first = _cell_at(x, y, width, height)
        second, third = cells.neighbours[first, 1], cells.neighbours[first, 3]
        fourth = cells.neighbours[third, 1]
        across, down = x - np.floor(x), y - np.floor(y)
        for c in range(FEATURES):
            above = image[first, c] + across * (image[second, c] - image[first, c])
            below = image[third, c] + across * (image[fourth, c] - image[third, c])
            values[i, c] = above + down * (below - above)
    return values, origins


@kernel
def cut_in(
    label: int,
    window: Ints,
    values: Floats,
    origins: Ints,
    nodes: Ints,
    cells: Cells,
    fabric: Fabric,
    patchwork: Patchwork,
) -> int:  # [T], [T, FEATURES], [T], [N]
    """Give a piece the empty cells of a window, and those filled ones that make for the cheapest seam.

    `values` and `origins` are the piece's, on the window. `nodes` is scratch, all -1. Returns how many cells it took.
    """
    count = len(window)
    labels, old = patchwork.labels, patchwork.features
    for i in range(count):
        nodes[window[i]] = i
    errors, free = np.zeros(count, float32), np.zeros(count, np.bool_)
    excess = np.zeros(count, np.int32)
    for i in range(count):
        cell = window[i]
        misfit = fabric.foreign[origins[i]] * patchwork.bareness[cell]
        free[i] = labels[cell] != FIXED and fabric.usable[origins[i]] and misfit < 1
        for slot in range(4):
            free[i] &= nodes[cells.neighbours[cell, slot]] >= 0
        if labels[cell] != EMPTY:
            error = _distance(values, i, old, cell)
            errors[i] = float32(1.5) * error * error / (error + _MASKED)
        if free[i]:
            change = (misfit - patchwork.foreign[cell] * patchwork.bareness[cell]) * cells.areas[cell]
            excess[i] = -_FORCED if labels[cell] == EMPTY else int(change * _UNITS * float32(0.25))

    # One step of alpha expansion: `seams[i, slot]` is paid if i takes the piece and its neighbour does not.
    seams = np.zeros((count, 4), float32)
    neighbours, capacity = np.full((count, 4), -1, np.int32), np.zeros((count, 4), np.int32)
    for i in range(count):
        cell = window[i]
        for slot in range(4 if free[i] else 0):
            other = cells.neighbours[cell, slot]
            j = nodes[other]
            if other == cell or labels[other] == EMPTY:
                continue
            step = _distance(values, i, values, j)
            error = errors[j]
            if labels[cell] == labels[other]:
                step, error = max(step, _distance(old, cell, old, other)), (error + errors[i]) * float32(0.5)
            length = float32(1) if slot < 2 else cells.areas[cell]
            length *= patchwork.scrutiny[other]
            seams[i, slot] = length * (_SEAM_LENGTH + error * _EDGE / (_EDGE + step))
    for i in range(count):
        cell = window[i]
        for slot in range(4 if free[i] else 0):
            j = nodes[cells.neighbours[cell, slot]]
            cost, before = int(seams[i, slot] * _UNITS), int(patchwork.seams[cell, slot] * _UNITS)
            if not free[j]:
                excess[i] += cost - before
            elif j != i:
                neighbours[i, slot] = j
                if slot & 1:  # each pair once
                    back = int(seams[j, slot ^ 1] * _UNITS)
                    before = min(before, cost + back)
                    share = min(max(before // 2, before - back), cost)
                    excess[i] -= before - share
                    excess[j] -= share
                    capacity[j, slot ^ 1], capacity[i, slot] = cost - share, back - (before - share)

    taken = minimum_cut(excess, neighbours, capacity)
    total = 0
    for i in range(count):
        cell = window[i]
        if taken[i]:
            total += 1
            labels[cell], patchwork.origins[cell] = label, origins[i]
            patchwork.foreign[cell] = fabric.foreign[origins[i]]
            for c in range(FEATURES):
                old[cell, c] = values[i, c]
            for slot in range(4):
                other = cells.neighbours[cell, slot]
                seam = float32(0) if taken[nodes[other]] else seams[i, slot]
                patchwork.seams[cell, slot] = seam
                if other != cell:
                    patchwork.seams[other, slot ^ 1] = seam
    for i in range(count):
        nodes[window[i]] = -1
    return total
