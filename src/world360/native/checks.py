"""Argument checks for the remapping functions. Kernels check no bounds, so nothing reaches them unchecked."""

from typing import Any

import numpy as np

from world360.errors import InputError
from world360.native.arrays import Floats, Size
from world360.native.region import Region

LARGEST_SIDE = 32766  # OpenCV's limit; it also keeps a byte's offset within 32 bits


def checked_image(image: Any, name: str) -> np.ndarray:  # -> [H, W, C]
    """uint8 stays as it is; other floating-point types become float32."""
    image = np.asarray(image)
    if image.ndim not in (2, 3) or image.size == 0 or max(image.shape) > LARGEST_SIDE:
        raise InputError(f"{name} must be [H, W] or [H, W, C] with sides of 1 to {LARGEST_SIDE}, not {image.shape}")
    if image.dtype != np.uint8 and image.dtype.kind != "f":
        raise InputError(f"{name} must be uint8 or floating-point, not {image.dtype}")
    return np.atleast_3d(image if image.dtype == np.uint8 else image.astype(np.float32, copy=False))


def checked_size(size: Any) -> Size:
    sides = tuple(size) if np.iterable(size) else ()
    if len(sides) != 2 or not all(isinstance(side, int | np.integer) and 0 < side <= LARGEST_SIDE for side in sides):
        raise InputError(f"size must be (width, height) in whole pixels from 1 to {LARGEST_SIDE}, not {size!r}")
    return int(sides[0]), int(sides[1])


def checked_rotation(rotation: Any, name: str) -> Floats:
    matrix = np.asarray(rotation, np.float64)
    if matrix.shape != (3, 3):
        raise InputError(f"{name} must be a 3×3 rotation, not of shape {matrix.shape}")
    if not np.isfinite(matrix).all() or np.abs(matrix @ matrix.T - np.eye(3)).max() > 0.01:
        raise InputError(f"{name} must be a rotation, with orthonormal rows, not {matrix.round(3).tolist()}")
    return matrix


def checked_fov(fov_x: float) -> float:
    if not 1e-3 <= fov_x < 180:
        raise InputError(f"fov_x must be between 0 and 180 degrees, not {fov_x}")
    return float(fov_x)


def checked_region(region: Region, erp_size: Size) -> Region:
    (top, left, rows, columns), (width, height) = region, erp_size
    whole = all(isinstance(value, int | np.integer) for value in region)
    if not (whole and 0 <= top < top + rows <= height and 0 <= left < width and 0 < columns <= width):
        raise InputError(f"{region} must be whole pixels, not empty, and within a {width}×{height} panorama")
    return Region(*map(int, region))


def checked_parallax(nearness: Any, offset: Any) -> tuple[Floats, Floats]:  # -> [H, W, 1], [3]
    nearness, offset = np.asarray(nearness, np.float32), np.asarray(offset, np.float64)
    if nearness.ndim != 2 or offset.shape != (3,):
        raise InputError(f"nearness must be [H, W] and offset [3], not {nearness.shape} and {offset.shape}")
    nearness = checked_image(nearness, "nearness")
    if not (np.abs(nearness).max() < 1e9 and np.abs(offset).max() < 1e9):  # their product is squared in float32
        raise InputError("nearness and offset must be finite and below 1e9; the sky's nearness is 0")
    return nearness, offset
