import json

import cv2
import numpy as np
import pytest

from tests.scenes import film, pan, panorama, psnr
from tests.stream.helpers import free_endpoint
from world360 import engine, native, stream
from world360.engine.cli import main
from world360.engine.locating import Locator, find_camera
from world360.engine.media import open_source, save_picture
from world360.engine.serving import play_source
from world360.engine.settings import Settings
from world360.errors import InputError
from world360.native.matching import linearise, sweep


def miss(found, truth):
    """The larger of the lens's error and the angle between the rotations, in degrees."""
    turn = np.linalg.norm(cv2.Rodrigues(found.rotation.T @ truth.rotation)[0])
    return max(abs(found.fov_x - truth.fov_x), np.degrees(turn))


def photo(size, fov, *angles):
    camera = native.Camera(*size, fov, native.rotation_from_angles(*angles))
    return native.erp_to_perspective(panorama(), camera.rotation, fov, size), camera


@pytest.mark.parametrize(
    "view",
    [
        ((320, 180), 75, 40, 5, 3),
        ((180, 320), 35, 179, -10, -14),  # across the wrap
        ((300, 300), 120, -100, 55, 30),  # over a pole
        ((640, 200), 90, 200, -45, -40),
    ],
)
def test_the_search_recovers_a_camera(view):
    picture, truth = photo(*view)
    match = Locator(picture, panorama()).search()
    assert miss(match.camera, truth) < 0.1 and match.is_close and match.camera.size == truth.size


def test_a_tiny_blurred_and_tinted_panorama_serves():
    picture, truth = photo((32, 32), 90, 50, 12, -8)
    tiny = cv2.GaussianBlur(native.resize_erp(panorama(), (64, 32)), (0, 0), 0.7)
    assert miss(find_camera(picture, (tiny * [0.85, 0.95, 0.8] + [20, 5, 15]).astype(np.uint8)), truth) < 4


def test_a_given_lens_is_kept():
    picture, truth = photo((160, 90), 60, 30, 0, 0)
    found = find_camera(picture, panorama(), 61)
    assert found.fov_x == pytest.approx(61) and miss(found, truth) < 1.01


@pytest.mark.parametrize("scene", [np.full((64, 128, 3), 90, np.uint8), panorama()[::-8, ::8]])
def test_a_picture_that_is_not_there_is_no_close_match(scene):
    assert not Locator(photo((160, 90), 60, 50, 5, 0)[0], scene).search().is_close


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (64, 64)])
def test_a_blank_picture_of_any_shape_is_no_close_match(size):
    match = Locator(np.zeros((*size, 3), np.uint8), panorama()[::16, ::16]).search()
    assert not match.is_close and np.isfinite(match.camera.rotation).all()


@pytest.mark.parametrize("scene", [np.zeros((32, 64), np.uint8), np.zeros((8, 16, 3), np.uint8)])
def test_an_unusable_panorama_is_refused(scene):
    with pytest.raises(InputError, match="panorama"):
        find_camera(np.zeros((9, 9, 3), np.uint8), scene)


def test_the_kernels_agree_with_numpy_and_with_finite_differences():
    random = np.random.default_rng(0)
    slopes = random.normal(0, 50, (3, 3))
    scene = (native.Camera(512, 256).rays() @ slopes).transpose(2, 0, 1).astype(np.float32, order="C")
    points, weights, colours = random.uniform(-1, 1, (20, 2)), np.full(20, 0.05), random.normal(size=(20, 3))
    tilt = native.rotation_from_angles(0, 30, 10)

    def seen(rotation, reach=0.7):
        rays = np.column_stack([points * reach, np.ones(20)]) @ rotation.T
        values = rays / np.linalg.norm(rays, axis=1, keepdims=True) @ slopes
        return values - values.mean(axis=0)

    turned = seen(native.rotation_from_angles(90) @ tilt)
    sums = sweep(scene, points, colours - colours.mean(axis=0), weights, tilt[None], 0.7)[0, 3:, 128]
    np.testing.assert_allclose(sums, [np.square(turned).sum() / 20, (turned * colours).sum() / 20], 0.02, 0.3)
    nudged = [*(seen(cv2.Rodrigues(step)[0] @ tilt) for step in np.eye(3) * 1e-5), seen(tilt, 0.7 * (1 + 1e-5))]
    expected = np.stack([seen(tilt), *((each - seen(tilt)) / 1e-5 for each in nudged)], axis=-1)
    np.testing.assert_allclose(linearise(scene, points, weights, tilt[None], np.array([0.7]))[0][0], expected, atol=2)


