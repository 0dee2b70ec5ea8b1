import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.rooms import walk
from world360.native.camera import rotation_from_angles
from world360.recon.rig.structure import Observations, Structure, triangulate


def observe(cameras, points):
    offsets = np.concatenate([(points - camera.position) @ camera.rotation for camera in cameras])
    owners, seen = np.indices((len(cameras), len(points))).reshape(2, -1)
    return Observations(owners, seen, offsets / np.linalg.norm(offsets, axis=1, keepdims=True))


@given(st.integers(0, 1000))
def test_rays_meet_at_their_points_unless_they_are_parallel(seed):
    cameras, points = walk(seed, 4), np.random.default_rng(seed).uniform((1, -3, -3), 3, (6, 3))
    points[2] *= 1e4
    indices, found = triangulate(cameras, observe(cameras, points), least_angle=0.01)
    points[2] = np.nan
    assert indices.tolist() == list(range(6))
    assert np.allclose(found, points, atol=1e-6, equal_nan=True)


@given(st.integers(0, 1000))
def test_a_structure_still_fits_when_it_is_moved_thinned_or_turned(seed):
    rng = np.random.default_rng(seed)
    cameras, points = walk(seed, 5), rng.uniform(2, 4, (6, 3))
    structure = Structure(cameras, points, observe(cameras, points))
    changed = structure.transformed(rotation_from_angles(*rng.uniform(-90, 90, 3)), rng.normal(size=3), 2.0)
    changed = changed.seen_by([1, 4]).in_world_axes((64, 32))
    assert len(changed.errors) == 12 and changed.errors.max() < 1e-9
    assert np.allclose(changed.distances_from(1), 2 * structure.distances_from(4))
