"""What a kept frame shows of the vertical, worked out only if it is asked for."""

import math
from functools import cached_property

from world360.engine.media.source import SourceFrame
from world360.native.arrays import Floats, Image, Size
from world360.recon.lines import find_segments, find_skyline

_SHARP_PIXELS = 800 * 600  # for a shot's first frame, which may be all there is
_SKY_PIXELS = 96 * 64


def working_size(size: Size, pixels: int) -> Size:
    """A size of at most about so many pixels, chosen to keep the pixels as square as can be."""
    width, height = size
    scale = max(min(1.0, math.sqrt(pixels / (width * height))), 40 / min(size))
    if scale == 1:
        return size
    widths = range(round(width * scale * 0.96), round(width * scale) + 1)[::-1]
    best = min(widths, key=lambda trial: abs(math.remainder(trial * height, width)))
    return best, round(best * height / width)


class Clues:
    def __init__(self, frame: SourceFrame, grey: Image, *, sharp: bool = False) -> None:
        self._width = grey.shape[1]
        self._grey = frame.grey(working_size(frame.size, _SHARP_PIXELS)) if sharp else grey
        self._thumbnail = frame.scaled(working_size(frame.size, _SKY_PIXELS))

    @cached_property
    def segments(self) -> Floats:
        """In the pixels of `grey`, from its centre."""
        return find_segments(self._grey, 300) * (self._width / self._grey.shape[1])

    @cached_property
    def skyline(self) -> Floats:
        scale = self._width / self._thumbnail.shape[1]
        return find_skyline(self._thumbnail) * (scale, scale, 1)
