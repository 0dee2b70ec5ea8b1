"""Score a generator on a folder of true 360° photos and videos."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from world360 import engine
from world360.engine.evaluation import FEATURES, TEXT_MODEL, WIDTH
from world360.engine.options import add_settings, options_from


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="a folder of 360° files; NAME.txt is NAME's caption")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add_settings(parser, "generator", "model", "prompt", "preset", "steps", "guidance", "image_guidance", "attention")
    add_settings(parser, "width", "seed", "overwrite")
    parser.set_defaults(width=WIDTH)
    add("--frames", type=int, metavar="N", help="of each video (default: 81)")
    add("--features", default=FEATURES, help="the image encoder (default: %(default)s)", metavar="MODEL")
    add("--text-model", default=TEXT_MODEL, help="judges captions (default: %(default)s)", metavar="MODEL")
    add("--varied", action="store_true", help="view photos with any lens and tilt, not level at 90°")
    add("--trajectories", metavar="FOLDER", help="ordinary videos, whose camera motion replaces the simulated one")
    add("--true-cameras", action="store_true", help="give the generator the true cameras, not estimated ones")
    add("--no-level", dest="level", action="store_false", help="the videos are steady and level already")


def run(arguments: Namespace) -> None:
    from world360.engine.console import progress_bars

    names = ("features", "text_model", "varied", "trajectories", "true_cameras", "level")
    options = {name: getattr(arguments, name) for name in names} | options_from(arguments)
    with progress_bars() as bars:
        results = engine.evaluate(arguments.data, arguments.output, progress=bars, **options)
    for kind, group in results.groups.items():
        print(f"{results.generator} on {kind} ({group.count})")
        for name, value in group.scores.items():
            print(f"  {name:<24}{value:.4g}")
    print(f"Made {arguments.output / 'report.html'}")
