"""Look at a world, finished or live, in a browser or a headset.

The same server gives game engines the stream over a WebSocket.
"""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="DIR_OR_ENDPOINT", help="a finished world, or as in tcp://127.0.0.1:5360")
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 lets in a headset, by HTTPS and with a token")
    parser.add_argument("--port", type=int, default=8360, help="0 takes any free one (default: %(default)s)")
    parser.add_argument("--token", help="that clients must give (default: off loopback, a new one each time)")
    parser.add_argument("--https", action=BooleanOptionalAction, help="default: on, except on loopback")
    parser.add_argument("--certificate", metavar="PEM", help="a certificate with its key (default: self-signed)")
    parser.add_argument(
        "--keys", metavar="FILE", help="a client's file from `world360 keys`, if the publisher has keys"
    )
    parser.add_argument("--open", action="store_true", help="open the page in this machine's browser")


def run(arguments: Namespace) -> None:
    import time
    import webbrowser

    from world360.stream import Bridge, Publisher

    options = {name: getattr(arguments, name) for name in ("host", "port", "token", "https", "certificate")}

    def announce(bridge: Bridge) -> None:
        print(*(f"Open {url}" for url in bridge.urls), "Ctrl+C stops.", sep="\n", flush=True)
        if arguments.open:
            webbrowser.open(bridge.urls[0])

    if "://" in arguments.source:
        with Bridge(arguments.source, keys=arguments.keys, **options) as bridge:
            announce(bridge)
            while True:
                time.sleep(3600)

    from world360.engine.serving import play_world
    from world360.engine.settings import Settings
    from world360.engine.world import World

    # The page plays the files themselves. The publisher is for WebSocket clients, and rests while there are none.
    world = World.open(arguments.source)
    with (
        Publisher("tcp://127.0.0.1:0") as publisher,
        Bridge(publisher.endpoint, folder=world.folder, **options) as bridge,
    ):
        announce(bridge)
        play_world(world, publisher, Settings(), loop=True, wait=True)
