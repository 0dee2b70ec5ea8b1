"""Cameras that stay in one place."""

import cv2
import numpy as np
import pytest

from benchmarks.tracking import errors, track
from tests import scenes
from world360 import native
from world360.engine.media import open_source
from world360.engine.tracking import Tracker, track_live
from world360.report import Report

SIZE, FOV = (320, 180), 75.0


def film(angles, fovs=FOV, size=SIZE):
    cameras = [
        native.Camera(*size, float(fov), native.rotation_from_angles(*triple))
        for triple, fov in zip(angles, np.broadcast_to(fovs, len(angles)), strict=True)
    ]
    return [native.erp_to_perspective(scenes.panorama(), c.rotation, c.fov_x, size) for c in cameras], cameras


def pan(count=30, sweep=70.0, size=SIZE, fov=FOV, **options):
    return scenes.pan(scenes.panorama(), count, size, fov, sweep, **{"pitch": 4, "roll": 2, "shake": 0.4, **options})


def sources(report):
    return tuple(report.findings[name].source for name in ("lens", "motion"))


@pytest.mark.parametrize(("size", "fov"), [(SIZE, FOV), ((180, 320), 50.0), ((641, 359), 95.0)])
def test_a_pan_gives_lens_rotation_and_gravity(size, fov):
    frames, truth = pan(size=size, fov=fov)
    tracked = track(frames)
    assert np.less(errors(tracked.cameras, truth), (0.3, 0.15, 2)).all()
    assert sources(tracked.report) == ("tracking", "rotating")
    assert tracked.report.findings["lens"].measured
    assert native.angles_from_rotation(tracked.cameras[0].rotation)[0] == pytest.approx(0, abs=1e-9)
    assert not any(camera.position.any() for camera in tracked.cameras)
    assert tracked.keyframes[0] == 0 and 4 <= len(tracked.keyframes) <= 12
    assert not len(tracked.tracker.landmarks(tracked.keyframes[1]))


def test_a_full_circle_closes():
    frames, truth = pan(75, 380)
    cameras = track(frames).cameras
    assert np.less(errors(cameras, truth), (0.03, 0.05, 2)).all()
    given = track(frames, fov_x=FOV + 1).cameras  # the misfit is shared out, not left where the ends meet
    assert errors(given, truth)[1] < 0.5


def test_a_full_circle_closes_past_a_near_wall():
    frames, truth = pan(75, 380, shake=0)
    wall = scenes.panorama()[100:280, 500:800]
    for step in range(1, 14):  # it slides by faster than the scene
        canvas = np.pad(frames[20 + step], ((0, 0), (300, 300), (0, 0)))
        canvas[:, 620 - 32 * step :][:, :150] = wall[:, 150:]
        frames[20 + step] = np.ascontiguousarray(canvas[:, 300:-300])
    tracked = track(frames)
    assert sources(tracked.report) == ("tracking", "rotating")
    assert errors(tracked.cameras[::74], truth[::74])[1] < 0.1


def test_a_given_lens_is_used_and_doubted():
    frames, _ = pan()
    tracked = track(frames, fov_x=60, exif_fov_x=50)
    assert {camera.fov_x for camera in tracked.cameras} == {60}
    assert sources(tracked.report)[0] == "option"
    assert "measures 75" in tracked.report.notes[0] or "measures 74.9" in tracked.report.notes[0]
    assert not track(frames, fov_x=FOV).report.notes


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("size", [(160, 90), (90, 160), (3, 2), (400, 6)])
def test_blank_pictures_get_a_level_camera_and_a_stated_lens(count, size):
    frames = [np.full((*size[::-1], 3), 90, np.uint8)] * count
    tracked = track(frames)
    camera = tracked.cameras[-1]
    assert len(tracked.cameras) == count
    assert max(camera.fov_x, camera.fov_y) == pytest.approx(65)
    assert np.allclose(camera.rotation, np.eye(3), atol=1e-3)
    assert sources(tracked.report) == ("default", "fixed")
    assert not any(finding.measured for finding in tracked.report.findings.values())
    assert track(frames, exif_fov_x=40).cameras[0].fov_x == 40


