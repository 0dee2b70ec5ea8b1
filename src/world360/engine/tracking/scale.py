"""Metres from a path of unknown size: by the camera's height over the ground."""

from collections.abc import Sequence

import numpy as np

from world360.native.arrays import Floats
from world360.report import Finding

USUAL_DISTANCE = 3.0  # camera heights, to the median point


def scale_finding(has_ground: bool) -> Finding:
    if has_ground:
        return Finding("camera_height", False, "estimated from the camera's height over the ground")
    return Finding("assumed", False, "no ground is in sight, so a usual distance is assumed")


def height_over_ground(clouds: Sequence[Floats], down: Floats) -> float | None:
    """How far down the lowest broad layer of points lies, if there is one. Each cloud is centred on its camera."""
    offsets = np.concatenate(clouds)
    drops = offsets @ down
    levels = np.sort(np.log(drops[drops > 0.1 * np.linalg.norm(offsets, axis=1)]))
    if len(levels) < 30:
        return None
    layers = np.searchsorted(levels, levels + 0.05) - np.searchsorted(levels, levels - 0.05)
    broad = levels[layers >= max(0.25 * layers.max(), 0.04 * len(levels))]
    return float(np.exp(np.median(levels[np.abs(levels - broad[-1]) < 0.1]))) if len(broad) else None


def depth_ratio(before: Floats, after: Floats) -> float:
    """How much farther the same things are in one cloud than in another; both are in one camera's axes."""
    before, after = before[before[:, 2] > 0], after[after[:, 2] > 0]
    if not len(before) or not len(after):
        return 1.0
    gaps = np.linalg.norm(before[:, None, :2] / before[:, None, 2:] - after[:, :2] / after[:, 2:], axis=2)
    closest = np.argsort(gaps.min(axis=1))[: len(before) // 3 + 1]
    return float(np.median(before[closest, 2] / after[gaps[closest].argmin(axis=1), 2]))
