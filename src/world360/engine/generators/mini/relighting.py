"""Giving an exemplar fill the broad light and colour of a layout, and leaving its detail alone."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from world360.engine.generators.patch.grid import distance_to, ramp
from world360.native.arrays import Floats, Image, Mask, Size
from world360.native.remap import resize_erp

_CELLS = (128, 64)
_CELL_DEGREES = 360 / _CELLS[0]
_BREADTH = (15.0, 6.0)  # degrees across and down; anything finer is the exemplars' to decide
_TINT = 0.5  # of the layout's hue. It is a mean over what might be there, and whole it would stain a clear sky
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_TRUST = 0.55  # in the layout against the fill, whose errors are unlike its own
_MOST = 1.2  # change, in logits. More shows as a halo round the known part
_EASING = 25.0  # degrees from the known part, over which the change sets in
_MARGIN = 24.0  # levels beyond black and white, where the tone curve is pinned
_RANGE = 255 + 2 * _MARGIN


def relit(filled: Image, known: Mask, layout: Image) -> Image:
    """Tones move along a curve that nearly keeps black and white, so lamps stay bright and shadows dark."""
    size, touched = filled.shape[1::-1], _shrunk(known.astype(np.float32), _CELLS) > 0
    wanted = _logits(resize_erp(layout, _CELLS)) - _logits(_shrunk(filled, _CELLS))
    brightness = (wanted @ _LUMA)[..., None]
    change = _broad(brightness + _TINT * (wanted - brightness), ~touched)
    change = _MOST * np.tanh(_TRUST * change / _MOST)
    change *= ramp(distance_to(touched) * _CELL_DEGREES, _CELL_DEGREES, _EASING)[..., None]
    shares = (filled + np.float32(_MARGIN)) / np.float32(_RANGE)
    raised = shares * resize_erp(np.exp(change), size)
    result = (raised / (raised + 1 - shares) * _RANGE - (_MARGIN - 0.5)).clip(0, 255).astype(np.uint8)
    return np.where(known[..., None], filled, result)


def coarse(pixels: Image, known: Mask, size: Size) -> tuple[Floats, Floats]:
    """The mean known colour of each cell, and the share of it that is known."""
    shares = _shrunk(known.astype(np.float32), size)
    sums = _shrunk(cv2.copyTo(pixels, known.view(np.uint8)).astype(np.float32), size)
    return sums / np.maximum(shares, 1e-9)[..., None], shares


def _broad(values: Floats, where: Mask) -> Floats:
    weights = where.astype(np.float32)[..., None]
    sigmas = [degrees / _CELL_DEGREES for degrees in _BREADTH]
    sums = gaussian_filter(np.dstack([values * weights, weights]), sigmas, mode=("wrap", "nearest"), axes=(1, 0))
    return sums[..., :-1] / np.maximum(sums[..., -1:], 1e-6)


def _shrunk(image: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _logits(levels: Image) -> Floats:
    lifted = levels + np.float32(_MARGIN)
    return np.log(lifted / (_RANGE - lifted))
