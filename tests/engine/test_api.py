import gc
import json
import subprocess
import sys
from operator import length_hint

import cv2
import numpy as np
import psutil
import pytest

from tests.scenes import film, pan, panorama, psnr
from tests.stream.helpers import free_endpoint
from world360 import engine, native
from world360.engine.media import open_source, read_picture, save_picture
from world360.errors import InputError, ModelError, OutputError

QUICK = {"generator": "patch", "width": 256, "splats": False}


def small_pan(count, **options):
    return pan(panorama(), count, (240, 180), 70, sweep=min(count - 1, 90), **options)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    scene = cv2.GaussianBlur(panorama(), None, 0.6)  # as a lens would; the raw scene has pure colour in single pixels
    frames, cameras = pan(scene, 40, (480, 270), 70, sweep=70, pitch=5, shake=0.4)
    world = engine.generate_world(film(folder / "clip.mp4", frames), folder / "out", generator="patch", width=1024)
    return world, [frame.image for frame in open_source(folder / "clip.mp4").frames()], cameras


def test_the_folder_holds_the_whole_world_and_nothing_else(made):
    world, _, cameras = made
    expected = "panorama.mp4 observed.mp4 skybox.png splats.ply splats.spz mesh.glb preview.jpg world.json"
    assert set(expected.split()) <= {path.name for path in world.folder.iterdir()} == {p.name for p in world.files}
    record = json.loads((world.folder / "world.json").read_text())
    assert (record["format"], record["generator"], record["fps"], record["input"]) == (1, "patch", 30, "clip.mp4")
    assert record["measured"]["lens"]["source"] == "tracking" and "depth" in record["assumed"]
    for index, (frame, camera) in enumerate(zip(record["frames"], cameras, strict=True)):
        assert frame["time"] == pytest.approx(index / 30, abs=1e-4) and frame["fov_x"] == pytest.approx(70, abs=0.3)
        assert np.abs(np.array(frame["rotation"]) - camera.rotation).max() < np.radians(2)


def test_the_input_comes_back_out_of_the_panorama(made):
    world, frames, _ = made
    for frame, original in zip(engine.World.open(world.folder).frames(), frames, strict=True):
        size = (240, 135)  # the panorama's pixel density
        view = native.erp_to_perspective(frame.image, frame.camera.rotation, frame.camera.fov_x, size)
        assert psnr(view, native.resize.resize(original, size)) > 32
        assert frame.observed[256, 512:700].all() and not frame.observed[:, 0].any()


def test_the_fill_holds_still_and_the_splats_show_it(made):
    world = made[0]
    first, last = world.panorama_at(0), world.panorama_at(world.times[-1])
    assert psnr(first[:, :100], last[:, :100]) > 42
    behind = native.Camera(240, 240, 90, native.rotation_from_angles(180))
    expected = native.erp_to_perspective(world.skybox, behind.rotation, 90, behind.size)
    assert psnr(native.render_splats(world.splats, behind), expected) > 27


@pytest.mark.parametrize("count", [1, 2, 80, 81, 82, 300])
def test_clips_of_any_length(tmp_path, count):
    clip = film(tmp_path / "clip.mp4", small_pan(count)[0])
    world = engine.generate_world(clip, **QUICK)
    assert world.panorama_path.name == "panorama.mp4"
    assert len(world.cameras) == len(list(world.frames())) == count
    assert [frame.index for frame in engine.stream_world(clip, **QUICK)] == list(range(count))


def test_a_photo_gives_pictures_and_with_frames_a_video(tmp_path):
    save_picture(tmp_path / "photo.png", small_pan(1)[0][0])
    world = engine.generate_world(tmp_path / "photo.png", fov=70, **QUICK)
    assert (world.panorama_path.name, world.observed_path.name) == ("panorama.jpg", "observed.png")
    assert world.report.findings["lens"].source == "option" and not world.report.findings["lens"].measured
    assert read_picture(world.observed_path)[64].mean() / 255 == pytest.approx(70 / 360, abs=0.01)
    assert len(list(engine.generate_world(tmp_path / "photo.png", frames=5, **QUICK).frames())) == 5


