"""Reading one row of positions from an image, inside a kernel. Positions past an edge wrap as in a panorama."""

import numpy as np
from numpy import float32, int32, uint32, uint64

from world360.native.arrays import Floats, Image, Ints
from world360.native.parallel import inline
from world360.native.simd import LEVEL_BITS, LOAD_PIXELS, PHASE_BITS, PHASE_STRIDE, PHASES, cubic_rgb, prefetch
from world360.native.trig import wrap_pixel

SPAN = 512  # positions handled at a time, so that all scratch stays in the first-level cache


@inline
def sample_cubic(source: Image, xs: Floats, ys: Floats, table: np.ndarray, scratch: np.ndarray, out: Ints) -> None:
    """Catmull-Rom, for uint8 RGB. `scratch` is uint32 [4, SPAN]; `out` is for `to_level`, and has a spare entry."""
    height, width, _ = source.shape
    corners, across, down, patch = scratch[0], scratch[1], scratch[2], scratch[3].view(np.uint8)
    strays = int32(0)
    for i in range(len(xs)):
        x, y = _first_tap(xs[i]), _first_tap(ys[i])
        column, row = int32(x >> PHASE_BITS), int32(y >> PHASE_BITS)
        inside = _is_inside(column, row, int32(width), int32(height))
        corners[i] = uint32(3 * (row * width + column)) if inside else uint32(0)
        across[i], down[i] = (x & (PHASES - 1)) * PHASE_STRIDE, (y & (PHASES - 1)) * PHASE_STRIDE
        strays = int32(strays + int32(not inside))
    if strays < len(xs):
        for i in range(0, len(xs), 8):  # a slanted span follows no pattern that the processor would foresee
            prefetch(source, corners[i])
            prefetch(source, corners[i] + 9 * width)
        for i in range(len(xs)):
            cubic_rgb(source, corners[i], 3 * width, table, across[i], down[i], out, 3 * i)
    for i in range(len(xs) if strays else 0):
        if corners[i] == 0:  # gather the taps one by one
            left, top = _first_tap(xs[i]) >> PHASE_BITS, _first_tap(ys[i]) >> PHASE_BITS
            for tap in range(16):
                c, r = wrap_pixel(left + tap % 4, top + tap // 4, width, height)
                for channel in range(3):
                    patch[3 * tap + channel] = source[uint64(r), uint64(c), channel]
            following = out[3 * i + 3]
            cubic_rgb(patch, 0, 12, table, across[i], down[i], out, 3 * i)
            out[3 * i + 3] = following


@inline
def to_level(total: int32) -> int32:
    level = int32(int32(total + (1 << LEVEL_BITS - 1)) >> LEVEL_BITS)
    return min(max(level, int32(0)), int32(255))


@inline
def _first_tap(position: float32) -> int32:
    """The first of four taps lies 1.5 pixels back. The result is in fixed point."""
    return int32(int32(position * float32(PHASES) + float32(PHASES / 2 + 0.5)) - 2 * PHASES)


@inline
def _is_inside(column: int32, row: int32, width: int32, height: int32) -> np.bool_:
    return (column >= 0) & (column <= int32(width - LOAD_PIXELS)) & (row >= 0) & (row <= int32(height - 4))


@inline
def sample_linear(source: np.ndarray, xs: Floats, ys: Floats, rounding: float32, out: np.ndarray) -> None:
    """Bilinear, which never overshoots, for any type and number of channels. `out` is flat."""
    height, width, channels = source.shape
    for i in range(len(xs)):
        x, y = xs[i] - float32(0.5), ys[i] - float32(0.5)
        left, top = np.floor(x), np.floor(y)
        across, down = x - left, y - top
        c0, r0 = int(left), int(top)
        c1, c2, c3, r1 = c0 + 1, c0, c0 + 1, r0 + 1
        if c0 < 0 or c1 >= width or r0 < 0 or r1 >= height:
            (c1, _), (c0, r0) = wrap_pixel(c1, r0, width, height), wrap_pixel(c0, r0, width, height)
            (c3, _), (c2, r1) = wrap_pixel(c3, r1, width, height), wrap_pixel(c2, r1, width, height)
        upper, lower = uint64(r0), uint64(r1)
        for k in range(channels):
            above = _mix(float32(source[upper, uint64(c0), k]), float32(source[upper, uint64(c1), k]), across)
            below = _mix(float32(source[lower, uint64(c2), k]), float32(source[lower, uint64(c3), k]), across)
            out[uint64(i * channels + k)] = _mix(above, below, down) + rounding


@inline
def _mix(a: float32, b: float32, share: float32) -> float32:
    """Interpolate so that an infinite depth stays infinite, and never becomes NaN."""
    return a if share == 0 or abs(a) == np.inf else a + (b - a) * share
