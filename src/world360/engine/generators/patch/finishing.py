"""What no piece can supply: the depth of a clear sky, a sky or floor that was never seen, and a near floor's grain."""

import cv2
import numpy as np

from world360.engine.generators.patch.backdrop import DOWN, UP, Backdrop, Kind
from world360.engine.generators.patch.grid import fractal, ramp, shrunk
from world360.engine.generators.patch.levelling import Levelled
from world360.engine.generators.patch.quilt import ABOVE, BELOW, Quilt
from world360.engine.generators.patch.scene import Scene, to_colours, to_tones
from world360.native.arrays import Floats

ZENITH, HAZE, CLOUD = np.array([[72, 124, 200], [205, 218, 232], [240, 241, 244]], np.float32)  # on a clear day
EARTH = np.array([104, 100, 78], np.float32)


def finish(quilt: Quilt, levelled: Levelled) -> tuple[Floats, Floats, Floats]:
    """Each cell's colour [H, W, 3], and how much [H, W] of its piece's detail and of the grain it shows."""
    scene, above, below, random = quilt.scene, quilt.backdrops[ABOVE], quilt.backdrops[BELOW], quilt.random
    tones, contrast = levelled.tones.copy(), levelled.contrast.copy()
    far = ramp(quilt.beyond, 0, 25)
    if above.kind is Kind.SKY:
        _deepen_sky(scene, above, quilt.beyond, tones)
    else:
        tones += (0.04 * far * (scene.latitudes > 0) * _mottle(scene, 2, 3, random))[..., None]
    tones += (far * (scene.latitudes < 0) * (0.05 * _mottle(scene, 2.5, 3, random) - 0.06))[..., None]
    colours = to_colours(tones)

    grain = np.where(scene.latitudes < 0, far, 0)
    for backdrop in (above, below):
        if backdrop.kind in (Kind.WALL, Kind.UNSEEN):
            invent = _room if backdrop.kind is Kind.WALL else _distance
            cover, share = invent(scene, backdrop, random)
            share = share * ramp(scene.gaps, 0, 2)
            colours += share[..., None] * (cover - colours)
            contrast *= 1 - share
    return colours, contrast, grain.astype(np.float32)


def _mottle(scene: Scene, frequency: float, octaves: int, random: np.random.Generator) -> Floats:
    """Noise on a low dome above and below, so that it recedes towards the horizon like clouds or a floor."""
    x, y, z = np.moveaxis(scene.cells.rays.reshape(*scene.shape, 3), -1, 0)
    distance = frequency / (np.abs(y) + 0.25)
    return fractal(x * distance, z * distance, octaves, random)


def _deepen_sky(scene: Scene, sky: Backdrop, beyond: Floats, tones: Floats) -> None:
    """Blue sky grows deeper towards the zenith. Clouds keep their colour."""
    blueness = ramp(tones[..., 2] - np.maximum(tones[..., 0], 2 * tones[..., 1] - tones[..., 2] - 0.1), 0, 0.22)
    clear = sky.own & (blueness > 0.15) & (scene.latitudes > 0.5 * scene.top)
    if clear.any():
        seen = np.average(tones[clear], axis=0, weights=blueness[clear] ** 2)
        zenith = to_tones(ZENITH * to_colours(seen)[2] / 235)
        depth = np.sin(np.radians(np.minimum(beyond, 60) * 1.5)) * (scene.latitudes > 0)
        tones += (0.8 * depth * blueness)[..., None] * np.minimum(zenith - seen, -0.1).astype(np.float32)


def _clearance(scene: Scene, side: int, outline: Floats) -> float:
    """The least factor by which an outline, as tangents of latitude [W], clears everything known on one side."""
    return float((np.tan(np.radians(side * scene.latitudes)) / outline)[scene.fixed].max())


def _room(scene: Scene, wall: Backdrop, random: np.random.Generator) -> tuple[Floats, Floats]:
    """The ceiling or floor of a square room, just out of sight, and its share of each cell."""
    facing = np.angle((scene.seen.sum(axis=0) * np.exp(1j * np.radians(scene.longitudes))).sum())
    bearings = np.radians(scene.longitudes) - facing
    outline = np.maximum(np.abs(np.cos(bearings)), np.abs(np.sin(bearings)))
    edge = np.degrees(np.arctan(outline * max(1.08 * _clearance(scene, wall.side, outline), 0.4)))
    past = wall.side * scene.latitudes - edge
    colour = scene.tones[scene.seen].mean(axis=0)
    colour = to_colours((colour + colour.mean()) / 2) * (1.15 if wall.side == UP else 0.62)
    light = 0.8 + 0.25 * ramp(past, -4, 22) + (0.02 if wall.side == UP else 0.06) * _mottle(scene, 4, 5, random)
    return colour * light[..., None], ramp(past, -scene.cell_degrees, scene.cell_degrees)


