"""From one 360° file to training clips: level, at the recipe's size and rate, and only those worth learning from."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from world360.engine.canonical import canonical_rotations
from world360.engine.media import Source, SourceFrame, VideoWriter, save_picture
from world360.engine.training.recipe import Data, Recipe
from world360.errors import InputError
from world360.native.arrays import Image
from world360.native.remap import resize_erp, rotate_erp

_THUMBNAIL = (128, 64)
_CUT = 35.0  # mean change of brightness, in levels, from one frame to the next
_STILL_SECONDS = 2.0  # between the frames that an image model takes from a video


def cut_clips(source: Source, recipe: Recipe) -> Iterator[list[Image] | str]:
    """Each clip of a 2:1 mono source, or the reason why it was left out. A photo is a clip of one frame."""
    options, least = recipe.data, min(stage.width for stage in recipe.stages)
    if source.size[0] < least:
        raise InputError(f"{source.path}: is {source.size[0]} pixels wide, and the first stage needs {least}")
    width = min(recipe.stored_width, source.size[0] // 4 * 4)
    size = width, width // 2
    levels = options.canonicalize == "all" or (options.canonicalize == "videos" and not source.is_photo)
    rotations = canonical_rotations(source) if levels else None

    def picture(frame: SourceFrame) -> Image:
        if rotations is None:
            return resize_erp(frame.image, size)
        return rotate_erp(frame.image, rotations[frame.index], size)

    count = 1 if source.is_photo else options.frames
    frames = map(picture, _at_rate(source, options.fps if count > 1 else 1 / _STILL_SECONDS))
    found = False
    while len(clip := list(islice(frames, count))) == count:
        found = True
        yield _fault(clip, options) or clip
    if not found:
        raise InputError(f"{source.path}: is shorter than one clip of {count / options.fps:.1f} s")


def save_clip(clip: Sequence[Image], stem: Path, fps: float) -> Path:
    if len(clip) == 1:
        save_picture(path := stem.with_suffix(".png"), clip[0], panoramic=True)
        return path
    with VideoWriter(path := stem.with_suffix(".mp4"), clip[0].shape[1::-1], fps) as writer:
        for index, frame in enumerate(clip):
            writer.write(frame, index / fps)
    return path


def _at_rate(source: Source, fps: float) -> Iterator[SourceFrame]:
    """The first frame at or after each tick. A slower video's frames repeat."""
    ticks = 0
    for frame in source.frames():
        while frame.time >= ticks / fps - 1e-4:
            ticks += 1
            yield frame


def _fault(clip: Sequence[Image], options: Data) -> str | None:
    small = (cv2.resize(frame, _THUMBNAIL, interpolation=cv2.INTER_AREA) for frame in clip)
    greys = np.array([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in small], np.float32)
    if np.median(greys.std(axis=(1, 2))) < options.least_contrast:
        return "is blank"
    if len(clip) == 1:
        return None
    if np.abs(np.diff(greys, axis=0)).mean(axis=(1, 2)).max() > _CUT:
        return "has a cut"
    gap = max(1, min(round(options.fps), len(clip) - 1))
    return "hardly moves" if np.abs(greys[gap:] - greys[:-gap]).mean() < options.least_motion else None
