"""Gravity in a panorama that has too few straight edges to measure it by, from eight views round the horizon.

Two estimates are made, each a few degrees out. The panorama is turned only if they bear each other out.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from world360.native.arrays import Floats, Image
from world360.native.camera import Camera, rotation_from_angles
from world360.native.remap import erp_to_perspective
from world360.recon.gravity import Level, Sight, find_upright, levelling
from world360.recon.lines import find_segments, find_skyline
from world360.recon.rotations import unit

SIZE = (768, 384)
_DOWN = np.array([0.0, 1.0, 0.0])
_WIDE_VIEW, _STRIP = Camera(320, 320, 90), Camera(96, 160, 45)
_HELD = Level(np.eye(3)[::2], math.radians(15), 2.0)
_LEAST_TILT = math.radians(6)  # sloping ground misleads both estimates by as much


def estimate_down(panoramas: Sequence[Image]) -> Floats | None:
    """Down in steady panoramas of one shot, or None unless they are clearly tilted."""
    by_grain = _DOWN
    for band, spread in ((0.5, 0.4), (0.3, 0.2), (0.1, 0.1)):
        by_grain = _follow_grain(panoramas, by_grain, band, spread)
    by_views = _average_views(panoramas, by_grain)
    if by_views is None:
        return None
    down = unit(by_grain + by_views)
    return down if np.linalg.norm(down - _DOWN) > _LEAST_TILT + 1.2 * np.linalg.norm(by_grain - by_views) else None


def _faces(down: Floats) -> list[Floats]:
    return [levelling(down).T @ rotation_from_angles(yaw) for yaw in range(0, 360, 45)]


def _average_views(panoramas: Sequence[Image], down: Floats) -> Floats | None:
    """Each view's own answer, from its edges and skyline, averaged without the outliers."""
    found = []
    for turn, face in enumerate(_faces(down)):
        view = erp_to_perspective(panoramas[turn % len(panoramas)], face, _WIDE_VIEW.fov_x, _WIDE_VIEW.size)
        segments = find_segments(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY), 50)
        skyline = find_skyline(cv2.resize(view, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)) * [4, 4, 1]
        if len(segments) > 3:
            found.append(find_upright([Sight(face, segments, skyline)], [_HELD], _WIDE_VIEW.focal))
    if len(found) < 3:
        return None
    downs = np.array([each.down * np.sign(each.down[1]) for each in found])
    misses = np.linalg.norm(downs - np.median(downs, axis=0), axis=1)
    return unit(np.where(misses <= 2 * np.median(misses), [each.sigma**-2 for each in found], 0) @ downs)


def _follow_grain(panoramas: Sequence[Image], down: Floats, band: float, spread: float) -> Floats:
    """Things grow upright, and distance flattens everything within `band` of the horizon into level streaks.

    Grain that misses both by more than `spread` radians counts for little.
    """
    grains = [_grain(panorama, face) for panorama in panoramas for face in _faces(down)]
    rays, across, clarity = map(np.concatenate, zip(*grains, strict=True))
    along = np.cross(rays, across)
    for _ in range(12):
        height, moments = rays @ down, np.zeros((3, 3))
        for ways, weights in ((along, clarity * np.exp(-((height / band) ** 2) / 2)), (across, clarity)):
            misses = np.square(ways @ down / spread) / (1 - height**2 + 1e-9)
            moments += (ways.T * weights / (1 + misses) ** 2) @ ways
        best = np.linalg.eigh(moments + 1e-6 * (np.eye(3) - np.outer(down, down)))[1][:, 0]
        down = unit(down + 1.7 * (best * np.sign(best @ down) - down))  # overshoots, as reweighting creeps
    return down


def _grain(panorama: Image, face: Floats) -> tuple[Floats, Floats, Floats]:  # [N, 3], [N, 3], [N]
    """Rays in one strip, the direction across the grain at each, and how clear that grain is."""
    grey = cv2.cvtColor(erp_to_perspective(panorama, face, _STRIP.fov_x, _STRIP.size), cv2.COLOR_RGB2GRAY)
    grey, some = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 0.8), np.s_[2:-2:2, 2:-2:2]
    x, y = cv2.Scharr(grey, -1, 1, 0) / 32, cv2.Scharr(grey, -1, 0, 1) / 32
    xx, xy, yy = (cv2.GaussianBlur(product, (0, 0), 1.5)[some].ravel() for product in (x * x, x * y, y * y))
    angles, rays = np.arctan2(2 * xy, xx - yy) / 2, _STRIP.rays()[some].reshape(-1, 3)
    across = unit(np.cross(rays, np.column_stack([-np.sin(angles), np.cos(angles), np.zeros_like(angles)])))
    return rays @ face.T, across @ face.T, (np.hypot(2 * xy, xx - yy) / (xx + yy + 2)) ** 2
