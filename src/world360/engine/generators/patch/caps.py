"""Covering the rest of the sphere with pieces of sky, ceiling and ground."""

from functools import partial

import numpy as np

from world360.engine.generators.patch.backdrop import Kind
from world360.engine.generators.patch.grid import distance_to, ramp
from world360.engine.generators.patch.pieces import lying
from world360.engine.generators.patch.quilt import ABOVE, BELOW, Choice, Quilt
from world360.native.patch_quilt import EMPTY


def cover_cap(quilt: Quilt, fabric: int) -> None:
    """Cover one side's empty cells with its backdrop, from the band towards the pole."""
    scene, work = quilt.scene, quilt.patchwork
    backdrop, opposite = quilt.backdrops[fabric], quilt.backdrops[ABOVE + BELOW - fabric]
    if backdrop.kind.is_unseen and not opposite.kind.is_unseen:
        return
    half = backdrop.side * quilt.angles[:, 1] < (0.3 if fabric == BELOW and opposite.kind.is_unseen else 0)  # hills
    own = backdrop.own & quilt.fabrics[fabric].usable.reshape(scene.shape)
    sources, heights = np.flatnonzero(own), np.abs(quilt.angles[:, 1])
    chances = (heights[sources].astype(float) ** 2 + 1e-3) * quilt.cells.areas[sources]  # nearer is sharper
    draws = quilt.random.choice(sources, 8192, p=chances / chances.sum())
    room = float(distance_to(~own).max()) * scene.cell_degrees  # the radius of the largest whole piece
    least_scale = np.log(np.clip(5 / room, 1, 2.5))
    flatness = float(ramp(scene.uprightness[own].mean(), 0, -0.25))
    if backdrop.kind is Kind.SKY:
        tolls, wear = 0.45 * ramp(distance_to(backdrop.contrast > 0), 0, 4).ravel(), 0.04
    else:
        tolls, wear = (0.35 * scene.rarity + 0.3 * backdrop.foreign).ravel(), 0.006
        tolls += 0.15 * ramp(heights, 0.8 * heights[sources].max(), 0)

    # Wiping out what stands on the horizon would save a seam, so it is made worth keeping.
    work.bareness[(heights < np.radians(4)) & (work.bareness <= 0)] = -1
    waiting = np.flatnonzero(half & quilt.visible & (work.labels == EMPTY))
    gaps = distance_to((work.labels != EMPTY).reshape(scene.shape)).ravel()
    waiting = waiting[np.argsort(gaps[waiting], kind="stable")]
    for count in range(250):
        waiting = waiting[work.labels[waiting] == EMPTY]
        if not len(waiting):
            return
        cell, waiting = waiting[0], waiting[1:]
        longitude, depression = quilt.angles[cell]
        hurry = max(count / quilt.share_of(100) - 1, 0)  # a cap that goes slowly gets larger pieces
        scale = least_scale + min(0.7 * hurry, 1.5)
        window = quilt.disc(cell, np.clip(room * (1.5 + 1.5 * abs(depression)), 15, 30) * min(1 + 0.3 * hurry, 1.6))
        spin = float(np.interp(abs(depression), [0.6, 1.15], [0.1, np.pi]))  # near a pole, no way is up
        limits = (-2, scale - 0.15, -0.1, -spin), (2, scale + 0.25, 0.1, spin)
        choice = Choice(
            fabric, partial(lying, longitude, depression, flatness), quilt.guesses(draws, 250), *limits, tolls
        )
        label = len(quilt.pieces)
        quilt.cut(quilt.search(quilt.frontier(window[half[window]]), choice))
        # What has been shown costs more from now on, so that the cap has the source's own mix of things.
        shown = np.unique(work.origins[window[work.labels[window] == label]])
        tolls[shown] += wear
        tolls[sources] -= wear * len(shown) / len(sources)
