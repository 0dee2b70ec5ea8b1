"""From 3D Gaussians to their footprints in a pinhole picture, and gradients back again, eight splats at a time."""

import numpy as np

from world360.native.arrays import Floats, Ints
from world360.native.camera import Camera
from world360.native.parallel import inline, kernel
from world360.native.raster import lanes
from world360.native.raster.lanes import LANES, Lanes, clip, gather, if_less, scatter
from world360.native.raster.table import LOG_SCALE, LOGIT, MEAN, ROTATION, SH
from world360.native.splats import SH_DC, sh_basis

# The constants of the standard 3DGS renderer.
NEAR = 0.01
DILATION = 0.3  # px², added to every footprint's variance
MAX_OPACITY = 0.999
MIN_ALPHA = 1 / 255
GUARD_BAND = 1.3  # perspective is linearised no further out than this times the half field of view

# Columns of a footprint. The conic is the inverse covariance; the box holds the pixels it can reach, ends excluded.
X, Y, CONIC_XX, CONIC_XY, CONIC_YY, LOG2_OPACITY, RED, GREEN, BLUE, DEPTH, LEFT, RIGHT, TOP, BOTTOM = range(14)
FOOTPRINT = 16
# Columns of a footprint's gradient. The first six are moments, over its pixels, of alpha · ∂loss/∂alpha.
M_1, M_X, M_Y, M_XX, M_XY, M_YY = range(6)  # RED, GREEN and BLUE follow
MOMENTS = 9

Vector = tuple[Lanes, Lanes, Lanes]
_sh_basis = inline(sh_basis)


def pack_lens(camera: Camera) -> Floats:  # [5, 3]
    """The camera's three axes, its position, and (focal, width, height)."""
    return np.array([*camera.rotation.T, camera.position, (camera.focal, *camera.size)], np.float32)


