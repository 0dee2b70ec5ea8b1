"""What flows between the stages."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from world360.native.arrays import Floats, Image, Mask, Size
from world360.native.camera import Camera

if TYPE_CHECKING:
    from world360.native.remap import Region


@dataclass(frozen=True)
class View:
    """One input frame and its camera."""

    index: int
    time: float
    image: Image | None  # shrunk to the detail that the panorama can hold; None for a prompt alone
    camera: Camera
    shot: int = 0  # counts the cuts so far
    is_new: bool = False  # a keyframe that the world memory has yet to see


@dataclass(frozen=True)
class Frame:
    """One finished panorama."""

    index: int
    time: float  # seconds
    image: Image
    camera: Camera  # of the input
    observed: Mask  # true where a pixel comes from the camera, now or remembered
    shot: int = 0
    changed: "Region | None" = None  # if known, the frame before is the same outside this block
    nearness: Floats | None = None  # 1 / depth, at a smaller size, where the camera travels

    @property
    def size(self) -> Size:
        return self.image.shape[1], self.image.shape[0]
