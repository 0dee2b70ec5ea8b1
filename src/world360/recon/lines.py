"""What one picture shows of the vertical: straight edges, and the skyline. Points are in pixels from its centre."""

import cv2
import numpy as np

from world360.native.arrays import Floats, Image

_SHORTEST = 0.02  # of the picture's diagonal
_COLUMN_STEP = 3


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


def find_skyline(image: Image) -> Floats:  # [N, 3]
    """Where the sky ends in a small picture: x, y, and a weight. A clear, even horizon weighs 1 in all."""
    height, width = image.shape[:2]
    colour = np.log(image.astype(np.float32) + 10)
    red, green, blue = cv2.split(colour)
    brightness = cv2.blur(np.maximum(green, blue), (3, 1))
    roughness = np.abs(cv2.Laplacian(green, cv2.CV_32F, borderType=cv2.BORDER_REPLICATE))
    # Sky is smooth, no greener or redder than grey, and about as bright as the top of its column.
    glow = np.percentile(brightness[: height // 2 + 1], 70, axis=0).clip(np.log(110))
    like_sky = (
        0.6 - 3 * roughness - 2.5 * (glow - brightness).clip(0) - 3 * (np.maximum(green, red - 0.1) - blue).clip(0)
    )
    totals = np.cumsum(like_sky.clip(-1, 1) - 0.15, axis=0)
    rows, columns = totals.argmax(axis=0), np.arange(width)
    clear = (totals.max(axis=0) > 1) & (totals.max(axis=0) - totals[-1] > 1)
    ragged = cv2.blur(np.abs(np.gradient(rows.astype(np.float32)))[None], (9, 1))[0]
    weights = _COLUMN_STEP / width / (1 + (ragged / 0.5) ** 2)
    points = np.column_stack([columns + 0.5 - width / 2, rows + 1.5 - height / 2, weights])
    return points[clear & (columns % _COLUMN_STEP == 1)]
