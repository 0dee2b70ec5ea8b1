"""Stream a finished world, a file or a live source, in real time.

A file or a live source is turned into a panorama as it plays, and nothing is written.
"""

from argparse import ArgumentParser, Namespace

from world360.engine.options import add_settings, settings_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a world's folder, a video, a photo, a camera's number, rtsp://..., or - for a pipe",
    )
    parser.add_argument("--loop", action="store_true", help="play a world or a file again and again")
    parser.add_argument("--wait", action="store_true", help="play only while someone is subscribed")
    add_settings(parser, "publish", "keys", "insecure", "splats", "width", "fov", "start", "end", "frames")
    add_settings(parser, "generator", "model", "prompt", "preset", "steps", "guidance", "attention", "seed")


def run(arguments: Namespace) -> None:
    from world360.engine.serving import serve

    serve(arguments.source, settings_from(arguments), loop=arguments.loop, wait=arguments.wait)
