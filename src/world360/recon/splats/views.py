"""The pinhole pictures that splats are trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Ints
from world360.native.camera import CUBE_ROTATIONS, Camera, rotation_from_angles
from world360.native.raster.loss import BLOCK
from world360.native.remap import erp_to_perspective
from world360.recon.viewpoint import Viewpoint


@dataclass(frozen=True, eq=False)
class View:
    source: int  # which viewpoint it was cut from
    camera: Camera
    planes: Image  # [3, H, W]
    weights: Floats  # [H // BLOCK, W // BLOCK]


def cut_views(viewpoints: Sequence[Viewpoint], sources: Ints, shrink: int, rng: np.random.Generator) -> list[View]:
    """Views of the viewpoints at `sources`, with `shrink` times fewer pixels each way."""
    return [view for source in sources for view in _cut(source, viewpoints[source], shrink, rng)]


def _cut(source: int, viewpoint: Viewpoint, shrink: int, rng: np.random.Generator) -> list[View]:
    """A pinhole's own picture, or six faces of a panorama."""
    whole = viewpoint.camera
    weight = np.ones((2, 4), np.float32) if viewpoint.weight is None else viewpoint.weight.astype(np.float32)
    if not whole.is_panoramic:
        width, height = size = max(whole.width // shrink, 2 * BLOCK), max(whole.height // shrink, 2 * BLOCK)
        image = cv2.resize(viewpoint.image, size, interpolation=cv2.INTER_AREA)
        weights = cv2.resize(weight, (width // BLOCK, height // BLOCK), interpolation=cv2.INTER_AREA)
        return [View(source, whole.resized(size), _planes(image), weights)]

    views = []
    for face in cube_faces(whole, shrink, rng):
        turn = whole.rotation.T @ face.rotation
        image = erp_to_perspective(viewpoint.image, turn, face.fov_x, face.size)
        weights = erp_to_perspective(weight, turn, face.fov_x, (face.width // BLOCK,) * 2)
        views.append(View(source, face, _planes(image), weights))
    return views


def cube_faces(panorama: Camera, shrink: int, rng: np.random.Generator) -> list[Camera]:
    """Six pinholes that together see all round, with the panorama's pixel density at their centres.

    The cube is turned at random: renderers sort splats along the line of sight, so a world trained on fixed faces
    looks right only along them.
    """
    side = BLOCK * max(2, round(2 * panorama.focal / shrink / BLOCK))
    cube = rotation_from_angles(rng.uniform(0, 360), np.degrees(np.arcsin(rng.uniform(-1, 1))), rng.uniform(0, 360))
    return [Camera(side, side, 90.0, cube @ face, panorama.position) for face in CUBE_ROTATIONS.values()]


def _planes(image: Image) -> Image:  # [H, W, 3] -> [3, H, W]
    return np.stack(cv2.split(image))
