"""The read, track and remember stages: a source becomes shots, each with a memory and views that have cameras."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby, islice
from operator import attrgetter
from pathlib import Path

import numpy as np

from world360.engine.frames import View
from world360.engine.journal import Journal
from world360.engine.keyframes import Spooled, pan_keyframes, walk_keyframes
from world360.engine.locating.shots import numbered_by_shot
from world360.engine.media import Source, SourceFrame
from world360.engine.memory import SphereMemory, WalkMemory, WorldMemory
from world360.engine.prefetch import ahead
from world360.engine.settings import Settings
from world360.engine.tracking import GivenCameras, Tracker, cameras_from_colmap, track_live
from world360.native.arrays import Size
from world360.native.camera import Camera, focal_from_fov, similar_size
from world360.native.remap import KEPT_DENSITY, MOST_DENSITY
from world360.recon.viewpoint import CAMERA_HEIGHT
from world360.report import Progress, Report

_WIDEST_LIKELY_LENS = 100.0  # degrees; keyframes are kept sharp enough for it until the lens is known
_WITNESSES, _WITNESS_SECONDS = 4, 0.8  # while a camera lingers, a few more frames show what moves


@dataclass(frozen=True)
class Shot:
    """The frames between two cuts."""

    views: Iterable[View]
    remember: Callable[[], WorldMemory]  # makes a memory of all that is known before the first view is drawn


@dataclass(frozen=True)
class Track:
    """What the first reading of a source finds."""

    cameras: list[Camera]
    cuts: list[int]
    spools: dict[int, list[Spooled]]  # by shot
    report: Report


def tracked_shots(
    source: Source, settings: Settings, report: Report, progress: Progress, journal: Journal
) -> Iterator[Shot]:
    """Read the source twice: to track it and spool its keyframes, then to draw it."""
    track = journal.once("track", partial(_track, source, settings, progress, journal.folder))
    report.take(track.report)
    views = (
        _view(frame, camera, settings, bisect_right(track.cuts, frame.index))
        for camera, frame in zip(track.cameras, source.frames(), strict=False)
    )
    for shot, group in groupby(ahead(views), attrgetter("shot")):
        yield Shot(group, partial(_remembered, track.spools[shot], settings, progress, journal.folder))


def _track(source: Source, settings: Settings, progress: Progress, scratch: Path) -> Track:
    report = Report()
    tracker = (
        cameras_from_colmap(settings.cameras, source, report, settings.camera_height)
        if settings.cameras
        else Tracker(source.size, settings.fov, source.exif_fov_x, settings.camera_height)
    )
    spool = _spool(source, settings, tracker, scratch, progress)
    cameras, cuts = list(tracker.solve(report)), tracker.cuts
    progress("Tracking", len(cameras), len(cameras))
    spools = {
        shot: [Spooled(scratch / f"{i}.npy", cameras[i], tracker.landmarks(i), spool[i]) for i in indices]
        for shot, indices in groupby(spool, lambda index: bisect_right(cuts, index))
    }
    report.take(Report(notes=source.notes))  # a resumed run may never read to the end
    return Track(cameras, cuts, spools, report)


def _remembered(spool: list[Spooled], settings: Settings, progress: Progress, scratch: Path) -> WorldMemory:
    memory: WorldMemory
    if any(len(frame.landmarks) for frame in spool):
        memory = WalkMemory(settings.size, scratch, settings.camera_height or CAMERA_HEIGHT)
        keyframes = walk_keyframes(spool)
    else:
        memory, keyframes = SphereMemory(settings.size), pan_keyframes(spool)
    for done, keyframe in enumerate(ahead(keyframes, 2)):
        memory.remember(keyframe)
        progress("Remembering", done, len(spool))
    progress("Remembering", len(spool), len(spool))
    return memory


def _spool(
    source: Source, settings: Settings, tracker: Tracker | GivenCameras, scratch: Path, progress: Progress
) -> dict[int, bool]:
    """Returns the frames that were spooled, and whether each is a keyframe."""
    size = _useful_size(source.size, settings.fov or _WIDEST_LIKELY_LENS, settings.width)
    total = source.frame_count_within(settings.frames)
    spool: dict[int, bool] = {}
    witnesses, spooled_at = 0, 0.0

    def keep(frame: SourceFrame, is_keyframe: bool) -> None:
        if frame.index not in spool:
            np.save(scratch / f"{frame.index}.npy", frame.scaled(size))
        spool[frame.index] = is_keyframe

    for frame in ahead(islice(source.frames(), settings.frames)):
        is_keyframe = tracker.add(frame)
        if is_keyframe or (witnesses < _WITNESSES and frame.time - spooled_at > _WITNESS_SECONDS):
            keep(frame, is_keyframe)
            witnesses, spooled_at = 0 if is_keyframe else witnesses + 1, frame.time
        progress("Tracking", frame.index + 1, total)
    keep(frame, True)  # the end of a pan sees furthest
    return spool


def causal_shots(source: Source, settings: Settings, report: Report) -> Iterator[Shot]:
    """Read the source once. Each keyframe is remembered when its turn comes."""

    def views() -> Iterator[View]:
        shot, frames = 0, islice(source.frames(), settings.frames)
        tracked = track_live(frames, source.size, report, settings.fov, source.exif_fov_x)
        for frame, camera, is_keyframe, is_cut in tracked:
            shot += is_cut
            yield replace(_view(frame, camera, settings, shot), is_new=is_keyframe or is_cut)

    return (Shot(group, partial(SphereMemory, settings.size)) for _, group in groupby(views(), attrgetter("shot")))


def unplaced_shots(source: Source, settings: Settings) -> Iterator[Shot]:
    """Read the source once, and track nothing. Until a view is located, its camera tells only its size."""
    camera = Camera(*source.size, settings.fov or _WIDEST_LIKELY_LENS)
    frames = numbered_by_shot(islice(source.frames(), settings.frames))
    views = ahead(_view(frame, camera, settings, shot) for shot, frame in frames)
    return (Shot(group, partial(SphereMemory, settings.size)) for _, group in groupby(views, attrgetter("shot")))


def held(shots: Iterable[Shot], count: int, fps: float) -> Iterator[Shot]:
    """A photo or a prompt, as `count` frames of a fixed camera."""
    for shot in shots:
        still = next(iter(shot.views))
        views = (replace(still, index=i, time=i / fps, is_new=still.is_new and i == 0) for i in range(count))
        yield Shot(views, shot.remember)


def prompt_shots(settings: Settings) -> list[Shot]:
    return [Shot([View(0, 0.0, None, Camera(*settings.size))], partial(SphereMemory, settings.size))]


def _view(frame: SourceFrame, camera: Camera, settings: Settings, shot: int) -> View:
    return View(
        frame.index, frame.time, frame.scaled(_useful_size(camera.size, camera.fov_x, settings.width)), camera, shot
    )


@lru_cache(maxsize=16)
def _useful_size(size: Size, fov_x: float, width: int) -> Size:
    """No more of a picture's detail than the panorama can hold."""
    density = focal_from_fov(fov_x, size[0]) / (width / math.tau)
    return size if density <= MOST_DENSITY else similar_size(size, KEPT_DENSITY / density, MOST_DENSITY / density)
