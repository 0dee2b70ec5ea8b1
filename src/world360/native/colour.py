"""Colour kernels: sRGB to the planes that encoders take, and wide or bright colour to sRGB."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from world360.native.arrays import Floats, Image
from world360.native.parallel import kernel, run_parallel
from world360.native.resize import read_only

Planes = tuple[Image, Image, Image]  # Y [H, W], Cb and Cr [H/2, W/2]

# BT.709 in limited range; the chroma weights apply to the sum of four pixels.
_KR, _KB = 0.2126, 0.0722
_LUMA = np.array([_KR, 1 - _KR - _KB, _KB])
_YR, _YG, _YB = (np.float32(weight) for weight in _LUMA * 219 / 255)
_UR, _UG, _UB = (np.float32(weight) for weight in ([0, 0, 1] - _LUMA) / (1 - _KB) * 112 / 255 / 4)
_VR, _VG, _VB = (np.float32(weight) for weight in ([1, 0, 0] - _LUMA) / (1 - _KR) * 112 / 255 / 4)


def yuv_from_rgb(image: Image, rows: range, columns: range) -> Planes:
    """BT.709, limited-range 4:2:0 planes of a block of `image`. The block starts and ends on even pixels."""
    height, width = len(rows), len(columns)
    luma = np.empty((height, width), np.uint8)
    blue, red = np.empty((2, height // 2, width // 2), np.uint8)
    _yuv_from_rgb(read_only(image).reshape(len(image), -1), rows.start, columns.start, luma, blue, red)
    return luma, blue, red


@kernel
def _yuv_from_rgb(source: Image, top: int, left: int, luma: Image, blue: Image, red: Image) -> None:
    width = luma.shape[1]
    blues, reds = np.empty(width, np.float32), np.empty(width, np.float32)  # of two rows, summed
    for y in range(blue.shape[0]):
        upper, lower = source[top + 2 * y, 3 * left :], source[top + 2 * y + 1, 3 * left :]
        upper_luma, lower_luma = luma[2 * y], luma[2 * y + 1]
        for x in range(width):
            r0, g0, b0 = np.float32(upper[3 * x]), np.float32(upper[3 * x + 1]), np.float32(upper[3 * x + 2])
            r1, g1, b1 = np.float32(lower[3 * x]), np.float32(lower[3 * x + 1]), np.float32(lower[3 * x + 2])
            upper_luma[x] = np.int32(_YR * r0 + _YG * g0 + _YB * b0 + np.float32(16.5))
            lower_luma[x] = np.int32(_YR * r1 + _YG * g1 + _YB * b1 + np.float32(16.5))
            blues[x] = _UR * (r0 + r1) + _UG * (g0 + g1) + _UB * (b0 + b1)
            reds[x] = _VR * (r0 + r1) + _VG * (g0 + g1) + _VB * (b0 + b1)
        blue_line, red_line = blue[y], red[y]
        for x in range(width // 2):
            blue_line[x] = np.int32(blues[2 * x] + blues[2 * x + 1] + np.float32(128.5))
            red_line[x] = np.int32(reds[2 * x] + reds[2 * x + 1] + np.float32(128.5))


class ToneMap(NamedTuple):
    """The way from R'G'B' codes to sRGB, as tables."""

    light: Floats  # [codes] to be shown, from 0 to 1, for a channel's code
    gamut: Floats  # [3, 3] to sRGB's primaries
    encoded: Image  # [steps] sRGB, at equal steps of light from 0 to 1


def map_tones(codes: NDArray[np.uint16], tone_map: ToneMap) -> Image:
    """sRGB from `[H, W, 3]` codes. Codes past the end of the table count as the last."""
    image = np.empty(codes.shape, np.uint8)
    run_parallel(_map_tones, len(codes), np.ascontiguousarray(codes), *tone_map, image)
    return image


@kernel
def _map_tones(
    start: int, stop: int, codes: NDArray[np.uint16], light: Floats, gamut: Floats, encoded: Image, image: Image
) -> None:
    last_code, last_step = np.uint16(len(light) - 1), np.float32(len(encoded) - 1)
    for y in range(start, stop):
        for x in range(codes.shape[1]):
            r = light[min(codes[y, x, 0], last_code)]
            g = light[min(codes[y, x, 1], last_code)]
            b = light[min(codes[y, x, 2], last_code)]
            for channel in range(3):
                step = (gamut[channel, 0] * r + gamut[channel, 1] * g + gamut[channel, 2] * b) * last_step
                image[y, x, channel] = encoded[np.uint32(min(max(step + np.float32(0.5), np.float32(0)), last_step))]
