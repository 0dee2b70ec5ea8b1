"""Stream a finished world, a file or a live source, in real time.

A file or a live source is turned into a panorama as it plays, and nothing is written.
"""

from argparse import SUPPRESS, ArgumentParser, Namespace

from world360.engine.options import add_settings, settings_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a world's folder, a video, a photo, a camera's number, rtsp://..., or - for a pipe",
    )
    parser.add_argument("--loop", action="store_true", help="play a world or a file again and again")
    parser.add_argument("--wait", action="store_true", help="play only while someone is subscribed")
    parser.add_argument("--width", type=int, default=SUPPRESS, metavar="PIXELS", help="default: a world's own, or 2048")
    add_settings(parser, "publish", "keys", "insecure", "splats", "fov", "start", "end", "frames")
    add_settings(parser, "generator", "model", "prompt", "preset", "steps", "guidance", "attention", "seed")


def run(arguments: Namespace) -> None:
    from world360.engine.serving import serve

    settings = settings_from(arguments)
    serve(arguments.source, settings, loop=arguments.loop, wait=arguments.wait, resize="width" in arguments)
