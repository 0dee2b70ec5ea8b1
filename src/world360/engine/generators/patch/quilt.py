"""A patchwork in the making: the search for the best piece for one place, and its cut."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from world360.engine.generators.patch.backdrop import Backdrop, Kind
from world360.engine.generators.patch.grid import blur, blur_within, circular_noise, distance_to, fractal, ramp, shrunk
from world360.engine.generators.patch.scene import MOST_COLUMNS, Scene
from world360.native.arrays import Floats, Ints, Mask
from world360.native.patch_quilt import EMPTY, FIXED, Fabric, Patchwork, cut_in, sample_cells, score_pieces

PICTURE, ABOVE, BELOW = range(3)  # the fabrics: the seen part as it is, and each backdrop alone
OVERHANG = 16.0  # degrees beyond the seen band by which everything upright has ended
_EMPHASIS = np.array([1, 1, 1, 1.8], np.float32)  # levelling can hide a step in tone, but not one in roughness
_JITTER = np.array([0.02, 0.015, 0.05, 0.04, 0.1])  # how far each number of a pose is nudged


@dataclass(frozen=True)
class Place:
    """Where a piece goes, as cells."""

    window: Ints  # all that it may take
    match: Ints  # those that it should agree with
    cover: Ints  # those that it should fill


@dataclass(frozen=True)
class Choice:
    """The pieces to choose from."""

    fabric: int
    warp: Callable[[Floats], Floats]  # poses [P, 5] -> pieces [P, 3, 3]
    centres: Floats  # [P, 2], the longitude and depression of each first guess
    lowest: tuple[float, float, float, float]  # the limits of a pose, but for its longitude
    highest: tuple[float, float, float, float]
    tolls: Floats  # [N], the cost of showing each cell of the fabric


@dataclass(frozen=True)
class Fit:
    """The best piece found for a place."""

    cost: float
    piece: Floats  # [3, 3]
    fabric: int
    window: Ints


class Quilt:
    def __init__(self, scene: Scene, usable: Mask, backdrops: Sequence[Backdrop], random: np.random.Generator) -> None:
        """`backdrops` are those above and below, or none at all."""
        self.scene, self.cells, self.random = scene, scene.cells, random
        self.backdrops = dict(enumerate(backdrops, ABOVE))
        count = scene.fixed.size
        foreign, self.visible = np.zeros(count, np.float32), np.ones(count, bool)
        for backdrop in backdrops:
            foreign += (backdrop.foreign * (backdrop.side * scene.latitudes >= 0)).ravel()
            self.visible &= backdrop.past.ravel() < 2 + 2 * scene.cell_degrees  # the rest will be painted over
        self.fabrics = [_fabric(scene.features, usable, foreign), *(_plain(scene, backdrop) for backdrop in backdrops)]
        # Degrees past the seen band and the horizon, or from the nearest known cell if that is less.
        beyond = np.maximum(scene.latitudes - max(scene.top, 0), min(scene.bottom, 0) - scene.latitudes)
        self.beyond = np.clip(beyond, 0, scene.gaps).astype(np.float32)
        overhang = OVERHANG * np.exp(0.3 * circular_noise(scene.shape[1], 3, random))
        beneath = (scene.latitudes > 0) & (scene.latitudes < scene.bottom)  # here things must reach the ground
        scrutiny = 1 + 1.5 * ramp(scene.gaps, 6, 0)  # a seam along the picture's edge would show its frame
        if any(backdrop.kind in (Kind.SKY, Kind.CANOPY) for backdrop in backdrops):  # nature has no straight seams
            y, x = np.indices(scene.shape, np.float32) * (scene.cell_degrees / 3.5)
            scrutiny *= np.exp(0.6 * fractal(x, y, 2, random))
        self.patchwork = Patchwork(
            labels=np.where(scene.fixed.ravel(), FIXED, EMPTY).astype(np.int32),
            features=self.fabrics[PICTURE].features.copy(),
            origins=np.arange(count, dtype=np.int32),
            foreign=foreign.copy(),
            bareness=np.where(beneath, -0.6, (self.beyond / overhang) ** 2).ravel(),
            scrutiny=scrutiny.ravel(),
            seams=np.zeros((count, 4), np.float32),
        )
        self.pieces, self.cut_from = [np.eye(3, dtype=np.float32)], [PICTURE]  # by label
        rays = self.cells.rays
        self.angles = np.stack([np.arctan2(rays[:, 0], rays[:, 2]), np.arcsin(rays[:, 1])], axis=1)  # [N, 2]
        self._nodes = np.full(count, -1, np.int32)

    def share_of(self, effort: int) -> int:
        """A count of guesses, samples or pieces, less on a small panorama."""
        return -(-effort * self.cells.width // MOST_COLUMNS)

    def guesses(self, cells: Ints, effort: int) -> Floats:
        """The longitudes and depressions of some of these cells."""
        return self.angles[cells[self.random.integers(len(cells), size=self.share_of(effort))]]

    def disc(self, cell: int, radius: float) -> Ints:
        """The cells within `radius` degrees of one, and at least its nearest twenty or so."""
        rows, columns = self.scene.shape
        radius = max(radius, 2.5 * self.scene.cell_degrees)
        row, reach = cell // columns, int(radius / self.scene.cell_degrees) + 1
        first, last = max(row - reach, 0) * columns, min(row + reach + 1, rows) * columns
        inside = self.cells.rays[first:last] @ self.cells.rays[cell] > np.cos(np.radians(radius))
        return (first + np.flatnonzero(inside)).astype(np.int32)

    def frontier(self, window: Ints, depth: int = 4) -> Place:
        """A place whose piece should fill the window's empty cells, and agree with those up to `depth` from them."""
        labels, width = self.patchwork.labels, self.cells.width
        empty = labels[window] == EMPTY
        filled = window[~empty]
        offsets = np.outer([2, depth], [1, -1, width, -width]).reshape(-1, 1)
        near = (labels.take(filled + offsets, mode="clip") == EMPTY).any(axis=0)
        return Place(window, filled[near], window[empty])

    def search(self, place: Place, choice: Choice) -> Fit:
        """Score the first guesses on a few cells, then twice nudge the best of them."""
        fabric, random = self.fabrics[choice.fabric], self.random
        match = self._some(place.match, 32 + self.share_of(112))
        samples = np.concatenate([match, self._some(place.cover, 16 + self.share_of(48))])
        lowest, highest = np.array([-np.inf, *choice.lowest]), np.array([np.inf, *choice.highest])
        poses = np.hstack([choice.centres, random.uniform(lowest[2:], highest[2:], (len(choice.centres), 3))])
        for nudge in (1, 0.35, 0):
            pieces = choice.warp(np.clip(poses, lowest, highest, out=poses)).astype(np.float32)
            scores = score_pieces(pieces, samples, len(match), choice.tolls, self.cells, fabric, self.patchwork)
            best = np.argsort(scores)[:6]
            nudges = nudge * _JITTER * random.standard_normal((self.share_of(18), len(best), 5))
            nudges[0] = 0
            poses = (poses[best] + nudges).reshape(-1, 5)

        return Fit(float(scores[best[0]]), pieces[best[0]], choice.fabric, place.window)

    def cut(self, fit: Fit) -> None:
        """Give a piece as much of its window as makes for the best seam."""
        fabric, window = self.fabrics[fit.fabric], fit.window
        values, origins = sample_cells(fabric.features, fit.piece[None], np.zeros_like(window), window, self.cells)
        if cut_in(len(self.pieces), window, values, origins, self._nodes, self.cells, fabric, self.patchwork):
            self.pieces.append(fit.piece)
            self.cut_from.append(fit.fabric)

    def _some(self, cells: Ints, count: int) -> Ints:
        return cells[self.random.integers(len(cells), size=count)] if len(cells) > count else cells


def _fabric(features: Floats, usable: Mask, foreign: Floats) -> Fabric:
    features = features * _EMPHASIS
    sharp, blurred = (np.ascontiguousarray(image).reshape(usable.size, -1) for image in (features, blur(features, 1)))
    return Fabric(sharp, blurred, usable.ravel(), foreign.ravel())


def _plain(scene: Scene, backdrop: Backdrop) -> Fabric:
    """A backdrop with its broad shading taken out. In a sky, vague colour stands in for what hides it."""
    detail = scene.tones - backdrop.shading
    if backdrop.kind is Kind.SKY:
        clean = backdrop.contrast > 0
        usable = distance_to(clean) < (3 if backdrop.contrast.max() > 0.9 else np.inf)
        vague = blur_within(detail, clean, 4) * ramp(distance_to(clean), 10, 1)[..., None]
        detail = vague + backdrop.contrast[..., None] * (detail - vague)
    else:
        usable = shrunk(backdrop.own, 2)
        detail *= backdrop.contrast[..., None]
    features = np.dstack([backdrop.typical + detail, scene.roughness * np.sqrt(np.maximum(backdrop.contrast, 0.1))])
    return _fabric(features, usable, np.zeros(scene.shape, np.float32))
