import cv2
import numpy as np

from world360.recon.pinhole.patches import align_patches, cut_patches
from world360.recon.tracks import find_corners, follow, inside

NOTHING = np.empty((0, 2))


def texture(seed):
    noise = np.random.default_rng(seed).random((160, 400), np.float32)
    return cv2.normalize(cv2.GaussianBlur(noise, (0, 0), 2), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def test_corners_keep_away_from_those_taken_and_from_the_mask():
    taken, mask = find_corners(texture(0), 30, 12, NOTHING), np.zeros((160, 400), np.uint8)
    mask[:, 200:] = 1
    fresh = find_corners(texture(0), 50, 12, taken, mask)
    assert len(fresh) == 50 and fresh[:, 0].min() > 200
    assert np.linalg.norm(fresh[:, None] - taken, axis=2).min() > 11
    assert not len(find_corners(0 * mask, 50, 12, NOTHING))


def test_a_guess_carries_points_over_a_large_step():
    points, step = find_corners(texture(1), 100, 8, NOTHING), np.array([90, 0])
    found, kept = follow(texture(1), np.roll(texture(1), 90, axis=1), points, points + step - 2, levels=1)
    assert kept.mean() > 0.6
    assert np.median(np.abs(found - points - step)[kept]) < 0.02


def test_points_are_lost_in_another_picture():
    points = find_corners(texture(2), 100, 8, NOTHING)
    assert follow(texture(2), texture(3), points, points, 3)[1].mean() < 0.3
    patches = cut_patches(texture(2), points, np.arange(100))
    assert len(align_patches(patches, texture(3), patches.warps)) < 15


def test_patches_do_not_drift_as_the_picture_grows_turns_and_darkens():
    points = find_corners(texture(4), 200, 8, NOTHING)
    patches = cut_patches(texture(4), points, np.arange(200))
    for step in range(1, 41):
        motion = cv2.getRotationMatrix2D((200, 80), step / 2, 1 + step / 80)
        picture = cv2.warpAffine(texture(4), motion, (400, 160), flags=cv2.INTER_CUBIC) * (1 - step / 100)
        truth, warps = (points[patches.ids] - 0.5) @ motion[:, :2].T + motion[:, 2] + 0.5, patches.warps.copy()
        warps[..., 2] = truth + 0.7
        patches = align_patches(patches, picture.astype(np.uint8), warps)
    truth = (points - 0.5) @ motion[:, :2].T + motion[:, 2] + 0.5
    assert len(patches) > 0.8 * inside(truth, picture, 12).sum()
    assert np.median(np.linalg.norm(patches.points - truth[patches.ids], axis=1)) < 0.08
