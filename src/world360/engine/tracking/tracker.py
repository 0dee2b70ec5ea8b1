"""Tracking in two passes: take every frame, then solve for all their cameras."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from world360.engine.media.source import SourceFrame
from world360.engine.tracking.clues import working_size
from world360.engine.tracking.leg import Event, Leg
from world360.engine.tracking.lens import LensHints
from world360.engine.tracking.levelling import gravity_finding, upright_of
from world360.native.arrays import Floats, Size
from world360.native.camera import Camera, angles_from_rotation, focal_from_fov, rotation_from_angles
from world360.recon.gravity import levelling
from world360.recon.rotations import rotation_from_vector, vector_from_rotation
from world360.report import Finding, Report

_PIXELS = 480 * 270  # of the grey pictures that are tracked


class Tracker:
    """Finds the lens, gravity and every frame's rotation. Each shot has its own, and starts at yaw 0."""

    def __init__(self, size: Size, fov_x: float | None = None, exif_fov_x: float | None = None) -> None:
        self.hints = LensHints(size, fov_x, exif_fov_x)
        self.cuts: list[int] = []  # the first frame of every shot but the first, counting frames as they are added
        self.shots: list[list[Leg]] = []
        self._size = working_size(size, _PIXELS)
        self._count = 0

    def add(self, frame: SourceFrame) -> bool:
        """Track the next frame. Returns whether it is a keyframe: one that shows enough that is new to be kept."""
        self._count += 1
        if self.shots:
            leg = self.shots[-1][-1]
            event = leg.add(frame)
            if event is Event.CUT or leg.is_full:
                leg.end()
            if event is not Event.CUT:
                if leg.is_full:
                    self.shots[-1].append(Leg(frame, self._size, leg.focal, before=leg))
                return event is Event.KEYFRAME
            self.cuts.append(self._count - 1)
        self.shots.append([Leg(frame, self._size, focal_from_fov(self.hints.guess, self._size[0]))])
        return True

    def solve(self, report: Report) -> Sequence[Camera]:
        """A camera for each frame added. The report's findings are those of the longest shot."""
        if not self.shots:
            return []
        self.shots[-1][-1].measure()
        solved = [self._solve_shot(legs, report) for legs in self.shots]
        report.findings.update(max(solved, key=lambda shot: len(shot[0]))[2])
        if self.cuts:
            listed = ", ".join(map(str, self.cuts[:8])) + (", …" if len(self.cuts) > 8 else "")
            report.note(f"The video cuts to another shot at frame {listed}; each shot is tracked and levelled alone.")
        fovs = np.concatenate([np.full(len(rotations), fov_x) for rotations, fov_x, _ in solved])
        return _Cameras(self.hints.size, fovs, np.concatenate([rotations for rotations, _, _ in solved]))

    def _solve_shot(self, legs: list[Leg], report: Report) -> tuple[Floats, float, dict[str, Finding]]:
        lens = self.hints.choose(legs, report)
        pieces, uprights, joint = [], [], None  # `joint` is world_from_leg, according to the leg before
        for leg in legs:
            leg.set_focal(focal_from_fov(lens.fov_x, self._size[0]))
            carried = None if joint is None or leg.follows_gap else joint[1]
            uprights.append(upright_of(leg, carried=carried))
            joint = np.eye(3) if joint is None else joint
            correction = levelling(joint @ uprights[-1].down)
            rotations = joint @ leg.frame_rotations()
            if carried is None:
                pieces.append(correction @ rotations)
            elif len(leg):  # ease the correction in
                shares = np.arange(1, len(leg) + 1)[:, None] / len(leg) * vector_from_rotation(correction)
                pieces.append(np.array([rotation_from_vector(share) for share in shares]) @ rotations)
            joint = correction @ joint @ leg.stations[-1].rotation
        rotations = np.concatenate(pieces)
        motion = motion_finding(sum((leg.motions for leg in legs), Counter()), report)
        if motion.source == "fixed":
            rotations[:] = rotations[0]
        rotations = rotation_from_angles(yaw=-angles_from_rotation(rotations[0])[0]) @ rotations
        gravity = gravity_finding(sorted(uprights, key=lambda upright: upright.sigma)[len(uprights) // 2])
        return rotations, lens.fov_x, {"lens": lens.finding, "gravity": gravity, "motion": motion}


def motion_finding(frames: Counter, report: Report) -> Finding:
    """What a camera did, from how many of its frames were of each kind."""
    tracked = frames.total() - frames[None]
    if frames[None] > 0.05 * tracked:
        report.note("Some frames show too little to track; their direction is carried on from the frames before.")
    if frames["travelling"] > 0.4 * (tracked - frames["fixed"]) and frames["travelling"] > 0.1 * tracked:
        report.note("The camera travels. Its turns are measured but its path is not, so near things will not line up.")
        return Finding("travelling", True, "the camera travels; only its rotation is measured")
    if frames["fixed"] < tracked or (tracked and frames[None] > 0.05 * tracked):
        return Finding("rotating", frames[None] < tracked, "the camera turns on the spot")
    return Finding("fixed", tracked > 0, "the camera does not move" if tracked else "no movement can be seen")


@dataclass(frozen=True)
class _Cameras(Sequence[Camera]):
    """Cameras that are made when asked for, as hours of them would be large."""

    size: Size
    fovs: Floats  # [N]
    rotations: Floats  # [N, 3, 3]

    def __len__(self) -> int:
        return len(self.fovs)

    @overload
    def __getitem__(self, index: int) -> Camera: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Camera]: ...
    def __getitem__(self, index: int | slice) -> Camera | Sequence[Camera]:
        if isinstance(index, slice):
            return _Cameras(self.size, self.fovs[index], self.rotations[index])
        return Camera(*self.size, float(self.fovs[index]), self.rotations[index])
