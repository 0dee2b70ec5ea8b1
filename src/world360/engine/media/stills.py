"""Inputs whose frames are whole RGB pictures: photos, animations, folders of frames and arrays."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ImageSequence

from world360.engine.media import framing
from world360.engine.media.photo_tags import exif_fov_x, gpano_coverage
from world360.engine.media.pictures import opened, pixels_of, read_picture
from world360.engine.media.source import Source, SourceFrame, Span, check_size
from world360.errors import InputError
from world360.native.arrays import Image, Size
from world360.native.planes import Box, resize_plane
from world360.native.resize import resize

_SUFFIXES = {f".{suffix}" for suffix in "jpg jpeg png webp tif tiff bmp ppm pgm avif heic heif hif".split()}  # noqa: SIM905
_BAR_SAMPLES = 4  # of a folder's pictures, about


class PictureFrame(SourceFrame):
    def __init__(self, index: int, time: float, size: Size, pixels: Image) -> None:
        super().__init__(index, time, size)
        self._pixels = pixels

    def scaled(self, size: Size) -> Image:
        return np.ascontiguousarray(self._pixels) if size == _size_of(self._pixels) else resize(self._pixels, size)

    def grey(self, size: Size) -> Image:
        return resize_plane(cv2.cvtColor(self._pixels, cv2.COLOR_RGB2GRAY), size, (0, 0, *_size_of(self._pixels)))


def _size_of(pixels: Image) -> Size:
    return pixels.shape[1], pixels.shape[0]


def _crop(pixels: Image, box: Box) -> Image:
    left, top, right, bottom = framing.in_pixels(box, *_size_of(pixels))
    return pixels[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]


class _Pictures(Source):
    """A run of pictures, which takes its size and kind from the first."""

    @abstractmethod
    def _pictures(self) -> Iterable[tuple[float, Image]]:
        """The pictures that are wanted, and their times."""

    def frames(self) -> Iterator[SourceFrame]:
        first = 0.0
        for index, (time, pixels) in enumerate(self._pictures()):
            first = first if index else time
            box = self._box
            if pixels.shape != self._shape:
                self._note("has pictures of different sizes; all are fitted to the first")
                box = framing.covering(box, pixels.shape[1] / pixels.shape[0], self._shape[1] / self._shape[0])
            yield PictureFrame(index, time - first, self.size, _crop(pixels, box))

    def _describe(self, first: Image) -> None:
        self._shape, self.size = first.shape, _size_of(first)
        frame = PictureFrame(0, 0.0, self.size, first)
        if not self.is_panorama and (layout := framing.sphere_layout(self.size, [frame])):
            self.is_panorama, self.stereo = True, layout
        self._box = framing.FIRST_EYE[self.stereo]
        if self.is_panorama:
            self.size = self.size[0] // 2 * 2, self.size[0] // 2

    def _describe_file(self, path: Path) -> Image:
        with opened(path) as picture:
            pixels = pixels_of(picture)
            size = _size_of(pixels)
            coverage, fov_x = gpano_coverage(picture), exif_fov_x(picture, size)
        if coverage is not None and (coverage < 0.99 or not framing.is_two_to_one(*size)):
            raise self._error("is tagged as part of a sphere; use an ordinary photo or a whole 360° × 180° panorama")
        self.is_panorama = coverage is not None
        self._describe(pixels)
        self.exif_fov_x = None if self.is_panorama else fov_x
        return pixels

    def _remove_bars(self, first: Image, others: Iterable[tuple[float, Image]] = ()) -> None:
        if self.is_panorama or self.exif_fov_x:  # cameras add no bars
            return
        alike = chain([first], (pixels for _, pixels in others if pixels.shape == first.shape))
        self._box = framing.inside_bars(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) for pixels in alike)
        if self._box != framing.WHOLE:
            self.size = _size_of(_crop(first, self._box))
            self._note_bars()


class Photo(_Pictures):
    is_photo = True
    frame_count = 1

    def __init__(self, path: Path) -> None:
        super().__init__(path.name, path)
        self._pixels = self._describe_file(path)
        self._remove_bars(self._pixels)

    def _pictures(self) -> Iterable[tuple[float, Image]]:
        return [(0.0, self._pixels)]


class Animation(_Pictures):
    """An animated GIF, PNG, WebP or AVIF."""

    def __init__(self, path: Path, span: Span) -> None:
        super().__init__(path.name, path)
        self._file, self.span = path, span
        times = [time for time, _ in islice(self._all(), 17)]
        if len(times) > 1:
            self.fps = Fraction((len(times) - 1) / times[-1]).limit_denominator(1001)
        first = next(self._pictures(), None)
        if first is None:
            raise self._no_frames(span)
        self._describe(first[1])
        with opened(path) as picture:
            self._set_length(span, float(getattr(picture, "n_frames", 1) / self.fps))
        self._remove_bars(first[1], self._pictures())

    def _pictures(self) -> Iterator[tuple[float, Image]]:
        return self.span.cut(self._all())

    def _all(self) -> Iterator[tuple[float, Image]]:
        milliseconds = 0.0
        try:
            with opened(self._file) as picture:
                for frame in ImageSequence.Iterator(picture):
                    yield milliseconds / 1000, pixels_of(frame)
                    delay = frame.info.get("duration", 0)
                    milliseconds += delay if delay > 10 else 100  # as browsers play it
        except InputError:
            if not milliseconds:
                raise
            self._note(f"is damaged after {milliseconds / 1000:.2f} s; using the part before")


class Folder(_Pictures):
    """Pictures in the order of the numbers in their names."""

    def __init__(self, path: Path, span: Span, fps: Fraction) -> None:
        super().__init__(path.absolute().name, path)
        self.fps = fps
        files = [f for f in path.iterdir() if f.suffix.lower() in _SUFFIXES and not f.name.startswith(".")]
        if not files:
            raise self._error("is a folder with no pictures in it")
        files.sort(key=_natural_order)
        self.span = span
        self._files = list(span.cut((float(index / fps), file) for index, file in enumerate(files)))
        if not self._files:
            raise self._no_frames(span, float(len(files) / fps))
        self._set_length(Span(), float(len(self._files) / fps))
        first = self._describe_file(self._files[0][1])
        self._remove_bars(first, self._pictures(step=max(len(self._files) // _BAR_SAMPLES, 1)))

    def _pictures(self, step: int = 1) -> Iterator[tuple[float, Image]]:
        for time, file in self._files[::step]:
            try:
                yield time, read_picture(file)
            except InputError:
                self._note(f"{file.name} cannot be read, and is left out")


def _natural_order(file: Path) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", file.name.lower()))]


class Arrays(_Pictures):
    """Frames from the caller. An iterator is read once, and may reuse its buffer."""

    def __init__(self, frames: Iterable[Any], span: Span, fps: Fraction, *, is_photo: bool = False) -> None:
        super().__init__("the array" if is_photo else "the frames")
        self.fps, self.is_photo = fps, is_photo
        self.rereadable = isinstance(frames, Sequence | np.ndarray)
        self._frames, self.span = frames, span
        pictures = self._read()
        first = next(pictures, None)
        count = len(frames) if isinstance(frames, Sequence | np.ndarray) else None
        if first is None:
            raise self._no_frames(span, count and float(count / fps))
        if count:
            self._set_length(span, float(count / fps))
        self._describe(first[1])
        self._unread: Iterator[tuple[float, Image]] | None = chain([first], pictures)

    def _pictures(self) -> Iterator[tuple[float, Image]]:
        if self.rereadable:
            return self._read()
        pictures, self._unread = self._unread, None
        if pictures is None:
            raise self._error("an iterator can be read only once")
        return pictures

    def _read(self) -> Iterator[tuple[float, Image]]:
        for time, frame in self.span.cut((float(i / self.fps), frame) for i, frame in enumerate(self._frames)):
            pixels = np.asarray(frame)
            if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
                raise self._error(f"a frame must be [H, W, 3] uint8 RGB, not {list(pixels.shape)} {pixels.dtype}")
            check_size(self.name, _size_of(pixels))
            yield time, np.ascontiguousarray(pixels) if self.rereadable else pixels.copy()
