"""Film a procedural scene, and make a world from that clip."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from world360.engine.commands.generate import make_world
from world360.engine.options import add_settings, options_from, settings_from

_FRAMES, _SIZE, _FPS = 81, (1280, 720), 30


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default="world360-demo", metavar="DIR", help="default: %(default)s")
    add_settings(parser)


def run(arguments: Namespace) -> None:
    from world360.engine.console import progress_bars
    from world360.engine.demo import demo_frames
    from world360.engine.folder import check_free
    from world360.engine.media import VideoWriter

    check_free(Path(arguments.output), settings_from(arguments).overwrite)
    count = arguments.frames or _FRAMES
    with TemporaryDirectory(prefix="world360-") as folder:
        clip = Path(folder) / "demo.mp4"
        with progress_bars() as progress, VideoWriter(clip, _SIZE, _FPS) as video:
            progress("Filming", 0, count)
            for index, image in enumerate(demo_frames(count, _SIZE)):
                video.write(image, index / _FPS)
                progress("Filming", index + 1, count)
        make_world(clip, Path(arguments.output), options_from(arguments))
