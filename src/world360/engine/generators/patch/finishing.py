"""What no piece can supply: the depth of a clear sky, a sky or floor that was never seen, and a near floor's grain."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from world360.engine.generators.patch.backdrop import Backdrop, Kind, past_walls
from world360.engine.generators.patch.grid import blur, circular_noise, fractal, ramp
from world360.engine.generators.patch.guidance import cap_tone
from world360.engine.generators.patch.quilt import ABOVE, BELOW, Quilt
from world360.engine.generators.patch.scene import UP, Scene, to_colours, to_tones
from world360.native.arrays import Floats
from world360.native.patch_render import Plan

ZENITH, HAZE, CLOUD = np.array([[78, 128, 198], [205, 218, 232], [240, 241, 244]], np.float32)  # on a clear day
GRASS, EARTH = np.array([[88, 104, 60], [128, 120, 88]], np.float32)


class _Cover(NamedTuple):
    colours: Floats  # [H, W, 3]
    share: Floats  # [H, W]


def finish(quilt: Quilt, plan: Plan) -> Plan:
    scene, above, below, random = quilt.scene, quilt.backdrops[ABOVE], quilt.backdrops[BELOW], quilt.random
    tones, contrast = to_tones(plan.colours), plan.contrast.copy()
    far = ramp(quilt.beyond, 0, 25)
    if above.kind is Kind.SKY:
        _deepen_sky(scene, above, quilt.beyond, tones)
        veil = 0.14 * far * (scene.latitudes > 0) * ramp(_mottle(scene, 1.3, 6, random), -0.3, 2.2)  # high, thin cloud
        tones += veil[..., None] * (tones.max(axis=2, keepdims=True) + 0.15 - tones)
    else:
        tones += (0.02 * far * (scene.latitudes > 0) * _mottle(scene, 2, 3, random))[..., None]
    tones += (far * (scene.latitudes < 0) * (0.025 * _mottle(scene, 2.5, 3, random) - 0.05))[..., None]
    colours = to_colours(tones)

    graininess = far
    for backdrop in (above, below):
        for cover in _covers(scene, backdrop, colours, random):
            share = cover.share * ramp(scene.gaps, 0, 2)
            colours += share[..., None] * (cover.colours - colours)
            contrast *= 1 - share
            graininess = np.where(backdrop.side * scene.latitudes > 0, share, graininess)
    return plan._replace(colours=colours, contrast=contrast, graininess=graininess)


def _covers(scene: Scene, backdrop: Backdrop, colours: Floats, random: np.random.Generator) -> Iterator[_Cover]:
    """What is made up on one side. Each cover is laid on `colours` before the next is asked for."""
    if backdrop.kind is Kind.UNSEEN:
        yield _sky(scene, backdrop, random) if backdrop.side == UP else _land(scene, backdrop, random)
    if backdrop.kind is Kind.UNSEEN_ROOM:
        yield _walls(scene, backdrop, random)
    if backdrop.kind in (Kind.WALL, Kind.UNSEEN_ROOM):
        yield _room_plane(scene, backdrop.side, colours, random)


def _mottle(scene: Scene, frequency: float, octaves: int, random: np.random.Generator) -> Floats:
    """Noise on a low dome above and below, so that it recedes towards the horizon like clouds or a floor."""
    x, y, z = np.moveaxis(scene.cells.rays.reshape(*scene.shape, 3), -1, 0)
    distance = frequency / (np.abs(y) + 0.18)
    return fractal(x * distance, z * distance, octaves, random)


def _deepen_sky(scene: Scene, sky: Backdrop, beyond: Floats, tones: Floats) -> None:
    """Blue sky grows deeper towards the zenith. Clouds keep their colour."""
    blueness = tones[..., 2] - tones[..., 0]
    clear = sky.own & (blueness > 0.06) & (tones[..., 1] > tones[..., 0]) & (scene.latitudes > 0.5 * scene.top)
    if clear.sum() > 0.02 * sky.own.sum():
        seen = np.average(tones[clear], axis=0, weights=blueness[clear] ** 2)
        zenith = to_tones(ZENITH * to_colours(seen)[2] / 235)
        depth = np.sin(np.radians(np.minimum(beyond, 60) * 1.5)) * (scene.latitudes > 0)
        depth *= 0.8 * np.clip(blueness / max(seen[2] - seen[0], 0.25), 0, 1)
        tones += depth[..., None] * np.minimum(zenith - seen, -0.1).astype(np.float32)


def _past(scene: Scene, degrees: Floats) -> Floats:
    """The share of each cell that lies past an edge."""
    return ramp(degrees, -0.7 * scene.cell_degrees, 0.7 * scene.cell_degrees)


def _room_plane(scene: Scene, side: int, colours: Floats, random: np.random.Generator) -> _Cover:
    """The ceiling or floor of a square room, just out of sight."""
    past = past_walls(scene, side)
    edge = scene.seen & (side * scene.latitudes > 0.5 * (side * scene.latitudes)[scene.seen.any(axis=1)].max())
    colour = to_colours(scene.tones[edge if edge.any() else scene.seen]).mean(axis=0) * (1.1 if side == UP else 0.75)
    if (expected := cap_tone(scene, side)) is not None:
        hue = expected - 0.4 * (expected - expected.mean())  # the layout's hue is surer than its saturation
        colour = to_colours(hue + max(to_tones(colour).mean() - hue.mean(), 0.12 * (side == UP)))
    # The walls throw their light on it, sharply at their foot and ever more vaguely further out.
    walls = blur(colours, 3 / scene.cell_degrees)[np.abs(past + 8).argmin(axis=0), np.arange(scene.shape[1])][None]
    for degrees, reach, strength in ((20, 60, 0.4), (5, 22, 0.3)):
        glow = blur(walls, degrees / scene.cell_degrees) * (1 if side == UP else 0.7)
        colour = colour + (strength * ramp(past, reach, -reach / 2))[..., None] * (glow - colour)
    light = 0.78 + 0.22 * ramp(past, -8, 10) + 0.008 * _mottle(scene, 4, 4, random)
    return _Cover(colour * light[..., None], _past(scene, past))


def _walls(scene: Scene, unseen: Backdrop, random: np.random.Generator) -> _Cover:
    """Plain walls that rise out of the colour of the picture's top."""
    top = scene.seen & (scene.latitudes > scene.top - 0.25 * (scene.top - scene.bottom))
    foot, paint = to_colours(np.median(scene.tones[top], axis=0)), to_colours(scene.tones[scene.seen]).mean(axis=0)
    bearings = np.radians(scene.longitudes - scene.facing)
    light = 0.85 + 0.1 * np.abs(np.cos(2 * bearings)) ** 0.5 + 0.04 * np.sign(np.cos(2 * bearings))  # dim corners
    light = light + 0.015 * _mottle(scene, 2, 4, random)
    colours = foot + ramp(unseen.past, -6, 22)[..., None] * (paint - foot)
    return _Cover(colours * light[..., None], ramp(unseen.past, -7, 1))


