"""Small pieces: they carry on what an edge cuts through, cover bad seams and close holes."""

from functools import partial

import cv2
import numpy as np

from world360.engine.generators.patch.backdrop import Kind
from world360.engine.generators.patch.grid import blur, distance_to
from world360.engine.generators.patch.pieces import HIGHEST_UPRIGHT, lying, upright
from world360.engine.generators.patch.quilt import PICTURE, Choice, Place, Quilt
from world360.native.arrays import Floats, Mask
from world360.native.patch_quilt import EMPTY, FIXED

_LANDMARK = 0.25  # the toll on the rarest cell


def hem(quilt: Quilt) -> None:
    """Carry things a little past the known part's straight edge, so that later seams need not run along it."""
    scene = quilt.scene
    _carry_on(quilt, scene.gaps.ravel() < 2.5 * scene.cell_degrees, 8, 60, _LANDMARK * scene.rarity.ravel())


def top_off(quilt: Quilt) -> None:
    """Give tall things an end against the sky, and run walls up to a room's edge. Then clear away loose bits."""
    above, below = (backdrop.kind in (Kind.SKY, Kind.WALL) for backdrop in quilt.backdrops.values())
    zone = np.where(quilt.angles[:, 1] < 0, above, below) & (quilt.patchwork.bareness < 0.4) & quilt.visible
    _carry_on(quilt, zone, 12, 80, _LANDMARK * quilt.scene.rarity.ravel() + 0.15 * quilt.fabrics[PICTURE].foreign)
    _drop_fragments(quilt)


def mend(quilt: Quilt) -> None:
    """Lay pieces over the worst seams. One that would make a seam worse takes nothing."""
    scene, work = quilt.scene, quilt.patchwork
    rows = np.flatnonzero((work.labels != EMPTY).reshape(scene.shape).any(axis=1))
    first, last = rows[0] * scene.shape[1], (rows[-1] + 1) * scene.shape[1]
    seams, patience, tolls = work.seams[first:last], np.ones(len(work.labels), np.float32), scene.rarity.ravel()
    for _ in range(quilt.share_of(90)):
        costs = (seams[:, 1] + seams[:, 3]).reshape(-1, scene.shape[1])
        worst = blur(costs**2, 2.5).ravel() * patience[first:last]
        if worst.max() < 1e-3:
            return
        cell, radius = first + int(worst.argmax()), 3.5 * 4.5 ** quilt.random.random()
        window, inner = quilt.disc(cell, radius), quilt.disc(cell, 0.6 * radius)
        patience[inner] *= 0.7
        ring = np.setdiff1d(window, inner[work.labels[inner] != FIXED], assume_unique=True)
        _lay_nearby(quilt, cell, Place(window, ring[work.labels[ring] != EMPTY], inner), 0.02, _LANDMARK * tolls)


def darn(quilt: Quilt, tolls: Floats) -> None:
    """Close every hole from its rim inwards, with pieces about as large as it is deep."""
    gaps, labels = quilt.scene.gaps.ravel(), quilt.patchwork.labels
    waiting = np.flatnonzero(labels == EMPTY)
    waiting = waiting[np.argsort(gaps[waiting], kind="stable")]
    for count in range(quilt.share_of(250)):
        waiting = waiting[labels[waiting] == EMPTY]
        if not len(waiting):
            return
        cell, waiting = waiting[0], waiting[1:]
        radius = min(5 + 1.5 * gaps[quilt.disc(cell, 10)].max(), 16) + count / 25
        _lay_nearby(quilt, cell, quilt.frontier(quilt.disc(cell, radius)), 0.15, tolls)


def _carry_on(quilt: Quilt, zone: Mask, radius: float, most: int, tolls: Floats) -> None:
    """Continue, into the empty cells of `zone`, whatever upright things are cut off there."""
    work = quilt.patchwork
    waiting = np.flatnonzero(zone & (np.abs(quilt.angles[:, 1]) < np.radians(HIGHEST_UPRIGHT)))
    waiting = waiting[np.argsort(work.bareness[waiting], kind="stable")]
    for _ in range(quilt.share_of(most)):
        waiting = waiting[work.labels[waiting] == EMPTY]
        around = quilt.cells.neighbours[waiting].T
        cut = waiting[((work.labels[around] != EMPTY) & (work.foreign[around] > 0.5)).any(axis=0)]
        if not len(cut):
            return
        waiting = waiting[np.isin(waiting, quilt.disc(cut[0], radius / 4), invert=True, kind="table")]
        _lay_nearby(quilt, cut[0], quilt.frontier(quilt.disc(cut[0], radius)), 0.12, tolls)


def _lay_nearby(quilt: Quilt, cell: int, place: Place, sway: float, tolls: Floats) -> None:
    """Lay a piece from about the same latitude, give or take `sway` radians, and from the same side of the horizon."""
    longitude, depression = quilt.angles[cell]
    sway += 0.25 * abs(depression) + max(np.radians(quilt.scene.bottom) + depression, 0) * (depression < 0)
    lowest, highest = depression - sway, depression + sway
    if abs(depression) > 0.1:
        lowest, highest = (max(lowest, 0.03), highest) if depression > 0 else (lowest, min(highest, -0.03))
    first, last = np.searchsorted(quilt.angles[:: quilt.cells.width, 1], [lowest, highest]) * quilt.cells.width
    sources = first + np.flatnonzero(quilt.fabrics[PICTURE].usable[first:last])
    if not len(sources):
        return
    # What is already here most likely continues like its own surroundings in the source.
    near = quilt.guesses(quilt.patchwork.origins[place.window], 150)
    centres = np.vstack([quilt.guesses(sources, 300), near + 0.1 * quilt.random.standard_normal(near.shape)])
    if abs(depression) < np.radians(HIGHEST_UPRIGHT):
        warp, turn = partial(upright, longitude, depression), 0.4
    else:
        warp, turn = partial(lying, longitude, depression, 0.0), np.pi
    limits = (lowest, -0.35, -0.15, -turn), (highest, 0.35, 0.15, turn)
    quilt.cut(quilt.search(place, Choice(PICTURE, warp, centres, *limits, tolls)))


def _drop_fragments(quilt: Quilt) -> None:
    """Take out the broken bits of upright things that hang in the backdrop, joined to nothing."""
    shape, work, neighbours = quilt.scene.shape, quilt.patchwork, quilt.cells.neighbours
    standing = (work.labels != EMPTY) & (work.foreign > 0.5)
    count, parts = cv2.connectedComponents(standing.reshape(shape).view(np.uint8), connectivity=4)
    cells, parts = np.flatnonzero(standing), parts.ravel()[standing]
    rooted = (work.labels[cells] == FIXED) | (np.abs(quilt.angles[cells, 1]) < np.radians(5))
    broken = ((work.seams[cells] > 0) | (work.labels[neighbours[cells]] == EMPTY)).any(axis=1)
    standing[cells] = ((np.bincount(parts, rooted, count) == 0) & (np.bincount(parts, broken, count) > 0))[parts]
    dropped = (distance_to(standing.reshape(shape)) < 2.5).ravel() & (work.labels != FIXED)
    work.labels[dropped] = EMPTY
    work.seams[dropped[:, None] | dropped[neighbours]] = 0
