"""The splats that training starts from: discs on the depth maps' surfaces, small only where the picture has detail.

Each panorama offers even lattices over the sphere, each twice as coarse as the one before. The coarsest covers
everything; finer ones lie in front of it, where they add most.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from world360.native.arrays import Floats, Image, Mask
from world360.native.blend import spread
from world360.native.remap import resize_erp
from world360.native.splats import SH_DC, Splats, quaternions_from_matrices
from world360.recon.splats.shares import share_out
from world360.recon.surface import Surface, look_up
from world360.recon.viewpoint import SKY_DISTANCE, Viewpoint

FINEST_SPACING = 1.25  # pixels
LEVELS, MOST_COARSENING = 4, 7  # a small budget adds coarser levels
THICKNESS = 0.3  # in sigmas
# How far a coarse disc lies behind the surface, in its own longest sigmas. Further back, it is sorted behind finer
# ones from every direction; but it is misplaced for other viewpoints.
SETBACK_ALONE, SETBACK_SHARED = 3.0, 1.0
WIDEST_SETBACK = 0.03  # radians: a wider disc lies no further back than one of this sigma
# A disc's longest sigma, over its distance. Renderers smear a far longer one across views that it lies beside, as fog.
LONGEST = 0.08
LEAST_GAIN = 8.0  # squared 8-bit levels: detail fainter than this is not worth a splat
BACKDROP_HEIGHT = 64  # of the panorama that a backdrop is made from
BACKDROP_REACH = 20.0  # degrees that it carries on behind near things


class _Disc(NamedTuple):
    sigma: float  # in spacings
    logit: float


FINEST = _Disc(0.39, 1.0)  # the less these overlap, the less their order matters
FINE, BASE, BACKDROP = _Disc(0.6, 1.0), _Disc(0.6, 3.0), _Disc(0.75, 5.0)


@dataclass(frozen=True)
class _Offer:
    """Places on one lattice, and how much a splat at each would add."""

    surface: Surface
    level: int
    disc: _Disc
    colours: Image  # the panorama at this level's resolution
    u: Floats
    v: Floats
    gain: Floats


def seed_splats(surfaces: Sequence[Surface], budget: int) -> Splats:
    """At most `budget` splats."""
    shares = share_out(surfaces)
    for coarsening in range(MOST_COARSENING + 1):
        offers = [offer for pair in zip(surfaces, shares, strict=True) for offer in _offers(*pair, coarsening)]
        gains = np.concatenate([offer.gain for offer in offers])
        if np.count_nonzero(np.isinf(gains)) <= 0.6 * budget:  # the base and the edges leave enough for detail
            break
    threshold = np.clip(np.partition(gains, -budget - 1)[-budget - 1] if budget < len(gains) else 0, LEAST_GAIN, 1e30)
    setback = SETBACK_ALONE if len(surfaces) == 1 else SETBACK_SHARED
    return Splats.concatenate([_discs(offer, offer.gain > threshold, setback) for offer in offers])[-budget:]


def backdrop(surface: Surface, budget: int, at_sky: bool) -> Splats:
    """A closed, blurred shell that shows wherever a step aside would open a hole, and is hidden otherwise.

    It lies just behind the farthest things in each direction or, with `at_sky`, behind the sky.
    """
    height = min(BACKDROP_HEIGHT // (1 + at_sky), math.isqrt(budget // 6))  # a tenth of the budget at most
    size = 2 * height, height
    nearness = resize_erp(1 / surface.distance, size)
    around = {"size": 2 * round(BACKDROP_REACH / 180 * height) + 1, "mode": ("nearest", "wrap")}
    farthest = ndimage.minimum_filter(nearness, **around)
    at_break = resize_erp(surface.breaks.astype(np.float32), size) > 0
    hidden = at_break | (ndimage.maximum_filter(at_break, **around) & (nearness > 1.3 * farthest))
    nearest_shown = tuple(ndimage.distance_transform_edt(hidden, return_distances=False, return_indices=True))
    colours = cv2.blur(resize_erp(_picture(surface), size)[nearest_shown], (2, 2))
    behind = np.exp(-ndimage.uniform_filter(np.log(farthest), **around))
    distance = np.full_like(behind, SKY_DISTANCE) if at_sky else behind
    shell = Surface(Viewpoint(surface.camera.resized(size), colours, distance))
    u, v = _lattice(size[0] / FINEST_SPACING)
    return _discs(
        _Offer(shell, LEVELS, BACKDROP, shell.viewpoint.image, u, v, u), np.ones(len(u), bool), SETBACK_ALONE + 3
    )


@lru_cache(LEVELS + MOST_COARSENING)
def _lattice(around: float) -> tuple[Floats, Floats]:
    """Evenly spread places, `around` of them on the equator, from 0 to 1 across and down a panorama."""
    rings = max(2, round(around / 2))
    v = (np.arange(rings) + 0.5) / rings
    counts = np.ceil(around * np.sin(v * math.pi)).astype(int)
    u = [(np.arange(count) + 0.25 + ring % 2 / 2) / count for ring, count in enumerate(counts)]
    return np.concatenate(u, dtype=np.float32), np.repeat(v.astype(np.float32), counts)


def _picture(surface: Surface) -> Image:
    """The panorama, with what has no weight (a tripod) painted over."""
    image, usable = surface.viewpoint.image, (surface.weight > 0).astype(np.float32)
    if usable.all():
        return image
    filled = spread(resize_erp(image, surface.camera.size).astype(np.float32), usable, wrap=True).astype(np.uint8)
    size = surface.viewpoint.camera.size
    return np.where(cv2.resize(usable, size)[..., None] < 1, cv2.resize(filled, size), image)


def _offers(surface: Surface, share: Mask, coarsening: int) -> list[_Offer]:
    """The lattices over the part of a panorama that it sees best, finest first.

    The coarsest is taken whole. Along breaks, all are taken down to level `coarsening`.
    """
    width = surface.viewpoint.camera.width
    sizes = [(max(width >> level, 8), max(width >> level + 1, 4)) for level in range(LEVELS + coarsening)]
    pyramid = [_picture(surface)]
    for size in sizes[1:]:
        pyramid.append(cv2.resize(pyramid[-1], size, interpolation=cv2.INTER_AREA))
    to_break = cv2.distanceTransform((~surface.breaks).astype(np.uint8), cv2.DIST_L2, 3).clip(max=width)
    to_break *= width / surface.camera.width

    offers = []
    for level, colours in enumerate(pyramid):
        spacing = FINEST_SPACING * 2**level
        u, v = _lattice(sizes[level][0] / FINEST_SPACING)
        # A disc that would straddle a break gives way to finer ones.
        mine = look_up(share, u, v) & (level <= coarsening or look_up(to_break, u, v) > 0.6 * spacing)
        u, v = u[mine], v[mine]
        gain = np.full_like(u, np.inf)
        is_base = level + 1 == len(sizes)
        if not is_base:
            detail = cv2.absdiff(colours, cv2.resize(pyramid[level + 1], sizes[level])).astype(np.float32)
            energy = cv2.blur(cv2.transform(detail * detail, np.full((1, 3), 4**level / 3)), (3, 3))
            worth = look_up(energy, u, v) * look_up(surface.weight, u, v)
            gain = np.where((look_up(to_break, u, v) < 2.2 * spacing) & (level >= coarsening), np.inf, worth)
        offers.append(_Offer(surface, level, BASE if is_base else FINE if level else FINEST, colours, u, v, gain))
    return offers


def _discs(offer: _Offer, taken: Mask, setback: float) -> Splats:
    """Each disc lies in the surface, and looks round from the viewpoint."""
    surface, u, v = offer.surface, offer.u[taken], offer.v[taken]
    longitude, depression = (u - 0.5) * math.tau, (v - 0.5) * math.pi
    sin_lon, cos_lon, sin_dep, cos_dep = np.sin(longitude), np.cos(longitude), np.sin(depression), np.cos(depression)
    ray = np.stack([cos_dep * sin_lon, sin_dep, cos_dep * cos_lon])  # [3, N]
    right = np.stack([cos_lon, np.zeros_like(u), -sin_lon])
    down = np.stack([-sin_dep * sin_lon, cos_dep, -sin_dep * cos_lon])
    tilt_right, tilt_down = (look_up(tilt, u, v) for tilt in surface.tilts)
    angle = offer.disc.sigma * FINEST_SPACING * math.tau / offer.colours.shape[1]
    steepest = math.sqrt(max((LONGEST / angle) ** 2 - 1, 0))
    heading, tilt = np.arctan2(tilt_down, tilt_right), np.minimum(np.hypot(tilt_down, tilt_right), steepest)
    away, stretch = np.cos(heading) * right + np.sin(heading) * down, np.sqrt(1 + tilt * tilt)
    axes = (
        (away + tilt * ray) / stretch,
        np.cos(heading) * down - np.sin(heading) * right,
        (ray - tilt * away) / stretch,
    )

    distance = surface.distance_at(u, v) * (1 + setback * min(offer.level, 1) * min(angle, WIDEST_SETBACK) * stretch)
    scales = angle * distance * np.stack([stretch, np.ones_like(u), np.full_like(u, THICKNESS)])
    logits = np.full_like(u, offer.disc.logit)
    sh = (look_up(offer.colours, u, v)[:, None] / np.float32(255) - 0.5) / SH_DC
    discs = Splats((ray * distance).T, np.log(scales).T, quaternions_from_matrices(np.stack(axes).T), logits, sh)
    return discs.transformed(surface.camera.rotation, surface.camera.position)
