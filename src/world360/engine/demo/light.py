"""The low sun, its shadows and the haze. Colours are linear; the lake is the plane y = 0, and up is -y."""

from collections.abc import Callable

import numpy as np

from world360.engine.demo.noise import dot, look_up, mix, ramp, rgb
from world360.native.arrays import Floats

EYE = 2.0  # metres above the lake
SUN_YAW, SUN_ELEVATION = -1.45, 0.22  # radians
_SINE, _COSINE, _SLOPE = float(np.sin(SUN_YAW)), float(np.cos(SUN_YAW)), float(np.tan(SUN_ELEVATION))
SUN = rgb(_SINE, -_SLOPE, _COSINE) * float(np.cos(SUN_ELEVATION))
_SUNLIGHT, _SKYLIGHT, _BOUNCE = rgb(3.9, 2.25, 0.95), rgb(0.42, 0.52, 0.74), rgb(0.68, 0.48, 0.33)


def haze_colour(towards_sun: Floats) -> Floats:  # the cosine of the angle to the sun
    return mix(rgb(0.27, 0.33, 0.52), rgb(1.35, 0.74, 0.34), np.exp(2.6 * (towards_sun - 1)))


class Light:
    """Shadows are a map of the lowest sunlit height, whose cells grow with their distance from the viewer."""

    _CELLS, _NEAR, _STEP = 768, 4.0, 0.022

    def __init__(self, height: Callable[[Floats, Floats], Floats], casters: Floats) -> None:
        axis = self._NEAR * np.sinh((np.arange(self._CELLS, dtype=np.float32) - self._CELLS // 2) * self._STEP)
        away, across = np.meshgrid(axis, axis, indexing="ij")
        ceiling = height(across * _COSINE - away * _SINE, -across * _SINE - away * _COSINE) + away * _SLOPE
        column, row, level = self._place(casters)
        np.maximum.at(ceiling.ravel(), (row + 2).astype(int) * self._CELLS + (column + 0.5).astype(int), level)
        self._ceiling = np.maximum.accumulate(ceiling)

    def _place(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        x, y, z = np.moveaxis(points, -1, 0)
        across, away = x * _COSINE - z * _SINE, -x * _SINE - z * _COSINE
        sides = np.array([across, away]) / self._NEAR
        arcsinh = np.copysign(np.log(np.abs(sides) + np.sqrt(sides * sides + 1)), sides)  # numpy's own is far slower
        column, row = arcsinh / self._STEP + self._CELLS // 2
        return column, row, away * _SLOPE - y

    def shade(self, points: Floats, normals: Floats, albedo: Floats) -> Floats:  # all [..., 3]
        """Lit, shadowed and hazed."""
        distance = np.sqrt(dot(points, points)) + 1e-3
        column, row, level = self._place(points + 0.012 * distance[..., None] * normals)  # clear of its own shadow
        sunlit = ramp((level - look_up(self._ceiling, column, row)) / (0.1 + 0.012 * distance), -1.0, 0.0)
        direct = sunlit * dot(normals, SUN).clip(0)
        ambient = mix(_BOUNCE, _SKYLIGHT, 0.5 - 0.5 * normals[..., 1])
        colour = albedo * mix(ambient, ambient + _SUNLIGHT, direct)
        thickness = distance / (6500 - 6 * points[..., 1])
        return mix(colour, haze_colour(dot(points, SUN) / distance), 1 - np.exp(-thickness))
