"""The order in which pieces are laid, and the search for each."""

from collections.abc import Callable

import numpy as np

from world360.engine.generators.patch.scene import DOWN, UP, Scene, blur, distance_to
from world360.native.arrays import Floats, Ints, Mask
from world360.native.patch_quilt import EMPTY, FIXED, Fabric, Patchwork, cut_in, sample_cells, score_pieces

Warp = Callable[[Floats], Floats]


def frames(longitude, depression):
    sl, cl, sd, cd = np.broadcast_arrays(np.sin(longitude), np.cos(longitude), np.sin(depression), np.cos(depression))
    return np.stack([cl, -sd * sl, cd * sl, 0 * sl, cd, sd, -sl, -sd * cl, cd * cl], axis=-1).reshape(-1, 3, 3)


def upright(longitude, depression, poses):
    zoom = np.zeros((len(poses), 3, 3))
    zoom[:, 0, 0] = zoom[:, 1, 1] = np.exp(-poses[:, 2])
    zoom[:, 1, 2] = np.tan(poses[:, 1]) - np.tan(depression) * zoom[:, 1, 1]
    zoom[:, 2, 2] = 1
    return frames(poses[:, 0], 0.0) @ zoom @ frames(longitude, 0.0)[0].T


def lying(longitude, depression, poses):
    nearer = np.clip(max(abs(np.sin(depression)), 0.03) / np.maximum(np.abs(np.sin(poses[:, 1])), 0.1), 0.2, 5)
    across, along = np.exp(-poses[:, 2]) * nearer**-0.35, np.exp(-poses[:, 2]) * nearer**-0.7
    sin, cos = np.sin(poses[:, 3]), np.cos(poses[:, 3])
    zoom = np.zeros((len(poses), 3, 3))
    zoom[:, 0, 0], zoom[:, 0, 1], zoom[:, 1, 0], zoom[:, 1, 1] = across * cos, -across * sin, along * sin, along * cos
    zoom[:, 2, 2] = 1
    return frames(poses[:, 0], poses[:, 1]) @ zoom @ frames(longitude, depression)[0].T


