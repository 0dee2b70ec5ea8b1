"""What a roughly level grey panorama shows of gravity: upright edges, level grain, and the skyline.

Each cue scores candidates for down, as log odds, in each of eight views round the horizon. The weights were fitted
together, on 67 level panoramas that were 512 pixels wide.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter1d, uniform_filter1d
from scipy.special import expit

from world360.native.arrays import Floats, Image
from world360.native.camera import Camera
from world360.native.remap import resize_erp
from world360.recon.rotations import unit

VIEWS = 8
_FITTED = Camera(512, 256)
_UPRIGHT_WEIGHT, _GRAIN_WEIGHT, _SKYLINE_WEIGHT = 0.25, 0.02, 0.063
_UPRIGHT_SPREAD, _GRAIN_SPREAD = math.radians(1.5), math.radians(3)
_SKYLINE_REACH = 16  # columns on each side, over which its roughness and its dips are judged
_DIP = 0.7  # degrees; the most that a skyline seen from a height lies under the horizon
_SKY_DEPTH = 8.0  # rows above and below a skyline that should differ


@dataclass(frozen=True)
class Streaks:
    """Short edges. Each gives a direction that should be level: across an upright edge, or along a level one."""

    rays: Floats  # [N, 3]
    levels: Floats  # [N, 3]
    weights: Floats  # [N]
    spread: float  # radians

    def scores(self, downs: Floats) -> Floats:  # [D, 3] -> [VIEWS, D]
        rays, levels, downs = (each.astype(np.float32) for each in (self.rays, self.levels, downs))
        misses = np.square(levels @ downs.T) / (1.0001 - np.square(rays @ downs.T))
        return _by_view(self.rays, self.weights) @ (1 / (1 + misses / self.spread**2))


@dataclass(frozen=True)
class Skyline:
    """The sky ends above the horizon. Distance shrinks a skyline's height and its bumps alike, so smooth means low."""

    rays: Floats  # [N, 3]
    heights: Floats  # [N]; the median to expect, in degrees above the dip
    weights: Floats  # [N]

    def scores(self, downs: Floats) -> Floats:  # [D, 3] -> [VIEWS, D]
        heights = np.degrees(-np.arcsin((self.rays @ downs.T).clip(-1, 1)))
        raised = (heights + _DIP).clip(1e-3)
        odds = (raised / self.heights[:, None]) ** 3.5
        log_logistic, stray = 3.5 * odds / np.square(1 + odds) / raised, 0.002 + 0.015 * expit(2 * heights)
        return _by_view(self.rays, self.weights) @ np.log(log_logistic + stray)


def find_cues(grey: Image) -> list[Streaks | Skyline]:
    return [*_find_streaks(grey), _find_skyline(grey)]


def _by_view(rays: Floats, weights: Floats) -> Floats:  # [VIEWS, N]
    views = np.floor(np.arctan2(rays[:, 0], rays[:, 2]) * VIEWS / math.tau) % VIEWS
    return ((views == np.arange(VIEWS)[:, None]) * weights).astype(np.float32)


