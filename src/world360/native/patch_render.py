"""Painting a coarse patchwork at full size, straight from the source's own pixels."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from world360.native.arrays import Floats, Image, Ints, Mask
from world360.native.parallel import inline, kernel, run_parallel
from world360.native.patch_quilt import locate
from world360.native.sampling import SPAN, sample_cubic
from world360.native.simd import CUBIC_TABLE

TOE = 32.0  # colours are compared and scaled as `log(value + TOE)`
_SOURCE, _COLOUR, _GAIN, _CONTRAST, _GRAININESS, _SHARE, _FIELDS = 0, 3, 6, 9, 10, 11, 12  # a cell's fields
_SNAP = float32(1 / 36)  # per level: how fast a piece yields where it shows something other than its cells did


def padded(pixels: Image, known: Mask, reach: int) -> Image:
    """The panorama with its known pixels reflected `reach` pixels outwards, for filters and feathers to read."""
    image, done = pixels.copy(), known.copy()
    height, width = known.shape
    run_parallel(_reflect, height, image.reshape(-1, 3), done.reshape(-1), width, 1, width, reach)
    run_parallel(_reflect, width, image.reshape(-1, 3), done.reshape(-1), 1, width, height, reach)
    return image


@kernel
def _reflect(start: int, stop: int, image: Image, known: Mask, pitch: int, step: int, count: int, reach: int) -> None:
    """Pad lines that begin `pitch` pixels apart and have `count` pixels, `step` apart. Rows wrap."""
    line, gaps = np.empty(count, np.bool_), np.empty(count, np.int32)
    for first in range(start * pitch, stop * pitch, pitch):
        for i in range(count):
            line[i], gaps[i] = known[first + i * step], reach + 1
        for edge in range(count):
            for way in range(-1, 2 if line[edge] else -1, 2):
                source = edge
                for gap in range(1, reach + 1):
                    i = edge + way * gap
                    if step == 1:
                        i = i + count if i < 0 else i - count if i >= count else i
                    if i < 0 or i >= count or line[i] or gaps[i] <= gap:
                        break
                    gaps[i], known[first + i * step] = gap, True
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
    """Fill what is not `known`."""
    gains = plan.contrast[..., None] * (plan.colours + TOE) / (plan.sources + TOE)
    table = np.dstack([plan.sources, plan.colours, gains, plan.contrast, plan.graininess, np.ones_like(plan.contrast)])
    width = known.shape[1]
    longitudes = (np.arange(width) + 0.5 - width / 2) * (2 * np.pi / width)
    compass = np.array([np.sin(longitudes), np.cos(longitudes)], float32)
    out = source.copy()
    arguments = (
        plan.pieces,
        plan.labels,
        table.astype(float32),
        grain,
        compass,
        CUBIC_TABLE,
        out,
    )
    run_parallel(_paint_rows, len(out), source, known, *arguments)
    return out


@inline
def _spline(position: float32, tap: int) -> float32:
    """The quadratic B-spline's weight on the cell before, at or after a position that is 0 to 1 within its own."""
    if tap == 1:
        return float32(0.5) + position * (float32(1) - position)
    share = position if tap == 2 else float32(1) - position
    return float32(0.5) * share * share + float32(1e-6)


@kernel
def _paint_rows(
    start: int,
    stop: int,
    source: Image,
    known: Mask,
    pieces: Floats,
    labels: Ints,
    table: Floats,
    grain: Grain,
    compass: Floats,
    cubic: np.ndarray,
    out: Image,
) -> None:
    height, width = known.shape
    rows, columns = labels.shape
    # Each pixel has one entry for every piece among its nine nearest cells, with the sum of those cells' fields.
    owners, names, sums = np.empty(SPAN + 1, np.int32), np.empty(SPAN, np.int32), np.empty((SPAN, _FIELDS), float32)
    xs, ys, grains = np.empty(SPAN, float32), np.empty(SPAN, float32), np.empty(width, float32)
    scratch, colours = np.empty((4, SPAN), np.int32), np.empty(3 * SPAN + 1, np.uint8)
    for y in range(start, stop):
        depression = ((y + 0.5) / height - 0.5) * np.pi
        level, down = float32(np.cos(depression)), float32(np.sin(depression))
        _sample_grain(grain.tiles[2 * y // height], compass, grain.radii[y], grain.bearing, grains)
        v = float32((y + 0.5) * rows / height)
        x = 0
        while x < width:
            count = 0
            while x < width and count <= SPAN - 9:
                u, first = float32((x + 0.5) * columns / width), count
                for tap in range(0 if known[y, x] else 9):
                    row, column = min(max(int(v) + tap // 3 - 1, 0), rows - 1), int(u) + tap % 3 - 1
                    column = column + columns if column < 0 else column - columns if column >= columns else column
                    entry = first
                    while entry < count and names[entry] != labels[row, column]:
                        entry += 1
                    if entry == count:
                        owners[entry], names[entry] = x, labels[row, column]
                        xs[entry], ys[entry] = locate(
                            pieces[names[entry]], level * compass[0, x], down, level * compass[1, x], width, height
                        )
                        for c in range(_FIELDS):
                            sums[entry, c] = 0
                        count += 1
                    weight = _spline(v - int(v), tap // 3) * _spline(u - int(u), tap % 3)
                    for c in range(_FIELDS):
                        sums[entry, c] += weight * table[row, column, c]
                x += 1
            sample_cubic(source, xs[:count], ys, cubic, scratch, colours)
            owners[count] = -1
            _mix_entries(owners, sums[:count], colours, grains, y, out[y])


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
def _mix_entries(owners: Ints, sums: Floats, colours: Image, grains: Floats, y: int, out: Image) -> None:
    mixed, total = np.zeros(3, float32), float32(0)
    for entry in range(len(sums)):
        x, per_share = owners[entry], float32(1) / sums[entry, _SHARE]
        stray = float32(0)
        for c in range(3):
            stray += abs(float32(colours[3 * entry + c]) - sums[entry, _SOURCE + c] * per_share)
        stray *= sums[entry, _CONTRAST] * per_share * _SNAP
        weight = sums[entry, _SHARE] / (float32(1) + stray * stray)
        grain = float32(1) + grains[x] * sums[entry, _GRAININESS] * per_share
        for c in range(3):
            detail = float32(colours[3 * entry + c]) - sums[entry, _SOURCE + c] * per_share
            mixed[c] += weight * grain * (sums[entry, _COLOUR + c] + detail * sums[entry, _GAIN + c])
        total += weight * sums[entry, _SHARE]
        if owners[entry + 1] != x:
            dither = float32((x * 49471 + y * 37345) & 0xFFFF) * float32(0.9 / 0x10000) + float32(0.05)
            for c in range(3):
                out[x, c], mixed[c] = min(max(mixed[c] / total + dither, float32(0)), float32(255)), 0
            total = float32(0)
