"""`generate_world` and `stream_world`."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from world360.engine.folder import RECORD
from world360.engine.frames import Frame
from world360.engine.generators.registry import load_generator
from world360.engine.journal import job_identity
from world360.engine.launch import process_count, process_index
from world360.engine.media import Source, open_source
from world360.engine.outputs import Output, WorldWriter
from world360.engine.pipeline import Pipeline
from world360.engine.publishing import published, publishing
from world360.engine.scene.stroll import survey_shot
from world360.engine.settings import Settings
from world360.engine.world import World
from world360.errors import InputError
from world360.native.arrays import Image
from world360.report import Progress, Report, no_progress

Input = str | os.PathLike[str] | Image | Iterable[Image] | Source | None


def generate_world(
    source: Input = None,
    output: Output = None,
    *,
    fps: float | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> World:
    """Make a 360° video and a 3D world of a video, a photo, arrays of RGB frames or, with no source, a prompt.

    `options` are the fields of `Settings`. `fps` is the rate of frames that bring none. `progress` is called as
    `progress(stage, done, total)`. With no `output`, the files last as long as the World does.
    """
    if process_index():  # under torchrun the others help to denoise, and keep nothing
        output, options = None, options | {"splats": False, "publish": None}
    settings, report, progress = Settings(**options), Report(), progress or no_progress
    opened = _open(source, settings, fps)
    if opened and opened.is_panorama:
        from world360.engine.scene.reconstruct import reconstruct_world

        return reconstruct_world(opened, output, progress=progress, download=False, **options)

    with WorldWriter(output, opened, settings, report, progress) as writer:
        generator = load_generator(settings, report, has_input=opened is not None)
        journal = writer.begin(_job(opened, settings, generator.name))
        pipeline = Pipeline(opened, generator, settings, report, journal if not opened or opened.rereadable else None)
        writer.write_frames(pipeline.frames(progress), generator.name, pipeline.fps, pipeline.frame_count)
        writer.write_scenes(partial(survey_shot, strolls=pipeline.position.strolls, settings=settings))
    return writer.world


def stream_world(
    source: Input = None, *, fps: float | None = None, live: bool = False, **options: Any
) -> Iterator[Frame]:
    """Yield panoramas as they are made, in one pass, and write nothing.

    With `live`, frames never wait for the generator: they are laid over its latest fill.
    """
    settings, report = Settings(**options), Report()
    if process_index():
        settings = replace(settings, publish=None)
    opened = _open(source, settings, fps)
    if opened and opened.is_panorama:
        raise InputError(f"{opened.name}: is already a 360° panorama; `world360 serve` streams it as it is")
    generator = load_generator(settings, report, has_input=opened is not None)
    pipeline = Pipeline(opened, generator, settings, report, live=live)

    def frames() -> Iterator[Frame]:
        with publishing(settings) as publisher:
            for frame in published(pipeline.frames(no_progress), publisher, settings, generator.name, pipeline.fps):
                yield replace(frame, image=frame.image.copy())

    return frames()


def _job(source: Source | None, settings: Settings, generator: str) -> str | None:
    """None for what could not be recognised again, and under torchrun, whose processes must all start alike."""
    if (source and not source.path) or not isinstance(settings.generator, str) or process_count() > 1:
        return None
    return job_identity(source.path if source else None, settings, (generator, source and (source.fps, source.span)))


def _open(source: Input, settings: Settings, fps: float | None) -> Source | None:
    if source is None and not settings.prompt:
        raise InputError("nothing to start from: give a video, a photo or a prompt")
    if source is None or isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike) and Path(source, RECORD).exists():
        raise InputError(f"{source}: is a finished world; `world360 reconstruct` makes its 3D world anew")
    return open_source(source, start=settings.start, end=settings.end, fps=fps)
