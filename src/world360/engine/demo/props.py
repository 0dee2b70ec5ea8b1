"""Houses, trees, rocks and grass, each a cloud of dabs about one pixel apart."""

import numpy as np

from world360.engine.demo.landscape import TERRACE, Landscape, far_shore
from world360.engine.demo.noise import mix, ramp, rgb, vectors
from world360.native.arrays import Floats, Ints
from world360.native.camera import rotation_from_angles

_UP = rgb(0, -1, 0)
_PLASTER = (
    np.array([[74, 66, 52], [76, 48, 16], [60, 20, 12], [78, 74, 68], [30, 42, 50], [72, 42, 30], [42, 48, 30]]) / 100
)
_TILES = np.array([[36, 10, 5], [26, 9, 5], [9, 9, 11], [42, 16, 7]]) / 100
_LEAVES = (
    np.array([[3, 8, 3], [4, 10, 3], [2, 7, 4], [8, 13, 3], [45, 27, 3], [22, 22, 3], [48, 15, 2]], np.float32) / 100
)
_TIMBER, _STONE = rgb(0.2, 0.12, 0.07), rgb(0.24, 0.21, 0.18)


def _place(yaw: Floats, distance: Floats | float, height: Floats | float = 0.0) -> Floats:
    return vectors(np.sin(yaw) * distance, -height, np.cos(yaw) * distance)


