"""Panoramas to and from cube maps."""

import numpy as np

from world360.errors import InputError
from world360.native.arrays import Size
from world360.native.camera import CUBE_ROTATIONS, Camera, fov_from_focal
from world360.native.checks import checked_image, checked_size
from world360.native.region import Region
from world360.native.remap import like, limit_density, shrunk_side
from world360.native.resize import resize
from world360.native.warp import BORDER, FROM_CUBE, FROM_ERP, warp


def erp_to_cube(erp: np.ndarray, side: int) -> np.ndarray:  # -> [6, side, side, ...]
    """The six faces, in the order of `CUBE_ROTATIONS`."""
    size = checked_size((side, side))
    source = limit_density(checked_image(erp, "erp"), side / 2)
    return like(erp, np.stack([warp(source, FROM_ERP, Camera(*size, 90, face)) for face in CUBE_ROTATIONS.values()]))


def cube_to_erp(faces: np.ndarray, size: Size) -> np.ndarray:  # [6, side, side, ...] ->
    """The panorama of six faces in the order of `CUBE_ROTATIONS`, interpolated across their edges."""
    images = [checked_image(face, "a face") for face in faces]
    if len(images) != 6 or len({image.shape for image in images}) != 1 or images[0].shape[0] != images[0].shape[1]:
        raise InputError(f"faces must be six squares of one size, not {[image.shape for image in images[:7]]}")
    target = Camera(*checked_size(size))
    side = shrunk_side(len(images[0]), len(images[0]) / 2 / target.focal)
    atlas = np.concatenate([resize(image, (side, side), border=BORDER) for image in images])
    # Each face's border is filled with what its camera, a little widened, sees of the other faces.
    padded = side + 2 * BORDER
    strips = [Region(edge, 0, BORDER, padded) for edge in (0, side + BORDER)]
    strips += [Region(0, edge, padded, BORDER) for edge in (0, side + BORDER)]
    for face, rotation in zip(np.split(atlas, 6), CUBE_ROTATIONS.values(), strict=True):
        widened = Camera(padded, padded, fov_from_focal(side / 2, padded), rotation)
        for strip in strips:
            [(where, _)] = strip.pieces(padded)
            face[where] = warp(atlas, FROM_CUBE, widened, strip)
    return like(faces[0], warp(atlas, FROM_CUBE, target))
