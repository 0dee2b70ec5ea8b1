"""A station is a whole panorama with depth at one point of a path, made from the keyframes near it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from world360.engine.memory.base import UNKNOWN_GREY, resized_mask
from world360.engine.memory.exposure import matched
from world360.engine.memory.geometry import completed, merged, range_ratio, smoothed, sphere_rays, stretching
from world360.engine.memory.projection import REACH
from world360.native.arrays import Floats, Image, Mask, Size
from world360.native.blend import lay_over
from world360.native.camera import Camera, similar_size
from world360.native.cover import cover
from world360.native.remap import MOST_DENSITY, perspective_to_erp, resize_erp, shift_erp
from world360.native.resize import resize

_LEAST_GAIN = 0.0015  # of the panorama; a keyframe that adds less is passed over
_MOST_STRETCH = 2.5  # an invention that has been approached and enlarged this much is made anew
_MOST_ENLARGEMENT = 10.0  # what was seen from this many times further off is too blurred to keep
_MATCHING = 0.6  # of the way to the station's exposure; at 1, small errors would add up along the path
_LEAST_HOLES = 0.01  # of the panorama; less than this stays stretched


@dataclass(frozen=True, eq=False)
class Station:
    """All but `picture` are at the size of the geometry."""

    position: Floats
    picture: Image
    nearness: Floats
    inset: Floats  # signed distance to the edge of what was seen
    holes: Mask
    stretch: Floats  # [h, w, 2] how much each pixel has been enlarged, down and across, since it was made


@dataclass(frozen=True, eq=False)
class Keyframe:
    camera: Camera
    nearness: Floats
    load_image: Callable[[], Image]


def seen_nearness(position: Floats, keyframes: Iterable[Keyframe], size: Size) -> tuple[Floats, list[Keyframe]]:
    """What the keyframes, nearest first, show of the geometry round a position; and those that add to it."""
    nearness = np.full(size[::-1], np.nan, np.float32)
    useful: list[Keyframe] = []
    for keyframe in keyframes:
        rays = keyframe.camera.resized(keyframe.nearness.shape[::-1]).rays()
        offset = position - keyframe.camera.position
        seen = cover(rays, keyframe.nearness, offset, size)
        new = np.isnan(nearness) & ~np.isnan(seen)
        if new.mean() > _LEAST_GAIN or not useful:
            # Errors along the keyframe's rays show as bumps, the more so the further round they are seen from.
            solid = seen > 0
            parallax = float(np.linalg.norm(offset) * np.median(seen[new & solid])) if (new & solid).any() else 0.0
            smooth = smoothed(np.where(solid, seen, np.nan), min(parallax, 2) * size[0] / 150)
            smooth = np.nan_to_num(np.where(solid, smooth, 0))
            nearness[new] = np.where(_depth_behind(keyframe, smooth, offset)[0] > 0, smooth, 0)[new]  # a clean skyline
            useful.append(keyframe)
    return nearness, useful


def _depth_behind(keyframe: Keyframe, nearness: Floats, offset: Floats) -> tuple[Floats, Floats]:
    """The keyframe's own nearness along its ray to each point of a panorama, and that ray's inset."""
    camera, size = keyframe.camera, nearness.shape[::-1]
    return perspective_to_erp(keyframe.nearness, camera.rotation, camera.fov_x, size, None, nearness, offset)


def carried_nearness(parent: Station, position: Floats) -> Floats:
    size = parent.nearness.shape[::-1]
    nearness = cover(sphere_rays(size), parent.nearness, position - parent.position, size)
    is_sky = completed(np.where(np.isnan(nearness), np.nan, nearness == 0)) > 0.3  # what opens beside sky is sky
    is_sky[len(is_sky) // 2 :] = False
    return np.where(is_sky, 0, completed(nearness))


def build_station(
    position: Floats,
    seen: Floats,
    guess: Floats,
    keyframes: list[Keyframe],
    parent: Station | None,
    size: Size,
    sky: Image | None = None,
) -> Station:
    """Carry the parent's picture here, and paint the keyframes over it from the furthest to the nearest."""
    nearness = merged(seen, guess)
    if parent is None:
        picture = np.full((size[1], size[0], 3), UNKNOWN_GREY, np.uint8)
        inset, holes = -np.ones_like(nearness), np.ones(nearness.shape, bool)
        stretch = np.ones((*nearness.shape, 2), np.float32)
    else:
        picture, inset, holes, stretch = _carry(parent, position, nearness)
        if sky is not None:  # it is the same from everywhere, so it need not be carried, or made again
            is_sky = nearness == 0
            fade_over(picture, sky, cv2.blur(is_sky.astype(np.float32), (5, 5)) * 0.2 - 0.02)
            holes, stretch = holes & ~is_sky, np.where(is_sky[..., None], 1, stretch)
    for keyframe in reversed(keyframes):
        lead = _paint(picture, holes, keyframe, position, nearness, np.isnan(seen))
        inset, holes, stretch = np.maximum(inset, lead), holes & (lead <= 0), np.where(lead[..., None] > 0, 1, stretch)
    holes = cv2.morphologyEx(holes.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).view(bool)
    if parent is not None and holes.mean() < _LEAST_HOLES and not parent.holes.any():
        holes = np.zeros_like(holes)
    return Station(position, picture, nearness, inset, holes, stretch)


