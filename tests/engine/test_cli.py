import subprocess
import sys
from dataclasses import fields

import pytest

from world360 import engine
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
