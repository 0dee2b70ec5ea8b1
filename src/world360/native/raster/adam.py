"""Adam on the rows of a table of splats that a view drew, and on no others."""

import numpy as np

from world360.native.arrays import Floats, Ints
from world360.native.parallel import kernel
from world360.native.raster import lanes
from world360.native.raster.lanes import LANES, clip, if_less, load, store
from world360.native.raster.table import LOG_SCALE, LOGIT, ROTATION, SH

BETA_1, BETA_2, EPSILON = 0.7, 0.99, 1e-12


@kernel
def adam_step(
    start: int, stop: int, visible: Ints, gradients: Floats, table: Floats, mean: Floats, square: Floats, rules: Floats
) -> None:
    """`rules` [3, width] holds each column's rate, lowest value and highest value.

    The rate of positions is in units of the splat's size, and long splats turn slowly.
    Scales also stay above the row's FINEST.
    The last column's gradient counts as 1, so its moments are the row's own bias corrections.
    """
    width = table.shape[1]
    for k in range(start, stop):
        i, last = np.uint64(visible[k]), np.uint64(width - 1)
        if gradients[k, SH] == 0 and gradients[k, SH + 1] == 0 and gradients[k, SH + 2] == 0:
            continue
        correction = np.sqrt(BETA_2 * square[i, last] + (1 - BETA_2)) / (BETA_1 * mean[i, last] + (1 - BETA_1))
        a, b, c = table[i, LOG_SCALE], table[i, LOG_SCALE + 1], table[i, LOG_SCALE + 2]
        log_size, log_length = (a + b + c) * (1 / 3), max(a, max(b, c))
        finest = table[i, last]
        for first in range(0, width, LANES):
            at, column = np.int64(i) * width + first, lanes.ramp() + first
            gradient = if_less(column, width - 1, load(gradients, k * width + first), 1.0)
            m = BETA_1 * load(mean, at) + (1 - BETA_1) * gradient
            v = BETA_2 * load(square, at) + (1 - BETA_2) * gradient * gradient
            store(mean, at, m)
            store(square, at, v)
            rate = load(rules, first) * correction
            if first < LOGIT:
                of_shape = if_less(column, ROTATION, 0.0, if_less(column, LOGIT, log_size - log_length, 0.0))
                rate *= lanes.exp(if_less(column, LOG_SCALE, log_size, of_shape))
            lowest = load(rules, width + first)
            lowest = if_less(column, LOG_SCALE, lowest, if_less(column, ROTATION, finest, lowest))
            moved = load(table, at) - rate * m / (lanes.sqrt(v) + EPSILON)
            store(table, at, clip(moved, lowest, load(rules, 2 * width + first)))
