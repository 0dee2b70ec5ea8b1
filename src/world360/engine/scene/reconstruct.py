"""`reconstruct_world`."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from world360.engine.folder import RECORD
from world360.engine.frames import Frame
from world360.engine.journal import Journal, job_identity
from world360.engine.media import Source, open_source
from world360.engine.media.framing import is_two_to_one
from world360.engine.outputs import Output, WorldWriter
from world360.engine.prefetch import ahead
from world360.engine.scene.footage import Footage, has_path, is_world, spooled
from world360.engine.scene.survey import warn
from world360.engine.scene.walk import Walk
from world360.engine.settings import Settings
from world360.engine.world import World
from world360.errors import InputError
from world360.native.arrays import Image, Size
from world360.report import Finding, Progress, Report, no_progress

_NARROWEST, _WIDEST = 64, 8192
_PIECE_FRAMES = 250  # between commits: x264 starts afresh this often anyway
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
    the files last as long as the World does. With one, the same call carries on after an interruption.
    """
    settings, report, progress = Settings(**options), Report(), progress or no_progress
    footage = _open(source, settings, fps)
    opened, generator = footage.source, "none"
    if "width" not in options:
        settings = replace(settings, width=min(opened.size[0], _WIDEST) // 4 * 4)
    if footage.world:
        record, generator = footage.world.record, footage.world.generator
        height = _camera_height(footage, record.camera_height, settings.camera_height, report)
        settings = replace(settings, prompt=record.prompt, seed=record.seed, camera_height=height)
        report.findings = {name: found for name, found in record.report.findings.items() if name not in _REBUILT}
    else:
        report.findings["lens"] = Finding("panorama", True, "a whole sphere")

    with WorldWriter(output, opened, settings, report, progress) as writer, TemporaryDirectory() as spool:
        journal = writer.begin(_job(footage, settings, download))
        if not opened.rereadable:
            footage = replace(footage, source=spooled(opened, footage.limit, Path(spool) / "input.mp4"))
        walk = Walk(footage, settings, progress, download, journal)
        walk.describe(report)
        writer.write_frames(_unwritten(walk, settings.size, journal), generator, float(opened.fps), walk.count)
        writer.write_scenes(walk.survey)
    return writer.world


def _camera_height(footage: Footage, own: float | None, asked: float | None, report: Report) -> float | None:
    """A finished world keeps its scale, unless another is asked for and it has no path that fixes it."""
    if asked not in (None, own) and has_path(footage.cameras):
        warn(report, "A finished walk keeps its scale; `world360 export --camera-height` changes it.")
        return own
    return asked or own


def _job(footage: Footage, settings: Settings, download: bool) -> str | None:
    """None for what could not be recognised again."""
    source = footage.source
    if not source.path or not source.rereadable:
        return None
    reading = source.fps, source.span  # a Source may come with a span and rate of its own
    paths = (
        (source.path, footage.world.observed_path, footage.world.folder / RECORD) if footage.world else (source.path,)
    )
    return "".join(job_identity(path, settings, ("reconstruct", reading, download)) for path in paths)


def _unwritten(walk: Walk, size: Size, journal: Journal) -> Iterator[Frame]:
    """The frames that follow the journal's last commit."""
    for frame in ahead(walk.frames(size, range(journal.state.get("frames", 0), walk.count))):
        if frame.index and not frame.index % _PIECE_FRAMES:
            journal.commit()
        journal.state["frames"] = frame.index + 1
        yield frame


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