def _carry(parent: Station, position: Floats, nearness: Floats) -> tuple[Image, Floats, Mask, Floats]:
    offset = position - parent.position
    layers = np.dstack([parent.nearness, parent.inset, parent.holes, parent.stretch]).astype(np.float32)
    layers = shift_erp(layers, nearness, offset)
    found, inset, holes = cv2.split(layers[..., :3])
    stretch = layers[..., 3:] * stretching(nearness, offset)
    lost = (holes > 0) | (stretch.max(axis=2) > _MOST_STRETCH)
    lost |= _is_hidden(found, nearness / range_ratio(nearness, offset), offset)
    return shift_erp(parent.picture, nearness, offset), np.where(lost, -REACH, inset), lost, stretch


def _paint(
    picture: Image, holes: Mask, keyframe: Keyframe, position: Floats, nearness: Floats, guessed: Mask
) -> Floats:
    """Lay a keyframe over the picture, wherever it saw the surface. Returns the signed distance to that edge."""
    camera, size = keyframe.camera, picture.shape[1::-1]
    offset, density = position - camera.position, camera.focal / Camera(*size).focal
    found, inset = _depth_behind(keyframe, nearness, offset)
    ratio = range_ratio(nearness, offset)
    unseen = _is_hidden(found, nearness / ratio, offset) | (guessed & (np.abs(found - nearness / ratio) > 0.1 * found))
    unseen |= ratio > _MOST_ENLARGEMENT
    # Small patches that seem unseen are mostly noise in the depth, and would leave ragged edges.
    lead = np.minimum(inset, 0.6 - cv2.GaussianBlur(unseen.astype(np.float32), None, len(inset) / 100))
    if not (lead > 0).any():
        return lead

    image = keyframe.load_image()
    shrink = MOST_DENSITY * float(np.percentile(ratio[lead > 0], 75)) / density
    if shrink < 1:  # the station is further from these things than the camera was
        image = resize(image, similar_size(image.shape[1::-1], 0.9 * shrink, shrink))
    colour, _ = perspective_to_erp(image, camera.rotation, camera.fov_x, size, None, nearness, offset)
    colour = matched(colour, picture, resized_mask((lead > 0) & ~holes, size), _MATCHING)
    cv2.copyTo(colour, resized_mask(holes & (lead > -REACH), size).view(np.uint8), picture)
    fade_over(picture, colour, lead)
    return lead


def fade_over(picture: Image, top: Image, lead: Floats) -> None:
    """With no tint: from one station to the next, tints would pile up."""
    lay_over(picture, top, resize_erp(lead, picture.shape[1::-1]), feather=0.1, reach=1e-3, band=(0, 0), wrap=True)


def _is_hidden(front: Floats, back: Floats, offset: Floats) -> Mask:
    """Whether two nearnesses along a ray are different surfaces, by enough to show from `offset` away."""
    return (front - back > 0.25 * front) & ((front - back) * np.linalg.norm(offset) > 0.015)
