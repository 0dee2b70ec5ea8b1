"""How the input's camera turns during a clip: simulated, or as tracked in real videos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from world360.engine.media import open_source
from world360.engine.training.recipe import Cameras
from world360.errors import InputError
from world360.native.arrays import Floats
from world360.native.camera import angles_from_rotation, rotation_from_angles
from world360.report import Report

_SHAKE = 0.3  # degrees a frame, at the most, of a simulated hand
_DRIFT = np.array([1, 0.25, 0.05])  # yaw, pitch and roll, as shares of the sweep


def draw_trajectory(options: Cameras, tracked: Sequence[Floats], count: int, random: np.random.Generator) -> Floats:
    """`world_from_camera` for each of `count` frames, `[count, 3, 3]`. The first looks at yaw 0."""
    if tracked and count > 1 and random.random() < options.tracked:
        path = tracked[int(random.integers(len(tracked)))]
        frames = random.integers(max(len(path) - count, 0) + 1) + np.arange(count)
        last = len(path) - 1
        rotations = path[last - np.abs(frames % (2 * last) - last)]  # a short shot plays forwards and back
        return rotation_from_angles(-angles_from_rotation(rotations[0])[0]) @ rotations
    return _simulated(options, count, random)


def _simulated(options: Cameras, count: int, random: np.random.Generator) -> Floats:  # [count, 3, 3]
    """Linear motion plus noise, from a pitch and roll drawn evenly."""
    limits = np.array([np.inf, options.pitch, options.roll])
    start = np.array([0, options.pitch, options.roll]) * random.uniform(-1, 1, 3)
    end = np.clip(start + options.sweep * _DRIFT * random.uniform(-1, 1, 3), -limits, limits)
    shake = random.normal(0, random.uniform(0, _SHAKE), (count, 3)).cumsum(axis=0)
    angles = np.linspace(start, end, count) + shake - shake[0]
    return np.array([rotation_from_angles(*frame) for frame in angles])


def track(file: Path, fps: float) -> list[Floats]:
    """The rotations of each shot of an ordinary video, at `fps`."""
    from world360.engine.tracking import Tracker

    source = open_source(file)
    if source.is_photo or source.is_panorama:
        raise InputError(f"{file}: trajectories come from ordinary videos, not photos or panoramas")
    tracker, times = Tracker(source.size, None, source.exif_fov_x), []
    for frame in source.frames():
        tracker.add(frame)
        times.append(frame.time)
    rotations = np.array([camera.rotation for camera in tracker.solve(Report())])
    shots = zip(np.split(rotations, tracker.cuts), np.split(np.array(times), tracker.cuts), strict=True)
    paths = [shot[np.searchsorted(at, np.arange(at[0], at[-1] - 1e-6, 1 / fps) - 1e-6)] for shot, at in shots]
    return [path for path in paths if len(path) > 1]