@pytest.mark.parametrize("fov", [60, 80, 100])
def test_a_photo_s_mask_comes_back_as_it_was_saved(fov):
    world = engine.generate_world(small_pan(1)[0][0], fov=fov, **QUICK)
    assert np.array_equal(next(world.frames()).observed, read_picture(world.observed_path)[..., 0] > 127)


def test_arrays_and_iterators_are_sources_and_the_seed_decides_the_fill():
    frames, _ = small_pan(20)
    worlds = [engine.generate_world(np.stack(frames), seed=seed, fps=10, **QUICK) for seed in (1, 1, 2)]
    assert worlds[0].times[-1] == pytest.approx(1.9)
    assert np.array_equal(worlds[0].skybox, worlds[1].skybox) and psnr(worlds[0].skybox, worlds[2].skybox) < 35
    assert len(engine.generate_world(iter(frames), frames=12, **QUICK).times) == 12


def test_a_stream_starts_before_its_source_ends_and_its_frames_can_be_kept():
    source = iter(small_pan(120)[0])
    stream = engine.stream_world(source, **QUICK)
    first = next(stream)
    kept = first.image.copy()
    assert length_hint(source) > 60
    *_, last = stream
    assert np.array_equal(first.image, kept) and last.observed.sum() > first.observed.sum()


@pytest.mark.parametrize("make", [lambda frames: frames, iter])
def test_a_cut_starts_a_world_of_its_own(make):
    second = [255 - image for image in pan(panorama(seed=1), 20, (240, 180), 70, sweep=20)[0]]
    world = engine.generate_world(make(small_pan(10)[0] + second), **QUICK)
    assert world.record.shots == [0, 10]
    assert [(frame.index, frame.shot) for frame in world.frames(start=0.29)][:2] == [(9, 0), (10, 1)]
    assert psnr(world.skybox, world.panorama_at(world.times[20])) > 25
    assert psnr(read_picture(world.folder / "shots/000/skybox.png"), world.panorama_at(0)) > 25


def test_another_process_receives_frames_and_splats(tmp_path):
    client = """
import sys
from world360 import stream
with stream.Subscriber(sys.argv[1], timeout=300) as messages:
    print("ready", flush=True)
    for message in messages:
        print(message.index) if isinstance(message, stream.Frame) else message.save(sys.argv[2])
"""
    endpoint, received = free_endpoint(), tmp_path / "received.ply"
    with subprocess.Popen([sys.executable, "-c", client, endpoint, received], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"ready"
        world = engine.generate_world(small_pan(12)[0], publish=endpoint, generator="patch", width=256)
        assert list(map(int, process.stdout.read().split())) == list(range(12))
    assert process.returncode == 0 and len(native.Splats.load(received)) == len(world.splats)


def test_many_calls_and_failures_leak_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    clip, process = film(tmp_path / "clip.mp4", small_pan(6)[0]), psutil.Process()

    def give_up(stage, done, total):
        if (stage, done) == ("Panorama", 3):
            raise KeyboardInterrupt

    def usage_after(calls):
        for _ in range(calls):
            engine.generate_world(clip, **QUICK | {"width": 128})
            with pytest.raises(KeyboardInterrupt):
                engine.generate_world(clip, progress=give_up, **QUICK | {"width": 128})
        gc.collect()
        return np.array([process.memory_info().rss / 2**20, process.num_threads(), len(process.open_files())])

    before = usage_after(3)
    assert (usage_after(8) - before <= (20, 2, 0)).all()
    assert list(tmp_path.iterdir()) == [clip]


def test_progress_reaches_the_end_of_each_stage():
    stages = {}
    engine.generate_world(small_pan(5)[0], progress=lambda stage, *counts: stages.update({stage: counts}), **QUICK)
    assert stages["Tracking"] == stages["Panorama"] == (5, 5)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"width": 1001}, InputError, "multiple of 4"),
        ({"width": 100_000}, InputError, "from 64 to 8192"),
        ({"fov": float("nan")}, InputError, "fov must be"),
        ({"frames": 0}, InputError, "at least 1"),
        ({"start": 2, "end": 1}, InputError, "after start"),
        ({"generator": "magic"}, InputError, "one of auto"),
        ({"model": "somewhere"}, ModelError, "takes no model"),
        ({"source": None}, InputError, "nothing to start from"),
        ({"source": None, "prompt": "a beach"}, ModelError, "a prompt alone needs"),
        ({"output": __file__}, OutputError, "is a file"),
    ],
)
def test_bad_options_are_typed_errors_and_write_nothing(tmp_path, options, error, words):
    with pytest.raises(error, match=words):
        engine.generate_world(**{"source": small_pan(2)[0], "output": tmp_path / "out"} | QUICK | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_record_saved_on_windows_reads_the_same(made, tmp_path, encoding):
    text = (made[0].folder / "world.json").read_text()
    (tmp_path / "world.json").write_text(text, encoding=encoding, newline="\r\n")
    assert engine.World.open(tmp_path).record == made[0].record


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "not a finished world"),
        ("{", "cannot be read"),
        ('{"format": 2}', "format 2"),
        ('{"format": 1}', "missing"),
    ],
)
def test_what_is_not_a_world_says_why(tmp_path, text, words):
    if text:
        (tmp_path / "world.json").write_text(text)
    with pytest.raises(InputError, match=words):
        engine.World.open(tmp_path)


