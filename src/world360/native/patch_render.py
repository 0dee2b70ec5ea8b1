"""Painting a coarse patchwork at full size, straight from the source's own pixels."""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from world360.native.arrays import Floats, Image, Ints, Mask
from world360.native.parallel import inline, kernel, run_parallel
from world360.native.patch_quilt import locate
from world360.native.sampling import SPAN, sample_cubic, to_level
from world360.native.simd import CUBIC_TABLE

TOE = 32.0  # colours are compared and scaled as `log(value + TOE)`
_SOURCE, _COLOUR, _GAIN, _CONTRAST, _GRAININESS, _SHARE, _FIELDS = 0, 3, 6, 9, 10, 11, 12  # a cell's fields
_SNAP = float32(1 / 36)  # per level: how fast a piece yields where it shows something other than its cells did


def padded(pixels: Image, known: Mask, reach: int) -> tuple[Image, Mask]:
    """The known pixels and their mask, reflected `reach` pixels outwards for filters and feathers to read."""
    image, gaps = pixels.copy(), ~known * np.uint8(reach + 1)
    height, width = known.shape
    arrays = (image.reshape(-1, 3), gaps.reshape(-1))
    run_parallel(_reflect, width, *arrays, 1, width, height, reach, 0)
    run_parallel(_reflect, height, *arrays, width, 1, width, reach, 0)
    run_parallel(_reflect, height, *arrays, width, 1, width, reach, reach)  # the corners
    return image, gaps <= reach


@kernel
def _reflect(
    start: int, stop: int, image: Image, gaps: Ints, pitch: int, step: int, count: int, reach: int, trusted: int
) -> None:
    """Pad lines that begin `pitch` pixels apart and have `count` pixels, `step` apart. Rows wrap.

    `gaps` holds each pixel's distance from the edge that it reflects, and the nearest edge wins. Pixels with a gap
    of at most `trusted` are reflected, and stay as they are.
    """
    line = np.empty(count, np.bool_)
    for first in range(start * pitch, stop * pitch, pitch):
        for i in range(count):
            line[i] = gaps[first + i * step] <= trusted
        for edge in range(count):
            for way in range(-1, 2 if line[edge] else -1, 2):
                source = edge
                for gap in range(1, reach + 1):
                    i = edge + way * gap
                    if step == 1:
                        i = i + count if i < 0 else i - count if i >= count else i
                    if i < 0 or i >= count or line[i]:
                        break
                    if gap < gaps[first + i * step]:
                        gaps[first + i * step] = gap
                        for c in range(3):
                            image[first + i * step, c] = image[first + source * step, c]
                    if 0 <= source - way < count and line[source - way]:
                        source -= way


class Plan(NamedTuple):
    """What each cell of a coarse panorama shows."""

    pieces: Floats  # [P, 3, 3]
    labels: Ints  # [h, w], its piece
    sources: Floats  # [h, w, 3], the mean colour that its piece finds in the source
    colours: Floats  # [h, w, 3], the mean colour that it should have
    contrast: Floats  # [h, w], the share of the piece's detail that it shows
    graininess: Floats  # [h, w], and of the grain


class Grain(NamedTuple):
    """Fine changes of tone. Each row of the panorama reads a circle from a tile, so neither pole has a pinch."""

    tiles: Floats  # [2, S, S], for above and below the horizon; S is a power of two
    radii: Floats  # [H], of each row's circle, in the tile's pixels
    bearing: float  # the longitude, in radians, along which the tiles lie


def paint(source: Image, known: Mask, plan: Plan, grain: Grain) -> Image:
    """Fill what is not `known`. Cells blend by a quadratic B-spline, which also feathers the seams."""
    gains = plan.contrast[..., None] * (plan.colours + TOE) / (plan.sources + TOE)
    fields = np.dstack([plan.sources, plan.colours, gains, plan.contrast, plan.graininess, np.ones_like(plan.contrast)])
    labels = np.pad(plan.labels, ((0, 0), (1, 1)), "wrap")
    fields = np.pad(fields.astype(float32, copy=False), ((0, 0), (1, 1), (0, 0)), "wrap")
    height, width = known.shape
    longitudes = (np.arange(width) + 0.5 - width / 2) * (2 * np.pi / width)
    compass = np.array([np.sin(longitudes), np.cos(longitudes)], float32)
    rows, columns = _spline(height, len(labels)), _spline(width, plan.labels.shape[1])
    out = source.copy()
    arguments = (plan.pieces, labels, fields, rows, columns, grain, compass, CUBIC_TABLE, out)
    run_parallel(_paint_rows, height, source, known, *arguments)
    return out


class _Spline(NamedTuple):
    cells: Ints  # [pixels], the cell that each pixel lies in
    weights: Floats  # [pixels, 3], on the cell before, that cell and the one after
    starts: Ints  # [cells + 1], each cell's first pixel


def _spline(pixels: int, count: int) -> _Spline:
    within, cells = np.modf((np.arange(pixels) + 0.5) * count / pixels)
    weights = np.stack([(1 - within) ** 2 / 2, 0.5 + within * (1 - within), within**2 / 2], axis=1) + 1e-5
    return _Spline(cells.astype(np.int64), weights.astype(float32), np.searchsorted(cells, np.arange(count + 1)))


