"""Evening out the colours of the pieces, so that no seam shows a step."""

import numpy as np

from world360.engine.generators.patch.quilt import Quilt
from world360.engine.generators.patch.scene import Scene
from world360.native.arrays import Floats, Ints
from world360.native.blend import spread
from world360.native.patch_level import solve_poisson
from world360.native.patch_quilt import EMPTY, FIXED, sample_cells
from world360.native.patch_render import TOE


def level(scene: Scene, quilt: Quilt) -> tuple[Floats, Ints, Floats]:
    cells, work = scene.cells, quilt.patchwork
    labels, colours = work.labels.copy(), work.features[:, :3]
    blank = labels == EMPTY
    flat = np.zeros((3, 3), np.float32)
    pieces, fabrics = np.array([*quilt.pieces, flat]), np.array([*quilt.fabrics, 0])
    labels[blank] = len(pieces) - 1
    colours = spread(colours.reshape(*scene.shape, 3), ~blank.reshape(scene.shape), wrap=True).reshape(-1, 3)
    everywhere = np.arange(len(labels), dtype=np.int32)

    def shown(by: Ints, at: Ints) -> Floats:
        values = colours[by]
        for index, fabric in enumerate([scene.fabric, *scene.backdrops]):
            chosen = (fabrics[labels[by]] == index) & ~blank[by]
            if chosen.any():
                values[chosen] = sample_cells(fabric.features, pieces, labels[by[chosen]], at[chosen], cells)[0][:, :3]
        return values

    areas = np.maximum(cells.areas, 0.03)
    anchor = areas * np.float32((scene.cell_degrees / 20) ** 2)
    anchor[labels == FIXED] = 100
    load, weights = np.zeros_like(colours), []
    for slot, metric in ((1, 1 / areas), (3, areas)):
        others = cells.neighbours[:, slot]
        a = np.flatnonzero(labels != labels[others]).astype(np.int32)
        b = others[a]
        steps = (shown(b, a) - colours[a] + colours[b] - shown(a, b)) / 2
        contrast = np.abs(colours - colours[others]).max(axis=1)
        weight = 1 / (1 + (contrast / 0.15) ** 2)
        skyline = scene.open_sky & (cells.rays[a, 1] < 0) & (np.abs(work.foreign[a] - work.foreign[b]) > 0.5)
        weight[a] = np.where(skyline, 0.02 * weight[a], 1 / (1 + (np.abs(steps).max(axis=1) / 0.4) ** 2))
        weight *= metric * (others != everywhere)
        load[a] += weight[a, None] * steps
        load[b] -= weight[a, None] * steps
        weights.append(weight.reshape(scene.shape))
    shifts = np.stack(
        [solve_poisson(*weights, anchor.reshape(scene.shape), c.reshape(scene.shape)) for c in load.T.copy()], axis=-1
    ).reshape(-1, 3)
    raw = sample_cells(scene.fabric.features, pieces, labels, everywhere, cells)[0][:, :3]
    tones = np.hstack([np.exp(colours + shifts - raw), np.exp(raw) - np.float32(TOE)])
    return pieces, labels.reshape(scene.shape), tones.reshape(*scene.shape, 6)
