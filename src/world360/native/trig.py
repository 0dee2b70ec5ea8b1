"""Branch-free float32 geometry for use inside kernels: loops that call it still vectorise."""

import math

import numpy as np
from numpy import float32

from world360.native.parallel import inline

_HALF_PI, _HALF, _TINY = np.array([math.pi / 2, 0.5, 1e-30], float32)
# The minimax polynomial of atan(t) / t in t², highest power first.
_ATAN = tuple(np.array([-0.01171912, 0.05264732, -0.11642646, 0.19354037, -0.33262283, 0.99997722], float32))


@inline
def _atan(t: float32) -> float32:  # for t from -1 to 1
    s = t * t
    return t * (((((_ATAN[0] * s + _ATAN[1]) * s + _ATAN[2]) * s + _ATAN[3]) * s + _ATAN[4]) * s + _ATAN[5])


@inline
def erp_position(x: float32, y: float32, z: float32, width: int, height: int) -> tuple[float32, float32]:
    """Where a direction of any length lands in a panorama, as in `Camera.pixels`: pixel centres are at +0.5."""
    # The tangents of the half angles lie within ±1 by themselves, which saves most of `atan2`'s comparisons.
    level = np.sqrt(x * x + z * z)
    half_longitude = _atan(x / (level + abs(z) + _TINY))
    half_longitude = math.copysign(_HALF_PI, x) - half_longitude if z < 0 else half_longitude
    half_depression = _atan(y / (np.sqrt(x * x + z * z + y * y) + level + _TINY))
    return (
        half_longitude * float32(width / math.pi) + float32(width) * _HALF,
        half_depression * float32(2 * height / math.pi) + float32(height) * _HALF,
    )


@inline
def wrap_pixel(column: int, row: int, width: int, height: int) -> tuple[int, int]:
    """The panorama's pixel that stands for one past its seam or a pole."""
    if row < 0 or row >= height:
        column += width // 2
        row = min(max(-1 - row if row < 0 else 2 * height - 1 - row, 0), height - 1)
    return column % width, row
