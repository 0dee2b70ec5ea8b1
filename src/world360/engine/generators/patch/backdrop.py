"""Finding the sky or ceiling, and the ground or floor: the only things that may be carried towards a pole."""

from dataclasses import dataclass
from enum import Enum, auto

import cv2
import numpy as np

from world360.engine.generators.patch.grid import blur, blur_within, distance_to, ramp, shrunk
from world360.engine.generators.patch.scene import Scene, to_colours, to_tones
from world360.native.arrays import Floats, Mask

UP, DOWN = 1, -1  # the sign of a latitude
LEAST_REACH = 6.0  # degrees from the horizon; a side seen no further than this shows only distant things
_NIGHT = float(to_tones(np.array(10)))  # all things this dark look alike


class Kind(Enum):
    SKY = auto()
    CANOPY = auto()
    CEILING = auto()
    GROUND = auto()
    WALL = auto()  # upright things run out of the picture, and hide the ceiling or floor
    UNSEEN = auto()  # the picture barely reaches this side of the horizon, if at all
    UNSEEN_ROOM = auto()  # likewise, above the horizon and with no sign of being outdoors

    @property
    def is_unseen(self) -> bool:
        return self in (Kind.UNSEEN, Kind.UNSEEN_ROOM)


# The spread of tones above which a pattern, laid at odd angles, is too loud.
_MOST_CONTRAST = {Kind.CEILING: 0.07, Kind.WALL: 0.07, Kind.GROUND: 0.2}


@dataclass(frozen=True)
class Backdrop:
    """What lies towards one pole. Arrays are [H, W] or [H, W, 3], on the scene's cells."""

    side: int
    kind: Kind
    foreign: Floats  # 0 on the backdrop's own material, up to 1 on anything else
    own: Mask  # where that material is seen
    shading: Floats  # its broad changes of tone
    profile: Floats  # [H, 3], its tone in each row, which stays the same beyond the last row seen
    contrast: Floats  # the share of each cell's detail that may be shown elsewhere
    past: Floats  # degrees past the edge of a ceiling, floor or sky that has to be made up; negative short of it

    @property
    def typical(self) -> Floats:  # [3]
        return self.profile[0 if self.side == UP else -1]


def find_backdrops(scene: Scene) -> tuple[Backdrop, Backdrop]:
    """Above and below. Under a sky, upright streaks are more likely reflections or stalks than a wall."""
    above = _find(scene, UP, 0.24)
    return above, _find(scene, DOWN, 0.15 if above.kind is Kind.WALL else 0.4)


def _find(scene: Scene, side: int, wall_threshold: float) -> Backdrop:
    heights = np.broadcast_to(side * scene.latitudes, scene.shape)
    seen = scene.seen & (heights > 0)
    nothing = np.ones(scene.shape, np.float32)
    unseen = Kind.UNSEEN if side == DOWN or _is_outdoors(scene) else Kind.UNSEEN_ROOM
    if not seen.any():
        return _describe(scene, side, unseen, nothing, scene.seen)
    reach = heights[seen].max()
    heights = np.maximum(heights, 0) / reach
    edge = seen & (heights > 0.7)
    wall = _wall_likeness(scene, side)
    if side == UP:
        leaves, sky = _find_leaves(scene), _find_sky(scene, seen, wall)
        if leaves[edge].mean() > min(0.3 + 2 * sky[edge].mean(), 0.8) and reach > 2 * LEAST_REACH:
            foreign = np.maximum(ramp(heights, 0.45, 0.25), ~leaves)
            return _describe(scene, side, Kind.CANOPY, foreign, seen & (foreign < 0.5))
        if sky.any() and (leaves[edge].mean() > 0.3 or _is_open_air(scene, sky, sky[edge].mean(), wall)):
            return _describe(scene, side, Kind.SKY, (~sky).astype(np.float32), sky)
    if reach < (LEAST_REACH if side == DOWN else 2 * LEAST_REACH):  # a ceiling begins further off than a floor
        return _describe(scene, side, unseen, nothing, scene.seen)
    foreign = _find_material(scene, side, seen, heights, wall)
    own = seen & (foreign < 0.5)
    own = own if own.any() else seen
    if scene.uprightness[edge].mean() + 0.3 * wall[own].mean() > wall_threshold:
        return _describe(scene, side, Kind.WALL, nothing, own)
    return _describe(scene, side, Kind.CEILING if side == UP else Kind.GROUND, foreign, own)


def _is_outdoors(scene: Scene) -> bool:
    """Going by vegetation or rough ground, for want of a sky."""
    red, green, blue = scene.tones[scene.seen].T
    return bool(np.mean(green > np.maximum(red, blue) + 0.03) > 0.12 or np.median(scene.roughness[scene.seen]) > 0.23)


