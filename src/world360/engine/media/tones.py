"""Tables that take HDR and wide-gamut video to sRGB. Tags are numbered as in ITU-T H.273."""

from functools import cache

import numpy as np

from world360.native.arrays import Floats
from world360.native.colour import ToneMap

LAST_CODE = 1023
UNTAGGED, BT2020, PQ, HLG = 2, 9, 16, 18

_WHITE_NITS = 203.0  # diffuse white in HDR, by ITU-R BT.2408
_PEAK_NITS = 1000.0
_KNEE = 0.4  # of sRGB's white: light below it is left as it is

_D65 = (0.3127, 0.3290)
_SRGB = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_WIDE_PRIMARIES = {
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}


@cache
def tone_map_for(transfer: int, primaries: int, matrix: int) -> ToneMap | None:
    """None for ordinary video, whose values are shown as sRGB."""
    is_hdr = transfer in (PQ, HLG)
    if primaries == UNTAGGED and (is_hdr or matrix == BT2020):
        primaries = BT2020
    if not is_hdr and primaries not in _WIDE_PRIMARIES:
        return None
    signal = np.linspace(0, 1, LAST_CODE + 1)
    if is_hdr:
        light = _roll_off((_pq_nits(signal) if transfer == PQ else _hlg_nits(signal)) / _WHITE_NITS)
    else:
        light = np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    gamut = np.linalg.solve(_xyz_from_rgb(_SRGB), _xyz_from_rgb(_WIDE_PRIMARIES.get(primaries, _SRGB)))
    steps = np.linspace(0, 1, 8192)
    encoded = np.where(steps < 0.0031308, steps * 12.92, 1.055 * steps ** (1 / 2.4) - 0.055)
    return ToneMap(light.astype(np.float32), gamut.astype(np.float32), np.rint(encoded * 255).astype(np.uint8))


def _pq_nits(signal: Floats) -> Floats:
    power = signal ** (32 / 2523)
    return 10000 * (np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)


def _hlg_nits(signal: Floats) -> Floats:
    scene = np.where(signal < 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return _PEAK_NITS * scene**1.2


def _roll_off(light: Floats) -> Floats:
    """Bend light above the knee, with no kink, so that the peak lands on 1. Highlights pale, as they do on film.

    The curve is the same for every frame: a wall must keep its colour when the sky comes into view.
    """
    room, excess = 1 - _KNEE, _PEAK_NITS / _WHITE_NITS - _KNEE
    over = np.clip(light - _KNEE, 0, excess)
    return np.minimum(light, _KNEE) + over / (1 + over * (1 / room - 1 / excess))


def _xyz_from_rgb(corners: tuple[tuple[float, float], ...]) -> Floats:
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*corners, _D65)]).T  # [3, 4]
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])
