"""A user's folder of footage, and the captions beside its files."""

import glob
from pathlib import Path

from world360.errors import InputError

_NOT_FOOTAGE = {".txt", ".md", ".json", ".toml", ".csv", ".xmp", ".srt", ".db", ".ini"}
_OUTPUT_MARKS = "training/recipe.json", "report.html"  # what `train` and `eval` leave


def footage_in(root: Path, output: Path) -> list[Path]:
    """The files under `root`, in linked folders too, but for captions, hidden files and any run's output."""
    if not root.is_dir():
        raise InputError(f"{root}: is not a folder")
    root, output = root.resolve(), output.resolve()
    paths = (root / name for name in glob.iglob("**", root_dir=root, recursive=True))  # noqa: PTH207, follows links
    files = (path for path in paths if path.suffix.lower() not in _NOT_FOOTAGE and not path.is_dir())
    outputs = {output} | {path.parents[mark.count("/")] for mark in _OUTPUT_MARKS for path in root.rglob(mark)}
    inside = {folder for folder in outputs if root in folder.parents}
    return sorted((path for path in files if inside.isdisjoint(path.parents)), key=Path.as_posix)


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