def _find_leaves(scene: Scene) -> Mask:
    """Rough green, with the gaps of sky in it."""
    red, green, blue = np.moveaxis(scene.tones, -1, 0)
    leafy = (green > blue + 0.04) & (green > red - 0.01) & (scene.roughness > 0.15)
    return blur_within(leafy[..., None], scene.seen, 2.5)[..., 0] > 0.2


def _wall_likeness(scene: Scene, side: int) -> Floats:
    """From 0 to 1: whether each cell's look carries on across the horizon in its column, as only a wall's does."""
    likeness = np.zeros(scene.shape, np.float32)
    for latitude in (4, 9):
        row = int(np.abs(scene.latitudes + side * latitude).argmin())
        distances = _lengths(scene.look - scene.look[row])
        likeness += 0.5 * ramp(distances, 0.5, 0.15) * scene.seen[row]
    return likeness * ramp(scene.brightness, _NIGHT, _NIGHT + 0.3)


def _find_sky(scene: Scene, seen: Mask, wall: Floats) -> Mask:
    """Blue, or pale and brighter than the rest; open to the picture's top; and not a curtain or a white wall."""
    red, green, blue = np.moveaxis(to_colours(scene.tones), -1, 0)
    darkest = np.minimum(np.minimum(red, green), blue)
    clear = (blue > red + 12) & (blue > green + 2 - 0.06 * blue) & (blue > 80)
    pale = (darkest > np.clip(1.2 * np.median(darkest[scene.seen]), 130, 170)) & (blue > red - 30)
    likely = seen & (clear | pale)
    count, parts = cv2.connectedComponents(likely.view(np.uint8), connectivity=4)

    def totals(values: np.ndarray) -> np.ndarray:
        return np.bincount(parts[likely], values[likely], count)

    rim = seen & ~np.vstack([np.zeros_like(seen[:3]), seen[:-3]]) & (scene.latitudes > 0.6 * scene.top)
    areas = np.maximum(totals(likely), 1)
    open_air = totals(rim) * (totals(wall) < 0.45 * areas)
    sky = (open_air > 0.01 * rim.sum())[parts] & (open_air.sum() > 0.05 * rim.sum())
    # Shaded clouds are any smooth colour, so the sky takes in whatever smooth patch it touches.
    slope = cv2.morphologyEx(scene.brightness, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    smooth = seen & (slope < 0.1)
    count, parts = cv2.connectedComponents(smooth.view(np.uint8), connectivity=4)
    shares = np.bincount(parts[smooth], sky[smooth], count) / np.maximum(np.bincount(parts[smooth], None, count), 1)
    sky |= (shares > 0.15)[parts]
    # Sky ends in a skyline. A column with no step from top to below the horizon is a pale wall, or fog.
    rows = scene.look[np.abs(scene.latitudes[:, 0] - scene.top / 3 + 4) < scene.top / 3 + 4]
    steps = _lengths(rows[4:] - rows[:-4]).max(axis=0, initial=0)
    walled = distance_to(((steps < 0.25) & seen.any(axis=0))[None]) < 4
    if 4 * (sky & ~walled).sum() > sky.sum():
        sky &= ~walled
    if not sky.any():
        return sky
    # So are clouds that the low sun has coloured: they are light, and stand on nothing.
    count, parts = cv2.connectedComponents((seen & ~sky).view(np.uint8), connectivity=4)
    light = np.bincount(parts.ravel(), (scene.brightness - scene.brightness[sky].mean() + 0.1).ravel(), count) > 0
    light[parts[scene.latitudes[:, 0] < 2]] = False
    return sky | light[parts]


def _is_open_air(scene: Scene, sky: Mask, share: float, wall: Floats) -> bool:
    """Lamps, windows and pale walls also pass for sky. `share` is its part of the picture's top."""
    red, _, blue = scene.tones[sky].mean(axis=0)
    walled, upright = wall[sky].mean(), scene.uprightness[sky].mean()
    is_likely = share > 0.08 if blue > red + 0.15 else share > 0.18 and upright < 0.25
    return bool(is_likely and walled + upright < 0.45 and (walled < 0.28 or share > 0.7))


def _find_material(scene: Scene, side: int, seen: Mask, heights: Floats, wall: Floats) -> Floats:
    """How far each cell is from the commonest look near the picture's edge, favouring what is even and level."""
    features = scene.look.copy()
    features[..., :3] = 2.5 * features[..., :3] - 1.8 * features[..., :3].mean(axis=2, keepdims=True)  # hue over light
    wall = np.maximum(wall * ramp(scene.uprightness, -0.3, 0), ramp(scene.uprightness, 0.1, 0.4))
    features[..., 3] *= 2
    patchiness = blur_within(np.abs(features - blur_within(features, scene.seen, 5)), scene.seen, 3).sum(axis=2)
    weights = heights ** (6 if side == UP else 3) * (1.1 - wall) * (0.2 + ramp(patchiness, 0.4, 0.1))
    if side == UP:
        weights *= 0.1 + ramp(scene.roughness, 0.3, 0.1)
    else:
        weights *= 0.3 + ramp(scene.brightness, _NIGHT, _NIGHT + 0.4)
        weights *= 1 + 4 * _find_leaves(scene)
    running = np.cumsum(weights[seen], dtype=float)
    picks = np.searchsorted(running, (np.arange(300) + 0.5) / 300 * running[-1])
    samples = features[seen][picks]
    distances = _lengths(samples[:, None] - samples)
    best = np.exp(-((distances / 0.25) ** 2)).sum(axis=1).argmax()
    radius = np.clip(2 * np.percentile(distances[best], 45), 0.15, 0.5)
    unlike = _lengths(features - samples[best]) / radius
    unlike = np.maximum(unlike, patchiness / (2.2 * np.median(patchiness[seen & (unlike < 1)]) + 0.05))
    return np.maximum(ramp(blur(np.minimum(unlike, 2), 1), 0.7, 1.3), ramp(scene.uprightness, 0.15, 0.4))


def _lengths(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def _describe(scene: Scene, side: int, kind: Kind, foreign: Floats, own: Mask) -> Backdrop:
    inner = shrunk(own, 1)
    sums = np.dstack([scene.tones * inner[..., None], inner]).sum(axis=1, keepdims=True, dtype=np.float32)
    sums = blur(sums, min(2.5 / scene.cell_degrees, 6))[:, 0]
    counts = inner.sum(axis=1)
    rows = np.flatnonzero(counts >= 0.2 * counts.max())
    tones = sums[rows, :3] / sums[rows, 3:]
    profile = np.stack([np.interp(np.arange(len(own)), rows, tone) for tone in tones.T], axis=1).astype(np.float32)
    shading = profile[:, None] + blur_within(scene.tones - profile[:, None], inner, 7 / scene.cell_degrees)

    contrast = np.ones(scene.shape, np.float32)
    if kind is Kind.SKY:
        specks = _wires(scene) | (scene.roughness > 0.33)
        # Hazy hills pass for sky, so stay above the rows in which sky and land mix.
        land = ((scene.seen & ~own).sum(axis=1) > 0.15 * scene.seen.sum(axis=1))[:, None]
        low = scene.latitudes < min(scene.latitudes[land].max(initial=0), 0.5 * scene.top)
        contrast = ramp(distance_to(~own | scene.sun | specks | low), 1.5, 3.5)
        cloudiness = blur_within(np.abs(scene.look[..., :1] - shading[..., :1]), contrast > 0, 2)[..., 0]
        contrast *= np.maximum(ramp(cloudiness, 0.02, 0.05), 0.01)  # clear sky has no detail worth copying
    elif kind in _MOST_CONTRAST:
        contrast *= min(1, _MOST_CONTRAST[kind] / (float((scene.tones - shading)[inner].std()) + 1e-6))
    if not kind.is_unseen:  # a sliver, enlarged over a whole cap, would show only its flaws
        contrast *= ramp(distance_to(~own | (contrast == 0)).max() * scene.cell_degrees, 1.2, 2.6)
    return Backdrop(side, kind, foreign, own, shading, profile, contrast, _past_edge(scene, side, kind))


def _past_edge(scene: Scene, side: int, kind: Kind) -> Floats:
    """What is made up begins at the horizon or at a room's walls, and always clear of all that is known."""
    heights = np.broadcast_to(side * scene.latitudes, scene.shape)
    if kind.is_unseen:
        return heights - heights[scene.fixed].max(initial=0)
    return past_walls(scene, side) if kind is Kind.WALL else heights - 180


def past_walls(scene: Scene, side: int) -> Floats:
    """Degrees past the top or foot of the walls of a square room that faces the seen part."""
    heights = side * scene.latitudes
    bearings = np.radians(scene.longitudes - scene.facing)
    outline = np.maximum(np.abs(np.cos(bearings)), np.abs(np.sin(bearings)))  # as the tangent of a latitude
    size = 1.08 * (np.tan(np.radians(heights)) / outline)[scene.fixed].max(initial=0.37)
    return heights - np.degrees(np.arctan(size * outline))


def _wires(scene: Scene) -> Mask:
    """Cells crossed by something thin and dark, such as a mast or a twig."""
    rows, columns = scene.shape
    grey = cv2.resize(scene.source[..., 2], (2 * columns, 2 * rows), interpolation=cv2.INTER_AREA)
    lines = cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, np.ones((3, 3), np.uint8))
    lines = lines > 4 + 3 * cv2.blur(lines, (15, 15)).astype(np.int16)  # it must stand out from a cloud's own texture
    return lines.reshape(rows, 2, columns, 2).any(axis=(1, 3))
