"""A plain reading of a 3DGS PLY and of the standard renderer, sharing no code with the package's; and test splats."""

import math

import numba
import numpy as np
from scipy.spatial.transform import Rotation

from world360.native import Splats


def random_splats(count, degree=0, seed=0):
    """A cloud round (0, 0, 2), of all shapes and opacities. Some lie behind a camera at the origin."""
    rng = np.random.default_rng(seed)
    means, log_scales = rng.normal((0, 0, 2), 1.5, (count, 3)), rng.uniform(-4, -1, (count, 3))
    sh = rng.normal(size=(count, (degree + 1) ** 2, 3)) * np.where(np.arange((degree + 1) ** 2), 0.2, 1)[:, None]
    return Splats(means, log_scales, rng.normal(size=(count, 4)), rng.normal(0, 2, count).clip(-6, 4), sh)


def covariances(splats):  # -> [N, 3, 3]
    axes = Rotation.from_quat(splats.rotations, scalar_first=True).as_matrix() * np.exp(splats.log_scales)[:, None]
    return axes @ axes.mT


def read_ply(data):
    header, _, body = data.partition(b"end_header\n")
    names = [line.split()[2] for line in header.decode().splitlines() if line.startswith("property float")]
    return np.frombuffer(body, [(name, "<f4") for name in names])


class Viewer:
    """Draws a PLY as simple viewers do: base colour only, 0.3 px² of dilation and no anti-aliasing."""

    def __init__(self, ply):
        rows = read_ply(ply)

        def columns(*names):
            return np.stack([rows[name] for name in names], axis=1).astype(float)

        self.means = columns("x", "y", "z")
        turns = Rotation.from_quat(columns("rot_1", "rot_2", "rot_3", "rot_0")).as_matrix()
        self.axes = turns * np.exp(columns("scale_0", "scale_1", "scale_2"))[:, None]
        self.opacities = 1 / (1 + np.exp(-columns("opacity")[:, 0]))
        self.colours = np.maximum(0.5 + columns("f_dc_0", "f_dc_1", "f_dc_2") / math.sqrt(4 * math.pi), 0)

    def draw(self, camera):
        """The picture, in levels from 0 to 255, and each pixel's opacity."""
        points = (self.means - camera.position) @ camera.rotation
        order = np.flatnonzero(points[:, 2] > 0.01)
        order = order[np.argsort(points[order, 2], kind="stable")]
        depths, half = points[order, 2:], np.array(camera.size) / 2
        centres = camera.focal * points[order, :2] / depths
        jacobians = np.zeros((len(order), 2, 3))
        jacobians[:, 0, 0] = jacobians[:, 1, 1] = camera.focal / depths[:, 0]
        jacobians[:, :, 2] = -np.clip(centres, -1.3 * half, 1.3 * half) / depths
        spans = jacobians @ camera.rotation.T @ self.axes[order]
        image, clear = np.zeros((camera.height, camera.width, 3)), np.ones((camera.height, camera.width))
        _blend(
            centres + half, spans @ spans.mT + 0.3 * np.eye(2), self.opacities[order], self.colours[order], image, clear
        )
        return 255 * image.clip(0, 1), 1 - clear


@numba.njit(cache=True)
def _blend(centres, spreads, opacities, colours, image, clear):
    height, width = clear.shape
    for i in range(len(centres)):
        x, y, a, b, c = centres[i, 0], centres[i, 1], spreads[i, 0, 0], spreads[i, 0, 1], spreads[i, 1, 1]
        across, down = 3.33 * math.sqrt(a) + 1, 3.33 * math.sqrt(c) + 1
        for row in range(int(max(y - down, 0)), int(min(y + down, height))):
            for column in range(int(max(x - across, 0)), int(min(x + across, width))):
                dx, dy = column + 0.5 - x, row + 0.5 - y
                power = (c * dx * dx - 2 * b * dx * dy + a * dy * dy) / (a * c - b * b)
                alpha = min(0.999, opacities[i] * math.exp(-power / 2))
                if alpha >= 1 / 255:
                    for channel in range(3):
                        image[row, column, channel] += alpha * clear[row, column] * colours[i, channel]
                    clear[row, column] *= 1 - alpha
