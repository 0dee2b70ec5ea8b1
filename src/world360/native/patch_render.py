"""Painting a coarse patchwork at full size, straight from the source's own pixels."""

import numpy as np
from numpy import float32

from world360.native.arrays import Floats, Image, Ints, Mask
from world360.native.parallel import inline, kernel, run_parallel
from world360.native.patch_quilt import locate
from world360.native.sampling import SPAN, sample_cubic
from world360.native.simd import CUBIC_TABLE

TOE = 32.0  # colours are compared and scaled as `log(value + TOE)`
_SNAP = float32(1 / 12)  # per level: how fast a piece yields where it shows something other than its cells did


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


def paint(source: Image, known: Mask, pieces: Floats, labels: Ints, tones: Floats) -> Image:
    """Fill what is not `known` from the `pieces` [P, 3, 3] that the cells' `labels` [h, w] name.

    `tones` [h, w, 6] holds each cell's gain and the colour that its piece shows there before that gain.
    """
    out = source.copy()
    height, width = known.shape
    longitudes = (np.arange(width) + 0.5 - width / 2) * (2 * np.pi / width)
    compass = np.array([np.sin(longitudes), np.cos(longitudes)], float32)
    run_parallel(_paint_rows, height, source, known, pieces, labels, tones, compass, CUBIC_TABLE, out)
    return out


@inline
def _spline(position: float32, tap: int) -> float32:
    """The quadratic B-spline's weight on the cell before, at or after a position that is 0 to 1 within its own."""
    if tap == 1:
        return float32(0.5) + position * (float32(1) - position)
    share = position if tap == 2 else float32(1) - position
    return float32(0.5) * share * share


@kernel
def _paint_rows(
    start: int,
    stop: int,
    source: Image,
    known: Mask,
    pieces: Floats,
    labels: Ints,
    tones: Floats,
    compass: Floats,
    table: np.ndarray,
    out: Image,
) -> None:
    height, width = known.shape
    rows, columns = labels.shape
    # Each pixel has one entry for every piece among its nine nearest cells.
    owners, names, sums = np.empty(SPAN + 1, np.int32), np.empty(SPAN, np.int32), np.empty((SPAN, 7), float32)
    xs, ys = np.empty(SPAN, float32), np.empty(SPAN, float32)
    scratch, colours = np.empty((4, SPAN), np.int32), np.empty(3 * SPAN + 1, np.uint8)
    for y in range(start, stop):
        depression = ((y + 0.5) / height - 0.5) * np.pi
        level, down = float32(np.cos(depression)), float32(np.sin(depression))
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
                        for c in range(7):
                            sums[entry, c] = 0
                        count += 1
                    weight = _spline(v - int(v), tap // 3) * _spline(u - int(u), tap % 3) + float32(1e-6)
                    sums[entry, 6] += weight
                    for c in range(6):
                        sums[entry, c] += weight * tones[row, column, c]
                x += 1
            sample_cubic(source, xs[:count], ys, table, scratch, colours)
            owners[count] = -1
            _mix_entries(owners, sums[:count], colours, out[y])


@kernel
def _mix_entries(owners: Ints, sums: Floats, colours: Image, out: Image) -> None:
    red = green = blue = total = float32(0)
    for entry in range(len(sums)):
        share = sums[entry, 6]
        r, g, b = float32(colours[3 * entry]), float32(colours[3 * entry + 1]), float32(colours[3 * entry + 2])
        stray = abs(r - sums[entry, 3] / share) + abs(g - sums[entry, 4] / share) + abs(b - sums[entry, 5] / share)
        weight = share / (float32(1) + (stray * _SNAP * float32(1 / 3)) ** 2)
        red += weight * sums[entry, 0] * (r + float32(TOE))
        green += weight * sums[entry, 1] * (g + float32(TOE))
        blue += weight * sums[entry, 2] * (b + float32(TOE))
        total += weight * share
        if owners[entry + 1] != owners[entry]:
            for c, value in enumerate((red, green, blue)):
                out[owners[entry], c] = min(max(value / total - float32(TOE - 0.5), float32(0)), float32(255))
            red = green = blue = total = float32(0)
