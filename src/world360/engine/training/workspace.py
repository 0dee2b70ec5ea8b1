"""The output folder: the model at the top, and under `training/` all that is needed to go on with it."""

import errno
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from world360.engine.folder import DISK_REFUSES, check_free
from world360.engine.training.library import Library, digest
from world360.engine.training.recipe import Recipe
from world360.errors import OutputError
from world360.files import replacing

log = logging.getLogger(__name__)

_KEPT_CHECKPOINTS = 2
_CANNOT_WRITE = DISK_REFUSES | {errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.ENOENT}


@dataclass(frozen=True)
class Workspace:
    folder: Path

    def __truediv__(self, name: str) -> Path:
        return self.folder / "training" / name

    @contextmanager
    def claimed(self, recipe: Recipe) -> Iterator[None]:
        """Hold the folder, which must be empty or belong to an earlier run of this recipe."""
        record, lock = self / "recipe.json", FileLock(self / ".lock", blocking=False)
        try:
            if not record.exists():
                self._check_empty()
            (self / "samples").mkdir(parents=True, exist_ok=True)
            with lock:
                if self.latest():
                    _check_same(json.loads(record.read_bytes()), json.loads(msgspec.json.encode(recipe)), self.folder)
                with replacing(record) as partial:
                    partial.write_bytes(msgspec.json.format(msgspec.json.encode(recipe)))
                yield
        except Timeout:
            raise OutputError(f"{self.folder}: another run is writing here") from None
        except OSError as error:
            if error.errno not in _CANNOT_WRITE:
                raise
            raise OutputError(f"{error.filename or self.folder}: cannot write here ({error.strerror})") from error

    def note_data(self, library: Library) -> None:
        """Warn if a run carries on with other clips or trajectories than it had."""
        record = self / "data.txt"
        now = {clip.file for clip in library.clips} | {digest(path.tolist()) for path in library.trajectories}
        if self.latest() and record.exists() and (before := set(record.read_text().split())) != now:
            new, gone = len(now - before), len(before - now)
            log.warning("The data changed since the checkpoint: %d clips or trajectories are new, %d gone", new, gone)
        with replacing(record) as partial:
            partial.write_text("\n".join(sorted(now)))

    def latest(self) -> int:
        """The step of the newest whole checkpoint, or 0."""
        return max(self._steps(), default=0)

    def checkpoint(self, step: int) -> Path:
        return self / "checkpoints" / f"{step:08d}"

    def finish_checkpoint(self, partial: Path, step: int) -> None:
        partial.replace(self.checkpoint(step))
        for old in self._steps()[:-_KEPT_CHECKPOINTS]:
            shutil.rmtree(self.checkpoint(old))

    def log(self, **figures: float) -> None:
        with (self / "log.jsonl").open("a") as file:
            print(json.dumps(figures), file=file)

    def rewind_log(self, step: int) -> None:
        """Drop the lines of steps that a killed run did not save. Line n is step n."""
        if (path := self / "log.jsonl").exists():
            with replacing(path) as partial:
                partial.write_text("".join(path.read_text().splitlines(keepends=True)[:step]))

    def _steps(self) -> list[int]:
        return sorted(int(path.name) for path in (self / "checkpoints").glob("[0-9]" * 8))

    def _check_empty(self) -> None:
        try:
            check_free(self.folder, overwrite=False)
        except OutputError as error:
            raise OutputError(str(error).removesuffix(", or pass --overwrite")) from None


def _check_same(before: dict[str, Any], now: dict[str, Any], folder: Path) -> None:
    """How the work is spread, how the result is sampled and how long the last stage lasts may change."""

    def fixed(recipe: dict[str, Any]) -> dict[str, Any]:
        stages = [stage | {"micro_batch": None} for stage in recipe["stages"]]
        stages[-1]["steps"] = None
        return recipe | {"run": recipe["run"]["seed"], "sampling": None, "stages": stages}

    if changed := [table for table, values in fixed(now).items() if fixed(before).get(table) != values]:
        raise OutputError(f"{folder}: holds a run whose recipe has another [{changed[0]}]; choose another folder")
