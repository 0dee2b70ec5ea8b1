import cv2
import numpy as np
import pytest

from tests.rooms import make_room, walk
from tests.scenes import pan, panorama, psnr
from world360.recon.depth.flow import Picture, find_movers, measure_depth, without_movers

BLOB = np.s_[50:90, 100:125]


def with_mover(picture, shift=0):
    image = picture.image.copy()
    np.copyto(image[BLOB[0], BLOB[1].start + shift : BLOB[1].stop + shift], np.uint8([250, 20, 240]))
    return Picture(image, picture.camera)


@pytest.fixture(scope="module")
def walked():
    room, cameras = make_room(4), walk(4, 81, (256, 144), 70)
    image, depth = room.render(cameras[36])
    corners = cv2.goodFeaturesToTrack(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 120, 0.01, 8)[:, 0]
    x, y = corners.astype(int).T
    landmarks = cameras[36].position + cameras[36].rays(corners + 0.5) * depth[y, x, None]
    others = [Picture(room.render(cameras[index])[0], cameras[index]) for index in (30, 42, 20, 52)]
    return Picture(image, cameras[36]), others, landmarks, depth


@pytest.mark.parametrize("gain", [1, 0.7])
def test_depth_is_far_better_than_the_landmarks_alone(walked, gain):
    picture, others, landmarks, truth = walked
    others = [Picture((other.image * gain).astype(np.uint8), other.camera) for other in others]
    (depth, moving), (rough, _) = measure_depth(picture, others, landmarks), measure_depth(picture, [], landmarks)
    assert np.percentile(np.abs(truth / depth - 1), 75) < 0.01 < np.median(np.abs(truth / rough - 1))
    assert moving.mean() < 0.04  # slivers beside near things, widened


def test_what_moves_on_a_walk_is_found_and_painted_out(walked):
    picture, others, landmarks, _ = walked
    spoiled = with_mover(picture)
    depth, moving = measure_depth(spoiled, others, landmarks)
    assert moving[BLOB].mean() > 0.95 and np.delete(moving, np.s_[90:135], axis=1).mean() < 0.04
    assert psnr(without_movers(spoiled, others, moving, depth)[BLOB], picture.image[BLOB]) > 20


def test_what_moves_in_a_pan_is_painted_out_and_a_neighbours_mover_is_not_painted_in():
    clean = [Picture(*each) for each in zip(*pan(panorama(), 5, (256, 144), 70, sweep=8), strict=True)]
    first, *others = (with_mover(picture, 22 * index) for index, picture in enumerate(clean))
    moving = find_movers(first, others)
    assert moving[BLOB].mean() > 0.95 and not moving[:, 135:].any()
    assert psnr(without_movers(first, others, moving, None), clean[0].image) > 40
