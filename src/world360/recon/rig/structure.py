"""Cameras, points and the rays that tie them together, as plain arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from world360.native.arrays import Floats, Image, Ints, Mask, Size
from world360.native.camera import CUBE_ROTATIONS, Camera


@dataclass(frozen=True, eq=False)
class Sighting:
    """The tracks that one frame sees."""

    tracks: Ints  # [N] ids
    rays: Floats  # [N, 3] unit directions, in the camera's axes
    camera: Camera  # at the origin, with a rough rotation since the last cut
    has_moved: bool = False  # far enough from the last keyframe to triangulate
    is_key: bool = False
    is_cut: bool = False  # no track leads here from an earlier frame
    grey: Image | None = None  # a small copy of a keyframe


@dataclass(frozen=True, eq=False)
class Observations:
    """M rays, each from one camera to one point."""

    cameras: Ints  # [M]
    points: Ints  # [M]
    rays: Floats  # [M, 3] in the camera's axes

    def __len__(self) -> int:
        return len(self.rays)

    def __getitem__(self, chosen: Mask | Ints) -> "Observations":
        return Observations(self.cameras[chosen], self.points[chosen], self.rays[chosen])

    def in_world(self, cameras: Sequence[Camera]) -> tuple[Floats, Floats]:
        """The origin and direction of each ray, both [M, 3]."""
        rotations, positions = np.array([c.rotation for c in cameras]), np.array([c.position for c in cameras])
        return positions[self.cameras], np.einsum("mij,mj->mi", rotations[self.cameras], self.rays)


@dataclass(frozen=True, eq=False)
class Structure:
    cameras: list[Camera]
    points: Floats  # [P, 3]; NaN where a track could not be placed
    observations: Observations

    @property
    def errors(self) -> Floats:  # [M]
        """About the angle, in radians, by which each ray misses its point."""
        origins, directions = self.observations.in_world(self.cameras)
        offsets = self.points[self.observations.points] - origins
        return np.linalg.norm(offsets / np.linalg.norm(offsets, axis=1, keepdims=True) - directions, axis=1)

    def distances_from(self, camera: int) -> Floats:
        """Of the points that one camera sees."""
        seen = self.observations.points[self.observations.cameras == camera]
        return np.linalg.norm(self.points[seen] - self.cameras[camera].position, axis=1)

    def transformed(self, rotation: Floats, shift: Floats | float = 0.0, scale: float = 1.0) -> "Structure":
        """With every position moved to `scale · rotation @ position + shift`."""
        cameras = [moved(camera, rotation, shift, scale) for camera in self.cameras]
        return Structure(cameras, scale * self.points @ rotation.T + shift, self.observations)

    def in_world_axes(self, size: Size) -> "Structure":
        """For the same panoramas, at `size`, once each has been turned to the world's axes."""
        cameras = [Camera(*size, position=camera.position) for camera in self.cameras]
        rays = self.observations.in_world(self.cameras)[1]
        return Structure(cameras, self.points, replace(self.observations, rays=rays))

    def seen_by(self, chosen: Sequence[int]) -> "Structure":
        """With only these cameras, and the points that two of them see."""
        index = np.full(len(self.cameras), -1)
        index[np.array(chosen, int)] = np.arange(len(chosen))
        kept = replace(self.observations, cameras=index[self.observations.cameras])
        kept = kept[kept.cameras >= 0]
        kept = kept[np.bincount(kept.points)[kept.points] > 1]
        return Structure([self.cameras[i] for i in chosen], self.points, kept)


@dataclass(frozen=True, eq=False)
class Piece:
    """A run of frames that were registered together."""

    frames: list[int]  # those that registered, ascending
    cameras: list[Camera]  # of these frames
    keyframes: list[int]
    structure: Structure  # of the keyframes

    def transformed(self, rotation: Floats, shift: Floats | float = 0.0, scale: float = 1.0) -> "Piece":
        cameras = [moved(camera, rotation, shift, scale) for camera in self.cameras]
        return replace(self, cameras=cameras, structure=self.structure.transformed(rotation, shift, scale))


def faces_of(camera: Camera) -> dict[str, Camera]:
    """The pinholes that stand for a camera, by name. The first has the camera's own axes."""
    if not camera.is_panoramic:
        return {"view": camera}
    side = math.ceil(camera.width / 4)
    return {
        name: Camera(side, side, 90, camera.rotation @ rotation, camera.position)
        for name, rotation in CUBE_ROTATIONS.items()
    }


def moved(camera: Camera, rotation: Floats, shift: Floats | float = 0.0, scale: float = 1.0) -> Camera:
    return replace(camera, rotation=rotation @ camera.rotation, position=scale * rotation @ camera.position + shift)


def triangulate(cameras: Sequence[Camera], observations: Observations, least_angle: float) -> tuple[Ints, Floats]:
    """The observed points' indices, and where their rays meet: NaN if they differ by under `least_angle` radians."""
    indices, point = np.unique(observations.points, return_inverse=True)
    origins, directions = observations.in_world(cameras)
    across = np.eye(3) - directions[:, :, None] * directions[:, None]  # [M, 3, 3] drops the part along the ray
    terms = np.concatenate([across, across @ origins[..., None]], axis=2).reshape(-1, 12)

    def summed(weights: Floats) -> np.ndarray:  # [P, 3, 4]
        return np.stack([np.bincount(point, column * weights) for column in terms.T], axis=1).reshape(-1, 3, 4)

    def meeting(sums: Floats) -> Floats:
        return np.linalg.solve(sums[..., :3] + 1e-12 * np.eye(3), sums[..., 3:])[..., 0]

    means = summed(1 / np.bincount(point)[point])
    spread = np.linalg.eigvalsh(means[..., :3])[:, 0]  # the variance of the rays' directions
    distances = np.linalg.norm(meeting(means)[point] - origins, axis=1) + 1e-9
    points = meeting(summed((np.bincount(point, distances)[point] / distances) ** 2))  # by angle, not by distance
    points[spread < (least_angle / 2) ** 2] = np.nan
    return indices, points
