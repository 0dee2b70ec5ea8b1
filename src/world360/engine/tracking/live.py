"""Tracking in one pass, for streams: each frame's camera comes from that frame and those before it."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from copy import deepcopy

import numpy as np

from world360.engine.media.source import SourceFrame
from world360.engine.tracking.atlas import USABLE_LENS, Atlas
from world360.engine.tracking.leg import Event
from world360.engine.tracking.lens import LensHints
from world360.engine.tracking.levelling import upright_of
from world360.engine.tracking.shot import Movement, Shot
from world360.engine.tracking.tracker import Cameras
from world360.native.arrays import Floats, Size
from world360.native.camera import Camera, focal_from_fov, fov_from_focal
from world360.recon.gravity import levelling
from world360.recon.rotations import rotation_from_vector, vector_from_rotation
from world360.report import Finding, Report

_HELD_BACK = 16  # frames that settle the lens and gravity before the first is given out
_LEVELLING_FRAMES = 10  # that pass while gravity is measured again, on another thread
_EASE_TURN = math.radians(0.04)  # a frame; better estimates move the picture by this, plus a share of what is left
_EASE_FOV = 0.08  # degrees a frame
_EASE_SHARE = 0.02
_WRONG = math.radians(10)  # a first guess at gravity that is so far out is dropped, not refined
_HASTE = 0.2  # the share of a lag beyond that which goes in each frame


def track_live(
    frames: Iterable[SourceFrame],
    size: Size,
    report: Report,
    fov_x: float | None = None,
    exif_fov_x: float | None = None,
) -> Iterator[tuple[SourceFrame, Camera, bool, bool]]:
    """Each frame, its camera, whether it is a keyframe, and whether it follows a cut. Memory is bounded.

    Cameras stay at the origin.
    """
    hints, remaining = LensHints(size, fov_x, exif_fov_x), iter(frames)
    first, wanted = next(remaining, None), _HELD_BACK
    while first is not None:
        shot, held, first = Shot(first, hints, path=False), [(first, True)], None
        while len(held) < wanted and (frame := next(remaining, None)) is not None:
            event = shot.add(frame)
            if event is Event.CUT:
                first = frame
                break
            held.append((frame, event is Event.KEYFRAME))
        cameras = Cameras(size, *shot.solve(report))
        for index, (frame, is_key) in enumerate(held):
            yield frame, cameras[index], is_key, index == 0 and frame.index > 0
        held.clear()
        if first is None:
            with ThreadPoolExecutor(1, "levelling") as helper:
                follower = _Follower(shot, hints, report, cameras[-1], helper)
                for frame in remaining:
                    event = shot.add(frame)
                    if event is Event.CUT:
                        first = frame
                        break
                    yield frame, follower.camera(event is Event.KEYFRAME), event is Event.KEYFRAME, False
        if first is not None:
            report.note("The video cuts to other shots; each is tracked and levelled alone.")
            wanted = 1  # a stream must not stall


class _Follower:
    """Follows the best estimate of a running shot, easing towards it whenever it changes."""

    def __init__(self, shot: Shot, hints: LensHints, report: Report, shown: Camera, helper: Executor) -> None:
        del shot.legs[:-1]
        self._legs, self._leg, self._hints, self._report = shot.legs, shot.legs[0], hints, report
        self._shown, self._helper = shown, helper
        self._fov_x = self._shown_fov_x = _zoomed(shown.fov_x, 1 / self._leg.zoom)
        self._lens_sigma = self._leg.atlas.focal_sigma
        self._world_from_leg = shown.rotation @ self._leg.rotation.T
        self._levelled_at, self._is_first_leg = len(self._leg.atlas.stations), True
        self._levelling: Future[tuple[Floats, Finding]] | None = None
        self._wait = 0  # frames until that is used; a fixed count keeps the result the same on any machine
        self._movement = Movement()

    def camera(self, is_key: bool) -> Camera:
        """The camera of the frame that the shot has just taken."""
        rotation = self._shown.rotation @ rotation_from_vector(self._leg.step)
        self._wait -= 1
        if self._levelling is not None and not self._wait:
            correction, self._report.findings["gravity"] = self._levelling.result()
            self._world_from_leg, self._levelling = correction @ self._world_from_leg, None
        if is_key:
            self._improve()
        target = self._world_from_leg @ self._leg.rotation
        lag = vector_from_rotation(rotation @ target.T)
        angle = float(np.linalg.norm(lag))
        rotation = rotation_from_vector(lag * _left(angle, max(_EASE_TURN, _HASTE * (angle - _WRONG)))) @ target
        lag_fov = self._shown_fov_x - self._fov_x
        self._shown_fov_x = self._fov_x + lag_fov * _left(abs(lag_fov), _EASE_FOV)
        self._shown = Camera(*self._hints.size, _zoomed(self._shown_fov_x, self._leg.zoom), rotation)
        return self._shown

    def _improve(self) -> None:
        leg, atlas, has_ended = self._leg, self._leg.atlas, len(self._legs) > 1
        if atlas.focal_sigma < min(USABLE_LENS, self._lens_sigma):
            lens, self._lens_sigma = self._hints.choose([atlas]), atlas.focal_sigma
            self._fov_x = lens.fov_x
            lens.tell(self._report)
        if self._levelling is None and (has_ended or len(atlas.stations) >= 1.5 * self._levelled_at):
            history = self._levelled_at > 1, self._is_first_leg
            self._levelling = self._helper.submit(_correction, atlas.snapshot(), self._world_from_leg, *history)
            self._levelled_at, self._wait = len(atlas.stations), _LEVELLING_FRAMES
        movement = deepcopy(self._movement)
        movement.count(leg)
        self._report.findings["motion"] = movement.finding(self._report)
        if has_ended:
            del self._legs[0]
            self._leg, self._movement = self._legs[0], movement
            self._world_from_leg = self._world_from_leg @ atlas.stations[-1].rotation
            self._levelled_at, self._is_first_leg = 1 if self._leg.follows_gap else 10, False


def _correction(atlas: Atlas, world_from_leg: Floats, is_known: bool, is_first: bool) -> tuple[Floats, Finding]:
    """The turn that levels the world. Once it is roughly known, weak evidence does not rock it.

    A first leg holds all that the present guess rested on, and more, so it may overturn it.
    """
    if is_first or not is_known:
        upright, finding = upright_of(atlas)
        if not is_known or upright.down @ world_from_leg[1] < math.cos(_WRONG):
            return levelling(world_from_leg @ upright.down), finding
    upright, finding = upright_of(atlas, carried=world_from_leg[1])
    return levelling(world_from_leg @ upright.down), finding


def _left(lag: float, ease: float) -> float:
    """The share of a lag that is left after one more frame."""
    return max(0.0, 1 - _EASE_SHARE - ease / lag) if lag else 0.0


def _zoomed(fov: float, zoom: float) -> float:
    return fov if zoom == 1 else fov_from_focal(focal_from_fov(fov, 1) * zoom, 1)
