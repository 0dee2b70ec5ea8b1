"""Depth for a level panorama with no parallax: flat ground, upright surroundings, and a ceiling or a far sky."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from world360.native.arrays import Floats, Image, Ints
from world360.native.blend import spread
from world360.native.remap import resize_erp
from world360.recon.viewpoint import SKY_DISTANCE

WIDTH, HEIGHT = 256, 128  # at which the picture is read
DEPTH_SIZE = 1024, 512
LOWEST_FOOT, HIGHEST_SKYLINE = 42.0, 68.0  # degrees from the horizon; beyond them is ground, and sky or ceiling
FARTHEST_FOOT, FARTHEST_FOOT_INDOORS = 1.2, 7.0  # degrees below the horizon
CEILING_RANGE = 0.6, 4.0  # above the camera, in camera heights
SKY_RAMP = 14.0  # degrees
_ROW = 180 / HEIGHT  # degrees


@dataclass(frozen=True)
class Layout:
    depth: Floats  # [h, w] metres along the ray; inf for sky
    indoors: bool


def read_layout(panorama: Image, camera_height: float) -> Layout:
    """Find the foot of things and the skyline in each direction, and stand a wall between them."""
    lab = cv2.cvtColor(resize_erp(panorama, (WIDTH, HEIGHT)).astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    indoors = _is_indoors(lab)
    below, above = lab[HEIGHT // 2 :], lab[HEIGHT // 2 - 1 :: -1]  # each runs away from the horizon
    foot = _boundary(below, above[:6], LOWEST_FOOT, is_sky=False)
    skyline = _boundary(above, below[:6], HIGHEST_SKYLINE, is_sky=not indoors)
    farthest = max(FARTHEST_FOOT_INDOORS, float(np.median(foot)) / 2) if indoors else FARTHEST_FOOT

    # Walls that wobble would show more than walls at the wrong distance, so their nearness is kept smooth.
    slope = np.tan(np.radians(np.maximum(ndimage.median_filter(foot, 15, mode="wrap"), farthest)))
    wall_nearness = ndimage.gaussian_filter1d(slope, 4, mode="wrap") / camera_height
    rise = np.tan((0.5 - (np.arange(DEPTH_SIZE[1])[:, None] + 0.5) / DEPTH_SIZE[1]) * math.pi)  # [h, 1]
    nearness = np.maximum(_widened(wall_nearness), -rise / camera_height)  # one over the level distance
    if indoors:
        ceiling = np.percentile(np.tan(np.radians(skyline)) / wall_nearness, 70) / camera_height
        nearness = np.maximum(nearness, rise / (np.clip(ceiling, *CEILING_RANGE) * camera_height))
    else:  # a little sky stuck to a roof shows less than a roof stuck to the sky
        skyline = ndimage.gaussian_filter1d(ndimage.maximum_filter1d(skyline, 7, mode="wrap"), 2, mode="wrap") + 1
        nearness = np.where(rise > np.tan(np.radians(_widened(skyline))), 0, nearness)
    with np.errstate(divide="ignore"):
        return Layout((np.sqrt(1 + rise**2) / nearness).astype(np.float32), indoors)


def with_receding_sky(depth: Floats) -> Floats:
    """From one viewpoint nothing is known behind the skyline. A sky that recedes gradually never tears from it."""
    sky = depth >= SKY_DISTANCE
    if not sky.any():
        return depth
    nearness = 1 / np.nan_to_num(depth, nan=np.inf)
    carried = spread(nearness[..., None], (depth < SKY_DISTANCE).astype(np.float32), wrap=True)[..., 0]
    margin = round(SKY_RAMP / 360 * depth.shape[1]) + 1
    padded = np.pad(sky.astype(np.uint8), ((0, 0), (margin, margin)), "wrap")
    away = cv2.distanceTransform(padded, cv2.DIST_L2, 5)[:, margin:-margin]
    return np.where(sky, 1 / np.maximum(carried * (1 - away.clip(max=margin) / margin), 1 / SKY_DISTANCE), depth)


def _widened(columns: Floats) -> Floats:
    return np.interp(
        (np.arange(DEPTH_SIZE[0]) + 0.5) * WIDTH / DEPTH_SIZE[0] - 0.5, np.arange(WIDTH), columns, period=WIDTH
    )


def _roughness(lab: Floats) -> Floats:  # [h, w, 3] -> [h, w]
    return np.linalg.norm(lab - ndimage.uniform_filter(lab, (3, 3, 1), mode=("nearest", "wrap", "nearest")), axis=2)


def _is_indoors(lab: Floats) -> bool:
    """Outdoors, what is overhead is blue or brighter than the ground, and there is often greenery."""
    overhead, around, ground = lab[: HEIGHT // 4], lab[HEIGHT // 4 : -HEIGHT // 4], lab[-HEIGHT // 3 :]
    blueness = np.percentile(-overhead[..., 2] / (overhead[..., 0] + 15), 75)
    brightness = np.median(overhead[..., 0]) - np.median(ground[..., 0])
    greenery = np.mean(np.minimum(-around[..., 1], around[..., 2]) > 3)
    return bool(2.6 * np.tanh(5 * blueness) + 0.4 * np.tanh(brightness / 30) + 1.8 * np.tanh(8 * greenery) < 0.6)


def _boundary(half: Floats, things: Floats, limit: float, is_sky: bool) -> Floats:  # -> [WIDTH] degrees
    """Where, going away from the horizon, things end and what fills the pole begins.

    `half` is a hemisphere with the horizon in its first row, and `things` is a sample of what is not the pole's.
    """
    rows = round(limit / _ROW)
    units = np.array([9, 4, 4], np.float32)
    features, others = (np.dstack([lab / units, 2 * np.log(_roughness(lab) + 0.5)]) for lab in (half, things))
    pole = features[round(0.8 * rows) : round(78 / _ROW)].reshape(-1, 4)[::23]
    pixels, others = features[:rows].reshape(-1, 4), others.reshape(-1, 4)[::7]
    like_pole = np.tanh((_log_density(pixels, pole) - _log_density(pixels, others) + 1.0) / 2).reshape(rows, WIDTH)
    if is_sky:  # branches overhead are not sky, though they fill the pole
        like_pole = np.minimum(like_pole, np.tanh(3 - cv2.blur(_roughness(half), (5, 5))[:rows]))
    cost = np.cumsum(np.pad(like_pole, ((1, 0), (0, 0))), axis=0)  # of calling the first n rows things
    contrast = np.linalg.norm(np.diff(half[: rows + 1], axis=0), axis=2)
    cost[1:] -= 3 * np.tanh(contrast / 12)
    return _cheapest_loop(cost, stiffness=0.25 if is_sky else 0.9) * _ROW


def _log_density(points: Floats, samples: Floats) -> Floats:  # [N, D], [M, D] -> [N]
    squared = np.square(points).sum(1)[:, None] - 2 * points @ samples.T + np.square(samples).sum(1)
    return np.log(np.mean(1 / np.square(np.square(1 + squared / 4)), axis=1) + 1e-4)


def _cheapest_loop(cost: Floats, stiffness: float) -> Ints:  # [rows, columns] -> [columns]
    """A row for each column, paying `stiffness` for each row of change. It overruns both ends, so that they meet."""
    rows, columns = cost.shape
    change = stiffness * np.abs(np.arange(rows)[:, None] - np.arange(rows))
    total, choices = np.zeros(rows), []
    for column in range(-columns // 4, columns + columns // 4):
        options = total + change
        choices.append(options.argmin(axis=1))
        total = options.min(axis=1) + cost[:, column % columns]
    path = [total.argmin()]
    for choice in choices[:0:-1]:
        path.append(choice[path[-1]])
    return np.array(path[::-1][columns // 4 :][:columns])
