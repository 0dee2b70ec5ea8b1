import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.references import angles
from world360.native import Camera, angles_from_rotation, rotation_from_angles
from world360.native.camera import focal_from_fov, fov_from_focal

fovs = st.floats(5, 170)


@given(angles)
def test_rotation_is_yaw_then_pitch_then_roll(triple):
    assert np.allclose(rotation_from_angles(*triple), Rotation.from_euler("YXZ", triple, degrees=True).as_matrix())


@given(angles)
def test_angles_give_back_the_rotation(triple):
    rotation = rotation_from_angles(*triple)
    assert np.allclose(rotation_from_angles(*angles_from_rotation(rotation)), rotation, atol=1e-6)


def test_yaw_looks_right_and_pitch_looks_up():
    assert np.allclose(rotation_from_angles(yaw=90)[:, 2], [1, 0, 0])
    assert np.allclose(rotation_from_angles(pitch=90)[:, 2], [0, -1, 0])


def test_panorama_axes():
    pixels = np.array([[100.0, 50], [150, 50], [100, 0], [0, 50]])
    assert np.allclose(Camera(200, 100).rays(pixels), [[0, 0, 1], [1, 0, 0], [0, -1, 0], [0, 0, -1]])


@given(angles, fovs | st.just(360.0), st.floats(0.01, 100))
def test_pixels_undo_rays_of_any_length(triple, fov_x, length):
    camera = Camera(12, 7, fov_x, rotation_from_angles(*triple))
    rays = camera.rays()
    assert np.allclose(np.linalg.norm(rays, axis=-1), 1)
    assert np.allclose(camera.pixels(length * rays), np.stack(np.meshgrid(range(12), range(7)), axis=-1) + 0.5)


@given(fovs)
def test_field_of_view_spans_the_picture_edge_to_edge(fov_x):
    camera = Camera(160, 90, fov_x)
    left, right, top, bottom = camera.rays(np.array([[0.0, 45], [160, 45], [80, 0], [80, 90]]))
    assert np.degrees(np.arccos([left @ right, top @ bottom])) == pytest.approx([fov_x, camera.fov_y])
    assert fov_from_focal(focal_from_fov(fov_x, 160), 160) == pytest.approx(fov_x)


def test_nothing_behind_a_pinhole_has_a_pixel():
    assert np.isnan(Camera(8, 6, 90).pixels(np.array([[0.1, 0, -1], [1, 0, 0]]))).all()


@given(angles)
def test_camera_from_world_puts_the_axis_on_z(triple):
    camera = Camera(8, 6, 60, rotation_from_angles(*triple), np.array([1.0, -2, 3]))
    ahead = camera.position + 5 * camera.rays(np.array([4.0, 3]))
    assert np.allclose(camera.camera_from_world @ [*ahead, 1], [0, 0, 5, 1])
