"""What an interrupted run leaves, so that the same command can carry on."""

import hashlib
import io
import logging
import pickle
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from world360 import __version__
from world360.engine.folder import JOURNAL_SUFFIX
from world360.engine.settings import Settings
from world360.files import replacing
from world360.report import Report

logger = logging.getLogger(__name__)

T = TypeVar("T")

_END = b"world360"  # after each pickle
_SAVING_SHARE = 0.02  # of the time, at most, for what is saved again and again

# The only things that an entry may name: arrays, containers, and classes that just hold data.
_ALLOWED = {
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "collections": {"Counter", "OrderedDict"},
    "world360.report": {"Finding", "Report"},
    "world360.native.camera": {"Camera"},
    "world360.native.region": {"Region"},
    "world360.native.splats": {"Splats"},
    "world360.recon.rig.path": {"Shot"},
    "world360.recon.rig.structure": {"Observations", "Piece", "Structure"},
    "world360.recon.splats.training": {"Checkpoint"},
    "world360.recon.viewpoint": {"Viewpoint"},
    "world360.engine.composite": {"Exposure"},
    "world360.engine.frames": {"Frame", "View"},
    "world360.engine.keyframes": {"Spooled"},
    "world360.engine.memory.shelf": {"Shelf"},
    "world360.engine.memory.sphere": {"SphereMemory"},
    "world360.engine.memory.walk": {"WalkMemory"},
    "world360.engine.pipeline": {"Position"},
    "world360.engine.record": {"Pose"},
    "world360.engine.scene.stroll": {"Stroll"},
    "world360.engine.shots": {"Track"},
    "world360.engine.stills": {"Still", "StillPicker"},
    "world360.engine.windows": {"Sample", "WindowState"},
}


def job_identity(source: Path | None, settings: Settings, other: object) -> str:
    """Differs whenever the frames would: with the input, a file that a setting names, a setting, or the version."""
    files = [file for path in settings.inputs(source) for file in _visible_files(path)]
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    settings = replace(
        settings, generator="auto", max_splats=None, publish=None, keys=None, insecure=False, overwrite=False
    )
    return hashlib.sha256(repr((stamps, settings, other, __version__)).encode()).hexdigest()


def _visible_files(path: Path) -> list[Path]:
    """What is hidden is no input: it may be a file browser's, or this very run's work."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    return [file for child in sorted(path.glob("[!.]*")) for file in _visible_files(child)]


class Entries:
    """Named values that outlast an interruption. With no folder, none is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._due = folder, 0.0

    def part(self, name: str) -> "Entries":
        """Entries with names of their own."""
        if self._folder:
            (self._folder / name).mkdir(exist_ok=True)
        return Entries(self._folder and self._folder / name)

    def once(self, name: str, make: Callable[[], T]) -> T:
        """What `make` returns, or returned before the interruption."""
        if (value := self.load(name)) is None:
            self.save(name, value := make())
        return value

    def once_reporting(self, name: str, report: Report, make: Callable[[Report], T]) -> T:
        """As `once`, for a stage that adds to the report."""
        value, found = self.once(name, lambda: (make(fresh := Report()), fresh))
        report.take(found)
        return value

    def save_if_due(self, name: str, make: Callable[[], object]) -> None:
        """The longer a save takes, the longer until the next."""
        if self._folder and (started := time.monotonic()) >= self._due:
            self.save(name, make())
            self._due = started + (time.monotonic() - started) / _SAVING_SHARE

    def save(self, name: str, value: Any) -> None:
        if self._folder:
            with replacing(self._folder / (name + JOURNAL_SUFFIX)) as partial, partial.open("wb") as file:
                _Pickler(file, self._folder).dump(value)
                file.write(_END)

    def load(self, name: str) -> Any:
        """None if there is no such entry."""
        if not self._folder or not (path := self._folder / (name + JOURNAL_SUFFIX)).exists():
            return None
        with path.open("rb") as file:
            return _Unpickler(file, self._folder).load()


class Journal(Entries):
    """A run's working folder. Stages keep what they carry in `state`, which `commit` saves at window boundaries."""

    def __init__(self, folder: Path, job: str | None) -> None:
        """What `folder` holds of the same `job` is taken up. With no job, nothing is saved."""
        super().__init__(folder if job else None)
        self.folder, self._job = folder, job
        self.before_commit: list[Callable[[], object]] = []
        self.state: dict[str, Any] = {}
        try:
            is_whole = all(map(_is_whole, folder.rglob("*" + JOURNAL_SUFFIX)))
            is_same = job is not None and is_whole and self.load("job") == job
            self.state = (is_same and self.load("state")) or {}
        except (pickle.UnpicklingError, EOFError, AttributeError):
            is_same = False
        if is_same:
            logger.info("Carrying on from where this command was interrupted")
        elif folder.exists():
            logger.info("Starting afresh: the interrupted run had another input or other settings, or is damaged")
            shutil.rmtree(folder)
        folder.mkdir(exist_ok=True)

    def commit(self) -> None:
        for settle in self.before_commit:
            settle()
        self.save("state", self.state)

    def save(self, name: str, value: Any) -> None:
        super().save("job", self._job)  # only now, so that a run that fails at once leaves nothing
        super().save(name, value)


def _is_whole(entry: Path) -> bool:
    """A power cut, or a copy that was stopped, can leave an entry short."""
    with entry.open("rb") as file:
        file.seek(max(entry.stat().st_size - len(_END), 0))
        return file.read() == _END


class _Pickler(pickle.Pickler):
    """Paths are kept relative to the working folder, so that it may move."""

    def __init__(self, file: io.BufferedWriter, folder: Path) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._folder = folder

    def persistent_id(self, value: Any) -> str | None:
        return value.relative_to(self._folder).as_posix() if isinstance(value, Path) else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BufferedReader, folder: Path) -> None:
        super().__init__(file)
        self._folder = folder

    def persistent_load(self, name: str) -> Path:
        if not (self._folder / name).resolve().is_relative_to(self._folder.resolve()):
            raise pickle.UnpicklingError(f"{name} lies outside the working folder")
        return self._folder / name

    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} has no place in a journal")
        return super().find_class(module, name)
