"""Write skyboxes, cube faces, and 3D files fitted to an engine or a headset."""

from argparse import ArgumentParser, Namespace

from world360.engine.options import add_settings, options_from
from world360.engine.scene.targets import TARGETS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("world", metavar="DIR", help="a finished world")
    parser.add_argument("-o", "--output", metavar="FOLDER", help="default: DIR/export-TARGET, with any --at")
    parser.add_argument("--target", choices=TARGETS, default="gltf", help="default: %(default)s")
    parser.add_argument("--at", type=float, metavar="S", help="the second that the skybox shows")
    add_settings(parser, "camera_height", "max_splats", "overwrite")


def run(arguments: Namespace) -> None:
    from world360.engine.console import progress_bars
    from world360.engine.scene.export import export_world

    with progress_bars() as bars:
        options = {"target": arguments.target, "at": arguments.at, "progress": bars, **options_from(arguments)}
        export = export_world(arguments.world, arguments.output, **options)
    print(f"Wrote {export.folder}", *export.summary, sep="\n")
