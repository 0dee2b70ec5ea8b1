"""What no piece can supply: the depth of a clear sky, a sky or floor that was never seen, and a near floor's grain."""

import cv2
import numpy as np

from world360.engine.generators.patch.backdrop import DOWN, UP, Backdrop, Kind
from world360.engine.generators.patch.grid import blur, blur_within, fractal, ramp
from world360.engine.generators.patch.quilt import ABOVE, BELOW, Quilt
from world360.engine.generators.patch.scene import Scene, to_colours, to_tones
from world360.native.arrays import Floats
from world360.native.patch_render import Plan

ZENITH, HAZE, CLOUD = np.array([[78, 128, 198], [205, 218, 232], [240, 241, 244]], np.float32)  # on a clear day
FLOOR = np.array([0.8, 0.72, 0.63], np.float32)  # against the walls' mean colour
GRASS, EARTH = np.array([[88, 104, 60], [128, 120, 88]], np.float32)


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
        if backdrop.kind in (Kind.WALL, Kind.UNSEEN):
            walled = backdrop.kind is Kind.WALL
            cover, share = _room(scene, backdrop, colours, random) if walled else _distance(scene, backdrop, random)
            share = share * ramp(scene.gaps, 0, 2)
            colours += share[..., None] * (cover - colours)
            contrast *= 1 - share
            graininess = np.where(backdrop.side * scene.latitudes > 0, share, graininess)
    return plan._replace(colours=colours, contrast=contrast, graininess=graininess)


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


def _room(scene: Scene, wall: Backdrop, colours: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
    """The ceiling or floor of a square room, just out of sight, and its share of each cell."""
    past = wall.past
    colour = to_colours(scene.tones[scene.seen]).mean(axis=0) * (1.1 if wall.side == UP else FLOOR)
    # The walls throw their light on it, sharply at their foot and ever more vaguely further out.
    walls = blur_within(colours, (past > -14) & (past < -2), 1)
    walls = walls[np.abs(past + 8).argmin(axis=0), np.arange(scene.shape[1])][None]
    for degrees, reach, strength in ((20, 60, 0.4), (5, 22, 0.3)):
        glow = cv2.resize(blur(walls, degrees / scene.cell_degrees), scene.shape[::-1]) * (
            1 if wall.side == UP else 0.7
        )
        colour = colour + (strength * ramp(past, reach, -reach / 2))[..., None] * (glow - colour)
    light = 0.78 + 0.22 * ramp(past, -8, 10) + 0.008 * _mottle(scene, 4, 4, random)
    return colour * light[..., None], ramp(past, -0.7 * scene.cell_degrees, 0.7 * scene.cell_degrees)


def _distance(scene: Scene, unseen: Backdrop, random: np.random.Generator) -> tuple[Floats, Floats]:
    """A sky behind hazy hills, or land under a seen sky, and its share of each cell."""
    seen = to_colours(scene.tones[scene.seen])
    daylight = min(float(np.percentile(seen.max(axis=1), 90)) / 140, 1)
    bearings = np.radians(scene.longitudes)[None]
    hills = np.maximum(0.8 + 0.6 * fractal(3 * np.sin(bearings), 3 * np.cos(bearings), 5, random), 0)
    past = unseen.past - unseen.side * hills
    share = ramp(past, -scene.cell_degrees, scene.cell_degrees)
    if unseen.side == DOWN:
        land = GRASS + ramp(_mottle(scene, 2, 6, random), -2, 2.5)[..., None] * (EARTH - GRASS)
        land *= daylight
        if (below := scene.seen & (scene.latitudes < -1)).any():
            land *= (to_colours(np.median(scene.tones[below], axis=0)) / (land.mean(axis=(0, 1)) + 1)).clip(0) ** 0.7
        return land + 0.4 * ramp(past, 8, -4)[..., None] * (seen.mean(axis=0) - land), share

    # Only vegetation or rough ground says that this is outdoors. Otherwise a grey vault passes for a ceiling or for overcast.
    outdoors = ramp(np.mean(seen[:, 1] > np.maximum(seen[:, 0], seen[:, 2]) + 4), 0.05, 0.2)
    outdoors = max(outdoors, ramp(np.median(scene.roughness[scene.seen]), 0.2, 0.26))
    height = np.sqrt(np.sin(np.radians(np.maximum(scene.latitudes, 0))))[..., None]
    sky = HAZE + height * (ZENITH - HAZE)
    billows = _mottle(scene, 2.2, 7, random)
    cloud = CLOUD * (1 - 0.07 * ramp(billows, 1, 3))[..., None]
    sky = sky + (0.9 * ramp(billows, -0.2, 2.2) * ramp(past, 0, 10))[..., None] * (cloud - sky)
    rim = to_colours(scene.tones[scene.seen & (scene.latitudes > scene.top - 0.3 * (scene.top - scene.bottom))])
    vault = 185 * daylight * (0.7 + 0.3 * seen.mean(axis=0) / (seen.mean() + 1))
    grey = (vault + 0.8 * (1 - height) * (rim.mean(axis=0) - vault)) * (1 + 0.015 * billows[..., None])
    haze = 0.55 * ramp(past, 0.4 * min(scene.bottom, -5), 4) ** 2 * ramp(scene.gaps, 0, 8)
    return grey + outdoors * (daylight * sky - grey), np.maximum(share, haze)
