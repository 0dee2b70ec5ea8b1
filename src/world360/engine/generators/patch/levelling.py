"""Evening out the tones of the pieces, so that no seam shows a step and the caps have one light."""

import numpy as np

from world360.engine.generators.patch.backdrop import Kind
from world360.engine.generators.patch.quilt import PICTURE, Quilt
from world360.engine.generators.patch.scene import to_colours
from world360.native.arrays import Floats, Ints
from world360.native.blend import spread
from world360.native.patch_level import solve_poisson
from world360.native.patch_quilt import EMPTY, FIXED, sample_cells
from world360.native.patch_render import Plan

REACH = (20.0, 8.0)  # degrees over which a correction dies away, on a backdrop and on anything else


def level(quilt: Quilt) -> Plan:
    scene, cells, work = quilt.scene, quilt.cells, quilt.patchwork
    blank = work.labels == EMPTY  # what no piece covers shows no detail, and takes its tone from around it
    labels = np.where(blank, np.int32(len(quilt.pieces)), work.labels)
    pieces = np.array([*quilt.pieces, quilt.pieces[FIXED]])
    fabrics = np.array([*quilt.cut_from, -1])[labels]
    tones = spread(
        work.features.reshape(*scene.shape, -1)[..., :3], np.float32(1) - blank.reshape(scene.shape), True
    ).reshape(-1, 3)
    everywhere = np.arange(len(labels), dtype=np.int32)

    def shown(by: Ints, at: Ints) -> Floats:
        """The tones that the pieces of some cells would show at others."""
        values = tones[by]
        for index, fabric in enumerate(quilt.fabrics):
            chosen = fabrics[by] == index
            values[chosen] = sample_cells(fabric.features, pieces, labels[by[chosen]], at[chosen], cells)[0][:, :3]
        return values

    areas = np.maximum(cells.areas, 0.03)
    anchor = areas * (scene.cell_degrees / np.interp(work.foreign, [0, 1], REACH).astype(np.float32)) ** 2
    load = anchor[:, None] * _wanted_shifts(quilt, fabrics)
    anchor[labels == FIXED] = 100
    under_sky = (cells.rays[:, 1] < 0) & any(backdrop.kind is Kind.SKY for backdrop in quilt.backdrops.values())
    weights = []
    for slot, metric in ((1, 1 / areas), (3, areas)):
        others = cells.neighbours[:, slot]
        edges = np.einsum("ij->i", np.abs(tones - tones.take(others, axis=0))) / 3
        weight = 1 / (1 + (edges / 0.15) ** 2)  # a correction stops at an edge
        a = np.flatnonzero(labels != labels[others]).astype(np.int32)
        b = others[a]
        steps = (shown(b, a) - tones[a] + tones[b] - shown(a, b)) / 2
        # Where a seam makes a new skyline, the step is meant.
        sizes, skyline = np.abs(steps).max(axis=1), under_sky[a] & (work.foreign[a] != work.foreign[b])
        weight[a] = 1 / (1 + np.where(skyline, (sizes / 0.15) ** 4, (sizes / 0.45) ** 2))
        weight[a] /= 1 + (np.ptp(steps, axis=1) / 0.25) ** 4  # a step in hue is another material, not other light
        weight *= metric * (others != everywhere)
        load[a] += weight[a, None] * steps
        load[b] -= weight[a, None] * steps
        weights.append(weight.reshape(scene.shape))
    shifts = solve_poisson(weights[0], weights[1], anchor.reshape(scene.shape), load.reshape(*scene.shape, 3))

    contrast = np.where(blank, np.float32(0), np.float32(1))
    for index, backdrop in quilt.backdrops.items():
        contrast[fabrics == index] = backdrop.contrast.ravel()[work.origins[fabrics == index]]
    sources = sample_cells(quilt.fabrics[PICTURE].features, pieces, labels, everywhere, cells)[0][:, :3]
    sources, colours = to_colours(sources).reshape(shifts.shape), to_colours(tones.reshape(shifts.shape) + shifts)
    graininess = np.zeros(scene.shape, np.float32)
    return Plan(pieces, labels.reshape(scene.shape), sources, colours, contrast.reshape(scene.shape), graininess)


def _wanted_shifts(quilt: Quilt, fabrics: Ints) -> Floats:  # [N] -> [N, 3]
    """What would give every piece of sky or ground the tone of its new latitude, and take any glow out of it."""
    work, columns = quilt.patchwork, quilt.cells.width
    shifts = np.zeros((len(fabrics), 3), np.float32)
    for index, backdrop in quilt.backdrops.items():
        cells = np.flatnonzero(fabrics == index)
        shifts[cells] = backdrop.profile[cells // columns] - backdrop.typical
        cells = np.flatnonzero((fabrics == PICTURE) & (backdrop.side * quilt.angles[:, 1] < 0))
        cells = cells[backdrop.own.ravel()[work.origins[cells]]]
        shifts[cells] = backdrop.profile[cells // columns] - backdrop.shading.reshape(-1, 3)[work.origins[cells]]
    return shifts
