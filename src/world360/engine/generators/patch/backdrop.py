"""Finding the sky or ceiling, and the ground or floor: the only things that may be carried towards a pole."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from world360.engine.generators.patch import materials
from world360.engine.generators.patch.grid import blur, blur_within, distance_to, ramp, shrunk
from world360.engine.generators.patch.guidance import cap_tone, rules_out
from world360.engine.generators.patch.scene import DOWN, UP, Scene
from world360.native.arrays import Floats, Mask

LEAST_REACH = 6.0  # degrees from the horizon; a side seen no further than this shows only distant things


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
    above = _find(scene, UP, 0.24, may_be_indoors=True)
    is_indoors = above.kind in (Kind.CEILING, Kind.WALL, Kind.UNSEEN_ROOM)
    return above, _find(scene, DOWN, 0.15 if above.kind is Kind.WALL else 0.4, is_indoors)


def _find(scene: Scene, side: int, wall_threshold: float, may_be_indoors: bool) -> Backdrop:
    heights = np.broadcast_to(side * scene.latitudes, scene.shape)
    seen = scene.seen & (heights > 0)
    nothing = np.ones(scene.shape, np.float32)
    unseen = Kind.UNSEEN if side == DOWN or materials.is_outdoors(scene) else Kind.UNSEEN_ROOM
    if not seen.any():
        return _describe(scene, side, unseen, nothing, scene.seen)
    reach = heights[seen].max()
    heights = np.maximum(heights, 0) / reach
    edge = seen & (heights > 0.7)
    wall = materials.wall_likeness(scene, side)
    if side == UP:
        leaves, sky = materials.find_leaves(scene), materials.find_sky(scene, seen, wall)
        if leaves[edge].mean() > min(0.3 + 2 * sky[edge].mean(), 0.8) and reach > 2 * LEAST_REACH:
            if not materials.may_be_leafy(cap_tone(scene, UP)):  # a hedge or a hillside, with open sky above it
                return _describe(scene, side, unseen, nothing, scene.seen)
            foreign = np.maximum(ramp(heights, 0.45, 0.25), ~leaves)
            return _describe(scene, side, Kind.CANOPY, foreign, seen & (foreign < 0.5))
        if sky.any() and (leaves[edge].mean() > 0.3 or materials.is_open_air(scene, sky, sky[edge].mean(), wall)):
            return _describe(scene, side, Kind.SKY, (~sky).astype(np.float32), sky)
        if materials.stands_on_grass(scene):  # whatever fills the top of the picture, a lawn has no ceiling
            return _describe(scene, side, Kind.UNSEEN, nothing, scene.seen)
    if reach < (LEAST_REACH if side == DOWN else 2 * LEAST_REACH):  # a ceiling begins further off than a floor
        return _describe(scene, side, unseen, nothing, scene.seen)
    foreign = materials.find_material(scene, side, seen, heights, wall)
    own = seen & (foreign < 0.5)
    own = own if own.any() else seen
    if scene.uprightness[edge].mean() + 0.3 * wall[own].mean() <= wall_threshold:
        found = _describe(scene, side, Kind.CEILING if side == UP else Kind.GROUND, foreign, own)
        spread = float((scene.tones - found.shading)[own].std())
        if not (may_be_indoors and rules_out(scene, side, scene.tones[own], spread)):
            return found
    return _describe(scene, side, Kind.WALL, nothing, own)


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
        specks = materials.find_wires(scene) | (scene.roughness > 0.33)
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
