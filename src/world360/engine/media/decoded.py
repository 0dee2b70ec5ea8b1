"""From a decoder's planes to upright sRGB. Each plane is cropped and shrunk before any colour is converted."""

from functools import cache
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from world360.engine.media.containers import lines_of
from world360.engine.media.framing import View, in_pixels
from world360.engine.media.source import SourceFrame
from world360.engine.media.tones import HLG, LAST_CODE, PQ, tone_map_for
from world360.native.arrays import Floats, Image, Size
from world360.native.colour import map_tones
from world360.native.planes import resize_plane

# The red and blue shares of luma, by matrix number in ITU-T H.273.
_BT709, _BT601, _BT2020 = (0.2126, 0.0722), (0.299, 0.114), (0.2627, 0.0593)
_LUMA_SHARES = {1: _BT709, 4: (0.30, 0.11), 5: _BT601, 6: _BT601, 7: (0.212, 0.087), 9: _BT2020, 10: _BT2020}
_PLANAR_YUV = {
    f"yuv{kind}{chroma}p{depth}"
    for chroma in (420, 422, 444)
    for kind, depth in (("", ""), ("j", ""), ("", "10le"), ("", "12le"), ("", "16le"))
}


class DecodedFrame(SourceFrame):
    """A frame of video. Make it on the thread that owns `reformatter`, which serves only uncommon pixel formats."""

    def __init__(
        self, index: int, time: float, size: Size, frame: av.VideoFrame, view: View, reformatter: VideoReformatter
    ) -> None:
        super().__init__(index, time, size)
        self._view = view
        self._tone_map = tone_map_for(frame.color_trc, frame.color_primaries, frame.colorspace)
        self._shares = _luma_shares(frame)
        self._frame = frame if frame.format.name in _PLANAR_YUV else _planar(frame, reformatter)
        self._bits = self._frame.format.components[0].bits
        if self._frame.format.is_rgb:  # FFmpeg copies grey into RGB as it is, whatever its range
            self._full_range = not (frame.format.name.startswith("gray") and frame.color_range == ColorRange.MPEG)
        else:
            self._full_range = self._frame.color_range == ColorRange.JPEG or "yuvj" in self._frame.format.name

    def scaled(self, size: Size) -> Image:
        if self._frame.format.is_rgb:  # the planes are green, blue, red
            black, span, _ = _levels(self._bits, self._full_range)
            order, matrix = (2, 0, 1), np.column_stack([np.eye(3), [-black] * 3]) / span
        else:
            order, matrix = (0, 1, 2), _rgb_from_yuv(self._shares, self._bits, self._full_range)
        samples = cv2.merge([self._plane(index, size) for index in order])
        if self._tone_map:
            image = map_tones(cv2.transform(samples.astype(np.uint16, copy=False), matrix * LAST_CODE), self._tone_map)
        else:
            image = cv2.transform(samples, matrix * 255)
        return self._view.upright(image if image.dtype == np.uint8 else cv2.convertScaleAbs(image))

    def grey(self, size: Size) -> Image:
        if self._tone_map or self._frame.format.is_rgb:
            return cv2.cvtColor(self.scaled(size), cv2.COLOR_RGB2GRAY)
        black, span, _ = _levels(self._bits, self._full_range)
        luma = self._plane(0, size)
        return self._view.upright(cv2.addWeighted(luma, 255 / span, luma, 0, -black * 255 / span, dtype=cv2.CV_8U))

    def _plane(self, index: int, size: Size) -> NDArray[Any]:
        frame, plane = self._frame, self._frame.planes[index]
        lines = lines_of(plane, np.uint8 if self._bits == 8 else np.uint16)
        # The chroma of an odd-sized frame reaches half a sample past its edge.
        width = frame.width if plane.width == frame.width else frame.width / 2
        height = frame.height if plane.height == frame.height else frame.height / 2
        return resize_plane(lines, self._view.turned(size), in_pixels(self._view.box, width, height))


def _planar(frame: av.VideoFrame, reformatter: VideoReformatter) -> av.VideoFrame:
    """Any pixel format as three planes, with what is transparent laid over black."""
    layout = frame.format
    deep = "16le" if layout.components[0].bits > 8 else ""
    if layout.has_palette or any(component.is_alpha for component in layout.components):
        matrix = Colorspace.ITU709 if _luma_shares(frame) == _BT709 else None
        rgba = reformatter.reformat(frame, format="rgba", src_colorspace=matrix).to_ndarray()
        return av.VideoFrame.from_ndarray(cv2.cvtColor(rgba, cv2.COLOR_RGBA2mRGBA)[..., :3], format="gbrp")
    is_yuv = len(layout.components) == 3 and not layout.is_rgb and not layout.is_bayer
    return reformatter.reformat(frame, format=("yuv444p" if is_yuv else "gbrp") + deep, threads=1)


def _luma_shares(frame: av.VideoFrame) -> tuple[float, float]:
    """As tagged, or else as players guess: BT.709 for HD, and BT.601 below it."""
    if frame.colorspace in _LUMA_SHARES:
        return _LUMA_SHARES[frame.colorspace]
    if frame.color_trc in (PQ, HLG):
        return _BT2020
    return _BT709 if frame.width >= 1280 or frame.height > 576 else _BT601


def _levels(bits: int, full_range: bool) -> tuple[int, int, int]:
    """The code of black, and the spans of luma and of chroma."""
    if full_range:
        return 0, 2**bits - 1, 2**bits - 1
    return 16 << bits - 8, 219 << bits - 8, 224 << bits - 8


@cache
def _rgb_from_yuv(shares: tuple[float, float], bits: int, full_range: bool) -> Floats:
    """The affine map, [3, 4], from codes to R'G'B' in 0..1."""
    red, blue = shares
    luma = np.array([red, 1 - red - blue, blue])
    black, luma_span, chroma_span = _levels(bits, full_range)
    differences = np.array([([0, 0, 1] - luma) / (1 - blue), ([1, 0, 0] - luma) / (1 - red)])
    linear = np.linalg.inv(np.vstack([luma * luma_span, differences * chroma_span / 2]))
    return np.column_stack([linear, -linear @ [black, 2 ** (bits - 1), 2 ** (bits - 1)]])
