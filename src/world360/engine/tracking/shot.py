"""The frames between two cuts: legs are tracked in turn, then joined, levelled and scaled a few at a time."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from world360.engine.media.source import SourceFrame
from world360.engine.tracking.clues import TRACKED_PIXELS, working_size
from world360.engine.tracking.leg import Event, Leg
from world360.engine.tracking.lens import Lens, LensHints
from world360.engine.tracking.levelling import upright_of
from world360.engine.tracking.scale import USUAL_DISTANCE, depth_ratio, height_over_ground, scale_finding
from world360.engine.tracking.sighting import Motion
from world360.native.arrays import Floats
from world360.native.camera import focal_from_fov
from world360.recon.gravity import levelling
from world360.recon.rotations import facing_front, rotation_from_vector, vector_from_rotation
from world360.report import Finding, Report

_GUESSED_LENSES = ("default", "vanishing_points")
_BATCH = 128  # stations that wait to be solved together, before the memory they hold is given back


@dataclass
class Movement:
    """What a camera was seen to do."""

    frames: Counter[Motion | None] = field(default_factory=Counter)
    travelled: int = 0  # frames, in legs that travel
    placed: int = 0  # of those, the frames whose position is measured

    def count(self, leg: Leg) -> None:
        self.frames += leg.motions
        self.travelled += len(leg) * leg.atlas.travels
        self.placed += len(leg) * (leg.atlas.odometry is not None)

    @property
    def has_path(self) -> bool:
        return self.placed > 0.6 * self.travelled

    def finding(self, report: Report) -> Finding:
        lost, tracked = self.frames[None], self.frames.total() - self.frames[None]
        if lost > 0.05 * tracked:
            report.note("Some frames show too little to track; their direction is carried on from the frames before.")
        if self.has_path:
            if self.placed < self.travelled:
                report.note("Part of the camera's path could not be measured; it is taken to stand still there.")
            return Finding("travelling", True, "the camera travels")
        if self.travelled:
            report.note("The camera travels, but its path is not measured, so near things will not line up.")
            return Finding("travelling", False, "the camera travels; only its rotation is measured")
        if self.frames["fixed"] < tracked:
            return Finding("rotating", lost < tracked, "the camera turns on the spot")
        return Finding("fixed", lost < tracked, "the camera does not move" if tracked else "no movement can be seen")


class Shot:
    """Lengths are in camera heights."""

    def __init__(self, frame: SourceFrame, hints: LensHints, *, path: bool) -> None:
        size = working_size(hints.size, TRACKED_PIXELS)
        self.legs = [Leg(frame, size, focal_from_fov(hints.guess, size[0]))]  # those not yet solved
        self.landmarks: dict[int, Floats] = {}  # by frame
        self._hints, self._finds_path = hints, path
        self._pieces: list[tuple[Floats, Floats, Floats]] = []  # rotations, positions and focal lengths of frames
        self._count = 0  # frames solved
        self._lens: Lens | None = None
        self._gravity: Counter[Finding] = Counter()  # in frames
        self._movement = Movement()
        self._rotation: Floats | None = None  # of the last frame solved
        self._position = np.zeros(3)
        self._cloud = np.empty((0, 3))  # the points that frame saw, in its own axes
        self._has_ground = False

    def add(self, frame: SourceFrame) -> Event:
        leg = self.legs[-1]
        event = leg.add(frame)
        if event is Event.KEYFRAME and leg.is_full:
            leg.measure(path=self._finds_path)
            following = Leg(frame, leg.atlas.size, leg.atlas.focal, before=leg)
            if sum(len(waiting.atlas.stations) for waiting in self.legs) >= _BATCH and len(self.legs) > 1:
                self._solve_legs()
                self.legs.clear()
            self.legs.append(following)
        return event

    def solve(self, report: Report) -> tuple[Floats, Floats, Floats]:
        """Each frame's rotation, position and horizontal field of view. Call it only once."""
        self.legs[-1].measure(path=self._finds_path)
        self._solve_legs()
        rotations, positions, focals = (np.concatenate(part) for part in zip(*self._pieces, strict=True))
        assert self._lens is not None
        self._lens.tell(report)
        report.findings["gravity"] = self._gravity.most_common(1)[0][0]
        report.findings["motion"] = self._movement.finding(report)
        if report.findings["motion"].source == "fixed":
            rotations[:] = rotations[0]
            if self._lens.finding.source in _GUESSED_LENSES:  # one view's pitch is no surer than its lens
                report.findings["gravity"] = replace(report.findings["gravity"], measured=False)
        if not self._movement.has_path:
            positions[:], self.landmarks = 0, {}
        else:
            report.findings["scale"] = scale_finding(self._has_ground)
        fovs = np.degrees(2 * np.arctan(self.legs[-1].atlas.size[0] / 2 / focals))
        return rotations, positions, np.where(focals == focals[0], self._lens.fov_x, fovs)

    def _solve_legs(self) -> None:
        atlases = [leg.atlas for leg in self.legs]
        if self._lens is None or self._lens.finding.source in _GUESSED_LENSES:
            self._lens = self._hints.choose(atlases, self._lens)
        downs: list[Floats] = []
        carried = None if self._rotation is None else self._rotation[1]
        for leg, atlas in zip(self.legs, atlases, strict=True):
            atlas.set_focal(focal_from_fov(self._lens.fov_x, atlas.size[0]))
            upright, finding = upright_of(atlas, carried=None if leg.follows_gap else carried)
            self._gravity[finding] += len(leg)
            downs.append(upright.down)
            carried = downs[-1] @ atlas.stations[-1].rotation
            self._movement.count(leg)
        for leg, down, scale in zip(self.legs, downs, self._scales(downs), strict=True):
            self._join(leg, down, scale)

    def _scales(self, downs: list[Floats]) -> Floats:
        """Camera heights to a unit of each leg. Legs agree where they meet, and on the whole with the ground."""
        chain, grounds, distances = [], [], []  # the last two are what each leg would multiply the chain by
        earlier = [1.0] * 3 * (len(self._cloud) > 0)
        for leg, down in zip(self.legs, downs, strict=True):
            odometry = leg.atlas.odometry
            if odometry is None:
                chain.append(0.0)
                continue
            chain.append(depth_ratio(self._cloud, odometry.points_seen(0)))
            scene = odometry.scene
            self._cloud = (odometry.points_seen(len(scene.positions) - 1) - scene.positions[-1]) @ scene.rotations[-1]
            self._cloud *= chain[-1]
            distances.append(USUAL_DISTANCE * max(float(np.median(scene.nearness[scene.points])), 0.01) / chain[-1])
            clouds = [odometry.points_seen(view) - position for view, position in enumerate(scene.positions)]
            if height := height_over_ground(clouds, down):
                grounds.append(1 / height / chain[-1])
        self._has_ground |= bool(grounds)
        factor = float(np.median(earlier + grounds or distances or [1.0]))
        self._cloud = self._cloud * factor
        return np.array(chain) * factor

    def _join(self, leg: Leg, down: Floats, scale: float) -> None:
        rotations, positions, zooms = leg.poses()
        if self._rotation is None:
            world_from_leg = np.tile(facing_front(levelling(down), np.eye(3)), (len(leg), 1, 1))
        else:  # a correction of gravity is eased in over the leg
            shares = np.ones(len(leg)) if leg.follows_gap else np.linspace(0, 1, len(leg))
            corrections = shares[:, None] * vector_from_rotation(levelling(self._rotation @ down))
            world_from_leg = np.array([rotation_from_vector(turn) for turn in corrections]) @ self._rotation
        steps = world_from_leg @ np.diff(positions, axis=0, prepend=positions[:1])[..., None]
        placed = self._position + scale * np.cumsum(steps[..., 0], axis=0)
        skipped = int(self._rotation is not None)  # the leg before gave its first frame
        if leg.atlas.odometry is not None:
            for index, station in enumerate(leg.atlas.stations):
                offsets = leg.atlas.odometry.points_seen(index) - positions[station.frame]
                cloud = placed[station.frame] + scale * (offsets @ world_from_leg[station.frame].T)
                self.landmarks[self._count - skipped + station.frame] = cloud.astype(np.float32)
        rotations = world_from_leg @ rotations
        self._pieces.append((rotations[skipped:], placed[skipped:], leg.atlas.focal * zooms[skipped:]))
        self._rotation, self._position, self._count = rotations[-1], placed[-1], self._count + len(leg) - skipped
