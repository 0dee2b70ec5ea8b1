"""What a kept frame shows of the vertical, worked out only if it is asked for."""

import math
from functools import cached_property

from world360.engine.media.source import SourceFrame
from world360.native.arrays import Floats, Image, Size
from world360.recon.gravity import Sight
from world360.recon.lines import find_segments, find_skyline

TRACKED_PIXELS = 480 * 270
SHARP_PIXELS = 800 * 600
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
        """`sharp` is for a shot's first frame, which may be all there is."""
        self._width = grey.shape[1]
        self._grey = frame.grey(working_size(frame.size, SHARP_PIXELS)) if sharp else grey
        self._thumbnail = frame.scaled(working_size(frame.size, _SKY_PIXELS))

    def sight(self, rotation: Floats, zoom: float = 1.0) -> Sight:
        """In the pixels of `grey`, as they would be with no zoom."""
        scale = self._width / self._thumbnail.shape[1] / zoom
        return Sight(rotation, self._segments / zoom, find_skyline(self._thumbnail) * (scale, scale, 1))

    @cached_property
    def _segments(self) -> Floats:
        return find_segments(self._grey, 300) * (self._width / self._grey.shape[1])
