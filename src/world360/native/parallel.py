"""How kernels are compiled and spread over the cores.

Kernels release the GIL and run on plain threads. Numba's own thread pools are not used: one kills forked children,
the other aborts when two threads enter it, and `parallel=True` compiles several times more slowly.
"""

import logging
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

THREADS: int = numba.config.NUMBA_NUM_THREADS
_CHUNKS_PER_THREAD = 4  # evens out rows of unequal cost

# Every fast-math liberty except assuming that infinities and NaNs never occur.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"}}
_OPTIONS |= {"no_cfunc_wrapper": True}  # wrappers that nobody calls take an eighth of the compiling

inline: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(  # only kernels may call these
    forceinline=True, no_cpython_wrapper=True, **_OPTIONS
)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's cache watches only a kernel's own file, so its name is stamped with all that it may inline."""
    function.__qualname__ += f"_{_sources_stamp()}"
    return numba.njit(cache=True, **_OPTIONS)(function)


@cache
def _sources_stamp() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"


class _CompileNotice(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("world360."):
            _say_compiling()

    def on_end(self, ended: event.Event) -> None:
        pass


@cache
def _say_compiling() -> None:
    logging.getLogger(__name__).info("Compiling kernels, which can take half a minute; later runs reuse them")


event.register("numba:compile", _CompileNotice())


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, thread_name_prefix="kernel")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a forked child inherits no threads


def run_parallel(function: Callable[..., Any], count: int, *arguments: Any) -> None:
    """Call `function(start, stop, *arguments)` on disjoint ranges that cover `range(count)`, on all cores."""
    step = max(1, -(-count // (THREADS * _CHUNKS_PER_THREAD)))
    starts = iter(range(0, count, step))

    def work() -> None:
        for start in starts:
            function(start, min(start + step, count), *arguments)

    helpers = [_pool().submit(work) for _ in range(min(THREADS, count) - 1)]
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
