"""Cameras that travel, tracked or given as a COLMAP model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.tracking import errors, path_error, track
from tests import rooms
from world360 import native
from world360.engine.media import open_source
from world360.engine.tracking import cameras_from_colmap, leg, shot, track_live
from world360.errors import InputError
from world360.report import Report

SIZE = (320, 180)


def render(cameras):
    return [rooms.make_room(1).render(camera)[0] for camera in cameras]


@cache
def walk():
    cameras = rooms.walk(1, 36, SIZE, 80, turn=35)
    return render(cameras), cameras


def test_a_walk_gives_lens_gravity_path_and_metres():
    frames, truth = walk()
    tracked = track(frames)
    assert np.less(errors(tracked.cameras, truth), (1, 0.3, 1)).all()
    share, scale = path_error(tracked.cameras, truth)
    assert share < 0.005 and scale == pytest.approx(1, abs=0.15)
    assert not tracked.cameras[0].position.any()
    assert tracked.report.findings["motion"].source == "travelling"
    assert tracked.report.findings["scale"].source == "camera_height"

    frame = tracked.keyframes[2]
    camera, points = tracked.cameras[frame], tracked.tracker.landmarks(frame)
    x, y = camera.pixels(points - camera.position).astype(int).T
    depths = rooms.make_room(1).render(truth[frame])[1][y, x]
    assert len(points) > 80
    assert np.median(np.abs(np.linalg.norm(points - camera.position, axis=1) / scale / depths - 1)) < 0.05
    assert np.allclose(track(frames, camera_height=0.8).cameras[-1].position, tracked.cameras[-1].position / 2)


def test_a_camera_that_rises_is_not_laid_on_its_side():
    turn = native.rotation_from_angles(0, -20, 1)
    truth = [native.Camera(*SIZE, 70, turn, np.array([0, y, 0])) for y in np.linspace(0.4, -0.6, 30)]
    tracked = track(render(truth))
    assert tracked.report.findings["motion"].source == "travelling" and errors(tracked.cameras, truth)[2] < 2


def test_a_long_pan_does_not_hide_the_short_walk_after_it():
    pan = [native.Camera(*SIZE, 70, native.rotation_from_angles(yaw)) for yaw in np.linspace(-150, 0, 36)]
    truth = pan + [native.Camera(*SIZE, 70, position=np.array([0, 0, z])) for z in np.linspace(0.05, 1.5, 24)]
    cameras = track(render(truth)).cameras
    assert np.linalg.norm(cameras[-1].position) == pytest.approx(1.5, rel=0.25)


def test_a_walk_stays_in_one_piece_across_legs_and_batches(monkeypatch):
    monkeypatch.setattr(leg, "MOST_TRAVELLING", 4)
    monkeypatch.setattr(shot, "_BATCH", 8)
    frames, truth = walk()
    tracked = track(frames, fov_x=80)
    assert len(tracked.cameras) == len(frames)
    assert errors(tracked.cameras, truth)[2] < 1
    assert path_error(tracked.cameras, truth)[0] < 0.015
    assert all(len(tracked.tracker.landmarks(frame)) for frame in tracked.keyframes)


def test_a_camera_may_rest_then_walk_then_pan():
    frames, truth = walk()
    turning = [replace(truth[-1], rotation=native.rotation_from_angles(-4 * k) @ truth[-1].rotation) for k in range(12)]
    tracked = track(frames[:1] * 6 + frames + render(turning))
    truth = truth[:1] * 6 + truth + turning
    assert np.less(errors(tracked.cameras, truth), (1, 0.4, 1)).all()
    assert path_error(tracked.cameras, truth)[0] < 0.01
    assert not tracked.cameras[5].position.any()


def test_large_steps():
    frames, truth = (part[::5] for part in walk())
    tracked = track(frames)
    assert not tracked.tracker.cuts
    assert path_error(tracked.cameras, truth)[0] < 0.02


def test_someone_walking_ahead_does_not_bend_the_path():
    frames, truth = walk()
    figure, frames = frames[0][40:160, 20:65].copy(), [frame.copy() for frame in frames]
    for index, frame in enumerate(frames):
        frame[60:, 90 + 2 * index : 135 + 2 * index] = figure
    assert path_error(track(frames).cameras, truth)[0] < 0.015


def test_a_live_walk_gives_rotations_and_says_so():
    frames, truth = walk()
    report = Report()
    cameras = [camera for _, camera, *_ in track_live(open_source(frames).frames(), SIZE, report, fov_x=80)]
    assert np.less(errors(cameras, truth)[1:], (1.5, 2)).all()
    assert not any(camera.position.any() for camera in cameras)
    assert "path is not measured" in report.notes[0]


def write_model(folder, cameras, size=SIZE):
    """COLMAP's text format, by its own documentation, in tilted axes and other units. `cameras` is by image name."""
    from scipy.spatial.transform import Rotation

    tilt, images, points = native.rotation_from_angles(50, 70, 20), [], []
    for number, (name, camera) in enumerate(cameras.items(), 1):
        small = camera.resized((16, 9))
        world = camera.position + small.rays() * rooms.make_room(1).render(small)[1][..., None]
        seen = []
        for index, point in enumerate(world.reshape(-1, 3) @ tilt.T * 7):
            points.append(f"{len(points) + 1} {' '.join(map(str, point))} 0 0 0 0 {number} {index}")
            seen.append(f"0 0 {len(points)}")
        pose = replace(camera, rotation=tilt @ camera.rotation, position=tilt @ camera.position * 7).camera_from_world
        values = [*Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True), *pose[:3, 3]]
        images += [f"{number} {' '.join(map(str, values))} 1 {name}", " ".join(seen)]
    folder.mkdir(parents=True)
    (folder / "cameras.txt").write_text(
        f"1 SIMPLE_PINHOLE {size[0]} {size[1]} {camera.focal} {size[0] / 2} {size[1] / 2}\n"
    )
    (folder / "images.txt").write_text("\n".join(images) + "\n")
    (folder / "points3D.txt").write_text("\n".join(points) + "\n")


def test_a_colmap_model_is_levelled_scaled_and_filled_in(tmp_path):
    frames, truth = walk()
    write_model(tmp_path / "sparse/0", {f"frame{i + 1}.png": truth[i] for i in range(36) if i % 4 != 2})
    source, report = open_source(frames), Report()
    given = cameras_from_colmap(tmp_path, source, report)
    keyframes = [frame.index for frame in source.frames() if given.add(frame)]
    cameras = given.solve(report)
    assert np.less(errors(cameras, truth), (1e-6, 0.05, 1)).all()
    share, scale = path_error(cameras, truth)
    assert share < 0.001 and scale == pytest.approx(1, abs=0.05)
    assert not cameras[0].position.any()
    assert len(keyframes) > 4 and given.landmarks(keyframes[1])[:, 1].max() == pytest.approx(1.6, abs=0.2)
    assert report.notes == ["The COLMAP model lacks 9 of the frames; their cameras are interpolated."]


@pytest.mark.parametrize("fault", ["holds no COLMAP model", "cannot be read", "cannot tell which", "is 180×320"])
def test_a_model_that_does_not_fit_is_refused(tmp_path, fault):
    frames, truth = walk()
    if fault != "holds no COLMAP model":
        write_model(tmp_path / "0", {"1.png": truth[0], "2.png": truth[9]}, SIZE[::-1] if "×" in fault else SIZE)
    if fault == "cannot be read":
        (tmp_path / "0/cameras.txt").unlink()
    with pytest.raises(InputError, match=fault):
        cameras_from_colmap(tmp_path, open_source(frames), Report())
