"""Houses, towers and the jetty."""

import numpy as np

from world360.engine.demo.dabs import TIMBER, UP, Dabs, place
from world360.engine.demo.landscape import TERRACE, Landscape, far_shore
from world360.engine.demo.noise import ramp, rgb
from world360.native.arrays import Floats
from world360.native.camera import rotation_from_angles

# Reflectances, in percent.
_PLASTER = [[74, 66, 52], [76, 48, 16], [60, 20, 12], [78, 74, 68], [30, 42, 50], [72, 42, 30], [42, 48, 30]]
_TILES = [[36, 10, 5], [26, 9, 5], [9, 9, 11], [42, 16, 7]]
_STOREY, _TILE, _BOARD = 3.0, 0.55, 0.3  # heights in metres
_TOWERS = [(0.4, 17, 24, 15), (0.98, 42, 19, 7), (-2.55, 5, 18, 9)]  # yaw, metres from the shore, wall, spire


def add_village(dabs: Dabs, land: Landscape, random: np.random.Generator) -> None:
    streets = [(np.arange(15 + row, 84, 8.6 - row), 6 + 19 * row) for row in range(4)]
    streets += [(np.arange(128, 180, 13), -18), (np.arange(-170, -125, 15), -12)]
    for degrees, setback in streets:
        yaws = np.radians(degrees + random.uniform(-1.2, 1.2, len(degrees)))
        distances = far_shore(yaws) + setback + random.uniform(0, 5, len(yaws)) + 12 * ramp(yaws, 0.9, 1.5)
        for yaw, foot in zip(yaws, land.stand(yaws, distances), strict=True):
            front, depth, storeys = random.uniform((5, 6, 1.9), (7, 8.5, 3.5))
            turn = np.degrees(yaw) + random.uniform(20, 50) + 90 * (random.random() < 0.3)
            _house(dabs, random, foot, turn, (front, depth, _STOREY * int(storeys) + 0.4), 0.55 * front)
    for yaw, setback, tall, spire in _TOWERS:
        yaws = yaw + random.uniform(-0.03, 0.03, 1)
        [foot] = land.stand(yaws, far_shore(yaws) + setback)
        _house(dabs, random, foot, np.degrees(yaw) + 40, (5, 5, tall), spire, tower=True)


def add_jetty(dabs: Dabs, random: np.random.Generator) -> None:
    across, _, ahead = rotation_from_angles(random.uniform(-22, -16)).T
    for plank in np.arange(TERRACE - 0.1, 17, 0.3):
        colour = TIMBER * random.uniform(1.2, 2) + 0.07
        _courses(dabs, plank * ahead + 0.22 * UP, 0.75 * across, 0.25 * ahead, colour, _BOARD)
    for post in np.arange(4.3, 17.5, 2.5):
        for foot in (post * ahead - 0.82 * across, post * ahead + 0.82 * across):
            angle, height = dabs.noise(2, int(1.4 / dabs.spacing(foot) ** 2) + 9)
            normals = place(angle * 2 * np.pi, 1)
            grain = 0.9 + 0.25 * np.sin(angle * 90) * np.sin(angle * 23 + 3 * height)
            dabs.add(foot + 0.07 * normals + 1.1 * height[:, None] * UP, normals, TIMBER * grain[:, None])


def _house(
    dabs: Dabs, random: np.random.Generator, foot: Floats, turn: float, size: tuple, roof: float, tower: bool = False
) -> None:
    wall, tiles = random.choice(_PLASTER) / 100, random.choice(_TILES) / 100
    if tower:
        wall, tiles = np.divide(_PLASTER[0], 100), rgb(0.07, 0.15, 0.14)
    cellar = 2 if foot[1] < -1 else 0  # on a slope, walls reach down to the lower side
    for side in range(4):
        across, _, ahead = rotation_from_angles(turn + 90 * side).T
        across, out = across * size[side % 2] / 2, -ahead * size[1 - side % 2] / 2
        eaves = foot + size[2] * UP + out
        if out @ eaves < 0:  # it faces the viewer
            _wall(dabs, foot + out - cellar * UP, across, (size[2] + cellar) * UP, wall)
        if tower or side % 2:
            _courses(dabs, eaves + 0.14 * out, 1.14 * across, 1.08 * roof * UP - 1.14 * out, tiles, _TILE, tower)
        else:
            _courses(dabs, eaves, across, roof * UP, 0.8 * wall if wall[2] < 0.35 else TIMBER, _BOARD, pointed=True)


def _face(dabs: Dabs, middle: Floats, across: Floats, up: Floats, pointed: bool) -> tuple[Floats, ...]:
    """A rectangle or triangle rising by `up` from `middle ± across`: its points, its normal, and their (u, v)."""
    half, rise, step = np.linalg.norm(across), np.linalg.norm(up), 0.9 * dabs.spacing(middle + up / 2)
    u, v = np.meshgrid(np.linspace(-1, 1, int(2 * half / step) + 2), np.linspace(0, 1, int(rise / step) + 2))
    kept = np.abs(u) <= 1 - pointed * v
    u, v = u[kept], v[kept]
    return middle + u[:, None] * across + v[:, None] * up, np.cross(up, across) / (half * rise), u, v


def _wall(dabs: Dabs, middle: Floats, across: Floats, up: Floats, colour: Floats) -> None:
    points, normal, u, v = _face(dabs, middle, across, up, False)
    below_eaves = (1 - v) * np.linalg.norm(up)
    albedo = colour * ((0.82 + 0.36 * dabs.noise(len(u))) * (1 - 0.55 * ramp(below_eaves, 1.0, 0.1)))[:, None]
    bay, x = np.divmod((u + 1) / 2 * round(np.linalg.norm(across) / 1.25), 1)
    floor, y = np.divmod(below_eaves / _STOREY, 1)
    x, y = np.abs(x - 0.5), np.abs(y - 0.55)
    albedo[(x < 0.33) & (y < 0.25)] = 0.3 * colour[::-1]  # shutters
    albedo[(x < 0.2) & (y < 0.28)] = 0.8  # frames
    glass, lamp = (x < 0.16) & (y < 0.23), np.sin(bay * 12.9 + floor * 7.7 + middle[0] * 5) > 0.75
    albedo[glass] = np.where(lamp[glass, None], rgb(3.2, 1.5, 0.35), rgb(0.03, 0.04, 0.06))
    dabs.add(points, normal, albedo)


def _courses(
    dabs: Dabs, middle: Floats, across: Floats, up: Floats, colour: Floats, pitch: float, pointed: bool = False
) -> None:
    """Rows of tiles or boards."""
    points, normal, u, v = _face(dabs, middle, across, up, pointed)
    course, within = np.divmod(v * np.linalg.norm(up) / pitch, 1)
    grain = 0.12 * np.sin(course**2) + 0.1 * np.sin(40 * within + 2 * np.sin(4 * u + 9 * middle[2]))
    tone = (0.55 + 0.45 * ramp(within, 0.05, 0.3)) * (0.82 + 0.36 * dabs.noise(len(u)) + grain)
    dabs.add(points, normal, colour * tone[:, None])
