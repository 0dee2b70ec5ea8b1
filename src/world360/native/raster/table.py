"""Splats as one float32 table, a row each: the form that the rasteriser reads and the trainer updates."""

import math

import numpy as np

from world360.native.arrays import Floats
from world360.native.splats import Splats, in_blocks

MEAN, LOG_SCALE, ROTATION, LOGIT, SH = 0, 3, 6, 10, 11  # first columns; harmonics run coefficient by coefficient
FINEST = -1  # the last column: the log scale below which training will not shrink the splat


def table_width(degree: int) -> int:
    """Rows are padded to a multiple of eight floats."""
    return (SH + 3 * (degree + 1) ** 2) // 8 * 8 + 8


def table_from_splats(splats: Splats) -> Floats:  # [N, table_width]
    table = np.zeros((len(splats), table_width(splats.degree)), np.float32)

    def fill(block: slice) -> None:
        for first, array in zip((MEAN, LOG_SCALE, ROTATION, LOGIT, SH), splats[block].arrays, strict=True):
            columns = math.prod(array.shape[1:])
            table[block, first : first + columns] = array.reshape(-1, columns)

    list(in_blocks(fill, len(splats)))
    return table


def splats_from_table(table: Floats, degree: int) -> Splats:
    means, log_scales, rotations, logits, sh = np.split(table, [LOG_SCALE, ROTATION, LOGIT, SH], axis=1)
    count = (degree + 1) ** 2
    return Splats(means, log_scales, rotations, logits[:, 0], sh[:, : 3 * count].reshape(-1, count, 3))
