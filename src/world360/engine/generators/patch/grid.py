"""Filters on the coarse panorama of cells, where the layout is decided. They all wrap."""

from functools import lru_cache

import cv2
import numpy as np

from world360.native.arrays import Floats, Mask
from world360.native.camera import Camera
from world360.native.patch_quilt import Cells


@lru_cache(maxsize=2)
def make_cells(width: int) -> Cells:
    height = width // 2
    rays = Camera(width, height).rays().reshape(-1, 3).astype(np.float32)
    index = np.arange(width * height, dtype=np.int32).reshape(height, width)
    rows = np.pad(index, ((1, 1), (0, 0)), "edge")
    neighbours = np.stack([np.roll(index, 1, 1), np.roll(index, -1, 1), rows[:-2], rows[2:]], axis=-1)
    return Cells(width, height, rays, neighbours.reshape(-1, 4), np.hypot(rays[:, 0], rays[:, 2]))


def ramp(values: np.ndarray, zero: float | np.ndarray, one: float | np.ndarray) -> Floats:
    """0 at `zero`, 1 at `one`, and a smooth step between."""
    share = np.clip((values - zero) / (one - zero), 0, 1).astype(np.float32)
    return share * share * (3 - 2 * share)


def _wrapped(image: np.ndarray, margin: int) -> np.ndarray:
    return cv2.copyMakeBorder(image, 0, 0, margin, margin, cv2.BORDER_WRAP)


def blur(image: Floats, sigma: float) -> Floats:
    """A Gaussian of `sigma` cells."""
    if sigma > 6:
        height, width = image.shape[:2]
        small = cv2.resize(image, (-(-width // 4), -(-height // 4)), interpolation=cv2.INTER_AREA)
        return cv2.resize(_wrapped(blur(small, sigma / 4), 1), (width + 8, height))[:, 4:-4]
    margin = int(4 * sigma) + 1
    return cv2.GaussianBlur(_wrapped(image, margin), (0, 0), sigma)[:, margin:-margin]


def blur_within(image: Floats, mask: Mask, sigma: float) -> Floats:  # [H, W, C], [H, W] -> [H, W, C]
    """A Gaussian that reads nothing outside the mask."""
    weights = mask.astype(np.float32)[..., None]
    sums = blur(np.dstack([image * weights, weights]), sigma)
    return sums[..., :-1] / np.maximum(sums[..., -1:], 1e-6)


def distance_to(mask: Mask) -> Floats:
    """In cells."""
    margin = mask.shape[1] // 4
    distances = cv2.distanceTransform(_wrapped((~mask).view(np.uint8), margin), cv2.DIST_L2, 3)
    return np.minimum(distances[:, margin:-margin], mask.shape[1])


def shrunk(mask: Mask, cells: float) -> Mask:
    """The mask less a margin, unless too little would remain."""
    inner = distance_to(~mask) > cells
    return inner if 4 * inner.sum() > mask.sum() else mask


def fractal(x: Floats, y: Floats, octaves: int, random: np.random.Generator) -> Floats:
    """Cloudy noise on a plane, with a spread of about 1 and features about one unit across."""
    lattice = random.standard_normal((64, 64), np.float32)
    total = np.zeros(x.shape, np.float32)
    for octave in range(octaves):
        total += 0.58**octave * cv2.remap(lattice, x % 64, y % 64, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
        x, y = 1.6 * x - 1.2 * y + 17, 1.2 * x + 1.6 * y + 5  # twice as fine, and turned off the lattice's axes
    return total


def circular_noise(columns: int, octaves: int, random: np.random.Generator) -> Floats:  # -> [1, columns]
    """Noise round the horizon, with features about 15° across."""
    bearings = np.arange(columns, dtype=np.float32)[None] * (2 * np.pi / columns)
    return fractal(3.5 * np.sin(bearings), 3.5 * np.cos(bearings), octaves, random)
