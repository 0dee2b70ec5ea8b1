"""Dense depth of an ordinary picture from its neighbours along a path, and what moves in it.

Landmarks give a first guess. Each neighbour is warped onto the picture by that guess, optical flow finds what is
left over, and its part along the epipolar line corrects the depth. The work is done in 1 / z, in which planes are
linear and the sky is 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Mask
from world360.native.blend import spread
from world360.native.camera import Camera
from world360.recon.depth.landmarks import between_landmarks, find_sky

_WINDOW = (7, 7)
_CHANGE = 18.0  # levels by which two views of one still place may differ
_UNLIKE = 0.4  # of a window's own variance
_CLOSE = 0.25  # of the scene's distance; from further off, still things look different too


@dataclass(frozen=True, eq=False)
class Picture:
    image: Image
    camera: Camera  # of the image's size

    @cached_property
    def grey(self) -> Image:
        return cv2.cvtColor(self.image, cv2.COLOR_RGB2GRAY)

    @cached_property
    def rays(self) -> Floats:  # [H, W, 3] in the camera's axes, with z = 1
        rays = Camera(*self.camera.size, self.camera.fov_x).rays().astype(np.float32)
        return rays / rays[..., 2:]


class _Pair:
    """Where a picture's pixels lie in a neighbour, as a function of their depth."""

    def __init__(self, picture: Picture, other: Picture) -> None:
        self.picture, self.other = picture, other
        here, there = picture.camera, other.camera
        lens = np.array([[there.focal, 0, (there.width - 1) / 2], [0, there.focal, (there.height - 1) / 2], [0, 0, 1]])
        self._at_infinity = cv2.split(cv2.transform(picture.rays, lens @ there.rotation.T @ here.rotation))
        self._shift = (lens @ there.rotation.T @ (here.position - there.position)).astype(np.float32)

    def locate(self, inverse_z: Floats | float) -> tuple[Floats, Floats, Floats, Mask]:
        """Column, row, the ratio of the two depths, and whether the neighbour has it in view."""
        x, y, z = (
            plane + np.float32(inverse_z) * shift for plane, shift in zip(self._at_infinity, self._shift, strict=True)
        )
        z = np.maximum(z, 1e-3)
        x, y = x / z, y / z
        width, height = self.other.camera.size
        return x, y, z, (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)

    def aligned(self, inverse_z: Floats | float) -> tuple[Image, Mask]:
        """The neighbour as seen from the picture's camera, at the picture's exposure."""
        x, y, _, in_view = self.locate(inverse_z)
        image = cv2.remap(self.other.image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        ours, theirs = (cv2.mean(each, in_view.view(np.uint8))[1] + 1 for each in (self.picture.image, image))
        return cv2.convertScaleAbs(image, alpha=ours / theirs), in_view

    def measure(self, inverse_z: Floats) -> tuple[Floats, Floats]:
        """A better 1 / z, and its weight: one over its variance."""
        guess = cv2.GaussianBlur(inverse_z, None, 2)
        aligned, in_view = self.aligned(guess)
        grey, moved = self.picture.grey, cv2.cvtColor(aligned, cv2.COLOR_RGB2GRAY)
        estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        estimator.setFinestScale(0)
        estimator.setVariationalRefinementIterations(2)
        landing = estimator.calc(grey, moved, None) + np.indices(grey.shape, np.float32)[::-1].transpose(1, 2, 0)

        x, y, z, _ = self.locate(guess)
        found_x, found_y, found_grey, found_in_view = (
            cv2.remap(plane.astype(np.float32), landing, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for plane in (x, y, moved, in_view)
        )
        along_x, along_y = self._shift[0] - found_x * self._shift[2], self._shift[1] - found_y * self._shift[2]
        length = along_x**2 + along_y**2 + 1e-6
        step = ((found_x - x) * along_x + (found_y - y) * along_y) * z / length
        astray = ((found_x - x) * along_y - (found_y - y) * along_x) ** 2 / length  # px² off the epipolar line

        slope = cv2.Sobel(grey, cv2.CV_32F, 1, 0, scale=1 / 8) * along_x
        slope += cv2.Sobel(grey, cv2.CV_32F, 0, 1, scale=1 / 8) * along_y
        texture = np.maximum(cv2.blur(slope**2 / length, _WINDOW) - 0.3, 0)
        difference = found_grey - grey
        misfit = cv2.blur((difference - cv2.blur(difference, (15, 15))) ** 2, _WINDOW) + 2
        variance = 0.02 + astray + 0.25 * misfit / (texture + 1e-3)  # px²
        # Flow finds some match even where there is none, and then the two do not look alike.
        alike = misfit < _UNLIKE * (cv2.blur((grey - cv2.blur(grey.astype(np.float32), _WINDOW)) ** 2, _WINDOW) + 8)
        return guess + step, (alike & (found_in_view > 0.99)) * length / (np.maximum(z, 1) ** 2 * variance)


def measure_depth(picture: Picture, others: Sequence[Picture], landmarks: Floats) -> tuple[Floats, Mask]:
    """Distance along each ray (inf for sky), and what moves. `landmarks` [N, 3] are world points in the picture."""
    steps = [other.camera.position - picture.camera.position for other in others]
    inverse_z = prior = between_landmarks(picture.camera, landmarks)
    typical = float(np.median(prior)) + 1e-6
    close = [other for other, step in zip(others, steps, strict=True) if np.linalg.norm(step) * typical < _CLOSE]
    if others and not close:
        inverse_z = prior = between_landmarks(picture.camera, landmarks, heading=steps[0])
    pairs = [_Pair(picture, other) for other in close]
    for _ in range(2 if pairs else 0):
        values, weights = np.array([pair.measure(inverse_z) for pair in pairs]).swapaxes(0, 1)
        measured, weight = _consensus(values, weights, typical)
        trust = np.clip(weight * (0.06 * np.maximum(prior, typical / 2)) ** 2 - 0.3, 0, 1)
        inverse_z = _completed(measured, trust * (cv2.blur(trust, (15, 15)) > 0.2), prior)  # lone matches are chance
    moving = find_movers(picture, close, inverse_z)
    inverse_z = np.where(find_sky(picture.image, picture.camera, landmarks), 0, np.where(moving, prior, inverse_z))
    with np.errstate(divide="ignore"):
        return np.linalg.norm(picture.rays, axis=2) / inverse_z, moving


def _consensus(values: Floats, weights: Floats, typical: float) -> tuple[Floats, Floats]:  # [N, H, W] -> [H, W]
    """The weighted mean of the neighbours that agree with the best-supported one."""
    tolerance = 2 / np.sqrt(weights + 1e-9) + 0.03 * np.maximum(values, typical / 2)
    agree = np.abs(values[:, None] - values) < np.maximum(tolerance[:, None], tolerance)  # [N, N, H, W]
    best = (agree * np.sqrt(weights)).sum(axis=1) * (weights > 0.02 * weights.max(axis=0))
    kept = weights * np.take_along_axis(agree, best.argmax(axis=0)[None, None], axis=0)[0]
    total = kept.sum(axis=0)
    share = total / (weights.sum(axis=0) + 1e-9)
    return np.maximum((kept * values).sum(axis=0) / (total + 1e-9), 0), total * share**2


def _completed(measured: Floats, trust: Floats, prior: Floats) -> Floats:
    """Blank places keep the landmarks' shape, and meet what was measured round them."""
    correction = spread((cv2.medianBlur(measured, 5) - prior)[..., None], trust)[..., 0]
    return np.maximum(cv2.medianBlur(prior + correction, 5), 0)


def find_movers(picture: Picture, others: Sequence[Picture], inverse_z: Floats | float = 0.0) -> Mask:
    """Where the picture differs from every neighbour that sees the place, while two of those agree with each other."""
    views = [_Pair(picture, other).aligned(inverse_z) for other in others]
    alone, contradicted = np.ones(picture.grey.shape, bool), np.zeros(picture.grey.shape, bool)
    for index, (image, in_view) in enumerate(views):
        alone &= ~in_view | _differ(picture.image, image)
        for earlier, also_in_view in views[:index]:
            contradicted |= in_view & also_in_view & ~_differ(image, earlier)
    moving = cv2.morphologyEx((alone & contradicted).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    return cv2.dilate(moving, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))).view(bool)


def _differ(a: Image, b: Image) -> Mask:
    red, green, blue = cv2.split(cv2.blur(cv2.absdiff(a, b), (3, 3)))
    return cv2.max(cv2.max(red, green), blue) > _CHANGE


def without_movers(picture: Picture, others: Sequence[Picture], moving: Mask, depth: Floats | None) -> Image:
    """The picture with the neighbours' median where things move. `moving` and `depth` may be of any size."""
    size = picture.camera.size
    inverse_z = 0.0 if depth is None else cv2.resize(1 / depth, size) * np.linalg.norm(picture.rays, axis=2)
    share = cv2.resize(cv2.blur(moving.astype(np.float32), (5, 5)), size)
    where = share > 0
    views = [_Pair(picture, other).aligned(inverse_z) for other in others]
    own = picture.image[where]
    behind = np.median([np.where(in_view[where, None], image[where], own) for image, in_view in views], axis=0)
    image = picture.image.copy()
    image[where] = np.rint(own + share[where, None] * (behind - own))
    return image
