"""`reconstruct_world`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from world360.engine.media import Source, open_source
from world360.engine.media.framing import is_two_to_one
from world360.engine.outputs import Output, WorldWriter
from world360.engine.prefetch import ahead
from world360.engine.scene.footage import Footage, is_world, spooled
from world360.engine.scene.walk import Walk
from world360.engine.settings import Settings
from world360.engine.world import World
from world360.errors import InputError
from world360.native.arrays import Image
from world360.report import Finding, Progress, Report, no_progress

_NARROWEST, _WIDEST = 64, 8192
_REBUILT = ("depth", "splats", "mesh")  # findings of a finished world that no longer hold


def reconstruct_world(
    source: str | os.PathLike[str] | Image | Iterable[Image] | Source | World,
    output: Output = None,
    *,
    fps: float | None = None,
    progress: Progress | None = None,
    download: bool = True,
    **options: Any,
) -> World:
    """Make a level, steady panorama, splats and a mesh of a 360° video or photo, or of a finished world.

    `options` are the fields of `Settings`; `width` is the input's own unless given. `fps` is the rate of frames that
    bring none. Footage with no parallax needs a depth model, which is fetched if `download` allows. With no `output`,
    the files last as long as the World does.
    """
    settings, report, progress = Settings(**options), Report(), progress or no_progress
    footage = _open(source, settings, fps)
    opened, generator = footage.source, "none"
    if "width" not in options:
        settings = replace(settings, width=min(opened.size[0], _WIDEST) // 4 * 4)
    if footage.world:
        record, generator = footage.world.record, footage.world.generator
        settings = replace(settings, prompt=record.prompt, seed=record.seed)
        report.findings = {name: found for name, found in record.report.findings.items() if name not in _REBUILT}
    else:
        report.findings["lens"] = Finding("panorama", True, "a whole sphere")

    with WorldWriter(output, opened, settings, report, progress) as writer, TemporaryDirectory() as spool:
        if not opened.rereadable:
            footage = replace(footage, source=spooled(opened, footage.limit, Path(spool) / "input.mp4"))
        walk = Walk(footage, settings, progress, download)
        walk.describe(report)
        writer.begin()
        writer.write_frames(ahead(walk.frames(settings.size)), generator, float(opened.fps), walk.count)
        writer.write_scenes(walk.survey)
    return writer.world


def _open(source: Any, settings: Settings, fps: float | None) -> Footage:
    if isinstance(source, World) or is_world(source):
        return Footage.of_world(source if isinstance(source, World) else World.open(source), settings)
    if not isinstance(source, Source):
        source = open_source(source, start=settings.start, end=settings.end, fps=fps)
    name, (width, height) = source.path or source.name, source.size
    if not source.is_panorama and not is_two_to_one(width, height):
        raise InputError(f"{name}: is not a 360° panorama; `world360 generate` makes a world of ordinary footage")
    if width < _NARROWEST:
        raise InputError(f"{name}: {width}×{height} is too small; a panorama must be {_NARROWEST} pixels wide or more")
    return Footage(source, settings.frames)
