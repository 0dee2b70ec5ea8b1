from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.rooms import EYE_HEIGHT, make_room, path_error, walk
from world360.native.camera import angles_from_rotation, rotation_from_angles
from world360.recon.colmap.worker import ColmapError
from world360.recon.rig import path as rig_path
from world360.recon.rig.keyframes import sight
from world360.recon.rig.path import split_at_cuts, trace_shot


def film(cameras, seed=3):
    return [cv2.cvtColor(make_room(seed).render(camera)[0], cv2.COLOR_RGB2GRAY) for camera in cameras]


def trace(greys, height=EYE_HEIGHT):
    return [trace_shot(shot, height) for shot in split_at_cuts(sight((grey, None) for grey in greys))]


def worst_tilt(cameras, truth):
    cosines = [found.rotation[1] @ true.rotation[1] for found, true in zip(cameras, truth, strict=True)]
    return np.degrees(np.arccos(min(1, *cosines)))


def span(cameras):
    return np.linalg.norm(cameras[-1].position - cameras[0].position)


def test_a_shaky_tilted_walk_comes_back_level_and_to_scale_through_changes_of_exposure():
    truth = [replace(c, rotation=c.rotation @ rotation_from_angles(0, 15, 25)) for c in walk(3, 10, shake=10)]
    greys = [cv2.convertScaleAbs(grey, alpha=1 if index % 3 else 0.6) for index, grey in enumerate(film(truth))]
    (shot,) = trace(greys, height=2 * EYE_HEIGHT)
    assert shot.registered == 10 and not shot.troubles
    assert shot.gravity.measured and shot.is_ground_measured
    assert path_error(shot.cameras, truth) < 0.001
    assert worst_tilt(shot.cameras, truth) < 0.5
    assert span(shot.cameras) == pytest.approx(2 * span(truth), rel=0.04)
    assert angles_from_rotation(shot.cameras[0].rotation)[0] == pytest.approx(0, abs=1e-6)
    assert shot.cameras[0].position == pytest.approx(0)


def test_stills_at_any_heading_are_one_shot():
    yaws = [0, 130, -60, 175, 40]
    truth = [replace(c, rotation=rotation_from_angles(yaw)) for yaw, c in zip(yaws, walk(3, 5, length=2), strict=True)]
    (shot,) = trace(film(truth))
    assert shot.registered == 5
    assert np.allclose([c.rotation for c in shot.cameras], [c.rotation for c in truth], atol=0.01)


def test_frames_between_keyframes_get_poses_and_long_shots_are_joined_from_stretches(monkeypatch):
    monkeypatch.setattr(rig_path, "MOST_KEYFRAMES", 6)
    truth = walk(3, 30, length=1.5)
    (shot,) = trace(film(truth))
    assert len(shot.piece.keyframes) == 6 < len(shot.piece.frames) < 30
    assert shot.registered == 30
    assert path_error(shot.cameras, truth) < 0.01


def test_a_camera_that_only_turns_is_steadied_without_colmap(monkeypatch):
    monkeypatch.delattr(rig_path, "call_in_worker")
    truth = walk(3, 8, length=0, turn=90, shake=10)
    (shot,) = trace(film(truth))
    assert shot.piece is None and not shot.troubles
    assert not np.any([camera.position for camera in shot.cameras])
    assert np.allclose([c.rotation for c in shot.cameras], [c.rotation for c in truth], atol=0.01)


def test_a_covered_frame_is_bridged_and_a_cut_starts_a_shot():
    truth = walk(3, 14, length=2)
    greys = film(truth[:9]) + film(truth[9:], seed=5)
    greys[4] = np.zeros_like(greys[4])
    first, second = trace(greys)
    assert (len(first.cameras), first.registered, len(second.cameras), second.registered) == (9, 8, 5, 5)
    assert list(first.troubles.items()) == [("blurred or covered, so their poses are interpolated", 1)]
    assert path_error(first.cameras, truth[:9]) < 0.01


def test_blank_footage_is_one_shot_that_says_why():
    (shot,) = trace([np.full((128, 256), 90, np.uint8)] * 7)
    ((trouble, count),) = shot.troubles.items()
    assert "blank" in trouble and count == len(shot.cameras) == 7
    assert shot.piece is None and not shot.gravity.measured


def test_a_dead_worker_leaves_a_steady_shot(monkeypatch):
    def die(*_):
        raise ColmapError("COLMAP stopped")

    monkeypatch.setattr(rig_path, "call_in_worker", die)
    truth = walk(3, 4, length=0.5)
    (shot,) = trace(film(truth))
    assert shot.piece is None and shot.troubles == {"COLMAP stopped": 4}
    assert worst_tilt(shot.cameras, truth) < 0.7


def test_known_poses_are_refined_in_their_own_axes_from_real_pixels():
    truth = [replace(camera, rotation=np.eye(3)) for camera in walk(3, 8, length=2)]
    rng = np.random.default_rng(0)
    known = [replace(c, position=c.position + rng.normal(0, 0.008, 3)) for c in truth]
    real = np.zeros((256, 512), bool)
    real[:, 96:416] = True
    invented = film(walk(3, 8, length=-2, turn=0, shake=0), seed=5)  # and it moves the wrong way
    frames = [(np.where(real, seen, made), real) for seen, made in zip(film(truth), invented, strict=True)]
    sightings = list(sight(frames))
    shot = trace_shot(sightings, EYE_HEIGHT, known)
    assert real[0, sightings[0].camera.pixels(sightings[0].rays)[:, 0].astype(int)].all()
    assert path_error(shot.cameras, truth) < path_error(known, truth) / 3
    assert np.allclose([c.position for c in shot.cameras], [c.position for c in truth], atol=0.04)


def test_known_poses_stand_where_frames_are_blank():
    truth = walk(3, 9, length=2, turn=0, shake=0)
    greys = film(truth)
    greys[:2] = [np.zeros_like(greys[0])] * 2
    shot = trace_shot(sight((grey, None) for grey in greys), EYE_HEIGHT, truth)
    assert shot.piece.frames == list(range(2, 9))
    assert np.allclose([c.position for c in shot.cameras], [c.position for c in truth], atol=0.02)


def test_an_operator_is_found_and_does_not_bend_the_path():
    truth = walk(3, 12)
    coat = cv2.resize(np.random.default_rng(0).integers(10, 120, (12, 8), np.uint8), (60, 110))
    greys = film(truth)
    for grey in greys:
        grey[-110:, 300:360] = coat
    (shot,) = trace(greys)
    assert shot.rider[-53:, 152:178].mean() > 0.95
    assert shot.rider[:112, :140].mean() < 0.03
    assert path_error(shot.cameras, truth) < 0.001
