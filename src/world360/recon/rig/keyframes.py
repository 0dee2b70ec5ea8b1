"""Tracks round the whole sphere of a 360° video, and the keyframes at which they show parallax."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Ints, Mask
from world360.native.camera import Camera, rotation_from_angles
from world360.native.remap import rotate_erp
from world360.recon.rig.structure import Sighting
from world360.recon.rotations import rotation_from_vector, unit
from world360.recon.tracks import find_corners, follow

_TRACKS = 1600  # at a width of 2048
_FEWEST_TRACKS = 24
_TRACKS_BETWEEN_KEYFRAMES = 200
_LEAST_LIKENESS = 0.7  # of a track's patches in two frames; a chance match also survives the round trip
_PARALLAX = math.radians(1.5)  # that a third of the tracks must show
_HIGHEST_LATITUDE = 68.0  # degrees; the poles are too stretched to track, and one holds the tripod
_FLOW_WIDTH, _KEPT_WIDTH = 512, 1024
_LONGEST_WAIT = 3000  # frames from one keyframe to the next
_PATIENCE = 4  # blurred or covered frames that tracks can jump


@dataclass(frozen=True)
class _Tracked:
    """One frame, turned back to the axes of its shot so that patches keep their shape."""

    steadied: Image
    steadied_from_camera: Floats
    ids: Ints
    points: Floats  # [N, 2] in `steadied`

    @property
    def sphere(self) -> Camera:
        return Camera(*self.steadied.shape[::-1])

    @property
    def rays(self) -> Floats:  # in the camera's axes
        return self.sphere.rays(self.points.astype(float)) @ self.steadied_from_camera


def sight(frames: Iterable[tuple[Image, Mask | None]]) -> Iterator[Sighting]:
    """One sighting for each pair of a grey panorama and, if some of it is invented, a mask of its real pixels."""
    tracker, waiting = _Tracker(), deque[tuple[Image, Mask | None]]()
    unread, tried = iter(frames), 0
    while True:
        if tried == len(waiting) <= _PATIENCE and (frame := next(unread, None)):
            waiting.append(frame)
        if not waiting:
            return
        if tried == len(waiting) or not tracker.has_tracks:
            yield tracker.restart(*waiting.popleft())
            tried = 0
        elif sighting := tracker.advance(*waiting[tried]):
            skipped = Sighting(np.empty(0, int), np.empty((0, 3)), sighting.camera)
            yield from [*[skipped] * tried, sighting]
            waiting, tried = deque(list(waiting)[tried + 1 :]), 0
        else:
            tried += 1


class _Tracker:
    def __init__(self) -> None:
        self._last = self._key = _Tracked(np.empty((0, 0), np.uint8), np.eye(3), np.empty(0, int), np.empty((0, 2)))
        self._key_rays = np.empty((0, 3))  # in the axes of the shot
        self._next_id = self._since_key = 0
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow.setFinestScale(1)

    @property
    def has_tracks(self) -> bool:
        return len(self._last.ids) >= _FEWEST_TRACKS

    def restart(self, grey: Image, real: Mask | None) -> Sighting:
        frame = _Tracked(_evened(grey), np.eye(3), np.empty(0, int), np.empty((0, 2)))
        return replace(self._add_keyframe(frame, grey, real, np.eye(3)), is_cut=True)

    def advance(self, grey: Image, real: Mask | None) -> Sighting | None:
        """None, with nothing changed, if too few tracks can be followed into this frame."""
        evened, attempts = _evened(grey), []
        for guess in _likely_rotations(self._last, evened):
            attempts.append(self._followed(evened, guess))
            if len(attempts[-1].ids) > len(self._last.ids) / 3:
                break
        frame = max(attempts, key=lambda attempt: len(attempt.ids))
        if len(frame.ids) < max(_FEWEST_TRACKS, len(self._last.ids) / 8):
            return None
        rotation, parallax = _turn(self._key_rays[np.searchsorted(self._key.ids, frame.ids)], frame.rays)
        has_moved = bool(np.percentile(parallax, 67) > _PARALLAX)
        if has_moved or len(frame.ids) < 0.6 * len(self._key.ids) or self._since_key == _LONGEST_WAIT:
            return replace(self._add_keyframe(frame, grey, real, rotation), has_moved=has_moved)
        self._last, self._since_key = frame, self._since_key + 1
        some = np.arange(0, len(frame.ids), 1 + len(frame.ids) // _TRACKS_BETWEEN_KEYFRAMES)
        return Sighting(frame.ids[some], frame.rays[some].astype(np.float32), replace(frame.sphere, rotation=rotation))

    def _followed(self, grey: Image, guess: Floats) -> _Tracked:
        """Coarse dense flow finds the turn and a guess for each track; Lucas-Kanade then makes it exact."""
        last, sphere = self._last, self._last.sphere
        small = Camera(min(_FLOW_WIDTH, sphere.width), min(_FLOW_WIDTH, sphere.width) // 2)
        before, after = _shrunk(last.steadied, small.width), _shrunk(grey, small.width)
        after, margin = rotate_erp(after, guess.T), small.width // 8
        flow = self._flow.calc(_wrapped(before, margin), _wrapped(after, margin), None)
        starts = last.points * (small.width / sphere.width)
        ends = starts + flow[starts[:, 1].astype(int), starts[:, 0].astype(int) + margin]
        guesses = small.rays(ends) @ guess
        rotation, _ = _turn(small.rays(starts), guesses)

        steadied, margin = rotate_erp(grey, rotation.T), sphere.width // 32
        steps = (sphere.pixels(guesses @ rotation.T) - last.points + sphere.width / 2) % sphere.width - sphere.width / 2
        starts = last.points + np.array([margin, 0])
        ends, kept = follow(_wrapped(last.steadied, margin), _wrapped(steadied, margin), starts, starts + steps, 1)
        ends[:, 0] = (ends[:, 0] - margin) % sphere.width
        kept &= _likeness(last.steadied, last.points, steadied, ends) > _LEAST_LIKENESS
        kept &= np.abs(ends[:, 1] / sphere.height - 0.5) < _HIGHEST_LATITUDE / 180
        return _Tracked(steadied, rotation, last.ids[kept], ends[kept])

    def _add_keyframe(self, frame: _Tracked, grey: Image, real: Mask | None, rotation: Floats) -> Sighting:
        self._last = self._key = frame = self._replenished(frame, real)
        self._key_rays, self._since_key = frame.rays @ rotation.T, 0
        camera, width = replace(frame.sphere, rotation=rotation), min(_KEPT_WIDTH, frame.sphere.width)
        return Sighting(frame.ids, frame.rays, camera, is_key=True, grey=_shrunk(grey, width))

    def _replenished(self, frame: _Tracked, real: Mask | None) -> _Tracked:
        width, height = frame.sphere.size
        wanted, shrink = round(_TRACKS * (width / 2048) ** 0.7), 2 if width > 1024 else 1
        if len(frame.ids) < 0.9 * wanted:
            size = width // shrink, height // shrink
            grey = _shrunk(frame.steadied, size[0])
            allowed = np.zeros_like(grey)
            allowed[np.abs(np.linspace(-90, 90, size[1])) < _HIGHEST_LATITUDE - 3] = 1
            spacing = max(3, round(0.5 * math.sqrt(grey.size / wanted)))
            corners: Floats = frame.points / shrink
            if real is not None:
                corners = _topped_up(grey, corners, wanted, spacing, allowed & _steadied_mask(real, frame, size))
            if real is None or len(corners) < 4 * _FEWEST_TRACKS:  # invented pixels are the last resort
                corners = _topped_up(grey, corners, wanted, spacing, allowed)
            fresh = self._next_id + np.arange(len(corners) - len(frame.ids))
            frame = replace(frame, ids=np.concatenate([frame.ids, fresh]), points=corners * shrink)
            self._next_id += len(fresh)
        return frame


def _topped_up(grey: Image, corners: Floats, wanted: int, spacing: int, allowed: Image) -> Floats:
    return np.concatenate([corners, find_corners(grey, wanted - len(corners), spacing, corners, allowed)])


def _steadied_mask(real: Mask, frame: _Tracked, size: tuple[int, int]) -> Mask:
    """Kept clear of the edge of what is real, which moves with the camera."""
    turned = rotate_erp(255 * real.astype(np.uint8), frame.steadied_from_camera.T, size)
    return cv2.erode(turned, np.ones((9, 9))) > 250


def _shrunk(grey: Image, width: int) -> Image:
    return cv2.resize(grey, (width, width // 2), interpolation=cv2.INTER_AREA)


def _evened(grey: Image) -> Image:
    """Divided by the brightness around, so that a change of exposure is not taken for motion."""
    around = cv2.blur(_wrapped(_shrunk(grey, 64), 2), (5, 5))[:, 2:-2]
    return cv2.divide(grey, cv2.resize(cv2.add(around, 12), grey.shape[::-1]), scale=110)


def _likeness(before: Image, starts: Floats, after: Image, ends: Floats) -> Floats:
    """The correlation of the patches around each pair of points."""
    offsets = np.mgrid[-6:7:2, -6:7:2].reshape(2, -1).T - 0.5
    patches = []
    for grey, points in ((before, starts), (after, ends)):
        places = (points[:, None] + offsets).astype(np.float32)
        patch = cv2.remap(grey, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP).astype(np.float32)
        patches.append(unit(patch - patch.mean(axis=1, keepdims=True)))
    return (patches[0] * patches[1]).sum(axis=1)


def _likely_rotations(last: _Tracked, grey: Image) -> Iterator[Floats]:
    """The last frame's; then, as for stills from a tripod put down any way round, the yaws that look most alike."""
    yield last.steadied_from_camera
    before, after = (np.fft.rfft(_shrunk(panorama, 72)[6:-6]) for panorama in (last.steadied, grey))
    likeness = np.fft.irfft((before * after.conj()).sum(axis=0))  # [72], at steps of 5°
    for _ in range(3):
        best = likeness.argmax()
        yield rotation_from_angles(5.0 * best)
        likeness[(best + np.arange(-6, 7)) % 72] = -np.inf


