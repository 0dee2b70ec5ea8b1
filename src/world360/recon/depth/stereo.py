"""Dense depth of a panorama from its parallax against others.

Each pair is turned so that its baseline runs through the poles. Every point then slides along a meridian, and an
ordinary stereo matcher applies. The work is done in nearness, 1 / distance, whose error does not grow with distance.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from world360.native.arrays import Floats, Image, Mask
from world360.native.camera import Camera
from world360.native.parallel import kernel, run_parallel
from world360.native.remap import rotate_erp
from world360.recon.depth.stereo_fill import agreed, confirmed, filled, with_sky
from world360.recon.rig.structure import Structure
from world360.report import Progress

_BASELINES = (0.06, 0.15, 0.33)  # as shares of the reach, on each side
_MOST_DISPARITY = 40.0  # degrees
_FARTHEST = 30.0  # times the median distance; anything beyond is sky
_WINDOW = (5, 5)
_NOISE = 2.0  # grey levels
_BEST_PRECISION, _WORST_PRECISION = 0.15, 0.8  # pixels


def measure_depths(
    panoramas: Sequence[Image], ignored: Sequence[Mask], structure: Structure, wanted: Sequence[int], progress: Progress
) -> list[Floats]:
    """Distance along the ray, at their own size, for the `wanted` ones of the structure's panoramas; inf for sky.

    `ignored` marks, at any size, what is not part of the scene in each. Panoramas in colour must be level.
    """
    cameras, slip = structure.cameras, float(np.median(structure.errors)) / 2  # neighbours miss by less than all do
    greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image for image in panoramas]
    measured, errors = [], []
    for index in wanted:
        nearest, reach = np.percentile(structure.distances_from(index), [2, 25])
        others = [(greys[other], cameras[other]) for other in _partners(cameras, index, reach)]
        nearness, error = _measure_nearness(greys[index], cameras[index], others, 0.7 * nearest, slip)
        nearness[cv2.resize(ignored[index].view(np.uint8), nearness.shape[::-1]) > 0] = np.nan
        measured.append(nearness)
        errors.append(error)
        progress("Depth", len(measured), len(wanted))

    def neighbours(maps: Sequence[Floats], k: int, reach: int) -> list[tuple[Floats, Camera]]:
        return [(maps[j], cameras[wanted[j]]) for j in range(len(maps)) if 0 < abs(j - k) <= reach]

    sure, whole, depths = [], [], []
    for k, index in enumerate(wanted):
        nearness = confirmed(measured[k], errors[k], cameras[index], neighbours(measured, k, 2))
        sure.append(with_sky(nearness, panoramas[index]) if panoramas[index].ndim == 3 else nearness)
        whole.append(filled(sure[k], panoramas[index]))
    for k, index in enumerate(wanted):
        nearness = agreed(whole[k], np.isfinite(sure[k]), cameras[index], neighbours(whole, k, 3))
        horizon = _FARTHEST * np.median(structure.distances_from(index))
        depths.append(np.where(nearness < 1 / horizon, np.inf, 1 / np.maximum(nearness, 1e-9)).astype(np.float32))
    return depths


def _partners(cameras: Sequence[Camera], index: int, reach: float) -> list[int]:
    """The cameras to match one against, before and after it. A quarter of the scene is within `reach`."""
    baselines = np.linalg.norm([camera.position - cameras[index].position for camera in cameras], axis=1) / reach
    chosen = []
    for side in (range(index - 1, -1, -1), range(index + 1, len(cameras))):
        usable = [other for other in side if baselines[other] > _BASELINES[0] / 4]
        for wanted in _BASELINES[: len(usable)]:
            chosen.append(min(usable, key=lambda other: abs(math.log(baselines[other] / wanted))))
            usable.remove(chosen[-1])
    chosen.sort(key=lambda other: baselines[other])
    return chosen[:2] + [other for other in chosen[2:] if baselines[other] < 2 * _BASELINES[-1]]


def _measure_nearness(
    grey: Image, camera: Camera, others: Sequence[tuple[Image, Camera]], nearest: float, slip: float
) -> tuple[Floats, Floats]:
    """1 / distance where two pairs agree on it and NaN elsewhere, and its standard error; both of `grey`'s size.

    `nearest` is the least distance to look for, and `slip` the angle by which the poses typically miss.
    """
    pairs = np.array([_match(grey, camera, *other, nearest, slip) for other in others], np.float32)
    fused = np.empty((2, *grey.shape), np.float32)
    run_parallel(_fuse_rows, len(grey), pairs.reshape(-1, *grey.shape, 2), min(2, max(1, len(others))), fused)
    return fused[0], fused[1]


def _match(grey: Image, camera: Camera, other: Image, other_camera: Camera, nearest: float, slip: float) -> Floats:
    """Nearness and its standard error from one pair, as [H, W, 2]."""
    baseline = other_camera.position - camera.position
    length, pixel = float(np.linalg.norm(baseline)), math.pi / len(grey)
    world_from_pair = Rotation.align_vectors(baseline, [0, 1, 0])[0].as_matrix()
    left = cv2.transpose(rotate_erp(grey, camera.rotation.T @ world_from_pair))  # [W, H]; each row is a meridian
    right = cv2.transpose(rotate_erp(other, other_camera.rotation.T @ world_from_pair))

    count = 16 * math.ceil(min(length / nearest, math.radians(_MOST_DISPARITY)) / pixel / 16)
    matcher = cv2.StereoSGBM.create(
        minDisparity=-2,
        numDisparities=count,
        blockSize=_WINDOW[0],
        P1=150,
        P2=1200,
        disp12MaxDiff=1,
        preFilterCap=31,
        uniquenessRatio=8,
        speckleWindowSize=60,
        speckleRange=1,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    padded = (cv2.copyMakeBorder(side, 0, 0, count, 0, cv2.BORDER_REPLICATE) for side in (left, right))
    coarse = matcher.compute(*padded)[:, count:].astype(np.float32) / 16
    disparity, precision = _refined(left, right, cv2.medianBlur(coarse, 5), slip / pixel)
    disparity[(coarse < -2) | (precision > _WORST_PRECISION)] = np.nan

    angle = disparity * np.float32(pixel)
    from_pole = (np.arange(len(grey), dtype=np.float32) + 0.5) * np.float32(pixel) - angle  # in the other panorama
    leverage = np.float32(length) * np.sin(from_pole.clip(1e-3, math.pi - 1e-3))
    found = cv2.transpose(cv2.merge([np.sin(angle) / leverage, precision * np.float32(pixel) / leverage]))
    return rotate_erp(found, world_from_pair.T @ camera.rotation)


def _refined(left: Image, right: Image, disparity: Floats, slip: float) -> tuple[Floats, Floats]:
    """A step of Lucas-Kanade along the rows, and its precision in pixels: poor where blank or badly matched."""
    rows, columns = np.indices(left.shape, np.float32)
    still = left.astype(np.float32)
    moved = cv2.remap(right.astype(np.float32), columns - disparity, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    slope = cv2.Sobel(still + moved, -1, 1, 0, scale=1 / 16)
    difference = moved - still
    difference -= cv2.blur(difference, (15, 15))  # exposure
    texture = cv2.blur(slope * slope, _WINDOW) + 1e-3
    misfit = (cv2.blur(difference * difference, _WINDOW) + _NOISE**2) / (_WINDOW[0] * _WINDOW[1])
    misfit += cv2.blur(cv2.Sobel(still, -1, 0, 1, scale=slip / 8) ** 2, _WINDOW)  # an edge along the row says nothing
    step = (cv2.blur(slope * difference, _WINDOW) / (texture + 1)).clip(-0.7, 0.7)
    return disparity + step, np.sqrt(_BEST_PRECISION**2 + misfit / texture)


@kernel
def _fuse_rows(start: int, stop: int, pairs: Floats, fewest: int, fused: Floats) -> None:
    """At each pixel, the weighted mean of the largest group of pairs that agree."""
    for y in range(start, stop):
        for x in range(pairs.shape[2]):
            most, best_weight, best_total = fewest, 0.0, np.nan
            for a in range(len(pairs)):
                count, weight, total = 0, 0.0, 0.0
                for b in range(len(pairs)):
                    value, error = pairs[b, y, x, 0], pairs[b, y, x, 1]
                    if abs(value - pairs[a, y, x, 0]) < 2 * max(error, pairs[a, y, x, 1]) + 0.02 * abs(value):
                        count, weight, total = count + 1, weight + 1 / error**2, total + value / error**2
                if count > most or (count == most and weight > best_weight):
                    most, best_weight, best_total = count, weight, total
            fused[0, y, x], fused[1, y, x] = best_total / best_weight, 1 / np.sqrt(best_weight)
