"""Separable resizing that low-passes when it shrinks, and can wrap and pad in the same pass."""

from functools import lru_cache

import numpy as np
from numpy import float32

from world360.native.arrays import Floats, Ints, Size
from world360.native.parallel import kernel, run_parallel
from world360.native.region import Region
from world360.native.simd import LANES, weighted_sum

_GROUP = 4  # rows added in one pass
_MOST_GRAIN = 8  # bounds the work at the edges of a lens of nearly 180°


def is_colour(image: np.ndarray) -> bool:  # [H, W, C]
    """Whether the image gets the sharp filters. Their overshoot would spoil masks, weights and depth."""
    return image.dtype == np.uint8 and image.shape[2] == 3


def read_only(image: np.ndarray) -> np.ndarray:
    """A contiguous, read-only view, so that one compiled signature serves every caller."""
    view = np.ascontiguousarray(image).view()
    view.flags.writeable = False
    return view


def resize(
    image: np.ndarray,
    size: Size,
    wrap: bool = False,
    border: int = 0,
    grain: tuple[float, float] = (0, 0),
    region: Region | None = None,
) -> np.ndarray:  # [H, W, C]
    """`wrap` joins the left and right edges. `border` adds that many copies of the edge pixels on every side.

    With `grain` (a, b), detail finer than a + b·d² pixels is removed too, at d pixels from the middle of each axis.
    With a `region`, the rest of the result is left unset.
    """
    height, width, channels = image.shape
    if size == (width, height) and not any(grain):
        return np.pad(image, ((border, border), (border, border), (0, 0)), "edge")
    rows = _taps(height, size[1], is_colour(image), False, border, grain)
    columns = _taps(width, size[0], is_colour(image), wrap, border, grain)
    out = np.empty((len(rows[0]), len(columns[0]), channels), image.dtype)
    limits = tuple(np.array([0.5, 0, 255] if image.dtype == np.uint8 else [0, -np.inf, np.inf], float32))
    source = read_only(image).reshape(height, -1)
    for (down, across), _ in (region or Region(0, 0, *out.shape[:2])).pieces(out.shape[1]):
        used = np.zeros(width + 2, bool)
        used[columns[0][across] + 1] = True
        runs = np.flatnonzero(used[1:] != used[:-1]).reshape(-1, 2) * channels  # of the source's columns
        taps = rows[0][down], rows[1][down], columns[0][across], columns[1][across]
        part = out[down].reshape(len(taps[0]), -1)
        run_parallel(_resize_rows, len(part), source, channels, runs, taps, limits, part, across.start * channels)
    return out


@lru_cache(maxsize=64)
def _taps(
    old: int, new: int, sharp: bool, wrap: bool, border: int, grain: tuple[float, float]
) -> tuple[Ints, Floats]:  # both [new, taps]
    """Lanczos-3 if `sharp`, otherwise a tent."""
    lobes, least = 3 if sharp else 1, max(old / new, 1)
    centres = (np.arange(-border, new + border).clip(0, new - 1)[:, None] + 0.5) * (old / new) - 0.5
    stretch = (grain[0] + grain[1] * (centres - (old - 1) / 2) ** 2).clip(least, _MOST_GRAIN * least)
    count = -(-int(np.ceil(2 * lobes * stretch.max())) // _GROUP) * _GROUP
    indices = np.floor(centres - lobes * stretch).astype(np.int64) + 1 + np.arange(count)
    distance = np.abs(indices - centres) / stretch
    weights = np.where(distance < lobes, np.sinc(distance) * np.sinc(distance / lobes) if sharp else 1 - distance, 0)
    # Zero times an infinite depth is NaN, so a spare tap shares the weight of the pixel that counts most.
    nearest = weights.argmax(axis=1, keepdims=True)
    sharing = (weights == 0) | (np.arange(count) == nearest)
    indices = np.where(sharing, np.take_along_axis(indices, nearest, 1), indices)
    weights = np.where(sharing, weights.max(axis=1, keepdims=True) / sharing.sum(axis=1, keepdims=True), weights)
    indices = indices % old if wrap else indices.clip(0, old - 1)
    return indices.astype(np.int32), (weights / weights.sum(axis=1, keepdims=True)).astype(float32)


@kernel
def _resize_rows(
    start: int,
    stop: int,
    source: np.ndarray,
    channels: int,
    runs: Ints,
    taps: tuple,
    limits: tuple,
    out: np.ndarray,
    left: int,
) -> None:
    (rows, row_weights, columns, weights), (rounding, least, most) = taps, limits
    length, count = len(columns) * channels, columns.shape[1]
    line, resized = np.zeros(source.shape[1] + LANES, float32), np.empty(length + LANES, float32)
    for row in range(start, stop):
        for run in range(len(runs)):
            first = runs[run, 0]
            sums = line[first : runs[run, 1]]
            for i in range(len(sums)):
                sums[i] = 0
            for tap in range(0, rows.shape[1], _GROUP):
                a, b = source[rows[row, tap], first:], source[rows[row, tap + 1], first:]
                c, d = source[rows[row, tap + 2], first:], source[rows[row, tap + 3], first:]
                by_a, by_b = row_weights[row, tap], row_weights[row, tap + 1]
                by_c, by_d = row_weights[row, tap + 2], row_weights[row, tap + 3]
                for i in range(len(sums)):
                    sums[i] += by_a * float32(a[i]) + by_b * float32(b[i]) + by_c * float32(c[i]) + by_d * float32(d[i])
        for column in range(len(columns)):
            for k in range(0, channels, LANES):
                weighted_sum(line, k, channels, columns, weights, column * count, count, resized, column * channels + k)
        result = out[row, left:]
        for i in range(length):
            value = resized[i] + rounding
            result[i] = least if value < least else most if value > most else value
