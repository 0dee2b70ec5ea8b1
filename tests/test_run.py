"""run.py, with every program that it starts replaced by a record of the call."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import run


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = SimpleNamespace(calls=[], modules={"pip"}, failing=None)

    def start(command, cwd=None):
        words = [str(word) for word in command[1:]]
        if words[0] == "-c":
            return subprocess.CompletedProcess(command, int(words[1].split("'")[1] not in machine.modules))
        machine.calls.append(line := " ".join(words[1:]).replace(" --disable-pip-version-check", ""))
        if machine.failing and machine.failing in line:
            return subprocess.CompletedProcess(command, 2)
        if words[1] == "venv":
            run.interpreter().parent.mkdir(parents=True)
            run.interpreter().touch()
        elif words[1] == "world360":
            Path(words[4]).mkdir(parents=True)
            Path(words[4], "preview.jpg").touch()
        elif run.TORCH in words:
            machine.modules.add("torch")
        return subprocess.CompletedProcess(command, 0)

    (tmp_path / "pyproject.toml").write_text("first")
    monkeypatch.setattr(run, "ROOT", tmp_path)
    monkeypatch.setattr(run.subprocess, "run", start)
    monkeypatch.setattr(run.webbrowser, "open", machine.calls.append)
    monkeypatch.setattr(sys, "prefix", sys.base_prefix)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    return machine


def test_the_first_run_sets_up_and_the_second_keeps_the_first_world(machine, tmp_path, capsys):
    assert run.main([]) == run.main(["--seed", "2"]) == 0
    assert machine.calls == [
        f"venv {tmp_path / '.venv'}",
        f"pip install {run.TORCH}",
        f"pip install -e {tmp_path}",
        f"world360 demo -o {tmp_path / 'worlds/demo'}",
        f"world360 demo -o {tmp_path / 'worlds/demo-2'} --seed 2",
    ]
    assert str(tmp_path / "worlds/demo-2/preview.jpg") in capsys.readouterr().out


def test_only_the_dev_extra_or_a_changed_project_installs_again(machine, tmp_path):
    run.main([])
    machine.calls.clear()
    for arguments in (["test", "-x"], ["test"], ["a b.mov"]):
        run.main(arguments)
    (tmp_path / "pyproject.toml").write_text("second")
    run.main(["--prompt", "a lake"])
    assert machine.calls == [
        f"pip install -e {tmp_path}[dev]",
        "pytest -n 2 --dist loadfile -x",
        "pytest -n 2 --dist loadfile",
        f"world360 generate -o {tmp_path / 'worlds/a b'} a b.mov",
        f"pip install -e {tmp_path}",
        f"world360 generate -o {tmp_path / 'worlds/prompt'} --prompt a lake",
    ]


def test_an_active_environment_keeps_its_torch_and_gains_pip(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "mine"))
    run.interpreter().parent.mkdir(parents=True)
    run.interpreter().touch()
    machine.modules = {"torch"}
    run.main(["clip.mp4", "-o", str(tmp_path / "there")])
    assert machine.calls[:2] == ["ensurepip", f"pip install -e {tmp_path}"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine", "pyproject.toml", "there"]


def test_a_failed_install_is_tried_again_and_a_failed_run_keeps_its_status(machine, tmp_path):
    machine.failing = "install -e"
    with pytest.raises(SystemExit, match="Run this again"):
        run.main([])
    machine.failing = "world360 generate"
    assert run.main(["missing.mp4"]) == 2
    assert machine.calls.count(f"pip install -e {tmp_path}") == 2
