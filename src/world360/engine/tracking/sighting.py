"""The simplest motion that accounts for a set of matches."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from world360.native.arrays import Floats, Ints, Mask, Size
from world360.recon.pinhole.travel import fit_travel
from world360.recon.pinhole.turns import TOLERANCE, Matches, Turn, fit_turn

FEWEST = 8  # matches that fix a turn
_STILL = 0.25  # pixels
_SLACK = 0.03  # of a turn's shift: what a hand's parallax, distortion and a rolling shutter may add to its errors

Motion = Literal["fixed", "rotating", "travelling"]


@dataclass
class Sighting:
    """How a frame lies to an anchor."""

    turn: Turn  # anchor_from_frame
    motion: Motion
    matches: Matches
    explained: Mask  # which matches the motion accounts for
    expected: int  # how many of the anchor's features should be in view
    heading: Floats | None = None  # of a travelling camera, in the anchor's axes
    features: Ints | None = None  # which of the anchor's features the matches are
    is_blurred: bool = False
    is_leap: bool = False  # a step too large to follow, so that the matches come from descriptors

    @property
    def support(self) -> float:
        return int(self.explained.sum()) / self.expected

    @cached_property
    def parallax(self) -> Floats:  # [N, 2]
        """How far each match has strayed from the turn, without any slide along a straight edge."""
        shape, strayed = self.matches.shape, self.turn.carry(self.matches.second) - self.matches.first
        crossing = shape[:, 1] * (shape[:, 1] * strayed).sum(axis=1, keepdims=True)
        return np.where(self.matches.is_corner[:, None], strayed, crossing)


def explain(matches: Matches, guess: Turn, focal_sigma: float, last: Sighting | None, size: Size) -> Sighting:
    """`last` is the frame before; a camera is expected to go on as it was."""

    def turning(turn: Turn) -> Sighting:
        carried = turn.carry(matches.second)
        shift = np.hypot(*(carried - matches.second).mean(axis=0))
        return Sighting(turn, "rotating", matches, matches.errors(carried) < TOLERANCE + _SLACK * shift, len(matches))

    drift = matches.errors(matches.second)
    unmoved = drift < TOLERANCE
    fixed = Sighting(Turn(np.eye(3), guess.focal), "fixed", matches, unmoved, len(matches))
    if np.mean(drift < _STILL) > 0.85:
        return fixed
    best = turning(fit_turn(matches, guess, focal_sigma, zooming=guess.zoom != 1))

    # A large thing that moves may own most of the features, but seldom those at the picture's rim.
    was_fixed = last is None or last.motion == "fixed"
    rim = (np.abs(matches.first) > 0.3 * np.array(size)).any(axis=1)
    if unmoved[rim].sum() > (0.4 if was_fixed else 0.6) * rim.sum():
        barely = np.median(np.hypot(*(best.turn.carry(matches.second) - matches.second).T)) < _STILL * (1 + was_fixed)
        if barely or (unmoved & ~best.explained).sum() > 0.3 * (best.explained & ~unmoved).sum() + 1:
            return fixed

    heading = last.heading if last is not None else None
    if best.support < 0.8 and heading is None and guess.zoom == 1:
        zooming = turning(fit_turn(matches, guess, focal_sigma, zooming=True))
        if zooming.support > max(0.85, best.support + 0.15):
            return zooming
    has_corners = matches.is_corner.sum() >= 2 * FEWEST  # edges alone fit almost any travel
    is_doubtful = heading is not None or best.turn.zoom != 1  # a walk looks like a zoom at first
    if has_corners and best.support < (0.9 if is_doubtful else 0.65):
        travel = fit_travel(matches, best.turn if heading is None else guess, heading)
        if heading is not None and travel.explained.mean() < 0.7:  # a wrong heading would only ever be refined
            travel = max(travel, fit_travel(matches, best.turn), key=lambda fit: fit.explained.sum())
        if travel.explained.mean() > (1.1 if is_doubtful else 1.35) * best.support:
            return Sighting(travel.turn, "travelling", matches, travel.explained, len(matches), travel.heading)
    return best
