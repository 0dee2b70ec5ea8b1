"""Find a picture's field of view, pitch and roll.

The lens comes from EXIF tags or vanishing points, and the tilt from straight edges or the horizon.
With --model, both come from where a `lift` model draws the picture in its panorama.
Given a video, it describes the first frame.
"""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, replace

from world360.engine.options import add_settings


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_settings(parser, "fov", "model", "steps", "seed")


def run(arguments: Namespace) -> None:
    from world360.engine.media import open_source
    from world360.engine.options import settings_from
    from world360.errors import InputError
    from world360.native import angles_from_rotation
    from world360.report import Report, no_progress

    settings, source, report = settings_from(arguments), open_source(arguments.image), Report()
    if source.is_panorama:
        raise InputError(f"{arguments.image}: is a 360° panorama, which has no lens to find")
    if settings.model:
        from world360.engine.generators.registry import load_generator
        from world360.engine.pipeline import Pipeline

        generator = load_generator(settings, report, has_input=True)
        if generator.needs_cameras:
            raise InputError(f"{settings.model}: must be given a camera; only a `lift` model that takes none finds one")
        camera = next(Pipeline(source, generator, replace(settings, frames=1), report).frames(no_progress)).camera
    else:
        from world360.engine.tracking import Tracker

        tracker = Tracker(source.size, settings.fov, source.exif_fov_x)
        tracker.add(next(source.frames()))
        camera = tracker.solve(report)[0]
    _, pitch, roll = angles_from_rotation(camera.rotation)
    lens, gravity = report.findings["lens"], report.findings["gravity"]
    if arguments.json:
        angles = {"fov_x": camera.fov_x, "fov_y": camera.fov_y, "pitch": pitch, "roll": roll}
        rounded = {name: round(angle, 3) + 0.0 for name, angle in angles.items()}
        print(json.dumps({**rounded, "size": camera.size, "lens": asdict(lens), "gravity": asdict(gravity)}))
    else:
        print(f"Field of view: {lens.detail}\nPitch {pitch:+.1f}°, roll {roll:+.1f}°: {gravity.detail}")
