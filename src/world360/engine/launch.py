"""This process's place in a torchrun launch. Reading it needs no torch."""

import os


def process_index() -> int:
    return int(os.environ.get("RANK", 0)) if process_count() > 1 else 0


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))
