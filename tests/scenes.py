"""Scenes with a known truth, for tests and benchmarks."""

import math
from functools import cache
from itertools import chain

import numpy as np

from world360 import native
from world360.engine import media
from world360.engine.demo import demo_panorama


@cache
def panorama(width=1024, seed=0):
    """The demo scene, which is level. It is shared between tests, so it is read-only."""
    image = demo_panorama(width, seed)
    image.flags.writeable = False
    return image


def pan(panorama, count, size, fov_x, sweep=60.0, pitch=0.0, shake=0.0, seed=0, roll=0.0):
    """Frames of an even pan from yaw 0 to `sweep`, and their true cameras. `shake` is a hand's tremor, in degrees."""
    random = np.random.default_rng(seed)
    rates, phases = random.uniform(0.05, 0.5, (4, 3)), random.uniform(0, math.tau, (4, 3))
    tremor = np.sin(np.arange(count)[:, None, None] * rates + phases).sum(axis=1) * shake / math.sqrt(2)  # [count, 3]
    tremor[:, 0] -= tremor[0, 0]
    angles = tremor + np.linspace((0, pitch, roll), (sweep, pitch, roll), count)
    cameras = [native.Camera(*size, fov_x, native.rotation_from_angles(*triple)) for triple in angles]
    return [native.erp_to_perspective(panorama, camera.rotation, fov_x, size) for camera in cameras], cameras


def psnr(a, b):
    """In dB, for levels from 0 to 255."""
    error = np.mean((np.asarray(a, np.float64) - np.asarray(b, np.float64)) ** 2)
    return math.inf if error == 0 else 10 * math.log10(255**2 / error)


def film(path, frames, fps=30):
    """Write frames as an H.264 clip, and return its path."""
    frames = iter(frames)
    first = next(frames)
    with media.VideoWriter(path, first.shape[1::-1], fps) as video:
        for index, image in enumerate(chain([first], frames)):
            video.write(image, index / fps)
    return path
