"""How kernels are compiled and spread over the cores.

Kernels release the GIL and run on plain threads. Numba's own thread pools are not used: one kills forked children,
the other aborts when two threads enter it, and `parallel=True` compiles several times more slowly.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba

THREADS: int = numba.config.NUMBA_NUM_THREADS
_CHUNKS_PER_THREAD = 4  # evens out rows of unequal cost

# Every fast-math liberty except assuming that infinities and NaNs never occur.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"}}

kernel: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(cache=True, **_OPTIONS)
inline: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(forceinline=True, **_OPTIONS)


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
