"""The checks of `world360 doctor`. Each imports and tries its own library, so one broken install hides no other."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

_GIB = 2**30
_LEAST_RAM = 2 * _GIB
_TOOLKIT = "install the CUDA toolkit of PyTorch's CUDA version, and set CUDA_HOME to it"
_ENCODERS, _DECODERS = ("libx264", "aac"), ("h264", "hevc", "vp9", "libdav1d")


class Verdict(NamedTuple):
    state: Literal["ok", "absent", "problem"]  # only what is optional can be absent
    detail: str
    fix: str = ""


class NvidiaGpu(NamedTuple):
    name: str
    driver: int  # its major version
    capability: float


def diagnose() -> Iterator[tuple[str, Verdict]]:
    for name, (check, package) in CHECKS.items():
        try:
            yield name, check()
        except Exception as error:  # a broken compiled library can raise anything
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            yield name, Verdict("problem", cause, _pip(f"--force-reinstall {package}"))


def _pip(arguments: str) -> str:
    return f"{sys.executable} -m pip install {arguments}"


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)


def nvidia_gpu() -> NvidiaGpu | None:
    """The first one that the driver reports, whatever PyTorch makes of it."""
    if not shutil.which("nvidia-smi"):
        return None
    answer = _run("nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader")
    try:
        name, driver, capability = answer.stdout.splitlines()[0].rsplit(", ", 2)
        return NvidiaGpu(name, int(driver.partition(".")[0]), float(capability))
    except (IndexError, ValueError):  # no card, or no driver behind the program
        return None


def _machine() -> Verdict:
    import psutil

    python = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    return Verdict("ok", f"{psutil.cpu_count()} logical cores; {python}")


def _memory() -> Verdict:
    import psutil

    memory = psutil.virtual_memory()
    detail = f"{memory.available / _GIB:.1f} GiB free of {memory.total / _GIB:.1f}"
    if memory.available < _LEAST_RAM:
        return Verdict("problem", detail, "close other programs, or pass --width 1024")
    return Verdict("ok", detail)


def _numba() -> Verdict:
    import numba
    import numpy as np

    if numba.config.DISABLE_JIT:
        return Verdict("problem", "compilation is switched off", "unset NUMBA_DISABLE_JIT")
    try:
        from world360.native import parallel, remap, warp
    except RuntimeError as error:  # how Numba says that it can write nowhere
        return Verdict("problem", str(error), "set NUMBA_CACHE_DIR to a folder that you can write to")
    erp = np.arange(96, dtype=np.uint8).reshape(4, 8, 3)
    if not np.array_equal(remap.rotate_erp(erp, np.eye(3)), erp):
        raise ArithmeticError("a compiled kernel gave a wrong result")
    cache = warp._warp_cubic.stats.cache_path  # type: ignore[attr-defined]
    return Verdict("ok", f"{numba.__version__}, {parallel.THREADS} threads; kernels are cached in {cache}")


def _opencv() -> Verdict:
    import cv2

    rivals = sorted(set(metadata.packages_distributions().get("cv2", [])))
    if len(rivals) > 1:
        fix = f"{sys.executable} -m pip uninstall {' '.join(rivals)}, then {_pip('opencv-python-headless')}"
        return Verdict("problem", f"{' and '.join(rivals)} overwrite each other", fix)
    return Verdict("ok", cv2.__version__)


def _codecs() -> Verdict:
    import av

    if missing := [name for name in _ENCODERS + _DECODERS if name not in av.codecs_available]:
        return Verdict("problem", f"PyAV lacks {', '.join(missing)}", _pip("--force-reinstall --only-binary av av"))
    return Verdict("ok", f"PyAV {av.__version__} writes {', '.join(_ENCODERS)} and reads {', '.join(_DECODERS)}")


def _nvenc() -> Verdict:
    import av

    try:
        codec = av.CodecContext.create("h264_nvenc", "w")
        codec.width, codec.height, codec.pix_fmt = 512, 256, "yuv420p"
        codec.open()
    except (av.FFmpegError, ValueError):
        return Verdict("absent", "streams are encoded on the CPU", "update the NVIDIA driver" if nvidia_gpu() else "")
    return Verdict("ok", "streams are encoded on the GPU")


def _pycolmap() -> Verdict:
    # In a process of its own, as always. It aborts unless zlib is loaded first.
    answer = _run(sys.executable, "-P", "-c", "import zlib, pycolmap; print(pycolmap.__version__)")
    if answer.returncode:
        raise ChildProcessError(" ".join([f"status {answer.returncode}.", *answer.stderr.splitlines()[-1:]]))
    return Verdict("ok", answer.stdout.strip())


def _zeromq() -> Verdict:
    import zmq

    if not zmq.has("curve"):
        return Verdict("problem", "built without CURVE encryption", _pip("--force-reinstall --only-binary pyzmq pyzmq"))
    return Verdict("ok", f"libzmq {zmq.zmq_version()}, with CURVE encryption")


def _torch() -> Verdict:
    import torch

    version = f"PyTorch {torch.__version__}"
    if gpu := nvidia_gpu():
        # CUDA 13 needs driver 580 and dropped the cards before Turing; 12.6 has no code for Blackwell.
        build = "cu130" if gpu.capability >= 10 or (gpu.driver >= 580 and gpu.capability >= 7.5) else "cu126"
        release = torch.__version__.partition("+")[0]
        fix = _pip(f"--force-reinstall torch=={release} --index-url https://download.pytorch.org/whl/{build}")
        if gpu.driver < (least := 580 if build == "cu130" else 525):
            fix = f"update the NVIDIA driver to {least} or later, then run {fix}"
        if torch.version.cuda is None:
            return Verdict("problem", f"{version} is a CPU-only build, so the {gpu.name} is unused", fix)
        if not torch.cuda.is_available():
            detail = f"{version}, for CUDA {torch.version.cuda}, cannot use the {gpu.name} with driver {gpu.driver}"
            hidden = "CUDA_VISIBLE_DEVICES" in os.environ
            return Verdict("problem", detail, "unset CUDA_VISIBLE_DEVICES" if hidden else fix)
    if torch.cuda.is_available():
        card = torch.cuda.get_device_properties(0)
        return Verdict("ok", f"{version} on the {card.name}, {card.total_memory / _GIB:.0f} GiB")
    return Verdict("ok", f"{version} on {'Apple MPS' if torch.backends.mps.is_available() else 'the CPU'}")


def _wan() -> Verdict:
    from world360.engine.diffusion.hardware import gpu_obstacle

    if obstacle := gpu_obstacle():
        return Verdict("absent", f"{obstacle}, so `auto` fills on the CPU")
    return Verdict("ok", "this GPU can run the video model")


def _gsplat() -> Verdict:
    try:
        version = metadata.version("gsplat")
    except metadata.PackageNotFoundError:
        return Verdict("absent", "splats are trained without it", _pip("gsplat") if nvidia_gpu() else "")
    from world360.recon.splats.raster_gsplat import gsplat_obstacle

    if obstacle := gsplat_obstacle():
        detail = f"{version} is unused: {obstacle}"
        return Verdict("problem", detail, _TOOLKIT) if nvidia_gpu() else Verdict("absent", detail)
    return Verdict("ok", version)


def _nvcc() -> Verdict:
    """Looked for where PyTorch's extension builder looks."""
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        path = shutil.which("nvcc", path=Path(home) / "bin")
    else:
        path = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
    if path:
        return Verdict("ok", path)
    return Verdict("absent", "only gsplat needs it", _TOOLKIT if nvidia_gpu() else "")


# Each check, and the package to reinstall if it raises.
CHECKS: dict[str, tuple[Callable[[], Verdict], str]] = {
    "CPU": (_machine, "psutil"),
    "RAM": (_memory, "psutil"),
    "Numba": (_numba, "numba"),
    "OpenCV": (_opencv, "opencv-python-headless"),
    "Codecs": (_codecs, "av"),
    "NVENC": (_nvenc, "av"),
    "COLMAP": (_pycolmap, "pycolmap"),
    "ZeroMQ": (_zeromq, "pyzmq"),
    "PyTorch": (_torch, "torch"),
    "Wan": (_wan, "torch"),
    "gsplat": (_gsplat, "gsplat"),
    "nvcc": (_nvcc, "gsplat"),
}
