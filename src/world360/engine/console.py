"""What the command line shows: notices, progress bars and the closing summary."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import rich.progress
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from world360.report import Progress

if TYPE_CHECKING:
    from world360.engine.world import World


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)  # file names and prompts stay text


_notices = _console(stderr=True)


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _notices.print(self.format(record), soft_wrap=True)  # above the bars, not through them


@contextmanager
def showing_log() -> Iterator[None]:
    logger, handler = logging.getLogger("world360"), _NoticeHandler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """One bar for each stage, where standard error is a terminal."""
    bars = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=_notices,
        disable=not _notices.is_terminal,
        refresh_per_second=4,
    )
    tasks: dict[str, rich.progress.TaskID] = {}

    def show(stage: str, done: int, total: int | None) -> None:
        if stage not in tasks:
            bars.start()
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done, total=total)

    try:
        yield show
    finally:
        if tasks and not bars.disable:
            bars.stop()


def print_summary(world: "World", seconds: float | None = None) -> None:
    table = Table.grid(padding=(0, 2))
    for style in ("bold", "dim", None):
        table.add_column(style=style, overflow="fold")
    for quantity, finding in world.report.findings.items():
        table.add_row(quantity, "measured" if finding.measured else "assumed", finding.detail)
    for note in world.report.notes:
        table.add_row("note", "", note)
    for path in sorted(world.files):
        table.add_row(path.name, decimal(path.stat().st_size) if path.is_file() else "folder", "")
    length = "a still" if len(world.times) == 1 else f"{len(world.times)} frames"
    took = "" if seconds is None else f" in {seconds:.1f} s"
    console = _console()
    console.print(f"Made {world.folder}{took}: {length} at {world.size[0]}×{world.size[1]}", soft_wrap=True)
    console.print(table)