def _past_hills(scene: Scene, unseen: Backdrop, random: np.random.Generator) -> Floats:
    return unseen.past - unseen.side * np.maximum(0.8 + 0.6 * circular_noise(scene.shape[1], 5, random), 0)


def _daylight(scene: Scene) -> float:
    """From 0 for a black picture to 1 for one taken by day."""
    return float(np.clip(np.percentile(to_colours(scene.tones[scene.seen]).max(axis=1), 90) / 140, 0, 1))


def _land(scene: Scene, unseen: Backdrop, random: np.random.Generator) -> _Cover:
    """Open country, in the colour of whatever is seen below the horizon."""
    past = _past_hills(scene, unseen, random)
    land = _daylight(scene) * (GRASS + ramp(_mottle(scene, 2, 6, random), -2, 2.5)[..., None] * (EARTH - GRASS))
    if (below := scene.seen & (scene.latitudes < -1)).any():
        shade = land.mean(axis=2, keepdims=True) / (land.mean() + 1e-3)
        land += 0.75 * (shade * to_colours(np.median(scene.tones[below], axis=0)) - land)
    haze = to_colours(scene.tones[scene.seen]).mean(axis=0)
    return _Cover(land + 0.4 * ramp(past, 8, -4)[..., None] * (haze - land), _past(scene, past))


def _sky(scene: Scene, unseen: Backdrop, random: np.random.Generator) -> _Cover:
    """A fair-weather sky behind hazy hills."""
    past = _past_hills(scene, unseen, random)
    height = np.sqrt(np.sin(np.radians(np.maximum(scene.latitudes, 0))))[..., None]
    clear, billows = HAZE + height * (ZENITH - HAZE), _mottle(scene, 2.2, 7, random)
    cloud = CLOUD * (1 - 0.07 * ramp(billows, 1, 3))[..., None]
    sky = clear + (0.9 * ramp(billows, -0.2, 2.2) * ramp(past, 0, 10))[..., None] * (cloud - clear)
    haze = 0.55 * ramp(past, 0.4 * min(scene.bottom, -5), 4) ** 2 * ramp(scene.gaps, 0, 8)
    return _Cover(_daylight(scene) * sky, np.maximum(_past(scene, past), haze))
