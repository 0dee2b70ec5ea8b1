"""Trees, rocks and grass."""

import numpy as np

from world360.engine.demo.dabs import TIMBER, UP, Dabs, place
from world360.engine.demo.landscape import TERRACE, Landscape, far_shore
from world360.engine.demo.noise import mix, ramp, rgb
from world360.native.arrays import Floats

# Spruces, then autumn larches: reflectances in percent, and how common each is.
_LEAVES = np.array([[3, 8, 3], [4, 10, 3], [2, 7, 4], [8, 13, 3], [45, 27, 3], [22, 22, 3], [48, 15, 2]], np.float32)
_LEAF_SHARES = [0.25, 0.22, 0.2, 0.1, 0.12, 0.07, 0.04]
_PETALS = np.array([[0.8, 0.75, 0.7], [0.8, 0.5, 0.04], [0.4, 0.2, 0.7]])
_TREES, _NEAR_TREES, _BOUGHS, _SHORE_SPOTS = 5200, 16, 170, 60000


def add_woods(dabs: Dabs, land: Landscape, random: np.random.Generator) -> None:
    yaw = random.uniform(-np.pi, np.pi, _TREES)
    distance = far_shore(yaw) + 3 + 900 * random.random(_TREES) ** 1.3
    yaw[:_NEAR_TREES] = (random.uniform(1.75, 4.1, _NEAR_TREES) + np.pi) % (2 * np.pi) - np.pi
    distance[:_NEAR_TREES] = random.uniform(20, 48, _NEAR_TREES)
    in_village = (yaw > 0.22) & (yaw < 1.5) & (distance < far_shore(yaw) + 52)
    feet, leaves = land.stand(yaw, distance), random.choice(_LEAVES, _TREES, p=_LEAF_SHARES) / 100
    tall = (random.uniform(10, 19, _TREES) * np.where(in_village, 0.5, 1)).astype(np.float32)

    # A conifer's dabs lie along drooping boughs, which wind up the trunk by the golden angle.
    tree = dabs.share_out(feet, 0.17 * tall**2)
    bough, reach, shade = dabs.noise(3, len(tree))
    bough, reach, twist = np.floor((1 - np.sqrt(bough)) * _BOUGHS), reach**0.6, (tree % 64).astype(np.float32)
    outward, level = place(bough * 2.4 + twist, 1), 0.1 + 0.9 * bough / _BOUGHS
    length = (0.235 * (1 - level) * (0.82 + 0.25 * np.sin(bough * 7.1 + twist)) + 0.003) * reach
    spray = (dabs.noise(len(tree), 3) - 0.5) * (0.012 + 0.3 * length * (1.1 - reach))[:, None] * rgb(1.6, 1, 1.6)
    shape = outward * length[:, None] + (level - length * (0.75 - 0.45 * reach))[:, None] * UP + spray
    albedo = leaves[tree] * ((0.15 + 1.05 * reach**2) * (0.6 + 0.8 * shade))[:, None]
    trunk = shade < 0.04
    shape[trunk], albedo[trunk] = 0.012 * outward[trunk] + 10 * shade[trunk, None] * UP, 0.5 * TIMBER
    dabs.add(feet[tree] + tall[tree, None] * shape, 0.8 * outward + 0.5 * UP, albedo)


def add_shore(dabs: Dabs, land: Landscape, random: np.random.Generator) -> None:
    yaw = random.uniform(-np.pi, np.pi, _SHORE_SPOTS)
    distance = TERRACE * np.exp(random.exponential(1.1, _SHORE_SPOTS) % 3.4)
    feet = place(yaw, distance)
    inland, (size, scatter) = land.inland(feet[:, 0], feet[:, 2]), random.random((2, _SHORE_SPOTS)).astype(np.float32)
    stony = (np.abs(inland + 0.1) < 0.012 * distance + 1.1 * scatter**3) & (np.arange(_SHORE_SPOTS) % 3 == 0)
    _rocks(dabs, feet[stony], (0.03 + 0.15 * size[stony] ** 7) * (0.6 + distance[stony] ** 0.5 / 4))
    grassy = np.flatnonzero(inland > 0.7).repeat(3)  # three blades to a tuft
    _grass(dabs, feet[grassy], 0.07 + 0.2 * size[grassy] ** 2)


def _rocks(dabs: Dabs, feet: Floats, radius: Floats) -> None:
    rock = dabs.share_out(feet, 8 * radius**2)
    angle, height, grain = dabs.noise(3, len(rock))
    normals = place(angle * 2 * np.pi, np.sqrt(1 - height**2), height)
    lumps = 1 + 0.12 * np.sin(3.5 * normals + rock[:, None].astype(np.float32) * rgb(1, 2.3, 3.7)).sum(axis=1)
    tone = (0.3 + 0.8 * ramp(height, 0, 0.6)) * (0.7 + 0.6 * grain) * (0.85 + 0.3 * np.sin(rock * 5.0))
    points = feet[rock] + normals * (radius[rock] * lumps)[:, None] * rgb(1, 0.65, 1)
    dabs.add(points, normals, rgb(0.21, 0.19, 0.165) * tone[:, None])


def _grass(dabs: Dabs, feet: Floats, tall: Floats) -> None:
    """Arching blades, in green and dry drifts; some end in a flower."""
    steps = (0.8 * tall / dabs.spacing(feet)).astype(int) + 1
    blade = np.repeat(np.arange(len(feet)), steps)
    along = ((np.arange(len(blade)) - (steps.cumsum() - steps)[blade] + 0.5) / steps[blade]).astype(np.float32)[:, None]
    angle, dryness = dabs.noise(2, len(feet))
    drift = 0.55 + 0.45 * np.sin(feet[:, 0] * 0.9 + 2 * np.sin(feet[:, 2] * 0.7))
    lean = place(angle * 2 * np.pi, 0.2 + 0.6 * dryness)[blade]
    albedo = mix(rgb(0.035, 0.1, 0.015), rgb(0.26, 0.22, 0.05), dryness**2 * drift)[blade] * (0.4 + 0.8 * along)
    flower = (blade % 17 == 0) & (along[:, 0] > 0.8)
    albedo[flower] = _PETALS[blade[flower] % 3]
    dabs.add(feet[blade] + tall[blade, None] * along * (UP + lean * along), lean + 0.6 * UP, albedo)
