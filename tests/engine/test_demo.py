import itertools

import cv2
import numpy as np
import pytest

from tests.scenes import pan, panorama, psnr
from world360 import native
from world360.engine.demo import FOV_X, demo_frames, demo_panorama
from world360.errors import InputError
from world360.native import parallel


def test_a_seed_gives_one_scene_on_any_number_of_threads(monkeypatch):
    expected = panorama()
    monkeypatch.setattr(parallel, "THREADS", 3)
    assert psnr(demo_panorama(1024), expected) > 70
    assert psnr(panorama(1024, 1), expected) < 22


def test_every_width_shows_the_same_scene():
    assert demo_panorama(101).shape == (50, 101, 3)
    assert psnr(*(native.resize_erp(panorama(width), (256, 128)) for width in (1024, 1400))) > 30
    with pytest.raises(InputError, match="width"):
        demo_panorama(0)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_scene_has_no_seam_and_has_corners_all_round(seed):
    scene = panorama(1024, seed)
    steps = np.abs(scene - np.roll(scene, 1, axis=1).astype(float)).mean(axis=(0, 2))
    assert steps[0] < 1.5 * steps[[-3, -2, -1, 1, 2, 3]].mean()
    for frame in pan(scene, 6, (240, 160), 75, sweep=300)[0]:
        assert len(cv2.goodFeaturesToTrack(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), 500, 0.02, 5)) > 80


def test_the_clip_pans_smoothly_from_yaw_zero():
    frames = list(demo_frames(90, (256, 144)))
    assert len(frames) == 90
    start = native.erp_to_perspective(panorama(), native.rotation_from_angles(0, 4), FOV_X, (256, 144))
    assert psnr(frames[0], start) > 60
    grey = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32) for frame in frames]
    shifts = np.array([cv2.phaseCorrelate(a, b)[0] for a, b in itertools.pairwise(grey)])
    assert np.abs(shifts).max() < 6
    assert -270 < shifts[:, 0].sum() < -180  # 70°, at 2.9 pixels a degree in the middle and more at the sides
