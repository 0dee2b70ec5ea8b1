"""Making measured nearness whole: dropping what other panoramas contradict, and spanning blank walls with planes."""

import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Mask
from world360.native.camera import Camera
from world360.native.parallel import inline, kernel, run_parallel
from world360.native.trig import erp_position
from world360.recon.depth.layout import read_layout

_FILL_SIZE = (256, 128)
_UNSEEN = -1e9
_SPOKES = 24
_TOLERANCE = 0.04  # of nearness
_SAME_COLOUR = 25.0  # levels
_SMALLEST_PATCH = 1e-4  # of the panorama's pixels


def confirmed(nearness: Floats, error: Floats, camera: Camera, others: Sequence[tuple[Floats, Camera]]) -> Floats:
    """`nearness`, with NaN where no other panorama measured the same point, and in place of isolated specks."""
    kept = np.full(nearness.shape, not others)
    for theirs, other in others:
        offset = ((camera.position - other.position) @ other.rotation).astype(np.float32)
        rays = _rays(kept.shape) @ np.float32(camera.rotation.T @ other.rotation)
        run_parallel(_confirm_rows, len(kept), nearness, error, rays, offset, theirs, kept)
    far = kept & (nearness < 2 * error)  # also what repeating patterns and compression give, but raggedly
    kept &= ~far | cv2.morphologyEx(far.view(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7))).view(bool)
    _, labels, stats, _ = cv2.connectedComponentsWithStats((kept & np.isfinite(nearness)).view(np.uint8))
    kept &= stats[labels, cv2.CC_STAT_AREA] > _SMALLEST_PATCH * kept.size
    return np.where(kept, nearness, np.nan)


@kernel
def _confirm_rows(
    start: int, stop: int, nearness: Floats, error: Floats, rays: Floats, offset: Floats, theirs: Floats, kept: Mask
) -> None:
    height, width = theirs.shape
    for row in range(start, stop):
        for column in range(nearness.shape[1]):
            if not kept[row, column] and np.isfinite(nearness[row, column]):
                u, v, expected = _seen_from(rays[row, column], nearness[row, column], offset, width, height)
                kept[row, column] = abs(theirs[v, u] - expected) < 2 * error[row, column] + _TOLERANCE / 2 * expected


