"""A screened Poisson solver on a panorama's cells, with a weight on every edge."""

import numpy as np
from numpy import float32

from world360.native.arrays import Floats
from world360.native.parallel import kernel, run_parallel

_MOST_STEPS, _TOLERANCE = 12, 1e-4  # the tolerance is on the error's energy, against its first value
_NOT_DENORMAL = float32(1e-20)
Level = tuple[Floats, Floats, Floats]  # each [H, W]: the weights to the right, downwards and towards zero


def solve_poisson(right: Floats, down: Floats, anchor: Floats, loads: Floats) -> Floats:  # [H, W]; [H, W, C]
    """The `x` at which `anchor · x + Σ weight · (x − neighbour)` equals `load` in every cell.

    Rows wrap, and the last row of `down` is 0. Conjugate gradients, preconditioned by multigrid.
    """
    levels = [(right, down, anchor)]
    while len(levels[-1][0]) > 1:
        levels.append(_coarser(*levels[-1]))
    solutions = np.empty_like(loads)

    def solve(start: int, stop: int) -> None:
        for channel in range(start, stop):
            solutions[..., channel] = _solve(levels, loads[..., channel].copy())

    run_parallel(solve, loads.shape[2])
    return solutions


def _solve(levels: list[Level], load: Floats) -> Floats:
    x, residual, direction, previous = np.zeros_like(load), load.copy(), np.zeros_like(load), 1.0
    enough = 1e-9
    for _ in range(_MOST_STEPS):
        smoothed = _cycle(levels, residual)
        size = float(np.einsum("ij,ij", residual, smoothed))
        enough = max(enough, _TOLERANCE * size)
        if size <= enough:
            break
        direction = smoothed + size / previous * direction
        pushed = _apply(*levels[0], direction)
        step, previous = size / float(np.einsum("ij,ij", direction, pushed)), size
        x += step * direction
        residual -= step * pushed
    return x


def _coarser(right: Floats, down: Floats, anchor: Floats) -> Level:
    right, down = right / 2, down / 2
    right[:, :-1:2] = down[::2] = 0  # these edges lie inside the coarse cells
    return _sum_blocks(right), _sum_blocks(down), _sum_blocks(anchor)


def _cycle(levels: list[Level], load: Floats) -> Floats:
    x = np.zeros_like(load)
    _relax(*levels[0], load, 0, x)
    if len(levels) > 1:
        _add_blocks(_cycle(levels[1:], _sum_blocks(load - _apply(*levels[0], x))), x)
    _relax(*levels[0], load, 1, x)
    return x


@kernel
def _sum_blocks(fine: Floats) -> Floats:
    height, width = fine.shape
    coarse = np.zeros(((height + 1) // 2, (width + 1) // 2), float32)
    for y in range(height):
        for x in range(width):
            coarse[y >> 1, x >> 1] += fine[y, x]
    return coarse


@kernel
def _add_blocks(coarse: Floats, fine: Floats) -> None:
    for y in range(fine.shape[0]):
        for x in range(fine.shape[1]):
            fine[y, x] += coarse[y >> 1, x >> 1]


@kernel
def _apply(right: Floats, down: Floats, anchor: Floats, values: Floats) -> Floats:
    height, width = values.shape
    result = np.empty_like(values)
    for y in range(height):
        above, below = y - 1, min(y + 1, height - 1)
        for x in range(width):
            here, after = values[y, x], x + 1 if x + 1 < width else 0
            result[y, x] = (
                anchor[y, x] * here
                + right[y, x] * (here - values[y, after])
                + right[y, x - 1] * (here - values[y, x - 1])
                + down[y, x] * (here - values[below, x])
                + down[above, x] * (here - values[above, x])
            )
    return result


@kernel
def _relax(right: Floats, down: Floats, anchor: Floats, load: Floats, first: int, values: Floats) -> None:
    """Solve every other row exactly, then the rest: near a pole, a row's cells are too tightly bound to go singly."""
    height, width = values.shape
    last = width - 1
    # A row is a ring. With its last cell at t, the others are a chain whose solution is `free + bound · t`.
    ratios, free, bound = np.empty(width, float32), np.empty(width, float32), np.empty(width, float32)
    totals, diagonal = np.empty(width, float32), np.empty(width, float32)
    for parity in (first, 1 - first):
        for y in range(parity, height, 2):
            above, below, links = y - 1 if y else height - 1, min(y + 1, height - 1), right[y]
            for x in range(width):
                totals[x] = load[y, x] + down[y, x] * values[below, x] + down[above, x] * values[above, x]
                diagonal[x] = anchor[y, x] + down[y, x] + down[above, x] + links[x]
            left, ratio, a, b = links[last], float32(0), float32(0), float32(1)
            for x in range(last):
                pivot = float32(1) / (diagonal[x] + left - left * ratio)
                ratio, a, b = links[x] * pivot, (totals[x] + left * a) * pivot, left * b * pivot + _NOT_DENORMAL
                ratios[x], free[x], bound[x], left = ratio, a, b, links[x]
            a, b = float32(0), float32(1)
            for x in range(last - 1, -1, -1):
                a, b = free[x] + ratios[x] * a, bound[x] + ratios[x] * b
                free[x], bound[x] = a, b
            stiffness = diagonal[last] + left - left * bound[last - 1] - links[last] * b
            values[y, last] = t = (totals[last] + left * free[last - 1] + links[last] * a) / stiffness
            for x in range(last):
                values[y, x] = free[x] + bound[x] * t
