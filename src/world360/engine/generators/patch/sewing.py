"""The order in which the sphere is covered: the seen part's edges, its band of latitudes, and then the two caps."""

from functools import partial

import cv2
import numpy as np

from world360.engine.generators.patch.backdrop import Kind
from world360.engine.generators.patch.grid import blur, distance_to, ramp
from world360.engine.generators.patch.pieces import lying, upright
from world360.engine.generators.patch.quilt import ABOVE, BELOW, PICTURE, Choice, Place, Quilt
from world360.native.arrays import Floats, Ints, Mask
from world360.native.patch_quilt import EMPTY, FIXED

HIGHEST_UPRIGHT = 55.0  # degrees of latitude; nearer a pole, upright pieces would meet like slices of a pie


class Sewing:
    def __init__(self, quilt: Quilt) -> None:
        self.quilt, self.scene, self.work, self.random = quilt, quilt.scene, quilt.patchwork, quilt.random
        self.rarity = self.scene.rarity()
        self.usable = np.flatnonzero(self.scene.usable)
        self.shown = (np.maximum(*(b.past for b in quilt.backdrops.values())) < 2 + 2 * self.scene.cell_degrees).ravel()
        self.landmarks = (0.25 * self.rarity).ravel()

    def sew(self) -> None:
        scene = self.scene
        self._carry_on(scene.gaps.ravel() < 2.5 * scene.cell_degrees, radius=8, most=60, tolls=self.landmarks)
        self._circle_band()
        self._mend(50)
        # A seen floor or ceiling may come right up to a thing. Against the sky or a room's edge it needs its top.
        above, below = (backdrop.kind in (Kind.SKY, Kind.WALL) for backdrop in self.quilt.backdrops.values())
        zone = np.where(self.quilt.angles[:, 1] < 0, above, below) & (self.work.bareness < 0.4) & self.shown
        self._carry_on(zone, radius=12, most=80, tolls=self.landmarks + 0.15 * self.quilt.fabrics[PICTURE].foreign)
        self._drop_fragments()
        self._cover_cap(ABOVE)
        self._cover_cap(BELOW)

    def _circle_band(self) -> None:
        """Go round the horizon both ways with tall pieces, each kept at its own distance from the horizon."""
        scene, quilt, columns = self.scene, self.quilt, self.scene.shape[1]
        top, bottom = min(scene.top, HIGHEST_UPRIGHT), max(scene.bottom, -HIGHEST_UPRIGHT)
        off_centre = np.abs(scene.latitudes[:, 0] - (top + bottom) / 2) - (top - bottom) / 2  # negative in the band
        core, rows = off_centre <= -0.2 * (top - bottom), np.flatnonzero(off_centre < 8)
        sources = np.flatnonzero(2 * scene.usable[core].sum(axis=0) > core.sum())
        labels, tried = self.work.labels.reshape(scene.shape), np.zeros(columns, bool)
        phase = self.random.uniform(0, 2 * np.pi)
        while len(sources):
            bare = ((labels[core] == EMPTY).mean(axis=0) > 0.3) & ~tried
            edges = np.flatnonzero(bare & ~(np.roll(bare, 1) & np.roll(bare, -1)))
            if not len(edges):
                return
            edge = edges[scene.gaps[core][:, edges].min(axis=0).argmin()]
            tried[edge] = True
            length = max(5, int(self.random.uniform(0.6, 1) * min(0.62 * len(sources), columns / 5)))
            way = 1 if bare[(edge + 1) % columns] else -1
            longitude, gap = quilt.angles[edge, 0], float(scene.gaps[core, edge].min())
            # The skyline swells and sinks on its way round, so that no two copies of a thing are the same size.
            scale = (0.35 * np.sin(2 * longitude + phase) - 0.12) * min(gap / 40, 1)
            limits = (0, scale - 0.16, -0.1, -0.4), (0, scale + 0.16, 0.25, 0.4)
            tolls, fits = self._repetition(longitude), []
            # The last piece need not be kept to its end: join it wherever that goes best.
            for back in np.linspace(0, min(0.5 * length, gap / scene.cell_degrees), 5).astype(int):
                steps = np.arange(-10, length)
                window = (rows[:, None] * columns + (edge + way * (steps - back)) % columns).astype(np.int32)
                inside, known = window[off_centre[rows] <= 0], self.work.labels
                match = inside[:, (steps >= -5) & (steps < 0)].ravel()
                ahead = inside[:, steps >= back + length // 4].ravel()
                match = np.concatenate([match, ahead[known[ahead] != EMPTY][::3]])
                place = Place(window.ravel(), match[known[match] != EMPTY], inside[:, steps >= 0].ravel())
                warp = partial(upright, quilt.angles[window[0, 10 + length // 2] % columns, 0], 0.0)
                centres = quilt.angles[self.random.choice(sources, 400)]
                fits.append(quilt.search(place, Choice(PICTURE, warp, centres, *limits, tolls)))
            quilt.cut(min(fits, key=lambda fit: fit.cost))

    def _repetition(self, longitude: float) -> Floats:
        """The cost of showing each seen cell once more at this longitude: high for a landmark that stands near."""
        scene, work, columns = self.scene, self.work, self.scene.shape[1]
        shown = 3 * np.flatnonzero(work.labels[::3] != EMPTY)
        nearness = np.exp(3 * (np.cos(self.quilt.angles[shown, 0] - longitude) - 1)) + 0.15
        uses = 3 * np.bincount(work.origins[shown] % columns, nearness, columns) / np.maximum(scene.seen.sum(axis=0), 1)
        uses = blur(uses[None].astype(np.float32), 2)
        uses -= uses[0, scene.seen.any(axis=0)].mean()
        glare = 0.3 * scene.sun.any(axis=0)
        return (0.35 * (self.rarity + 0.15) * uses + 0.3 * self.rarity + glare).astype(np.float32).ravel()

    def _lay_upright(self, cell: int, place: Place, sway: float, tolls: Floats) -> None:
        """Lay a piece from about the same latitude, give or take `sway` radians."""
        quilt = self.quilt
        longitude, depression = quilt.angles[cell]
        sway += 0.25 * abs(depression)
        lowest, highest = max(depression - sway, -1.3), min(depression + sway, 1.3)
        if abs(depression) > 0.1:
            lowest, highest = (max(lowest, 0.03), highest) if depression > 0 else (lowest, min(highest, -0.03))
        angles = quilt.angles[self.usable]
        angles = angles[(lowest < angles[:, 1]) & (angles[:, 1] < highest)]
        if len(angles):
            # What is already here most likely continues like its own surroundings in the source.
            near = quilt.angles[self.work.origins[self.random.choice(place.window, 200)]]
            near += 0.1 * self.random.standard_normal(near.shape)
            centres = np.vstack([self.random.choice(angles, 400), near])
            limits = (lowest, -0.35, -0.15, -0.4), (highest, 0.35, 0.15, 0.4)
            quilt.lay(place, Choice(PICTURE, partial(upright, longitude, depression), centres, *limits, tolls))

    def _carry_on(self, zone: Mask, radius: float, most: int, tolls: Floats) -> None:
        """Continue, into the empty cells of `zone`, whatever upright things are cut off there."""
        quilt, work = self.quilt, self.work
        waiting = zone & (np.abs(quilt.angles[:, 1]) < np.radians(HIGHEST_UPRIGHT))
        for _ in range(most):
            waiting &= work.labels == EMPTY
            empty = np.flatnonzero(waiting)
            around = quilt.cells.neighbours[empty]
            cut = empty[((work.labels[around] != EMPTY) & (work.foreign[around] > 0.5)).any(axis=1)]
            if not len(cut):
                return
            cell = cut[work.bareness[cut].argmin()]
            waiting[quilt.disc(cell, radius / 4)] = False
            self._lay_upright(cell, quilt.frontier(quilt.disc(cell, radius)), 0.12, tolls)

    def _mend(self, most: int) -> None:
        """Lay small pieces over the worst seams. A piece that would make a seam worse takes nothing."""
        quilt, work = self.quilt, self.work
        patience = (np.abs(quilt.angles[:, 1]) < np.radians(HIGHEST_UPRIGHT)).astype(np.float32)
        for _ in range(most):
            costs = (work.seams[:, 1] + work.seams[:, 3]).reshape(self.scene.shape)
            worst = blur(costs**2, 2.5).ravel() * patience
            cell = int(worst.argmax())
            if worst[cell] < 1e-3:
                return
            radius = self.random.uniform(6, 16)
            window, inner = quilt.disc(cell, radius), quilt.disc(cell, 0.6 * radius)
            patience[inner] *= 0.6
            ring = np.setdiff1d(window, inner[work.labels[inner] != FIXED], assume_unique=True)
            self._lay_upright(cell, Place(window, ring[work.labels[ring] != EMPTY], inner), 0.02, self.landmarks)

    def _drop_fragments(self) -> None:
        """Take out the broken bits of upright things that hang in the backdrop, joined to nothing."""
        scene, work = self.scene, self.work
        standing = (work.labels != EMPTY) & (work.foreign > 0.5)
        count, parts = cv2.connectedComponents(standing.reshape(scene.shape).view(np.uint8), connectivity=4)
        parts = parts.ravel()
        rooted = (work.labels == FIXED) | (np.abs(self.quilt.angles[:, 1]) < np.radians(5))
        broken = (work.seams.any(axis=1)) | (work.labels[self.quilt.cells.neighbours] == EMPTY).any(axis=1)
        loose = (np.bincount(parts, rooted, count) == 0) & (np.bincount(parts, broken, count) > 0)
        dropped = (distance_to((standing & loose[parts]).reshape(scene.shape)) < 2.5).ravel() & (work.labels != FIXED)
        work.labels[dropped] = EMPTY
        work.seams[dropped[:, None] | dropped[self.quilt.cells.neighbours]] = 0

    def _cover_cap(self, fabric: int) -> None:
        """Cover one side's empty cells with its backdrop, from the band towards the pole."""
        scene, quilt, work = self.scene, self.quilt, self.work
        backdrop, opposite = quilt.backdrops[fabric], quilt.backdrops[ABOVE + BELOW - fabric]
        if backdrop.kind is Kind.UNSEEN and opposite.kind is not Kind.UNSEEN:
            return
        half = (backdrop.side * scene.latitudes > 0) | (opposite.kind is Kind.UNSEEN)
        half = np.broadcast_to(half, scene.shape).ravel()
        own = backdrop.own & quilt.fabrics[fabric].usable.reshape(scene.shape)
        sources = np.flatnonzero(own)
        chances = np.cumsum((quilt.angles[sources, 1].astype(float) ** 2 + 1e-3) * quilt.cells.areas[sources])
        room = float(distance_to(~own).max()) * scene.cell_degrees  # the radius of the largest whole piece
        least_scale = np.log(np.clip(5 / room, 1, 2.5))
        flatness = float(ramp(scene.uprightness[own].mean(), 0, -0.25))
        heights = np.abs(quilt.angles[:, 1])
        tolls = self.landmarks + 0.15 * ramp(heights, 0.8 * heights[sources].max(), 0)
        tolls += 0.3 * backdrop.foreign.ravel()
        wear = 0.006
        if backdrop.kind is Kind.SKY:
            wear = 0.04
            tolls = 0.25 * ramp(distance_to(backdrop.contrast > 0), 0, 4).ravel()

        waiting = np.flatnonzero(half & self.shown & (work.labels == EMPTY))
        gaps = distance_to((work.labels != EMPTY).reshape(scene.shape)).ravel()
        waiting = waiting[np.argsort(gaps[waiting], kind="stable")]
        for count in range(300):
            waiting = waiting[work.labels[waiting] == EMPTY]
            if not len(waiting):
                return
            cell, waiting = waiting[0], waiting[1:]
            longitude, depression = quilt.angles[cell]
            window: Ints = quilt.disc(cell, np.clip(room * (1.5 + 1.5 * abs(depression)), 15, 26))
            centres = quilt.angles[sources[np.searchsorted(chances, self.random.uniform(0, chances[-1], 300))]]
            scale = least_scale + max(count - 100, 0) / 150  # a backdrop that goes slowly is enlarged
            spin = float(np.interp(abs(depression), [0.6, 1.15], [0.1, np.pi]))
            limits = (-2, scale - 0.15, -0.1, -spin), (2, scale + 0.25, 0.1, spin)
            choice = Choice(fabric, partial(lying, longitude, depression, flatness), centres, *limits, tolls)
            label = len(quilt.pieces)
            quilt.lay(quilt.frontier(window[half[window]]), choice)
            # What has been shown costs more from now on, so that the cap has the source's own mix of things.
            shown = work.origins[window[work.labels[window] == label]]
            tolls[shown] += wear
            tolls[sources] -= wear * len(np.unique(shown)) / len(sources)
