"""Corners, found in one grey picture and followed into another. Points are (x, y), with pixel centres at +0.5."""

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Mask

WINDOW = 16  # pixels; OpenCV's Lucas-Kanade is fastest at multiples of 8
_ROUND_TRIP = 0.5  # pixels by which a point followed there and back may miss its start


def flow(source: Image, target: Image, points: Floats, guess: Floats, levels: int) -> tuple[Floats, Floats]:
    """Pyramidal Lucas-Kanade: where `points` went, and each window's mean grey difference there (inf if lost)."""
    if not len(points):
        return np.empty((0, 2), np.float32), np.empty(0, np.float32)
    found, status, difference = cv2.calcOpticalFlowPyrLK(
        source,
        target,
        (points - 0.5).astype(np.float32),
        (guess - 0.5).astype(np.float32),
        winSize=(WINDOW, WINDOW),
        maxLevel=levels,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=1e-6,
    )
    return found.reshape(-1, 2) + 0.5, np.where(status.ravel(), difference.ravel(), np.inf)


def inside(points: Floats, picture: Image, margin: Floats | float) -> Mask:
    return np.asarray(((points >= margin) & (points <= np.subtract(picture.shape[1::-1], margin))).all(axis=-1))


def follow(source: Image, target: Image, points: Floats, guess: Floats, levels: int) -> tuple[Floats, Mask]:
    """Where `points` went, and which of them come back to their start when followed in reverse."""
    guess = np.where(np.isfinite(guess), guess, points)
    there, forward = flow(source, target, points, guess, levels)
    back, backward = flow(target, source, there, there + points - guess, levels)
    returned = np.linalg.norm(back - points, axis=1) < _ROUND_TRIP
    return there, returned & np.isfinite(forward + backward) & inside(there, target, 2)


def find_corners(grey: Image, count: int, spacing: int, taken: Floats, mask: Image | None = None) -> Floats:
    """Up to `count` corners where `mask` is not 0, `spacing` pixels from each other and from the `taken` points."""
    free = np.full(grey.shape, 255, np.uint8) if mask is None else mask.copy()
    for centre in taken.astype(int).tolist():
        cv2.circle(free, centre, spacing, 0, cv2.FILLED)
    corners = cv2.goodFeaturesToTrack(grey, count, 0.003, spacing, mask=free, blockSize=5)
    return np.empty((0, 2), np.float32) if corners is None else corners.reshape(-1, 2) + 0.5
