"""A picture laid on the block of the panorama that it touches."""

from dataclasses import dataclass

import numpy as np

from world360.native.arrays import Floats, Image, Size
from world360.native.blend import lay_over
from world360.native.camera import Camera, fov_from_focal
from world360.native.region import Region, view_region
from world360.native.remap import perspective_to_erp

# Insets, in halves of the picture's shorter side.
FEATHER = 0.04  # inside its edge, over which a picture takes over from what lies beneath
EDGE_BAND = 0.12  # inside its edge, where its colours are compared with what lies beneath
REACH = 0.35  # outside its edge, as far as the surroundings are tinted to meet it


def lay_over_edge(base: Image, top: Image, inset: Floats, *, wrap: bool) -> None:
    """Lay `top` over `base`, in place, where its inset is positive."""
    lay_over(base, top, inset, feather=FEATHER, reach=REACH, band=(0, EDGE_BAND), wrap=wrap)


@dataclass(frozen=True)
class Projection:
    region: Region
    colour: Image
    inset: Floats  # signed distance to the picture's edge, positive inside

    @classmethod
    def of(cls, image: Image, camera: Camera, size: Size) -> "Projection":
        margin = round(REACH * min(camera.size))
        width, height = camera.width + margin, camera.height + margin
        region = view_region(Camera(width, height, fov_from_focal(camera.focal, width), camera.rotation), size)
        return cls(region, *perspective_to_erp(image, camera.rotation, camera.fov_x, size, region))

    def take(self, panorama: np.ndarray) -> np.ndarray:
        """A copy of this block of a panorama."""
        return np.concatenate([panorama[where] for where, _ in self.region.pieces(panorama.shape[1])], axis=1)

    def put(self, panorama: np.ndarray, block: np.ndarray) -> None:
        for where, columns in self.region.pieces(panorama.shape[1]):
            panorama[where] = block[:, columns]
