"""Make a 360° video and a 3D world from a video, a photo or a prompt."""

import os
import time
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from world360 import engine
from world360.engine.launch import process_index
from world360.engine.options import add_settings, options_from, settings_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        type=Path,
        metavar="INPUT",
        help="a video, a photo or a folder of numbered frames; of several, each gets a folder in DIR",
    )
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    add_settings(parser)


def run(arguments: Namespace) -> None:
    make = partial(make_world, options=options_from(arguments))
    inputs = [path for pattern in arguments.inputs for path in _matches(pattern)]
    if len(inputs) < 2:
        return make(next(iter(inputs), None), arguments.output)
    from world360.engine.batch import make_each

    make_each(inputs, arguments.output, make, settings_from(arguments).overwrite)


def _matches(pattern: Path) -> list[Path]:
    """Windows shells leave `*.mp4` to the program."""
    is_pattern = not os.path.lexists(pattern) and {"*", "?"} & set(pattern.name)
    return (sorted(pattern.parent.glob(pattern.name)) if is_pattern else None) or [pattern]


def make_world(source: Path | None, output: Path, options: dict[str, Any]) -> None:
    from world360.engine.console import print_summary, progress_bars

    started = time.perf_counter()
    with progress_bars() as progress:
        world = engine.generate_world(source, output, progress=progress, **options)
    if not process_index():
        print_summary(world, time.perf_counter() - started)
