"""Tracking in two passes: take every frame, then solve for all their cameras."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from world360.engine.media.source import SourceFrame
from world360.engine.tracking.leg import Event
from world360.engine.tracking.lens import LensHints
from world360.engine.tracking.shot import Shot
from world360.native.arrays import Floats, Size
from world360.native.camera import Camera
from world360.recon.viewpoint import CAMERA_HEIGHT
from world360.report import Report


@dataclass(frozen=True)
class Cameras(Sequence[Camera]):
    """Cameras that are made when asked for, as hours of them would be large."""

    size: Size
    rotations: Floats  # [N, 3, 3]
    positions: Floats  # [N, 3]
    fovs: Floats  # [N]

    def __len__(self) -> int:
        return len(self.fovs)

    @overload
    def __getitem__(self, index: int) -> Camera: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Camera]: ...
    def __getitem__(self, index: int | slice) -> Camera | Sequence[Camera]:
        if isinstance(index, slice):
            return Cameras(self.size, self.rotations[index], self.positions[index], self.fovs[index])
        return Camera(*self.size, float(self.fovs[index]), self.rotations[index], self.positions[index])


class Tracker:
    """Finds the lens, gravity and every frame's pose. Each shot has its own, and starts at the origin and yaw 0.

    Frames are numbered from 0, as they are added.
    """

    def __init__(
        self,
        size: Size,
        fov_x: float | None = None,
        exif_fov_x: float | None = None,
        camera_height: float | None = None,
    ) -> None:
        self.cuts: list[int] = []  # the first frame of every shot but the first
        self._hints = LensHints(size, fov_x, exif_fov_x)
        self._height = camera_height or CAMERA_HEIGHT
        self._shot: Shot | None = None
        self._count = 0
        self._solved: list[tuple[tuple[Floats, Floats, Floats], Report, dict[int, Floats]]] = []

    def add(self, frame: SourceFrame) -> bool:
        """Track the next frame. Returns whether it is a keyframe: one that shows enough that is new to be kept."""
        event = self._shot.add(frame) if self._shot else Event.CUT
        if event is Event.CUT:
            self._end_shot()
            self.cuts += [self._count] if self._count else []
            self._shot = Shot(frame, self._hints, path=True)
        self._count += 1
        return event is not Event.FRAME

    def solve(self, report: Report) -> Sequence[Camera]:
        """A camera for each frame added. The report's findings are those of the longest shot."""
        self._end_shot()
        if not self._solved:
            return []
        for _, shot_report, _ in self._solved:
            for note in shot_report.notes:
                report.note(note)
        report.findings.update(max(self._solved, key=lambda shot: len(shot[0][0]))[1].findings)
        if self.cuts:
            listed = ", ".join(map(str, self.cuts[:8])) + (", …" if len(self.cuts) > 8 else "")
            report.note(f"The video cuts to another shot at frame {listed}; each shot is tracked and levelled alone.")
        parts = zip(*(poses for poses, _, _ in self._solved), strict=True)
        rotations, positions, fovs = (np.concatenate(part) for part in parts)
        return Cameras(self._hints.size, rotations, positions * self._height, fovs)

    def landmarks(self, frame: int) -> Floats:  # [N, 3]
        """After `solve`, the world points that a keyframe of a travelling shot sees; none for other frames."""
        shot = bisect_right(self.cuts, frame)
        start = self.cuts[shot - 1] if shot else 0
        return self._solved[shot][2].get(frame - start, np.empty((0, 3))) * self._height

    def _end_shot(self) -> None:
        if self._shot is not None:
            report = Report()
            self._solved.append((self._shot.solve(report), report, self._shot.landmarks))
        self._shot = None
