import subprocess
import sys
from types import SimpleNamespace

import pytest

from world360.engine import cli, diagnosis


def verdict(monkeypatch, name):
    monkeypatch.setattr(diagnosis, "CHECKS", {name: diagnosis.CHECKS[name]})
    return dict(diagnosis.diagnose())[name]


def fake_programs(monkeypatch, output, status=0, found=("nvidia-smi",)):
    monkeypatch.setattr(diagnosis.shutil, "which", lambda name, path=None: f"/bin/{name}" if name in found else None)
    monkeypatch.setattr(
        diagnosis, "_run", lambda *command: subprocess.CompletedProcess(command, status, output, output)
    )


def fake_torch(monkeypatch, build, cuda=None, available=False, mps=False):
    card = SimpleNamespace(name="RTX 4090", total_memory=24 * 2**30)
    torch = SimpleNamespace(
        __version__=f"2.13.0{build}",
        version=SimpleNamespace(cuda=cuda),
        cuda=SimpleNamespace(is_available=lambda: available, get_device_properties=lambda index: card),
        backends=SimpleNamespace(mps=SimpleNamespace(is_available=lambda: mps)),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize("name", ["CPU", "Numba", "OpenCV", "Codecs", "COLMAP", "ZeroMQ"])
def test_this_install_is_sound(monkeypatch, name):
    assert verdict(monkeypatch, name).state == "ok"


@pytest.mark.parametrize(
    ("card", "build", "update"),
    [
        ("RTX 4090, 581.29, 8.9", "cu130", False),
        ("RTX 4090, 550.54.14, 8.9", "cu126", False),
        ("GTX 1080, 581.29, 6.1", "cu126", False),
        ("RTX 5090, 572.16, 12.0", "cu130", True),
        ("RTX 3060, 515.65.01, 8.6", "cu126", True),
    ],
)
def test_a_cpu_only_torch_beside_a_gpu_gets_the_command_that_fixes_it(monkeypatch, capsys, card, build, update):
    fake_programs(monkeypatch, f"{card}\nRTX 2060, 581.29, 7.5\n")
    fake_torch(monkeypatch, "+cpu")
    monkeypatch.setattr(diagnosis, "CHECKS", {"PyTorch": diagnosis.CHECKS["PyTorch"]})
    assert cli.main(["doctor"]) == 1
    shown = capsys.readouterr().out
    assert f"CPU-only build, so the {card[:8]} is unused" in shown
    assert f"{sys.executable} -m pip install --force-reinstall torch==2.13.0 --index-url" in shown
    assert f"/whl/{build}\n" in shown
    assert ("update the NVIDIA driver" in shown) == update


def test_a_cuda_torch_that_cannot_reach_the_gpu(monkeypatch):
    fake_programs(monkeypatch, "RTX 4090, 550.54, 8.9")
    fake_torch(monkeypatch, "", cuda="13.0")
    assert verdict(monkeypatch, "PyTorch").fix.endswith("cu126")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert verdict(monkeypatch, "PyTorch").fix == "unset CUDA_VISIBLE_DEVICES"


@pytest.mark.parametrize(
    ("answer", "torch", "device"),
    [
        ("RTX 4090, 581.29, 8.9", {"cuda": "13.0", "available": True}, "RTX 4090, 24 GiB"),
        ("", {"mps": True}, "Apple MPS"),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", {}, "the CPU"),
    ],
)
def test_a_working_torch_names_its_device(monkeypatch, answer, torch, device):
    fake_programs(monkeypatch, answer)
    fake_torch(monkeypatch, "", **torch)
    state, detail, _ = verdict(monkeypatch, "PyTorch")
    assert (state, detail.endswith(device)) == ("ok", True)


@pytest.mark.parametrize(
    ("card", "obstacle", "state"),
    [("RTX 4090, 581.29, 8.9", "no nvcc", "problem"), ("RTX 4090, 581.29, 8.9", None, "ok"), ("", "no GPU", "absent")],
)
def test_an_idle_gsplat_is_a_problem_only_beside_a_gpu(monkeypatch, card, obstacle, state):
    monkeypatch.setattr(diagnosis.metadata, "version", lambda name: "1.5.3")
    monkeypatch.setitem(
        sys.modules, "world360.recon.splats.raster_gsplat", SimpleNamespace(gsplat_obstacle=lambda: obstacle)
    )
    fake_programs(monkeypatch, card)
    found = verdict(monkeypatch, "gsplat")
    assert (found.state, "CUDA toolkit" in found.fix) == (state, state == "problem")


def test_an_aborting_pycolmap_is_reported(monkeypatch):
    fake_programs(monkeypatch, "free(): invalid pointer", status=-6)
    state, detail, fix = verdict(monkeypatch, "COLMAP")
    assert (state, "invalid pointer" in detail, fix.endswith("pycolmap")) == ("problem", True, True)


@pytest.mark.parametrize(
    ("name", "target", "fake", "fix"),
    [
        ("ZeroMQ", "zmq.has", lambda feature: False, "pyzmq"),
        ("Codecs", "av.codecs_available", {"h264"}, "--only-binary av"),
        ("Numba", "numba.config.DISABLE_JIT", 1, "NUMBA_DISABLE_JIT"),
        ("RAM", "psutil.virtual_memory", lambda: SimpleNamespace(available=2**29, total=2**32), "--width"),
        ("OpenCV", "importlib.metadata.packages_distributions", lambda: {"cv2": ["a", "b"]}, "uninstall a b"),
    ],
)
def test_each_problem_comes_with_its_fix(monkeypatch, name, target, fake, fix):
    monkeypatch.setattr(target, fake)
    found = verdict(monkeypatch, name)
    assert found.state == "problem"
    assert fix in found.fix


def test_a_broken_library_hides_no_other_and_an_absent_one_is_no_problem(monkeypatch, capsys):
    fake_programs(monkeypatch, "", found=())
    monkeypatch.setattr(diagnosis, "CHECKS", {name: diagnosis.CHECKS[name] for name in ("ZeroMQ", "nvcc", "Wan")})
    assert cli.main(["doctor"]) == 0
    capsys.readouterr()
    monkeypatch.setitem(sys.modules, "zmq", None)
    assert cli.main(["doctor"]) == 1
    shown = capsys.readouterr().out
    assert "--force-reinstall pyzmq" in shown
    assert "only gsplat needs it" in shown