def test_a_tremor_is_not_taken_for_a_measurement_of_the_lens():
    tracked = track(pan(12, sweep=0, shake=0.15)[0])
    assert sources(tracked.report)[0] != "tracking"


def test_a_fixed_camera_stays_exactly_still_behind_a_large_moving_thing():
    random = np.random.default_rng(0)
    thing = cv2.resize(random.integers(256, size=(25, 32, 3), dtype=np.uint8), (130, 100))
    scene, frames = film([(40, 0, 0)])[0][0], []
    for step in range(30):
        frame = (scene * (1 - step / 100) + random.normal(0, 1.5, scene.shape)).clip(0, 255).astype(np.uint8)
        frame[30 + step : 130 + step, 40 + 3 * step : 170 + 3 * step] = thing
        frames.append(frame)
    tracked = track(frames)
    assert sources(tracked.report)[1] == "fixed"
    assert all(np.array_equal(camera.rotation, tracked.cameras[0].rotation) for camera in tracked.cameras)


def exposure(frame, index):
    return (frame * 2 ** (-index / 25)).astype(np.uint8)  # over two stops of light


def blur(frame, index):
    return cv2.blur(frame, (13, 3)) if index % 7 in (3, 4) else frame


def blackout(frame, index):
    return frame * (index not in (10, 11, 12))


def caption(frame, index):
    return cv2.putText(frame.copy(), "LIVE 12:45 channel", (8, 170), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 2)


def passer_by(frame, index):
    frame = frame.copy()
    frame[50:, 10 + 7 * index : 70 + 7 * index] = scenes.panorama()[230:360, 600:660]
    return frame


