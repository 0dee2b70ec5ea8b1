"""Sky, mountains, shore and lake, shaded for each pixel."""

import cv2
import numpy as np

from world360.engine.demo.light import EYE, SUN, SUN_YAW, Light, haze_colour
from world360.engine.demo.noise import dot, fractal, look_up, mix, ramp, rgb, ridges, vectors
from world360.native.arrays import Floats

TERRACE = 2.5  # the radius of the paving underfoot
# Yaw in degrees, and how far away the lake's far shore lies there; behind the viewer, where the hills begin.
_SHORE_YAW = np.radians([-180, -125, -95, -65, -25, -2, 8, 14, 40, 62, 80, 100, 130, 180])
_SHORE_LOG = np.log([70, 90, 260, 900, 700, 420, 200, 88, 74, 58, 44, 40, 60, 70])


def far_shore(yaw: Floats) -> Floats:
    return np.exp(np.interp(yaw, _SHORE_YAW, _SHORE_LOG).astype(np.float32))


class Landscape:
    def __init__(self, random: np.random.Generator) -> None:
        self._ridges, self._clouds = ridges(random), fractal(random, 0.3, 5)
        self._rough, self._swell = fractal(random, 0.75), fractal(random, 0.6, 8, 60)
        self._grain = fractal(random, 1.3, 8)

    def inland(self, x: Floats, z: Floats) -> Floats:
        """Roughly the distance from the lake in metres; negative on the water."""
        near = 3.0 - z + 0.012 * x * np.abs(x) + 0.3 * look_up(self._swell, x, z, 0.3)
        return np.maximum(near, np.hypot(x, z) - far_shore(np.arctan2(x, z)))

    def height(self, x: Floats, z: Floats) -> Floats:
        distance, yaw = np.hypot(x, z), np.arctan2(x, z)
        beyond = (distance - far_shore(yaw) - 16).clip(0)
        crests = look_up(self._ridges, x, z, 25) + 0.035 * look_up(self._ridges, z, x, 5)
        valley = 1 - 0.6 * np.exp(5 * (np.cos(yaw - SUN_YAW) - 1))
        peaks = (0.06 + crests) * (420 * ramp(beyond, 100, 1500) + 1600 * ramp(distance, 1500, 5600))
        return valley * (peaks + 34 * (1 - np.exp(-beyond / 95)))

    def stand(self, yaw: Floats, distance: Floats) -> Floats:  # -> [..., 3]
        x, z = np.sin(yaw) * distance, np.cos(yaw) * distance
        return vectors(x, -self.height(x, z), z)

    def sky(self, rays: Floats) -> Floats:  # [..., 3]
        up, towards_sun = -rays[..., 1], dot(rays, SUN)
        glow = np.exp(1.7 * (towards_sun - 1))
        colour = mix(rgb(0.03, 0.11, 0.34), rgb(0.2, 0.42, 0.72), np.exp(-2.8 * up))
        colour = mix(
            colour, mix(rgb(1.0, 0.62, 0.5), rgb(1.9, 0.95, 0.3), glow), np.exp(-((up / (0.2 + 0.1 * glow)) ** 1.4))
        )
        flare = 0.5 * np.exp(25 * (towards_sun - 1)) + 2 * np.exp(350 * (towards_sun - 1))
        colour += mix(rgb(0, 0, 0), rgb(1.3, 0.85, 0.4), flare + 30 * ramp(towards_sun, 0.9997, 0.99995))

        # A curved layer of cloud, bright on the side where it thins towards the sun.
        x, z = rays[..., 0] / (up + 0.16), rays[..., 2] / (up + 0.16)
        body = look_up(self._clouds, x, z, 0.02)
        cloud = body + 0.26 * look_up(self._rough, x, z, 0.0035)
        facing = ramp(
            0.5 * (body + cloud) - look_up(self._clouds, x + 0.07 * SUN[0], z + 0.07 * SUN[2], 0.02), -0.7, 1.1
        )
        lit = mix(rgb(1.25, 0.72, 0.55), rgb(2.3, 1.3, 0.55), glow)
        shaded = 0.45 * haze_colour(towards_sun) + rgb(0.17, 0.13, 0.15)
        tone = mix(shaded, lit, np.maximum(facing, 0.7 * ramp(cloud, 1.2, 0.2)))
        return mix(colour, tone, 0.94 * ramp(cloud, 0.15, 1.25) * ramp(up, 0.03, 0.25))

    def skyline(self, width: int, rows: int) -> tuple[Floats, Floats]:
        """For the `rows` above the horizon: distance, height and slopes of the hills [rows, W, 4], and their cover."""
        yaw = ((np.arange(width, dtype=np.float32) + 0.5) / width * 2 - 1)[:, None] * np.pi
        distance = np.geomspace(45, 7500, width // 6, dtype=np.float32)
        height = self.height(np.sin(yaw) * distance, np.cos(yaw) * distance)  # [W, steps]
        outward = np.gradient(height, axis=1) / np.gradient(distance)
        sideways = (np.roll(height, -1, 0) - np.roll(height, 1, 0)) / (distance * (4 * np.pi / width))
        slope_x = outward * np.sin(yaw) + sideways * np.cos(yaw)
        slope_z = outward * np.cos(yaw) - sideways * np.sin(yaw)

        # In one column, each row shows the first step whose crest reaches it.
        crest = np.maximum.accumulate(np.arctan((height - EYE) / distance), axis=1) * (width / 2 / np.pi)
        wanted, steps = np.arange(rows, 0, -1, dtype=np.float32) - 0.5, np.arange(len(distance))
        seen = np.array(
            [np.interp(wanted.clip(max=column[-1] - 0.01), column, steps) for column in crest], np.float32
        ).T
        grid = cv2.merge([np.broadcast_to(distance, height.shape).copy(), height, slope_x, slope_z])
        columns = np.tile(np.arange(width, dtype=np.float32), (rows, 1))
        cover = (crest[:, -1] - wanted[:, None] + 0.5).clip(0, 1)
        return cv2.remap(grid, seen.copy(), columns, cv2.INTER_LINEAR), cover

    def hills(self, rays: Floats, ground: Floats, light: Light) -> Floats:  # [N, 3], [N, 4] from `skyline`
        distance, height, slope_x, slope_z = ground.T
        points = rays * (distance / np.hypot(rays[:, 0], rays[:, 2]))[:, None]
        points[:, 1] = -height
        x, z = points[:, 0], points[:, 2]
        patches = look_up(self._rough, x, z, 5)
        speckle = look_up(self._grain, x + height, z, 2.5) + 0.7 * look_up(self._grain, x - z, 2 * height, 18)
        normals = -vectors(slope_x + 0.12 * speckle, 1, slope_z + 0.12 * patches)
        normals /= np.sqrt(dot(normals, normals))[:, None]
        albedo = mix(rgb(0.02, 0.045, 0.02), rgb(0.17, 0.15, 0.03), ramp(patches + 0.5 * speckle, 0, 1.8))
        albedo = mix(albedo, rgb(0.17, 0.135, 0.115), ramp(height + 50 * patches + 400 * normals[:, 1], -50, 120))
        albedo = mix(
            albedo, rgb(0.85, 0.85, 0.9), ramp(height + 90 * patches + 25 * speckle - 1700 * normals[:, 1], 1950, 2050)
        )
        return light.shade(points, normals, albedo * (1 + 0.1 * speckle)[:, None])

    def ground(self, rays: Floats, mirror: Floats, light: Light) -> Floats:  # [..., 3]
        """Below the horizon. `mirror` is the upper half of the panorama as the lake sees it."""
        down = rays[..., 1]
        x, z = rays[..., 0] * (EYE / down), rays[..., 2] * (EYE / down)
        radius, yaw = np.hypot(x, z), np.arctan2(x, z)
        inland = np.maximum(self.inland(x, z), TERRACE + 0.15 - radius)
        patches, grain = look_up(self._rough, x, z, 0.05), look_up(self._grain, x, z, 0.008) * ramp(radius, 40, 3)

        # Courses of domed setts, each with a tone of its own.
        course, outward = np.divmod(z / 0.12 + 0.02 * patches, 1)
        sett, along = np.divmod(x / 0.17 + 0.37 * course + 0.15 * np.sin(9 * x + course**2), 1)
        tone = look_up(self._grain, sett * 37, course * 23)
        joint = ramp(
            np.minimum(0.5 - np.abs(outward - 0.5), 0.7 - 1.4 * np.abs(along - 0.5)) + 0.012 * grain, 0.02, 0.1
        )
        paved = ramp(radius, TERRACE + 0.01, TERRACE - 0.01)
        stone = mix(rgb(0.12, 0.115, 0.115), rgb(0.25, 0.19, 0.14), ramp(tone, -1.5, 1.5))
        albedo = mix(rgb(0.04, 0.08, 0.015), rgb(0.14, 0.13, 0.025), ramp(patches, -1.5, 1.8))
        albedo = mix(rgb(0.11, 0.095, 0.07), albedo, ramp(inland + 0.2 * patches, 0.4, 1.2))
        albedo = (
            mix(albedo, mix(rgb(0.035, 0.05, 0.02), stone, joint), paved)
            * (1 + 0.11 * grain + 0.07 * patches)[..., None]
        )
        bulge, lean = (paved * (2 * side - 1) ** 5 * 0.5 for side in (outward, along))
        normals = vectors(lean + 0.04 * grain, -1, bulge)
        colour = light.shade(vectors(x, 0, z), normals + 0.1 * SUN, albedo)

        wet = inland < 0.05
        if wet.any():
            x, z, down, depth = x[wet], z[wet], down[wet], -inland[wet]
            ripple = look_up(self._swell, 0.4 * x, z, 0.035) + 0.7 * look_up(self._swell, 0.3 * x, z, 0.25)
            elevation = (np.arcsin(down) + ripple * (0.0025 + 0.022 * down)).clip(0.002)
            per_radian = mirror.shape[1] / (2 * np.pi)
            column = (yaw[wet] + np.pi + 0.008 * down * ripple) * per_radian - 0.5
            reflected = look_up(mirror, column, (np.pi / 2 - elevation) * per_radian - 0.5)
            bed = mix(rgb(0.004, 0.075, 0.1), 0.55 * colour[wet], np.exp(-0.5 * depth))
            water = mix(bed, reflected, 0.14 + 0.74 * (1 - elevation).clip(0) ** 3)
            colour[wet] = mix(colour[wet], water, ramp(depth, -0.05, 0.1))
        return colour
