"""A stretch of one shot, tracked frame by frame against a bounded set of anchors."""

from array import array
from collections import Counter, deque
from dataclasses import replace
from enum import Enum, auto
from itertools import groupby

import cv2
import numpy as np

from world360.engine.media.source import SourceFrame
from world360.engine.tracking.anchor import FIXED_LENS, Anchor
from world360.engine.tracking.atlas import MOST_TRAVELLING, USABLE_LENS, Atlas, Station
from world360.engine.tracking.clues import Clues
from world360.engine.tracking.recognition import Portrait
from world360.engine.tracking.sighting import FEWEST, Motion, Sighting
from world360.native.arrays import Floats, Image, Ints, Size
from world360.recon.pinhole.odometry import locate
from world360.recon.pinhole.turns import Turn, refocus
from world360.recon.rotations import between, rotation_from_vector, vector_from_rotation

UNKNOWN_LENS = 0.3  # sigma of log focal, over the lenses that people use
_STRIDE = 1 / 6  # of the picture, between anchors
_PARALLAX = 12.0  # pixels between anchors, for all but the nearest things
_FADED = 0.45  # the support at which an anchor has served its time
_MOST_TURNING = 200  # stations
_LONGEST_GAP = 12  # frames that may be bridged by guessing, before gravity is measured afresh
_RICH = 3 * FEWEST  # features of a picture that can be tracked well
_COLUMNS = 7  # of the log


class Event(Enum):
    FRAME = auto()
    KEYFRAME = auto()
    CUT = auto()  # the frame belongs to another shot, and was not added


