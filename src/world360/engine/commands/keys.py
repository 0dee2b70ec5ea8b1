"""Make the keys that let chosen clients subscribe from other machines.

Run it again with new names to add clients. A running publisher keeps the list that it started with.
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="holds the server's keys and the list of allowed clients")
    parser.add_argument("clients", metavar="CLIENT", nargs="*", help="a name for each new client (default: client)")
    parser.add_argument("--remove", metavar="CLIENT", nargs="+", help="shut these out, and delete their files")


def run(arguments: Namespace) -> None:
    from world360.stream.keys import make_keys, remove_keys

    if arguments.remove:
        remove_keys(arguments.folder, arguments.remove)
        print(f"Removed {', '.join(arguments.remove)}. Restart the publisher to shut them out.")
        if not arguments.clients:
            return
    for path in make_keys(arguments.folder, arguments.clients or ["client"]):
        print(f"Give {path} to that client, and to no one else.")
    print(f"Publish with --keys {arguments.folder}")
