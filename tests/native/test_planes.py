import numpy as np
import PIL.Image
from hypothesis import given
from hypothesis import strategies as st

from world360.native.planes import resize_plane

SIZES = st.tuples(st.integers(1, 90), st.integers(1, 90))


@given(SIZES, st.sampled_from([np.uint8, np.uint16]))
def test_matches_pillows_bicubic_away_from_the_edges(size, dtype):
    plane = np.random.default_rng(0).integers(60, 200, (300, 280)).astype(dtype)
    size, box = (size[0] + 12, size[1] + 12), (100.5, 110, 170, 190.25)
    expected = PIL.Image.fromarray(plane.astype(np.float32)).resize(size, PIL.Image.Resampling.BICUBIC, box)
    assert np.abs(resize_plane(plane, size, box) - np.asarray(expected))[4:-4, 4:-4].max() < 1.2


@given(SIZES, SIZES)
def test_reads_nothing_outside_the_box(inner, size):
    plane = np.pad(np.full(inner[::-1], 77, np.uint8), 5, constant_values=255)
    resized = resize_plane(plane, size, (5, 5, 5 + inner[0], 5 + inner[1]))
    assert resized.shape == size[::-1] and (resized == 77).all()


def test_overshoot_saturates():
    edge = np.repeat(np.uint8([[0, 255]]), 8, axis=1)
    assert (np.diff(resize_plane(edge, (64, 1), (0, 0, 16, 1)).astype(int)) >= 0).all()
