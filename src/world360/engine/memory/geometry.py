"""Depth on the sphere, as nearness (1 / distance): moving it, and guessing it where nothing was seen."""

from functools import lru_cache

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Size
from world360.native.blend import spread
from world360.native.camera import Camera
from world360.native.remap import resize_erp, shift_erp

_GUESS_SIZE = 128, 64


@lru_cache(maxsize=4)
def sphere_rays(size: Size) -> Floats:
    return Camera(*size).rays().astype(np.float32)


def range_ratio(nearness: Floats, offset: Floats) -> Floats:
    """How many times further each point is from a centre that lies `offset` back."""
    along = sphere_rays(nearness.shape[::-1]) @ offset.astype(np.float32)
    return np.sqrt(np.maximum(1 + nearness * (2 * along + nearness * np.float32(offset @ offset)), 1e-4))


def stretching(nearness: Floats, offset: Floats) -> Floats:  # -> [H, W, 2]
    """How many times larger each place looks, down and across, than from a centre that lies `offset` back."""
    rays, nearness = sphere_rays(nearness.shape[::-1]), smoothed(nearness, 1.5)
    before = (rays + nearness[..., None] * offset.astype(np.float32)) / range_ratio(nearness, offset)[..., None]
    now, then = ([np.linalg.norm(step, axis=2) for step in np.gradient(each, axis=(0, 1))] for each in (rays, before))
    return np.dstack(now) / np.maximum(np.dstack(then), np.dstack(now) / 3)


def followed(nearness: Floats, offset: Floats) -> Floats:
    """The same surface from a little way off. It stretches like rubber, so it never tears or flickers."""
    height, width = nearness.shape
    moved = small = resize_erp(nearness, (width // 2, height // 2))
    for source in (small, small, nearness):  # only the last of three approximations needs all the detail
        moved = resize_erp(moved, source.shape[::-1])
        moved = shift_erp(source, moved, offset) * np.minimum(range_ratio(moved, offset), 1.5)
    return moved


def completed(nearness: Floats) -> Floats:
    """NaNs filled smoothly from their surroundings."""
    known = ~np.isnan(nearness)
    return spread(np.where(known, nearness, 0)[..., None], known, wrap=True)[..., 0]


def smoothed(nearness: Floats, sigma: float) -> Floats:
    """Blurred by `sigma` pixels, leaving the NaNs out."""
    if sigma < 0.5:
        return nearness
    known, margin = ~np.isnan(nearness), int(3 * sigma)
    weighted = np.dstack([np.where(known, nearness, 0), known]).astype(np.float32)
    wide = cv2.GaussianBlur(cv2.copyMakeBorder(weighted, 0, 0, margin, margin, cv2.BORDER_WRAP), None, sigma)
    total, weight = cv2.split(wide[:, margin:-margin])
    return total / np.maximum(weight, 1e-6)


def corridor(nearness: Floats, heading: Floats, eye_height: float) -> Floats:
    """A whole sphere's nearness from a part of it: streets, rooms and tunnels run on as they are seen, both ways."""
    size = nearness.shape[::-1]
    small = cv2.resize(nearness, _GUESS_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
    rays = sphere_rays(_GUESS_SIZE)
    known = ~np.isnan(small)
    if not known.any():
        return np.zeros_like(nearness)
    sideways = np.linalg.norm(np.cross(rays, heading), axis=2)  # the sine of the angle from the path
    walls = known & (sideways >= np.percentile(sideways[known], 50))
    across = spread(np.where(walls, small / np.maximum(sideways, 0.05), 0)[..., None], walls, wrap=True)[..., 0]
    far_end = np.percentile(small[known], 25) * np.abs(rays @ heading)
    guess = np.maximum(across * sideways, far_end * np.clip(4 * across / (across.max() + 1e-9), 0, 1))
    ground = rays[..., 1] / eye_height
    if not (small[known] < 0.6 * ground[known] - 0.02).any():  # unless something was seen far below it
        guess = np.maximum(guess, ground)
    return resize_erp(guess.astype(np.float32), size)


def merged(seen: Floats, guess: Floats) -> Floats:
    """`seen`, with its NaNs taken from `guess`. Close to what was seen, the guess bends to meet it."""
    known = ~np.isnan(seen)
    closeness = np.minimum(2 * cv2.blur(known.astype(np.float32), (len(seen) // 16 | 1,) * 2), 1)
    bent = np.maximum(guess + closeness * completed(seen - guess), 0)
    return np.where(known, seen, np.where(guess > 0, bent, 0))  # sky stays sky


def sky_dome(picture: Image, nearness: Floats) -> Image | None:
    """The picture's sky, carried on behind all that stands before it; None if there is no sky."""
    is_sky = cv2.erode((nearness == 0).view(np.uint8), np.ones((7, 7), np.uint8))
    if is_sky.mean() < 0.05:
        return None
    size = picture.shape[1::-1]
    wash = spread(resize_erp(picture, nearness.shape[::-1]), is_sky, wrap=True).astype(np.uint8)
    share = resize_erp(cv2.blur(is_sky.astype(np.float32), (5, 5)), size)
    return cv2.blendLinear(picture, resize_erp(wash, size), share, 1 - share)
