"""Textures that tile, and the small shaping functions of the scene."""

import cv2
import numpy as np
import scipy.fft

from world360.native.arrays import Floats

SIDE = 512
_FREQUENCY = np.hypot(np.fft.fftfreq(SIDE, 1 / SIDE)[:, None], np.arange(SIDE // 2 + 1)).clip(1).astype(np.float32)


def rgb(*channels: float) -> Floats:
    return np.array(channels, np.float32)


def ramp(value: Floats, zero: float, one: float) -> Floats:
    """A smooth step from 0 to 1."""
    t = ((value - zero) / (one - zero)).clip(0, 1)
    return t * t * (3 - 2 * t)


def mix(a: Floats, b: Floats, share: Floats) -> Floats:  # [..., 3], [..., 3], [...]
    """The result lies in memory one channel after another, which makes numpy's inner loops long."""
    planes = np.empty((3, *share.shape), np.float32)
    for k, plane in enumerate(planes):
        np.multiply(b[..., k] - a[..., k], share, out=plane)
        plane += a[..., k]
    return np.moveaxis(planes, 0, -1)


def vectors(x: Floats | float, y: Floats | float, z: Floats | float) -> Floats:  # [...] -> [..., 3]
    """Stacked in the layout of `mix`."""
    return np.moveaxis(np.array(np.broadcast_arrays(x, y, z), np.float32), 0, -1)


def dot(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2]


def fractal(random: np.random.Generator, roughness: float, lowest: float = 3, highest: float = SIDE) -> Floats:
    """Noise of unit variance between two frequencies. At roughness 1, every octave is as strong as the last."""
    gain = _FREQUENCY ** (roughness - 2) * np.exp(-((lowest / _FREQUENCY) ** 4) - (_FREQUENCY / highest) ** 4)
    noise = scipy.fft.irfft2(scipy.fft.rfft2(random.standard_normal((SIDE, SIDE), np.float32)) * gain)
    return noise / noise.std()


def ridges(random: np.random.Generator) -> Floats:
    """Sharp crests that grow rougher with height, from 0 to 1."""
    total, crest = np.zeros((SIDE, SIDE), np.float32), np.ones((SIDE, SIDE), np.float32)
    for octave in range(6):
        ridge = np.exp(-0.8 * np.abs(fractal(random, 0, 2.5 * 2**octave, 4.5 * 2**octave)))
        total += crest * ridge * 0.5**octave
        crest = np.sqrt(crest * ridge)
    return total / total.max()


def look_up(texture: Floats, x: Floats, z: Floats, texel: float = 1.0) -> Floats:
    """A tiled texture at positions of any one shape, where a texel is `texel` wide."""
    columns = 4096  # OpenCV takes no side of 32768 or more
    maps = np.zeros((2, -(-x.size // columns) * columns), np.float32)
    maps[0, : x.size], maps[1, : x.size] = x.ravel(), z.ravel()
    maps *= 1 / texel
    period = np.array([[texture.shape[1]], [len(texture)]], np.float32)
    maps -= np.floor(maps / period) * period
    found = cv2.remap(texture, *maps.reshape(2, -1, columns), cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    return found.reshape(-1, *texture.shape[2:])[: x.size].reshape(x.shape + texture.shape[2:])
