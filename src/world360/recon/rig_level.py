"""Which way is down in a 360° shot, and how far the ground is."""

import math
from collections.abc import Sequence

import numpy as np

from world360.native.arrays import Floats, Image, Mask
from world360.native.camera import Camera, rotation_from_angles
from world360.native.remap import erp_to_perspective, rotate_erp
from world360.recon.depth.mono import drop_to_ground
from world360.recon.depth.stereo import measure_depths
from world360.recon.gravity import Level, Sight, find_upright, levelling
from world360.recon.lines import find_segments
from world360.recon.rig.structure import Structure
from world360.recon.rotations import unit
from world360.report import no_progress

_VIEW = Camera(320, 320, 90)
_SEGMENTS = 40  # in each view
_CAMERA_TILT, _PATH_SLOPE = math.radians(15), math.radians(5)
_MOST_DOUBT, _LEVEL_ENOUGH = math.radians(0.45), math.radians(2.0)
_GROUND_SIZE = (512, 256)


def spaced(count: int, most: int) -> list[int]:
    """At most `most` of `range(count)`, evenly spread, with both ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def find_level(greys: Sequence[Image], cameras: Sequence[Camera]) -> tuple[Floats, bool]:
    """The least rotation that levels the cameras' world, and whether straight edges showed it.

    Where they do not, the camera is taken to be upright on average.
    """
    sights = []
    for turn, index in enumerate(spaced(len(greys), 4)):
        for yaw in range(0, 360, 90):
            face = rotation_from_angles(yaw + 22.5 * turn)
            segments = find_segments(erp_to_perspective(greys[index], face, _VIEW.fov_x, _VIEW.size), _SEGMENTS)
            sights.append(Sight(cameras[index].rotation @ face, segments))
    rotations, steps = np.array([c.rotation for c in cameras]), np.diff([c.position for c in cameras], axis=0)
    held = unit(rotations[:, :, 1].mean(axis=0))
    levels = [Level(levelling(held)[::2], _CAMERA_TILT, 2.0)]
    if steps.any():
        levels.append(Level(unit(steps), _PATH_SLOPE))

    if sum(len(sight.segments) for sight in sights) >= _SEGMENTS:
        # The search is wide in the middle view's pitch and narrow in its roll, so two views take turns there.
        tries = [find_upright(order, levels, _VIEW.focal) for order in (sights, sights[1:] + sights[:1])]
        upright = max(tries, key=lambda found: found.order + abs(found.down @ held))
        if upright.is_built and upright.sigma < _MOST_DOUBT:
            down = upright.down * np.sign(upright.down @ held)
            is_level = np.linalg.norm(down - held) < _LEVEL_ENOUGH and np.ptp(rotations[:, :, 1], 0).max() < 0.01
            return levelling(held if is_level else down), True  # a camera that levels itself does it better
    return levelling(held), False


def find_ground(greys: Sequence[Image], rider: Mask, structure: Structure) -> float:
    """How far the ground lies under the cameras of a level structure; not finite if it cannot be seen."""
    rotations = [camera.rotation for camera in structure.cameras]
    wanted = spaced(len(greys), 4)
    small = [rotate_erp(grey, np.eye(3), _GROUND_SIZE) for grey in greys]
    depths = measure_depths(small, [rider] * len(greys), structure, wanted, no_progress)
    return drop_to_ground([rotate_erp(depth, rotations[k].T) for k, depth in zip(wanted, depths, strict=True)])