def test_surroundings_stand_wherever_nothing_was_seen(tmp_path):
    mended = np.full((100, 200, 3), (20, 200, 90), np.uint8)
    save_picture(tmp_path / "mended.png", mended)
    save_picture(tmp_path / "square.png", mended[:, :100])
    frames, _ = small_pan(5)
    skybox = engine.generate_world(frames, surroundings=tmp_path / "mended.png", fov=70, **QUICK).skybox
    assert (skybox[:, :40] == mended[0, 0]).all() and psnr(skybox[54:74, 118:138], mended[0, 0]) < 15
    with pytest.raises(InputError, match=r"square.png: is 100×100"):
        engine.generate_world(frames, surroundings=tmp_path / "square.png", **QUICK)


@pytest.mark.parametrize("fade", [[0], np.linspace(0, 1, 15)])
def test_a_fade_does_not_darken_the_world(fade):
    (picture,), _ = small_pan(1)
    frames = [(picture * gain).astype(np.uint8) for gain in (*fade, *[1] * 40, 0)]
    behind = np.s_[:, :40]
    plain = engine.generate_world([picture] * 2, fov=70, **QUICK).skybox[behind].mean()
    assert engine.generate_world(frames, fov=70, **QUICK).skybox[behind].mean() > 0.75 * plain
    assert list(engine.stream_world(frames, fov=70, **QUICK))[-2].image[behind].mean() > 0.75 * plain


def test_a_failed_3d_world_keeps_the_panorama(monkeypatch):
    def fail(folder, *_):
        (folder / "splats.ply").write_text("half a world")
        raise RuntimeError("CUDA out of memory\nand much advice")

    monkeypatch.setattr("world360.engine.scene.build.write_scene", fail)
    world = engine.generate_world(small_pan(2)[0], **QUICK | {"splats": True})
    assert world.report.notes[-1] == "No 3D world was made: CUDA out of memory"
    assert len(list(world.frames())) == 2 and not (world.folder / "splats.ply").exists()


def test_a_retouched_skybox_is_never_overwritten(tmp_path):
    engine.generate_world(small_pan(2)[0], tmp_path, **QUICK)
    with pytest.raises(OutputError, match="would replace this input"):
        engine.generate_world(small_pan(2)[0], tmp_path, surroundings=tmp_path / "skybox.png", overwrite=True, **QUICK)


def test_what_moves_is_not_copied_round_the_sphere():
    (picture,), _ = small_pan(1)
    frames = [picture.copy() for _ in range(12)]
    for index, frame in enumerate(frames):
        frame[70:110, 10 + 18 * index : 26 + 18 * index] = (255, 0, 255)
    skybox = engine.generate_world(frames, fov=70, fps=2, **QUICK | {"width": 512}).skybox.astype(int)
    columns = np.flatnonzero((skybox[..., 0] + skybox[..., 2] - 2 * skybox[..., 1] > 350).any(axis=0))
    assert 0 < np.ptp(columns) < 12  # only where it is in the live picture
