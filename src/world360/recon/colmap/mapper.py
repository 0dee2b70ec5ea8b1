"""Poses from tracks: registration in order, then bundle adjustment of the rig. Import this only in the worker."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np  # before pycolmap, whose zlib would otherwise replace Python's
import pycolmap

from world360.native.arrays import Floats, Mask
from world360.native.camera import Camera
from world360.recon.colmap.model import Rig, build_model, with_pose
from world360.recon.rig.structure import Observations, Piece, Sighting, Structure, triangulate

_LEAST_ANGLE = math.radians(1.0)  # between the rays of a point; this also leaves out whatever rides with the camera
_FEWEST_POINTS, _POINTS_TO_LOCATE = 15, 400
_FIRST_TOLERANCE = 3.0  # pixels


def register(sightings: Sequence[Sighting], known: Sequence[Camera] | None = None) -> list[Piece]:
    """Every run of the frames that can be registered, each in axes of its own. `known` are poses to start from."""
    pycolmap.logging.minloglevel = 2
    keys, pieces = [index for index, sighting in enumerate(sightings) if sighting.is_key], []
    mapper, earliest = _Mapper([sightings[index] for index in keys]), 0
    for second in range(1, len(keys)):
        if second <= earliest or not sightings[keys[second]].has_moved:
            continue
        if known is not None:
            posed = mapper.start_from([known[index] for index in keys])
        elif not (posed := mapper.grow(second, earliest)):
            continue
        structure, keyframes = _well_held(mapper.adjusted(posed), [keys[key] for key in posed])
        earliest = posed[-1]
        if not keyframes:
            continue
        cameras: dict[int, Camera | None] = dict(zip(keyframes, structure.cameras, strict=True))
        for index in range(keyframes[0], keys[earliest + 1] if earliest + 1 < len(keys) else len(sightings)):
            cameras[index] = cameras.get(index) or mapper.locate(sightings[index])
        found = {index: camera for index, camera in sorted(cameras.items()) if camera}
        pieces.append(Piece(list(found), list(found.values()), keyframes, structure))
    return pieces


def _well_held(structure: Structure, keyframes: list[int]) -> tuple[Structure, list[int]]:
    """Without the keyframes that see too few points."""
    held = np.flatnonzero(np.bincount(structure.observations.cameras) >= _FEWEST_POINTS).tolist()
    if len(held) == len(keyframes):
        return structure, keyframes
    return _well_held(structure.seen_by(held), [keyframes[index] for index in held])


class _Mapper:
    def __init__(self, keyframes: Sequence[Sighting]) -> None:
        self._keyframes = keyframes
        self._cameras = [keyframe.camera for keyframe in keyframes]
        self._rig, self._pixel = Rig(self._cameras[0]), 1 / self._cameras[0].focal  # radians
        self._tracks, points = np.unique(np.concatenate([key.tracks for key in keyframes]), return_inverse=True)
        owners = np.repeat(range(len(keyframes)), [len(key.tracks) for key in keyframes])
        self._all = Observations(owners, points, np.concatenate([key.rays for key in keyframes], dtype=float))
        self._points = np.full((len(self._tracks), 3), np.nan)

    def start_from(self, cameras: Sequence[Camera]) -> range:
        self._cameras = [
            Camera(*self._cameras[0].size, self._cameras[0].fov_x, c.rotation, c.position) for c in cameras
        ]
        return range(len(cameras))

    def grow(self, second: int, earliest: int) -> range:
        """Start from keyframe `second` and the one before, and register their neighbours for as long as that works."""
        self._points[:] = np.nan
        if not self._start_pair(second):
            return range(0)
        first, last = second - 1, second
        while last + 1 < len(self._cameras) and self._add(last + 1, range(first, last + 2)):
            last += 1
        while first > earliest and self._add(first - 1, range(first - 1, last + 1)):
            first -= 1
        return range(first, last + 1)

    def _start_pair(self, second: int) -> bool:
        a, b = self._keyframes[second - 1 : second + 1]
        _, in_a, in_b = np.intersect1d(a.tracks, b.tracks, return_indices=True)
        found = pycolmap.estimate_relative_pose(a.rays[in_a], b.rays[in_b], _ransac(self._pixel))
        if not found or found["num_inliers"] < max(_FEWEST_POINTS, len(in_a) / 2):
            return False
        self._cameras[second - 1] = replace(a.camera, rotation=np.eye(3))
        self._cameras[second] = with_pose(b.camera, found["cam2_from_cam1"])
        self._place(self._within(range(second - 1, second + 1)), _FIRST_TOLERANCE)
        return np.isfinite(self._points[:, 0]).sum() > max(_FEWEST_POINTS, len(in_a) / 5)

    def _add(self, key: int, posed: range) -> bool:
        if camera := self.locate(self._keyframes[key]):
            self._cameras[key] = camera
            in_view = np.zeros(len(self._points), bool)
            in_view[self._all.points[self._all.cameras == key]] = True
            self._place(self._within(posed) & in_view[self._all.points], _FIRST_TOLERANCE)
        return camera is not None

    def locate(self, sighting: Sighting) -> Camera | None:
        """The pose of a frame among the points placed so far."""
        points = self._points[np.searchsorted(self._tracks, sighting.tracks)]
        placed = np.flatnonzero(np.isfinite(points[:, 0]))
        if len(placed) < _FEWEST_POINTS:
            return None
        placed = placed[:: 1 + len(placed) // _POINTS_TO_LOCATE]
        faces, pixels = self._rig.project(sighting.rays[placed])
        found = pycolmap.estimate_and_refine_generalized_absolute_pose(
            pixels, points[placed], faces, self._rig.faces_from_rig, self._rig.lenses, _ransac(_FIRST_TOLERANCE)
        )
        if not found or found["num_inliers"] < max(_FEWEST_POINTS, len(placed) / 4):
            return None
        return with_pose(sighting.camera, found["rig_from_world"])

    def _within(self, posed: range) -> Mask:
        return (self._all.cameras >= posed.start) & (self._all.cameras < posed.stop)

    def _place(self, chosen: Mask, tolerance: float) -> Observations:
        """Triangulate these observations, and return those that fit within `tolerance` pixels."""
        fitting = self._all[chosen]
        self._points[fitting.points] = np.nan
        for slack in (3, 1, 1):
            if len(fitting):
                indices, points = triangulate(self._cameras, fitting, _LEAST_ANGLE)
                self._points[indices] = points
                misses = Structure(self._cameras, self._points, fitting).errors
                fitting = fitting[misses < slack * tolerance * self._pixel]
        counts = np.bincount(fitting.points, minlength=len(self._points))
        self._points[self._all.points[chosen & (counts[self._all.points] < 2)]] = np.nan
        return fitting[counts[fitting.points] > 1]

    def adjusted(self, posed: range) -> Structure:
        """Bundle-adjust these keyframes twice: loosely, then without the tracks that slipped."""
        tolerance = 2 * _FIRST_TOLERANCE
        for rounds in (6, 10):
            observations = self._place(self._within(posed), tolerance)
            structure = Structure(self._cameras, self._points, observations).seen_by(posed)
            if not len(observations):
                return structure
            noise = float(np.median(structure.errors)) / self._pixel
            structure = _bundle_adjusted(structure, noise, rounds)
            self._cameras[posed.start : posed.stop], self._points = structure.cameras, structure.points.copy()
            tolerance = 4 * float(np.median(structure.errors)) / self._pixel
        return structure


def _ransac(max_error: float) -> pycolmap.RANSACOptions:
    return pycolmap.RANSACOptions(max_error=max_error, min_num_trials=30, max_num_trials=2000, random_seed=0)


def _bundle_adjusted(structure: Structure, noise: float, rounds: int) -> Structure:
    """`noise` is the typical miss in pixels, beyond which an observation counts for less and less."""
    model, config = build_model(structure), pycolmap.BundleAdjustmentConfig()
    for image in model.images:
        config.add_image(image)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    options = pycolmap.BundleAdjustmentOptions(
        refine_focal_length=False, refine_extra_params=False, refine_sensor_from_rig=False, print_summary=False
    )
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = 2 * noise
    options.ceres.solver_options.max_num_iterations = rounds
    options.ceres.solver_options.function_tolerance = 1e-4
    options.ceres.solver_options.num_threads = 1  # more would add up in an order that differs from run to run
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()

    points: Floats = np.full_like(structure.points, np.nan)
    for point_id, point in model.points3D.items():
        points[point_id - 1] = point.xyz
    cameras = [with_pose(camera, model.frame(k + 1).rig_from_world) for k, camera in enumerate(structure.cameras)]
    return Structure(cameras, points, structure.observations)