class Props:
    """`random` lays things out alike at every width; the dabs have a generator of their own."""

    def __init__(self, land: Landscape, random: np.random.Generator, width: int) -> None:
        self._land, self._random, self._dabs = land, random, np.random.default_rng(0)
        self._pixel = 2 * np.pi / width
        self._parts: list[Floats] = []
        self._village()
        self._jetty()
        self._woods()
        self._shore()
        self.points, self.normals, self.albedo = np.concatenate(self._parts, axis=1)  # each [N, 3]
        self._parts.clear()

    def _add(self, points: Floats, normals: Floats, albedo: Floats) -> None:
        self._parts.append(np.array(np.broadcast_arrays(points, normals, albedo), np.float32).reshape(3, -1, 3))

    def _noise(self, *shape: int) -> Floats:
        return self._dabs.random(shape, np.float32)

    def _stand(self, yaw: Floats, distance: Floats) -> Floats:
        return _place(yaw, distance, self._land.height(np.sin(yaw) * distance, np.cos(yaw) * distance))

    def _face(self, middle: Floats, across: Floats, up: Floats, colour: Floats, pattern: str, taper: float = 0) -> None:
        """A wall or roof rising by `up` from its lower edge, `middle ± across`. With `taper` 1 it is a triangle."""
        normal, half, rise = np.cross(up, across), np.linalg.norm(across), np.linalg.norm(up)
        if normal @ (middle - 2 * _UP) > 0 and pattern == "windows":
            return
        spacing = 0.9 * self._pixel * np.linalg.norm(middle + up / 2 - _UP)
        u, v = np.meshgrid(np.linspace(-1, 1, int(2 * half / spacing) + 2), np.linspace(0, 1, int(rise / spacing) + 2))
        kept = np.abs(u) <= 1 - taper * v
        u, v = u[kept], v[kept]
        albedo = colour * (0.82 + 0.36 * self._noise(len(u), 1))
        if pattern == "windows":
            (bay, x), (floor, y) = (
                np.divmod((u + 1) / 2 * max(round(half / 1.25), 1), 1),
                np.divmod((1 - v) * rise / 3, 1),
            )
            x, y = np.abs(x - 0.5), np.abs(y - 0.55)
            albedo *= (1 - 0.55 * ramp((1 - v) * rise, 1.0, 0.1))[:, None]  # the shade of the eaves
            albedo[(x < 0.33) & (y < 0.25)] = colour[::-1] * 0.3
            albedo[(x < 0.2) & (y < 0.28)] = 0.8
            lamp = np.sin(bay * 12.9 + floor * 7.7 + middle[0] * 5) > 0.75
            glass = (x < 0.16) & (y < 0.23)
            albedo[glass] = np.where(lamp[glass, None], rgb(3.2, 1.5, 0.35), rgb(0.03, 0.04, 0.06))
        else:
            course, within = np.divmod(v * rise / (0.55 if pattern == "tiles" else 0.3), 1)
            albedo *= ((0.55 + 0.45 * ramp(within, 0.05, 0.3)) * (1 + 0.12 * np.sin(course**2)))[:, None]
        self._add(middle + u[:, None] * across + v[:, None] * up, normal / (half * rise * 2) * 2, albedo)

    def _house(self, foot: Floats, turn: float, size: Floats, roof: float, spire: bool = False) -> None:
        wall, tiles = self._random.choice(_PLASTER), self._random.choice(_TILES)
        wall, tiles = (_PLASTER[0], rgb(0.07, 0.15, 0.14)) if spire else (wall, tiles)
        for side in range(4):
            across, _, ahead = rotation_from_angles(turn + 90 * side).T
            across, out = across * size[side % 2] / 2, -ahead * size[1 - side % 2] / 2
            eaves = foot + size[2] * _UP + out
            self._face(
                foot + out - 2 * _UP * (foot[1] < -1), across, (size[2] + 2 * (foot[1] < -1)) * _UP, wall, "windows"
            )
            if spire or side % 2:
                self._face(eaves + 0.14 * out, 1.14 * across, roof * _UP * 1.08 - 1.14 * out, tiles, "tiles", spire)
            else:
                self._face(eaves, across, roof * _UP, wall * 0.8 if wall[2] < 0.35 else _TIMBER, "boards", 1)

    def _village(self) -> None:
        random = self._random
        rows = [(np.arange(15 + row, 84, 8.6 - row), 6 + 19 * row) for row in range(4)]
        rows += [(np.arange(128, 180, 13), -18), (np.arange(-170, -125, 15), -12)]
        for yaws, setback in rows:
            yaws = np.radians(yaws + random.uniform(-1.2, 1.2, len(yaws)))
            feet = self._stand(
                yaws, far_shore(yaws) + setback + random.uniform(0, 5, len(yaws)) + 12 * ramp(yaws, 0.9, 1.5)
            )
            for yaw, foot in zip(yaws, feet, strict=True):
                size = random.uniform((5, 6, 1.9), (7, 8.5, 3.5))
                turn = np.degrees(yaw) + random.uniform(20, 50) + 90 * (random.random() < 0.3)
                self._house(foot, turn, np.append(size[:2], 3 * int(size[2]) + 0.4), size[0] * 0.55)
        for yaw, setback, tall, spire in ((0.4, 17, 24, 15), (0.98, 42, 19, 7), (-2.55, 5, 18, 9)):
            yaws = np.array([yaw + random.uniform(-0.03, 0.03)])
            self._house(
                self._stand(yaws, far_shore(yaws) + setback)[0], np.degrees(yaw) + 40, rgb(5, 5, tall), spire, True
            )

    def _jetty(self) -> None:
        across, _, ahead = rotation_from_angles(self._random.uniform(-22, -16)).T
        for plank in np.arange(TERRACE - 0.1, 17, 0.3):
            tone = self._random.uniform(1.2, 2)
            self._face(plank * ahead + 0.22 * _UP, 0.75 * across, 0.25 * ahead, _TIMBER * tone + 0.07, "boards")
        for post in np.arange(4.3, 17.5, 2.5):
            for foot in (post * ahead - 0.82 * across, post * ahead + 0.82 * across):
                angle, height = self._noise(2, int(1.2 / (self._pixel * post) ** 2) + 9)
                normals = _place(angle * 2 * np.pi, 1)
                grain = 0.9 + 0.25 * np.sin(angle * 90) * np.sin(angle * 23 + 3 * height)
                self._add(foot + 0.07 * normals + 1.1 * height[:, None] * _UP, normals, _TIMBER * grain[:, None])

    def _share_out(self, feet: Floats, area: Floats) -> Ints:
        """For each dab, the index of the thing it belongs to, so that each thing's area is covered."""
        counts = area / (self._pixel * np.linalg.norm(feet - 2 * _UP, axis=1)) ** 2
        return np.repeat(np.arange(len(feet)), counts.astype(int) + 1)

    def _woods(self) -> None:
        random, count = self._random, 5200
        yaw = random.uniform(-np.pi, np.pi, count)
        distance = far_shore(yaw) + 3 + 900 * random.random(count) ** 1.3
        yaw[:16], distance[:16] = random.uniform(1.75, 4.1, 16), random.uniform(20, 48, 16)
        yaw = (yaw + np.pi) % (2 * np.pi) - np.pi
        in_village = (yaw > 0.22) & (yaw < 1.5) & (distance < far_shore(yaw) + 52)
        feet, leaves = (
            self._stand(yaw, distance),
            _LEAVES[random.choice(7, count, p=[0.25, 0.22, 0.2, 0.1, 0.12, 0.07, 0.04])],
        )
        tall = (random.uniform(10, 19, count) * np.where(in_village, 0.5, 1)).astype(np.float32)

        # A conifer's dabs lie along drooping boughs, which wind up the trunk by the golden angle.
        tree = self._share_out(feet, 0.17 * tall**2)
        bough, reach, shade = self._noise(3, len(tree))
        bough, reach, tall = np.floor((1 - np.sqrt(bough)) * 170), reach**0.6, tall[tree]
        twist = (tree % 64).astype(np.float32)
        angle, level = bough * 2.4 + twist, 0.1 + 0.9 * bough / 170
        length = (0.235 * (1 - level) * (0.82 + 0.25 * np.sin(bough * 7.1 + twist)) + 0.003) * reach
        outward = _place(angle, 1)
        spray = (self._noise(len(tree), 3) - 0.5) * ((0.012 + 0.3 * length * (1.1 - reach))[:, None] * rgb(1.6, 1, 1.6))
        shape = outward * length[:, None] + (level - length * (0.75 - 0.45 * reach))[:, None] * _UP + spray
        albedo = leaves[tree] * ((0.15 + 1.05 * reach**2) * (0.6 + 0.8 * shade))[:, None]
        trunk = shade < 0.04
        shape[trunk] = (outward * 0.012 + 0.4 * shade[:, None] * 25 * _UP)[trunk]
        albedo[trunk] = 0.5 * _TIMBER
        self._add(feet[tree] + tall[:, None] * shape, 0.8 * outward + 0.5 * _UP, albedo)

    def _shore(self) -> None:
        random, count = self._random, 60000
        feet = _place(random.uniform(-np.pi, np.pi, count), TERRACE * np.exp(random.exponential(1.1, count) % 3.4))
        inland, distance = self._land.inland(feet[:, 0], feet[:, 2]), np.linalg.norm(feet, axis=1)
        size = random.random(count).astype(np.float32)

        stony = (np.abs(inland + 0.1) < 0.012 * distance + 1.1 * random.random(count) ** 3) & (
            np.arange(count) % 3 == 0
        )
        radius = (0.03 + 0.15 * size[stony] ** 7) * (0.6 + distance[stony] ** 0.5 / 4)
        rock = self._share_out(feet[stony], 7 * radius**2)
        angle, height, grain = self._noise(3, len(rock))
        normals = _place(angle * 2 * np.pi, np.sqrt(1 - height**2), height)
        lumps = 1 + 0.12 * np.sin(3.5 * normals + rock[:, None].astype(np.float32) * rgb(1, 2.3, 3.7)).sum(axis=1)
        tone = (0.3 + 0.8 * ramp(height, 0, 0.6)) * (0.7 + 0.6 * grain) * (0.85 + 0.3 * np.sin(rock * 5.0))
        self._add(
            feet[stony][rock] + normals * (radius[rock] * lumps)[:, None] * rgb(1, 0.65, 1),
            normals,
            _STONE * tone[:, None],
        )

        # Each tuft is three arching blades; some end in a flower.
        grassy = inland > 0.7
        feet, tall = np.repeat(feet[grassy], 3, axis=0), np.repeat(0.07 + 0.2 * size[grassy] ** 2, 3)
        steps = (0.8 * tall / (self._pixel * np.linalg.norm(feet - 2 * _UP, axis=1))).astype(int) + 1
        blade = np.repeat(np.arange(len(feet)), steps)
        t = ((np.arange(len(blade)) - (steps.cumsum() - steps)[blade] + 0.5) / steps[blade]).astype(np.float32)
        angle, dryness = self._noise(2, len(feet))
        drift = 0.55 + 0.45 * np.sin(feet[:, 0] * 0.9 + 2 * np.sin(feet[:, 2] * 0.7))
        lean = _place(angle * 2 * np.pi, 0.2 + 0.6 * dryness)[blade]
        albedo = (
            mix(rgb(0.035, 0.1, 0.015), rgb(0.26, 0.22, 0.05), dryness**2 * drift)[blade] * (0.4 + 0.8 * t)[:, None]
        )
        flower = (blade % 17 == 0) & (t > 0.8)
        albedo[flower] = np.array([[0.8, 0.75, 0.7], [0.8, 0.5, 0.04], [0.4, 0.2, 0.7]])[blade[flower] % 3]
        self._add(feet[blade] + (tall[blade] * t)[:, None] * (_UP + lean * t[:, None]), lean + 0.6 * _UP, albedo)
