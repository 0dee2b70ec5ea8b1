"""The fused kernel behind every change of projection: rays, their place in the source and its colour, span by span."""

import math

import numpy as np
from numpy import float32

from world360.native.arrays import Floats
from world360.native.camera import Camera
from world360.native.parallel import inline, kernel, run_parallel
from world360.native.region import Region
from world360.native.resize import is_colour, read_only, resize
from world360.native.sampling import SPAN, sample_cubic, sample_linear, to_level
from world360.native.simd import CUBIC_TABLE
from world360.native.trig import erp_position

FROM_ERP, FROM_PICTURE, FROM_CUBE = range(3)
BORDER = 4  # pixels round a picture or a cube's face, so that no tap wraps
_NOTHING = np.empty((0, 0), float32)


def warp(
    source: np.ndarray,  # [H, W, C]; a picture, or six faces stacked, with BORDER pixels round each
    kind: int,
    target: Camera,  # its rotation is source_from_target
    region: Region | None = None,
    focal: tuple[float, float] = (0, 0),  # a picture's, in pixels across and down
    inset: Floats = _NOTHING,  # filled in for a picture
    parallax: tuple[Floats, Floats] | None = None,  # a panoramic target's nearness [h, w, 1] and offset, in its axes
) -> np.ndarray:
    """What `target`, or a region of it, sees of `source`."""
    top, left, height, width = region or (0, 0, target.height, target.width)
    x = np.arange(left, left + width) + (0.5 - target.width / 2)
    y = np.arange(top, top + height) + (0.5 - target.height / 2)
    # Both kinds of camera look along (level[row] · across[column], down[row], level[row] · ahead[column]).
    columns, rows = np.empty((2, width), float32), np.zeros((3, height), float32)
    if target.is_panoramic:
        x, y = x * (math.tau / target.width), y * (math.pi / target.height)
        columns[0], columns[1], rows[0], rows[1] = np.sin(x), np.cos(x), np.cos(y), np.sin(y)
    else:
        columns[0], columns[1], rows[0], rows[1] = x / target.focal, 1, 1, y / target.focal

    nearness, offset = parallax or (_NOTHING, np.zeros(3))
    if parallax:  # it is stretched across here, and down in the kernel
        rows[2] = ((np.arange(top, top + height) + 0.5) * len(nearness) / target.height - 0.5).clip(0)
        nearness = resize(nearness, (target.width, len(nearness)), wrap=True)[..., 0]
        if region:
            nearness = nearness.take(np.arange(left, left + width), axis=1, mode="wrap")

    source = read_only(source)
    out = np.empty((height, width, source.shape[2]), source.dtype)
    rotation = np.array(target.rotation, float32, order="C")
    rays = (rotation, columns, rows, np.ascontiguousarray(nearness), tuple(rotation @ offset.astype(float32)))
    lens = (kind, float32(focal[0]), float32(focal[1]), inset)
    if is_colour(source):
        run_parallel(_warp_cubic, height, source, rays, lens, CUBIC_TABLE, out.reshape(height, -1))
    else:
        rounding = float32(0.5 if source.dtype == np.uint8 else 0)
        run_parallel(_warp_linear, height, source, rays, lens, rounding, out.reshape(height, -1))
    return out


@kernel
def _warp_cubic(
    start: int, stop: int, source: np.ndarray, rays: tuple, lens: tuple, table: np.ndarray, out: np.ndarray
) -> None:
    xs, ys, zs = np.empty(SPAN, float32), np.empty(SPAN, float32), np.empty(SPAN, float32)
    scratch, line = np.empty((4, SPAN), np.uint32), np.empty(3 * SPAN + 1, np.int32)
    width = out.shape[1] // 3
    for left in range(0, width, SPAN):
        for row in range(start, stop):
            count = min(SPAN, width - left)
            _cast(row, left, count, rays, xs, ys, zs)
            _project(row, left, count, source.shape[1], source.shape[0], lens, xs, ys, zs)
            sample_cubic(source, xs[:count], ys, table, scratch, line)
            span = out[row, 3 * left :]
            for i in range(3 * count):
                span[i] = to_level(line[i])


