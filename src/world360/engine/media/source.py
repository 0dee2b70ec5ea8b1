"""What every input looks like to the rest of the engine, and the limits on it."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Literal, TypeVar

from world360.errors import InputError
from world360.native.arrays import Image, Size

log = logging.getLogger(__name__)

MAX_PIXELS = 16384 * 8192
MAX_SECONDS = 24 * 3600
DEFAULT_FPS = Fraction(30)
LINEAR_LIGHT = "holds linear light, not a finished picture; export it as sRGB"
_TIME_SLACK = 1e-4  # seconds; a frame at 0.1 s is kept by start=0.1, however either was rounded

Stereo = Literal["mono", "top-bottom", "side-by-side"]
Item = TypeVar("Item")


class SourceFrame(ABC):
    """One frame, converted only when asked, on any thread. Treat the arrays it returns as read-only."""

    def __init__(self, index: int, time: float, size: Size) -> None:
        self.index = index
        self.time = time  # seconds from the first frame kept
        self.size = size
        self._image: Image | None = None

    @property
    def image(self) -> Image:
        """The whole frame, upright, as `[H, W, 3]` sRGB."""
        if self._image is None:
            self._image = self.scaled(self.size)
        return self._image

    @abstractmethod
    def scaled(self, size: Size) -> Image:
        """The frame as `[H, W, 3]` sRGB at another size, anti-aliased."""

    @abstractmethod
    def grey(self, size: Size) -> Image:
        """The frame's brightness, `[H, W]`, at any size."""


@dataclass(frozen=True)
class Span:
    """The seconds of an input that are wanted: from `start`, up to but not including `end`."""

    start: float = 0.0
    end: float = math.inf

    def cut(self, timed: Iterable[tuple[float, Item]]) -> Iterator[tuple[float, Item]]:
        """The (time, item) pairs inside the span. Nothing is drawn after the first pair past its end."""
        for time, item in timed:
            if time >= self.end - _TIME_SLACK:
                return
            if time >= self.start - _TIME_SLACK:
                yield time, item

    def seconds_of(self, duration: float) -> float:
        return min(self.end, duration) - self.start


class Source(ABC):
    """An opened input, known to have at least one frame."""

    size: Size  # as displayed; of one eye; a panorama's is 2:1
    fps: Fraction = DEFAULT_FPS  # the mean rate; each frame has its own true time
    frame_count: int | None = None  # an estimate, for progress
    is_photo = False
    is_panorama = False
    stereo: Stereo = "mono"  # how the input holds its eyes; frames give the first
    exif_fov_x: float | None = None  # degrees, across the picture as displayed
    span = Span()  # the part of the file that is read
    rereadable = True  # whether `frames` may be called again
    sound_start: float | None = None  # the time of the first frame kept, on the clock of the file's sound

    def __init__(self, name: str, path: Path | None = None) -> None:
        self.name = name
        self.path = path
        self.notes: list[str] = []  # what was wrong with the input, or done to it; reading may add more

    @abstractmethod
    def frames(self) -> Iterator[SourceFrame]: ...

    def frame_count_within(self, limit: int | None) -> int | None:
        """The estimate, where no more than `limit` frames are read."""
        return min(filter(None, (self.frame_count, limit)), default=None)

    def _note(self, text: str) -> None:
        note = f"{self.name}: {text}"
        if note not in self.notes:
            self.notes.append(note)
            log.warning("%s", note)

    def _note_bars(self) -> None:
        self._note(f"black bars removed, leaving {self.size[0]}×{self.size[1]}")

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self.path or self.name}: {cause}")

    def _no_frames(self, span: Span, duration: float | None = None) -> InputError:
        if span == Span():
            return self._error("holds no frame that can be decoded")
        end = "its end" if math.isinf(span.end) else f"{span.end:g} s"
        length = f"; it lasts {duration:.4g} s" if duration else ""
        return self._error(f"has no frame between {span.start:g} s and {end}{length}")

    def _set_length(self, span: Span, duration: float) -> None:
        seconds = span.seconds_of(duration)
        if seconds > MAX_SECONDS:
            raise self._error(
                f"lasts {seconds / 3600:.0f} hours, and the limit is {MAX_SECONDS // 3600}; choose a part with --end"
            )
        self.frame_count = max(1, round(seconds * self.fps))


def check_size(name: object, size: Size) -> None:
    """Refuse a picture too large to work on, before it is decoded."""
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"{name}: {size[0]}×{size[1]} is over the limit of {MAX_PIXELS // 10**6} million pixels")
