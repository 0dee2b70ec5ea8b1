"""Panoramas (ERP) to and from perspective pictures, and their rotation and resizing.

Images are [H, W] or [H, W, C], uint8 or float32. uint8 RGB is sampled with a cubic filter. Everything else (masks,
depth, weights) is sampled bilinearly, which never overshoots. A source finer than its target is low-passed first.
"""

import math

import numpy as np

from world360.errors import InputError
from world360.native.arrays import Floats, Size
from world360.native.camera import Camera, focal_from_fov
from world360.native.checks import checked_fov, checked_image, checked_rotation, checked_size
from world360.native.region import Region
from world360.native.resize import resize
from world360.native.warp import BORDER, FROM_ERP, FROM_PICTURE, warp

# A source with more than MOST_DENSITY times the target's pixels per degree is first shrunk to KEPT_DENSITY times.
MOST_DENSITY, KEPT_DENSITY = 1.4, 1.2


def erp_to_perspective(erp: np.ndarray, world_from_camera: Floats, fov_x: float, size: Size) -> np.ndarray:
    """What a pinhole at the panorama's centre sees. `fov_x` is in degrees and `size` is (width, height)."""
    camera = Camera(*checked_size(size), checked_fov(fov_x), checked_rotation(world_from_camera, "world_from_camera"))
    return like(erp, warp(limit_density(checked_image(erp, "erp"), camera.focal), FROM_ERP, camera))


def rotate_erp(erp: np.ndarray, source_from_target: Floats, size: Size | None = None) -> np.ndarray:
    """The panorama that shows, in direction `d`, what `erp` shows in direction `source_from_target @ d`."""
    source = checked_image(erp, "erp")
    size = checked_size((source.shape[1], source.shape[0]) if size is None else size)
    target = Camera(*size, rotation=checked_rotation(source_from_target, "source_from_target"))
    return like(erp, warp(limit_density(source, max(target.focal, target.height / math.pi)), FROM_ERP, target))


def resize_erp(erp: np.ndarray, size: Size) -> np.ndarray:
    """Resize a panorama with no step at its seam."""
    return like(erp, resize(checked_image(erp, "erp"), checked_size(size), wrap=True))


def perspective_to_erp(
    image: np.ndarray, world_from_camera: Floats, fov_x: float, size: Size, region: Region | None = None
) -> tuple[np.ndarray, Floats]:
    """Lay a pinhole's picture on a panorama of `size`, or on just a region of it. Edge colours carry on outside.

    Also returns the inset, float32 [H, W]: the signed distance to the picture's nearest edge, in halves of its
    shorter side. It is 1 at the centre, 0 on the edge, and -1 far outside and behind the camera.
    """
    picture = checked_image(image, "image")
    target = Camera(*checked_size(size), rotation=checked_rotation(world_from_camera, "world_from_camera").T)
    top, left, rows, columns = region = Region(0, 0, target.height, target.width) if region is None else Region(*region)
    if not (
        0 <= top <= top + rows <= target.height and 0 <= left < target.width and 0 < columns <= target.width and rows
    ):
        raise InputError(f"{region} is empty or lies outside a {target.width}×{target.height} panorama")

    height, width, _ = picture.shape
    focal = focal_from_fov(checked_fov(fov_x), width)
    kept_width, kept_height = kept = shrunk_size((width, height), focal / target.focal)
    inset = np.empty((rows, columns), np.float32)
    kept_focal = (focal * kept_width / width, focal * kept_height / height)
    return like(
        image, warp(resize(picture, kept, border=BORDER), FROM_PICTURE, target, region, kept_focal, inset)
    ), inset


def limit_density(erp: np.ndarray, focal: float) -> np.ndarray:  # [H, W, C]
    """The panorama, shrunk if it would alias in a target with `focal` pixels per radian."""
    height, width, _ = erp.shape
    size = shrunk_size((width, height), width / math.tau / focal)
    return erp if size == (width, height) else resize(erp, (size[0] + size[0] % 2, size[1]), wrap=True)


def shrunk_size(size: Size, density: float) -> Size:
    """The size at which to sample a source that has `density` times the target's pixels per degree."""
    scale = KEPT_DENSITY / density if density > MOST_DENSITY else 1
    return math.ceil(size[0] * scale), math.ceil(size[1] * scale)


def like(original: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Drop the channel axis again if the caller's image had none."""
    return result[..., 0] if np.ndim(original) == 2 else result
