import cv2
import numpy as np

from world360.recon.tracks import CornerTracks, follow


def texture(seed, size=(400, 160)):
    noise = np.random.default_rng(seed).random(size[::-1], np.float32)
    return cv2.normalize(cv2.GaussianBlur(noise, (0, 0), 2), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def test_tracks_follow_a_slide_and_are_replenished():
    scene, tracks, starts = texture(0), CornerTracks(100), {}
    for shift in range(0, 200, 5):
        corners = tracks.add(np.ascontiguousarray(scene[:, shift : shift + 200]))
        assert len(corners.ids) >= 80
        assert (np.diff(corners.ids) > 0).all()
        in_scene = corners.points + np.array([shift, 0])
        errors = [
            np.abs(point - starts.setdefault(i, point)).max() for i, point in zip(corners.ids, in_scene, strict=True)
        ]
        assert np.percentile(errors, 90) < 0.1
    assert corners.ids.max() > 150


def test_a_prediction_carries_tracks_over_a_large_step():
    scene, tracks = texture(1), CornerTracks(100, levels=1)
    first = tracks.add(scene)
    second = tracks.add(np.roll(scene, 90, axis=1), lambda points: points + np.array([88, 1]))
    assert len(np.intersect1d(first.ids, second.ids)) > 60


def test_points_are_lost_in_another_picture_and_a_blank_one_has_none():
    points = CornerTracks(100).add(texture(2)).points
    assert follow(texture(2), texture(3), points)[1].mean() < 0.3
    tracks = CornerTracks(100)
    assert not len(tracks.add(np.zeros((160, 400), np.uint8)).ids)
    assert len(tracks.add(texture(2)).ids) == 100