class Leg:
    """The leg's axes are those of its first frame, which is also the last frame of the leg before."""

    def __init__(self, frame: SourceFrame, size: Size, focal: float, before: "Leg | None" = None) -> None:
        grey = frame.grey(size)
        zoom = before.zoom if before else 1.0
        self.atlas = Atlas(Station(Anchor(grey), Clues(frame, grey, sharp=before is None), 0, zoom=zoom), size, focal)
        self.motions: Counter[Motion | None] = Counter()  # frames of each kind; None where tracking was lost
        self.follows_gap: bool = before is not None and before._gap > _LONGEST_GAP
        self.step: Floats = before.step if before else np.zeros(3)  # the last frame's turn, in its own axes
        self._gap: int = 0  # frames since one was last tracked
        self._log = array("d")  # for each frame: its station; the rotation vector, focal and zoom from there; its gap
        self._sights: deque[tuple[int, Ints, Floats]] = deque(maxlen=2000)  # frame, its anchor's features, pixels
        self._current, self._turn = 0, Turn(np.eye(3), focal * zoom)  # the last frame, as a turn from a station
        self._last: Sighting | None = before._last if before else None
        self._known_lens: float = before._lens_sigma if before else UNKNOWN_LENS
        self._adjusted_at = 1
        self._portrait = Portrait(self._station.anchor, frame)
        self._misses: int = before._misses if before else 0  # failures to recognise a frame, in a row
        self._frame, self._grey = frame, grey
        self._thumbnail = self._key_thumbnail = _thumbnail(grey)
        self._record()

    def __len__(self) -> int:
        return len(self._log) // _COLUMNS

    @property
    def is_full(self) -> bool:
        """Whether the last frame is a station at which another leg should start."""
        stations = self.atlas.stations
        if stations[-1].frame < len(self) - 1:
            return False
        found_again = self._gap > _LONGEST_GAP and stations[-1].anchor.feature_count >= _RICH
        if found_again or len(stations) < MOST_TRAVELLING:
            return found_again
        sets_off = all(station.heading is not None for station in stations[-6:])
        return sets_off or len(stations) >= _MOST_TURNING or self.atlas.travels

    @property
    def rotation(self) -> Floats:
        """leg_from_camera for the last frame, as well as it is known yet."""
        return self._station.rotation @ self._refocused(self._turn).rotation

    @property
    def zoom(self) -> float:
        return self._station.zoom * self._turn.zoom

    def add(self, frame: SourceFrame) -> Event:
        grey = frame.grey(self.atlas.size)
        thumbnail = _thumbnail(grey)
        momentum = 0.0 if self._leaps else 0.9
        guess = replace(self._turn, rotation=self._turn.rotation @ rotation_from_vector(momentum * self.step))
        sighting = self._find(self._current, grey, guess, self._last, quick=True)
        if (sighting is None or sighting.support < 0.25) and not self._leaps and self._misses < 3:
            blurred = self._station.anchor.follow_blurred(grey, guess, self._last)
            sighting = blurred if blurred and blurred.support > _FADED else sighting
        event = Event.FRAME
        if sighting is not None:
            self._accept(sighting)
        if sighting is None or self._is_stale(sighting):
            event = self._move_on(frame, grey, guess, sighting)
        elif sighting.motion == "fixed" and np.mean(np.abs(thumbnail - self._key_thumbnail) > 30) > 0.15:
            event = Event.KEYFRAME
        if event is not Event.CUT:
            self._frame, self._grey, self._thumbnail = frame, grey, thumbnail
            self._record()
        if event is Event.KEYFRAME:
            self._key_thumbnail = thumbnail
        return event

    def measure(self, *, path: bool) -> None:
        """Adjust everything seen so far. With `path`, a travelling camera's positions are found too."""
        last, stations = self._last, self.atlas.stations
        if stations[-1].frame < len(self) - 1 and last is not None and last.motion != "fixed" and not self._gap:
            del self._log[-_COLUMNS:]  # the last frame becomes a station, so that every frame lies between two
            careful = self._station.anchor.follow(self._grey, self._turn, self._lens_sigma, last)
            self._add_station(self._frame, Portrait(Anchor(self._grey), self._frame), careful or last)
            self._record()
        self._adjust()
        if path:
            self.atlas.measure_path()

    def poses(self) -> tuple[Floats, Floats, Floats]:
        """Each frame's rotation [N, 3, 3] and position [N, 3] in the leg's axes, and its zoom [N]."""
        atlas, log = self.atlas, np.array(self._log).reshape(-1, _COLUMNS)
        hosts, moved = log[:, 0].astype(int), log[:, 1:4].any(axis=1)
        zooms = np.array([station.zoom for station in atlas.stations])[hosts]
        turns = np.array([rotation_from_vector(vector) for vector in log[:, 1:4].copy()])
        turns[moved] = refocus(turns[moved], log[moved, 4], atlas.focal * zooms[moved], atlas.size)
        rotations = atlas.rotations[hosts] @ turns
        known = np.flatnonzero((log[:, 6] == 0) | ~moved)
        for frame in np.setdiff1d(range(known[-1]), known):  # lost, and found again later
            before, after = known[np.searchsorted(known, frame) - 1 :][:2]
            rotations[frame] = between(rotations[before], rotations[after], (frame - before) / (after - before))
        if atlas.odometry is None:
            return rotations, np.zeros((len(log), 3)), zooms * (1 if atlas.travels else log[:, 5])
        scene, station_frames = atlas.odometry.scene, {station.frame for station in atlas.stations}
        positions = scene.positions[hosts]
        ordinary = (sight for sight in self._sights if sight[0] not in station_frames)
        for (host, _), group in groupby(ordinary, lambda sight: (int(hosts[sight[0]]), sight[0] // 40)):
            frames, features, pixels = zip(*group, strict=True)
            rows = list(frames)
            rotations[rows], positions[rows] = locate(scene, host, rotations[rows], features, pixels)
        return rotations, positions, np.full(len(log), zooms[0])

    @property
    def _station(self) -> Station:
        return self.atlas.stations[self._current]

    @property
    def _leaps(self) -> bool:
        """Whether the frames have lately been far apart, as stills taken on a walk are."""
        return any(s.step and s.step.is_leap and s.frame > len(self) - 4 for s in self.atlas.stations[-3:])

    @property
    def _lens_sigma(self) -> float:
        return min(self._known_lens, max(3 * self.atlas.focal_sigma, 0.005))

    def _refocused(self, turn: Turn) -> Turn:
        return turn.refocused(self.atlas.focal * self._station.zoom, self.atlas.size)

    def _adjust(self) -> None:
        self.atlas.measure(self._known_lens)
        self._turn, self._adjusted_at = self._refocused(self._turn), len(self.atlas.stations)

    def _record(self) -> None:
        last = self._last
        if last is not None and last.features is not None and last.motion != "fixed" and not self._gap:
            self._sights.append((len(self), last.features.astype(np.uint8), last.matches.second.astype(np.float32)))
        turn = self._turn
        self._log.extend([self._current, *vector_from_rotation(turn.rotation), turn.focal, turn.zoom, self._gap])

    def _accept(self, sighting: Sighting) -> None:
        before = self._turn.refocused(sighting.turn.focal, self.atlas.size)
        self.step = vector_from_rotation(before.rotation.T @ sighting.turn.rotation)
        self._turn, self._last, self._gap = sighting.turn, sighting, 0
        self.motions[sighting.motion] += 1
        self._misses *= sighting.support < 0.5

    def _find(
        self, index: int, grey: Image, guess: Turn, last: Sighting | None = None, *, quick: bool = False
    ) -> Sighting | None:
        """Follow a station's features from a guess and, if that goes badly, from the best shift of the picture."""
        station = self.atlas.stations[index]
        anchor, sigma = station.anchor, self._lens_sigma
        if sigma < USABLE_LENS or (last is not None and last.motion == "travelling"):
            guess = guess.refocused(self.atlas.focal * station.zoom, self.atlas.size)
        if quick and sigma < 0.01:
            sigma = FIXED_LENS  # a few features could only make it worse
        sighting = anchor.follow(grey, guess, sigma, last, quick=quick)
        if sighting is None or (sighting.support < 0.5 and sighting.motion != "fixed"):
            retry = anchor.follow(grey, anchor.shifted(grey, guess), sigma, last, quick=quick)
            if retry and retry.support > (1.2 * sighting.support if sighting else 0):
                return retry
        return sighting

    def _distance(self, rotations: Floats, zooms: Floats | float = 1.0) -> Floats:  # [..., 3, 3] -> [...]
        """How far turns move the view, in pictures."""
        right, down = (np.arctan2(rotations[..., axis, 2], rotations[..., 2, 2]) for axis in (0, 1))
        roll = np.arctan2(rotations[..., 1, 0], rotations[..., 0, 0])
        width, height = 2 * np.arctan(np.array(self.atlas.size) / (2 * self.atlas.focal * self.zoom))
        return np.sqrt((right / width) ** 2 + (down / height) ** 2 + (roll / 2) ** 2 + np.log(zooms) ** 2)

    def _is_stale(self, sighting: Sighting) -> bool:
        if sighting.motion == "travelling" and np.percentile(np.hypot(*sighting.parallax.T), 80) > _PARALLAX:
            return True
        stride = _STRIDE * (1 + sighting.is_blurred)  # a sharp frame may come soon
        faded = sighting.support < (0.25 if sighting.motion == "fixed" else _FADED)
        return faded or bool(self._distance(sighting.turn.rotation, sighting.turn.zoom) > stride)

    def _move_on(self, frame: SourceFrame, grey: Image, guess: Turn, rough: Sighting | None) -> Event:
        """Leave the current anchor, for an earlier one that fits or for this frame."""
        if rough is not None and rough.motion != "travelling" and self._return(grey):
            return Event.KEYFRAME
        anchor = Anchor(grey)
        portrait = Portrait(anchor, frame)
        sighting = rough and (self._station.anchor.follow(grey, self._turn, self._lens_sigma, rough) or rough)
        if sighting is None or sighting.support < 0.3:
            sighting = self._recognise(portrait) or sighting
        if sighting is None:
            if self._is_cut(anchor):
                return Event.CUT
            self._turn, self.step, self._gap = guess, 0.9 * self.step, self._gap + 1
            self.motions[None] += 1
            if self._return(grey):
                return Event.KEYFRAME
            if anchor.feature_count < FEWEST or (self._gap < 2 and not self._leaps):
                return Event.FRAME  # the old anchor may come back into view
        elif rough is None:
            self._accept(sighting)
        self._add_station(frame, portrait, sighting)
        return Event.KEYFRAME

    def _recognise(self, portrait: Portrait) -> Sighting | None:
        """This is slow, so after a few failures it is only tried now and then."""
        if portrait.anchor.feature_count < _RICH or (self._misses >= 3 and len(self) % 12):
            return None
        if self._portrait.anchor is not self._station.anchor:
            self._portrait = Portrait(self._station.anchor)
        sighting = self._portrait.recognise(portrait, self.atlas.focal * self._station.zoom, self._lens_sigma)
        self._misses = 0 if sighting else self._misses + 1
        return sighting

    def _add_station(self, frame: SourceFrame, portrait: Portrait, step: Sighting | None) -> None:
        atlas, parent, anchor, self._portrait = self.atlas, self._current, portrait.anchor, portrait
        self._turn = step.turn if step else self._turn
        travelled = step is not None and step.motion == "travelling"
        place = self._station.place + travelled
        station = Station(anchor, Clues(frame, anchor.grey), len(self), self.rotation, self.zoom, parent, step, place)
        atlas.stations.append(station)
        atlas.link(parent, step)
        surprise = 0.0 if travelled else self._link_to_others()
        self._current, self._turn = len(atlas.stations) - 1, Turn(np.eye(3), atlas.focal * station.zoom)
        self._last = step and replace(step, heading=station.heading, features=None)
        lens_is_open = atlas.focal_sigma > 0.003 and len(atlas.stations) >= 1.4 * self._adjusted_at
        if not travelled and (surprise > 1.5 or lens_is_open):
            self._adjust()

    def _is_cut(self, anchor: Anchor) -> bool:
        """Whether a frame that cannot be found follows a good one too suddenly to show the same place."""
        calm = self._distance(rotation_from_vector(self.step)) < 0.08
        textured = min(anchor.feature_count, self._station.anchor.feature_count) >= _RICH
        likeness = cv2.matchTemplate(_thumbnail(anchor.grey), self._thumbnail, cv2.TM_CCOEFF_NORMED).item()
        was_good = not self._leaps and (self._last is None or self._last.support > _FADED)
        return bool(self._gap == 0 and calm and textured and likeness < (0.9 if was_good else 0.1))

    def _nearby(self) -> Floats:
        """Every station's distance from the last frame; infinite for the current one, and those of other places."""
        stations = self.atlas.stations
        zooms = np.array([station.zoom for station in stations])
        distances = self._distance(self.atlas.rotations.swapaxes(1, 2) @ self.rotation, self.zoom / zooms)
        if stations[-1].place and self.atlas.travels:
            distances[[station.place != self._station.place for station in stations]] = np.inf
        distances[self._current] = np.inf
        return distances

    def _sight(self, index: int, grey: Image, *, quick: bool = False) -> Sighting | None:
        """A sure sighting of the last frame from another station."""
        found = self._find(index, grey, self.atlas.turn_to(index, self.rotation, self.zoom), quick=quick)
        if found is None or found.motion == "travelling" or found.support < 0.55 or found.explained.sum() < 2 * FEWEST:
            return None
        return found

    def _return(self, grey: Image) -> bool:
        """Take up an earlier anchor that shows this view, so that going back and forth neither drifts nor grows."""
        close = np.flatnonzero(self._nearby() < 0.75 * _STRIDE)
        sighting = self._sight(close[-1], grey, quick=True) if len(close) else None
        if sighting is not None:
            self._current, self._turn, self._last, self._gap = int(close[-1]), sighting.turn, sighting, 0
        return sighting is not None

    def _link_to_others(self) -> float:
        """Also match the newest station to a recent one that is far off, and to an old one, which closes loops.

        Returns how many pixels they disagree by.
        """
        distances = self._nearby()[:-1]
        overlapping = np.flatnonzero(distances < 0.6)
        recent, earlier = overlapping[overlapping >= len(distances) - 4], overlapping[overlapping < len(distances) - 4]
        surprise = 0.0
        for index in (*recent[np.argsort(-distances[recent])[:1]], *earlier[np.argsort(distances[earlier])[:1]]):
            if sighting := self._sight(index, self.atlas.stations[-1].anchor.grey):
                self.atlas.link(index, sighting)
                expected = self.atlas.turn_to(index, self.rotation, self.zoom).carry(sighting.matches.second)
                surprise = max(surprise, float(np.median(sighting.matches.errors(expected))))
        return surprise


def _thumbnail(grey: Image) -> Floats:
    return cv2.resize(grey[::4, ::4], (24, 24), interpolation=cv2.INTER_AREA).astype(np.float32)
