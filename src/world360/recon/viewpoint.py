"""What splats and meshes are made from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from world360.native.arrays import Floats, Image
from world360.native.camera import Camera

CAMERA_HEIGHT = 1.6  # metres above the ground, unless the user says otherwise
SKY_DISTANCE = 300.0  # metres; sky, and anything else too far for parallax, is placed here


@dataclass(frozen=True, eq=False)
class Viewpoint:
    """One picture of the world, panoramic or pinhole. `depth` and `weight` may be smaller than `image`."""

    camera: Camera  # of the image's size
    image: Image
    depth: Floats | None = None  # [h, w] metres along the ray; inf for sky, NaN where unknown
    weight: Floats | None = None  # [h, w] from 0 to 1: real pixels 1, invented ones less, a tripod 0


def pixel_sizes(points: Floats, viewpoints: Sequence[Viewpoint]) -> Floats:  # [N, 3] -> [N]
    """The smallest width, in metres, that any viewpoint's pixels have at each point's distance."""
    x, y, z = np.ascontiguousarray(points.T)
    smallest = np.full(len(points), np.inf, np.float32)
    for viewpoint in viewpoints:
        camera = viewpoint.camera
        a, b, c = (along - float(origin) for along, origin in zip((x, y, z), camera.position, strict=True))
        squared = a * a + b * b + c * c
        if not camera.is_panoramic:  # outside its cone a pinhole counts for little
            ahead = sum(along * float(part) for along, part in zip((a, b, c), camera.rotation[:, 2], strict=True))
            corner = 1 + (camera.width**2 + camera.height**2) / (2 * camera.focal) ** 2
            squared[ahead * np.abs(ahead) * corner < squared] *= 100
        np.minimum(smallest, squared / camera.focal**2, out=smallest)
    return np.sqrt(smallest) + 1e-7
