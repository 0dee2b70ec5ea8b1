"""Blocks of a panorama, which may wrap past its right edge, and the block that a pinhole sees."""

import math
from typing import NamedTuple

import numpy as np

from world360.native.arrays import Size
from world360.native.camera import Camera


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
    corners = camera.rays(np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]) * camera.size)  # [5, 3]
    starts, ends = corners[:-1], corners[1:]

    # Each side is an arc of a great circle: its height peaks at a corner, or at the circle's top or bottom.
    inward = np.cross(starts, ends)
    heights = corners[:, 1].tolist()
    for start, end, normal in zip(starts.tolist(), ends.tolist(), inward.tolist(), strict=True):
        cosine = sum(a * b for a, b in zip(start, end, strict=True))
        slope_out, slope_in = end[1] - cosine * start[1], cosine * end[1] - start[1]
        if slope_out * slope_in < 0:
            heights.append(math.copysign(math.hypot(normal[0], normal[2]) / math.hypot(*normal), slope_out))
    margin = math.radians(margin_degrees)
    highest = -math.pi / 2 if (inward[:, 1] <= 0).all() else math.asin(max(min(heights), -1))
    lowest = math.pi / 2 if (inward[:, 1] >= 0).all() else math.asin(min(max(heights), 1))
    top = max(math.floor(((highest - margin) / math.pi + 0.5) * height), 0)
    bottom = min(math.ceil(((lowest + margin) / math.pi + 0.5) * height), height)
    top = min(top, height - 1)
    rows = max(bottom - top, 1)

    steepest = max(-highest, lowest)
    if steepest + margin >= math.pi / 2 - 1e-6:
        return Region(top, 0, rows, width)
    # Along an arc, longitude runs one way and through less than half a turn.
    longitudes = np.unwrap(np.arctan2(corners[:, 0], corners[:, 2]))
    spread = math.asin(math.sin(margin) / math.cos(steepest))
    left = math.floor(((longitudes.min() - spread) / math.tau + 0.5) * width)
    right = math.ceil(((longitudes.max() + spread) / math.tau + 0.5) * width)
    return Region(top, left % width, rows, min(max(right - left, 1), width))
