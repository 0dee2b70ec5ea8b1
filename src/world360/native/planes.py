"""Cropping and resizing a video frame's planes, one at a time, with a Catmull-Rom filter.

A lone channel leaves most vector lanes of `resize` idle. Here only whole rows are blended, and columns are resampled
as the rows of the transpose, which is three times as fast.
"""

from functools import lru_cache
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from world360.native.arrays import Floats, Ints, Size
from world360.native.parallel import kernel
from world360.native.resize import read_only

Sample = TypeVar("Sample", np.uint8, np.uint16)
Box = tuple[float, float, float, float]  # left, top, right, bottom, in pixels


def resize_plane(plane: NDArray[Sample], size: Size, box: Box) -> NDArray[Sample]:
    """Resample a box of an `[H, W]` plane to `size`, reading nothing outside it. May return a view."""
    left, top, right, bottom = box
    plane = _resample(plane, top, bottom, size[1])
    if right - left == size[0] and left % 1 == 0:
        return plane[:, int(left) : int(right)]
    return cv2.transpose(_resample(cv2.transpose(plane), left, right, size[0]))


def _resample(plane: NDArray[Sample], top: float, bottom: float, count: int) -> NDArray[Sample]:
    if bottom - top == count and top % 1 == 0:
        return plane[int(top) : int(bottom)]
    target = np.empty((count, plane.shape[1]), plane.dtype)
    _blend_rows(read_only(plane), *_taps(top, bottom, count), np.float32(np.iinfo(plane.dtype).max), target)
    return target


@lru_cache(64)
def _taps(top: float, bottom: float, count: int) -> tuple[Ints, Floats]:
    """Source rows and their weights, both [count, taps], where taps is a multiple of four."""
    step = (bottom - top) / count
    spread = max(step, 1.0)
    centres = top + (np.arange(count)[:, None] + 0.5) * step - 0.5
    rows = np.floor(centres - 2 * spread).astype(np.int64) + 1 + np.arange(4 * int(np.ceil(spread)))
    x = np.abs(rows - centres) / spread
    weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
    weights /= weights.sum(axis=1, keepdims=True)
    return rows.clip(int(top), int(np.ceil(bottom)) - 1), weights.astype(np.float32)


@kernel
def _blend_rows(source: NDArray[Any], rows: Ints, weights: Floats, peak: np.float32, target: NDArray[Any]) -> None:
    width = source.shape[1]
    sums = np.empty(width, np.float32)
    for y in range(rows.shape[0]):
        for x in range(width):
            sums[x] = 0.5
        for tap in range(0, rows.shape[1], 4):
            a, b = source[rows[y, tap]], source[rows[y, tap + 1]]
            c, d = source[rows[y, tap + 2]], source[rows[y, tap + 3]]
            wa, wb, wc, wd = weights[y, tap], weights[y, tap + 1], weights[y, tap + 2], weights[y, tap + 3]
            for x in range(width):
                sums[x] += wa * np.float32(a[x]) + wb * np.float32(b[x]) + wc * np.float32(c[x]) + wd * np.float32(d[x])
        line = target[y]
        for x in range(width):
            value = sums[x]
            value = value if value > 0 else np.float32(0)
            line[x] = np.int32(value if value < peak else peak)
