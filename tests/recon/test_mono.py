import cv2
import numpy as np
import pytest

from tests.rooms import EYE_HEIGHT, make_room
from world360.native.camera import CUBE_ROTATIONS, Camera
from world360.recon.depth.mono import drop_to_ground, fused_depth


def oracle(room, noise):
    """For the model: true inverse depth, with a gain, an offset and a smooth error of its own in each face."""
    rng, rotations = np.random.default_rng(0), iter(CUBE_ROTATIONS.values())

    def predict(_):
        camera = Camera(130, 130, 110, next(rotations))
        inverse = 1 / (room.render(camera)[1] * (camera.rays() @ camera.rotation[:, 2]))
        inverse *= 1 + noise * cv2.resize(rng.normal(size=(5, 5)), camera.size, interpolation=cv2.INTER_CUBIC)
        return rng.uniform(2, 20) * (inverse - rng.uniform(0.5, 1) * inverse.min())

    return predict


@pytest.mark.parametrize(("sky", "noise", "limit"), [(False, 0, 0.02), (False, 0.05, 0.1), (True, 0.05, 0.1)])
def test_faces_of_unknown_gain_and_offset_fuse_to_the_true_room(sky, noise, limit):
    room = make_room(2, sky, sky)
    image, true = room.render(Camera(1024, 512))
    depth = fused_depth(image, oracle(room, noise))
    depth *= EYE_HEIGHT / drop_to_ground([depth])
    solid = np.isfinite(true)
    assert np.median(np.abs(depth[solid] / true[solid] - 1)) < limit
    assert np.mean((depth > 50) == ~solid) > 0.95
