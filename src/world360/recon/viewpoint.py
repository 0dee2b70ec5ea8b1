"""What splats and meshes are made from."""

from dataclasses import dataclass

from world360.native.arrays import Floats, Image
from world360.native.camera import Camera

SKY_DISTANCE = 300.0  # metres; sky, and anything else too far for parallax, is placed here


@dataclass(frozen=True, eq=False)
class Viewpoint:
    """One picture of the world, panoramic or pinhole. `depth` and `weight` may be smaller than `image`."""

    camera: Camera  # of the image's size
    image: Image
    depth: Floats | None = None  # [h, w] metres along the ray; inf for sky, NaN where unknown
    weight: Floats | None = None  # [h, w] from 0 to 1: real pixels 1, invented ones less, a tripod 0
