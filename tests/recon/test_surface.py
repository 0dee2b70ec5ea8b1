import numpy as np
import pytest
from scipy.spatial import KDTree

from tests.rooms import EYE_HEIGHT, make_room, walk
from tests.scenes import panorama
from tests.splat_reference import covariances
from world360.native import Camera, rotation_from_angles
from world360.recon.depth.layout import read_layout, with_receding_sky
from world360.recon.mesh import GLTF_FROM_WORLD, floor_drop, fuse_mesh
from world360.recon.splats.seeds import seed_splats
from world360.recon.surface import Surface
from world360.recon.viewpoint import Viewpoint

PANORAMA = Camera(512, 256)


def painted_box(top, wall=4.0, height=1.6, roof=2.0):
    """A round yard with a brown floor, a striped wall and `top` overhead; and its true depth."""
    x, y, z = np.moveaxis(PANORAMA.rays(), -1, 0)
    to_wall, to_level = wall / np.hypot(x, z), np.where(y > 0, height, -roof) / y
    stripes = np.where(np.arange(512) % 16 < 8, 1.0, 0.7)[:, None] * [190, 90, 80]
    image = np.where((to_wall < to_level)[..., None], stripes, np.where(y[..., None] > 0, [120, 100, 70], top))
    return image.astype(np.uint8), np.minimum(to_wall, to_level)


@pytest.mark.parametrize("wall", [3.0, 8.0])
def test_the_layout_of_a_room_is_found(wall):
    image, depth = painted_box([200, 190, 175], wall)
    layout = read_layout(image, 1.6)
    assert layout.indoors and np.abs(layout.depth[::2, ::2] / depth - 1).max() < 0.15


def test_outdoors_the_sky_is_far_and_recedes_without_a_break():
    image, depth = painted_box([110, 160, 230])
    layout = read_layout(image, 3.2)
    assert not layout.indoors and np.isinf(layout.depth[:160]).all()
    np.testing.assert_allclose(layout.depth[190::2, ::2], 2 * depth[95:], rtol=0.1)
    nearness = 1 / with_receding_sky(layout.depth)
    assert np.abs(np.diff(nearness, axis=0)).max() < 0.005 and nearness[:100].max() < 0.004


def test_layouts_of_real_panoramas(shared):
    from world360.engine.media import read_picture

    indoors = {"dancing_hall", "empty_warehouse_01", "hotel_room"}
    for name in (*indoors, "skidpan", "wide_street_01", "spruit_sunrise", "rocky_summit"):
        assert read_layout(read_picture(shared / f"data/panoramas/{name}.jpg"), 1.6).indoors == (name in indoors)


def test_seeds_spread_evenly_over_the_sphere():
    flat = Viewpoint(PANORAMA, np.full((256, 512, 3), 90, np.uint8), np.full((8, 16), 2.0))
    means = seed_splats([Surface(flat)], 50_000).means
    assert len(means) < 1000  # a plain picture needs only the coarsest
    np.testing.assert_allclose(
        np.histogram(means[:, 1] / np.linalg.norm(means, axis=1), 3)[0], len(means) / 3, rtol=0.2
    )


def test_seeds_lie_flat_on_the_floor_from_a_turned_camera_with_gaps_in_its_depth():
    camera = Camera(512, 256, rotation=rotation_from_angles(40, 25, -15), position=np.array([1.0, 0.6, -2]))
    with np.errstate(divide="ignore"):
        depth = 1 / np.maximum(camera.rays()[..., 1], 0)
    depth[200:204, 100:110] = np.nan
    splats = seed_splats([Surface(Viewpoint(camera, panorama(512), depth))], 30_000)
    near = splats[np.linalg.norm(splats.means - camera.position, axis=1) < 2]
    normals = np.linalg.eigh(covariances(near))[1][..., 0]
    assert len(near) > 3000 and np.percentile(np.abs(normals[:, 1]), 2) > 0.99
    assert abs(np.median(near.means[:, 1]) - 1.6) < 0.005 and near.means[:, 1].min() > 1.58


def test_no_seed_is_long_enough_to_fog_a_view_from_the_side():
    with np.errstate(divide="ignore"):
        depth = 1.6 / np.maximum(PANORAMA.rays()[..., 1], 0)
    splats = seed_splats([Surface(Viewpoint(PANORAMA, panorama(512), depth))], 30_000)
    assert (np.exp(splats.log_scales.max(axis=1)) / np.linalg.norm(splats.means, axis=1)).max() < 0.1


def test_each_place_is_seeded_once_and_a_false_depth_not_at_all():
    surfaces = [Surface(Viewpoint(camera, *make_room(2).render(camera))) for camera in walk(2, 4, (256, 128))]
    alone = len(seed_splats(surfaces[:1], 10**6))
    assert len(seed_splats([surfaces[0]] * 3, 10**6)) < 1.1 * alone
    depth = surfaces[1].distance.copy()
    depth[50:70, 100:130] = 0.4
    surfaces[1] = Surface(Viewpoint(surfaces[1].camera, surfaces[1].viewpoint.image, depth))
    assert np.linalg.norm(seed_splats(surfaces, 20_000).means - surfaces[1].camera.position, axis=1).min() > 0.6


@pytest.mark.parametrize("count, sky", [(1, False), (4, False), (4, True)])
def test_the_mesh_lies_on_the_room_upright_and_facing_in(count, sky):
    cameras = walk(2, count, (256, 128))
    viewpoints = [Viewpoint(camera, *make_room(2, sky).render(camera)) for camera in cameras]
    mesh = fuse_mesh([Surface(each) for each in viewpoints])
    assert 2000 < len(mesh.faces) < 60_000
    assert floor_drop(mesh, np.zeros(3)) == pytest.approx(EYE_HEIGHT, abs=0.03)
    assert mesh.bounds[0, 1] == pytest.approx(-EYE_HEIGHT, abs=0.15) and mesh.bounds[1, 1] < 2.3

    first = viewpoints[0]
    solid = np.isfinite(first.depth)
    truth = (first.camera.position + first.camera.rays()[solid] * first.depth[solid][:, None]) @ GLTF_FROM_WORLD
    gaps, nearest = KDTree(mesh.vertices).query(truth)
    assert np.percentile(gaps, 95) < 0.15
    facing = np.einsum("ni,ni->n", mesh.vertex_normals[nearest], first.camera.position @ GLTF_FROM_WORLD - truth)
    assert np.mean(facing > 0) > 0.95
    colours = 255 * (mesh.visual.vertex_colors[nearest, :3] / 255) ** (1 / 2.2)
    assert np.median(np.abs(colours - first.image[solid])) < 10
