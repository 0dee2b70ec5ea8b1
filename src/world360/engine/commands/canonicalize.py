"""Make a 360° video or photo steady and level."""

from argparse import ArgumentParser, Namespace

from world360 import engine
from world360.engine.options import add_settings, options_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="PANORAMA", help="a 360° video or photo, or a folder of frames")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=".mp4, or .jpg or .png for a photo")
    parser.add_argument(
        "--layout", choices=("mono", "top-bottom", "side-by-side"), help="of the eyes (default: recognised)"
    )
    parser.add_argument("--width", type=int, metavar="PIXELS", help="default: the input's")
    add_settings(parser, "start", "end")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def run(arguments: Namespace) -> None:
    from world360.engine.console import progress_bars

    with progress_bars() as bars:
        report = engine.canonicalize(
            arguments.input, arguments.output, layout=arguments.layout, progress=bars, **options_from(arguments)
        )
    print(f"Made {arguments.output}")
    for quantity, finding in report.findings.items():
        print(f"{quantity} ({'measured' if finding.measured else 'assumed'}): {finding.detail}")
    for note in report.notes:
        print(note)