def with_sky(nearness: Floats, panorama: Image) -> Floats:
    """A clear sky shows no parallax, just as a blank ceiling does. It is told by its colour, in a level panorama."""
    red, _, blue = cv2.split(cv2.resize(panorama, nearness.shape[::-1]).astype(np.int16))
    is_like_sky = (blue > np.maximum(red + 30, 100)) | (np.minimum(red, blue) > 190)
    gaps = (is_like_sky & ~(nearness > 0.05 * np.nanmedian(nearness[len(nearness) // 2 :]))).view(np.uint8)
    gaps[len(gaps) // 2 :] = 0
    if gaps.mean() < 0.02 or read_layout(panorama, 1.0).indoors:
        return nearness
    _, labels, stats, _ = cv2.connectedComponentsWithStats(gaps)
    is_high = stats[:, cv2.CC_STAT_TOP] < len(gaps) / 3
    return np.where(is_high[labels] & (gaps > 0) & np.isnan(nearness), 0, nearness)


def filled(nearness: Floats, image: Image) -> Floats:
    """Each gap takes the plane that its rim suggests. NaN remains only where nothing is in sight."""
    small = cv2.resize(nearness, _FILL_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
    spanned = small.copy()
    colours = np.atleast_3d(cv2.resize(image, _FILL_SIZE, interpolation=cv2.INTER_AREA)).astype(np.float32)
    run_parallel(_span_rows, len(small), small, _rays(small.shape), colours, spanned)
    spanned = cv2.medianBlur(cv2.copyMakeBorder(spanned, 0, 0, 2, 2, cv2.BORDER_WRAP), 5)[:, 2:-2]
    return np.where(np.isnan(nearness), cv2.resize(spanned, nearness.shape[::-1]), nearness)


def agreed(nearness: Floats, measured: Mask, camera: Camera, others: Sequence[tuple[Floats, Camera]]) -> Floats:
    """The median of what this and other filled panoramas say, where this one guessed or looked through a surface."""
    votes = np.full((1 + len(others), *_FILL_SIZE[::-1]), _UNSEEN, np.float32)
    votes[0] = cv2.resize(nearness, _FILL_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
    for vote, (theirs, other) in zip(votes[1:], others, strict=True):
        theirs = cv2.resize(theirs, np.multiply(2, _FILL_SIZE), interpolation=cv2.INTER_NEAREST_EXACT)
        offset = ((other.position - camera.position) @ camera.rotation).astype(np.float32)
        _reproject(theirs, _rays(theirs.shape) @ np.float32(other.rotation.T @ camera.rotation), offset, vote)
        vote[:] = cv2.morphologyEx(vote, cv2.MORPH_CLOSE, np.ones((3, 3)))  # the gaps between samples
    votes[1:][votes[1:] == _UNSEEN] = np.nan
    votes.sort(axis=0)  # NaN goes last
    median = np.take_along_axis(votes, (np.isfinite(votes).sum(axis=0, keepdims=True) - 1) // 2, axis=0)[0]
    low, high = (cv2.resize(bound(median, np.ones((3, 3))), nearness.shape[::-1]) for bound in (cv2.erode, cv2.dilate))
    return np.where(measured & (nearness > low / 2 - 1e-9), nearness, np.fmin(np.fmax(nearness, low), high))


@kernel
def _reproject(theirs: Floats, rays: Floats, offset: Floats, seen: Floats) -> None:
    height, width = seen.shape
    for row in range(theirs.shape[0]):
        for column in range(theirs.shape[1]):
            there, ray = theirs[row, column], rays[row, column]
            if np.isfinite(there):
                u, v, here = _seen_from(ray, there, offset, width, height)
                seen[v, u] = max(seen[v, u], here)


@inline
def _seen_from(ray: Floats, nearness: np.float32, offset: Floats, width: int, height: int) -> tuple[int, int, float]:
    """A point's column, row and nearness in a panorama from whose centre its own camera lies at `offset`."""
    x, y, z = ray[0] + nearness * offset[0], ray[1] + nearness * offset[1], ray[2] + nearness * offset[2]
    u, v = erp_position(x, y, z, width, height)
    return int(u) % width, min(max(int(v), 0), height - 1), nearness / np.sqrt(x * x + y * y + z * z)


@lru_cache(maxsize=4)
def _rays(shape: tuple[int, int]) -> Floats:
    return Camera(*shape[::-1]).rays().astype(np.float32)


@inline
def _rim(nearness: Floats, rays: Floats, colours: Floats, row: int, column: int, rim: Floats) -> int:
    """Fill `rim` with the ray, nearness and likeness of the first measured pixel on each spoke; return their number."""
    (height, width), count = nearness.shape, 0
    for spoke in range(_SPOKES):
        down, across = math.sin(spoke * math.tau / _SPOKES), math.cos(spoke * math.tau / _SPOKES)
        for step in range(1, width // 2):
            y, x = round(row + step * down), round(column + step * across) % width
            if not 0 <= y < height:
                break
            if np.isfinite(nearness[y, x]):
                rim[count, 0], rim[count, 1], rim[count, 2] = rays[y, x, 0], rays[y, x, 1], rays[y, x, 2]
                y2, x2 = min(max(round(y + down), 0), height - 1), round(x + across) % width
                unlike = 0.0  # is judged a step further on, since a matched edge spills a little into the blank
                for channel in range(colours.shape[2]):
                    unlike += (colours[y2, x2, channel] - colours[row, column, channel]) ** 2 / colours.shape[2]
                rim[count, 3], rim[count, 4] = nearness[y, x], 2 / (1 + unlike / _SAME_COLOUR**2)
                count += 1
                break
    return count


@inline
def _plane(a: Floats, b: Floats, c: Floats) -> tuple[float, float, float]:
    """The vector whose product with a ray is its nearness on the plane through three points (Cramer's rule)."""
    x = y = z = volume = 0.0
    for p, q, r in ((a, b, c), (b, c, a), (c, a, b)):
        u, v, w = q[1] * r[2] - q[2] * r[1], q[2] * r[0] - q[0] * r[2], q[0] * r[1] - q[1] * r[0]
        x, y, z, volume = x + p[3] * u, y + p[3] * v, z + p[3] * w, p[0] * u + p[1] * v + p[2] * w
    return x / volume, y / volume, z / volume


@kernel
def _span_rows(start: int, stop: int, nearness: Floats, rays: Floats, colours: Floats, spanned: Floats) -> None:
    """A rim is the edge of the blank surface or of something before it, so points behind a plane count against it."""
    rim = np.empty((_SPOKES, 5))
    for row in range(start, stop):
        for column in range(nearness.shape[1]):
            count = 0 if np.isfinite(nearness[row, column]) else _rim(nearness, rays, colours, row, column, rim)
            if not count:
                continue
            ray, nearest, mean = rays[row, column], rim[:count, 3].max(), rim[:count, 3].mean()
            total, weight = 1e-9 * mean, 1e-9
            for trial in range(2 * count):
                second, third = (count // 3, 2 * count // 3) if trial < count else (count // 6, count // 2 + 1)
                x, y, z = _plane(rim[trial % count], rim[(trial + second) % count], rim[(trial + third) % count])
                here, score = x * ray[0] + y * ray[1] + z * ray[2], 0.0
                if -_TOLERANCE * mean <= here <= 2 * nearest:
                    for k in range(count):
                        behind = (x * rim[k, 0] + y * rim[k, 1] + z * rim[k, 2] - rim[k, 3]) / (_TOLERANCE * mean)
                        fit = 1 / (1 + behind * behind)
                        score += rim[k, 4] * (fit - 0.4 * (1 - fit) * (behind > 0))
                    total, weight = total + math.exp(score) * here, weight + math.exp(score)
            spanned[row, column] = total / weight
