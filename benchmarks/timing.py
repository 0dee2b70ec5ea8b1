"""Side-by-side timing, and the tables that every benchmark prints."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

import psutil


def race(contenders: Mapping[str, Callable[[], object]], rounds: int = 15) -> dict[str, float]:
    """Median seconds of each contender. They take turns, after one warm-up, so that noise falls on all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


@contextmanager
def started_command(*arguments: object, **options: object) -> Iterator[psutil.Popen]:
    """`world360` in a new process, which is killed at the end of the block if it still runs."""
    command = [sys.executable, "-m", "world360", *map(str, arguments)]
    with psutil.Popen(command, **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options) as process:
        try:
            yield process
        finally:
            for each in _family(process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()


def _family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def run_command(*arguments: object) -> tuple[float, int]:
    """Run `world360` to its end. Returns its seconds, and the peak bytes of it and its workers together."""
    started, peak = time.perf_counter(), 0
    with started_command(*arguments, stderr=None) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in _family(process)))
            time.sleep(min(0.1, (time.perf_counter() - started) / 30))
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - started, peak


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, ready for the docs."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
