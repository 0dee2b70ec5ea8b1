import numpy as np
import pytest

from tests.scenes import panorama, psnr
from world360 import native
from world360.native.patch_render import Grain, Plan, padded, paint


def painted(source, pieces, labels, colour=100.0, contrast=1.0):
    ones, greys = np.ones(labels.shape, np.float32), np.full((*labels.shape, 3), 100, np.float32)
    plan = Plan(np.float32(pieces), labels.astype(np.int32), greys, greys * (colour / 100), contrast * ones, 0 * ones)
    grain = Grain(np.zeros((2, 1, 1), np.float32), np.zeros(len(source), np.float32), 0.0)
    return paint(source.copy(), np.zeros(source.shape[:2], bool), plan, grain)


@pytest.mark.parametrize("columns", [64, 100, 256])
def test_one_piece_is_a_rotation_of_the_panorama(columns):
    source, rotation = panorama(256), native.rotation_from_angles(130, 50, 20)
    result = painted(source, [rotation], np.zeros((columns // 2, columns)))
    assert psnr(result, native.rotate_erp(source, rotation)) > 45


def test_two_pieces_meet_within_a_cell_of_their_seam_and_wrap():
    source = np.full((64, 128, 3), 80, np.uint8)
    source[32:] = 120
    labels = np.zeros((16, 32))
    labels[:, 16:] = 1
    row = painted(source, [np.eye(3), native.rotation_from_angles(roll=180)], labels)[10, :, 0]
    assert (row[4:60] == 80).all() and (row[68:124] == 120).all()
    assert (np.diff(row[60:68].astype(int)) >= 0).all()
    assert 80 < row[0] < row[-1] < 120


def test_no_contrast_leaves_the_planned_colour():
    assert (painted(panorama(256), [np.eye(3)], np.zeros((32, 64)), colour=57, contrast=0) == 57).all()


def test_padding_reflects_and_wraps():
    pixels = np.random.default_rng(0).integers(0, 256, (16, 32, 3), np.uint8)
    known = np.zeros((16, 32), bool)
    known[5:11, 1:9] = True
    image, filled = (np.roll(array, 2, axis=1)[2:14, :14] for array in padded(pixels, known, 3))
    assert np.array_equal(image, np.pad(pixels[5:11, 1:9], ((3, 3), (3, 3), (0, 0)), "symmetric"))
    assert filled.all()
