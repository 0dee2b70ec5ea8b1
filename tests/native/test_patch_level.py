import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from world360.native.patch_level import solve_poisson


@pytest.mark.parametrize("height", [7, 32, 75])
def test_the_solution_agrees_with_a_direct_solver(height):
    random, shape = np.random.default_rng(height), (height, 2 * height)
    areas = np.sin((np.arange(height)[:, None] + 0.5) * np.pi / height)
    right, down = random.uniform(0.05, 1, (2, *shape)) * [1 / areas, areas]
    down[-1] = 0
    anchor = areas * np.full(shape, (8 / height) ** 2)
    anchor[height // 3 : height // 2, : height // 2] = 100
    loads = anchor.clip(max=1)[..., None] * (random.normal(size=(*shape, 2)) + np.array([1, -2]))

    index = np.arange(anchor.size).reshape(shape)
    links = sum(
        sparse.coo_array((weights.ravel(), (index.ravel(), np.roll(index, -1, axis).ravel())))
        for weights, axis in ((right, 1), (down, 0))
    )
    links = links + links.T
    matrix = sparse.diags_array(anchor.ravel() + links.sum(axis=1)) - links
    expected = spsolve(matrix.tocsc(), loads.reshape(-1, 2)).reshape(loads.shape)

    solved = solve_poisson(*(array.astype(np.float32) for array in (right, down, anchor, loads)))
    assert np.abs(solved - expected).max() < 0.02 * np.abs(expected).max()


def test_no_load_moves_nothing():
    ones = np.ones((8, 16), np.float32)
    assert not solve_poisson(ones, 0 * ones, ones, np.zeros((8, 16, 3), np.float32)).any()
