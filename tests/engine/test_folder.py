import errno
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
