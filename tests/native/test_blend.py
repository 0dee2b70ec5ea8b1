import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from world360.native.blend import lay_over, spread


@given(st.integers(1, 40), st.integers(1, 70), st.booleans(), st.integers(0, 99))
def test_spread_keeps_what_is_known_and_stays_within_its_range(height, width, wrap, seed):
    random = np.random.default_rng(seed)
    values = random.uniform(10, 20, (height, width, 2)).astype(np.float32)
    known = random.random((height, width)) < 0.1
    known[random.integers(height), random.integers(width)] = True
    filled = spread(values, known, wrap)
    np.testing.assert_allclose(filled[known], values[known], atol=1e-3)
    assert values[known].min() - 1e-2 <= filled.min() and filled.max() <= values[known].max() + 1e-2


def test_spread_joins_the_sides_of_a_panorama():
    values, known = np.zeros((32, 64, 1), np.float32), np.zeros((32, 64), bool)
    values[:, 8:12], known[:, 8:12], known[:, 44:48] = 100, True, True
    steps = {wrap: np.abs(np.diff(spread(values, known, wrap)[:, [-1, 0]], axis=1)).max() for wrap in (True, False)}
    assert steps[True] < 8 < 60 < steps[False]


def test_lay_over_leaves_no_step_and_touches_nothing_far_away():
    base, top = np.full((128, 256, 3), 80, np.uint8), np.full((128, 256, 3), 140, np.uint8)
    lead = np.tile(np.linspace(-1, 1, 256, dtype=np.float32), (128, 1))
    lay_over(base, top, lead, feather=0.05, reach=0.5, band=(0, 0.2), wrap=False)
    assert (base[lead >= 0] == 140).all() and (base[lead <= -0.5] == 80).all()
    assert np.abs(np.diff(base.astype(int), axis=1)).max() <= 2
