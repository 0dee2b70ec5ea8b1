"""Choosing the reader for whatever the user passes."""

import math
import os
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np

from world360.engine.media.pictures import NotAPicture, opened
from world360.engine.media.source import DEFAULT_FPS, Source, Span
from world360.engine.media.stills import Animation, Arrays, Folder, Photo
from world360.engine.media.video import VideoFile
from world360.errors import InputError
from world360.native.arrays import Image

_ANIMATED_FORMATS = {"GIF", "PNG", "WEBP", "AVIF"}  # the further frames of a JPEG, TIFF or HEIC are other photos
_JPEG_STREAMS = {".mjpeg", ".mjpg"}


def open_source(
    source: str | os.PathLike[str] | Image | Iterable[Image],
    *,
    start: float = 0.0,
    end: float | None = None,
    fps: float | Fraction | None = None,
) -> Source:
    """Open a video, photo, animation or folder of frames; an `[H, W, 3]` or `[T, H, W, 3]` array; or frames.

    `start` and `end` are seconds. `fps` is the rate of inputs that have none of their own.
    """
    span = Span(start, math.inf if end is None else end)
    if not 0 <= span.start < span.end:
        raise InputError(f"start must be 0 or more, and before the end; got start {start:g} and end {span.end:g}")
    if fps is not None and not 0.001 <= fps <= 1000:
        raise InputError(f"fps must be between 0.001 and 1000, not {fps}")
    rate = DEFAULT_FPS if fps is None else Fraction(fps).limit_denominator(1001)

    if isinstance(source, str | os.PathLike):
        try:
            return _open_path(Path(source), span, rate)
        except OSError as error:
            raise InputError(f"{source}: {(error.strerror or str(error)).lower()}") from error
    if isinstance(source, Iterable) and not hasattr(source, "__array__"):
        return Arrays(source, span, rate)
    array = np.asarray(source)
    if array.ndim not in (3, 4):
        shown = f"{list(array.shape)} {array.dtype}" if array.ndim else type(source).__name__
        raise InputError(f"the input must be a path, frames, or an [H, W, 3] or [T, H, W, 3] uint8 array, not {shown}")
    return Arrays(array, span, rate) if array.ndim == 4 else Arrays([array], Span(), rate, is_photo=True)


def _open_path(path: Path, span: Span, rate: Fraction) -> Source:
    size = path.stat().st_size
    if path.is_dir():
        return Folder(path, span, rate)
    if not path.is_file():
        raise InputError(f"{path}: is a pipe or a device, not a file; `world360 serve` reads those")
    if not size:
        raise InputError(f"{path}: is empty")
    try:
        with opened(path) as picture:
            animated = picture.format in _ANIMATED_FORMATS and getattr(picture, "is_animated", False)
    except NotAPicture:
        return VideoFile(path, span)
    if path.suffix.lower() in _JPEG_STREAMS:
        return VideoFile(path, span)
    return Animation(path, span) if animated else Photo(path)
