"""The pinhole pictures that splats are trained on."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from world360.native.arrays import Floats, Image
from world360.native.camera import Camera, rotation_from_angles
from world360.native.cube import CUBE_ROTATIONS
from world360.native.raster_loss import BLOCK
from world360.native.remap import erp_to_perspective
from world360.recon.viewpoint import Viewpoint


@dataclass(frozen=True, eq=False)
class View:
    source: int  # which viewpoint it was cut from
    camera: Camera
    planes: Image  # [3, H, W]
    weights: Floats  # [H // BLOCK, W // BLOCK]


def cut_views(source: int, viewpoint: Viewpoint, shrink: int, rng: np.random.Generator) -> list[View]:
    """A pinhole's own picture, or the six faces of a cube turned at random in a panorama.

    Renderers sort splats along the line of sight, so a world trained on fixed faces looks right only along them.
    """
    whole = viewpoint.camera
    weight = np.ones((2, 4), np.float32) if viewpoint.weight is None else viewpoint.weight.astype(np.float32)
    if not whole.is_panoramic:
        width, height = size = max(whole.width // shrink, 2 * BLOCK), max(whole.height // shrink, 2 * BLOCK)
        image = cv2.resize(viewpoint.image, size, interpolation=cv2.INTER_AREA)
        weights = cv2.resize(weight, (width // BLOCK, height // BLOCK), interpolation=cv2.INTER_AREA)
        return [View(source, whole.resized(size), _planes(image), weights)]

    blocks = max(2, round(2 * whole.focal / shrink / BLOCK))
    face = Camera(blocks * BLOCK, blocks * BLOCK, 90.0, position=whole.position)
    cube = rotation_from_angles(rng.uniform(0, 360), np.degrees(np.arcsin(rng.uniform(-1, 1))), rng.uniform(0, 360))
    views = []
    for side in CUBE_ROTATIONS.values():
        image = erp_to_perspective(viewpoint.image, cube @ side, face.fov_x, face.size)
        weights = erp_to_perspective(weight, cube @ side, face.fov_x, (blocks, blocks))
        views.append(View(source, replace(face, rotation=whole.rotation @ cube @ side), _planes(image), weights))
    return views


def _planes(image: Image) -> Image:  # [H, W, 3] -> [3, H, W]
    return np.stack(cv2.split(image))
