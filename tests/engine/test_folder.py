import errno
import itertools
import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from world360.engine.folder import building_in
from world360.errors import OutputError


def build(folder, names=("panorama.jpg", "world.json"), **options):
    with building_in(folder, **{"overwrite": False} | options) as staging:
        for name in names:
            (staging / name).write_text("new")


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_other_work_is_refused_and_kept_even_when_overwriting(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    (tmp_path / "mesh.glb").write_text("mine")
    with pytest.raises(OutputError, match=r"other work \(mesh.glb\).*--overwrite"):
        build(tmp_path)
    build(tmp_path, overwrite=True)
    assert contents(tmp_path) == {"thesis.txt": "mine", "mesh.glb": "mine", "panorama.jpg": "new", "world.json": "new"}


def test_overwriting_a_world_leaves_none_of_its_files(tmp_path):
    build(tmp_path, ("panorama.mp4", "splats.ply", "world.json"))
    with pytest.raises(OutputError, match="already holds a world"):
        build(tmp_path)
    build(tmp_path, overwrite=True)
    assert set(contents(tmp_path)) == {"panorama.jpg", "world.json"}


def test_a_failed_run_changes_nothing(tmp_path):
    build(tmp_path / "old")
    before = contents(tmp_path / "old")
    for name in ("old", "new"):
        with pytest.raises(OutputError, match="No space"), building_in(tmp_path / name, overwrite=True) as staging:
            (staging / "world.json").write_text("half")
            raise OSError(errno.ENOSPC, "No space left on device")
    assert contents(tmp_path / "old") == before and not (tmp_path / "new").exists()


def test_what_a_killed_run_or_a_file_browser_left_is_not_work(tmp_path):
    (tmp_path / ".world360-partial").mkdir()
    (tmp_path / ".world360-partial" / "panorama.mp4").write_text("half")
    (tmp_path / ".DS_Store").write_text("")
    build(tmp_path)
    assert set(contents(tmp_path)) == {".DS_Store", "panorama.jpg", "world.json"}


def test_two_runs_cannot_share_a_folder(tmp_path):
    with building_in(tmp_path, overwrite=False) as staging:
        (staging / "world.json").write_text("first")
        with pytest.raises(OutputError, match="another run"):
            build(tmp_path, overwrite=True)
    assert contents(tmp_path) == {"world.json": "first"}


def test_the_input_is_never_replaced(tmp_path):
    build(tmp_path)
    with pytest.raises(OutputError, match="would replace this input"):
        build(tmp_path, overwrite=True, reading=[tmp_path / "panorama.jpg"])


def test_a_file_is_not_a_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    for folder in (tmp_path / "file", tmp_path / "file" / "below"):
        with pytest.raises(OutputError, match="file"):
            build(folder, overwrite=True)


def test_a_file_that_is_open_elsewhere_costs_nothing(tmp_path, monkeypatch):
    names = ("panorama.mp4", "splats.ply", "world.json")
    for name in names:
        (tmp_path / name).write_text("old")
    move = Path.replace

    def refusing(path, target):
        if path == tmp_path / "panorama.mp4":
            raise PermissionError(errno.EACCES, "Access is denied")
        return move(path, target)

    monkeypatch.setattr(Path, "replace", refusing)
    with pytest.raises(OutputError, match=r"panorama.mp4: cannot be replaced"):
        build(tmp_path, names, overwrite=True)
    assert contents(tmp_path) == dict.fromkeys(names, "old")


NEW = ("panorama.mp4", "splats.ply", "world.json")
OLD = ("panorama.jpg", "splats.ply", "world.json")


def killed_after(changes, folder, **options):
    """Build in a child that dies, as by kill -9, after that many changes to the disk. Returns whether it did."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    left = itertools.count(changes, -1)

    def count(event, arguments):
        if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") and next(left) == 0:
            os._exit(9)

    try:
        sys.addaudithook(count)
        build(folder, NEW, **options)
    finally:
        os._exit(0)


def fail_in(folder, **options):
    with suppress(OutputError), building_in(folder, **options):
        raise OutputError("a later run, which fails")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
class TestAKillAtAnyMoment:
    def test_lets_the_same_command_finish(self, tmp_path):
        partial = 0
        for changes in itertools.count():
            folder = tmp_path / str(changes)
            if not killed_after(changes, folder):
                break
            if not (folder / "world.json").exists():
                partial += (folder / "splats.ply").exists()
                build(folder, NEW)
            assert all((folder / name).read_text() == "new" for name in NEW)
        assert partial

    def test_even_while_recovering_leaves_the_old_world_or_the_new(self, tmp_path):
        old, new = dict.fromkeys(OLD, "old"), dict.fromkeys(NEW, "new")
        outcomes = []
        for first, second in itertools.product(range(16), range(12)):
            (folder := tmp_path / f"{first}-{second}").mkdir()
            for name in OLD:
                (folder / name).write_text("old")
            killed_after(first, folder, overwrite=True)
            killed_after(second, folder, overwrite=True)
            fail_in(folder, overwrite=True)
            outcomes.append(contents(folder))
            assert outcomes[-1] in (old, new), (first, second)
        assert old in outcomes and new in outcomes

    def test_leaves_alone_what_the_user_has_since_changed(self, tmp_path):
        edited = []
        for changes in range(16):
            killed_after(changes, folder := tmp_path / str(changes))
            if (folder / "splats.ply").exists():
                edited.append((folder / "world.json").exists())
                (folder / "splats.ply").write_text("retouched")
                with pytest.raises(OutputError, match="already holds"):
                    build(folder)
                fail_in(folder, overwrite=True)
                assert (folder / "splats.ply").read_text() == "retouched"
        assert False in edited

    def test_does_not_let_a_world_be_replaced_unasked(self, tmp_path):
        for changes in range(16):
            build(folder := tmp_path / str(changes), OLD)
            killed_after(changes, folder, overwrite=True)
            with pytest.raises(OutputError, match="already holds"):
                build(folder)
