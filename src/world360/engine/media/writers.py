"""Writing colour video."""

import math
from typing import ClassVar

import av
import numpy as np

from world360.engine.media.mp4 import Mp4Writer
from world360.native.arrays import Image
from world360.native.colour import Planes, yuv_from_rgb
from world360.native.region import Region


class VideoWriter(Mp4Writer):
    """An ordinary video, with each frame at its own time, and the sound of `sound_from` if it has any."""

    _SPHERICAL = False
    _X264: ClassVar = {"preset": "veryfast", "crf": "18"}

    def write(self, image: Image, time: float, changed: Region | None = None) -> None:
        """Add a frame; the caller may reuse `image` at once. Outside `changed`, it must equal the frame before."""
        self._check_shape(image, np.uint8, 3)
        width, height = self.size
        if changed is None or self._last_stamp < 0:
            rows, spans = range(height), [range(width)]
        else:
            rows = _even(changed.top, changed.top + changed.height, height)
            spans = [_even(columns.start, columns.stop, width) for (_, columns), _ in changed.pieces(width)]
        blocks = [(rows.start, span.start, yuv_from_rgb(image, rows, span)) for span in spans if span and rows]
        self._submit(self._add, time, blocks)

    def _add(self, stamp: int, blocks: list[tuple[int, int, Planes]]) -> None:
        for top, left, planes in blocks:
            for whole, block, step in zip(self._planes, planes, (1, 2, 2), strict=True):
                whole[top // step :, left // step :][: block.shape[0], : block.shape[1]] = block
        for packet in self._encode(stamp):
            self._mux(packet)


class PanoramaWriter(VideoWriter):
    """An equirectangular video, tagged so that players show it as a sphere."""

    _SPHERICAL = True

    def _add_track(self) -> av.VideoStream:
        """A narrow panorama is much enlarged when seen from inside, and its noise would jump at each key frame."""
        track = super()._add_track()
        track.codec_context.options["crf"] = f"{18 - 3 * max(math.log2(2048 / self.size[0]), 0):.1f}"
        if self.size[0] > 4096:  # each frame that x264 holds then takes over 100 MB
            track.codec_context.options["x264-params"] = "rc-lookahead=3:sync-lookahead=0:bframes=1"
        return track


def _even(start: int, stop: int, limit: int) -> range:
    """The range, widened to whole chroma samples and kept inside the picture."""
    return range(max(start, 0) & ~1, min(stop + 1 & ~1, limit))
