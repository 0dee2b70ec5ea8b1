"""Blending footprints front to back, a tile at a time, and the gradients of that blend.

Each splat visits only the pixels of its own box, in strips eight wide. A strip may overhang its tile, into padding.
"""

import numpy as np

from world360.native.arrays import Floats, Ints
from world360.native.parallel import inline, kernel
from world360.native.raster import lanes
from world360.native.raster.lanes import LANES, Lanes, if_less, load, store, total
from world360.native.raster.projection import (
    BLUE,
    BOTTOM,
    CONIC_XX,
    CONIC_XY,
    CONIC_YY,
    DEPTH,
    GREEN,
    LEFT,
    LOG2_OPACITY,
    M_1,
    M_X,
    M_XX,
    M_XY,
    M_Y,
    M_YY,
    MIN_ALPHA,
    MOMENTS,
    RED,
    RIGHT,
    TOP,
    X,
    Y,
)

MIN_TRANSMITTANCE = 1e-4  # a pixel this opaque takes no more splats
TILE_WIDTH, TILE_HEIGHT = 64, 32
_PLANE = TILE_WIDTH + LANES  # floats in one row of one plane of a tile


@inline
def _box(footprints: Floats, i: int) -> tuple[int, int, int, int]:
    return int(footprints[i, LEFT]), int(footprints[i, RIGHT]), int(footprints[i, TOP]), int(footprints[i, BOTTOM])


@kernel
def find_tiles(start: int, stop: int, footprints: Floats, spans: Ints, keys: Ints) -> None:
    """Each footprint's first column of tiles, its number of columns, and the same for rows; and its sorting key."""
    for i in range(start, stop):
        keys[i] = np.int64(np.float32(footprints[i, DEPTH]).view(np.int32)) << 32 | i  # positive floats sort as ints
        left, right, top, bottom = _box(footprints, i)
        spans[i, 0], spans[i, 2] = left // TILE_WIDTH, top // TILE_HEIGHT
        spans[i, 1] = (right - 1) // TILE_WIDTH + 1 - left // TILE_WIDTH if left < right else 0
        spans[i, 3] = (bottom - 1) // TILE_HEIGHT + 1 - top // TILE_HEIGHT if top < bottom else 0


@kernel
def count_entries(spans: Ints, columns: int, tile_starts: Ints, splat_starts: Ints) -> None:
    """An entry is one splat in one tile. Find where each tile's entries start, and each splat's."""
    for i in range(len(spans)):
        splat_starts[i + 1] = splat_starts[i] + spans[i, 1] * spans[i, 3]
        for row in range(spans[i, 2], spans[i, 2] + spans[i, 3]):
            for column in range(spans[i, 0], spans[i, 0] + spans[i, 1]):
                tile_starts[row * columns + column + 1] += 1
    for tile in range(1, len(tile_starts)):
        tile_starts[tile] += tile_starts[tile - 1]


@kernel
def list_entries(order: Ints, spans: Ints, columns: int, cursors: Ints, splat_starts: Ints, entries: Ints) -> None:
    """Fill each tile's entries, in `order`, with the splat and the entry's place among that splat's."""
    for key in order:
        i = key & 0xFFFFFFFF
        slot = splat_starts[i]
        for row in range(spans[i, 2], spans[i, 2] + spans[i, 3]):
            for column in range(spans[i, 0], spans[i, 0] + spans[i, 1]):
                entry = cursors[row * columns + column]
                entries[entry, 0], entries[entry, 1] = i, slot
                cursors[row * columns + column] = entry + 1
                slot += 1


@inline
def _tile_bounds(tile: int, image: Floats) -> tuple[int, int, int, int]:
    """Its left, top, width and height."""
    columns = (image.shape[2] + TILE_WIDTH - 1) // TILE_WIDTH
    left, top = tile % columns * TILE_WIDTH, tile // columns * TILE_HEIGHT
    return left, top, min(TILE_WIDTH, image.shape[2] - left), min(TILE_HEIGHT, image.shape[1] - top)


