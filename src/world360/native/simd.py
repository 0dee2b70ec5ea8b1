"""The inner steps that the compiler cannot vectorise by itself, written in LLVM vector types.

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
PHASE_STRIDE = 96  # bytes of CUBIC_TABLE for one phase
LEVEL_BITS = 14
LANES = 4  # float32 channels at a time
LOAD_PIXELS = 6  # a 16-byte load reaches into the sixth RGB pixel

_BYTE, _SHORT, _INT = ir.IntType(8), ir.IntType(16), ir.IntType(32)


def _cubic_table() -> np.ndarray:  # [PHASES, PHASE_STRIDE] bytes
    """For each phase: a vector of the columns' weights as int8, then two of the rows' weights as int16.

    Weights are in 128ths and negated, because int8 holds -128 but not 128. The two signs cancel.
    """
    t = np.arange(PHASES)[:, None] / PHASES
    catmull_rom = t ** np.arange(4) @ np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2
    weights = -np.diff(np.rint(catmull_rom.cumsum(axis=1) * 128), axis=1, prepend=0)  # their sum stays exact
    return np.hstack([np.tile(weights, 8).astype(np.int8), weights.repeat(8, axis=1).astype(np.int16).view(np.int8)])


CUBIC_TABLE = _cubic_table()


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, value_type: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), value_type.as_pointer())


def _lanes(builder: Any, vector: Any, indices: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(indices))(list(indices)))


def _dot_pairs(context: Any, builder: Any, a: Any, b: Any) -> Any:
    """`a[0::2] * b[0::2] + a[1::2] * b[1::2]` at twice the width. Both are signed, except for bytes in `a`."""
    of_bytes, count = a.type.element == _BYTE, a.type.count
    result = ir.VectorType(_SHORT if of_bytes else _INT, count // 2)
    _, _, features = context.codegen().magic_tuple()
    if "+avx2" in features.split(","):  # one instruction, which LLVM does not find by itself
        name = "llvm.x86.avx2.pmadd." + ("ub.sw" if of_bytes else "wd")
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type, b.type]), name)
        return builder.call(function, [a, b])
    wide = ir.VectorType(result.element, count)
    products = builder.mul((builder.zext if of_bytes else builder.sext)(a, wide), builder.sext(b, wide))
    return builder.add(*(_lanes(builder, products, range(odd, count, 2)) for odd in (0, 1)))


@intrinsic
def cubic_rgb(
    _: Any, source: Any, corner: Any, stride: Any, table: Any, across: Any, down: Any, out: Any, at: Any
) -> Any:
    """Interpolate the 4×4 RGB pixels from byte `corner` of `source`, into four int32 from `out[at]`.

    `across` and `down` are phases times PHASE_STRIDE. The result has LEVEL_BITS bits after the point.
    """
    signature = types.void(source, types.intp, types.intp, table, types.intp, types.intp, out, types.intp)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pixels, start, step, weights, phase_x, phase_y, result, position = arguments

        def load(array_type: Any, array: Any, offset: Any, element: Any, count: int) -> Any:
            vector = ir.VectorType(element, count)
            return builder.load(_address(context, builder, array_type, array, offset, vector), align=1)

        def two_rows(first: int) -> Any:  # -> int32 [row, channel]
            offsets = (builder.add(start, builder.mul(step, step.type(row))) for row in (first, first + 1))
            rows = [load(source, pixels, offset, _BYTE, 16) for offset in offsets]
            by_channel = [16 * row + 3 * column + k for row in range(2) for k in range(4) for column in range(4)]
            taps = builder.shuffle_vector(*rows, ir.VectorType(_INT, 32)(by_channel))
            pairs = _dot_pairs(context, builder, taps, load(table, weights, phase_x, _BYTE, 32))
            row_weights = load(table, weights, builder.add(phase_y, phase_y.type(32 + 16 * first)), _SHORT, 16)
            return _dot_pairs(context, builder, pairs, row_weights)

        both = builder.add(two_rows(0), two_rows(2))
        colour = builder.add(_lanes(builder, both, range(4)), _lanes(builder, both, range(4, 8)))
        builder.store(colour, _address(context, builder, out, result, position, colour.type), align=4)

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


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line at a flat offset."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments[0], arguments[1], _BYTE)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])  # to read, to keep, as data

    return types.void(array, types.intp), build
