from dataclasses import replace

import numpy as np
import pytest

from tests.rooms import CLOUDS, make_room, walk
from world360.recon.depth.stereo import measure_depths
from world360.recon.rig.structure import Observations, Structure
from world360.report import no_progress

WANTED = [1, 3, 5]


def survey(room, cameras):
    """The measured and the true depth of the middle panorama."""
    images, depths = zip(*map(room.render, cameras), strict=True)
    points = cameras[3].position + cameras[3].rays()[140::16, ::16] * depths[3][140::16, ::16, None]
    points = points.reshape(-1, 3)
    offsets = np.concatenate([(points - camera.position) @ camera.rotation for camera in cameras])
    rays = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    observations = Observations(*np.indices((len(cameras), len(points))).reshape(2, -1), rays)
    ignored = [np.zeros((2, 4), bool)] * len(cameras)
    return measure_depths(images, ignored, Structure(cameras, points, observations), WANTED, no_progress)[1], depths[3]


@pytest.mark.parametrize("direction", [(0, 0, 1), (0, -0.5, 0.1)])
def test_depth_is_right_all_round(direction):
    cameras = walk(3, 7, length=1.5)
    cameras = [replace(c, position=c.position * (1, 1, 0) + c.position[2] * np.array(direction)) for c in cameras]
    found, true = survey(make_room(3), cameras)
    miss = np.abs(found / true - 1)
    assert np.median(miss) < 0.01
    assert np.mean(miss < 0.05) > 0.9
    assert np.median(miss[:, [0, -1]]) < 0.03 and np.median(miss[[0, -1]]) < 0.03


def test_a_blank_wall_is_spanned_and_a_clear_sky_is_far():
    room = make_room(2, sky=True, blank=True)
    room = replace(room, textures=room.textures.copy())
    room.textures[CLOUDS] = 110, 160, 225
    found, true = survey(room, walk(2, 7, length=1.5, turn=0, shake=0))
    wall = np.s_[100:135, 350:420]
    assert np.median(np.abs(found[wall] / true[wall] - 1)) < 0.06
    assert np.isinf(found[np.isinf(true)]).mean() > 0.8
    assert np.isinf(found[np.isfinite(true)]).mean() < 0.02
