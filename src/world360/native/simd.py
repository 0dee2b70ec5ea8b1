"""The two inner steps that the compiler cannot vectorise by itself, written in portable LLVM vector types.

A pixel's channels, not neighbouring pixels, fill the lanes, so no gather instruction is needed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

PHASE_BITS = 6
PHASES = 1 << PHASE_BITS  # positions are rounded to this fraction of a pixel
LANES = 4  # float32 channels at a time
LOAD_PIXELS = 6  # a 16-byte load reaches into the sixth RGB pixel

_BYTE, _SHORT, _INT = ir.IntType(8), ir.IntType(16), ir.IntType(32)


def _cubic_table() -> np.ndarray:  # [PHASES, 5, 16]
    """For each phase: four vectors of a row's weight, in 128ths, and one of the columns' weights, in 16384ths."""
    t = np.arange(PHASES)[:, None] / PHASES
    catmull_rom = t ** np.arange(4) @ np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2

    def whole(total: int) -> np.ndarray:  # rounding the running sum keeps the total exact
        return np.diff(np.rint(catmull_rom.cumsum(axis=1) * total), axis=1, prepend=0)

    table = np.zeros((PHASES, 5, 16), np.int16)
    table[:, :4] = whole(128)[..., None]
    table[:, 4, :12] = whole(16384).repeat(3, axis=1)
    return table


CUBIC_TABLE = _cubic_table()


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, value_type: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), value_type.as_pointer())


def _lanes(builder: Any, vector: Any, indices: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(indices))(list(indices)))


@intrinsic
def cubic_rgb(
    _: Any, source: Any, corner: Any, stride: Any, table: Any, across: Any, down: Any, out: Any, at: Any
) -> Any:
    """Interpolate the 4×4 RGB pixels from byte `corner` of `source` at two phases, into four bytes from `out[at]`."""
    signature = types.void(source, types.intp, types.intp, table, types.intp, types.intp, out, types.intp)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pixels, start, step, weights, phase_x, phase_y, result, position = arguments
        shorts, ints, half = ir.VectorType(_SHORT, 16), ir.VectorType(_INT, 16), ir.VectorType(_SHORT, 8)

        def weight(phase: Any, index: int) -> Any:
            offset = builder.add(builder.mul(phase, phase.type(5 * 16)), phase.type(index * 16))
            return builder.load(_address(context, builder, table, weights, offset, shorts), align=2)

        columns = shorts([-128 * 128] * 16)  # centred on mid-grey, so that overshoot fits in 16 bits
        for row in range(4):
            offset = builder.add(start, builder.mul(step, step.type(row)))
            line = builder.load(_address(context, builder, source, pixels, offset, ir.VectorType(_BYTE, 16)), align=1)
            columns = builder.add(columns, builder.mul(builder.zext(line, shorts), weight(phase_y, row)))

        product = builder.mul(builder.sext(columns, ints), builder.sext(weight(phase_x, 4), ints))
        terms = builder.trunc(builder.lshr(product, ints([16] * 16)), shorts)  # in 32nds of a level
        pairs = builder.add(_lanes(builder, terms, range(8)), _lanes(builder, terms, range(6, 14)))
        total = builder.add(pairs, _lanes(builder, pairs, [3, 4, 5, 6, 7, 0, 1, 2]))
        # Add back mid-grey, half a level for rounding, and what the four products lost to truncation.
        level = builder.ashr(builder.add(total, half([128 * 32 + 16 + 2] * 8)), half([5] * 8))
        for comparison, limit in (("<", half([0] * 8)), (">", half([255] * 8))):
            level = builder.select(builder.icmp_signed(comparison, level, limit), limit, level)
        colour = _lanes(builder, builder.trunc(level, ir.VectorType(_BYTE, 8)), range(4))
        builder.store(colour, _address(context, builder, out, result, position, colour.type), align=1)

    return signature, build


@intrinsic
def weighted_sum(
    _: Any, line: Any, channel: Any, stride: Any, indices: Any, weights: Any, first: Any, taps: Any, out: Any, at: Any
) -> Any:
    """`out[at:][:LANES]` becomes the sum of `weights[t] * line[indices[t] * stride + channel:][:LANES]`.

    `t` runs over `taps` flat positions from `first`; `taps` is even.
    """
    whole = types.intp
    signature = types.void(line, whole, whole, indices, weights, whole, whole, out, whole)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pixels, lane, step, columns, shares, start, count, result, position = arguments
        floats = ir.VectorType(ir.FloatType(), LANES)
        totals = [cgutils.alloca_once_value(builder, floats([0.0] * LANES)) for _ in range(2)]
        with cgutils.for_range_slice(builder, start, builder.add(start, count), start.type(2)) as (pair, _):
            for odd, total in enumerate(totals):
                tap = builder.add(pair, pair.type(odd))
                column = builder.sext(builder.load(_address(context, builder, indices, columns, tap, _INT)), step.type)
                share = builder.load(
                    _address(context, builder, weights, shares, tap, ir.VectorType(floats.element, 1)), align=4
                )
                offset = builder.add(builder.mul(column, step), lane)
                pixel = builder.load(_address(context, builder, line, pixels, offset, floats), align=4)
                term = builder.fmul(pixel, _lanes(builder, share, [0] * LANES), flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        both = builder.fadd(*map(builder.load, totals))
        builder.store(both, _address(context, builder, out, result, position, floats), align=4)

    return signature, build
