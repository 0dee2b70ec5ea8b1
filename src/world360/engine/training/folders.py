"""A user's folder of footage, and the captions beside its files."""

import os
from pathlib import Path

from world360.engine.folder import RECORD, WORLD_FILES
from world360.errors import InputError

_NOT_FOOTAGE = {".txt", ".md", ".json", ".toml", ".csv", ".xmp", ".srt", ".db", ".ini", ".html"}
_OUTPUT_MARKS = ["training/recipe.json"], ["report.html", "results.json"]  # what `train` and `eval` leave


def footage_in(root: Path, output: Path) -> list[Path]:
    """The files under `root`, in linked folders too, but for captions, hidden files and any run's output."""
    if not root.is_dir():
        raise InputError(f"{root}: is not a folder")
    root, files = root.resolve(), []
    passed = {output.resolve()} - {root}
    for name, folders, names in os.walk(root, followlinks=True):
        here = Path(name)
        if here.resolve() in passed or (here != root and _is_output(here)):
            folders.clear()
            continue
        passed.add(here.resolve())  # a link may lead back
        if RECORD in names:  # of a world, only its panorama is footage
            folders[:], names = ([name for name in each if not _is_by_product(name)] for each in (folders, names))
        folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
        files += [here / name for name in names if name[0] != "." and Path(name).suffix.lower() not in _NOT_FOOTAGE]
    return sorted(files, key=Path.as_posix)


def _is_by_product(name: str) -> bool:
    return name.startswith("export-") or (name in WORLD_FILES and not name.startswith("panorama."))


def _is_output(folder: Path) -> bool:
    return any(all((folder / name).exists() for name in marks) for marks in _OUTPUT_MARKS)


def caption_file(file: Path) -> Path:
    """NAME.txt, for NAME.mp4. It need not exist."""
    capitals = file.with_suffix(".TXT")
    return capitals if capitals.exists() else file.with_suffix(".txt")


def given_caption(file: Path) -> str | None:
    path = caption_file(file)
    try:
        return " ".join(path.read_text("utf-8-sig").replace("\0", "").split())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{file}: its caption {path.name} cannot be read ({error.strerror})") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: its caption {path.name} cannot be read as UTF-8 text; save it as UTF-8") from error
