import msgspec
import numpy as np
import pytest

from tests import runs
from tests.rooms import make_room
from tests.scenes import film, pan, panorama, psnr
from world360 import native
from world360.engine.media import save_picture
from world360.engine.training.examples import Examples, seen_by
from world360.engine.training.preparation import prepare
from world360.engine.training.recipe import RECIPES, Cameras, read_recipe
from world360.engine.training.trajectories import draw_trajectory
from world360.errors import InputError
from world360.report import no_progress


def library_of(data, tmp_path, recipe, trajectories=None):
    return prepare(data, trajectories, tmp_path / "out" / "training" / "data", recipe, no_progress)


def test_unfit_files_are_reported_and_skipped(tmp_path, caplog):
    data = runs.write_photos(tmp_path / "data", 1)
    runs.write_video(data / "good.mp4", runs.spinning(11))
    runs.write_video(data / "still.mp4", [panorama(128)] * 5)
    runs.write_video(data / "cut.mp4", runs.spinning(7) + [255 - frame for frame in runs.spinning(3)])
    runs.write_video(data / "short.mp4", runs.spinning(3))
    save_picture(data / "flat.png", panorama(256)[20:100, :100])
    save_picture(data / "blank.png", np.zeros((64, 128, 3), np.uint8), panoramic=True)
    save_picture(data / "tiny.png", panorama(128)[::2, ::2], panoramic=True)
    (data / "half.png").write_bytes((data / "0.png").read_bytes()[:900])
    (data / "empty.mp4").touch()
    (data / "gone.mp4").symlink_to(data / "nowhere")
    (data / ".DS_Store").write_bytes(b"junk")
    for _ in range(2):  # the second time, from what was kept
        caplog.clear()
        library = library_of(data, tmp_path, runs.recipe(width=96, data={"frames": 5}))
        assert [clip.frames for clip in library.clips] == [1, 5, 5, 5]
        reasons = ["still.mp4: it hardly moves", "cut.mp4: each has a cut", "short.mp4: is shorter than one clip"]
        reasons += ["flat.png: does not look like", "blank.png: it is blank", "tiny.png: is 64 pixels wide"]
        assert all(reason in caplog.text for reason in [*reasons, "half.png", "empty.mp4", "gone.mp4"])
        assert "good.mp4" not in caplog.text and "DS_Store" not in caplog.text


def test_a_clip_that_goes_bad_later_is_skipped(photos, tmp_path, caplog):
    library = library_of(photos, tmp_path, runs.recipe())
    (library.folder / library.clips[0].file).write_bytes(b"junk")
    assert len(Examples(library, runs.recipe(batch=6), 8)[0, range(6)].panoramas) == 6
    assert caplog.text.count(library.clips[0].file) == 1


def test_video_is_taken_at_the_recipes_rate(tmp_path):
    frames = runs.spinning(20)
    library = library_of(
        runs.write_video(tmp_path / "data" / "a.mp4", frames, 32).parent, tmp_path, runs.recipe(data={"frames": 5})
    )
    kept = [frame for clip in library.clips for frame in library.frames(clip)]
    assert [np.argmax([psnr(frame, other) for other in frames]) for frame in kept] == list(range(0, 20, 2))


def test_a_shaken_tilted_video_is_stored_steady_and_level(tmp_path):
    room, _ = make_room(1).render(native.Camera(1024, 512))
    turns = [native.rotation_from_angles(0, 11 + np.sin(2 * index), -8 + np.cos(3 * index)) for index in range(5)]
    runs.write_video(tmp_path / "data" / "a.mp4", [native.rotate_erp(room, turn) for turn in turns])
    recipe = runs.recipe(width=128, data={"frames": 5, "canonicalize": "videos", "least_motion": 0})
    library = library_of(tmp_path / "data", tmp_path, recipe)
    level = native.resize_erp(room, (256, 128))
    assert min(psnr(frame, level) for frame in library.frames(library.clips[0])) > 25
    assert psnr(native.rotate_erp(level, native.rotation_from_angles(0, 2)), level) < 25


def test_captions_are_given_or_described(tmp_path, monkeypatch):
    data = runs.write_photos(tmp_path / "data", 2)
    (data / "0.txt").write_bytes("\ufeffA café\r\nby a lake\r\n".encode())
    captions = [clip.caption for clip in library_of(data, tmp_path, runs.recipe(data={"caption": "a place"})).clips]
    assert captions == ["A café by a lake", "a place"]
    monkeypatch.setattr("world360.engine.training.preparation.describe", lambda picture, model: f"{model} saw it")
    captions = [clip.caption for clip in library_of(data, tmp_path, runs.recipe(data={"captioner": "eye"})).clips]
    assert captions == ["A café by a lake", "eye saw it"]


