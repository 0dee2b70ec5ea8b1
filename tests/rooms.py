"""Furnished rooms with known depth, and walks through them.

room = make_room(seed=1)
for camera in walk(seed=1, frames=24, size=(2048, 1024)):
    image, depth = room.render(camera)

The floor is at y = +EYE_HEIGHT, and walks stay near y = 0 in a clear aisle along z.
"""

import math
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from world360.native.camera import PANORAMIC, Camera, rotation_from_angles
from world360.native.parallel import inline, kernel, run_parallel
from world360.recon.rig.structure import moved

EYE_HEIGHT = 1.6
TEXELS = 512
MIP_LEVELS = 8
LIGHT_CELL = 0.15
PLASTER, PLANKS, BRICKS, PAINTING, FABRIC, BOOKS, TILES, CLOUDS = range(8)
# Rows of the table of solids. Each is a box turned about y or, if ROUND, the ellipsoid inside that box.
X, Y, Z, HALF_X, HALF_Y, HALF_Z, COS, SIN, ROUND, MATERIAL, TEXELS_PER_METRE, RED, GREEN, BLUE = range(14)


@dataclass(frozen=True, eq=False)
class Room:
    solids: np.ndarray  # [14, N]
    textures: np.ndarray  # [material, texels of all mip levels, 3]
    light: np.ndarray  # [X, Y, Z] brightness on a grid that is centred on the origin

    def render(self, camera):
        """The anti-aliased picture [H, W, 3], and the distance [H, W] along each pixel's ray (inf for sky)."""
        image = np.empty((camera.height, camera.width, 3), np.uint8)
        depth = np.empty((camera.height, camera.width), np.float32)
        faces = np.empty(depth.shape, np.float32)
        lens = 0.0 if camera.is_panoramic else camera.focal
        pose = np.column_stack([camera.rotation, camera.position]).astype(np.float32)
        scene = (self.solids, self.textures, self.light, pose, lens, image, depth, faces)
        run_parallel(_render_rows, camera.height, *scene, np.ones(depth.shape, np.uint8))
        edges = cv2.morphologyEx(faces, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
        run_parallel(_render_rows, camera.height, *scene, edges * np.uint8(3))
        return image, depth


def walk(seed=0, frames=24, size=(512, 256), fov_x=PANORAMIC, length=3.0, turn=25.0, shake=3.0):
    """Cameras along a gently winding path that advances `length` metres along +z.

    They look up to `turn` degrees to each side, starting at yaw 0, and pitch and roll by up to `shake` degrees.
    """
    phase = np.random.default_rng(seed).uniform(0, math.tau, 5)
    cameras = []
    for t in np.linspace(0, 1, frames):
        sway, bob = 0.12 * math.sin(5 * t + phase[0]), 0.012 * math.sin(17 * t + phase[1])
        yaw = turn * (math.sin(3 * t + phase[2]) - math.sin(phase[2])) / 2
        pitch, roll = shake * math.sin(9 * t + phase[3]), shake * math.sin(7 * t + phase[4])
        position = length * np.array([sway, bob, t - 0.5])
        cameras.append(Camera(*size, fov_x, rotation_from_angles(yaw, pitch, roll), position))
    return cameras


def world_from_room(cameras, truth):
    """The similarity that takes the true cameras onto those found, as a function of a camera."""
    turn = Rotation.from_matrix([a.rotation @ b.rotation.T for a, b in zip(cameras, truth, strict=True)])
    turn = turn.mean().as_matrix()
    found, true = np.array([c.position for c in cameras]), np.array([c.position for c in truth]) @ turn.T
    scale = math.sqrt(found.var(axis=0).sum() / true.var(axis=0).sum())
    shift = found.mean(axis=0) - scale * true.mean(axis=0)
    return lambda camera: moved(camera, turn, shift, scale)


def path_error(cameras, truth):
    """The root-mean-square miss of the positions, in any axes and scale, as a share of the path's length."""
    found, true = (np.array([camera.position for camera in path]) for path in (cameras, truth))
    found, true = found - found.mean(axis=0), true - true.mean(axis=0)
    miss = Rotation.align_vectors(true, found)[0].apply(found) * np.linalg.norm(true) / np.linalg.norm(found) - true
    return np.linalg.norm(miss) / math.sqrt(len(true)) / np.linalg.norm(np.diff(true, axis=0), axis=1).sum()


@cache
def make_room(seed=0, sky=False, blank=False, length=9.0):
    """A room `length` metres long. With `sky` it has no ceiling; with `blank`, one wall and the ceiling are plain."""
    rng = np.random.default_rng(seed)
    half_x, half_z, floor = rng.uniform(2.8, 3.6), length / 2, EYE_HEIGHT
    top = floor - rng.uniform(2.9, 3.4)
    solids = []

    def add(centre, half, material, yaw=0.0, period=2.0, round_=False, tint=None):
        tint = rng.uniform(0.6, 1.1) * rng.uniform(0.75, 1.1, 3) if tint is None else tint
        solids.append([*centre, *half, math.cos(yaw), math.sin(yaw), round_, material, TEXELS / period, *tint])

    def stand(x, z, half, material, lift=0.0, **options):
        add((x, floor - lift - half[1], z), half, material, **options)

    white, tall, plain = (1, 1, 1), (floor - top) / 2, 1e4 if blank else 4.0
    add((0, floor + 0.1, 0), (half_x, 0.1, half_z), TILES if sky else PLANKS, period=3.5, tint=white)
    if not sky:
        add((0, top - 0.1, 0), (half_x, 0.1, half_z), PLASTER, period=plain, tint=white)
    stand(-half_x - 0.1, 0, (0.1, tall, half_z + 0.2), BRICKS, period=4.0, tint=white)
    stand(half_x + 0.1, 0, (0.1, tall, half_z + 0.2), PLASTER, period=plain, tint=(0.85, 0.92, 0.85))
    stand(0, half_z + 0.1, (half_x, tall, 0.1), PLASTER, period=4.0, tint=(1, 0.88, 0.72))
    stand(0, -half_z - 0.1, (half_x, tall, 0.1), TILES, period=4.0, tint=(0.8, 0.9, 1))
    stand(rng.uniform(-0.4, 0.4), rng.uniform(-1, 1), (0.9, 0.01, 1.3), FABRIC, yaw=rng.uniform(-0.3, 0.3))
    for end in (-1, 1):
        stand(end * rng.uniform(1, 1.6), end * half_z, (0.9, 1.05, 0.35), BOOKS, period=2.4, tint=white)
        stand(-end * 1.2, end * half_z, (0.7, 0.5, 0.04), PAINTING, lift=1.2, tint=white)
    for z in np.arange(1.5 - half_z, half_z - 1, 2.0):
        add((0, top + 0.08, z), (half_x, 0.08, 0.07), PLANKS)
        for side in (-1, 1):
            x, at, yaw = side * rng.uniform(1.8, half_x - 0.7), z + rng.uniform(-0.3, 0.3), rng.uniform(-0.5, 0.5)
            if side < 0 or not blank:
                frame = (0.04, rng.uniform(0.3, 0.5), rng.uniform(0.3, 0.6))
                stand(side * half_x, at, frame, PAINTING, lift=rng.uniform(1.1, 1.5), tint=white)
            match rng.integers(4):
                case 0:  # a pillar
                    stand(x, at, (0.18, tall, 0.18), rng.choice([BRICKS, TILES]), yaw=yaw, period=3.0)
                case 1:  # a table with a vase
                    stand(x, at, (0.42, 0.03, 0.6), PLANKS, lift=0.72, yaw=yaw)
                    stand(x, at, (0.07, 0.36, 0.07), PLANKS, yaw=yaw)
                    stand(x, at, (0.14, 0.22, 0.14), PAINTING, lift=0.76, round_=True)
                case 2:  # a sofa
                    cloth = rng.uniform(0.5, 1.1, 3)
                    stand(x, at, (0.42, 0.22, 0.8), FABRIC, tint=cloth)
                    stand(x + side * 0.45, at, (0.12, 0.45, 0.82), FABRIC, tint=cloth)
                case _:  # a shrub in a tub
                    stand(x, at, (0.25, 0.25, 0.25), PLANKS, yaw=yaw)
                    stand(x, at, (0.38, 0.55, 0.38), PAINTING, 0.45, period=0.8, round_=True, tint=(0.4, 0.8, 0.3))

    table = np.ascontiguousarray(np.array(solids, np.float32).T)
    light = np.empty([2 * math.ceil(extent / LIGHT_CELL) + 5 for extent in (half_x, 1.9, half_z)], np.float32)
    lamps = rng.uniform((-1.2, top + 0.3, 1 - half_z), (1.2, top + 0.7, half_z - 1), (10, 3)).astype(np.float32)
    run_parallel(_bake_light, len(light), table, lamps, light)
    return Room(table, _textures(rng), light)


def _textures(rng):
    """One tile for each material, in the order of their names, with its mip levels laid end to end."""
    frequency = np.hypot(np.fft.fftfreq(TEXELS)[:, None], np.fft.rfftfreq(TEXELS)[None]) + 2 / TEXELS
    y, x = np.mgrid[:TEXELS, :TEXELS]

    def noise(slope=1.2):  # the spectrum of natural pictures falls about as 1/f
        field = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(TEXELS, TEXELS))) / frequency**slope)
        return ((field - field.mean()) / field.std())[..., None]

    def blocks(wide, high, colour, spread, joint, stagger=True):
        row = y // high
        shifted = (x + stagger * rng.integers(TEXELS, size=TEXELS)[row]) % TEXELS
        shades = 1 + spread * (rng.normal(size=(128, 128, 1)) + 0.3 * rng.normal(size=(128, 128, 3)))
        inside = (shifted % wide > 0) & (y % high > 0)
        return np.where(inside[..., None], colour * shades[row, shifted // wide], joint) * (1 + 0.07 * noise())

    def leaves(count, palette):  # overlapping discs of all sizes have the edges of natural pictures
        tile = np.full((TEXELS, TEXELS, 3), palette[0], np.uint8)
        for radius in np.sort(np.minimum(4 / rng.uniform(size=count) ** 0.6, 90))[::-1]:
            colour = palette[rng.integers(len(palette))] * rng.uniform(0.8, 1.1)
            cv2.circle(tile, rng.integers(TEXELS, size=2).tolist(), int(radius), colour.tolist(), -1, cv2.LINE_AA)
        return tile * (1 + 0.05 * noise())

    grain = cv2.blur(noise(0.7), (25, 1))[..., None]
    shelves = blocks(8, 64, np.array([135, 105, 95]), 0.3, 50, stagger=False)
    tiles = [
        np.array([215, 210, 200]) * (1 + 0.045 * noise()),
        blocks(128, 16, np.array([165, 118, 75]), 0.12, 70) * (1 + 0.12 * grain),
        blocks(32, 16, np.array([165, 92, 70]), 0.14, 175),
        leaves(700, rng.uniform(40, 230, (6, 3))),
        leaves(900, 150 + rng.uniform(-35, 35, (4, 3))),
        np.where((y % 64 < 12)[..., None], np.array([85, 60, 40]), shelves),
        blocks(64, 64, np.array([185, 180, 170]), 0.08, 110, stagger=False),
        np.array([110, 160, 225]) + np.array([60, 40, 12]) * np.clip(noise(1.7), 0, 2),
    ]
    pyramids = []
    for tile in tiles:
        tile = cv2.GaussianBlur(tile.astype(np.float32), (0, 0), 0.6)
        sizes = [(TEXELS >> level,) * 2 for level in range(MIP_LEVELS)]
        pyramids.append(
            np.concatenate([cv2.resize(tile, s, interpolation=cv2.INTER_AREA).reshape(-1, 3) for s in sizes])
        )
    return np.array(pyramids, np.float32)


@inline
def _to_solid(solids, n, x, y, z):
    """A world vector in the axes of solid `n`, in units of its half sizes."""
    c, s = solids[COS, n], solids[SIN, n]
    return (c * x - s * z) / solids[HALF_X, n], y / solids[HALF_Y, n], (s * x + c * z) / solids[HALF_Z, n]


@kernel
def _nearest(solids, px, py, pz, dx, dy, dz, distances):
    one, miss = np.float32(1), np.float32(np.inf)
    for n in range(solids.shape[1]):
        ox, oy, oz = _to_solid(solids, n, px - solids[X, n], py - solids[Y, n], pz - solids[Z, n])
        u, v, w = _to_solid(solids, n, dx, dy, dz)
        a, b = u * u + v * v + w * w, ox * u + oy * v + oz * w
        ball = (-b - np.sqrt(b * b - a * (ox * ox + oy * oy + oz * oz - one))) / a
        u, v, w = one / u, one / v, one / w
        enter = max(-ox * u - abs(u), -oy * v - abs(v), -oz * w - abs(w))
        leave = min(-ox * u + abs(u), -oy * v + abs(v), -oz * w + abs(w))
        distance = ball if solids[ROUND, n] > 0 else enter
        distances[n] = distance if (enter < leave) & (distance > 0) else miss
    hit, nearest = -1, miss
    for n in range(solids.shape[1]):
        if distances[n] < nearest:
            hit, nearest = n, distances[n]
    return hit, nearest


@kernel
def _bake_light(start, stop, solids, lamps, light):
    distances = np.empty(solids.shape[1], np.float32)
    for i in range(start, stop):
        for j in range(light.shape[1]):
            for k in range(light.shape[2]):
                x = np.float32((i - light.shape[0] // 2) * LIGHT_CELL)
                y = np.float32((j - light.shape[1] // 2) * LIGHT_CELL)
                z = np.float32((k - light.shape[2] // 2) * LIGHT_CELL)
                total = 0.0
                for lamp in lamps:
                    if _nearest(solids, x, y, z, lamp[0] - x, lamp[1] - y, lamp[2] - z, distances)[1] > 1:
                        total += 1 / (1 + 0.05 * ((lamp[0] - x) ** 2 + (lamp[1] - y) ** 2 + (lamp[2] - z) ** 2))
                light[i, j, k] = 0.55 + 0.75 * total / len(lamps)


@inline
def _brightness(light, x, y, z):
    x, y, z = x / LIGHT_CELL + light.shape[0] // 2, y / LIGHT_CELL + light.shape[1] // 2, z / LIGHT_CELL
    z += light.shape[2] // 2
    i, j, k = int(x), int(y), int(z)
    i, j, k = min(max(i, 0), light.shape[0] - 2), min(max(j, 0), light.shape[1] - 2), min(max(k, 0), light.shape[2] - 2)
    total = 0.0
    for a in range(2):
        for b in range(2):
            for c in range(2):
                total += light[i + a, j + b, k + c] * abs((1 - a - x + i) * (1 - b - y + j) * (1 - c - z + k))
    return total


@inline
def _add_texel(textures, material, u, v, footprint, gain, colour):
    """Add a trilinear sample; coordinates and footprint are in texels of the finest level."""
    detail = min(max(math.log2(footprint), 0.0), MIP_LEVELS - 1.001)
    for level in range(int(detail), math.ceil(detail) + 1):
        side = TEXELS >> level
        first = 4 * (TEXELS * TEXELS - side * side) // 3
        x, y = u * side / TEXELS - 0.5, v * side / TEXELS - 0.5
        i, j = math.floor(x), math.floor(y)
        for a in range(2):
            for b in range(2):
                weight = gain * (1 - abs(detail - level)) * abs((1 - a - x + i) * (1 - b - y + j))
                texel = first + ((j + b) & (side - 1)) * side + ((i + a) & (side - 1))
                for channel in range(3):
                    colour[channel] += weight * textures[material, texel, channel]


@kernel
def _render_rows(start, stop, solids, textures, light, pose, focal, image, depth, faces, samples):
    """Shade each pixel with `samples`² rays. A `focal` of 0 means a panorama."""
    height, width = depth.shape
    distances, colour, total = np.empty(solids.shape[1], np.float32), np.empty(3), np.empty(3)
    for row in range(start, stop):
        for column in range(width):
            count = int(samples[row, column])
            total[:] = 0
            for sample in range(count * count):
                x = column + (sample % count + 0.5) / count - width / 2
                y = row + (sample // count + 0.5) / count - height / 2
                if focal > 0:
                    pixel = 1 / math.sqrt(x * x + y * y + focal * focal)
                    x, y, z = x * pixel, y * pixel, focal * pixel
                else:
                    pixel, level = math.tau / width, math.cos(y * math.pi / height)
                    x, y, z = level * math.sin(x * pixel), math.sin(y * math.pi / height), level * math.cos(x * pixel)
                dx = np.float32(pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z)
                dy = np.float32(pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z)
                dz = np.float32(pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z)
                n, distance = _nearest(solids, pose[0, 3], pose[1, 3], pose[2, 3], dx, dy, dz, distances)
                colour[:] = 0
                face = 0
                if n < 0:
                    scale = 200 / (abs(dy) + 0.3)
                    _add_texel(textures, CLOUDS, dx * scale, dz * scale, pixel * scale, 1.0, colour)
                    total += colour
                else:
                    px, py, pz = pose[0, 3] + distance * dx, pose[1, 3] + distance * dy, pose[2, 3] + distance * dz
                    a, b, c = _to_solid(solids, n, px - solids[X, n], py - solids[Y, n], pz - solids[Z, n])
                    across, down, along = a * solids[HALF_X, n], b * solids[HALF_Y, n], c * solids[HALF_Z, n]
                    if solids[ROUND, n] > 0:
                        u, v = math.atan2(a, c) * solids[HALF_X, n], down
                    elif abs(b) > max(abs(a), abs(c)):
                        face, u, v, a, c = 1, along, across, np.float32(0), np.float32(0)
                    elif abs(a) > abs(c):
                        face, u, v, b, c = 2, along, down, np.float32(0), np.float32(0)
                    else:
                        face, u, v, a, b = 3, across, down, np.float32(0), np.float32(0)
                    nx, nz = solids[COS, n] * a + solids[SIN, n] * c, solids[COS, n] * c - solids[SIN, n] * a
                    gain = (0.93 - 0.07 * b + 0.05 * nx) * _brightness(
                        light, px + 0.2 * nx, py + 0.2 * b, pz + 0.2 * nz
                    )
                    scale = solids[TEXELS_PER_METRE, n]
                    footprint = scale * pixel * distance / max(abs(nx * dx + b * dy + nz * dz), 0.05) ** 0.7
                    u, v = u * scale + 97 * n, v * scale + 61 * n
                    _add_texel(textures, int(solids[MATERIAL, n]), u, v, footprint, gain, colour)
                    for channel in range(3):
                        total[channel] += colour[channel] * solids[RED + channel, n]
                if count == 1:
                    depth[row, column], faces[row, column] = distance, 4 * n + face
            for channel in range(3 if count else 0):
                image[row, column, channel] = min(max(total[channel] / (count * count) + 0.5, 0.0), 255.0)