@kernel
def _paint_rows(
    start: int,
    stop: int,
    source: Image,
    known: Mask,
    pieces: Floats,
    labels: Ints,
    fields: Floats,
    rows: _Spline,
    columns: _Spline,
    grain: Grain,
    compass: Floats,
    cubic: np.ndarray,
    out: Image,
) -> None:
    height, width = known.shape
    count = labels.shape[1]  # with one wrapped cell on each side
    sums, done = np.zeros((count, _FIELDS), float32), np.empty((3, count), np.bool_)
    mixed, grains = np.empty((width, 4), float32), np.empty(width, float32)
    xs, ys = np.empty(SPAN, float32), np.empty(SPAN, float32)
    scratch, colours = np.empty((4, SPAN), np.uint32), np.empty(3 * SPAN + 1, np.int32)
    for y in range(start, stop):
        if known[y].all():
            continue
        depression = ((y + 0.5) / height - 0.5) * np.pi
        level, down = float32(np.cos(depression)), float32(np.sin(depression))
        _sample_grain(grain.tiles[2 * y // height], compass, grain.radii[y], grain.bearing, grains)
        near = (max(rows.cells[y] - 1, 0), rows.cells[y], min(rows.cells[y] + 1, len(labels) - 1))
        mixed[:], done[:] = 0, False
        for first, tap in np.ndindex(count, 3):
            if done[tap, first]:
                continue
            label = labels[near[tap], first]
            last = _sum_run(label, first, near, rows.weights[y], labels, fields, done, sums)
            piece, end = pieces[label], columns.starts[min(last, count - 2)]
            for left in range(columns.starts[max(first - 2, 0)], end, SPAN):
                length, across, ahead = min(SPAN, end - left), compass[0, left:], compass[1, left:]
                if known[y, left : left + length].all():
                    continue
                for i in range(length):
                    xs[i], ys[i] = locate(piece, level * across[i], down, level * ahead[i], width, height)
                sample_cubic(source, xs[:length], ys, cubic, scratch, colours)
                _mix(left, length, colours, sums, columns, grains, mixed)
            sums[first:last] = 0
        for x in range(width):
            if not known[y, x]:
                dither = float32((x * 49471 + y * 37345) & 0xFFFF) * float32(0.9 / 0x10000) + float32(0.05)
                for c in range(3):
                    out[y, x, c] = min(max(mixed[x, c] / mixed[x, 3] + dither, float32(0)), float32(255))


@kernel
def _sum_run(
    label: int, first: int, near: tuple, weights: Floats, labels: Ints, fields: Floats, done: Mask, sums: Floats
) -> int:
    """Sum the fields of one piece down the three `near` rows, for as far as it runs. Returns where it ends."""
    for column in range(first, len(sums)):
        found = False
        for tap in range(3):
            if labels[near[tap], column] == label:
                found = done[tap, column] = True
                for c in range(_FIELDS):
                    sums[column, c] += weights[tap] * fields[near[tap], column, c]
        if not found:
            return column
    return len(sums)


@kernel
def _sample_grain(tile: Floats, compass: Floats, radius: float32, bearing: float, out: Floats) -> None:
    sin, cos, last = radius * float32(np.sin(bearing)), radius * float32(np.cos(bearing)), len(tile) - 1
    for i in range(len(out)):
        x, y = cos * compass[0, i] - sin * compass[1, i], sin * compass[0, i] + cos * compass[1, i]
        left, top = np.floor(x), np.floor(y)
        c0, c1, r0, r1 = int(left) & last, int(left + 1) & last, int(top) & last, int(top + 1) & last
        above = tile[r0, c0] + (x - left) * (tile[r0, c1] - tile[r0, c0])
        below = tile[r1, c0] + (x - left) * (tile[r1, c1] - tile[r1, c0])
        out[i] = above + (y - top) * (below - above)


@kernel
def _mix(left: int, length: int, colours: Ints, sums: Floats, columns: _Spline, grains: Floats, mixed: Floats) -> None:
    """Add one piece's span of pixels to a row, weighted by its share of the nearest cells."""
    for i in range(length):
        x = uint64(left + i)
        at = (uint64(columns.cells[x]), columns.weights[x, 0], columns.weights[x, 1], columns.weights[x, 2])
        share = _field(sums, at, _SHARE)
        per_share = float32(1) / share
        red = float32(to_level(colours[uint64(3 * i)])) - _field(sums, at, _SOURCE) * per_share
        green = float32(to_level(colours[uint64(3 * i + 1)])) - _field(sums, at, _SOURCE + 1) * per_share
        blue = float32(to_level(colours[uint64(3 * i + 2)])) - _field(sums, at, _SOURCE + 2) * per_share
        stray = (abs(red) + abs(green) + abs(blue)) * _field(sums, at, _CONTRAST) * per_share * _SNAP
        weight = share / (float32(1) + stray * stray)
        grained = weight * (float32(1) + grains[x] * _field(sums, at, _GRAININESS) * per_share)
        mixed[x, 0] += grained * (_field(sums, at, _COLOUR) + red * _field(sums, at, _GAIN))
        mixed[x, 1] += grained * (_field(sums, at, _COLOUR + 1) + green * _field(sums, at, _GAIN + 1))
        mixed[x, 2] += grained * (_field(sums, at, _COLOUR + 2) + blue * _field(sums, at, _GAIN + 2))
        mixed[x, 3] += weight * share


@inline
def _field(sums: Floats, at: tuple, field: int) -> float32:
    cell, before, here, after = at
    return before * sums[cell, field] + here * sums[cell + uint64(1), field] + after * sums[cell + uint64(2), field]
