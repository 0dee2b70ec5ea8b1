"""What one picture shows of the vertical: straight edges, and the skyline. Points are in pixels from its centre."""

import cv2
import numpy as np

from world360.native.arrays import Floats, Image

_SHORTEST = 0.02  # of the picture's diagonal


def find_segments(grey: Image, count: int) -> Floats:  # [N, 2, 2]
    """The ends of the `count` longest straight edges, without those of the picture's own border."""
    height, width = grey.shape
    found = cv2.createLineSegmentDetector(cv2.LSD_REFINE_STD).detect(grey)[0] if min(height, width) >= 16 else None
    if found is None:
        return np.empty((0, 2, 2))
    half = np.array([width, height]) / 2
    ends = found.reshape(-1, 2, 2) + 0.5 - half
    lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)
    on_border = (np.abs(ends.mean(axis=1)) > half - 4).any(axis=1)
    lengths[on_border] = 0
    longest = np.argsort(-lengths)[:count]
    return ends[longest[lengths[longest] > _SHORTEST * np.hypot(width, height)]]