@inline
def _exponent(footprints: Floats, i: int, dx: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """log₂(alpha) / 8 down a strip, as a quadratic in dy."""
    scale = np.float32(-0.5 / np.log(2) / 8)
    constant = footprints[i, LOG2_OPACITY] * np.float32(1 / 8) + scale * footprints[i, CONIC_XX] * dx * dx
    return constant, (scale + scale) * footprints[i, CONIC_XY] * dx, lanes.every(scale * footprints[i, CONIC_YY])


@inline
def _alpha(exponent: tuple[Lanes, Lanes, Lanes], dy: Lanes, transmittance: Lanes) -> Lanes:
    eighth = exponent[0] + dy * (exponent[1] + dy * exponent[2])
    root = lanes.exp2_fraction(eighth)
    root *= root
    root *= root
    alpha = if_less(eighth, np.log2(MIN_ALPHA) / 8, 0.0, root * root)
    return if_less(transmittance, MIN_TRANSMITTANCE, 0.0, alpha)


@kernel
def blend(
    start: int, stop: int, footprints: Floats, tile_starts: Ints, entries: Ints, background: Floats, image: Floats
) -> None:
    state = np.empty((TILE_HEIGHT, 4, _PLANE), np.float32)  # red, green, blue, transmittance
    for tile in range(start, stop):
        left, top, width, height = _tile_bounds(tile, image)
        for y in range(height):
            for plane in range(4):
                for x in range(0, _PLANE, LANES):
                    store(state, (4 * y + plane) * _PLANE + x, lanes.every(plane == 3))
        for entry in range(tile_starts[tile], tile_starts[tile + 1]):
            i = np.uint32(entries[entry, 0])
            x0, x1, y0, y1 = _box(footprints, i)
            x0, x1, y0, y1 = max(x0 - left, 0), min(x1 - left, width), max(y0 - top, 0), min(y1 - top, height)
            red, green, blue = footprints[i, RED], footprints[i, GREEN], footprints[i, BLUE]
            while x0 < x1:
                exponent = _exponent(footprints, i, lanes.ramp() + (left + x0 + 0.5 - footprints[i, X]))
                dy = lanes.every(top + y0 + 0.5 - footprints[i, Y])
                for y in range(y0, y1):
                    at = 4 * _PLANE * y + x0
                    transmittance = load(state, at + 3 * _PLANE)
                    weight = _alpha(exponent, dy, transmittance) * transmittance
                    store(state, at, load(state, at) + weight * red)
                    store(state, at + _PLANE, load(state, at + _PLANE) + weight * green)
                    store(state, at + 2 * _PLANE, load(state, at + 2 * _PLANE) + weight * blue)
                    store(state, at + 3 * _PLANE, transmittance - weight)
                    dy += 1.0
                x0 += LANES
        for channel in range(3):
            for y in range(height):
                row, behind = image[channel, top + y, left:], background[channel]
                for x in range(width):
                    row[x] = state[y, channel, x] + behind * state[y, 3, x]


@kernel
def blend_backward(
    start: int,
    stop: int,
    footprints: Floats,
    tile_starts: Ints,
    entries: Ints,
    image: Floats,
    d_image: Floats,
    moments: Floats,
) -> None:
    """Fill a row of `moments` for each entry, so that no two threads add to one place.

    This too runs front to back: what lies behind a splat is the finished pixel less what has been blended so far.
    """
    state = np.empty((TILE_HEIGHT, 5, _PLANE), np.float32)  # d_image's three, transmittance, d_image · what is to come
    for tile in range(start, stop):
        left, top, width, height = _tile_bounds(tile, image)
        for y in range(height):
            for plane in range(5):
                for x in range(0, _PLANE, LANES):
                    store(state, (5 * y + plane) * _PLANE + x, lanes.every(plane == 3))
            for channel in range(3):
                row, d_row = image[channel, top + y, left:], d_image[channel, top + y, left:]
                for x in range(width):
                    state[y, channel, x] = d_row[x]
                for x in range(width):
                    state[y, 4, x] += d_row[x] * row[x]
        for entry in range(tile_starts[tile], tile_starts[tile + 1]):
            i, slot = np.uint32(entries[entry, 0]), np.uint32(entries[entry, 1])
            x0, x1, y0, y1 = _box(footprints, i)
            x0, x1, y0, y1 = max(x0 - left, 0), min(x1 - left, width), max(y0 - top, 0), min(y1 - top, height)
            red, green, blue = footprints[i, RED], footprints[i, GREEN], footprints[i, BLUE]
            m_1 = m_x = m_y = m_xx = m_xy = m_yy = m_red = m_green = m_blue = lanes.every(0)
            while x0 < x1:
                dx = lanes.ramp() + (left + x0 + 0.5 - footprints[i, X])
                dy = lanes.every(top + y0 + 0.5 - footprints[i, Y])
                exponent = _exponent(footprints, i, dx)
                strip_1 = strip_y = lanes.every(0)
                for y in range(y0, y1):
                    at = 5 * _PLANE * y + x0
                    transmittance = load(state, at + 3 * _PLANE)
                    alpha = _alpha(exponent, dy, transmittance)
                    weight = alpha * transmittance
                    d_red, d_green, d_blue = load(state, at), load(state, at + _PLANE), load(state, at + 2 * _PLANE)
                    own = weight * (d_red * red + d_green * green + d_blue * blue)
                    behind = load(state, at + 4 * _PLANE) - own
                    store(state, at + 3 * _PLANE, transmittance - weight)
                    store(state, at + 4 * _PLANE, behind)
                    m_red, m_green, m_blue = (
                        m_red + weight * d_red,
                        m_green + weight * d_green,
                        m_blue + weight * d_blue,
                    )
                    pull = own - behind * (alpha / (1.0 - alpha))
                    strip_1, strip_y, m_yy = strip_1 + pull, strip_y + pull * dy, m_yy + pull * dy * dy
                    dy += 1.0
                m_1, m_x, m_xx = m_1 + strip_1, m_x + strip_1 * dx, m_xx + strip_1 * dx * dx
                m_y, m_xy = m_y + strip_y, m_xy + strip_y * dx
                x0 += LANES
            moments[slot, M_1], moments[slot, M_X], moments[slot, M_Y] = total(m_1), total(m_x), total(m_y)
            moments[slot, M_XX], moments[slot, M_XY], moments[slot, M_YY] = total(m_xx), total(m_xy), total(m_yy)
            moments[slot, RED], moments[slot, GREEN], moments[slot, BLUE] = total(m_red), total(m_green), total(m_blue)


@kernel
def sum_entries(start: int, stop: int, splat_starts: Ints, of_entries: Floats, of_splats: Floats) -> None:
    for i in range(start, stop):
        first, last = lanes.every(0), np.float32(0)
        for slot in range(splat_starts[i], splat_starts[i + 1]):
            first, last = first + load(of_entries, slot * MOMENTS), last + of_entries[slot, LANES]
        store(of_splats, i * MOMENTS, first)
        of_splats[i, LANES] = last
