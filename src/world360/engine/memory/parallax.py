"""Seeing a panorama with depth from another point."""

import cv2
import numpy as np

from world360.native.arrays import Floats, Ints
from world360.native.camera import Camera

_CRACK = np.ones((3, 3), np.uint8)


def reproject(nearness: Floats, offset: Floats) -> tuple[Ints, Floats]:
    """Move the centre of a panorama by `offset`. `nearness` [H, W] is 1 / distance, and NaN where nothing is known.

    Returns, for each pixel of the new panorama, the flat index of the pixel that it shows and that pixel's new
    nearness. Where it shows nothing, they are -1 and NaN. Nearer things hide farther ones.
    """
    height, width = nearness.shape
    camera = Camera(width, height)
    known = np.flatnonzero(~np.isnan(nearness))
    near = nearness.ravel()[known]
    directions = camera.rays().reshape(-1, 3)[known] - near[:, None] * offset  # the points, divided by distance
    near = near / np.linalg.norm(directions, axis=1)
    x, y = camera.pixels(directions).astype(np.int64).T

    # Pixels are ranked from far to near, so the greatest rank that lands anywhere wins.
    order = np.argsort(near, kind="stable")
    ranks = np.full((height, width), -1.0)
    np.maximum.at(ranks, (np.minimum(y, height - 1)[order], x[order] % width), np.arange(len(order)))

    # Approaching a surface spreads its pixels out. Closing fills the cracks, and what shows through them.
    closed = cv2.morphologyEx(np.pad(ranks, ((0, 0), (2, 2)), "wrap"), cv2.MORPH_CLOSE, _CRACK)[:, 2:-2]
    sources, nears = np.append(known[order], -1), np.append(near[order], -np.inf)
    ranks, closed = ranks.astype(np.int64), closed.astype(np.int64)
    ranks = np.where(nears[closed] > 1.1 * nears[ranks], closed, ranks)
    return sources[ranks], np.where(ranks < 0, np.nan, nears[ranks]).astype(np.float32)
