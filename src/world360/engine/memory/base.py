"""What every memory is asked, and what it answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from world360.engine.generators.base import Label
from world360.engine.memory.projection import lay_over_edge
from world360.native.arrays import Floats, Image, Mask, Size
from world360.native.remap import resize_erp
from world360.recon.viewpoint import Viewpoint

UNKNOWN_GREY = 128


@dataclass(frozen=True, eq=False)
class Recall:
    """Colour, depth and label all round one position. It never changes, so other threads may read it."""

    picture: Image  # what was seen, over what was invented; anything in the holes
    inset: Floats  # [H, W] signed distance to the edge of what was seen
    holes: Mask | None  # of any size; None if there are none
    nearness: Floats | None = None  # 1 / depth, of any size; None if everything is infinitely far

    @property
    def size(self) -> Size:
        return self.picture.shape[1], self.picture.shape[0]

    @cached_property
    def observed(self) -> Mask:
        return self.inset > 0

    @cached_property
    def label(self) -> NDArray[np.uint8]:
        label = np.full(self.inset.shape, Label.INVENTED, np.uint8)
        if self.holes is not None:
            label[resized_mask(self.holes, self.size)] = Label.EMPTY
        label[self.observed] = Label.REMEMBERED
        return label

    @cached_property
    def colour(self) -> Image:
        if self.holes is None:
            return self.picture
        return np.where((self.label == Label.EMPTY)[..., None], np.uint8(UNKNOWN_GREY), self.picture)

    def over(self, fill: Image) -> Image:
        """What was seen, laid over a whole panorama."""
        panorama = fill.copy()
        lay_over_edge(panorama, self.picture, self.inset, wrap=True)
        return panorama

    def resized(self, size: Size) -> "Recall":
        if size == self.size:
            return self
        inset = resize_erp(self.inset, size)
        holes = None if self.holes is None else resize_erp(self.holes.astype(np.float32), size) > 0
        return Recall(resize_erp(self.picture, size), inset, holes, self.nearness)


class WorldMemory(Protocol):
    """Holds one shot, in a fixed amount of RAM."""

    size: Size

    def remember(self, keyframe: Viewpoint) -> None:
        """Keep what the camera saw."""

    def imagine(self, panorama: Image, position: Floats, is_still: bool = False) -> None:
        """Keep a panorama wherever there are holes. What was invented first stays.

        A still generator knows nothing of where the camera goes, so the memory may improve on its work.
        """

    def unfilled(self, position: Floats) -> Iterator[Floats]:
        """The places that need a panorama imagined, one after another, before `recall` has no holes here."""

    def recall(self, position: Floats) -> Recall:
        """While nothing changes, this is the same object."""


def resized_mask(mask: Mask, size: Size) -> Mask:
    return cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
