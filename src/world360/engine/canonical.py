"""Canonical panoramas: steady from frame to frame, with gravity straight down."""

import logging
import os
from pathlib import Path

import numpy as np

from world360.engine.canonical_layout import as_sphere
from world360.engine.media import PanoramaWriter, Source, open_source, save_picture
from world360.engine.media.source import Stereo
from world360.engine.prefetch import ahead
from world360.engine.scene.footage import Footage
from world360.engine.scene.walk import Walk
from world360.engine.settings import Settings
from world360.errors import OutputError
from world360.native.arrays import Floats
from world360.report import Progress, Report, no_progress

log = logging.getLogger(__name__)

_WIDEST_VIDEO = 8192
_PHOTO_SUFFIXES, _VIDEO_SUFFIXES = (".jpg", ".jpeg", ".png"), (".mp4",)


def canonical_rotations(source: Source, limit: int | None = None) -> Floats:  # [T, 3, 3]
    """`source_from_target` for `native.rotate_erp`, for each of the first `limit` frames of a panorama."""
    walk, report = find_poses(Footage(as_sphere(source), limit), no_progress)
    if not (gravity := report.findings["gravity"]).measured:
        log.warning("%s may not be level: %s", source.name, gravity.detail)
    return np.array([camera.rotation.T for shot in walk.shots for camera in shot.cameras])


def canonicalize(
    panorama: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    layout: Stereo | None = None,
    width: int | None = None,
    start: float = 0.0,
    end: float | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Write a 360° video or photo steady and level, as a 2:1 mono panorama with its sound.

    `layout` says how the file holds its eyes, if it is not recognised. `width` is the input's own unless given.
    """
    progress, output = progress or no_progress, Path(output)
    source = as_sphere(open_source(panorama, start=start, end=end), layout)
    size = Settings(width=width).size if width is not None else _own_size(source)
    _check_output(output, source, overwrite)

    walk, report = find_poses(Footage(source), progress)
    _check_output(output, source, overwrite)  # tracking takes a while
    if source.is_photo:
        save_picture(output, next(walk.frames(size)).image, panoramic=True)
    else:
        with PanoramaWriter(output, size, source.fps, sound_from=source) as writer:
            for frame in ahead(walk.frames(size)):
                writer.write(frame.image, frame.time)
                progress("Levelling", frame.index + 1, walk.count)

    if source.stereo != "mono":
        report.note("The first eye alone is kept, as turning a stereo pair would tilt its parallax.")
    return report


def find_poses(footage: Footage, progress: Progress) -> tuple[Walk, Report]:
    """A level pose for every frame, and what was measured or assumed to find it."""
    walk, report = Walk(footage, Settings(), progress), Report()
    walk.describe(report)
    report.findings.pop("scale", None)
    if len(walk.shots) > 1:
        report.notes[-1] = f"Cuts or lost tracks divide the video into {len(walk.shots)} shots, each levelled alone."
    return walk, report


def _own_size(source: Source) -> tuple[int, int]:
    width = (source.size[0] if source.is_photo else min(source.size[0], _WIDEST_VIDEO)) // 4 * 4
    return width, width // 2


def _check_output(output: Path, source: Source, overwrite: bool) -> None:
    kind, suffixes = ("photo", _PHOTO_SUFFIXES) if source.is_photo else ("video", _VIDEO_SUFFIXES)
    if output.is_dir():
        raise OutputError(f"{output}: is a folder, and the output must be a file")
    if output.suffix.lower() not in suffixes:
        raise OutputError(f"{output}: a {kind}'s name must end in {' or '.join(suffixes)}")
    if not output.parent.is_dir():
        raise OutputError(f"{output}: there is no folder {output.parent}")
    if output.exists() and source.path and output.samefile(source.path):
        raise OutputError(f"{output}: the output would replace this input; choose another name")
    if os.path.lexists(output) and not overwrite:
        raise OutputError(f"{output}: already exists; choose another name, or pass --overwrite")