class Quilt:
    def __init__(self, scene: Scene, random: np.random.Generator) -> None:
        self.scene, self.cells, self.random = scene, scene.cells, random
        count = scene.fixed.size
        beyond = np.maximum(scene.latitudes - max(scene.top, 0), min(scene.bottom, 0) - scene.latitudes)
        beyond = np.minimum(beyond, distance_to(scene.fixed) * scene.cell_degrees)
        self.patchwork = Patchwork(
            np.where(scene.fixed.ravel(), FIXED, EMPTY).astype(np.int32),
            scene.fabric.features.copy(),
            np.arange(count, dtype=np.int32),
            scene.fabric.foreign.copy(),
            (np.maximum(beyond / 16, 0) ** 2).astype(np.float32).ravel(),
            np.zeros((count, 4), np.float32),
        )
        self.pieces, self.fabrics = [np.eye(3, dtype=np.float32)], [0]
        self.nodes = np.full(count, -1, np.int32)
        rays = self.cells.rays
        self.longitudes, self.depressions = np.arctan2(rays[:, 0], rays[:, 2]), np.arcsin(rays[:, 1])
        self.labels = self.patchwork.labels.reshape(scene.shape)
        self.no_tolls = np.zeros(count, np.float32)

    def sew(self) -> None:
        self._band()
        self._mend(60)
        self._extend()
        for side in (UP, DOWN):
            self._cap(side)

    def _disc(self, cell: int, radius: float) -> Ints:
        rows, columns = self.scene.shape
        reach = int(radius / self.scene.cell_degrees) + 1
        first, last = max(cell // columns - reach, 0) * columns, min(cell // columns + reach + 1, rows) * columns
        inside = self.cells.rays[first:last] @ self.cells.rays[cell] > np.cos(np.radians(radius))
        return (first + np.flatnonzero(inside)).astype(np.int32)

    def _some(self, cells: Ints, count: int) -> Ints:
        return cells[self.random.integers(len(cells), size=count)] if len(cells) > count else cells

    def _lay(self, window, match, cover, warp, poses, jitter, limits, index, tolls=None, prior=None):
        fabric = [self.scene.fabric, *self.scene.backdrops][index]
        match = self._some(match, 160)
        samples = np.concatenate([match, self._some(cover, 80)])
        tolls = self.no_tolls if tolls is None else tolls
        for narrowing in (1, 0.35, 0):
            pieces = warp(poses).astype(np.float32)
            scores = score_pieces(pieces, samples, len(match), tolls, self.cells, fabric, self.patchwork)
            if prior is not None:
                scores += prior(poses)
            order = np.argsort(scores)[:6]
            poses = np.repeat(poses[order], 16, axis=0)
            noise = self.random.normal(size=poses.shape) * jitter * narrowing
            noise[::16] = 0
            poses = np.clip(poses + noise, *limits)
        piece = pieces[order[:1]]
        values, origins = sample_cells(fabric.features, piece, np.zeros_like(window), window, self.cells)
        taken = cut_in(len(self.pieces), window, values, origins, self.nodes, self.cells, fabric, self.patchwork)
        if taken:
            self.pieces.append(piece[0])
            self.fabrics.append(index)
        return taken

    def _split(self, window: Ints, depth: int = 5) -> tuple[Ints, Ints]:
        """The filled cells near the window's empty ones, and those."""
        labels = self.patchwork.labels
        empty = labels[window] == EMPTY
        filled = window[~empty]
        near = np.zeros(len(filled), bool)
        for step in (2, depth):
            for offset in (step, -step, step * self.cells.width, -step * self.cells.width):
                near |= labels.take(filled + offset, mode="clip") == EMPTY
        return filled[near], window[empty]

    def _tolls(self, longitude: float) -> Floats:
        """The cost of showing each cell of the source again at this longitude."""
        scene, work = self.scene, self.patchwork
        shown = np.flatnonzero(work.labels[::3] != EMPTY) * 3
        nearness = np.exp(3 * (np.cos(self.longitudes[shown] - longitude) - 1)) + 0.15
        columns = self.cells.width
        weights = nearness * (work.foreign[shown] + 0.1)
        uses = np.bincount(work.origins[shown] % columns, weights, columns)
        uses = uses / np.maximum((scene.seen * (scene.foreign + 0.1)).sum(axis=0) / 3, 1)
        uses = blur(uses[None].astype(np.float32), 2)
        return (
            ((uses - uses[0, scene.seen.any(axis=0)].mean()) * 0.2 * (scene.foreign + 0.1)).astype(np.float32).ravel()
        )

    def _band(self) -> None:
        scene = self.scene
        columns = self.cells.width
        top, bottom = min(scene.top, 50), max(scene.bottom, -50)
        core = (scene.latitudes[:, 0] <= top - 0.2 * (top - bottom)) & (
            scene.latitudes[:, 0] >= bottom + 0.2 * (top - bottom)
        )
        if not core.any():
            return
        rows = np.flatnonzero((scene.latitudes[:, 0] < top + 8) & (scene.latitudes[:, 0] > bottom - 8))
        sources = np.flatnonzero(scene.usable[core].mean(axis=0) > 0.5)
        if not len(sources):
            return
        half = int(np.clip(0.36 * len(sources), 3, columns / 10))
        tried = np.zeros(columns, bool)
        while True:
            open_ = ((self.labels[core] == EMPTY).mean(axis=0) > 0.3) & ~tried
            edges = np.flatnonzero(open_ & ~(np.roll(open_, 1) & np.roll(open_, -1)))
            if not len(edges):
                return
            edge = edges[np.abs(edges - columns / 2).argmin()]
            tried[edge] = True
            centre = (edge + (1 if open_[(edge + 1) % columns] else -1) * int(0.4 * half)) % columns
            window = (
                (rows[:, None] * columns + (centre + np.arange(-half, half + 1)) % columns).astype(np.int32).ravel()
            )
            match, cover = self._split(window, 8)
            cover = cover[
                (self.depressions[cover] > -np.radians(top)) & (self.depressions[cover] < -np.radians(bottom))
            ]
            poses = np.zeros((600, 4))
            poses[:, 0] = self.longitudes[self.random.choice(sources, 600)]
            poses[:, 2] = self.random.uniform(-0.4, 0.3, 600)
            longitude = self.longitudes[centre]
            self._lay(
                window,
                match,
                cover,
                lambda p: upright(longitude, 0.0, p),
                poses,
                [0.02, 0, 0.05, 0],
                ([-9, 0, -0.4, 0], [9, 0, 0.3, 0]),
                0,
                self._tolls(longitude),
            )

    def _upright_at(self, cell, window, match, cover, sway):
        longitude, depression = self.longitudes[cell], self.depressions[cell]
        usable = np.flatnonzero(self.scene.fabric.usable)
        near = usable[np.abs(self.depressions[usable] - depression) < sway + 0.3 * abs(depression)]
        if not len(near):
            return 0
        picks = self.random.choice(near, 500)
        poses = np.stack(
            [self.longitudes[picks], self.depressions[picks], self.random.uniform(-0.3, 0.3, 500), np.zeros(500)],
            axis=1,
        )
        return self._lay(
            window,
            match,
            cover,
            lambda p: upright(longitude, depression, p),
            poses,
            [0.02, 0.015, 0.05, 0],
            ([-9, -1.4, -0.4, 0], [9, 1.4, 0.35, 0]),
            0,
        )

    def _mend(self, count: int) -> None:
        """Lay small pieces over the worst seams."""
        work = self.patchwork
        patience = np.ones(self.scene.shape, np.float32)
        for _ in range(count):
            worst = blur(work.seams[:, 1::2].sum(axis=1).reshape(self.scene.shape) ** 2, 3) * patience
            cell = int(worst.argmax())
            if worst.flat[cell] < 1e-3:
                return
            radius = self.random.uniform(5, 12)
            window, inner = self._disc(cell, radius), self._disc(cell, 0.6 * radius)
            patience.ravel()[inner] *= 0.5
            ring = np.setdiff1d(window, inner[work.labels[inner] != FIXED])
            self._upright_at(cell, window, ring[work.labels[ring] != EMPTY], inner, 0.05)

    def _extend(self) -> None:
        """Carry on whatever the band's edges cut through, until it ends."""
        work = self.patchwork
        tried = np.abs(self.depressions) > 1.1
        for _ in range(150):
            empty = np.flatnonzero((work.labels == EMPTY) & ~tried & (work.bareness < 0.6))
            around = self.cells.neighbours[empty]
            cut = ((work.labels[around] != EMPTY) & (work.foreign[around] > 0.5)).any(axis=1)
            if not cut.any():
                return
            cell = empty[cut][work.bareness[empty[cut]].argmin()]
            window = self._disc(cell, 11)
            tried[self._disc(cell, 3)] = True
            self._upright_at(cell, window, *self._split(window), 0.4)

    def _cap(self, side: int) -> None:
        scene, work = self.scene, self.patchwork
        fabric = scene.backdrops[side]
        if fabric is None:
            return
        half = scene.half(side).ravel()
        usable = np.flatnonzero(fabric.usable)
        weights = np.cumsum(self.depressions[usable].astype(float) ** 2 * self.cells.areas[usable])
        size = float(distance_to(~fabric.usable.reshape(scene.shape)).max()) * scene.cell_degrees
        least = np.log(max(1, 6 / size))
        waiting = np.flatnonzero(half & (work.labels == EMPTY))
        waiting = waiting[np.argsort(distance_to(self.labels != EMPTY).ravel()[waiting], kind="stable")]
        for _ in range(600):
            waiting = waiting[work.labels[waiting] == EMPTY]
            if not len(waiting):
                return
            cell, waiting = waiting[0], waiting[1:]
            longitude, depression = self.longitudes[cell], self.depressions[cell]
            window = self._disc(cell, np.clip(size * (1.5 + 1.5 * abs(depression)), 14, 26))
            window = window[half[window]]
            picks = usable[np.searchsorted(weights, self.random.uniform(0, weights[-1], 300))]
            spin = np.interp(abs(depression), [0.5, 1.1], [0.1, np.pi])
            poses = np.stack(
                [
                    self.longitudes[picks],
                    self.depressions[picks],
                    least + self.random.uniform(-0.15, 0.25, 300),
                    self.random.uniform(-spin, spin, 300),
                ],
                axis=1,
            )
            self._lay(
                window,
                *self._split(window),
                lambda p: lying(longitude, depression, p),
                poses,
                [0.02, 0.015, 0.05, 0.1],
                ([-9, -2, least - 0.15, -spin], [9, 2, least + 0.25, spin]),
                side + 1,
            )
