"""Putting the scene together: backdrop, its mirror image in the lake, the ground, and the props from far to near."""

import numpy as np
from numpy import float32

from world360.engine.demo.landscape import Landscape
from world360.engine.demo.light import EYE, Light
from world360.engine.demo.noise import mix, vectors
from world360.engine.demo.props import Props
from world360.native.arrays import Floats, Image
from world360.native.camera import Camera
from world360.native.parallel import kernel, run_parallel
from world360.native.trig import erp_position

_BAND = 2**16  # pixels or dabs shaded at a time, so that temporaries stay in cache
_SPAN = 512


def render(width: int, seed: int) -> Image:
    random, camera = np.random.default_rng(seed), Camera(width, width // 2)
    land = Landscape(random)
    props = Props(land, random, width)
    light = Light(land.height, props.points[::3])
    horizon, band = camera.height // 2, max(_BAND // width, 1)
    hills, cover = land.skyline(width, horizon // 3)
    canvas = np.empty((camera.height, width, 3), float32)
    meridian = camera.rays(np.stack([np.full(camera.height, width / 2), np.arange(camera.height) + 0.5], -1)).astype(
        float32
    )
    equator = Camera(width, 1).rays().astype(float32)

    def rays(top: int, bottom: int) -> Floats:
        _, down, level = meridian[top:bottom].T[..., None]
        return vectors(level * equator[..., 0], down, level * equator[..., 2])

    def backdrop(start: int, stop: int) -> None:
        for top in range(start, stop, band):
            rows = np.arange(top, min(top + band, stop))
            view = rays(top, rows[-1] + 1)
            colour, rows = land.sky(view), (rows - horizon + len(cover)).clip(0)
            if (solid := cover[rows] > 0).any():
                colour[solid] = mix(
                    colour[solid], land.hills(view[solid], hills[rows][solid], light), cover[rows][solid]
                )
            canvas[top : top + len(rows)] = colour

    def shade(start: int, stop: int) -> None:
        for first in range(start, stop, _BAND):
            part = slice(first, min(first + _BAND, stop))
            props.albedo[part] = light.shade(props.points[part], props.normals[part], props.albedo[part])

    def ground(start: int, stop: int) -> None:
        for top in range(horizon + start, horizon + stop, band):
            bottom = min(top + band, horizon + stop)
            canvas[top:bottom] = land.ground(rays(top, bottom), mirror, light)

    run_parallel(backdrop, horizon)
    run_parallel(shade, len(props.points))
    far_to_near = np.argsort(-np.hypot(props.points[:, 0], props.points[:, 2]))
    dabs = np.concatenate([props.points, props.albedo], axis=1).take(far_to_near, axis=0)
    mirror = canvas[:horizon].copy()
    _paint(mirror, dabs, float32(EYE))
    run_parallel(ground, camera.height - horizon)
    _paint(canvas, dabs, float32(-EYE))
    image = np.empty(canvas.shape, np.uint8)
    run_parallel(_develop, len(canvas), canvas.reshape(len(canvas), -1), image.reshape(len(canvas), -1))
    return image


@kernel
def _paint(canvas: Floats, dabs: Floats, eye_y: float32) -> None:  # dabs: [N, 6], xyz and rgb
    """Paint soft round dabs, in order."""
    width = canvas.shape[1]
    xs, ys = np.empty(_SPAN, float32), np.empty(_SPAN, float32)
    for first in range(0, len(dabs), _SPAN):
        span = dabs[first : first + _SPAN]
        for i in range(len(span)):
            xs[i], ys[i] = erp_position(span[i, 0], span[i, 1] - eye_y, span[i, 2], width, width // 2)
        for i in range(len(span)):
            left, top = int(xs[i] + float32(0.5)) - 1, int(ys[i] + float32(0.5)) - 1
            for row in range(max(top, 0), min(top + 2, len(canvas))):
                for column in range(left, left + 2):
                    across, down = float32(column) + float32(0.5) - xs[i], float32(row) + float32(0.5) - ys[i]
                    opacity = min(max(float32(1.6) * (float32(1) - across**2 - down**2), float32(0)), float32(1))
                    at = column if column < width else 0
                    for channel in range(3):
                        canvas[row, at, channel] += opacity * (span[i, 3 + channel] - canvas[row, at, channel])


@kernel
def _develop(start: int, stop: int, linear: Floats, out: Image) -> None:
    """A film-like curve with a soft shoulder, then a gamma of 2."""
    for row in range(start, stop):
        for i in range(linear.shape[1]):
            light = max(linear[row, i], float32(0))
            out[row, i] = float32(255) * np.sqrt(
                light * float32(1.15) / np.sqrt(float32(1) + light * light * float32(1.33))
            )
