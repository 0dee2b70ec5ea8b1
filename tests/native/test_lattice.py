import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import SphericalVoronoi
from scipy.spatial.transform import Rotation

from tests.plain_lattice import queue_view, view_rays
from world360.native.lattice import FEW_VIEWS, PAPER_VIEWS, fibonacci_lattice, plan_views, points_for, view_rotations


def test_each_point_has_the_same_share_of_the_sphere():
    areas = SphericalVoronoi(fibonacci_lattice(2600)).calculate_areas() * 2600 / (4 * np.pi)
    assert np.abs(areas - 1).max() < 0.1 and areas.std() < 0.01


def test_the_papers_89_views_are_upright_and_in_their_rings():
    rotations = view_rotations(PAPER_VIEWS)
    pitches, counts = np.unique(np.degrees(np.arcsin(rotations[:, 1, 2])).round(3), return_counts=True)
    assert pitches.tolist() == np.arange(-90, 91, 22.5).tolist() and counts.tolist() == [4, 8, 11, 14, 15, 14, 11, 8, 4]
    assert np.abs(rotations[:, 1, 0]).max() < 1e-12 and rotations[0, 1, 2] == -1


@pytest.mark.parametrize("rings, least", [(PAPER_VIEWS, 7), (FEW_VIEWS, 2)])
@pytest.mark.parametrize("side", [*range(2, 18), 28, 30, 32, 64])
def test_no_point_twice_in_a_view_every_point_covered_and_weights_sum_to_one(side, rings, least):
    count = points_for(side)
    plan = plan_views(fibonacci_lattice(count), view_rotations(rings))
    assert plan.cells.shape[1:] == (side, side)
    assert all(len(np.unique(view)) == side**2 for view in plan.cells)
    assert np.bincount(plan.cells.ravel(), minlength=count).min() >= least
    assert np.allclose(np.bincount(plan.cells.ravel(), plan.weights.ravel()), 1, atol=1e-6)


@given(st.integers(20, 1500), st.integers(0, 1000))
def test_the_kernel_equals_the_plain_queue(count, seed):
    points, rotation = fibonacci_lattice(count), Rotation.random(random_state=seed).as_matrix()
    (cells,) = plan_views(points, rotation[None]).cells
    assert cells.tolist() == queue_view(points.tolist(), rotation, len(cells))


def test_a_view_takes_its_most_central_points_and_puts_them_near_their_places():
    points = fibonacci_lattice(2600)
    plan = plan_views(points, view_rotations(PAPER_VIEWS))
    side = plan.cells.shape[1]
    for rotation, cells in zip(plan.rotations, plan.cells, strict=True):
        assert np.isin(np.flatnonzero(points @ rotation[:, 2] > np.cos(np.radians(35))), cells).all()
        moved = np.linalg.norm(points[cells] - view_rays(rotation, side, plan.half_width), axis=-1)
        assert np.median(moved) < 0.9 * 2 * plan.half_width / side


def test_weights_fall_by_e_in_a_tenth_of_the_half_width():
    plan = plan_views(fibonacci_lattice(points_for(9)), view_rotations(PAPER_VIEWS))
    views, rows, columns = np.nonzero(plan.cells == 100)
    expected = np.exp(-np.hypot(rows - 4, columns - 4) / 4.5 / 0.1)
    assert np.allclose(plan.weights[views, rows, columns], expected / expected.sum())
