"""Everything that stands on the ground is a cloud of coloured dabs, about one pixel apart as the viewer sees them."""

import numpy as np
from numpy import float32

from world360.engine.demo.light import EYE
from world360.engine.demo.noise import rgb, vectors
from world360.native.arrays import Floats, Ints
from world360.native.parallel import kernel
from world360.native.trig import erp_position

UP = rgb(0, -1, 0)
TIMBER = rgb(0.2, 0.12, 0.07)
_SPAN = 512


def place(yaw: Floats, distance: Floats | float, height: Floats | float = 0.0) -> Floats:  # -> [..., 3]
    return vectors(np.sin(yaw) * distance, -height, np.cos(yaw) * distance)


class Dabs:
    """Dabs have a random generator of their own, so that the layout is the same at every width."""

    def __init__(self, width: int) -> None:
        self._radians, self._random = 2 * np.pi / width, np.random.default_rng(0)
        self._parts: list[Floats] = []

    def noise(self, *shape: int) -> Floats:
        return self._random.random(shape, float32)

    def spacing(self, points: Floats) -> Floats:  # [..., 3] -> [...]
        """The metres that a pixel covers there."""
        return self._radians * np.linalg.norm(points - EYE * UP, axis=-1)

    def share_out(self, feet: Floats, area: Floats) -> Ints:
        """For each of enough dabs to cover every thing's area, the index of its thing."""
        return np.repeat(np.arange(len(feet)), (area / self.spacing(feet) ** 2).astype(int) + 1)

    def add(self, points: Floats, normals: Floats, albedo: Floats) -> None:
        self._parts.append(np.array(np.broadcast_arrays(points, normals, albedo), float32))

    def take(self) -> Floats:  # [3, N, 3]: points, normals, albedo
        parts, self._parts = self._parts, []
        return np.concatenate(parts, axis=1)


@kernel
def paint(canvas: Floats, dabs: Floats, eye_y: float32) -> None:  # dabs: [N, 6], xyz and rgb
    """Paint soft round dabs, in order."""
    width = canvas.shape[1]
    xs, ys = np.empty(_SPAN, float32), np.empty(_SPAN, float32)
    for first in range(0, len(dabs), _SPAN):
        span = dabs[first : first + _SPAN]
        for i in range(len(span)):
            xs[i], ys[i] = erp_position(span[i, 0], span[i, 1] - eye_y, span[i, 2], width, width // 2)
        for i in range(len(span)):
            left, top = int(xs[i] + float32(0.5)) - 1, int(ys[i] + float32(0.5)) - 1
            for row in range(max(top, 0), min(top + 2, len(canvas))):
                for column in range(left, left + 2):
                    across, down = float32(column) + float32(0.5) - xs[i], float32(row) + float32(0.5) - ys[i]
                    opacity = min(max(float32(1.6) * (float32(1) - across**2 - down**2), float32(0)), float32(1))
                    at = column if column < width else 0
                    for channel in range(3):
                        canvas[row, at, channel] += opacity * (span[i, 3 + channel] - canvas[row, at, channel])
