import errno
import json
import logging
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.rooms import make_room, walk
from tests.scenes import film, pan, panorama
from world360 import engine
from world360.engine.journal import Entries, Journal
from world360.engine.media import VideoWriter, open_source
from world360.errors import OutputError

QUICK = {"generator": "patch", "width": 128, "splats": False}


@pytest.fixture(scope="module")
def long_pan(tmp_path_factory):
    frames, _ = pan(panorama(), 300, (160, 120), 70, sweep=90)
    dimmed = ((frame * gain).astype(np.uint8) for frame, gain in zip(frames, np.linspace(1, 0.7, 300), strict=True))
    return film(tmp_path_factory.mktemp("pan") / "pan.mp4", dimmed)


def interrupt(source, output, stage, done, **options):
    def progress(*now):
        if now[0] == stage and now[1] >= done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.generate_world(source, output, progress=progress, **options)


def resume(source, output, **options):
    """The world, and the first count that each stage reported."""
    firsts = {}
    world = engine.generate_world(source, output, progress=lambda *now: firsts.setdefault(*now[:2]), **options)
    assert {path.name for path in output.iterdir()} == {path.name for path in world.files}
    return world, firsts


def assert_same(world, other):
    assert world.record == other.record
    np.testing.assert_array_equal(world.skybox, other.skybox)
    for ours, theirs in zip(world.frames(), other.frames(), strict=True):
        assert np.array_equal(ours.image, theirs.image) and np.array_equal(ours.observed, theirs.observed)


def test_a_killed_run_carries_on_and_gives_the_same_world(long_pan, tmp_path):
    script = f"""
import os, sys
from world360 import engine
engine.generate_world(*sys.argv[1:], progress=lambda *now: now[:2] == ("Panorama", 280) and os._exit(9), **{QUICK})
"""
    assert subprocess.run([sys.executable, "-c", script, long_pan, tmp_path]).returncode == 9
    assert all(path.name.startswith(".") for path in tmp_path.iterdir())
    world, firsts = resume(long_pan, tmp_path, **QUICK)
    assert firsts == {"Panorama": 244}
    assert_same(world, engine.generate_world(long_pan, **QUICK))
    assert [frame.time for frame in open_source(world.panorama_path).frames()] == pytest.approx(np.arange(300) / 30)


def test_a_walk_carries_on_in_its_frames_and_then_in_its_splats(tmp_path):
    room, options = make_room(5), QUICK | {"splats": True, "preset": "draft"}
    clip = film(tmp_path / "walk.mp4", (room.render(camera)[0] for camera in walk(5, 90, (320, 180), 80, length=2)))
    interrupt(clip, tmp_path / "out", "Panorama", 85, **options)
    interrupt(clip, tmp_path / "out", "Splats", 1, **options)
    world, firsts = resume(clip, (tmp_path / "out").rename(tmp_path / "moved"), **options)
    assert firsts == {"Panorama": 90, "Splats": 2} and world.report.findings["depth"].measured
    assert_same(world, unbroken := engine.generate_world(clip, **options))
    assert world.splats.to_ply() == unbroken.splats.to_ply()


def test_a_video_model_carries_on_from_its_last_window(shared, long_pan, tmp_path):
    options = {"model": shared / "models/mini-vace", "steps": 1, "guidance": 1, "width": 128, "splats": False}
    interrupt(long_pan, tmp_path, "Panorama", 156, frames=170, **options)
    world, firsts = resume(long_pan, tmp_path, frames=170, **options)
    assert 150 <= firsts["Panorama"] <= 153
    assert_same(world, engine.generate_world(long_pan, frames=170, **options))


@pytest.mark.parametrize("change", ["setting", "input"])
def test_a_change_starts_afresh(tmp_path, caplog, change):
    clip = film(tmp_path / "clip.mp4", pan(panorama(), 5, (160, 120), 70, sweep=4)[0])
    interrupt(clip, tmp_path / "out", "Panorama", 2, **QUICK)
    if change == "input":
        film(clip, pan(panorama(), 6, (160, 120), 70, sweep=4)[0])
    with caplog.at_level(logging.INFO, "world360"):
        _, firsts = resume(clip, tmp_path / "out", seed=int(change == "setting"), **QUICK)
    assert firsts["Tracking"] == 1 and "Starting afresh" in caplog.text


def test_pieces_join_at_a_varying_rate(tmp_path):
    times = np.cumsum([0, *np.random.default_rng(0).choice([0.01, 0.04, 0.3], 250)])
    with VideoWriter(tmp_path / "clip.mp4", (160, 120), 10) as video:
        for image, time in zip(pan(panorama(), len(times), (160, 120), 70, sweep=40)[0], times, strict=True):
            video.write(image, time)
    world = engine.generate_world(tmp_path / "clip.mp4", **QUICK)
    for path in (world.panorama_path, world.observed_path):
        assert [frame.time for frame in open_source(path).frames()] == pytest.approx(times, abs=1e-3)
    assert [f["time"] for f in json.loads((world.folder / "world.json").read_text())["frames"]] == pytest.approx(times)


def test_saving_again_and_again_takes_a_small_share_of_the_time(tmp_path, monkeypatch):
    entries, now, saves = Entries(tmp_path), [0], []
    monkeypatch.setattr("world360.engine.journal.time", SimpleNamespace(monotonic=lambda: now[0]))

    def slowly():
        saves.append(now[0])
        now[0] += 2
        return saves

    while now[0] < 250:
        entries.save_if_due("entry", slowly)
        now[0] += 1
    assert entries.load("entry") == [0, 100, 200]


def test_a_planted_journal_runs_nothing(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    Journal(tmp_path / "work", "job").commit()
    (tmp_path / "work/state.journal").write_bytes(pickle.dumps(Planted()))
    assert Journal(tmp_path / "work", "job").state == {} and not (tmp_path / "ran").exists()


def test_a_disk_that_fills_with_the_splats_loses_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    clip = film(tmp_path / "pan.mp4", pan(panorama(), 3, (160, 120), 70, sweep=2)[0])
    options = QUICK | {"splats": True, "preset": "draft"}
    with monkeypatch.context() as patched, pytest.raises(OutputError, match="No space left"):
        patched.setattr("world360.native.ply.encode", full)
        engine.generate_world(clip, tmp_path / "out", **options)
    world, firsts = resume(clip, tmp_path / "out", **options)
    assert len(world.splats) > 1000 and not {"Tracking", "Splats"} & set(firsts)


@pytest.mark.parametrize("kept", [0, 200, -1])
def test_an_entry_that_a_power_cut_left_short_starts_the_run_afresh(long_pan, tmp_path, kept):
    interrupt(long_pan, tmp_path, "Panorama", 2, frames=5, **QUICK)
    entry = next(tmp_path.rglob("track.journal"))
    entry.write_bytes(entry.read_bytes()[:kept])
    assert "Tracking" in resume(long_pan, tmp_path, frames=5, **QUICK)[1]


def test_another_part_of_a_source_is_another_job(long_pan, tmp_path):
    interrupt(open_source(long_pan, end=0.2), tmp_path, "Panorama", 2, **QUICK)
    assert "Tracking" in resume(open_source(long_pan, start=5, end=5.2), tmp_path, **QUICK)[1]
