"""Separable resizing that low-passes when it shrinks, and can wrap, pad and crop in the same pass."""

from functools import lru_cache

import numpy as np
from numpy import float32, uint64

from world360.native.arrays import Floats, Ints, Size
from world360.native.parallel import kernel, run_parallel


def resize(image: np.ndarray, size: Size, wrap: bool = False, border: int = 0) -> np.ndarray:  # [H, W, C]
    """`border` adds that many copies of the edge pixels on every side."""
    height, width, channels = image.shape
    sharp = image.dtype == np.uint8 and channels == 3
    rows, columns = _taps(height, size[1], sharp, False, border), _taps(width, size[0], sharp, wrap, border)
    source = np.ascontiguousarray(image).reshape(height, -1)
    source.flags.writeable = False
    out = np.empty((len(rows[0]), len(columns[0]), channels), image.dtype)
    limits = (
        (float32(0.5), float32(0), float32(255)) if image.dtype == np.uint8 else tuple(float32([0, -np.inf, np.inf]))
    )
    run_parallel(_resize_rows, len(out), source, channels, *rows, *columns, limits, out.reshape(len(out), -1))
    return out


@lru_cache(maxsize=64)
def _taps(old: int, new: int, sharp: bool, wrap: bool, border: int) -> tuple[Ints, Floats]:  # both [new, taps]
    stretch = max(old / new, 1)
    reach = (2 if sharp else 1) * stretch
    centres = (np.arange(-border, new + border).clip(0, new - 1)[:, None] + 0.5) * (old / new) - 0.5
    indices = np.floor(centres - reach).astype(np.int64) + 1 + np.arange(int(np.ceil(2 * reach)))
    d = np.abs(indices - centres) / stretch
    if sharp:
        weights = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, np.where(d < 2, ((2.5 - 0.5 * d) * d - 4) * d + 2, 0))
    else:
        weights = np.maximum(1 - d, 0)
    indices = indices % old if wrap else indices.clip(0, old - 1)
    return indices.astype(np.uint32), (weights / weights.sum(axis=1, keepdims=True)).astype(float32)


@kernel
def _resize_rows(
    start: int,
    stop: int,
    source: np.ndarray,
    channels: int,
    rows: Ints,
    row_weights: Floats,
    columns: Ints,
    column_weights: Floats,
    limits: tuple,
    out: np.ndarray,
) -> None:
    rounding, least, most = limits
    line = np.empty(source.shape[1], float32)
    for row in range(start, stop):
        line[:] = 0
        for tap in range(rows.shape[1]):
            weight, pixels = row_weights[row, tap], source[rows[row, tap]]
            if weight != 0:
                for i in range(len(line)):
                    line[i] += weight * float32(pixels[i])
        for column in range(len(columns)):
            for k in range(channels):
                total = rounding
                for tap in range(columns.shape[1]):
                    if column_weights[column, tap] != 0:
                        total += column_weights[column, tap] * line[uint64(columns[column, tap] * channels + k)]
                out[row, uint64(column * channels + k)] = min(max(total, least), most)
