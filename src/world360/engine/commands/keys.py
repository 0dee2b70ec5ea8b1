"""Make the keys that let chosen clients subscribe from other machines.

Run it again with new names to add clients. To shut one out, delete its line in server.json and restart the publisher.
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="holds the server's keys and the list of allowed clients")
    parser.add_argument("clients", metavar="CLIENT", nargs="*", default=["client"], help="a name for each client")


def run(arguments: Namespace) -> None:
    from world360.stream.keys import make_keys

    for path in make_keys(arguments.folder, arguments.clients):
        print(f"Give {path} to that client, and to no one else.")
    print(f"Publish with --keys {arguments.folder}")
