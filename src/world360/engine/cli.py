"""The `world360` command. Each module in `commands` is one subcommand."""

import argparse
import gc
import importlib
import io
import pkgutil
import sys
from collections.abc import Sequence

import world360
from world360.engine import commands
from world360.errors import World360Error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="world360", description=world360.__doc__)
    parser.add_argument("--version", action="version", version=f"world360 {world360.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{found.name}")
        description = command.__doc__ or ""
        subparser = subparsers.add_parser(found.name, help=description.partition("\n")[0], description=description)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does
    gc.set_threshold(50_000)  # importing makes a great many objects, and hardly any garbage
    arguments = _parser().parse_args(argv)
    from world360.engine.console import showing_log

    try:
        with showing_log():
            return arguments.run(arguments) or 0
    except World360Error as error:
        print("world360:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("world360: interrupted", file=sys.stderr)
        return 130
