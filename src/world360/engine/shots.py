"""The read and track stages: a source becomes shots, whose views have cameras."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from world360.engine.frames import View
from world360.engine.media import Source, SourceFrame
from world360.engine.prefetch import ahead
from world360.engine.settings import Settings
from world360.engine.tracking import Tracker, track_live
from world360.native.arrays import Image, Size
from world360.native.camera import Camera, focal_from_fov
from world360.native.remap import shrunk_side
from world360.report import Progress, Report

_WIDEST_LIKELY_LENS = 100.0  # degrees; keyframes are kept sharp enough for it until the lens is known


@dataclass(frozen=True)
class Shot:
    """The frames between two cuts."""

    views: Iterable[View]
    keyframes: Iterable[tuple[Image, Camera]] = ()  # known before the first view is drawn


def tracked_shots(source: Source, settings: Settings, report: Report, progress: Progress) -> Iterator[Shot]:
    """Read the source twice: to track it and spool its keyframes, then to draw it."""
    with TemporaryDirectory(prefix="world360-") as folder:
        tracker = Tracker(source.size, settings.fov, source.exif_fov_x)
        spool = _spool_keyframes(source, settings, tracker, Path(folder), progress)
        cameras, cuts = tracker.solve(report), tracker.cuts
        progress("Tracking", len(cameras), len(cameras))
        views = (
            _view(frame, camera, settings, bisect_right(cuts, frame.index))
            for camera, frame in zip(cameras, source.frames(), strict=False)
        )
        spooled = {shot: list(indices) for shot, indices in groupby(spool, lambda index: bisect_right(cuts, index))}
        for shot, group in groupby(ahead(views), attrgetter("shot")):
            yield Shot(group, ((np.load(spool[index]), cameras[index]) for index in spooled.get(shot, ())))


def _spool_keyframes(
    source: Source, settings: Settings, tracker: Tracker, folder: Path, progress: Progress
) -> dict[int, Path]:
    size = _useful_size(source.size, settings.fov or _WIDEST_LIKELY_LENS, settings)
    total = min(filter(None, (source.frame_count, settings.frames)), default=None)
    spool: dict[int, Path] = {}

    def keep(frame: SourceFrame) -> None:
        spool[frame.index] = folder / f"{frame.index}.npy"
        np.save(spool[frame.index], frame.scaled(size))

    for frame in ahead(islice(source.frames(), settings.frames)):
        if tracker.add(frame):
            keep(frame)
        progress("Tracking", frame.index + 1, total)
    keep(frame)  # the end of a pan sees furthest
    return spool


def causal_shots(source: Source, settings: Settings, report: Report) -> Iterator[Shot]:
    """Read the source once. Each keyframe is remembered when its turn comes."""

    def views() -> Iterator[View]:
        shot, frames = 0, islice(source.frames(), settings.frames)
        for frame, camera, is_keyframe, is_cut in track_live(
            frames, source.size, report, settings.fov, source.exif_fov_x
        ):
            shot += is_cut
            yield replace(_view(frame, camera, settings, shot), is_new=is_keyframe or is_cut)

    return (Shot(group) for _, group in groupby(views(), attrgetter("shot")))


def held(shots: Iterable[Shot], count: int, fps: float) -> Iterator[Shot]:
    """A photo or a prompt, as `count` frames of a fixed camera."""
    for shot in shots:
        still = next(iter(shot.views))
        views = (replace(still, index=i, time=i / fps, is_new=still.is_new and i == 0) for i in range(count))
        yield Shot(views, shot.keyframes)


def prompt_shots(settings: Settings) -> list[Shot]:
    return [Shot([View(0, 0.0, None, Camera(*settings.size))])]


def _view(frame: SourceFrame, camera: Camera, settings: Settings, shot: int) -> View:
    return View(frame.index, frame.time, frame.scaled(_useful_size(camera.size, camera.fov_x, settings)), camera, shot)


def _useful_size(size: Size, fov_x: float, settings: Settings) -> Size:
    """No more of a picture's detail than the panorama can hold."""
    density = focal_from_fov(fov_x, size[0]) / (settings.width / math.tau)
    return shrunk_side(size[0], density), shrunk_side(size[1], density)
