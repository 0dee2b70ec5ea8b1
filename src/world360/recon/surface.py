"""A panorama's depth map as a surface: where it lies, how it slopes and where it breaks."""

import math
from functools import cached_property

import cv2
import numpy as np

from world360.native.arrays import Floats, Ints, Mask
from world360.native.blend import spread
from world360.native.parallel import kernel, run_parallel
from world360.native.trig import erp_position
from world360.recon.viewpoint import SKY_DISTANCE, Viewpoint

MOST_WIDTH = 1024
STEEPEST = 8.0  # the tangent of the most grazing angle at which a surface is laid
BREAK = 0.06  # a step in log distance this much larger than the slope explains is the edge of something


class Surface:
    """What one panoramic viewpoint knows of the world's shape. Gaps in its depth map are bridged smoothly."""

    def __init__(self, viewpoint: Viewpoint) -> None:
        depth = np.asarray(viewpoint.depth, np.float32)
        if depth.shape[1] > MOST_WIDTH:
            depth = cv2.resize(depth, (MOST_WIDTH, MOST_WIDTH // 2), interpolation=cv2.INTER_NEAREST_EXACT)
        self.viewpoint = viewpoint
        self.camera = viewpoint.camera.resized(depth.shape[::-1])
        self.known: Mask = depth > 0  # [h, w]
        nearness: Floats = 1 / np.where(self.known, np.minimum(depth, SKY_DISTANCE), np.inf)
        if not self.known.all():
            nearness = spread(nearness[..., None], self.known.astype(np.float32), wrap=True)[..., 0]
        self.distance: Floats = 1 / np.maximum(nearness, 1 / SKY_DISTANCE)  # [h, w]
        weight = np.ones((1, 1)) if viewpoint.weight is None else viewpoint.weight
        self.weight: Floats = cv2.resize(weight.astype(np.float32), self.camera.size)  # [h, w]

        logs = np.log(self.distance)
        across = np.diff(np.pad(logs, ((0, 0), (1, 1)), "wrap"), axis=1)
        down = np.diff(np.pad(logs, ((1, 1), (0, 0)), "edge"), axis=0)
        self._slopes, self.breaks = [], np.zeros(depth.shape, bool)  # slopes are of log distance, per pixel
        for before, after in ((across[:, :-1], across[:, 1:]), (down[:-1], down[1:])):
            gentler = np.clip(before, np.minimum(after, 0), np.maximum(after, 0))
            self.breaks |= np.abs(after - before) > BREAK + np.abs(gentler)
            self._slopes.append(cv2.medianBlur(gentler, 3))

    @cached_property
    def tilts(self) -> tuple[Floats, Floats]:  # [h, w] each
        """The change of log distance per radian, to the right and downward."""
        width, height = self.camera.size
        level = np.sin((np.arange(height, dtype=np.float32)[:, None] + 0.5) * (math.pi / height))
        right, down = self._slopes[0] * (width / math.tau / level), self._slopes[1] * (height / math.pi)
        limit = STEEPEST / np.maximum(np.sqrt(right * right + down * down), STEEPEST)
        return right * limit, down * limit

    @cached_property
    def facing(self) -> Floats:  # [h, w]
        """The cosine between each ray and the surface's normal."""
        return 1 / np.sqrt(1 + self.tilts[0] ** 2 + self.tilts[1] ** 2)

    @cached_property
    def clearance(self) -> Floats:  # [h, w]
        """The least distance near each pixel: thin things that the depth map blurs are not inside it."""
        return cv2.erode(self.distance, np.ones((self.camera.width // 100 | 1,) * 2))

    def distance_at(self, u: Floats, v: Floats) -> Floats:
        """Between pixels too, without blending across breaks. `u` and `v` run from 0 to 1 over the panorama."""
        width, height = self.camera.size
        right, down = (look_up(slope, u, v) for slope in self._slopes)
        growth = right * (u * width % 1 - 0.5) + down * (v * height % 1 - 0.5)
        return np.minimum(look_up(self.distance, u, v) * np.exp(growth), SKY_DISTANCE)

    def locate(self, points: Floats) -> tuple[Ints, Floats]:  # [N, 3] -> [N], [N]
        """The flat index of the depth map's pixel that looks at each point, and the point's distance."""
        indices, distances = np.empty(len(points), np.intp), np.empty(len(points), np.float32)
        pose = self.camera.camera_from_world.astype(np.float32)
        points = np.ascontiguousarray(points, np.float32)
        run_parallel(_locate, len(points), points, pose, *self.camera.size, indices, distances)
        return indices, distances


def look_up(panorama: np.ndarray, u: Floats, v: Floats) -> np.ndarray:
    """The nearest pixels to places that run from 0 to 1 over the panorama."""
    height, width = panorama.shape[:2]
    indices = (v * height).astype(np.intp) * width + (u * width).astype(np.intp)
    return panorama.reshape(height * width, *panorama.shape[2:]).take(indices, axis=0, mode="clip")


@kernel
def _locate(
    start: int, stop: int, points: Floats, pose: Floats, width: int, height: int, indices: Ints, distances: Floats
) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        x = pose[0, 0] * points[i, 0] + pose[0, 1] * points[i, 1] + pose[0, 2] * points[i, 2] + pose[0, 3]
        y = pose[1, 0] * points[i, 0] + pose[1, 1] * points[i, 1] + pose[1, 2] * points[i, 2] + pose[1, 3]
        z = pose[2, 0] * points[i, 0] + pose[2, 1] * points[i, 1] + pose[2, 2] * points[i, 2] + pose[2, 3]
        column, row = erp_position(x, y, z, width, height)
        indices[i] = min(max(int(row), 0), height - 1) * width + min(max(int(column), 0), width - 1)
        distances[i] = np.sqrt(x * x + y * y + z * z)
