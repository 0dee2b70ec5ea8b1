"""Finding where a picture lies in a panorama: its field of view, yaw, pitch and roll.

Every camera on a coarse grid is tried, and the best are refined by Gauss-Newton steps at finer and finer scales.
At each scale both sides are blurred to the same angle, and their colours may differ by a gain and an offset.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from world360.errors import InputError
from world360.native.arrays import Floats, Image
from world360.native.camera import Camera, rotation_from_angles
from world360.native.checks import checked_fov, checked_image
from world360.native.matching import linearise, sweep
from world360.native.remap import resize_erp
from world360.native.resize import resize

_LENSES = (16.0, 150.0)  # degrees across the picture's longer side
_LENS_STEP = 1.22  # between focal lengths
_ROLLS = range(-36, 37, 12)
_PITCH_STEP = 1.5  # pixels
_SEEDS = 24  # cameras that are refined for each lens
# Panorama pixels across the picture at each scale, and how many cameras go on to it.
_COARSEST, _SCALES = 16, ((28, 16), (48, 3), (96, 1))
_FEWEST_PIXELS = 3.5  # across the picture; a narrower lens would match anywhere
_WIDEST_PANORAMA, _LARGEST_PICTURE = 2048, 256
_BLUR = 0.6  # pixels
_USUAL_SHIFT, _GAIN_DOUBT = 150, 0.1  # so that colour and contrast decide only between like shapes
_NOISE = 0.002  # of the picture's variance
_CLOSE_LIKENESS, _CLOSE_PIXELS = 0.75, 8


@dataclass(frozen=True)
class Match:
    camera: Camera
    cost: float  # the log of the share of the picture's contrast that is unexplained, plus doubts; lower is better
    likeness: float  # the correlation of detail, from -1 to 1
    pixels: float  # of the panorama, across the picture, at the scale of the comparison

    @property
    def is_close(self) -> bool:
        """Whether the panorama really shows the picture there. The best place is not always a right one."""
        return self.likeness > _CLOSE_LIKENESS and self.pixels >= _CLOSE_PIXELS


def find_camera(picture: Image, panorama: Image, fov_x: float | None = None) -> Camera:
    """The camera whose view of an equirectangular `panorama` is most like `picture`. Both are RGB."""
    return Locator(picture, panorama).search(fov_x).camera


@dataclass(frozen=True)
class _Scale:
    """Both sides at one blur, as `native.matching` takes them."""

    panorama: Floats
    points: Floats
    colours: Floats
    weights: Floats
    mean: Floats  # of the picture's colours
    rows: int  # of the grid of points
    pixels: float

    def cost(self, means: Floats, variance: Floats, covariance: Floats) -> Floats:  # [K, 3, ...], [K, ...] twice
        own, variance = self.weights @ np.square(self.colours).sum(axis=1) + 0.1, np.maximum(variance, 0) + 0.1
        unexplained = 1 - np.maximum(covariance, 0) ** 2 / (np.float32(own) * variance)
        shift = np.square(np.moveaxis(means, 1, -1) - self.mean.astype(np.float32)).sum(axis=-1)
        trust = min(self.pixels / _COARSEST, 1) ** 0.4  # a few pixels are easily matched by chance
        doubts = shift / _USUAL_SHIFT**2 + _GAIN_DOUBT * np.log(variance / np.float32(own)) ** 2
        return trust * np.log(np.maximum(unexplained, 0) + _NOISE) + doubts


class Locator:
    """One picture and one panorama."""

    def __init__(self, picture: Image, panorama: Image) -> None:
        picture, panorama = checked_image(picture, "picture"), checked_image(panorama, "panorama")
        if any(each.dtype != np.uint8 or each.shape[2] != 3 for each in (picture, panorama)):
            raise InputError("the picture and the panorama must be [H, W, 3] uint8 RGB")
        if panorama.shape[1] < 32:
            raise InputError(f"a panorama {panorama.shape[1]} pixels wide is too small to search; the least is 32")
        self._size = width, height = picture.shape[1], picture.shape[0]
        shrink = min(_LARGEST_PICTURE / max(width, height), 1)
        self._picture = resize(picture, (math.ceil(width * shrink), math.ceil(height * shrink))).astype(np.float32)
        self._panorama, self._blurred = panorama, dict[int, Floats]()

    def search(self, fov_x: float | None = None) -> Match:
        """Look everywhere. A given `fov_x` is kept."""
        is_fixed = fov_x is not None
        reaches = self._reaches if fov_x is None else [_reach(checked_fov(fov_x))]
        found = [each for reach in reaches for each in self._seeds(reach, is_fixed)]
        for pixels, count in _SCALES:
            best = _distinct(sorted(found, key=lambda each: each[0]), count)
            found = [self._fit(camera, pixels, is_fixed) for _, camera in best]
        return self._judged(*found[0])

    def refine(self, guess: Camera, *, keep_lens: bool) -> Match:
        """Look near a camera, within about a sixth of its view."""
        for pixels in (_COARSEST // 2, _COARSEST, *(pixels for pixels, _ in _SCALES)):
            cost, guess = self._fit(guess, pixels, keep_lens or pixels < _COARSEST)
        return self._judged(cost, guess)

    @cached_property
    def _reaches(self) -> Floats:
        least, most = (_reach(lens) * self._size[0] / max(self._size) for lens in _LENSES)
        reaches = most / _LENS_STEP ** np.arange(math.log(most / least, _LENS_STEP) + 1)
        pixel = math.tau / self._panorama.shape[1]
        return np.array([most, *(reach for reach in reaches[1:] if self._span(reach) > _FEWEST_PIXELS * pixel)])

    def _span(self, reach: float) -> float:
        """The side, in radians, of a square view as large as the picture."""
        return 2 * math.sqrt(math.atan(reach) * math.atan(reach * self._size[1] / self._size[0]))

    def _seeds(self, reach: float, is_fixed: bool) -> list[tuple[float, Camera]]:
        scale = self._scale(reach, _COARSEST)
        _, height, width = scale.panorama.shape
        tilts = _tilts(round(height / _PITCH_STEP))
        sums = sweep(scale.panorama, scale.points, scale.colours, scale.weights, tilts.reshape(-1, 3, 3), reach)
        by_roll = scale.cost(sums[:, :3], sums[:, 3], sums[:, 4]).reshape(*tilts.shape[:2], width)
        costs = by_roll.min(axis=1)  # [pitch, yaw]
        pitches, yaws = np.nonzero(costs == ndimage.minimum_filter(costs, 3, mode=("nearest", "wrap")))
        best = np.argsort(costs[pitches, yaws], kind="stable")[:_SEEDS]
        pitches, yaws = pitches[best], yaws[best]
        turns = Rotation.from_rotvec(np.outer(yaws * math.tau / width, [0, 1, 0])).as_matrix()
        rotations = turns @ tilts[pitches, by_roll[pitches, :, yaws].argmin(axis=1)]
        return self._descend(scale, rotations, np.full(len(best), reach), is_fixed)

    def _fit(self, camera: Camera, pixels: int, is_fixed: bool) -> tuple[float, Camera]:
        reach = _reach(camera.fov_x)
        return self._descend(self._scale(reach, pixels), camera.rotation[None], np.array([reach]), is_fixed)[0]

    def _descend(self, scale: _Scale, rotations: Floats, reaches: Floats, is_fixed: bool) -> list[tuple[float, Camera]]:
        """Each camera's best place among a few steps, and its cost."""
        pixel, start = math.tau / scale.panorama.shape[2], reaches
        best = np.full(len(reaches), np.inf), rotations.copy(), reaches.copy()
        weights, wanted = np.repeat(scale.weights, 3), scale.colours.ravel()
        limits = self._reaches[[-1, 0]] * [1 / _LENS_STEP, _LENS_STEP]
        free = 4 if is_fixed else 5
        for _ in range(8):
            seen, means = linearise(scale.panorama, scale.points, scale.weights, np.array(rotations), reaches)
            seen = seen.reshape(len(reaches), -1, 5)[..., :free]
            weighted = seen.transpose(0, 2, 1) * weights
            normal, pull = weighted @ seen, weighted @ wanted
            costs = scale.cost(means, normal[:, 0, 0], pull[:, 0])
            better = costs < best[0]
            for kept, latest in zip(best, (costs, rotations, reaches), strict=True):
                kept[better] = latest[better]

            # The picture is fitted as gain × (view + slopes · step), which is linear in gain and gain × step.
            damping = np.diag([0, 1, 1, 1, 1][:free]) * 1e-4 * np.trace(normal, axis1=1, axis2=2)[:, None, None]
            solved = np.linalg.solve(normal + damping + 1e-6 * np.eye(free), pull[..., None])[..., 0]
            step = solved[:, 1:] / np.maximum(solved[:, :1], 0.3)
            length = np.linalg.norm(step * [1, 1, 1, 0.5][: free - 1], axis=1, keepdims=True) / pixel
            if length.max() < 0.01:
                break
            step /= np.maximum(length / 2.5, 1)
            rotations = Rotation.from_rotvec(step[:, :3]).as_matrix() @ rotations
            if not is_fixed:
                reaches = (reaches * np.exp(step[:, 3])).clip(start / 1.25, start * 1.25).clip(*limits)
        fovs = np.degrees(2 * np.arctan(best[2]))
        return [(cost, Camera(*self._size, float(fov), turn)) for cost, turn, fov in zip(*best[:2], fovs, strict=True)]

    def _judged(self, cost: float, camera: Camera) -> Match:
        reach = _reach(camera.fov_x)
        scale = self._scale(reach, _SCALES[0][0])
        seen, _ = linearise(scale.panorama, scale.points, scale.weights, np.array([camera.rotation]), np.array([reach]))
        grids = (colours.reshape(scale.rows, -1, 3) for colours in (scale.colours, seen[..., 0]))
        own, other = map(_detail, grids)
        likeness = own @ other / (np.linalg.norm(own) * np.linalg.norm(other) + 0.01 * len(own))
        return Match(camera, float(cost), float(likeness), scale.pixels)

    def _scale(self, reach: float, pixels: int) -> _Scale:
        """The blur at which about `pixels` of the panorama span the picture, or the least that both sides allow."""
        height, width, _ = self._picture.shape
        focal, span = width / 2 / reach, self._span(reach)
        wanted = math.tau * min(pixels / span, 1.2 * focal)
        columns = max(min(2 * round(2 ** (round(2 * math.log2(wanted / 2)) / 2)), _WIDEST_PANORAMA), 16)
        columns = min(columns, self._panorama.shape[1] // 2 * 2)
        across = span * columns / math.tau

        cells = max(across * 0.6, 8) / math.sqrt(width * height)
        grid = max(round(width * cells), 3), max(round(height * cells), 3)
        grain = 2 * focal * math.tau / columns  # a tent as wide as all that blurs the panorama, wider off the axis
        colours = resize(self._picture, grid, grain=(grain, grain / focal**2)).reshape(-1, 3)
        x, y = ((np.arange(count) + 0.5) * 2 / count - 1 for count in grid)
        points = np.stack(np.meshgrid(x, y * self._size[1] / self._size[0]), axis=-1).reshape(-1, 2)
        # Near the picture's edge, the panorama's blur takes in what the picture does not show.
        inside = [((1 - np.abs(at)) * side / grain).clip(0.1, 1) for at, side in ((y, height / 2), (x, width / 2))]
        weights = np.outer(*inside).ravel() / (1 + reach**2 * np.square(points).sum(axis=1)) ** 1.5
        weights /= weights.sum()
        mean = weights @ colours
        if columns not in self._blurred:
            self._blurred[columns] = _blurred(self._panorama, columns)
        return _Scale(self._blurred[columns], points, colours - mean, weights, mean, grid[1], across)


def _reach(fov_x: float) -> float:
    return math.tan(math.radians(fov_x) / 2)


def _detail(grid: Floats) -> Floats:
    """Curvatures, evened out: any sky matches another's slope, and any horizon another's one strong edge."""
    bends = np.concatenate([np.diff(grid, 2, axis).ravel() for axis in (0, 1)])
    return np.tanh(bends / (np.median(np.abs(bends)) + 0.3))


def _blurred(panorama: Image, width: int) -> Floats:  # [3, H, W]
    """At this width, and blurred by the same angle at every latitude."""
    planes = resize_erp(panorama, (width, width // 2)).transpose(2, 0, 1).astype(np.float32, order="C")
    planes = ndimage.gaussian_filter1d(planes, 1.2 * _BLUR, axis=1, radius=2)
    return fft.irfft(fft.rfft(planes) * _row_filters(width), width)


@lru_cache(maxsize=16)
def _row_filters(width: int) -> Floats:  # [H, W / 2 + 1]
    stretch = 1 / np.sin((np.arange(width // 2) + 0.5) * math.tau / width)
    sigmas = np.sqrt((_BLUR**2 + 0.3) * stretch**2 - 0.14)  # sampling adds some blur, which latitude does not stretch
    return np.exp(-2 * (math.pi * sigmas[:, None] * fft.rfftfreq(width)) ** 2).astype(np.float32)


@lru_cache(maxsize=16)
def _tilts(count: int) -> Floats:  # [pitches, rolls, 3, 3]
    pitches = np.array([rotation_from_angles(0, pitch) for pitch in np.linspace(-90, 90, count)])
    return pitches[:, None] @ np.array([rotation_from_angles(0, 0, roll) for roll in _ROLLS])


def _distinct(found: list[tuple[float, Camera]], count: int) -> list[tuple[float, Camera]]:
    """The first `count` that are not near an earlier one."""
    kept: list[tuple[float, Camera]] = []
    for cost, camera in found:
        near = camera.fov_x / 12
        if not any(
            abs(camera.fov_x - other.fov_x) < near
            and np.abs(camera.rotation - other.rotation).max() < math.radians(near)
            for _, other in kept
        ):
            kept.append((cost, camera))
        if len(kept) == count:
            break
    return kept
