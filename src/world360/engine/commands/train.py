"""Train or fine-tune a generator on a folder of 360° videos and photos."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from world360.engine.launch import process_index


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder of 360° files; NAME.txt is NAME's caption")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="a new folder, or one to resume"
    )
    parser.add_argument("--recipe", required=True, metavar="TOML", help="a file, or the name of a shipped recipe")
    parser.add_argument("--base", metavar="FOLDER_OR_HUB_ID", help="the model to fine-tune, instead of the recipe's")
    parser.add_argument("--trajectories", type=Path, metavar="FOLDER", help="ordinary videos, for their camera motion")


def run(arguments: Namespace) -> None:
    from world360.engine.console import progress_bars
    from world360.engine.training.recipe import read_recipe

    recipe = read_recipe(arguments.recipe, arguments.base)
    from world360.engine.training.trainer import train

    with progress_bars() as bars:
        train(arguments.data, arguments.output, recipe, arguments.trajectories, bars)
    if not process_index():
        print(f"Trained {arguments.output}; give it to --model")
