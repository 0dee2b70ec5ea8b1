"""A kept picture that later frames are measured against, and the ways of finding a frame from it."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Ints, Mask, Size
from world360.recon.rotation_travel import fit_travel
from world360.recon.rotations import TOLERANCE, Matches, Turn, fit_turn, rays_through, rotation_from_vector, unit
from world360.recon.tracks import WINDOW, flow, inside

_BLOCK = 4  # pixels between candidate features
_CELL = 6  # blocks along a cell's side; each cell gives one feature
_QUICK = 64  # features followed into an ordinary frame
_FAINT = 2.0  # the least mean squared gradient of a feature, in `detail`
_CRISP = 30.0  # the mean squared gradient at which a feature has half its full weight
FEWEST = 8  # matches that fix a turn

Motion = Literal["fixed", "rotating", "travelling"]


def detail(grey: Image) -> Image:
    """A picture without its slow changes of brightness, so that exposure and vignetting do not move features."""
    return cv2.addWeighted(grey, 2, cv2.blur(grey, (21, 21)), -2, 128)


@dataclass(frozen=True)
class Sighting:
    """How a frame lies to an anchor."""

    turn: Turn  # anchor_from_frame
    motion: Motion
    matches: Matches  # those that the motion explains
    support: float  # their share of the anchor's features that should be in view
    heading: Floats | None = None  # of a travelling camera, in the anchor's axes
    parallax: Floats | None = None  # [F, 2]: how far each of the anchor's features has strayed from the turn


class Anchor:
    def __init__(self, grey: Image) -> None:
        self.grey = grey
        self.size: Size = grey.shape[1], grey.shape[0]
        self._centre = np.array(self.size) / 2
        self._detail = detail(grey)
        self._points, tensors, self._contrast, self._quick = _find_features(self._detail)
        strengths, directions = np.linalg.eigh(tensors)  # ascending
        certainty = np.maximum(strengths - 0.03 * strengths[:, 1:] - _FAINT / 4, 1e-3)
        certainty /= certainty + 0.2 * strengths[:, 1:]
        self._shape = np.sqrt(certainty / certainty[:, 1:])[..., None] * directions.swapaxes(1, 2)
        self._weight = strengths[:, 1] / (strengths[:, 1] + _CRISP)

    @property
    def feature_count(self) -> int:
        return len(self._points)

    def follow(
        self, grey: Image, guess: Turn, focal_sigma: float, last: Sighting | None = None, *, quick: bool = False
    ) -> Sighting | None:
        """Find a frame that is within some pixels of `guess`. `last` is how the frame before it lay to this anchor."""
        chosen = self._quick if quick else np.arange(self.feature_count)
        strayed = np.zeros_like(self._points) if last is None or last.parallax is None else last.parallax
        expected = self._points[chosen] + strayed[chosen]
        in_view = inside(guess.inverse.carry(expected - self._centre) + self._centre, grey, WINDOW / 2)
        chosen, expected = chosen[in_view], expected[in_view]
        if len(chosen) < FEWEST:
            return None
        found, difference = flow(self._detail, detail(self._warp(grey, guess)), self._points[chosen], expected, 2)
        alike = difference < 0.7 * self._contrast[chosen]
        followed = chosen[alike]
        if len(followed) < FEWEST:
            return None
        first, second = self._points[followed] - self._centre, guess.inverse.carry(found[alike] - self._centre)
        matches = Matches(first, second, self._shape[followed], self._weight[followed])
        turn, motion, explained, heading = _explain(matches, guess, focal_sigma, last, self.size)
        if explained.sum() < max(FEWEST, 0.15 * len(chosen)):
            return None
        parallax = None
        if explained.mean() < 0.9 or motion == "travelling":
            parallax = np.zeros_like(self._points)
            parallax[followed] = (
                np.linalg.pinv(matches.shape, 0.3) @ matches.shape @ (turn.carry(second) - first)[..., None]
            )[..., 0]
        return Sighting(turn, motion, matches[explained], explained.sum() / len(chosen), heading, parallax)

    def shifted(self, grey: Image, guess: Turn) -> Turn:
        """`guess`, corrected by the shift that best aligns the two pictures."""
        size = (self.size[0] // 3, self.size[1] // 3)
        first, second = (
            detail(cv2.resize(picture, size, interpolation=cv2.INTER_AREA)).astype(np.float32) - 128
            for picture in (self.grey, self._warp(grey, guess))
        )
        (right, down), _ = cv2.phaseCorrelate(second, first, _window(size))
        nudge = np.arctan(np.nan_to_num([-down, right, 0]) * 3 / guess.focal)
        return Turn(rotation_from_vector(nudge) @ guess.rotation, guess.focal)

    def recognise(self, other: "Anchor", focal: float, focal_sigma: float) -> Sighting | None:
        """Find another picture with no guess, by descriptors."""
        (first, first_codes), (second, second_codes) = self._descriptors, other._descriptors
        if min(len(first), len(second)) < 2 * FEWEST:
            return None
        nearest = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(first_codes, second_codes, k=2)
        pairs = np.array([(a.queryIdx, a.trainIdx) for a, b in nearest if a.distance < 0.85 * b.distance])
        if len(pairs) < 2 * FEWEST:
            return None
        matches = Matches.plain(first[pairs[:, 0]], second[pairs[:, 1]])
        _, flat = cv2.findHomography(matches.second, matches.first, cv2.USAC_FAST, 3.0)
        if flat is not None and flat.sum() >= 1.5 * FEWEST:
            sighting = self.follow(other.grey, _nearest_turn(matches[flat.ravel() > 0], focal), focal_sigma)
            if sighting and sighting.support > 0.4:
                return sighting
        lens = np.diag([focal, focal, 1.0])
        _, rigid = cv2.findEssentialMat(matches.second, matches.first, lens, cv2.USAC_FAST, 0.99, 1.5)
        if rigid is None or rigid.sum() < max(2.5 * FEWEST, 0.3 * len(matches)):
            return None
        matches = matches[rigid.ravel() > 0]
        travel = fit_travel(matches, _nearest_turn(matches, focal))
        if travel.explained.sum() < 2 * FEWEST:
            return None
        return Sighting(travel.turn, "travelling", matches[travel.explained], travel.explained.mean(), travel.heading)

    @cached_property
    def _descriptors(self) -> tuple[Floats, Image]:
        keypoints, codes = cv2.ORB.create(700, 1.25, 6, 19, 0, 2, cv2.ORB_HARRIS_SCORE, 21, 10).detectAndCompute(
            self.grey, None
        )
        return np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2) + 0.5 - self._centre, codes

    def _warp(self, grey: Image, turn: Turn) -> Image:
        """A frame as the anchor's camera would see it."""
        to_indices, from_indices = np.eye(3), np.eye(3)
        to_indices[:2, 2], from_indices[:2, 2] = self._centre - 0.5, 0.5 - self._centre
        matrix = to_indices @ turn.inverse.homography @ from_indices
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(grey, matrix, self.size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


@cache
def _window(size: Size) -> Floats:
    return np.sqrt(cv2.createHanningWindow(size, cv2.CV_32F))


def _nearest_turn(matches: Matches, focal: float) -> Turn:
    first, second = (unit(rays_through(points, focal)) for points in (matches.first, matches.second))
    left, _, right = np.linalg.svd(first.T @ second)
    return Turn(left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right, focal)


def _find_features(picture: Image) -> tuple[Floats, Floats, Floats, Ints]:
    """The best corner, or else edge, of each cell: points, structure tensors, contrasts, and an even few of them."""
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
    quick = np.concatenate([strongest[np.sort(leaders)], np.delete(strongest, leaders)])[:_QUICK]
    tensors = np.stack([xx[y, x], xy[y, x], xy[y, x], yy[y, x]], axis=1).reshape(-1, 2, 2).astype(float)
    return (np.column_stack([x, y]) + 0.5) * _BLOCK, tensors, contrast[y, x], quick


def _explain(
    matches: Matches, guess: Turn, focal_sigma: float, last: Sighting | None, size: Size
) -> tuple[Turn, Motion, Mask, Floats | None]:
    """The simplest motion that accounts for the matches, which of them it explains, and its heading."""
    drift = matches.errors(matches.second)
    unmoved, rest = drift < TOLERANCE, Turn(np.eye(3), guess.focal)
    if np.mean(drift < 0.25) > 0.8:
        return rest, "fixed", unmoved, None
    turn = fit_turn(matches, guess, focal_sigma)
    explained = matches.errors(turn.carry(matches.second)) < TOLERANCE
    motion: Motion = "rotating"
    # A large thing that moves may own most of the features, but seldom the picture's rim.
    rim = (np.abs(matches.first) > 0.3 * np.array(size)).any(axis=1)
    if last is not None and last.motion == "fixed" and unmoved[rim].sum() > 0.4 * rim.sum():
        barely = np.median(np.linalg.norm(turn.carry(matches.second) - matches.second, axis=1)) < 0.25
        if barely or (unmoved & ~explained).sum() > 0.3 * (explained & ~unmoved).sum() + 1:
            return rest, "fixed", unmoved, None
    heading = last.heading if last is not None else None
    if explained.mean() < (0.65 if heading is None else 0.9):
        travel = fit_travel(matches, guess if heading is not None else Turn(turn.rotation, turn.focal), heading)
        if travel.explained.sum() > (1.35 if heading is None else 1.1) * explained.sum():
            return travel.turn, "travelling", travel.explained, travel.heading
    return turn, motion, explained, None
