"""Finding a frame from an anchor with no guess, by descriptors: after a large step, a jerk or a gap."""

from functools import cached_property

import cv2
import numpy as np

from world360.engine.media.source import SourceFrame
from world360.engine.tracking.anchor import Anchor
from world360.engine.tracking.clues import SHARP_PIXELS, working_size
from world360.engine.tracking.sighting import FEWEST, Sighting
from world360.native.arrays import Floats
from world360.recon.pinhole.travel import fit_travel
from world360.recon.pinhole.turns import Matches, Turn
from world360.recon.rotations import nearest_rotation, rays_through


class Portrait:
    """An anchor's descriptors, from its frame at a larger size if that is still at hand."""

    def __init__(self, anchor: Anchor, frame: SourceFrame | None = None) -> None:
        self.anchor, self._frame = anchor, frame

    @cached_property
    def _described(self) -> tuple[Floats, Floats]:
        frame, size = self._frame, np.array(self.anchor.size)
        grey = self.anchor.grey if frame is None else frame.grey(working_size(frame.size, SHARP_PIXELS))
        finder = cv2.SIFT.create(2500, contrastThreshold=0.02, enable_precise_upscale=True)
        keypoints, codes = finder.detectAndCompute(grey, None)
        points = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2)
        return (points + 0.5) * size / grey.shape[::-1] - size / 2, codes

    def recognise(self, other: "Portrait", focal: float, focal_sigma: float) -> Sighting | None:
        (first, first_codes), (second, second_codes) = self._described, other._described
        if min(len(first), len(second)) < 2 * FEWEST:
            return None
        first_codes, second_codes = (np.sqrt(c / c.sum(axis=1, keepdims=True)) for c in (first_codes, second_codes))
        likeness = first_codes @ second_codes.T
        rows, best = np.arange(len(first)), likeness.argmax(axis=1)
        top, mutual = likeness[rows, best], likeness.argmax(axis=0)[best] == rows
        likeness[rows, best] = 0
        clear = mutual & (1 - top < 0.85**2 * (1 - likeness.max(axis=1)))
        clear &= np.hypot(*(first - second[best]).T) > 1  # or it is a caption, or could have been followed
        pairs = np.unique(np.hstack([first[clear], second[best[clear]]]), axis=0)
        if len(pairs) < 2 * FEWEST:
            return None
        matches = Matches.plain(pairs[:, :2], pairs[:, 2:])

        _, flat = cv2.findHomography(matches.second, matches.first, cv2.USAC_FAST, 3.0)
        if flat is not None and flat.sum() >= 1.5 * FEWEST:
            guess = _nearest_turn(matches[flat.ravel() > 0], focal)
            sighting = self.anchor.follow(other.anchor.grey, guess, focal_sigma)
            if sighting and sighting.support > 0.4:
                return sighting
        lens = np.diag([focal, focal, 1.0])
        essential, rigid = cv2.findEssentialMat(matches.second, matches.first, lens, cv2.USAC_ACCURATE, 0.999, 1.0)
        if rigid is None or rigid.sum() < max(2.5 * FEWEST, 0.2 * len(matches)):
            return None
        _, rotation, heading, _ = cv2.recoverPose(essential, matches.second, matches.first, lens, mask=rigid.copy())
        travel = fit_travel(matches, Turn(rotation, focal), heading.ravel())
        if travel.explained.sum() < 2.5 * FEWEST:
            return None
        return Sighting(
            travel.turn, "travelling", matches, travel.explained, len(matches), travel.heading, is_leap=True
        )


def _nearest_turn(matches: Matches, focal: float) -> Turn:
    return Turn(nearest_rotation(rays_through(matches.first, focal), rays_through(matches.second, focal)), focal)