@kernel
def _warp_linear(
    start: int, stop: int, source: np.ndarray, rays: tuple, lens: tuple, rounding: float32, out: np.ndarray
) -> None:
    xs, ys, zs = np.empty(SPAN, float32), np.empty(SPAN, float32), np.empty(SPAN, float32)
    channels = source.shape[2]
    width = out.shape[1] // channels
    for left in range(0, width, SPAN):
        for row in range(start, stop):
            count = min(SPAN, width - left)
            _cast(row, left, count, rays, xs, ys, zs)
            _project(row, left, count, source.shape[1], source.shape[0], lens, xs, ys, zs)
            sample_linear(source, xs[:count], ys, rounding, out[row, channels * left :])


@inline
def _cast(row: int, left: int, count: int, rays: tuple, xs: Floats, ys: Floats, zs: Floats) -> None:
    """The rays of a span of the target's pixels, in the source's axes."""
    rotation, columns, rows, nearness, offset = rays
    across, ahead, level, down = columns[0, left:], columns[1, left:], rows[0, row], rows[1, row]
    x0, x1, x2 = rotation[0, 0] * level, rotation[0, 1] * down, rotation[0, 2] * level
    y0, y1, y2 = rotation[1, 0] * level, rotation[1, 1] * down, rotation[1, 2] * level
    z0, z1, z2 = rotation[2, 0] * level, rotation[2, 1] * down, rotation[2, 2] * level
    for i in range(count):
        a, b = across[i], ahead[i]
        xs[i], ys[i], zs[i] = x0 * a + x1 + x2 * b, y0 * a + y1 + y2 * b, z0 * a + z1 + z2 * b
    if len(nearness):
        first, share = int(rows[2, row]), rows[2, row] % float32(1)
        upper, lower = nearness[first, left:], nearness[min(first + 1, len(nearness) - 1), left:]
        for i in range(count):
            near = upper[i] + share * (lower[i] - upper[i])
            xs[i], ys[i], zs[i] = xs[i] + near * offset[0], ys[i] + near * offset[1], zs[i] + near * offset[2]


@inline
def _project(
    row: int, left: int, count: int, width: int, height: int, lens: tuple, xs: Floats, ys: Floats, zs: Floats
) -> None:
    """Replace the rays' x and y by where they land in a source of this width and height."""
    kind, focal_x, focal_y, inset = lens
    if kind == FROM_ERP:
        for i in range(count):
            xs[i], ys[i] = erp_position(xs[i], ys[i], zs[i], width, height)
    elif kind == FROM_PICTURE:
        half_x, half_y = float32(width / 2 - BORDER), float32(height / 2 - BORDER)
        tan_x, tan_y = half_x / focal_x, half_y / focal_y
        per_half_side, insets = float32(1) / min(tan_x, tan_y), inset[row, left:]
        for i in range(count):
            x, y, z = xs[i], ys[i], zs[i]
            per_depth = float32(1) / (z if z > float32(1e-9) else float32(1e-9))
            u, v = x * per_depth, y * per_depth
            xs[i] = _clamp(u * focal_x, half_x) + float32(width / 2)
            ys[i] = _clamp(v * focal_y, half_y) + float32(height / 2)
            insets[i] = _clamp(_least(tan_x - abs(u), tan_y - abs(v)) * per_half_side, float32(1)) if z > 0 else -1
    else:
        half, centre = float32(width / 2 - BORDER), float32(width / 2)
        for i in range(count):
            face, u, v = _cube_position(xs[i], ys[i], zs[i])
            xs[i], ys[i] = u * half + centre, v * half + centre + face * float32(width)


@inline
def _cube_position(x: float32, y: float32, z: float32) -> tuple[float32, float32, float32]:
    """The face that a direction meets, in the order of `CUBE_ROTATIONS`, and where on it, from -1 to 1."""
    if abs(y) > abs(x) and abs(y) > abs(z):
        face, depth, u, v = float32(4) if y < 0 else float32(5), abs(y), x, z if y < 0 else -z
    elif abs(x) > abs(z):
        face, depth, u, v = float32(1) if x > 0 else float32(3), abs(x), -z if x > 0 else z, y
    else:
        face, depth, u, v = float32(0) if z > 0 else float32(2), abs(z), x if z > 0 else -x, y
    return face, u / depth, v / depth


@inline
def _least(a: float32, b: float32) -> float32:
    return a if a < b else b


@inline
def _clamp(value: float32, limit: float32) -> float32:
    return _least(value if value > -limit else -limit, limit)
