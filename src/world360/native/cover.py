"""Drawing a depth map's surface into a panorama that stands somewhere else."""

import numpy as np

from world360.native.arrays import Floats, Size
from world360.native.parallel import kernel
from world360.native.trig import erp_position

_TORN = 0.12  # neighbours whose nearness differs by more than this share lie on different surfaces
_LARGEST = 0.1  # of the panorama's height; a cell that looks larger is too close to say anything


def cover(rays: Floats, nearness: Floats, offset: Floats, size: Size) -> Floats:  # [h, w, 3], [h, w] -> [H, W]
    """The nearness (1 / distance) of a grid of points from `offset` away, and NaN where none of them is seen."""
    panorama = np.full(size[::-1], -1, np.float32)
    _cover(rays.astype(np.float32, copy=False), nearness.astype(np.float32), offset.astype(np.float32), panorama)
    return np.where(panorama < 0, np.nan, panorama)


@kernel
def _cover(rays: Floats, nearness: Floats, offset: Floats, panorama: Floats) -> None:
    height, width = panorama.shape
    rows, columns = nearness.shape
    xs, ys, nears = np.empty_like(nearness), np.empty_like(nearness), np.empty_like(nearness)
    for row in range(rows):
        for column in range(columns):
            near = nearness[row, column]
            x = rays[row, column, 0] - near * offset[0]
            y = rays[row, column, 1] - near * offset[1]
            z = rays[row, column, 2] - near * offset[2]
            xs[row, column], ys[row, column] = erp_position(x, y, z, width, height)
            nears[row, column] = near / np.sqrt(x * x + y * y + z * z + np.float32(1e-6))

    # Each cell between four points is drawn as its bounding box, which leaves no crack however it is stretched.
    for row in range(rows - 1):
        for column in range(columns - 1):
            left = right = first = xs[row, column]
            top = bottom = ys[row, column]
            least = most = nearness[row, column]
            total = nears[row, column]
            for down, across in ((0, 1), (1, 0), (1, 1)):
                x, y = xs[row + down, column + across], ys[row + down, column + across]
                x -= width * np.rint((x - first) / width)
                left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
                near = nearness[row + down, column + across]
                least, most, total = min(least, near), max(most, near), total + nears[row + down, column + across]
            span = (right - left) * np.sin(np.pi * top / height)
            if most - least > _TORN * most + 1e-3 or max(span, bottom - top) > _LARGEST * height:
                continue
            for y in range(max(int(top + 0.5), 0), min(int(bottom + 0.5), height)):
                for x in range(int(left + width + 0.5), int(right + width + 0.5)):
                    panorama[y, x % width] = max(panorama[y, x % width], total / 4)
