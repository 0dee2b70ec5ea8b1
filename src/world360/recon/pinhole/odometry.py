"""The path of a travelling pinhole through a few dozen pictures, and the points that it saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from world360.native.arrays import Floats, Image, Ints, Mask
from world360.recon.pinhole.odometry_bundle import Scene, adjust
from world360.recon.pinhole.patches import Patches, align_patches, cut_patches
from world360.recon.pinhole.travel import fit_travel
from world360.recon.pinhole.turns import Matches, Turn
from world360.recon.rotations import rays_through
from world360.recon.tracks import find_corners, follow

_TRACKS = 350
_FEWEST = 15  # tracks that fix a step
_WINDOW = 5  # views that are adjusted together as each is added
_OUTLIER = 1.5  # pixels
_LEAST_PARALLAX = 3.0  # pixels, of a point whose depth is worth giving out


@dataclass(frozen=True)
class View:
    """A picture, and roughly how it lies to an earlier one."""

    grey: Image
    seeds: Floats  # [S, 2] pixels at which points must start; they become the view's first points
    parent: int
    turn: Turn  # parent_from_view
    matches: Matches | None  # from the parent, in pixels from the centre
    heading: Floats | None = None  # in the parent's axes
    is_leap: bool = False  # too large a step to follow patches well, so the matches are tracks too


@dataclass(frozen=True)
class Odometry:
    """The world is the first view's, at a scale that makes a typical point's depth 1."""

    scene: Scene
    focal_sigma: float  # of log focal
    sure_share: float  # of the steps: those whose direction and length are measured

    def with_focal(self, focal: float) -> "Odometry":
        if focal == self.scene.focal:
            return self
        scene = replace(self.scene, focal=focal)
        for noise in (3.0, 0.5) if abs(focal / self.scene.focal - 1) > 0.02 else (0.5,):
            scene = adjust(scene, np.arange(len(scene.rotations)) > 0, 8, noise)[0]
        return replace(self, scene=scene)

    @cached_property
    def _is_placed(self) -> Mask:  # [P]
        return self.scene.triangulate()[1] * self.scene.nearness > _LEAST_PARALLAX

    def points_seen(self, view: int) -> Floats:  # [N, 3]
        """The well-placed points that a view sees."""
        scene, chosen = self.scene, self.scene.hosts == view
        chosen[scene.points[scene.views == view]] = True
        chosen &= self._is_placed
        return scene.positions[scene.hosts[chosen]] + scene.directions[chosen] / scene.nearness[chosen, None]


def find_path(views: Sequence[View], focal: float) -> Odometry:
    scene = _track(views, focal)
    sure = 0
    for index in range(1, len(views)):
        scene, is_sure = _add_view(scene, index, views[index])
        sure += is_sure
    free = np.arange(len(views)) > 0
    scene = adjust(scene, free, 10, 1.0, lens=True)[0]
    scene, focal_sigma = adjust(scene.keeping(scene.errors() < 2 * _OUTLIER), free, 12, 0.3, lens=True)
    fits = scene.errors() < _OUTLIER
    return Odometry(scene.keeping(fits), focal_sigma, sure / (len(views) - 1) * float(fits.mean() if len(fits) else 0))


def _track(views: Sequence[View], focal: float) -> Scene:
    """Every track through the views, with no poses yet."""
    centre = np.array(views[0].grey.shape[::-1]) / 2
    last_child = {view.parent: index for index, view in enumerate(views)}
    alive: dict[int, Patches] = {}
    hosts: list[int] = []
    origins, sights = [], []
    named: dict[tuple[int, float, float], int] = {}  # the points of leaps, by view and pixel
    for index, view in enumerate(views):
        patches = cut_patches(view.grey, np.empty((0, 2)), np.empty(0, int))
        if index:
            patches = _carry_patches(alive[view.parent], views[view.parent].grey, view, centre)
            sights.append((np.full(len(patches), index), patches.ids, patches.points - centre))
            alive = {earlier: kept for earlier, kept in alive.items() if last_child.get(earlier, 0) > index}
        spacing = round(0.5 * (view.grey.size / _TRACKS) ** 0.5)
        taken = np.concatenate([patches.points, view.seeds])
        fresh = np.concatenate([view.seeds, find_corners(view.grey, max(_TRACKS - len(taken), 40), spacing, taken)])
        alive[index] = patches + cut_patches(view.grey, fresh, len(hosts) + np.arange(len(fresh)))
        hosts += [index] * len(fresh)
        origins.append(fresh - centre)
    for index, view in enumerate(views):
        if view.is_leap and view.matches is not None:
            ids = np.array([named.pop((view.parent, x, y), -1) for x, y in view.matches.first.tolist()])
            origins.append(view.matches.first[ids < 0])
            ids[ids < 0] = len(hosts) + np.arange(len(origins[-1]))
            hosts += [view.parent] * len(origins[-1])
            sights.append((np.full(len(ids), index), ids, view.matches.second))
            named.update({(index, x, y): i for (x, y), i in zip(view.matches.second.tolist(), ids, strict=True)})
    rotations, positions = np.tile(np.eye(3), (len(views), 1, 1)), np.zeros((len(views), 3))
    points = np.array(hosts, int), np.concatenate(origins), np.ones(len(hosts))
    return Scene(focal, rotations, positions, *points, *map(np.concatenate, zip(*sights, strict=True)))


def _carry_patches(patches: Patches, before: Image, view: View, centre: Floats) -> Patches:
    """Find patches in a view, starting from how the matches around each one moved."""
    if view.matches is None or not len(patches):
        return patches[np.empty(0, int)]
    start, backwards = patches.points - centre, view.turn.inverse
    offsets = view.matches.first - start[:, None]  # [N, K, 2]
    weights = 1 / (np.square(offsets).sum(axis=2) + 100) ** 2
    basis = np.concatenate([offsets, np.ones((*weights.shape, 1))], axis=2)
    weighted = (basis * (weights / weights.sum(axis=1, keepdims=True))[..., None]).swapaxes(1, 2)
    parallax = view.turn.carry(view.matches.second) - view.matches.first
    local = np.linalg.solve(weighted @ basis + np.diag([100, 100, 0]), weighted @ parallax)  # [N, 3, 2]
    guess = backwards.carry(start + local[:, 2])
    stretch = [backwards.carry(start + local[:, 2] + np.eye(2)[axis] + local[:, axis]) - guess for axis in (0, 1)]

    guess = (guess + centre).clip(-100, 2 * centre + 100)
    found, followed = follow(before, view.grey, patches.points, guess, levels=2)
    points = np.where(followed[:, None], found, guess)
    shapes = np.stack(stretch, axis=2).clip(-4, 4) @ patches.warps[..., :2]
    return align_patches(patches, view.grey, np.concatenate([shapes, points[..., None]], axis=2))


def _add_view(scene: Scene, index: int, view: View) -> tuple[Scene, bool]:
    """Pose a view from its parent, adjust the newest views, and say whether the step was measured."""
    sights, parent = np.flatnonzero(scene.views == index), view.parent
    points, in_parent = scene.points[sights], scene.keeping(scene.views == parent)
    pixels, nearness = scene.origins.copy(), np.full(len(scene.hosts), np.nan)  # in the parent
    pixels[in_parent.points] = in_parent.pixels
    known = scene.keeping(scene.views < index).triangulate()[1] > 4
    nearness[in_parent.points] = scene.nearness[in_parent.points] / np.maximum(in_parent.rays()[:, 2], 0.05)
    nearness[~known] = np.nan
    usable = np.isin(points, in_parent.points) | (scene.hosts[points] == parent)

    turn = view.turn.refocused(scene.focal, view.grey.shape[::-1])
    shift = scene.positions[parent] - scene.positions[max(parent - 1, 0)]  # if all else fails, as the step before
    is_sure = usable.sum() >= _FEWEST
    if is_sure:
        matches = Matches.plain(pixels[points[usable]], scene.pixels[sights[usable]])
        travel = fit_travel(matches, turn, view.heading if view.is_leap else None)
        turn, usable[usable] = travel.turn, travel.explained
        length, is_scaled = _step_length(matches[travel.explained], turn, travel.heading, nearness[points[usable]])
        shift, is_sure = scene.rotations[parent] @ travel.heading * length, is_scaled or not known.any()
    scene.rotations[index] = scene.rotations[parent] @ turn.rotation
    scene.positions[index] = scene.positions[parent] + shift
    scene = scene.keeping(~np.isin(np.arange(len(scene.views)), sights[~usable]))

    recent = scene.keeping((scene.views <= index) & np.isin(scene.points, points[usable]))
    triangulated, parallax = recent.triangulate()
    recent = replace(recent, nearness=np.where(~known & (parallax > 1), triangulated.clip(0, 30), scene.nearness))
    free = np.isin(np.arange(len(scene.rotations)), range(max(1, index - _WINDOW + 3), index + 1))
    recent = adjust(recent, free, 3, 1.0)[0]
    return replace(scene, rotations=recent.rotations, positions=recent.positions, nearness=recent.nearness), is_sure


def _step_length(matches: Matches, turn: Turn, heading: Floats, nearness: Floats) -> tuple[float, bool]:
    """From the points whose nearness is not NaN, and whether there were enough; else a typical one is taken as 1."""
    first = rays_through(matches.first / turn.focal, 1)
    second = rays_through(matches.second / turn.focal, 1) @ turn.rotation.T
    sweep = np.cross(second, heading)
    lengths = (np.cross(second, first) * sweep).sum(axis=1) / (np.square(sweep).sum(axis=1) + 1e-9)  # over depth
    scaled = nearness > 0.1
    if scaled.sum() >= _FEWEST // 2:
        return float(np.median(lengths[scaled] / nearness[scaled])), True
    return float(np.median(lengths)) if len(lengths) else 0.0, False


def locate(
    scene: Scene, host: int, rotations: Floats, numbers: Sequence[Ints], seen: Sequence[Floats]
) -> tuple[Floats, Floats]:
    """Poses of pictures taken near a view, from rough rotations and which of its points each has `seen` where."""
    own = np.flatnonzero(scene.hosts == host)
    placed = scene.triangulate()[1][own] > 0
    views = np.repeat(1 + np.arange(len(seen)), [len(pixels) for pixels in seen])
    points, pixels = np.concatenate(numbers).astype(int), np.concatenate(seen)
    poses = np.concatenate([scene.rotations[None, host], rotations]), np.tile(scene.positions[host], (len(seen) + 1, 1))
    local = Scene(scene.focal, *poses, 0 * own, scene.origins[own], scene.nearness[own], views, points, pixels)
    local = local.keeping(placed[points])
    free = np.bincount(local.views, minlength=len(seen) + 1) >= _FEWEST // 2
    for noise in (5.0, 0.5):
        local = adjust(local, free, 3, noise, depths=False)[0]
    return local.rotations[1:], local.positions[1:]