def _wrapped(grey: Image, margin: int) -> Image:
    return cv2.copyMakeBorder(grey, 0, 0, margin, margin, cv2.BORDER_WRAP)


def _turn(before: Floats, after: Floats) -> tuple[Floats, Floats]:
    """The rotation that takes the rays `after` to those `before`, and the angle, the parallax, left over at each."""
    weights: Floats = np.ones(len(before))
    for _ in range(4):
        u, _, vt = np.linalg.svd((before.T * weights) @ after)
        rotation = u * (1, 1, np.linalg.det(u @ vt)) @ vt
        weights = _trust(np.linalg.norm(before - after @ rotation.T, axis=1))
    # Near ground that slides past would pass for a turn, so only what crosses the lines of travel is left to count.
    for _ in range(6):
        turned = after @ rotation.T
        slides = np.cross(before, turned)
        heading = np.linalg.eigh((slides.T * weights) @ slides)[1][:, 0]
        slopes, misses = np.cross(turned, np.cross(heading, before)), slides @ heading
        weights = _trust(np.abs(misses))
        step = np.linalg.lstsq((slopes.T * weights) @ slopes, slopes.T @ (weights * misses))[0]
        rotation = rotation_from_vector(-step) @ rotation
    return rotation, np.linalg.norm(before - after @ rotation.T, axis=1)


def _trust(misses: Floats) -> Floats:
    return 1 / (1 + (misses / (2 * np.median(misses) + 1e-9)) ** 2)
