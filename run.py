#!/usr/bin/env python3
"""Set world360 up on first use, then make a world or run the tests.

    python run.py [FLAGS]          a world from the demo scene
    python run.py VIDEO [FLAGS]    a world from a video or photo
    python run.py test [ARGS]      the tests; ARGS go to pytest

FLAGS are those of `world360 generate`. Without -o, the world goes into a new folder under worlds/.
The active virtual environment is used if there is one; otherwise .venv is made beside this file.
"""

import argparse
import hashlib
import itertools
import os
import subprocess
import sys
import webbrowser
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TORCH = "torch==2.13.0"
PARALLEL = ["-n", "2", "--dist", "loadfile"]  # later arguments win, so -n 0 undoes it


def environment() -> Path:
    if sys.prefix != sys.base_prefix:
        return Path(sys.prefix)
    return Path(os.environ.get("VIRTUAL_ENV") or ROOT / ".venv")


def interpreter() -> Path:
    return environment() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def step(command: list, advice: str) -> None:
    if subprocess.run(command).returncode:
        sys.exit(f"run.py: `{' '.join(map(str, command))}` failed. {advice}")


def has_module(name: str) -> bool:
    probe = f"import importlib.util as u; raise SystemExit(u.find_spec('{name}') is None)"
    return subprocess.run([interpreter(), "-c", probe]).returncode == 0


def install(dev: bool) -> None:
    """Do nothing if this checkout, with this pyproject.toml, was the last to be installed."""
    venv_advice = "On Debian and Ubuntu, install the python3-venv package."
    if not interpreter().exists():
        if sys.version_info < (3, 11):  # noqa: UP036 (this script must say so on an older Python)
            sys.exit(f"run.py: world360 needs Python 3.11 or later, not {sys.version.split()[0]}")
        step([sys.executable, "-m", "venv", environment()], venv_advice)

    stamp = environment() / "world360-installed.txt"
    digest = hashlib.sha256(os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    wanted = digest + (" dev" if dev else "")
    if stamp.exists() and stamp.read_text().startswith(wanted):
        return
    print(f"Installing world360 into {environment()}. The first time takes a few minutes.", flush=True)
    if not has_module("pip"):
        step([interpreter(), "-m", "ensurepip"], venv_advice)
    pip = [interpreter(), "-m", "pip", "install", "--disable-pip-version-check"]
    pip_advice = "The cause is above, and docs/getting-started.md lists the platforms. Run this again to carry on."
    if not has_module("torch"):
        step([*pip, TORCH], pip_advice)
    step([*pip, "-e", f"{ROOT}[dev]" if dev else ROOT], pip_advice)
    stamp.write_text(wanted)


def unused_folder(name: str) -> Path:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(folder for folder in (ROOT / "worlds" / each for each in names) if not folder.exists())


def make_world(arguments: list) -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-o", "--output", type=Path)
    parser.add_argument("--prompt")
    known, _ = parser.parse_known_args(arguments)
    if arguments and not arguments[0].startswith("-"):
        command, name = "generate", Path(arguments[0]).stem.strip(".") or "world"
    else:
        command, name = ("demo", "demo") if known.prompt is None else ("generate", "prompt")
    folder = known.output or unused_folder(name)
    status = subprocess.run([interpreter(), "-m", "world360", command, "-o", folder, *arguments]).returncode
    preview = (folder / "preview.jpg").resolve()
    if status == 0 and preview.exists():
        print(f"Preview:     {preview}")
        print(f"Look around: {interpreter()} -m world360 view {preview.parent}")
        has_screen = sys.platform in ("win32", "darwin") or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
        if has_screen and sys.stdout.isatty():
            webbrowser.open(preview.as_uri())
    return status


def main(arguments: list) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    testing = arguments[:1] == ["test"]
    install(dev=testing)
    if testing:
        return subprocess.run([interpreter(), "-m", "pytest", *PARALLEL, *arguments[1:]], cwd=ROOT).returncode
    return make_world(arguments)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