class Oracle:
    """Draws the true panorama, and takes no camera."""

    name, needs_cameras = "oracle", False

    def __init__(self, width=256, fps=16.0, scene=None):
        self.size, self.fps, self.overlap, self.windows = (width, width // 2), fps, 9 if fps else 0, []
        self.scene = native.resize_erp(panorama() if scene is None else scene, self.size)

    def generate(self, window):
        self.windows.append(window)
        yield from [self.scene] * len(window)


@pytest.fixture(autouse=True)
def no_tracker(monkeypatch):
    monkeypatch.delattr("world360.engine.shots.Tracker")
    monkeypatch.delattr("world360.engine.shots.track_live")


def test_a_video_is_located_over_windows_and_laid_on_top():
    frames, truth = pan(panorama(), 40, (240, 136), 70, sweep=50, pitch=6, roll=-4, shake=0.7)
    oracle = Oracle()
    made = list(engine.stream_world(frames, fps=30, generator=oracle, width=1024))
    assert max(miss(frame.camera, camera) for frame, camera in zip(made, truth, strict=True)) < 0.4
    assert len({frame.camera.fov_x for frame in made}) == 1
    first, second = oracle.windows
    assert len(first.sources) == len(first) and not first.cameras and not first.labels.any()
    assert (second.pixels[:9] == oracle.scene).all() and second.keep[:9].all() and not second.keep[9:].any()
    seen, blurred = made[-1].observed, native.resize_erp(oracle.scene, (1024, 512))
    assert psnr(made[-1].image[seen], panorama()[seen]) > psnr(blurred[seen], panorama()[seen]) + 3


def test_a_coarse_panorama_adds_no_jitter():
    frames, truth = pan(panorama(), 12, (160, 120), 80, sweep=15, shake=1)
    found = np.array([frame.camera.rotation for frame in engine.stream_world(frames, generator=Oracle(64), width=256)])
    errors = [cv2.Rodrigues(rotation @ camera.rotation.T)[0] for rotation, camera in zip(found, truth, strict=True)]
    assert np.degrees(np.abs(np.diff(errors, axis=0)).max()) < 0.25  # a pixel is 5.6°


def test_a_still_generator_follows_a_pan_and_remembers_it(tmp_path):
    frames, truth = pan(panorama(), 12, (160, 120), 60, sweep=50)
    oracle = Oracle(fps=None)
    world = engine.generate_world(film(tmp_path / "pan.mp4", frames), generator=oracle, width=256, splats=False)
    assert len(oracle.windows) == 1 and miss(world.cameras[-1], truth[-1]) < 0.5
    assert list(world.frames())[-1].observed[64, 115:178].all()  # yaw -18° to 70°
    assert world.report.findings["lens"].measured and world.report.findings["gravity"].measured


def test_a_poor_match_is_not_called_measured():
    oracle = Oracle(fps=None, scene=panorama()[::-1])
    world = engine.generate_world(photo((160, 120), 60, 50, 5, 0)[0], generator=oracle, width=256, splats=False)
    assert {world.record.assumed[name].source for name in ("lens", "gravity")} == {"poor_match"}
    assert "may not line up" in " ".join(world.report.notes)


def test_each_shot_has_its_own_lens():
    (wide, first), (narrow, second) = photo((160, 120), 90, 50, 25, 0), photo((160, 120), 55, 200, -20, 0)
    made = list(engine.stream_world([wide, wide, narrow, narrow], generator=Oracle(fps=None), width=256))
    assert [frame.shot for frame in made] == [0, 0, 1, 1]
    assert miss(made[1].camera, first) < 0.5 and miss(made[3].camera, second) < 0.5


def test_a_live_source_is_refused():
    with pytest.raises(InputError, match="live source"):
        engine.stream_world(pan(panorama(), 2, (64, 48), 60)[0], live=True, generator=Oracle())


def test_a_file_is_served_although_its_frames_must_wait(tmp_path):
    clip, endpoint = film(tmp_path / "pan.mp4", pan(panorama(), 5, (64, 48), 80)[0]), free_endpoint()
    with stream.Subscriber(endpoint) as subscriber:
        with stream.Publisher(endpoint) as publisher:
            play_source(open_source(clip), publisher, Settings(generator=Oracle(), width=128), wait=True)
        assert [frame.index for frame in subscriber] == list(range(5))


def test_an_interrupted_run_carries_on_with_the_same_cameras(tmp_path, monkeypatch):
    frames, truth = pan(panorama(), 84, (64, 48), 80, sweep=40)
    clip, oracle = film(tmp_path / "pan.mp4", frames, 16), Oracle(128)
    monkeypatch.setattr("world360.engine.api.load_generator", lambda *_, **__: oracle)

    def interrupt(stage, done, total):
        if done == 83:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.generate_world(clip, tmp_path / "world", width=128, splats=False, progress=interrupt)
    world = engine.generate_world(clip, tmp_path / "world", width=128, splats=False)
    assert [window.index for window in oracle.windows] == [0, 1, 1]
    assert len({camera.fov_x for camera in world.cameras}) == 1 and miss(world.cameras[-1], truth[-1]) < 1.5
    assert "84 of 84" in world.report.findings["gravity"].detail


def test_calibrate_asks_a_model(tmp_path, monkeypatch, capsys):
    save_picture(tmp_path / "photo.png", photo((160, 120), 64, 0, 14, -6)[0])
    monkeypatch.setattr("world360.engine.generators.registry.load_generator", lambda *_, **__: Oracle(fps=None))
    assert not main(["calibrate", str(tmp_path / "photo.png"), "--model", "oracle", "--json"])
    found = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose([found[name] for name in ("fov_x", "pitch", "roll")], [64, 14, -6], atol=0.3)
    assert found["lens"]["source"] == "located"
