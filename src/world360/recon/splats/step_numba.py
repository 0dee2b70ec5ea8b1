"""Training steps on the CPU. Nothing here loads PyTorch."""

from collections.abc import Sequence

import numpy as np

from world360.native.arrays import Floats, Ints
from world360.native.parallel import run_parallel
from world360.native.raster.adam import adam_step
from world360.native.raster.drawing import Drawing
from world360.native.raster.loss import loss_gradient
from world360.native.raster.table import LOG_SCALE, ROTATION
from world360.recon.splats.views import View


class NumbaStepper:
    name = "numba"

    def __init__(self, area_cost: float = 0.0) -> None:
        """With an `area_cost`, splats shrink unless each pixel that they cover lowers the loss by that much."""
        self._area_cost = area_cost

    def load(self, table: Floats, degree: int, moments: Sequence[Floats] = ()) -> None:
        self._table, self._degree = table.copy(), degree
        self._mean: Floats = moments[0].copy() if moments else np.zeros_like(table)
        self._square: Floats = moments[1].copy() if moments else np.zeros_like(table)

    def read(self, columns: slice) -> Floats:
        return self._table[:, columns]

    def read_moments(self, columns: slice) -> tuple[Floats, Floats]:
        return self._mean[:, columns], self._square[:, columns]

    def rearrange(self, rows: Ints, geometry: Floats) -> None:
        self._table, self._mean, self._square = (a.take(rows, axis=0) for a in (self._table, self._mean, self._square))
        self._table[:, : geometry.shape[1]] = geometry

    def run(self, views: Sequence[View], order: Ints, gains: Floats, backgrounds: Floats, rules: Floats) -> Floats:
        sums, state = np.zeros((len(views), 2, 3)), (self._table, self._mean, self._square)
        for index, background, rule in zip(order, backgrounds, rules, strict=True):
            view = views[index]
            drawing = Drawing(self._table, self._degree, view.camera, background)
            d_image, sums[index] = loss_gradient(drawing.image, view.planes, gains[view.source], view.weights)
            gradients = drawing.gradients(d_image)
            if self._area_cost:
                gradients[:, LOG_SCALE:ROTATION] += self._area_cost * drawing.areas()[:, None]
            run_parallel(adam_step, len(drawing.visible), drawing.visible, gradients, *state, rule)
        return sums
