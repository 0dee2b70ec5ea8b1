"""What can be said of a picture's depth before any matching: from its landmarks, and from what sky looks like."""

import cv2
import numpy as np
from scipy import ndimage

from world360.native.arrays import Floats, Image, Ints, Mask
from world360.native.blend import spread
from world360.native.camera import Camera

_CELL = 8  # pixels
_VOTERS = 10  # the fewest landmarks that make a wall
_STREET_FIT = 0.2  # the median miss of the landmarks, as a share
_OUTDOORS = 15.0  # metres: landmarks further than this mean that a blank, bright top is sky


def between_landmarks(camera: Camera, landmarks: Floats, heading: Floats | None = None) -> Floats:
    """1 / z, smooth between the landmarks; or, given a `heading`, a street along it if they fit one."""
    offsets, pixels = _in_view(camera, landmarks)
    inverse_z = 1 / (offsets @ camera.rotation[:, 2])
    x, y = pixels.astype(int).T
    street = None if heading is None else _street(camera, offsets, x, heading)
    if street is not None and np.median(np.abs(street[y, x] / inverse_z - 1)) < _STREET_FIT:
        return street
    sums, counts = np.zeros((2, -(-camera.height // _CELL), -(-camera.width // _CELL)), np.float32)
    np.add.at(sums, (y // _CELL, x // _CELL), inverse_z)
    np.add.at(counts, (y // _CELL, x // _CELL), 1)
    coarse = spread((sums / np.maximum(counts, 1))[..., None], counts > 0)[..., 0]
    return cv2.resize(cv2.medianBlur(coarse, 3), camera.size)


def _in_view(camera: Camera, landmarks: Floats) -> tuple[Floats, Floats]:
    offsets = landmarks - camera.position
    pixels = camera.pixels(offsets)
    inside = ((pixels >= 0) & (pixels < camera.size)).all(axis=1)
    return offsets[inside], pixels[inside]


def _street(camera: Camera, offsets: Floats, columns: Ints, heading: Floats) -> Floats | None:
    """1 / z of flat ground between upright walls that run along `heading`, on out of the picture."""
    right = np.cross([0, 1, 0], heading)
    if len(offsets) < 4 * _VOTERS or not right.any() or (drop := np.percentile(offsets[:, 1], 95)) <= 0:
        return None
    right, rays = right / np.linalg.norm(right), camera.rays()
    nearness = np.maximum(rays[..., 1] / drop, np.percentile(1 / np.linalg.norm(offsets, axis=1), 3))
    for side in (right, -right):
        on_wall = (offsets @ side > 0) & (offsets[:, 1] < 0.75 * drop)
        if on_wall.sum() < _VOTERS:
            return None
        voters = np.argsort(np.abs(columns[on_wall] - np.arange(camera.width)[:, None]), axis=1)[:, : 3 * _VOTERS]
        closeness = np.median(1 / (offsets[on_wall] @ side)[voters], axis=1)  # for each column
        nearness = np.maximum(nearness, rays @ side * ndimage.gaussian_filter1d(closeness, camera.width / 24))
    return (nearness / (rays @ camera.rotation[:, 2])).astype(np.float32)


def find_sky(image: Image, camera: Camera, landmarks: Floats) -> Mask:
    """What is open to the top of the picture, above the horizon, bright or blue, and clear of landmarks."""
    offsets, pixels = _in_view(camera, landmarks)
    distances = np.linalg.norm(offsets, axis=1)
    if not len(distances) or np.percentile(distances, 90) < _OUTDOORS:
        return np.zeros(image.shape[:2], bool)
    solid = np.zeros(image.shape[:2], np.uint8)
    solid[tuple(pixels[distances < 5 * np.median(distances)].astype(int).T[::-1])] = 1
    red, green, blue = np.moveaxis(image.astype(np.float32), 2, 0)
    edges = cv2.morphologyEx(image[..., 2], cv2.MORPH_GRADIENT, _disc(3)) > 16  # clouds hardly show in blue
    coloured = (blue > 130) & (blue >= np.maximum(red, green) * 0.97) & (camera.rays()[..., 1] < 0)
    likely = cv2.morphologyEx(
        ((coloured & ~edges) > cv2.dilate(solid, _disc(5))).view(np.uint8), cv2.MORPH_OPEN, _disc(3)
    )
    _, parts, stats, _ = cv2.connectedComponentsWithStats(likely, connectivity=4)
    is_sky = (stats[:, cv2.CC_STAT_TOP] == 0) & (stats[:, cv2.CC_STAT_AREA] > 0.01 * likely.size)
    sky = ndimage.binary_dilation(is_sky[parts] & (parts > 0), iterations=20, mask=coloured & (blue > 165))  # clouds
    sky = cv2.morphologyEx(sky.view(np.uint8), cv2.MORPH_CLOSE, _disc(11))
    sky = ndimage.binary_fill_holes(np.pad(sky, ((1, 0), (0, 0)), constant_values=1))[1:]
    return cv2.dilate(sky.view(np.uint8), _disc(5)).view(bool)


def _disc(size: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
