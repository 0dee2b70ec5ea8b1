"""Laying one picture over another without a visible edge."""

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Mask
from world360.native.parallel import inline, kernel, run_parallel

_UNLIKE = 25.0  # levels; pixels that differ by more probably show different things, and say little about the light


def spread(
    values: Floats | Image, weights: Floats | Mask, wrap: bool = False
) -> Floats:  # [H, W, C], [H, W] -> [H, W, C]
    """Keep `values` where the weight is 1, and carry them smoothly into where it is 0.

    With `wrap` the picture is a panorama: its sides join, and each pole tends to one value.
    """
    shares = weights.astype(np.float32)[..., None]
    return _push_pull(np.concatenate([values * shares, shares], axis=2, dtype=np.float32), wrap)


def _push_pull(level: Floats, wrap: bool) -> Floats:  # [H, W, C + 1], premultiplied by the last channel
    height, width = level.shape[:2]
    values, weights = level[..., :-1], level[..., -1:]
    if height == width == 1:
        return values / np.maximum(weights, 1e-20)
    halved = cv2.resize(level, (-(-width // 2), -(-height // 2)), interpolation=cv2.INTER_AREA)
    halved *= 2 / np.maximum(2 * halved[..., -1:], 1)  # a half-known cell counts as known
    coarse = _push_pull(halved, wrap)
    if wrap:
        coarse[[0, -1]] = coarse[[0, -1]].mean(axis=1, keepdims=True)
    filled = np.empty_like(values)
    _enlarge_into_holes(level, coarse, wrap, filled)
    return filled


@kernel
def _enlarge_into_holes(level: Floats, coarse: Floats, wrap: bool, filled: Floats) -> None:
    height, width, channels = filled.shape
    rows, columns = coarse.shape[:2]
    for y in range(height):
        y0, y1, fy = _between((y + 0.5) * rows / height - 0.5, rows, False)
        for x in range(width):
            x0, x1, fx = _between((x + 0.5) * columns / width - 0.5, columns, wrap)
            hole = 1 - level[y, x, channels]
            for c in range(channels):
                above = coarse[y0, x0, c] + fx * (coarse[y0, x1, c] - coarse[y0, x0, c])
                below = coarse[y1, x0, c] + fx * (coarse[y1, x1, c] - coarse[y1, x0, c])
                filled[y, x, c] = level[y, x, c] + hole * (above + fy * (below - above))


@inline
def _between(position: float, count: int, wrap: bool) -> tuple[int, int, np.float32]:
    """The two samples on either side of `position`, and the share of the second."""
    first = int(position + 1) - 1
    share = np.float32(position - first)
    if wrap:
        return (first if first >= 0 else count - 1), (first + 1 if first + 1 < count else 0), share
    return max(first, 0), min(first + 1, count - 1), share


def lay_over(
    base: Image, top: Image, lead: Floats, *, feather: float, reach: float, band: tuple[float, float], wrap: bool
) -> None:
    """Lay `top` over `base`, in place, where `lead` [H, W] is positive.

    Detail changes over between leads of 0 and `feather`. Beyond that, `top` is untouched. The smooth difference
    between the two, measured where the lead is within `band`, is added to `base` and fades out at `-reach`.
    """
    height, width = lead.shape
    cell = max(2, round(min(height, width) / (128 if wrap else 32)))
    sums = np.zeros((-(-height // cell), -(-width // cell), 4), np.float32)
    _sum_differences(base, top, lead, float(band[0]), float(band[1]), sums)
    offsets = _push_pull(sums / np.maximum(sums[..., 3:], cell * cell / 16), wrap)
    run_parallel(_blend_rows, height, base, top, lead, offsets, np.float32(feather), np.float32(reach), wrap)


@kernel
def _sum_differences(base: Image, top: Image, lead: Floats, low: float, high: float, sums: Floats) -> None:
    height, width = lead.shape
    rows, columns = sums.shape[:2]
    for y in range(0, height, 2):
        row = sums[y * rows // height]
        for x in range(0, width, 2):
            if low < lead[y, x] < high:
                column = int(x * (columns / width))
                weight = 1 / (1 + ((np.float32(top[y, x, 1]) - np.float32(base[y, x, 1])) / _UNLIKE) ** 4)
                for c in range(3):
                    row[column, c] += weight * (np.float32(top[y, x, c]) - np.float32(base[y, x, c]))
                row[column, 3] += weight


@inline
def _ease(t: np.float32) -> np.float32:
    t = min(max(t, np.float32(0)), np.float32(1))
    return t * t * (np.float32(3) - np.float32(2) * t)


@kernel
def _blend_rows(
    start: int,
    stop: int,
    base: Image,
    top: Image,
    lead: Floats,
    offsets: Floats,
    feather: np.float32,
    reach: np.float32,
    wrap: bool,
) -> None:
    height, width = lead.shape
    rows, columns = offsets.shape[:2]
    offset = np.empty((columns, 3), np.float32)
    for y in range(start, stop):
        y0, y1, fy = _between((y + 0.5) * rows / height - 0.5, rows, False)
        for x in range(columns):
            for c in range(3):
                offset[x, c] = offsets[y0, x, c] + fy * (offsets[y1, x, c] - offsets[y0, x, c])
        for x in range(width):
            here = lead[y, x]
            if here >= feather:
                for c in range(3):
                    base[y, x, c] = top[y, x, c]
            elif here > -reach:
                detail = _ease(here / feather)
                tint = _ease(np.float32(1) + here / reach) - detail
                x0, x1, fx = _between((x + 0.5) * (columns / width) - 0.5, columns, wrap)
                for c in range(3):
                    value = np.float32(base[y, x, c])
                    value += detail * (np.float32(top[y, x, c]) - value)
                    value += tint * (offset[x0, c] + fx * (offset[x1, c] - offset[x0, c]))
                    base[y, x, c] = min(max(value + np.float32(0.5), np.float32(0)), np.float32(255))
