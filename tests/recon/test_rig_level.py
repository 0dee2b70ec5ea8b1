import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from world360.native.camera import Camera, rotation_from_angles
from world360.native.remap import rotate_erp
from world360.recon.rig.level import find_level

SPHERE = Camera(1024, 512)
HEIGHTS = np.degrees(-np.arcsin(SPHERE.rays()[..., 1]))  # [H, W]


def noise(random, shape, grain):
    values = gaussian_filter(random.normal(size=shape), grain, mode="wrap")
    return values / values.std()


def country(seed):
    """Nothing is straight. Woods stand on one side only, so the skyline as a whole is far from level."""
    random = np.random.default_rng(seed)
    nearness = gaussian_filter1d(np.where(np.arange(1024) < 400, 7, 0.3), 25, mode="wrap")
    skyline = nearness * (1 + 0.25 * noise(random, 1024, 6))
    sky = (HEIGHTS - skyline).clip(-0.2, 0.2) / 0.4 + 0.5
    return sky * (220 - HEIGHTS / 2) + (1 - sky) * (80 + 12 * noise(random, HEIGHTS.shape, 1.5))


def forest(seed):
    """Trunks that lean a little, and no sky."""
    random = np.random.default_rng(seed)
    grey = 130 + 15 * noise(random, HEIGHTS.shape, 2)
    for _ in range(60):
        trunk = rotation_from_angles(random.uniform(0, 360), 0, random.normal(0, 1.5))
        heights = np.linspace(-0.15, random.uniform(0.5, 1.5), 12)
        points = SPHERE.pixels(np.column_stack([0 * heights, -heights, 1 + 0 * heights]) @ trunk.T)
        if np.ptp(points[:, 0]) < 100:
            cv2.polylines(grey, [points.round().astype(np.int32)], False, 50, int(random.integers(2, 7)))
    return grey


def tilt_left(scene, pitch, roll):
    rotation = rotation_from_angles(70, pitch, roll)
    level, finding = find_level([rotate_erp(scene.astype(np.uint8), rotation, (512, 256))], [0], [SPHERE])
    return np.degrees(np.arccos(min(level[1] @ rotation[1], 1))), finding


@pytest.mark.parametrize(("scene", "pitch", "roll"), [(country, 14, -9), (country, -8, 27), (forest, -12, 10)])
def test_nature_is_levelled_within_a_degree(scene, pitch, roll):
    assert tilt_left(scene(0), pitch, roll)[0] < 1


def test_a_view_that_shows_a_false_horizon_is_outvoted():
    scene = country(1)
    scene[:, 640:768] = np.roll(scene[:, 640:768], 20, axis=0)  # 7° too low, as a bright lake would seem
    assert tilt_left(scene, 10, 10)[0] < 1


@pytest.mark.parametrize("scene", [country, forest])
def test_a_level_picture_is_left_alone(scene):
    assert tilt_left(scene(2), 0, 0)[0] < 1e-4


def test_a_picture_with_no_sign_of_gravity_is_left_alone_and_says_so():
    mottled = 128 + 30 * noise(np.random.default_rng(0), HEIGHTS.shape, 2).clip(-4, 4)
    tilt, finding = tilt_left(mottled, 0, 0)
    assert tilt < 1e-4 and (finding.source, finding.measured) == ("camera", False)
