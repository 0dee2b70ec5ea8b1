"""Corners followed through a sequence of grey pictures. Points are (x, y), with pixel centres at +0.5."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Ints, Mask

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
    return ((points >= margin) & (points <= np.subtract(picture.shape[1::-1], margin))).all(axis=-1)


def follow(
    source: Image, target: Image, points: Floats, guess: Floats | None = None, levels: int = 3
) -> tuple[Floats, Mask]:
    """Where `points` went, and which of them come back to their start when followed in reverse."""
    guess = points if guess is None else np.where(np.isfinite(guess), guess, points)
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


@dataclass(frozen=True)
class Corners:
    """The tracks that are alive in one picture."""

    ids: Ints  # [N], ascending; a lost track's id is never used again
    points: Floats  # [N, 2]


class CornerTracks:
    """Follows about `count` corners from picture to picture, and finds new ones as they are lost."""

    def __init__(self, count: int = 300, levels: int = 3) -> None:
        self._count, self._levels = count, levels
        self._grey: Image | None = None
        self._corners = Corners(np.empty(0, np.int64), np.empty((0, 2), np.float32))
        self._next_id = 0
        self._replenished = 0  # how many tracks there were after the last search for corners

    def add(self, grey: Image, predict: Callable[[Floats], Floats] | None = None, mask: Image | None = None) -> Corners:
        """`predict` maps the last picture's points to a guess in this one. Corners start where `mask` is not 0."""
        ids, points = self._corners.ids, self._corners.points
        if self._grey is not None and len(ids):
            points, kept = follow(self._grey, grey, points, predict(points) if predict else None, self._levels)
            ids, points = ids[kept], points[kept]
        if len(ids) <= 0.85 * self._replenished or len(ids) < self._count // 4:
            spacing = max(3, round(0.5 * (grey.size / self._count) ** 0.5))
            fresh = find_corners(grey, self._count - len(ids), spacing, points, mask)
            ids = np.concatenate([ids, self._next_id + np.arange(len(fresh))])
            points = np.concatenate([points, fresh])
            self._next_id += len(fresh)
            self._replenished = len(ids)
        self._grey, self._corners = grey, Corners(ids, points)
        return self._corners
