"""A kept picture that later frames are measured against, and the ways of finding a frame from it."""

from dataclasses import replace
from functools import cache, cached_property

import cv2
import numpy as np

from world360.engine.tracking.sighting import FEWEST, Sighting, explain
from world360.native.arrays import Floats, Image, Size
from world360.recon.pinhole.turns import TOLERANCE, Matches, Turn
from world360.recon.rotations import rotation_from_vector
from world360.recon.tracks import WINDOW, flow, inside

FIXED_LENS = 1e-6  # a `focal_sigma` that leaves the lens as it is
_BLOCK = 4  # pixels between candidate features
_CELL = 6  # blocks along a cell's side; each cell gives one feature
_QUICK = 64  # features followed into an ordinary frame
_FAINT = 2.0  # the least mean squared gradient of a feature, in `detail`
_CRISP = 30.0  # the mean squared gradient at which a feature has half its full weight


def detail(grey: Image) -> Image:
    """A picture without its slow changes of brightness, so that exposure and vignetting do not move features."""
    return cv2.addWeighted(grey, 2, cv2.blur(grey, (21, 21)), -2, 128)


class Anchor:
    def __init__(self, grey: Image) -> None:
        self.grey = grey
        self.size: Size = grey.shape[1], grey.shape[0]
        self._centre = np.array(self.size) / 2
        self._detail = detail(grey)
        self._points, tensors, self._contrast = _find_features(self._detail)
        strengths, directions = np.linalg.eigh(tensors)  # ascending
        certainty = np.maximum(strengths - 0.03 * strengths[:, 1:] - _FAINT / 4, 1e-3)
        certainty /= certainty + 0.2 * strengths[:, 1:]
        self._shape = np.sqrt(certainty / certainty[:, 1:])[..., None] * directions.swapaxes(1, 2)
        self._weight = strengths[:, 1] / (strengths[:, 1] + _CRISP)

    @property
    def quick_points(self) -> Floats:
        """The first features, which are followed into every frame."""
        return self._points[:_QUICK]

    @property
    def feature_count(self) -> int:
        return len(self._points)

    def follow(
        self, grey: Image, guess: Turn, focal_sigma: float, last: Sighting | None = None, *, quick: bool = False
    ) -> Sighting | None:
        """Find a frame that is within some pixels of `guess`. `last` is how the frame before it lay to this anchor."""
        chosen = np.arange(len(self.quick_points if quick else self._points))
        strayed = np.zeros_like(self._points)
        if last is not None and last.features is not None:
            strayed[last.features] = last.parallax
        expected = self._points[chosen] + strayed[chosen]
        in_view = inside(guess.inverse.carry(expected - self._centre) + self._centre, grey, WINDOW / 2)
        chosen, expected = chosen[in_view], expected[in_view]
        if len(chosen) < FEWEST:
            return None
        found, difference = flow(self._detail, detail(self._warp(grey, guess)), self._points[chosen], expected, 2)
        alike = difference < 0.7 * self._contrast[chosen]
        first, second = self._points[chosen] - self._centre, guess.inverse.carry(found - self._centre)
        matches = Matches(first, second, self._shape[chosen], self._weight[chosen])
        # What alone stays put along the bottom is a caption or a car's bonnet, and moves with the camera.
        stuck, low = alike & (matches.errors(second) < TOLERANCE), first[:, 1] > self.size[1] / 4
        if stuck[low].sum() >= max(FEWEST, 0.8 * stuck.sum()) and (~low).sum() >= 2 * FEWEST:
            free = ~(stuck & low)
            chosen, matches, alike = chosen[free], matches[free], alike[free]
        followed, matches = chosen[alike], matches[alike]
        if len(followed) < FEWEST:
            return None
        sighting = explain(matches, guess, focal_sigma, last, self.size)
        sighting.features, sighting.expected = followed, len(chosen)
        return sighting if sighting.explained.sum() >= FEWEST and sighting.support > 0.15 else None

    def follow_blurred(self, grey: Image, guess: Turn, last: Sighting | None) -> Sighting | None:
        """As `follow`, with both pictures softened until motion blur hardly tells them apart."""
        sighting = self._softened.follow(_soften(grey), guess, FIXED_LENS, last and replace(last, features=None))
        return sighting and replace(sighting, features=None, is_blurred=True)

    def shifted(self, grey: Image, guess: Turn) -> Turn:
        """`guess`, corrected by the shift that best aligns the two pictures."""
        size = (self.size[0] // 3, self.size[1] // 3)
        first, second = (
            detail(cv2.resize(picture, size, interpolation=cv2.INTER_AREA)).astype(np.float32) - 128
            for picture in (self.grey, self._warp(grey, guess))
        )
        (right, down), _ = cv2.phaseCorrelate(second, first, _window(size))
        nudge = np.arctan(np.nan_to_num([-down, right, 0]) * 3 / guess.focal)
        return Turn(rotation_from_vector(nudge) @ guess.rotation, guess.focal, guess.zoom)

    @cached_property
    def _softened(self) -> "Anchor":
        return Anchor(_soften(self.grey))

    def _warp(self, grey: Image, turn: Turn) -> Image:
        """A frame as the anchor's camera would see it."""
        to_indices, from_indices = np.eye(3), np.eye(3)
        to_indices[:2, 2], from_indices[:2, 2] = self._centre - 0.5, 0.5 - self._centre
        matrix = to_indices @ turn.inverse.homography @ from_indices
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(grey, matrix, self.size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _soften(grey: Image) -> Image:
    return cv2.GaussianBlur(grey, None, 3.5)


@cache
def _window(size: Size) -> Floats:
    return np.sqrt(cv2.createHanningWindow(size, cv2.CV_32F))


def _find_features(picture: Image) -> tuple[Floats, Floats, Floats]:
    """The best corner, or else edge, of each cell: points, structure tensors and contrasts. An even few come first."""
    rows, columns = picture.shape[0] // _BLOCK, picture.shape[1] // _BLOCK
    picture = picture[: rows * _BLOCK, : columns * _BLOCK]
    dx, dy = (cv2.Sobel(picture, cv2.CV_32F, x, 1 - x, scale=1 / 8) for x in (1, 0))
    xx, xy, yy, contrast = (
        cv2.blur(cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_AREA), (3, 3))
        for plane in (dx * dx, dx * dy, dy * dy, cv2.absdiff(picture, 128).astype(np.float32))
    )
    mean, half_gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    score = np.zeros((-(-rows // _CELL) * _CELL, -(-columns // _CELL) * _CELL))
    score[2 : rows - 2, 2 : columns - 2] = ((mean - 0.95 * half_gap) * (mean + half_gap > _FAINT))[2:-2, 2:-2]
    cells = (
        score.reshape(len(score) // _CELL, _CELL, -1, _CELL).swapaxes(1, 2).reshape(len(score) // _CELL, -1, _CELL**2)
    )
    cell_y, cell_x = np.nonzero(cells.max(axis=2) > 0)
    best = cells[cell_y, cell_x].argmax(axis=1)
    y, x = cell_y * _CELL + best // _CELL, cell_x * _CELL + best % _CELL

    strongest = np.argsort(-score[y, x])
    leaders = np.unique((cell_y // 2 * columns + cell_x // 2)[strongest], return_index=True)[1]
    order = np.concatenate([strongest[np.sort(leaders)], np.delete(strongest, leaders)])
    y, x = y[order], x[order]
    tensors = np.stack([xx[y, x], xy[y, x], xy[y, x], yy[y, x]], axis=1).reshape(-1, 2, 2).astype(float)
    return (np.column_stack([x, y]) + 0.5) * _BLOCK, tensors, contrast[y, x]
