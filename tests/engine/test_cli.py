import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from tests.scenes import film, pan, panorama
from world360 import engine
from world360.engine.batch import folder_names
from world360.engine.cli import main


def test_help_loads_nothing_heavy():
    code = "import sys; from world360.engine.cli import _parser; _parser().format_help(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "world360.engine.commands.generate" in loaded
    assert not loaded & {"numpy", "numba", "torch", "cv2", "av", "zmq", "aiohttp"}


def test_every_setting_is_a_flag(capsys):
    with pytest.raises(SystemExit):
        main(["generate", "--help"])
    usage = capsys.readouterr().out
    assert all(f"-{field.name.replace('_', '-')}" in usage for field in fields(engine.Settings))


@pytest.mark.parametrize("content", [None, b"", b"plain text, not a video"])
def test_bad_input_is_one_line_that_names_the_file(tmp_path, capfd, content):
    clip = tmp_path / "my [red]clip.mp4"
    if content is not None:
        clip.write_bytes(content)
    assert main(["generate", str(clip), "-o", str(tmp_path / "out")]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert str(clip) in line and not (tmp_path / "out").exists()


def test_the_demo_makes_a_world_once(tmp_path, capfd):
    command = ["demo", "-o", str(tmp_path), "--frames", "12", "--width", "256", "--generator", "patch"]
    assert main(command) == 0
    summary = capfd.readouterr().out
    assert "12 frames at 256×128" in summary and "splats.ply" in summary and "lens" in summary
    assert len(engine.World.open(tmp_path).splats) > 1000
    assert main(command) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert "--overwrite" in line


def test_many_inputs_carry_on_past_a_bad_one_and_are_shared_out(tmp_path, capfd, monkeypatch):
    frames, _ = pan(panorama(), 2, (160, 120), 70, sweep=1)
    clips = [film(tmp_path / f"{name}.mp4", frames) for name in "abcd"]
    clips[0].write_text("not a video")
    command = ["generate", *map(str, clips), "-o", str(tmp_path / "out"), "--width", "64", "--no-splats"]
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, status, made in (("0", 2, "c"), ("1", 0, "bcd"), ("1", 0, "bcd")):
        monkeypatch.setenv("RANK", rank)
        assert main(command) == status
        assert "".join(sorted(path.parent.name for path in tmp_path.glob("out/*/world.json"))) == made
    said = capfd.readouterr().err
    assert "1 of 2 inputs failed: a.mp4" in said and said.count("skipped") == 2


def test_inputs_of_one_name_get_folders_of_their_own():
    names = folder_names(list(map(Path, ["x/a.mp4", "y/A.mov", "a-2.mp4", "a.jpg", "...mp4"])))
    assert names[0] == "a" and len({name.casefold() for name in names}) == 5 and all(name.strip(".") for name in names)


def test_the_python_example_runs(tmp_path):
    clip = film(tmp_path / "clip.mp4", pan(panorama(), 3, (240, 180), 70, sweep=2)[0])
    example = Path(__file__).parents[2] / "examples/make_world.py"
    said = subprocess.check_output([sys.executable, example, clip, tmp_path / "out"], text=True)
    assert "3 frames through a" in said and (tmp_path / "out/aside.jpg").exists()


def test_a_finished_world_is_no_folder_of_frames(tmp_path, capfd):
    (tmp_path / "world.json").write_text("{}")
    assert main(["generate", str(tmp_path), "-o", str(tmp_path / "again")]) == 2
    assert "is a finished world" in capfd.readouterr().err


def test_a_console_that_lacks_a_letter_shows_its_code():
    command, ascii_only = [sys.executable, "-m", "world360", "--help"], os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"360\xb0" in subprocess.check_output(command, env=ascii_only)