def _find_streaks(grey: Image) -> tuple[Streaks, Streaks]:
    """Trunks, poles and walls stand upright; distance flattens ground and clouds into a level grain."""
    sphere, (strip, places) = Camera(*grey.shape[::-1]), _mercator(grey)
    light = cv2.GaussianBlur(120 * np.log(strip.clip(0) + 30), (0, 0), 0.7)
    x, y = cv2.Scharr(light, -1, 1, 0) / 32, cv2.Scharr(light, -1, 0, 1) / 32
    products, scale = np.dstack([x * x - y * y, 2 * x * y, x * x + y * y]), _FITTED.width / sphere.width

    some = np.s_[2:-2:3, 2:-2:2]
    angles, clarity, energy = _gradients(cv2.GaussianBlur(products, (0, 0), sigmaX=0.8, sigmaY=2)[some])
    rays = sphere.rays(places[some])
    weights = clarity**32 * energy / (energy + 10) * expit(2 - 20 * rays[..., 1])  # the ground is left out
    upright = _streaks(rays, angles, weights, _UPRIGHT_WEIGHT * scale, _UPRIGHT_SPREAD)

    some = np.s_[len(strip) // 4 : -len(strip) // 4 : 1, 2:-2:4]
    angles, clarity, energy = _gradients(cv2.GaussianBlur(products, (0, 0), sigmaX=2, sigmaY=0.6)[some])
    rays, weights = sphere.rays(places[some]), clarity**2 * energy / (energy + 3)
    return upright, _streaks(rays, angles + math.pi / 2, weights, _GRAIN_WEIGHT * scale, _GRAIN_SPREAD)


def _mercator(grey: Image) -> tuple[Floats, Floats]:  # [R, W], [R, W, 2]
    """The band within 58° of the horizon in a projection that keeps angles, and each pixel's place in the panorama."""
    height, width = grey.shape
    latitudes = np.arctan(np.sinh((np.arange(-(width // 5), width // 5) + 0.5) * math.tau / width))
    places = np.dstack(np.meshgrid(np.arange(width) + 0.5, (latitudes / math.pi + 0.5) * height))
    x, y = cv2.split(places.astype(np.float32) - 0.5)
    return cv2.remap(grey.astype(np.float32), x, y, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_WRAP), places


def _gradients(tensors: Floats) -> tuple[Floats, Floats, Floats]:  # [..., 3] -> [...] thrice
    """Of each structure tensor: the gradient's angle from east, its clarity from 0 to 1, and its energy."""
    cosine, sine, energy = np.moveaxis(tensors, -1, 0)
    return np.arctan2(sine, cosine) / 2, np.hypot(cosine, sine) / (energy + 1e-3), energy


def _streaks(rays: Floats, angles: Floats, weights: Floats, weight: float, spread: float) -> Streaks:
    """Those that are clear, and whose direction at `angles` from east is anywhere near level."""
    kept = (weights > 0.02) & (np.cos(2 * angles) > -0.2)
    rays, angles = rays[kept], angles[kept, None]
    east = unit(np.cross((0, 1, 0), rays))
    return Streaks(rays, np.cos(angles) * east + np.sin(angles) * np.cross(rays, east), weight * weights[kept], spread)


def _find_skyline(grey: Image) -> Skyline:
    rows, clarity = _trace_sky(resize_erp(grey, _FITTED.size))
    depths, span = rows / _FITTED.focal, 2 * _SKYLINE_REACH + 1
    bends = np.abs((np.roll(depths, _SKYLINE_REACH) + np.roll(depths, -_SKYLINE_REACH)) / 2 - depths)
    roughness = np.exp(uniform_filter1d(np.log(np.degrees(bends) + 0.05), span, mode="wrap"))
    above_dip = np.degrees(maximum_filter1d(depths, span, mode="wrap") - depths)
    weights = _SKYLINE_WEIGHT * (2.5 * clarity - 0.25).clip(0, 1) / (1 + np.square(above_dip / 0.7))
    rays = _FITTED.rays(np.column_stack([np.arange(len(rows)) + 0.5, rows]))
    return Skyline(rays, 0.2 + 7.5 * roughness, weights)


def _trace_sky(grey: Image) -> tuple[Floats, Floats]:  # [W], [W]
    """The row at which the sky ends in each column, and how clearly, from 0 to 1."""
    height, width = grey.shape
    top = height * 5 // 16
    light = gaussian_filter(np.log(grey[top:-top].astype(np.float32) + 20), (0.5, 0.8), mode=("nearest", "wrap"))
    # Sky is smooth, and about as bright as the brightest that stands above the horizon nearby.
    glow = np.percentile(light[: len(light) // 2], 80, axis=0)
    nearby = uniform_filter1d(maximum_filter1d(glow, width // 8, mode="wrap"), width // 8, mode="wrap")
    glow = np.maximum(glow, nearby - 0.3)
    like_sky = (1 - 5 * (glow - light - 0.1).clip(0) - 20 * np.abs(cv2.Laplacian(light, -1))).clip(-1, 1)

    # A skyline has sky above it, none below it, and a fall in brightness.
    gaps = np.subtract.outer(*[np.arange(len(light))] * 2)
    above, below = (np.exp(-side.clip(2) / _SKY_DEPTH) * (side >= 2) + 1e-9 for side in (gaps, -gaps))
    above, below = (side @ like_sky / side.sum(axis=1, keepdims=True) for side in (above, below))
    fall = (-2 * np.gradient(light, axis=0)).clip(0)
    clarity = (above + 1) * (above - below).clip(0) / 4 * fall / (fall + 0.1)
    rows, columns = clarity[2:-2].argmax(axis=0) + 2, np.arange(width)
    before, at, after = (fall[rows + step, columns] for step in (-1, 0, 1))
    return top + rows + 0.5 + (after - before) / (before + at + after + 1e-6), clarity[rows, columns]
