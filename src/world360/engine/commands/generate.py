"""Make a 360° video and a 3D world from a video, a photo or a prompt."""

import time
from argparse import ArgumentParser, Namespace

from world360 import engine
from world360.engine.launch import process_index
from world360.engine.options import add_settings, options_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", nargs="?", metavar="INPUT", help="a video, a photo or a folder of numbered frames")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="a new or empty folder")
    add_settings(parser)


def run(arguments: Namespace) -> None:
    from world360.engine.console import print_summary, progress_bars

    started = time.perf_counter()
    with progress_bars() as progress:
        world = engine.generate_world(arguments.input, arguments.output, progress=progress, **options_from(arguments))
    if not process_index():
        print_summary(world, time.perf_counter() - started)