def _distance(scene: Scene, unseen: Backdrop, random: np.random.Generator) -> tuple[Floats, Floats]:
    """A sky behind hazy hills, or land under a seen sky, and its share of each cell."""
    seen = to_colours(scene.tones[scene.seen])
    daylight = min(float(np.percentile(seen.max(axis=1), 90)) / 170, 1)
    bearings = np.radians(scene.longitudes)[None]
    hills = np.maximum(0.8 + 0.6 * fractal(3 * np.sin(bearings), 3 * np.cos(bearings), 5, random), 0)
    known = np.degrees(np.arctan(max(_clearance(scene, unseen.side, np.ones(scene.shape[1])), 0)))
    past = unseen.side * (scene.latitudes - hills) - known
    share = ramp(past, -scene.cell_degrees, scene.cell_degrees)
    if unseen.side == DOWN:
        land = daylight * EARTH * (1 + 0.12 * _mottle(scene, 4, 6, random))[..., None]
        return land + 0.4 * ramp(past, 8, -4)[..., None] * (seen.mean(axis=0) - land), share

    # Only vegetation says that this is outdoors. Otherwise a grey vault passes for a ceiling or for overcast.
    outdoors = ramp(np.mean(seen[:, 1] > np.maximum(seen[:, 0], seen[:, 2]) + 4), 0.05, 0.2)
    height = np.sqrt(np.sin(np.radians(np.maximum(scene.latitudes, 0))))[..., None]
    sky = HAZE + height * (ZENITH - HAZE)
    billows = _mottle(scene, 2, 6, random)
    cloud = CLOUD * (1 - 0.13 * ramp(billows, 0.9, 2.4))[..., None]
    sky = sky + (ramp(billows, 0.3, 1.4) * ramp(past, 0, 10))[..., None] * (cloud - sky)
    grey = (205 - 40 * height + 3 * billows[..., None]) * (0.7 + 0.3 * seen.mean(axis=0) / (seen.mean() + 1))
    haze = 0.55 * ramp(past, -22, 4) ** 2 * ramp(scene.gaps, 0, 8)
    return daylight * (grey + outdoors * (sky - grey)), np.maximum(share, haze)


def make_grain(scene: Scene, ground: Backdrop, random: np.random.Generator) -> Floats:  # -> [S, S], tiling
    """The ground's finest detail at its own scale, as changes of tone, shuffled into a tile."""
    half, blocks = 6, 43
    height, width = scene.source.shape[:2]
    rows, columns = np.nonzero(shrunk(ground.own, 2))
    picks = random.choice(len(rows), 4 * blocks**2, p=(chances := (rows - rows.min() + 1.0) ** 2) / chances.sum())
    offsets, zoom = np.arange(-half - 3, half + 3), height / scene.shape[0]
    ys = np.clip(((rows[picks, None] + 0.5) * zoom).astype(int) + offsets, 0, height - 1)
    xs = (((columns[picks, None] + 0.5) * zoom).astype(int) + offsets) % width
    swatches = to_tones(scene.source[ys[:, :, None], xs[:, None], 1])  # [4 B², 2 half + 6, 2 half + 6]
    strip = swatches.reshape(-1, len(offsets))
    swatches = (strip - cv2.GaussianBlur(strip, (7, 7), 1.3)).reshape(swatches.shape)[:, 3:-3, 3:-3]
    limit = 2.5 * np.median(swatches.std(axis=(1, 2)))
    swatches = np.clip(swatches, -limit, limit)
    if ground.kind is not Kind.GROUND:
        swatches = 0.2 * swatches + 0.015 * random.standard_normal(swatches.shape, np.float32)
    swatches = np.where(random.random((len(picks), 1, 1)) < 0.5, swatches, swatches.transpose(0, 2, 1))
    window = np.sin((np.arange(2 * half) + 0.5) * np.pi / (2 * half))  # overlaps keep the variance
    layers = (swatches * np.outer(window, window)).reshape(2, 2, blocks, blocks, 2 * half, 2 * half)
    layers = layers.transpose(0, 1, 2, 4, 3, 5).reshape(2, 2, 2 * half * blocks, -1)
    return np.sum([np.roll(layers[i, j], (i * half, j * half), (0, 1)) for i, j in np.ndindex(2, 2)], 0, np.float32)
