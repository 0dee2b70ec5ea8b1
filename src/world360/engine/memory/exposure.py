"""Comparing and changing the exposure of sRGB pictures. A gain is one factor for each channel."""

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Mask

_DARKEST, _BRIGHTEST = 12, 250  # outside these levels, noise and clipping hide the exposure
_MOST_CAST = 0.06  # by which red and blue may part from green; more is haze or shade, not white balance
_FEWEST_SAMPLES = 40
_MOST_SCATTER = 0.08  # of the logarithms of the ratios; more means that the two show different things


def sparse_grid(shape: tuple[int, ...]) -> tuple[slice, slice]:
    """An index that takes about 2,000 pixels, spread evenly."""
    every = slice(None, None, max(1, round((shape[0] * shape[1] / 2000) ** 0.5)))
    return every, every


def gain_between(source: Image, target: Image, shared: Mask) -> Floats | None:
    """The gain that turns `source` into `target` where they share a view, or None if no one gain does."""
    pairs = np.concatenate([source[shared], target[shared]], axis=1)  # [N, 6]
    pairs = pairs[((pairs > _DARKEST) & (pairs < _BRIGHTEST)).all(axis=1)]
    if len(pairs) < _FEWEST_SAMPLES:
        return None
    ratios = np.log(pairs[:, 3:] / pairs[:, :3])
    typical = np.median(ratios, axis=0)
    if np.median(np.abs(ratios[:, 1] - typical[1])) > _MOST_SCATTER:
        return None
    return np.exp(typical.clip(typical[1] - _MOST_CAST, typical[1] + _MOST_CAST))


def with_gain(image: Image, gain: Floats) -> Image:
    table = np.arange(256)[:, None, None] * gain
    return cv2.LUT(image, np.rint(table).clip(0, 255).astype(np.uint8))


def matched(image: Image, to: Image, shared: Mask, strength: float = 1.0) -> Image:
    """A picture at, or part of the way to, another's exposure, but never so bright that its highlights are lost."""
    grid = sparse_grid(shared.shape)
    gain = gain_between(image[grid], to[grid], shared[grid])
    if gain is None:
        return image
    gain = gain**strength
    highlights = np.percentile(image[grid], 97, axis=(0, 1)) * gain
    return with_gain(image, gain / np.clip(highlights.max() / 255, 1, max(gain.max(), 1)))


def outshines(image: Image, other: Image, shared: Mask) -> bool:
    """Whether `other` is dark, and by more than a camera's exposure varies: as in a fade, or while it wakes up."""
    grid = sparse_grid(shared.shape)
    if not shared[grid].any():
        return False
    bright, dark = (float(each[grid][shared[grid]].mean()) for each in (image, other))
    return dark < 60 and bright > 2.2 * dark + 4
