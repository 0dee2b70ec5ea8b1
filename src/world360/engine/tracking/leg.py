"""A stretch of one shot, tracked frame by frame against a bounded set of anchors."""

import math
from array import array
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

import cv2
import numpy as np

from world360.engine.media.source import SourceFrame
from world360.engine.tracking.anchor import FEWEST, Anchor, Motion, Sighting
from world360.engine.tracking.clues import Clues
from world360.native.arrays import Floats, Image, Size
from world360.recon.rotation_bundle import Bundle, Link, adjust
from world360.recon.rotations import Matches, Turn, refocus, rotation_from_vector, spread_points, vector_from_rotation

_STRIDE = 1 / 6  # of the picture, between anchors
_MOST_ANCHORS = 200
_MOST_STEPS = 16  # of a travelling camera; then gravity is measured afresh, so that it cannot drift
_LONGEST_GAP = 12  # frames that may be bridged by guessing, before gravity is measured afresh
_UNKNOWN_LENS = 0.3  # sigma of log focal
USABLE_LENS = 0.04  # the sigma of log focal below which a measurement beats a guess


class Event(Enum):
    FRAME = auto()
    KEYFRAME = auto()
    CUT = auto()  # the frame belongs to another shot, and was not added


@dataclass
class Station:
    """Where the camera looked when it took an anchor."""

    anchor: Anchor | None  # dropped when the leg ends
    clues: Clues
    rotation: Floats  # leg_from_camera
    place: int  # how many steps the camera had travelled; only stations of one place can be matched
    heading: Floats | None = None  # of the step that led here, in the camera's axes


