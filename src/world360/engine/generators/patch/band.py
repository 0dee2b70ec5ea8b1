"""Going round the horizon with tall pieces of the seen band of latitudes."""

from dataclasses import replace
from functools import partial

import numpy as np

from world360.engine.generators.patch.backdrop import Kind
from world360.engine.generators.patch.grid import blur
from world360.engine.generators.patch.pieces import HIGHEST_UPRIGHT, upright
from world360.engine.generators.patch.quilt import PICTURE, Choice, Place, Quilt
from world360.native.arrays import Floats, Ints, Mask
from world360.native.patch_quilt import EMPTY

_OVERLAP = 10  # columns by which a piece reaches back over the one before
_SHORT = 0.05  # what a half-length piece costs extra


def circle_band(quilt: Quilt) -> None:
    """Work outwards from the known part, both ways, until the ends meet. A piece's horizon stays on the horizon."""
    scene, random, columns = quilt.scene, quilt.random, quilt.cells.width
    top, bottom = min(scene.top, HIGHEST_UPRIGHT), max(scene.bottom, -HIGHEST_UPRIGHT)
    outside = np.abs(scene.latitudes[:, 0] - (top + bottom) / 2) - (top - bottom) / 2  # degrees; negative in the band
    core, rows = outside <= -0.2 * (top - bottom), np.flatnonzero(outside < 8)
    sources = np.flatnonzero(2 * scene.usable[core].sum(axis=0) > core.sum())
    labels, tried = quilt.patchwork.labels.reshape(scene.shape), np.zeros(columns, bool)
    phase, unwanted = random.uniform(0, 2 * np.pi), _unwanted(quilt)
    while len(sources):
        bare = ((labels[core] == EMPTY).mean(axis=0) > 0.3) & ~tried
        edges = np.flatnonzero(bare & ~(np.roll(bare, 1) & np.roll(bare, -1)))
        if not len(edges):
            return
        gaps = scene.gaps[core][:, edges].min(axis=0)
        edge, gap = edges[gaps.argmin()], float(gaps.min())
        way, longitude = 1 if bare[(edge + 1) % columns] else -1, quilt.angles[edge, 0]
        length = max(5, int(random.uniform(0.6, 1) * min(0.62 * len(sources), columns / 5)))
        tried[(edge + way * np.arange(length // 4)) % columns] = True

        # The skyline swells and sinks on its way round, so that no two copies of a thing are the same size.
        scale = (0.35 * np.sin(2 * longitude + phase) - 0.12) * min(gap / 40, 1)
        limits = (0, scale - 0.16, -0.1, -0.4), (0, scale + 0.16, 0.25, 0.4)
        tolls, fits = _repetition(quilt, longitude) + unwanted, []
        # The last piece need not be kept to its end: the new one joins it wherever that goes best.
        # A shorter piece is a last resort, but has more of the source to choose from.
        backs = range(0, 1 + int(min(length / 2, gap / scene.cell_degrees)), max(5, length // 7))
        for back, span in [*((back, length) for back in backs), (0, max(5, length // 2))]:
            strip = (edge + way * (np.arange(-_OVERLAP, span) - back)) % columns
            place = _place(quilt, (rows[:, None] * columns + strip).astype(np.int32), outside[rows] <= 0, back)
            warp = partial(upright, quilt.angles[strip[_OVERLAP + span // 2], 0], 0.0)
            fit = quilt.search(place, Choice(PICTURE, warp, quilt.guesses(sources, 400), *limits, tolls))
            fits.append(replace(fit, cost=fit.cost + _SHORT * (span < length)))
        quilt.cut(min(fits, key=lambda fit: fit.cost))


def _place(quilt: Quilt, window: Ints, in_band: Mask, back: int) -> Place:  # [rows, columns], [rows]
    """A piece should match the columns just before its start, and anything filled that it runs into further on."""
    before, after = window[in_band, _OVERLAP // 2 : _OVERLAP], window[in_band, _OVERLAP:]
    match = np.concatenate([before.ravel(), after[:, back + after.shape[1] // 4 :: 3].ravel()])
    return Place(window.ravel(), match[quilt.patchwork.labels[match] != EMPTY], after.ravel())


def _repetition(quilt: Quilt, longitude: float) -> Floats:  # -> [N]
    """The cost of showing each seen cell once more at this longitude: high for a landmark that stands near."""
    scene, work, columns = quilt.scene, quilt.patchwork, quilt.cells.width
    shown = 3 * np.flatnonzero(work.labels[::3] != EMPTY)
    nearness = np.exp(3 * (np.cos(quilt.angles[shown, 0] - longitude) - 1)) + 0.15
    uses = 3 * np.bincount(work.origins[shown] % columns, nearness, columns) / np.maximum(scene.seen.sum(axis=0), 1)
    uses = blur(uses[None].astype(np.float32), 2)
    uses -= uses[0, scene.seen.any(axis=0)].mean()
    return (0.35 * (scene.rarity + 0.15) * uses).ravel()


def _unwanted(quilt: Quilt) -> Floats:  # -> [N]
    """The cost of showing a landmark, the sun's glare, or a thing so near that the picture cuts it off."""
    scene = quilt.scene
    columns = np.float32(0.3) * scene.sun.any(axis=0)
    for backdrop in quilt.backdrops.values():
        if backdrop.kind in (Kind.SKY, Kind.GROUND):
            rim = scene.seen & ~np.roll(scene.seen, 3 * backdrop.side, axis=0)
            cut_off = (backdrop.foreign * rim).sum(axis=0) / np.maximum(rim.sum(axis=0), 1)
            columns += (0.25 if backdrop.kind is Kind.SKY else 0.08) * cut_off
    return (0.3 * scene.rarity + columns).ravel()
