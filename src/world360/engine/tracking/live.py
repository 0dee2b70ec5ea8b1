"""Tracking in one pass, for streams: each frame's camera comes from that frame and those before it."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from world360.engine.media.source import SourceFrame
from world360.engine.tracking.leg import USABLE_LENS, Leg
from world360.engine.tracking.levelling import gravity_finding, upright_of
from world360.engine.tracking.tracker import Tracker, motion_finding
from world360.native.arrays import Floats, Size
from world360.native.camera import Camera, angles_from_rotation, focal_from_fov, rotation_from_angles
from world360.recon.gravity import levelling
from world360.recon.rotations import rotation_from_vector, vector_from_rotation
from world360.report import Report

_HELD_BACK = 16  # frames that settle the lens and gravity before the first is given out
_EASE_TURN = math.radians(0.04)  # the most that a better estimate may move the picture by, each frame
_EASE_FOV = 0.08  # degrees a frame

Tracked = tuple[SourceFrame, Camera, bool, bool]


def track_live(
    frames: Iterable[SourceFrame],
    size: Size,
    report: Report,
    fov_x: float | None = None,
    exif_fov_x: float | None = None,
) -> Iterator[Tracked]:
    """Each frame, its camera, whether it is a keyframe, and whether it starts a new shot. Memory is bounded."""
    tracker = Tracker(size, fov_x, exif_fov_x)
    frames = iter(frames)
    held = [(frame, tracker.add(frame)) for _, frame in zip(range(_HELD_BACK), frames, strict=False)]
    cameras = tracker.solve(report)
    for index, (frame, is_key) in enumerate(held):
        yield frame, cameras[index], is_key, index in tracker.cuts
    if len(held) < _HELD_BACK:
        return
    held.clear()
    shot = _LiveShot(tracker, report, cameras[-1])
    for frame in frames:
        is_key = tracker.add(frame)
        is_cut = len(tracker.shots) > 1
        if is_cut:
            report.note("The video cuts to other shots; each is tracked and levelled alone.")
            tracker.cuts.clear()
            shot = _LiveShot(tracker, report)
        yield frame, shot.camera(is_key), is_key, is_cut


class _LiveShot:
    """Follows the tracker's best estimate of its newest shot, easing towards it whenever it changes."""

    def __init__(self, tracker: Tracker, report: Report, shown: Camera | None = None) -> None:
        del tracker.shots[:-1], tracker.shots[0][:-1]
        self._hints, self._legs, self._report = tracker.hints, tracker.shots[0], report
        self._leg: Leg = self._legs[0]
        self._motions: Counter = Counter()
        self._lens, self._lens_sigma = self._hints.choose([self._leg], report), self._leg.focal_sigma
        self._carried: Floats | None = None
        self._world_from_leg = np.eye(3) if shown is None else shown.rotation @ self._leg.rotation.T
        self._leg.set_focal(focal_from_fov(self._lens.fov_x, self._leg.size[0]))
        self._level()
        if shown is None:
            first = self._world_from_leg
            self._world_from_leg = rotation_from_angles(yaw=-angles_from_rotation(first)[0]) @ first
        self._shown = shown or Camera(*self._hints.size, self._lens.fov_x, self._world_from_leg)

    def camera(self, is_key: bool) -> Camera:
        """The camera of the frame that the tracker has just taken."""
        leg = self._leg
        rotation = self._shown.rotation @ rotation_from_vector(leg.step)
        if is_key or len(self._legs) > 1:
            self._improve()
        target = self._world_from_leg @ self._leg.rotation
        lag = vector_from_rotation(rotation @ target.T)
        distance = float(np.linalg.norm(lag))
        ease = _EASE_TURN + 0.02 * distance
        rotation = rotation_from_vector(lag * (1 - ease / distance)) @ target if distance > ease else target
        gap = self._lens.fov_x - self._shown.fov_x
        ease = _EASE_FOV + 0.02 * abs(gap)
        fov_x = self._shown.fov_x + math.copysign(ease, gap) if abs(gap) > ease else self._lens.fov_x
        self._shown = Camera(*self._hints.size, fov_x, rotation)
        self._report.findings["motion"] = motion_finding(self._motions + self._leg.motions, self._report)
        return self._shown

    def _improve(self) -> None:
        leg, ended = self._leg, len(self._legs) > 1
        if leg.focal_sigma < min(USABLE_LENS, self._lens_sigma):
            self._lens, self._lens_sigma = self._hints.choose([leg], self._report), leg.focal_sigma
        if ended or len(leg.stations) >= 1.5 * self._levelled_at:
            self._level()
        if ended:
            self._world_from_leg = self._world_from_leg @ leg.stations[-1].rotation
            self._motions += leg.motions
            del self._legs[0]
            self._leg, self._levelled_at = self._legs[0], 1 if self._legs[0].follows_gap else 12
            self._carried = None if self._leg.follows_gap else self._world_from_leg[1]

    def _level(self) -> None:
        upright = upright_of(self._leg, carried=self._carried)
        self._world_from_leg = levelling(self._world_from_leg @ upright.down) @ self._world_from_leg
        self._levelled_at = len(self._leg.stations)
        self._report.findings.update(lens=self._lens.finding, gravity=gravity_finding(upright))
