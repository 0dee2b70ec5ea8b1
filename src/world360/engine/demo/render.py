"""Putting the scene together: backdrop, its mirror image in the lake, the ground, and the dabs from far to near."""

import numpy as np
from numpy import float32

from world360.engine.demo.dabs import Dabs, paint
from world360.engine.demo.landscape import Landscape
from world360.engine.demo.light import EYE, Light
from world360.engine.demo.nature import add_shore, add_woods
from world360.engine.demo.noise import mix, vectors
from world360.engine.demo.village import add_jetty, add_village
from world360.native.arrays import Floats, Image
from world360.native.camera import Camera
from world360.native.parallel import run_parallel

_BAND = 2**16  # pixels or dabs shaded at a time, so that temporaries stay in cache


def render(width: int, seed: int) -> Image:  # `width` is even
    random, height = np.random.default_rng(seed), width // 2
    land = Landscape(random)
    light, dabs = _lit_dabs(land, random, width)
    horizon, band = height // 2, max(_BAND // width, 1)
    hills, cover = land.skyline(width, horizon // 3)
    canvas, image = np.empty((height, width, 3), float32), np.empty((height, width, 3), np.uint8)
    meridian, equator = Camera(1, height).rays().astype(float32), Camera(width, 1).rays().astype(float32)

    def rays(rows: slice) -> Floats:
        down, level = meridian[rows, :, 1], meridian[rows, :, 2]
        return vectors(level * equator[..., 0], down, level * equator[..., 2])

    def backdrop(start: int, stop: int) -> None:
        for rows in _bands(start, stop, band):
            view, near = rays(rows), (np.arange(height)[rows] - horizon + len(cover)).clip(0)
            colour, solid = land.sky(view), cover[near] > 0
            if solid.any():
                slopes = land.hills(view[solid], hills[near][solid], light)
                colour[solid] = mix(colour[solid], slopes, cover[near][solid])
            canvas[rows] = colour

    def ground(start: int, stop: int) -> None:
        for rows in _bands(horizon + start, horizon + stop, band):
            canvas[rows] = land.ground(rays(rows), mirror, light)

    def develop(start: int, stop: int) -> None:
        """A film-like curve with a soft shoulder, then a gamma of 2."""
        for rows in _bands(start, stop, band):
            exposure = 1.15 * canvas[rows].clip(0)
            image[rows] = 255 * np.sqrt(exposure / np.sqrt(1 + exposure * exposure))

    run_parallel(backdrop, horizon)
    mirror = canvas[:horizon].copy()
    paint(mirror, dabs, float32(EYE))
    run_parallel(ground, height - horizon)
    paint(canvas, dabs, float32(-EYE))
    run_parallel(develop, height)
    return image


def _lit_dabs(land: Landscape, random: np.random.Generator, width: int) -> tuple[Light, Floats]:
    """The light, with all shadows, and the dabs as [N, 6] positions and colours from far to near."""
    dabs = Dabs(width)
    add_village(dabs, land, random)
    add_jetty(dabs, random)
    add_woods(dabs, land, random)
    add_shore(dabs, land, random)
    points, normals, albedo = dabs.take()
    light, lit = Light(land.height, points[::3]), np.empty((len(points), 6), float32)

    def shade(start: int, stop: int) -> None:
        for part in _bands(start, stop, _BAND):
            lit[part, :3], lit[part, 3:] = points[part], light.shade(points[part], normals[part], albedo[part])

    run_parallel(shade, len(points))
    return light, lit.take(np.argsort(-(points[:, 0] ** 2 + points[:, 2] ** 2)), axis=0)


def _bands(start: int, stop: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]
