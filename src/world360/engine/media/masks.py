"""Writing a video of masks that seldom change."""

from typing import ClassVar

import av
import numpy as np
from av.video.frame import PictureType

from world360.engine.media.mp4 import Mp4Writer
from world360.native.arrays import Mask

_BLACK, _WHITE, _NEUTRAL = 16, 235, 128
_KEY_INTERVAL = 300  # frames; a seek decodes no more
_FRAME_NUMBERS = 16  # x264 counts frames from a key frame in four bits, when each has a single reference


class MaskWriter(Mp4Writer):
    """A spherical video that is white where each mask is true.

    A frame that repeats the one before is not encoded. In H.264 it is a dozen bytes, which depend only on its
    distance from the last key frame, so the same few packets serve again and again.
    """

    _SPHERICAL = True
    _X264: ClassVar = {
        "preset": "ultrafast",
        "tune": "zerolatency",
        "qp": "24",
        "forced-idr": "1",
        "x264-params": "threads=1:keyint=infinite",
    }

    _latest: Mask | None = None
    _repeats: list[bytes] | None = None  # by frame number
    _since_key = _KEY_INTERVAL
    _encoder_is_behind = False  # it has not seen the repeats, so its next frame cannot follow on from them

    def write(self, mask: Mask, time: float) -> None:
        """Add a frame; the caller may change `mask` at once."""
        self._check_shape(mask, bool)
        if self._latest is not None and np.array_equal(mask, self._latest):
            self._submit(self._add, time, None)
        else:
            self._latest = mask.copy()
            self._submit(self._add, time, self._latest)

    def _add(self, stamp: int, mask: Mask | None) -> None:
        if self._repeats is None:
            self._repeats = self._learn_repeats()
        if mask is not None:
            np.multiply(mask.view(np.uint8), _WHITE - _BLACK, out=self._planes[0])
            self._planes[0] += _BLACK
        is_key = self._since_key >= _KEY_INTERVAL or (mask is not None and self._encoder_is_behind)
        self._since_key = 0 if is_key else self._since_key + 1
        self._encoder_is_behind = mask is None and not is_key
        if self._encoder_is_behind:
            packet = av.Packet(self._repeats[self._since_key % _FRAME_NUMBERS])
            packet.stream, packet.time_base, packet.pts, packet.dts = self._track, self._tick, stamp, stamp
        else:
            self._picture.pict_type = PictureType.I if is_key else PictureType.NONE
            (packet,) = self._encode(stamp)
        self._mux(packet)

    def _learn_repeats(self) -> list[bytes]:
        """Encode a flat picture once for each frame number, at times before the video begins."""
        for plane in self._planes:
            plane.fill(_NEUTRAL)
        _, *repeats = (bytes(self._encode(stamp)[0]) for stamp in range(-_FRAME_NUMBERS - 1, 0))
        return repeats[-1:] + repeats[:-1]
