"""Make splats and a mesh from a 360° video or photo, or from a finished world."""

import time
from argparse import SUPPRESS, ArgumentParser, Namespace

from world360 import engine
from world360.engine.options import add_settings, options_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="PANORAMA", help="a 360° video or photo, a folder of frames, or a world")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--width", type=int, default=SUPPRESS, metavar="PIXELS", help="default: the input's")
    add_settings(parser, "start", "end", "splats", "preset", "max_splats", "camera_height")
    add_settings(parser, "publish", "keys", "insecure", "overwrite")


def run(arguments: Namespace) -> None:
    from world360.engine.console import print_summary, progress_bars

    started = time.perf_counter()
    with progress_bars() as bars:
        world = engine.reconstruct_world(arguments.input, arguments.output, progress=bars, **options_from(arguments))
    print_summary(world, time.perf_counter() - started)
