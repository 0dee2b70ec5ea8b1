"""Between rounds of training: dropping splats that are faint or afloat, and splitting those that fit worst."""

from collections.abc import Sequence

import numpy as np

from world360.native.arrays import Floats, Ints, Mask
from world360.native.raster.table import LOG_SCALE, LOGIT, MEAN, ROTATION
from world360.recon.surface import Surface
from world360.recon.viewpoint import Viewpoint, pixel_sizes

LEAST_LOGIT = -3.0  # opacity 0.05
LEAST_SPLIT_PIXELS = 1.0  # a splat whose longest sigma is shorter than this in its nearest view stays whole
AFLOAT = 0.8  # of the distance to the surface behind
MOST_SPLIT = 0.3  # of all splats, in one round
HALF_OFFSET, HALF_SCALE = 0.65, 0.7  # where the halves lie and how long they are, in the whole's longest sigma


def regrow(
    geometry: Floats, squares: Floats, viewpoints: Sequence[Viewpoint], surfaces: Sequence[Surface], budget: int
) -> tuple[Ints, Floats]:
    """Given the table's first columns and the positions' mean squared gradients: the rows to keep, and their geometry.

    A split splat's row appears twice. A splat fits badly if the views keep pulling it about.
    """
    log_scales = geometry[:, LOG_SCALE:ROTATION]
    longest = np.exp(np.maximum.reduce(list(log_scales.T)))
    kept = (geometry[:, LOGIT] > LEAST_LOGIT) & ~_afloat(geometry[:, MEAN:LOG_SCALE], surfaces)
    pixel = pixel_sizes(geometry[:, MEAN:LOG_SCALE], viewpoints)
    unrest = np.sqrt(np.einsum("ni->n", squares)) * pixel
    unrest *= kept & (longest > LEAST_SPLIT_PIXELS * pixel)
    count = int(np.min([budget - np.count_nonzero(kept), MOST_SPLIT * len(kept), np.count_nonzero(unrest)]))
    copies = kept.astype(np.intp)
    if count > 0:
        copies[np.argpartition(unrest, -count)[-count:]] = 2
    rows = np.repeat(np.arange(len(copies)), copies)

    grown = geometry[rows]
    halves = np.flatnonzero(copies[rows] == 2)  # in pairs
    axis = log_scales[rows[halves]].argmax(axis=1)
    offsets = np.tile([HALF_OFFSET, -HALF_OFFSET], len(halves) // 2) * longest[rows[halves]]
    grown[halves, MEAN:LOG_SCALE] += offsets[:, None] * _turned(np.eye(3)[axis], grown[halves, ROTATION:LOGIT])
    grown[halves, LOG_SCALE + axis] += np.log(HALF_SCALE)
    return rows, grown


def _afloat(means: Floats, surfaces: Sequence[Surface]) -> Mask:
    """Whether every depth map sees well past each point."""
    suspects = np.arange(len(means) if surfaces else 0)
    for surface in surfaces:
        pixels, distances = surface.locate(means[suspects])
        suspects = suspects[distances < AFLOAT * surface.clearance.take(pixels)]
    afloat = np.zeros(len(means), bool)
    afloat[suspects] = True
    return afloat


def _turned(vectors: Floats, quaternions: Floats) -> Floats:  # [N, 3], [N, 4] wxyz -> [N, 3]
    unit = quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)
    twice = 2 * np.cross(unit[:, 1:], vectors)
    return vectors + unit[:, :1] * twice + np.cross(unit[:, 1:], twice)
