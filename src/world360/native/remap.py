"""Panoramas (ERP) to and from perspective pictures, and their rotation and resizing.

Images are [H, W] or [H, W, C], uint8 or float32. uint8 RGB is sampled with a cubic filter. Everything else (masks,
depth, weights) is sampled bilinearly, which never overshoots. A source finer than its target is low-passed first.
"""

import math

import numpy as np

from world360.native.arrays import Floats, Size
from world360.native.camera import Camera, focal_from_fov
from world360.native.checks import (
    checked_fov,
    checked_image,
    checked_parallax,
    checked_region,
    checked_rotation,
    checked_size,
)
from world360.native.region import Region, view_region
from world360.native.resize import resize
from world360.native.warp import BORDER, FROM_ERP, FROM_PICTURE, warp

# A source with more than MOST_DENSITY times the target's pixels per degree is first shrunk to KEPT_DENSITY times.
MOST_DENSITY, KEPT_DENSITY = 1.4, 1.25
MOST_EDGE_DENSITY = 2.6  # for a picture that needs no shrinking: above this, its edges are worth a filter of their own


def erp_to_perspective(erp: np.ndarray, world_from_camera: Floats, fov_x: float, size: Size) -> np.ndarray:
    """What a pinhole at the panorama's centre sees. `fov_x` is in degrees and `size` is (width, height)."""
    camera = Camera(*checked_size(size), checked_fov(fov_x), checked_rotation(world_from_camera, "world_from_camera"))
    return like(erp, warp(limit_density(checked_image(erp, "erp"), camera.focal, camera), FROM_ERP, camera))


def rotate_erp(erp: np.ndarray, source_from_target: Floats, size: Size | None = None) -> np.ndarray:
    """The panorama that shows, in direction `d`, what `erp` shows in direction `source_from_target @ d`."""
    source = checked_image(erp, "erp")
    size = checked_size((source.shape[1], source.shape[0]) if size is None else size)
    target = Camera(*size, rotation=checked_rotation(source_from_target, "source_from_target"))
    return like(erp, warp(limit_density(source, max(target.focal, target.height / math.pi)), FROM_ERP, target))


def shift_erp(erp: np.ndarray, nearness: Floats, offset: Floats, size: Size | None = None) -> np.ndarray:
    """The panorama as seen from a centre that lies `offset` away from its own.

    `nearness` is a panorama of any size, seen from the new centre: 1 / distance along each ray, and 0 for the sky.
    """
    source = checked_image(erp, "erp")
    target = Camera(*checked_size((source.shape[1], source.shape[0]) if size is None else size))
    parallax = checked_parallax(nearness, offset)
    return like(erp, warp(limit_density(source, target.focal), FROM_ERP, target, parallax=parallax))


def resize_erp(erp: np.ndarray, size: Size) -> np.ndarray:
    """Resize a panorama with no step at its seam."""
    return like(erp, resize(checked_image(erp, "erp"), checked_size(size), wrap=True))


def perspective_to_erp(
    image: np.ndarray,
    world_from_camera: Floats,
    fov_x: float,
    size: Size,
    region: Region | None = None,
    nearness: Floats | None = None,
    offset: Floats | None = None,
) -> tuple[np.ndarray, Floats]:
    """Lay a pinhole's picture on a panorama of `size`, or on just a region of it. Edge colours carry on outside.

    Also returns the inset, float32 [H, W]: the signed distance to the picture's nearest edge, in halves of its
    shorter side. It is 1 at the centre, 0 on the edge, and -1 far outside and behind the camera.
    `nearness` and `offset`, as in `shift_erp`, put the panorama's centre away from the camera's.
    """
    picture = checked_image(image, "image")
    target = Camera(*checked_size(size), rotation=checked_rotation(world_from_camera, "world_from_camera").T)
    region = Region(0, 0, target.height, target.width) if region is None else checked_region(region, target.size)
    source, focal = _shrink_picture(picture, focal_from_fov(checked_fov(fov_x), picture.shape[1]), target.focal)
    inset = np.empty((region.height, region.width), np.float32)
    parallax = None if nearness is None and offset is None else checked_parallax(nearness, offset)
    return like(image, warp(source, FROM_PICTURE, target, region, focal, inset, parallax)), inset


def _shrink_picture(picture: np.ndarray, focal: float, target_focal: float) -> tuple[np.ndarray, tuple[float, float]]:
    """The picture with its border, low-passed for the target, and its new focal lengths across and down."""
    height, width, _ = picture.shape
    density = focal / target_focal
    size = shrunk_side(width, density), shrunk_side(height, density)
    # At d pixels from its axis, a pinhole has 1 + (d / focal)² times the centre's pixels per degree.
    grain = density / KEPT_DENSITY, density / KEPT_DENSITY / focal**2
    aliases = density > MOST_DENSITY or density * (1 + (max(width, height) / 2 / focal) ** 2) > MOST_EDGE_DENSITY
    shrunk = resize(picture, size, border=BORDER, grain=grain if aliases else (0, 0))
    return shrunk, (focal * size[0] / width, focal * size[1] / height)


def limit_density(erp: np.ndarray, focal: float, camera: Camera | None = None) -> np.ndarray:  # [H, W, C]
    """The panorama, shrunk if it would alias in a target with `focal` pixels per radian.

    With a camera, only the part that it needs is computed.
    """
    height, width, _ = erp.shape
    size = limited_size((width, height), focal)
    if size == (width, height):
        return erp
    margin = BORDER * max(360 / size[0], 180 / size[1])
    return resize(erp, size, wrap=True, region=view_region(camera, size, margin) if camera else None)


def limited_size(erp_size: Size, focal: float) -> Size:
    """The size that `limit_density` gives. Across and down are judged apart, since not every panorama is 2:1."""
    width, height = erp_size
    return shrunk_side(width, width / math.tau / focal), shrunk_side(height, height / math.pi / focal)


def shrunk_side(pixels: int, density: float) -> int:
    """The length at which to sample a source that has `density` times the target's pixels per degree."""
    return math.ceil(pixels * KEPT_DENSITY / density) if density > MOST_DENSITY else pixels


def like(original: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Drop the channel axis again if the caller's image had none."""
    return result[..., 0] if np.ndim(original) == 2 else result
