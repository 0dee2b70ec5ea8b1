"""The output folder. A world is built in a hidden folder inside it, and moved into place only when it is whole."""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from world360.errors import OutputError

RECORD = "world.json"
WORLD_FILES = (
    *("panorama.mp4", "panorama.jpg", "observed.mp4", "observed.png", "skybox.png", "preview.jpg"),
    *("splats.ply", "splats.spz", "mesh.glb", "colmap", "shots", RECORD),
)
WORK, JOURNAL_SUFFIX = ".work", ".journal"  # inside the staging folder; kept after a failure if it has a journal
_STAGING, _LOCK = ".world360-partial", ".world360-lock"
_ARRIVING, _REPLACED = ".arriving", ".replaced"  # in staging, during the move: the new files' stamps; the old files
_NOT_WORK = {_STAGING, _LOCK, ".DS_Store", "Thumbs.db", "desktop.ini"}
DISK_REFUSES = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}


@contextmanager
def building_in(folder: Path, *, overwrite: bool, reading: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield an empty folder whose contents move into `folder` if the block succeeds. If not, no file is changed.

    Even with `overwrite`, only a world's own files are replaced, and never one that is being read.
    """
    created = not folder.exists()
    staging, lock = folder / _STAGING, FileLock(folder / _LOCK, blocking=False, thread_local=False)
    try:
        check_free(folder, overwrite, reading)
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise OutputError(f"{folder}: another run is writing here") from None
    except OSError as error:
        raise OutputError(f"{folder}: cannot write here ({error.strerror})") from error
    try:
        _clear(staging)  # of a run that was killed
        check_free(folder, overwrite)  # that may have brought a world back, or another run may just have finished
        staging.mkdir(exist_ok=True)
        yield staging
        _move_in(staging, folder)
    except OSError as error:
        if error.errno in DISK_REFUSES:
            raise OutputError(f"{folder}: cannot write here ({error.strerror})") from error
        raise
    finally:
        with suppress(OSError):
            _clear(staging)
        lock.release()
        with suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)
            if created:
                folder.rmdir()  # only if the run left nothing


def check_free(folder: Path, overwrite: bool, reading: Sequence[Path] = ()) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise OutputError(f"{folder}: is a file, and the output must be a folder")
    for path in reading:
        if any(path.resolve().is_relative_to((folder / name).resolve()) for name in WORLD_FILES):
            raise OutputError(f"{path}: the output would replace this input; rename it, or choose another folder")
    ours = _NOT_WORK.union(_arrived_early(folder / _STAGING) or ())
    work = sorted(path.name for path in folder.iterdir() if path.name not in ours)
    if work and not overwrite:
        held = "a world" if RECORD in work else f"other work ({work[0]})"
        raise OutputError(f"{folder}: already holds {held}; choose another folder, or pass --overwrite")


def _move_in(staging: Path, folder: Path) -> None:
    """The record leaves first and arrives last, so a folder that has one is never a mix of two worlds."""
    made = sorted((path.name for path in staging.iterdir() if path.name != WORK), key=RECORD.__eq__)
    outdated = reversed(WORLD_FILES) if (folder / RECORD).exists() else ()
    for name in (_ARRIVING, _REPLACED):
        (staging / name).mkdir()
    for name in made:
        (staging / _ARRIVING / name).write_bytes(_stamp(staging / name))
    for name in dict.fromkeys((*outdated, *made)):
        if os.path.lexists(folder / name):
            _move(name, folder, staging / _REPLACED, folder)
    for name in made:
        _move(name, staging, folder, folder)
    _remove(staging / _ARRIVING)
    _remove(staging / WORK)


def _move(name: str, origin: Path, target: Path, shown: Path) -> None:
    try:
        (origin / name).replace(target / name)
    except OSError as error:
        raise OutputError(f"{shown / name}: cannot be replaced ({error.strerror}); is it open?") from error


def _arrived_early(staging: Path) -> list[str] | None:
    """What a move that was cut short has put into the folder. None if no move was, or if it has been edited since."""
    folder, expected = staging.parent, _names(staging / _ARRIVING)
    arrived = [name for name in expected if not os.path.lexists(staging / name)]
    is_edited = any(_stamp(folder / name) not in (b"", (staging / _ARRIVING / name).read_bytes()) for name in arrived)
    has_other_world = (folder / RECORD).exists() and (staging / _REPLACED / RECORD).exists()
    return None if arrived == expected or is_edited or has_other_world else arrived


def _stamp(path: Path) -> bytes:
    """What a move keeps and an edit changes. Empty if nothing is there."""
    return b"%d %d" % (path.lstat().st_size, path.lstat().st_mtime_ns) if os.path.lexists(path) else b""


def _clear(staging: Path) -> None:
    """Undo a move that was cut short, and keep only the work that a run can carry on from."""
    folder = staging.parent
    if (arrived := _arrived_early(staging)) is not None:
        for name in arrived:
            if os.path.lexists(folder / name):
                (folder / name).replace(staging / name)
            (staging / _ARRIVING / name).unlink()
        for name in _names(staging / _REPLACED):
            if not os.path.lexists(folder / name):
                (staging / _REPLACED / name).replace(folder / name)
        _remove(staging / _ARRIVING)
    if staging.is_symlink() or not any((staging / WORK).glob("*" + JOURNAL_SUFFIX)):
        _remove(staging)
    for path in staging.glob("*"):
        if path.name != WORK or path.is_symlink():
            _remove(path)


def _names(folder: Path) -> list[str]:
    """With the record last. A link is not followed, as what it leads to is not ours."""
    is_ours = not folder.is_symlink() and not folder.parent.is_symlink()
    return sorted((path.name for path in folder.glob("*") if is_ours), key=RECORD.__eq__)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
