"""What every generator is given, and what it returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from world360.native.arrays import Image, Mask, Size
from world360.native.camera import Camera

WINDOW_FRAMES = 81


class Label(IntEnum):
    """Where a pixel comes from, in rising order of trust."""

    EMPTY = 0
    INVENTED = 1
    REMEMBERED = 2
    LIVE = 3


@dataclass(frozen=True)
class Window:
    """Up to 81 consecutive panoramas with holes, at the generator's size and rate. A still generator gets one."""

    index: int  # counts from 0; with the seed, it decides the window's noise
    pixels: Image  # [T, H, W, 3], grey (128) where EMPTY
    labels: NDArray[np.uint8]  # [T, H, W] of Label
    overlap: int  # the first `overlap` frames are the end of the previous window's result, whole
    cameras: Sequence[Camera]  # of the input, one a frame; empty for a prompt alone
    sources: Sequence[Image]  # the input pictures, likewise

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def keep(self) -> Mask:  # [T, H, W]
        """What a video model must not change. Invented pixels outside it may seed its noise."""
        keep = self.labels >= Label.REMEMBERED
        keep[: self.overlap] = True
        return keep


class Generator(Protocol):
    """Fills holes. It keeps nothing between windows, so one loaded generator serves many runs.

    One that takes fewer than 81 frames at once says how many in a further attribute, `window`.
    """

    name: str
    size: Size
    fps: float | None  # None for a still generator, whose one panorama stands for the whole window
    overlap: int  # frames that each window shares with the one before
    needs_cameras: bool

    def generate(self, window: Window) -> Iterator[Image]:
        """Yield `len(window)` whole panoramas, overlap included, each as soon as it is ready."""
        ...


def window_length(generator: Generator) -> int:
    return min(getattr(generator, "window", WINDOW_FRAMES), WINDOW_FRAMES)