class Leg:
    """The leg's axes are those of its first frame."""

    def __init__(self, frame: SourceFrame, size: Size, focal: float, before: "Leg | None" = None) -> None:
        """`before` is the same shot's leg that ended with `frame`."""
        self.size, self.focal = size, focal
        self.focal_sigma = math.inf  # of log focal, as this leg's own matches measure it
        grey = frame.grey(size)
        self.stations = [Station(Anchor(grey), Clues(frame, grey, sharp=before is None), np.eye(3), 0)]
        self.motions: Counter[Motion | None] = Counter()  # frames of each kind; None where tracking was lost
        self.gap = 0  # frames since one was last tracked
        self.follows_gap = before is not None and before.gap > _LONGEST_GAP
        self._links: list[Link] = []
        self._log = array("d")  # for each frame: its station, its rotation vector from there, and that turn's focal
        self._current, self._turn = 0, Turn(np.eye(3), focal)  # the last frame, as a turn from a station
        self._last: Sighting | None = None
        self.step: Floats = before.step if before else np.zeros(3)  # the last frame's turn, in its own axes
        self._known_lens: float = min(before._known_lens, before.focal_sigma) if before else _UNKNOWN_LENS
        self._adjusted_at = 1
        self._thumbnail = self._key_thumbnail = _thumbnail(grey)
        if before is None:
            self._record()

    def __len__(self) -> int:
        return len(self._log) // 5

    @property
    def is_full(self) -> bool:
        """Whether the last frame is an anchor at which another leg should start."""
        at_anchor = self._log and self._log[-5] == len(self.stations) - 1 and not any(self._log[-4:-1])
        long = len(self.stations) >= _MOST_ANCHORS or self.stations[-1].place >= _MOST_STEPS
        return bool(at_anchor) and (long or (self.gap > _LONGEST_GAP and self._anchor.feature_count >= 3 * FEWEST))

    @property
    def rotation(self) -> Floats:
        """leg_from_camera for the last frame, as well as it is known yet."""
        return self.stations[self._current].rotation @ self._turn.refocused(self.focal, self.size).rotation

    def add(self, frame: SourceFrame) -> Event:
        grey = frame.grey(self.size)
        thumbnail = _thumbnail(grey)
        guess = Turn(self._turn.rotation @ rotation_from_vector(0.9 * self.step), self._turn.focal)
        sighting = self._find(self._anchor, grey, guess, self._last, quick=True)
        event = Event.FRAME
        if sighting is None or self._is_stale(sighting):
            event = self._move_on(frame, grey, guess, sighting, thumbnail)
        else:
            self._accept(sighting)
            if sighting.motion == "fixed" and np.mean(np.abs(thumbnail - self._key_thumbnail) > 30) > 0.15:
                event = Event.KEYFRAME
        if event is not Event.CUT:
            self._record()
        self._thumbnail = thumbnail
        if event is Event.KEYFRAME:
            self._key_thumbnail = thumbnail
        return event

    def measure(self) -> Bundle:
        """Adjust the stations and the lens; a lens that the matches leave open stays as it was."""
        bundle = adjust(self._rotations(), self.focal, self._links)
        self.focal_sigma = bundle.focal_sigma
        if bundle.focal_sigma < min(USABLE_LENS, 2 * self._known_lens):
            self._place(bundle)
        else:
            self._place(adjust(self._rotations(), self.focal, self._links, fixed_focal=True))
        self._adjusted_at = len(self.stations)
        return bundle

    def set_focal(self, focal: float) -> None:
        """Fit the stations to a lens that is known from elsewhere."""
        if focal != self.focal:
            self._place(adjust(self._rotations(), focal, self._links, fixed_focal=True))

    def end(self) -> None:
        """Keep only what solving needs."""
        self.measure()
        telling = self.telling_stations()
        for station in self.stations:
            station.anchor = None
            station.clues.settle(wanted=any(station is other for other in telling))

    def telling_stations(self) -> list[Station]:
        """A few stations, spread over the leg, to look for gravity in."""
        count = min(-(-len(self.stations) // 2), 5 if self.stations[-1].place > 2 else 10)
        return [self.stations[index] for index in np.linspace(0, len(self.stations) - 1, count).round().astype(int)]

    def frame_rotations(self) -> Floats:  # [N, 3, 3], leg_from_camera
        log = np.array(self._log).reshape(-1, 5)
        turns = np.array([rotation_from_vector(vector) for vector in log[:, 1:4].copy()]).reshape(-1, 3, 3)
        moved = log[:, 1:4].any(axis=1)
        turns[moved] = refocus(turns[moved], log[moved, 4], self.focal, self.size)
        return self._rotations()[log[:, 0].astype(int)] @ turns

    @property
    def _anchor(self) -> Anchor:
        anchor = self.stations[self._current].anchor
        assert anchor is not None
        return anchor

    @property
    def _lens_sigma(self) -> float:
        return min(self._known_lens, max(3 * self.focal_sigma, 0.005))

    def _rotations(self) -> Floats:
        return np.array([station.rotation for station in self.stations])

    def _place(self, bundle: Bundle) -> None:
        for station, rotation in zip(self.stations, bundle.rotations, strict=True):
            station.rotation = rotation
        self.focal = bundle.focal
        self._turn = self._turn.refocused(self.focal, self.size)

    def _record(self) -> None:
        self._log.extend([self._current, *vector_from_rotation(self._turn.rotation), self._turn.focal])

    def _accept(self, sighting: Sighting) -> None:
        before = self._turn.refocused(sighting.turn.focal, self.size)
        self.step = vector_from_rotation(before.rotation.T @ sighting.turn.rotation) / (1 + self.gap)
        self._turn, self._last, self.gap = sighting.turn, sighting, 0
        self.motions[sighting.motion] += 1

    def _find(
        self, anchor: Anchor, grey: Image, guess: Turn, last: Sighting | None = None, *, quick: bool = False
    ) -> Sighting | None:
        """Follow an anchor's features from a guess and, if that goes badly, from the best shift of the whole picture."""
        guess = guess.refocused(self.focal, self.size) if self._lens_sigma < USABLE_LENS else guess
        sighting = anchor.follow(grey, guess, self._lens_sigma, last, quick=quick)
        if sighting is None or (sighting.support < 0.5 and sighting.motion != "fixed"):
            retry = anchor.follow(grey, anchor.shifted(grey, guess), self._lens_sigma, last, quick=quick)
            if retry and retry.support > (1.2 * sighting.support if sighting else 0):
                return retry
        return sighting

    def _distance(self, rotations: Floats) -> Floats:  # [..., 3, 3] -> [...]
        """How far turns move the view, in pictures."""
        right, down = (np.arctan2(rotations[..., axis, 2], rotations[..., 2, 2]) for axis in (0, 1))
        roll = np.arctan2(rotations[..., 1, 0], rotations[..., 0, 0])
        width, height = 2 * np.arctan(np.array(self.size) / 2 / self.focal)
        return np.sqrt((right / width) ** 2 + (down / height) ** 2 + (roll / 2) ** 2)

    def _is_stale(self, sighting: Sighting) -> bool:
        if sighting.motion == "travelling" and sighting.parallax is not None:
            return sighting.support < 0.5 or np.percentile(np.hypot(*sighting.parallax.T), 85) > 12
        faded = sighting.support < (0.25 if sighting.motion == "fixed" else 0.45)
        return faded or bool(self._distance(sighting.turn.rotation) > _STRIDE)

    def _move_on(
        self, frame: SourceFrame, grey: Image, guess: Turn, sighting: Sighting | None, thumbnail: Floats
    ) -> Event:
        """Leave the current anchor, for an earlier one that fits or for this frame."""
        base = self.stations[self._current]
        if sighting is not None:
            self._accept(sighting)
            if sighting.motion != "travelling" and self._return(grey, self.rotation):
                return Event.KEYFRAME
        anchor = Anchor(grey)
        careful = self._anchor.follow(grey, self._turn, self._lens_sigma, sighting) if sighting else None
        if sighting is None or sighting.support < 0.3:
            recognised = self._anchor.recognise(anchor, self.focal, self._lens_sigma)
            careful = careful if recognised is None else recognised
        if sighting is None and careful is not None:
            self._accept(careful)
        sighting = careful or sighting
        if sighting is None:
            if self._is_cut(anchor, thumbnail):
                return Event.CUT
            self._turn, self.step, self.gap = guess, 0.9 * self.step, self.gap + 1
            self.motions[None] += 1
            if self._return(grey, self.rotation):
                self.gap = 0
                return Event.KEYFRAME
            if anchor.feature_count < FEWEST or self.gap < 2:
                return Event.FRAME  # the old anchor may come back into view
        else:
            self._turn = sighting.turn

        travelled = sighting is not None and sighting.motion == "travelling"
        station = Station(anchor, Clues(frame, grey), self.rotation, base.place + travelled)
        if sighting is not None and sighting.heading is not None:
            station.heading = sighting.heading @ sighting.turn.rotation
        self.stations.append(station)
        self._link(self._current, sighting)
        surprise = 0.0 if travelled else self._link_to_others(grey)
        self._current, self._turn = len(self.stations) - 1, Turn(np.eye(3), self.focal)
        self._last = sighting and Sighting(self._turn, sighting.motion, sighting.matches, 1.0, station.heading)
        if not travelled and (
            surprise > 1.5 or (self.focal_sigma > 0.003 and len(self.stations) >= 1.4 * self._adjusted_at)
        ):
            self.measure()
        return Event.KEYFRAME

    def _is_cut(self, anchor: Anchor, thumbnail: Floats) -> bool:
        """Whether a frame that cannot be found follows a good one too suddenly to show the same place."""
        calm = self._distance(rotation_from_vector(self.step)) < 0.08
        textured = min(anchor.feature_count, self._anchor.feature_count) >= 3 * FEWEST
        likeness = cv2.matchTemplate(thumbnail, self._thumbnail, cv2.TM_CCOEFF_NORMED).item()
        return bool(self.gap == 0 and calm and textured and likeness < 0.6)

    def _nearby(self, rotation: Floats) -> Floats:
        """Every station's distance from a view; infinite for the current one, and for those of other places."""
        distances = self._distance(self._rotations().swapaxes(1, 2) @ rotation)
        distances[[station.place != self.stations[-1].place for station in self.stations]] = np.inf
        distances[self._current] = np.inf
        return distances

    def _sight(self, index: int, grey: Image, rotation: Floats, *, quick: bool = False) -> Sighting | None:
        """A sure sighting from another station, of a frame that looks about along `rotation`."""
        station = self.stations[index]
        assert station.anchor is not None
        sighting = self._find(station.anchor, grey, Turn(station.rotation.T @ rotation, self.focal), quick=quick)
        sure = sighting and sighting.motion != "travelling" and sighting.support > 0.55
        return sighting if sure and sighting and len(sighting.matches) >= 2 * FEWEST else None

    def _return(self, grey: Image, rotation: Floats) -> bool:
        """Take up an earlier anchor that shows this view, so that going back and forth neither drifts nor grows."""
        distances = self._nearby(rotation)
        close = np.flatnonzero(distances < 0.75 * _STRIDE)
        sighting = self._sight(close[-1], grey, rotation, quick=True) if len(close) else None
        if sighting is not None:
            self._current, self._turn, self._last = int(close[-1]), sighting.turn, sighting
        return sighting is not None

    def _link(self, index: int, sighting: Sighting | None) -> None:
        """Join the newest station to another: by its matches, or else only by the turn that is believed."""
        if sighting is not None and sighting.motion != "travelling":
            self._links.append(Link(index, len(self.stations) - 1, sighting.matches))
        else:
            points = spread_points(self.size)
            held = Matches.plain(self._turn.carry(points), points, 0.01 if sighting else 1e-6)
            self._links.append(Link(index, len(self.stations) - 1, held, observed=False))

    def _link_to_others(self, grey: Image) -> float:
        """Also match the newest station to a distant recent one, and to the oldest in view, which closes loops.

        Returns how many pixels they disagree by.
        """
        rotation = self.stations[-1].rotation
        distances = self._nearby(rotation)[:-1]
        overlapping = np.flatnonzero(distances < 0.6)
        recent = overlapping[overlapping >= len(distances) - 4]
        earlier = overlapping[overlapping < len(distances) - 4]
        chosen = [*recent[np.argsort(-distances[recent])[:1]], *earlier[np.argsort(distances[earlier])[:1]]]
        surprise = 0.0
        for index in chosen:
            if sighting := self._sight(index, grey, rotation):
                self._link(index, sighting)
                expected = Turn(self.stations[index].rotation.T @ rotation, self.focal)
                surprise = max(surprise, np.median(sighting.matches.errors(expected.carry(sighting.matches.second))))
        return surprise


def _thumbnail(grey: Image) -> Floats:
    return cv2.resize(grey[::4, ::4], (24, 24), interpolation=cv2.INTER_AREA).astype(np.float32)
