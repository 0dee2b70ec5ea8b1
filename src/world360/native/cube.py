"""Panoramas to and from cube maps."""

from functools import lru_cache

import numpy as np

from world360.errors import InputError
from world360.native.arrays import Floats, Ints, Size
from world360.native.camera import Camera, rotation_from_angles
from world360.native.checks import checked_image, checked_size
from world360.native.remap import like, limit_density, shrunk_size
from world360.native.resize import resize
from world360.native.warp import BORDER, FROM_CUBE, FROM_ERP, warp

_YAW_AND_PITCH = {
    "front": (0, 0),
    "right": (90, 0),
    "back": (180, 0),
    "left": (-90, 0),
    "up": (0, 90),
    "down": (0, -90),
}
# world_from_face. Each face is a 90° picture as seen from inside; `up` and `down` border on `front`.
CUBE_ROTATIONS: dict[str, Floats] = {
    name: rotation_from_angles(*angles).round() for name, angles in _YAW_AND_PITCH.items()
}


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
    kept = shrunk_size(images[0].shape[:2], len(images[0]) / 2 / target.focal)
    atlas = np.concatenate([resize(image, kept, border=BORDER) for image in images])
    pixels = atlas.reshape(-1, atlas.shape[2])
    border, neighbours = _neighbours(kept[0])
    pixels[border] = pixels[neighbours]
    return like(faces[0], warp(atlas, FROM_CUBE, target))


@lru_cache(maxsize=8)
def _neighbours(side: int) -> tuple[Ints, Ints]:
    """The atlas's border pixels, and the pixel of the next face that lies in the direction of each."""
    padded = side + 2 * BORDER
    rows, columns = np.nonzero(np.pad(np.zeros((side, side), bool), BORDER, constant_values=True))
    rotations = np.stack(list(CUBE_ROTATIONS.values()))  # [6, 3, 3]
    rays = Camera(side, side, 90).rays(np.stack([columns, rows], axis=-1) + 0.5 - BORDER)
    rays = (rays @ rotations.mT).reshape(-1, 3)  # [6 N, 3], in the world
    faces = (rays @ rotations[:, :, 2].T).argmax(axis=1)
    seen = Camera(side, side, 90).pixels(np.einsum("ni,nij->nj", rays, rotations[faces]))
    x, y = seen.astype(int).clip(0, side - 1).T + BORDER
    return ((np.arange(6)[:, None] * padded + rows) * padded + columns).ravel(), (faces * padded + y) * padded + x
