"""This process's place in a torchrun launch. Reading it needs no torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


def process_index() -> int:
    return int(os.environ.get("RANK", 0)) if process_count() > 1 else 0


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def working_alone() -> Iterator[tuple[int, int]]:
    """Yield this process's index and the count. Inside, it makes worlds of its own, and does not share a model."""
    index, count = process_index(), process_count()
    os.environ["WORLD_SIZE"] = "1"
    try:
        yield index, count
    finally:
        os.environ["WORLD_SIZE"] = str(count)