def test_the_source_is_what_the_target_shows_at_yaw_0(photos, tmp_path):
    cameras = {"fov": [80, 80], "pitch": 0, "roll": 0, "aspects": [1], "source_share": 0.125}
    recipe = runs.recipe(width=128, batch=6, cameras=cameras, augment={"mirror": 0.5, "colour": 1, "swap_ground": 0.5})
    batch = Examples(library_of(photos, tmp_path, recipe), recipe, 8)[0, range(6)]
    for target, source in zip(batch.panoramas[:, 0].numpy(), batch.sources[:, 0].numpy(), strict=True):
        assert psnr(native.erp_to_perspective(target, np.eye(3), 80, (32, 32)), source) > 35
    assert len({target.numpy().tobytes() for target in batch.panoramas}) == 6


@pytest.mark.parametrize("any_yaw", [False, True])
def test_projected_input_lies_ahead_or_anywhere(photos, tmp_path, any_yaw):
    tables = {"model": {"conditioning": "projected"}, "augment": {"remembered": 0}, "cameras": {"pitch": 0}}
    recipe = runs.recipe(batch=200, **tables)
    horizon = Examples(library_of(photos, tmp_path, recipe), recipe, 8, any_yaw)[0, range(200)].seen[:, 0, 16].float()
    ahead, behind = horizon.mean(0)[[32, 0]].tolist()
    assert (ahead, behind) == (pytest.approx((75 / 360, 75 / 360), abs=0.08) if any_yaw else (1, 0))


def test_dropout_and_noise_levels(photos, tmp_path):
    recipe = runs.recipe(batch=600, width=32, data={"caption": "words"}, model={"conditioning": "projected"})
    library = library_of(photos, tmp_path, recipe)
    library.text = lambda caption: caption
    batch = Examples(library, recipe, 8)[0, range(600)]
    assert batch.shown.float().mean() == pytest.approx(0.9, abs=0.04)
    assert batch.texts.count("") / 600 == pytest.approx(0.1, abs=0.04)
    assert batch.sigmas.median() == pytest.approx(3 / 4, abs=0.03)


def test_the_mask_is_where_the_picture_lands():
    rotation = native.rotation_from_angles(170, 40, 12)
    _, inset = native.perspective_to_erp(np.zeros((90, 160, 3), np.uint8), rotation, 100, (128, 64))
    assert (seen_by(rotation, 100, 16 / 9, (128, 64)) != (inset > 0)).sum() <= 2


def test_trajectories_are_simulated_and_tracked_at_80_to_20(tmp_path, photos):
    (tmp_path / "pans").mkdir()
    film(tmp_path / "pans" / "pan.mp4", pan(panorama(), 33, (320, 180), 75, sweep=32)[0], fps=32)
    (tracked,) = library_of(photos, tmp_path, runs.recipe(), tmp_path / "pans").trajectories
    random = np.random.default_rng(0)
    paths = [draw_trajectory(Cameras(), [tracked], 5, random) for _ in range(500)]
    angles = np.array([[native.angles_from_rotation(rotation) for rotation in path] for path in paths])
    real = np.abs(angles[..., 0] - [0, 2, 4, 6, 8]).max(axis=1) < 0.3  # a degree a frame, at half the rate
    assert real.mean() == pytest.approx(0.2, abs=0.05)
    assert np.abs(angles[:, 0, 0]).max() < 1e-6
    np.testing.assert_allclose(np.abs(angles[~real, 0, 1:]).max(axis=0), [60, 15], rtol=0.03)
    assert len(draw_trajectory(Cameras(tracked=1), [tracked], 81, random)) == 81


def test_the_papers_recipes():
    video, image = read_recipe("paper-video"), read_recipe("paper-image")
    assert [(stage.width, stage.steps, stage.batch) for stage in video.stages] == [
        (512, 10_000, 64),
        (1024, 10_000, 64),
    ]
    assert [(stage.width, stage.steps, stage.batch) for stage in image.stages] == [(2048, 50_000, 512)]
    assert (video.rate_at(499), video.rate_at(19_999), image.rate_at(1000)) == pytest.approx((5e-6, 1e-5, 5e-5))
    assert msgspec.structs.astuple(video.sampling) == (50, 3, 3, 2)
    assert msgspec.structs.astuple(image.sampling) == (50, 3.16, 2, 1.5)
    for recipe in (video, image):
        assert (recipe.cameras.fov, recipe.cameras.pitch, recipe.cameras.roll) == ((30, 120), 60, 15)


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.stem)
def test_recipes_saved_on_windows_read_the_same(path, tmp_path):
    (tmp_path / "saved.toml").write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert read_recipe(tmp_path / "saved.toml") == read_recipe(path.stem)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("clip = 1.0", "clipp = 1.0", "unknown field `clipp` - at `optimiser`"),
        ("width = 512", "width = 500", r"multiple of 32 - at `stages\[0\].width`"),
        ("1e-5", "nan", "optimiser.learning_rate"),
        ("Wan-AI/", "C:\\models\\", "line 4"),
        ("Wan-AI/", "C:\\new\\tuned-", "single quotes"),
        ('base = "', '# "', "name a `base`"),
    ],
)
def test_a_bad_recipe_names_its_fault(tmp_path, old, new, message):
    (tmp_path / "bad.toml").write_text((RECIPES / "paper-video.toml").read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(InputError, match=f"bad.toml: .*{message}"):
        read_recipe(tmp_path / "bad.toml")
