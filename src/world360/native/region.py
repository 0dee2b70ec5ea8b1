"""Blocks of a panorama, which may wrap past its right edge, and the block that a pinhole sees."""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from world360.native.arrays import Size
from world360.native.camera import Camera

_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])


class Region(NamedTuple):
    """`left` lies inside the panorama; `left + width` may lie past its right edge."""

    top: int
    left: int
    height: int
    width: int

    def pieces(self, erp_width: int) -> list[tuple[tuple[slice, slice], slice]]:
        """One pair, or two across the seam, such that `erp[where]` matches `block[:, columns]`."""
        rows, first = slice(self.top, self.top + self.height), min(self.width, erp_width - self.left)
        pieces = [((rows, slice(self.left, self.left + first)), slice(0, first))]
        if first < self.width:
            pieces.append(((rows, slice(0, self.width - first)), slice(first, self.width)))
        return pieces


def view_region(camera: Camera, erp_size: Size, margin_degrees: float = 0.0) -> Region:
    """A tight block round every pixel of the panorama that is in view, or within the margin of it."""
    width, height = erp_size
    if camera.is_panoramic:
        return Region(0, 0, height, width)
    corners = camera.rays(_CORNERS * camera.size).tolist()

    # Each side is an arc of a great circle: its height peaks at a corner, or at the circle's top or bottom.
    heights, turns = [y for _, y, _ in corners], []
    for (x0, y0, z0), (x1, y1, z1) in pairwise(corners):
        normal = (y0 * z1 - z0 * y1, z0 * x1 - x0 * z1, x0 * y1 - y0 * x1)
        cosine = x0 * x1 + y0 * y1 + z0 * z1
        slope_out, slope_in = y1 - cosine * y0, cosine * y1 - y0
        if slope_out * slope_in < 0:
            heights.append(math.copysign(math.hypot(normal[0], normal[2]) / math.hypot(*normal), slope_out))
        turns.append(math.atan2(normal[1], x0 * x1 + z0 * z1))  # of longitude; all one way round a pole
    margin = math.radians(margin_degrees)
    highest = -math.pi / 2 if max(turns) <= 0 else math.asin(max(min(heights), -1))
    lowest = math.pi / 2 if min(turns) >= 0 else math.asin(min(max(heights), 1))
    top = max(math.floor(((highest - margin) / math.pi + 0.5) * height), 0)
    bottom = min(math.ceil(((lowest + margin) / math.pi + 0.5) * height), height)
    top = min(top, height - 1)
    rows = max(bottom - top, 1)

    steepest = max(-highest, lowest)
    if steepest + margin >= math.pi / 2 - 1e-6:
        return Region(top, 0, rows, width)
    longitudes = list(accumulate(turns, initial=math.atan2(corners[0][0], corners[0][2])))
    spread = math.asin(math.sin(margin) / math.cos(steepest))
    left = math.floor(((min(longitudes) - spread) / math.tau + 0.5) * width)
    right = math.ceil(((max(longitudes) + spread) / math.tau + 0.5) * width)
    return Region(top, left % width, rows, min(max(right - left, 1), width))
