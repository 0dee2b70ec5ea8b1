"""Reading one row of positions from an image, inside a kernel. Positions past an edge wrap as in a panorama."""

import numpy as np
from numpy import float32, int32, uint64

from world360.native.arrays import Floats, Image
from world360.native.parallel import inline
from world360.native.simd import LOAD_PIXELS, PHASE_BITS, PHASES, cubic_rgb
from world360.native.trig import wrap_pixel

SPAN = 512  # positions handled at a time, so that all scratch stays in the first-level cache


@inline
def sample_cubic(source: Image, xs: Floats, ys: Floats, table: np.ndarray, scratch: np.ndarray, out: Image) -> None:
    """Catmull-Rom, for uint8 RGB. `scratch` is int32 [4, SPAN]; `out` is flat, with a spare byte at its end."""
    height, width, _ = source.shape
    corners, fixed_x, fixed_y, patch = scratch[0], scratch[1], scratch[2], scratch[3].view(np.uint8)
    for i in range(len(xs)):
        # The first of the four taps lies 1.5 pixels back. Adding 2 pixels makes truncation round down.
        x = int32(int32(xs[i] * float32(PHASES) + float32(PHASES / 2 + 0.5)) - 2 * PHASES)
        y = int32(int32(ys[i] * float32(PHASES) + float32(PHASES / 2 + 0.5)) - 2 * PHASES)
        column, row = int32(x >> PHASE_BITS), int32(y >> PHASE_BITS)
        inside = (column >= 0) & (column <= int32(width - LOAD_PIXELS)) & (row >= 0) & (row <= int32(height - 4))
        corners[i] = int32(row * width + column) if inside else int32(-1)
        fixed_x[i], fixed_y[i] = x, y
    for i in range(len(xs)):
        across, down = fixed_x[i] & (PHASES - 1), fixed_y[i] & (PHASES - 1)
        if corners[i] >= 0:
            cubic_rgb(source, 3 * corners[i], 3 * width, table, across, down, out, 3 * i)
            continue
        for tap in range(16):
            c, r = wrap_pixel(
                (fixed_x[i] >> PHASE_BITS) + tap % 4, (fixed_y[i] >> PHASE_BITS) + tap // 4, width, height
            )
            for channel in range(3):
                patch[uint64(3 * tap + channel)] = source[uint64(r), uint64(c), channel]
        cubic_rgb(patch, 0, 12, table, across, down, out, 3 * i)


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
    return a if share == 0 or a == b else a * (float32(1) - share) + b * share
