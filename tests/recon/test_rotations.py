"""The two-view fits and both bundle adjusters, on exact points projected by `native.Camera`."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from world360.native import Camera, rotation_from_angles
from world360.recon.gravity import levelling
from world360.recon.pinhole import odometry_bundle, turn_bundle
from world360.recon.pinhole.travel import fit_travel
from world360.recon.pinhole.turns import Matches, Turn, fit_turn, spread_points
from world360.recon.rotations import unit, vector_from_rotation

FIRST, CENTRE = Camera(480, 270, 70), np.array([240, 135])
turns = st.tuples(*[st.floats(-12, 12)] * 3).map(lambda angles: rotation_from_angles(*angles))


def degrees_between(a, b):
    return np.degrees(np.linalg.norm(vector_from_rotation(a.T @ b)))


def see(first, second, seed=0, wrong=0.0):
    """Matches of random points 3 to 12 units away, some of them wrong, and the points' depths."""
    random = np.random.default_rng(seed)
    pixels, depths = random.uniform(0, first.size, (100, 2)), random.uniform(3, 12, (100, 1))
    rays = first.rays(pixels)
    seen = second.pixels(first.position + rays * depths / (rays @ first.rotation[:, 2:]) - second.position)
    seen += random.normal(0, 15, seen.shape) * (random.random((100, 1)) < wrong)
    return Matches.plain(pixels - CENTRE, seen - CENTRE), depths[:, 0]


@given(turns, st.floats(0.8, 1.25))
def test_a_turn_its_inverse_and_its_homography_agree(rotation, zoom):
    turn, points = Turn(rotation, 300.0, zoom), see(FIRST, FIRST)[0].first
    assert np.allclose(turn.inverse.carry(turn.carry(points)), points)
    mapped = np.column_stack([points, np.ones(100)]) @ turn.homography.T
    assert np.allclose(mapped[:, :2] / mapped[:, 2:], turn.carry(points))


@given(turns, st.sampled_from([70.0, 66.0]), st.integers(0, 99))
def test_a_turn_and_a_zoom_are_found_among_wrong_matches(rotation, fov_x, seed):
    second = replace(FIRST, rotation=rotation, fov_x=fov_x)
    guess = Turn(rotation @ rotation_from_angles(1, -1, 1), FIRST.focal)
    turn = fit_turn(see(FIRST, second, seed, 0.35)[0], guess, 1e-6, zooming=fov_x != 70)
    assert degrees_between(turn.rotation, rotation) < 0.03
    assert turn.focal * turn.zoom == pytest.approx(second.focal, rel=1e-3)


@pytest.mark.parametrize("step", [(0, 0, 0.6), (0.1, 0, -0.5), (0.3, 0.1, 0.3)])
def test_parallax_does_not_drag_the_rotation(step):
    second = replace(FIRST, rotation=rotation_from_angles(4, -1, 2), position=np.array(step))
    matches = see(FIRST, second, wrong=0.1)[0]
    travel = fit_travel(matches, fit_turn(matches, Turn(second.rotation, FIRST.focal), 1e-6))
    assert degrees_between(travel.turn.rotation, second.rotation) < 0.3
    assert travel.heading @ unit(second.position) > 0.99


def test_a_pan_gives_its_lens_and_a_roll_does_not():
    for axis, is_telling in (("yaw", True), ("roll", False)):
        cameras = [replace(FIRST, rotation=rotation_from_angles(**{axis: 10 * k})) for k in range(5)]
        links = [turn_bundle.Link(k, k + 1, see(*cameras[k : k + 2], k, 0.05)[0]) for k in range(4)]
        rough = np.array([rotation_from_angles(**{axis: 9 * k}) for k in range(5)])
        bundle = turn_bundle.adjust(rough, 1.15 * FIRST.focal, links)
        assert (bundle.focal_sigma < 0.01) == is_telling
        assert (abs(bundle.focal / FIRST.focal - 1) < 1e-3) == is_telling
        assert degrees_between(bundle.rotations[-1], cameras[-1].rotation) < 0.05


@pytest.mark.parametrize("miss", [-3, 3])
def test_a_loop_over_made_up_links_leaves_the_lens_alone(miss):
    """The first two turns are only believed, and wrongly, as where a hand-held pan starts by a near wall."""
    cameras = [replace(FIRST, rotation=rotation_from_angles(5 * k)) for k in range(4)]
    believed, points = Turn(rotation_from_angles(5 + miss), FIRST.focal), spread_points(FIRST.size)
    links = [turn_bundle.Link(k, k + 1, Matches.plain(believed.carry(points), points, 0.01), False) for k in (0, 1)]
    links += [turn_bundle.Link(k, 3, see(cameras[k], cameras[3], k, 0.5)[0]) for k in (0, 2)]
    bundle = turn_bundle.adjust(np.array([camera.rotation for camera in cameras]), FIRST.focal, links)
    assert bundle.focal == pytest.approx(FIRST.focal, rel=0.03)


def test_a_path_its_points_and_its_lens_are_recovered():
    cameras = [
        Camera(480, 270, 70, rotation_from_angles(4 * k, k * (-1) ** k, k), np.array([0.2 * k, 0.02 * k * k, 0.3 * k]))
        for k in range(5)
    ]
    sights = [see(cameras[0], camera) for camera in cameras[1:]]
    random = np.random.default_rng(0)
    nudge = [np.eye(3), *(rotation_from_angles(*random.normal(0, 0.5, 3)) for _ in range(4))]
    scene = odometry_bundle.Scene(
        focal=1.1 * FIRST.focal,
        rotations=np.array([camera.rotation for camera in cameras]) @ nudge,
        positions=np.array([camera.position for camera in cameras]) * random.uniform(0.9, 1.1, (5, 3)),
        hosts=np.zeros(100, int),
        origins=sights[0][0].first,
        nearness=np.full(100, 0.15),
        views=np.repeat(np.arange(1, 5), 100),
        points=np.tile(np.arange(100), 4),
        pixels=np.concatenate([matches.second for matches, _ in sights]),
    )
    scene, _ = odometry_bundle.adjust(scene, np.arange(5) > 0, 40, 3.0, lens=True)
    scale = np.median(scene.nearness * sights[0][1])
    assert scene.focal == pytest.approx(FIRST.focal, rel=5e-3)
    assert np.allclose(scene.positions * scale, [camera.position for camera in cameras], atol=0.01)
    assert np.allclose(scene.triangulate()[0] * sights[0][1], scale, rtol=0.02)


@pytest.mark.parametrize("down", [(0, 1, 0), (0.6, 0, 0.8), (0, -1, 0), (1e-17, -1, 0), (1e-7, -1, 0)])
def test_levelling_takes_any_down_to_y(down):
    np.testing.assert_allclose(levelling(np.array(down, float)) @ down, (0, 1, 0), atol=1e-8)
