import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow

from world360.native.patch_cut import minimum_cut


def random_grid(height, width, seed):
    random = np.random.default_rng(seed)
    index = np.pad(np.arange(height * width, dtype=np.int32).reshape(height, width), 1, constant_values=-1)
    neighbours = np.stack([index[1:-1, :-2], index[1:-1, 2:], index[:-2, 1:-1], index[2:, 1:-1]], -1).reshape(-1, 4)
    capacity = random.integers(0, 9, neighbours.shape, np.int32) * (neighbours >= 0)
    return random.integers(-12, 13, height * width, np.int32), neighbours, capacity


def energy(chosen, excess, neighbours, capacity):
    return excess[chosen].sum() + capacity[~chosen[:, None] & chosen[neighbours]].sum()


@given(st.integers(1, 3), st.integers(1, 3), st.integers(0, 10**6))
def test_the_cut_is_the_smallest_of_the_cheapest_sets(height, width, seed):
    excess, neighbours, capacity = random_grid(height, width, seed)
    sets = map(np.array, itertools.product([False, True], repeat=len(excess)))
    best = min(sets, key=lambda chosen: (energy(chosen, excess, neighbours, capacity), chosen.sum()))
    assert np.array_equal(minimum_cut(excess.copy(), neighbours, capacity.copy()), best)


@pytest.mark.parametrize("seed", range(3))
def test_a_large_cut_costs_what_scipy_can_push_through(seed):
    excess, neighbours, capacity = random_grid(30, 40, seed)
    count = len(excess)
    graph = np.zeros((count + 2, count + 2), np.int32)
    nodes, slots = np.nonzero(neighbours >= 0)
    graph[nodes, neighbours[nodes, slots]] = capacity[nodes, slots]
    graph[count, :count], graph[:count, count + 1] = excess.clip(0), (-excess).clip(0)
    flow = maximum_flow(sparse.csr_array(graph), count, count + 1).flow_value

    chosen = minimum_cut(excess.copy(), neighbours, capacity.copy())
    assert energy(chosen, excess, neighbours, capacity) == flow + excess.clip(max=0).sum()