def resample(frame, move):
    y, x = np.mgrid[: SIZE[1], : SIZE[0]].astype(np.float32) - np.float32([89.5, 159.5])[:, None, None]
    x, y = move(x, y)
    return cv2.remap(frame, x + 159.5, y + 89.5, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def barrel(frame, index):
    return resample(frame, lambda x, y: np.array([x, y]) * (1 + 0.01 * (x * x + y * y) / 180**2))


def rolling_shutter(frame, index):
    return resample(frame, lambda x, y: (x + y * (0.02 + 0.01 * np.float32(np.sin(index))), y))


def stabiliser(frame, index):
    return resample(frame, lambda x, y: (x + 2 * np.float32(np.sin(index)), y + 2 * np.float32(np.cos(index))))


@pytest.mark.parametrize(
    ("trouble", "limit"),
    [
        (exposure, 0.3),
        (blur, 0.3),
        (blackout, 0.4),
        (caption, 0.3),
        (passer_by, 0.3),
        (barrel, 3),
        (rolling_shutter, 1.5),
        (stabiliser, 1.5),
    ],
)
def test_trouble_does_not_derail_a_pan(trouble, limit):
    frames, truth = pan()
    tracked = track([trouble(frame, index) for index, frame in enumerate(frames)])
    assert np.less(errors(tracked.cameras, truth), (limit, limit / 2, 2.5)).all()
    assert sources(tracked.report) == ("tracking", "rotating")
    assert not tracked.tracker.cuts


def test_a_jerk_is_followed():
    frames, truth = film([(yaw, 3, 0) for yaw in (0, 2, 4, 6, 8, 40, 42, 44, 46, 48)])
    tracked = track(frames)
    assert not tracked.tracker.cuts
    assert np.less(errors(tracked.cameras, truth)[:2], (0.5, 0.2)).all()


@pytest.mark.parametrize("pitches", [(0, -45), (5, -30), (-25, 25)])
def test_a_tilt_is_not_taken_for_a_pan_on_its_side(pitches):
    frames, truth = film([(30, pitch, 0) for pitch in np.linspace(*pitches, 24)])
    assert errors(track(frames).cameras, truth)[2] < 12


def test_a_stream_drops_a_first_guess_at_gravity_that_proves_wrong():
    angles = [(0, pitch, 0) for pitch in np.linspace(-60, 0, 24)] + [(yaw, 0, 0) for yaw in np.linspace(0, 150, 110)]
    frames, truth = film(angles)
    *_, (_, camera, _, _) = track_live(open_source(frames).frames(), SIZE, Report())
    assert camera.rotation[1] @ truth[-1].rotation[1] > np.cos(np.radians(8))


def test_a_zoom_is_followed():
    fovs = np.concatenate([np.full(15, 80.0), np.linspace(80, 55, 20), np.full(5, 55.0)])
    frames, truth = film([(yaw, 3, 0) for yaw in np.linspace(0, 70, 40)], fovs)
    tracked = track(frames)
    assert sources(tracked.report) == ("tracking", "rotating")
    assert np.less(errors(tracked.cameras, truth), (0.7, 0.3, 2)).all()


def two_shots():
    first, second = film([(yaw, 8, 0) for yaw in range(20, 80, 3)]), film([(yaw, -6, 5) for yaw in range(150, 210, 3)])
    return first[0] + second[0], first[1], second[1]


def test_a_cut_starts_a_shot_that_is_levelled_alone():
    frames, first, second = two_shots()
    assert track([caption(frame, 0) for frame in frames]).tracker.cuts == [20]
    tracked = track(frames)
    assert tracked.tracker.cuts == [20] and 20 in tracked.keyframes
    assert "frame 20" in tracked.report.notes[0]
    assert np.less(errors(tracked.cameras[:20], first), (0.3, 0.15, 3)).all()
    assert np.less(errors(tracked.cameras[20:], second), (0.3, 0.15, 4)).all()  # of 7.8°; rounding moves it by 0.4°


def test_live_tracking_reports_a_cut_once():
    live = list(track_live(open_source(two_shots()[0]).frames(), SIZE, Report()))
    assert [frame.index for frame, *_ in live] == list(range(40))
    assert [frame.index for frame, _, is_key, is_cut in live if is_cut and is_key] == [20]


@pytest.mark.parametrize("count", [0, 1, 16, 17])
def test_live_tracking_gives_every_frame_of_a_short_stream(count):
    frames = list(open_source(pan(17, 20)[0]).frames())[:count]
    assert [frame for frame, *_ in track_live(frames, SIZE, Report())] == frames


def test_live_tracking_finds_the_lens_late_without_a_jump_or_a_drift():
    sweep, truth = film([(20 + yaw, 3, 1) for yaw in np.linspace(0, 60, 25)])
    order = [0] * 18 + [*range(25), *range(23, 0, -1)] * 4
    drawn, report = [], Report()

    def frames():
        for frame in open_source([sweep[index] for index in order]).frames():
            drawn.append(frame.index)
            yield frame

    cameras = []
    for frame, camera, _, _ in track_live(frames(), SIZE, report):
        assert drawn[-1] == max(frame.index, 15)
        cameras.append(camera)
    assert sources(report) == ("tracking", "rotating")
    assert np.abs(np.diff([camera.fov_x for camera in cameras])).max() < 0.5
    true = [truth[index] for index in order]
    assert max(errors(cameras[i : i + 2], true[i : i + 2])[1] for i in range(len(order) - 1)) < 0.25
    assert np.less(errors(cameras[-48:], true[-48:]), (0.3, 0.15, 2)).all()


def test_going_back_and_forth_keeps_no_more_pictures():
    sweep = list(open_source(pan(15)[0]).frames())
    tracker, counts = Tracker(SIZE), []
    for _ in range(5):
        for frame in sweep + sweep[::-1]:
            tracker.add(frame)
        counts.append(sum(len(leg.atlas.stations) for leg in tracker._shot.legs))
    assert counts[-1] == counts[1]


@pytest.mark.parametrize(
    ("name", "motion"),
    [
        ("fixed_campus_pedestrians", "fixed"),
        ("fixed_indoor_moving_box", "fixed"),
        ("pan_portrait_rooftops", "rotating"),
        ("drone_canyon_1fps", "travelling"),
    ],
)
def test_real_clips(shared, name, motion):
    tracked = track(shared / f"data/clips/{name}.mp4")
    assert sources(tracked.report)[1] == motion
    assert tracked.cameras[-1].position.any() == (motion == "travelling")
    assert not tracked.tracker.cuts
    assert all(abs(native.angles_from_rotation(camera.rotation)[2]) < 5 for camera in tracked.cameras)