@inline
def _dot(a: Vector, b: Vector) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _mix(s: Lanes, a: Vector, t: Lanes, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inline
def _combine(weights: Vector, rows: tuple[Vector, Vector, Vector]) -> Vector:
    return _mix(lanes.every(1), _mix(weights[0], rows[0], weights[1], rows[1]), weights[2], rows[2])


@inline
def _apply(rows: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return _dot(rows[0], a), _dot(rows[1], a), _dot(rows[2], a)


@inline
def _lens_row(lens: Floats, row: int) -> Vector:
    return lanes.every(lens[row, 0]), lanes.every(lens[row, 1]), lanes.every(lens[row, 2])


@inline
def _gather3(array: Floats, starts: tuple[int, ...], first: int) -> Vector:
    return gather(array, starts, first), gather(array, starts, first + 1), gather(array, starts, first + 2)


@inline
def _scatter3(array: Floats, starts: tuple[int, ...], first: int, a: Vector) -> None:
    for part in range(3):
        scatter(array, starts, first + part, a[part])


@inline
def _group(group: int, count: int) -> tuple[int, ...]:
    """The eight rows of a group. A short last group repeats its last row."""
    i, last = group * LANES, count - 1
    return i, min(i + 1, last), min(i + 2, last), min(i + 3, last), min(i + 4, last), min(i + 5, last), min(i + 6, last), min(i + 7, last)  # fmt: skip  # noqa: E501


@inline
def _starts(r: tuple[int, ...], width: int) -> tuple[int, ...]:
    return r[0] * width, r[1] * width, r[2] * width, r[3] * width, r[4] * width, r[5] * width, r[6] * width, r[7] * width  # fmt: skip  # noqa: E501


@inline
def _look_up(index: Ints, r: tuple[int, ...]) -> tuple[int, ...]:
    return index[r[0]], index[r[1]], index[r[2]], index[r[3]], index[r[4]], index[r[5]], index[r[6]], index[r[7]]


@inline
def _place(table: Floats, starts: tuple[int, ...], lens: Floats) -> tuple[Vector, Vector]:
    """From the camera to each splat, in world axes and in the camera's."""
    offset = _mix(lanes.every(1), _gather3(table, starts, MEAN), lanes.every(-1), _lens_row(lens, 3))
    return offset, _apply((_lens_row(lens, 0), _lens_row(lens, 1), _lens_row(lens, 2)), offset)


@inline
def _shape(table: Floats, starts: tuple[int, ...]) -> tuple[Lanes, Vector, tuple[Vector, Vector, Vector]]:
    """The quaternion's scalar and vector parts over its squared length, and the Gaussian's three scaled axes."""
    w, (x, y, z) = gather(table, starts, ROTATION), _gather3(table, starts, ROTATION + 1)
    inverse = 1.0 / (w * w + x * x + y * y + z * z)
    log_scales = _gather3(table, starts, LOG_SCALE)
    a, b, c = lanes.exp(log_scales[0]), lanes.exp(log_scales[1]), lanes.exp(log_scales[2])
    a2, b2, c2 = 2.0 * inverse * a, 2.0 * inverse * b, 2.0 * inverse * c
    axes = (
        (a - a2 * (y * y + z * z), a2 * (x * y + w * z), a2 * (x * z - w * y)),
        (b2 * (x * y - w * z), b - b2 * (x * x + z * z), b2 * (y * z + w * x)),
        (c2 * (x * z + w * y), c2 * (y * z - w * x), c - c2 * (x * x + y * y)),
    )
    return w * inverse, (x * inverse, y * inverse, z * inverse), axes


@inline
def _jacobian(point: Vector, lens: Floats, axis: int) -> tuple[Vector, Lanes]:
    """How pixel coordinate `axis` changes with world position, and 1 where that is inside the guard band, else 0."""
    focal, slope = lens[4, 0], point[axis] / point[2]
    limit = GUARD_BAND * 0.5 * lens[4, 1 + axis] / focal
    zoom = focal / point[2]
    row = _mix(zoom, _lens_row(lens, axis), -1.0 * zoom * clip(slope, -limit, limit), _lens_row(lens, 2))
    return row, if_less(slope * slope, limit * limit, 1.0, 0.0)


@inline
def _harmonics(offset: Vector) -> tuple[Lanes, ...]:
    inverse = 1.0 / lanes.sqrt(_dot(offset, offset))
    return _sh_basis(offset[0] * inverse, offset[1] * inverse, offset[2] * inverse)


@kernel
def cull(start: int, stop: int, table: Floats, lens: Floats, margins: Floats) -> None:
    """A splat whose margin is not positive cannot touch the picture."""
    slope_x, slope_y = 0.5 * lens[4, 1] / lens[4, 0], 0.5 * lens[4, 2] / lens[4, 0]
    sigmas = 3.33 * np.sqrt(1 + (GUARD_BAND * max(slope_x, slope_y)) ** 2)
    for group in range(start, stop):
        starts = _starts(_group(group, len(table)), table.shape[1])
        _, (x, y, z) = _place(table, starts, lens)
        a, b, c = _gather3(table, starts, LOG_SCALE)
        a = if_less(a, b, b, a)
        reach = sigmas * lanes.exp(if_less(a, c, c, a)) + z * (2.0 / lens[4, 0])
        reach_x, reach_y = reach + slope_x * z, reach + slope_y * z
        margin = if_less(x * x, reach_x * reach_x, if_less(y * y, reach_y * reach_y, z - NEAR, 0.0), 0.0)
        lanes.store(margins, group * LANES, margin)


@kernel
def project(start: int, stop: int, table: Floats, degree: int, visible: Ints, lens: Floats, footprints: Floats) -> None:
    focal, width, height = lens[4, 0], lens[4, 1], lens[4, 2]
    for group in range(start, stop):
        rows = _group(group, len(visible))
        starts, out = _starts(_look_up(visible, rows), table.shape[1]), _starts(rows, FOOTPRINT)
        offset, point = _place(table, starts, lens)
        axes = _shape(table, starts)[2]
        u, v = _apply(axes, _jacobian(point, lens, 0)[0]), _apply(axes, _jacobian(point, lens, 1)[0])
        xx, yy, normal = _dot(u, u) + DILATION, _dot(v, v) + DILATION, _cross(u, v)
        inverse = 1.0 / (_dot(normal, normal) + DILATION * (xx + yy - DILATION))  # of the determinant, never cancelling
        _scatter3(footprints, out, CONIC_XX, (yy * inverse, -1.0 * _dot(u, v) * inverse, xx * inverse))

        opacity = clip(1.0 / (1.0 + lanes.exp(-1.0 * gather(table, starts, LOGIT))), 1e-6, MAX_OPACITY)
        log2_opacity = lanes.log2(opacity)
        scatter(footprints, out, LOG2_OPACITY, log2_opacity)
        scatter(footprints, out, DEPTH, point[2])
        sigmas_squared = (log2_opacity - np.log2(MIN_ALPHA)) * (2 * np.log(2))  # out to where alpha is MIN_ALPHA
        for axis, size, variance in ((0, width, xx), (1, height, yy)):
            centre = focal * point[axis] / point[2] + 0.5 * size
            reach = lanes.sqrt(sigmas_squared * variance)  # NaN for a splat too faint to draw, so its box is empty
            scatter(footprints, out, X + axis, centre)
            scatter(footprints, out, LEFT + 2 * axis, clip(lanes.floor(centre - reach + 0.5), 0.0, size))
            scatter(footprints, out, RIGHT + 2 * axis, clip(lanes.floor(centre + reach + 0.5), 0.0, size))

        one = lanes.every(1)
        colour = _mix(lanes.every(SH_DC), _gather3(table, starts, SH), lanes.every(0.5), (one, one, one))
        if degree:
            basis = _harmonics(offset)
            for k in range(1, (degree + 1) ** 2):
                colour = _mix(one, colour, basis[k - 1], _gather3(table, starts, SH + 3 * k))
        for channel in range(3):
            scatter(footprints, out, RED + channel, clip(colour[channel], 0.0, 1e6))


@kernel
def project_backward(
    start: int,
    stop: int,
    table: Floats,
    degree: int,
    visible: Ints,
    lens: Floats,
    footprints: Floats,
    moments: Floats,
    gradients: Floats,
) -> None:
    """Fill `gradients`, a table row for each visible splat. Colour's dependence on position is left out."""
    focal, one = lens[4, 0], lanes.every(1)
    for group in range(start, stop):
        rows = _group(group, len(visible))
        starts, out = _starts(_look_up(visible, rows), table.shape[1]), _starts(rows, table.shape[1])
        drawn, summed = _starts(rows, FOOTPRINT), _starts(rows, MOMENTS)
        for column in range(SH + 3 * (degree + 1) ** 2, table.shape[1]):
            scatter(gradients, out, column, lanes.every(0))
        offset, point = _place(table, starts, lens)
        real, imaginary, axes = _shape(table, starts)
        (along_x, free_x), (along_y, free_y) = _jacobian(point, lens, 0), _jacobian(point, lens, 1)
        u, v = _apply(axes, along_x), _apply(axes, along_y)

        # Twice the gradient of the covariance is conic · moments · conic.
        a, b, c = _gather3(footprints, drawn, CONIC_XX)
        m_1, m_x, m_y = _gather3(moments, summed, M_1)
        m_xx, m_xy, m_yy = _gather3(moments, summed, M_XX)
        d_xx = a * a * m_xx + 2.0 * a * b * m_xy + b * b * m_yy
        d_xy = a * b * m_xx + (a * c + b * b) * m_xy + b * c * m_yy
        d_yy = b * b * m_xx + 2.0 * b * c * m_xy + c * c * m_yy
        d_u, d_v = _mix(d_xx, u, d_xy, v), _mix(d_xy, u, d_yy, v)
        for k in range(3):
            scatter(gradients, out, LOG_SCALE + k, d_u[k] * u[k] + d_v[k] * v[k])
        d_along_x, d_along_y = _combine(d_u, axes), _combine(d_v, axes)
        torque = _mix(one + one, _cross(d_along_x, along_x), one + one, _cross(d_along_y, along_y))
        scatter(gradients, out, ROTATION, -1.0 * _dot(torque, imaginary))
        _scatter3(gradients, out, ROTATION + 1, _mix(real, torque, one, _cross(torque, imaginary)))

        nearness, forward = 1.0 / point[2], _lens_row(lens, 2)
        d_x = focal * nearness * (a * m_x + b * m_y - free_x * nearness * _dot(d_along_x, forward))
        d_y = focal * nearness * (b * m_x + c * m_y - free_y * nearness * _dot(d_along_y, forward))
        d_z = -1.0 * nearness * (_dot(d_u, u) + _dot(d_v, v) + d_x * point[0] + d_y * point[1])
        _scatter3(gradients, out, MEAN, _combine((d_x, d_y, d_z), (_lens_row(lens, 0), _lens_row(lens, 1), forward)))
        scatter(gradients, out, LOGIT, m_1 / (1.0 + lanes.exp(gather(table, starts, LOGIT))))

        basis = _harmonics(offset)
        for channel in range(3):
            lit = gather(footprints, drawn, RED + channel)
            d_colour = if_less(0.0, lit, gather(moments, summed, RED + channel), 0.0)
            scatter(gradients, out, SH + channel, SH_DC * d_colour)
            for k in range(1, (degree + 1) ** 2):
                scatter(gradients, out, SH + 3 * k + channel, basis[k - 1] * d_colour)
