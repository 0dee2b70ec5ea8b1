"""Finding what travels with a 360° camera: its pole, its operator or their vehicle."""

from collections.abc import Sequence

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Mask
from world360.native.camera import Camera
from world360.recon.rotations import unit

_SIZE = (256, 128)
_NADIR = 72.0  # degrees down; always left out, since other keyframes see the same ground
_SURELY_NEAR = 20.0  # degrees down, from where nothing in the scene is far enough to stand still
_FEWEST_KEYFRAMES = 6


def find_rider(greys: Sequence[Image], cameras: Sequence[Camera]) -> Mask:  # -> [128, 256]
    """Where it is, in the camera's axes: under any edge that keeps its place although parallax should move it."""
    sphere, depression = Camera(*_SIZE), np.linspace(-90, 90, _SIZE[1])[:, None]
    rider = np.repeat(depression > _NADIR, _SIZE[0], axis=1)
    if len(greys) < _FEWEST_KEYFRAMES:
        return rider

    rays, travels = sphere.rays(), np.gradient([camera.position for camera in cameras], axis=0)
    heading = np.median([unit(travel @ c.rotation) for travel, c in zip(travels, cameras, strict=True)], axis=0)
    across = unit(np.cross((0, 1, 0), rays))
    drift = np.stack([across, np.cross(rays, across)]) @ heading  # [2, H, W] how the scene slides, in x and y
    slopes = np.array([_slopes(grey) for grey in greys])  # [K, 2, H, W]
    slopes[:, 0] /= np.cos(np.radians(depression)).clip(0.2)
    lasting = np.median(slopes, axis=0)
    strength = _smoothed(np.abs((lasting * drift).sum(axis=0)))
    change = _smoothed(np.median(np.abs(((slopes - lasting) * drift).sum(axis=1)), axis=0))

    edges = strength > np.maximum(np.maximum(1.2 * change, 0.3 * _smoothed(np.hypot(*lasting))), 0.005)
    edges &= depression > -10
    _, labels, stats, _ = cv2.connectedComponentsWithStats(np.tile(edges, 2).view(np.uint8))
    lowest = stats[:, cv2.CC_STAT_TOP] + stats[:, cv2.CC_STAT_HEIGHT] - 1
    counts = (depression[lowest, 0] > _SURELY_NEAR) & (stats[:, cv2.CC_STAT_AREA] > 40)
    edges &= counts[labels].reshape(_SIZE[1], 2, -1).any(axis=1)
    return rider | (_smoothed(np.maximum.accumulate(edges).astype(np.float32)) > 0.1)


def _slopes(grey: Image) -> tuple[Floats, Floats]:
    small = cv2.resize(grey, _SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
    # A ratio, as an operator is often dark; and of fine detail only, as a lamp's pool of light travels too.
    levels = np.log((_smoothed(small, 0.8) + 20) / (_smoothed(small, 2.5) + 20))
    return (np.roll(levels, -1, axis=1) - np.roll(levels, 1, axis=1)) / 2, np.gradient(levels, axis=0)


def _smoothed(panorama: Floats, sigma: float = 1.5) -> Floats:
    return cv2.GaussianBlur(cv2.copyMakeBorder(panorama, 0, 0, 8, 8, cv2.BORDER_WRAP), (0, 0), sigma)[:, 8:-8]
