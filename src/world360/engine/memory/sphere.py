"""The memory as one panorama with depth, in two layers: what was seen, over what was invented."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from world360.engine.generators.base import Label
from world360.engine.memory.exposure import gain_between, sparse_grid, with_gain
from world360.engine.memory.parallax import reproject
from world360.engine.memory.projection import EDGE_BAND, FEATHER, REACH, Projection
from world360.files import replacing
from world360.native.arrays import Floats, Image, Mask, Size
from world360.native.blend import lay_over
from world360.native.camera import Camera
from world360.native.region import Region
from world360.native.remap import perspective_to_erp, resize_erp

UNKNOWN_GREY = 128
_SENIORITY = 0.3  # how much more central a new view must be to replace an old one; equal views would ghost


@dataclass(frozen=True, eq=False)
class Recall:
    """What the memory holds around one position. It never changes, so other threads may read it."""

    seen: Image  # valid where `inset` is positive, and for a little way outside
    inset: Floats  # signed distance to the edge of what was seen
    invented: Image | None
    nearness: Floats  # 1 / depth; NaN where a move has uncovered something unknown

    @cached_property
    def observed(self) -> Mask:
        return self.inset > 0

    @cached_property
    def label(self) -> NDArray[np.uint8]:
        label = np.full(self.inset.shape, Label.EMPTY, np.uint8)
        if self.invented is not None:
            label[~np.isnan(self.nearness)] = Label.INVENTED
        label[self.observed] = Label.REMEMBERED
        return label

    @cached_property
    def colour(self) -> Image:
        colour = self.seen.copy() if self.invented is None else self.over(self.invented)
        colour[self.label == Label.EMPTY] = UNKNOWN_GREY
        return colour

    @property
    def depth(self) -> Floats:
        """Distance along each ray: infinite for all that was remembered without depth."""
        with np.errstate(divide="ignore"):
            return 1 / self.nearness

    def over(self, fill: Image) -> Image:
        """What was seen, laid over a whole panorama."""
        panorama = fill.copy()
        lay_over(panorama, self.seen, self.inset, feather=FEATHER, reach=REACH, band=(0, EDGE_BAND), wrap=True)
        return panorama

    def resized(self, size: Size) -> "Recall":
        if size == self.inset.shape[::-1]:
            return self
        invented = None if self.invented is None else resize_erp(self.invented, size)
        nearness = cv2.resize(self.nearness, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return Recall(resize_erp(self.seen, size), resize_erp(self.inset, size), invented, nearness)


class WorldMemory:
    """Holds one shot. Its size is fixed by the panorama's, however long the shot is."""

    def __init__(self, size: Size) -> None:
        self.size = size
        shape = size[::-1]
        self._seen = np.full((*shape, 3), UNKNOWN_GREY, np.uint8)
        self._inset = np.full(shape, -1, np.float32)
        self._invented: Image | None = None
        self._nearness = np.zeros(shape, np.float32)
        self._centre: Floats | None = None  # where depth was first given; until then, position does not matter
        self._recalled: tuple[Floats, Recall] | None = None

    def remember(self, image: Image, camera: Camera, depth: Floats | None = None) -> None:
        """Keep a picture, with its distances along each ray if known. Each place keeps its most central view."""
        view = Projection.of(image, camera, self.size) if depth is None else self._place(image, camera, depth)
        seen, inset = view.take(self._seen), view.take(self._inset)
        colour = _matched(view.colour, seen, (view.inset > 0) & (inset > 0), view.inset > 0)
        cv2.copyTo(colour, ((inset <= 0) & (view.inset > inset)).view(np.uint8), seen)

        new, old = np.maximum(view.inset, 0), np.maximum(inset, 0)
        lead = (new - old) / (new + old + 1e-9) - _SENIORITY
        lead[(new == 0) | (old == 0)] = -1  # nothing to blend
        lay_over(seen, colour, lead, feather=0.1, reach=_SENIORITY, band=(-1, 1), wrap=False)
        view.put(self._seen, seen)
        view.put(self._inset, np.maximum(inset, view.inset))
        self._recalled = None

    def imagine(self, panorama: Image) -> None:
        """Keep a generator's panorama for wherever nothing has been seen. The first invention stays."""
        if self._invented is None:
            self._invented, self._recalled = panorama, None

    def recall(self, position: Floats) -> Recall:
        """Colour, depth and label all round a position. While nothing changes, it is the same object."""
        offset = np.zeros(3) if self._centre is None else position - self._centre
        if self._recalled is None or not np.array_equal(self._recalled[0], offset):
            self._recalled = offset, self._seen_from(offset)
        return self._recalled[1]

    def _seen_from(self, offset: Floats) -> Recall:
        if not offset.any():
            return Recall(self._seen.copy(), self._inset.copy(), self._invented, self._nearness)
        sources, nearness = reproject(self._nearness, offset)
        invented = None if self._invented is None else self._invented.reshape(-1, 3)[sources]
        inset = np.where(sources < 0, -1, self._inset.ravel()[sources])
        return Recall(self._seen.reshape(-1, 3)[sources], inset, invented, nearness)

    def _place(self, image: Image, camera: Camera, depth: Floats) -> Projection:
        """Move a picture with depth to the memory's centre, and keep its depth where it is the better view."""
        if self._centre is None:
            self._centre = camera.position
        colour, inset = perspective_to_erp(image, camera.rotation, camera.fov_x, self.size)
        nearness, _ = perspective_to_erp(1 / depth.astype(np.float32), camera.rotation, camera.fov_x, self.size)
        sources, nearness = reproject(np.where(inset > 0, nearness, np.nan), self._centre - camera.position)
        inset = np.where(sources < 0, -1, inset.ravel()[sources])
        self._nearness = np.where(inset > np.maximum(self._inset, 0), nearness, self._nearness)
        return Projection(Region(0, 0, *inset.shape), colour.reshape(-1, 3)[sources], inset)

    def save(self, path: Path) -> None:
        arrays = {name: getattr(self, name) for name in ("_seen", "_inset", "_invented", "_nearness", "_centre")}
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, **{name: array for name, array in arrays.items() if array is not None})

    @classmethod
    def load(cls, path: Path) -> "WorldMemory":
        with np.load(path) as arrays:
            memory = cls(arrays["_inset"].shape[::-1])
            vars(memory).update(arrays)
        return memory


def _matched(colour: Image, seen: Image, shared: Mask, inside: Mask) -> Image:
    """A picture at the memory's exposure, but never so bright that its highlights are lost."""
    grid = sparse_grid(shared.shape)
    gain = gain_between(colour[grid], seen[grid], shared[grid])
    if gain is None:
        return colour
    highlights = np.percentile(colour[grid][inside[grid]], 97, axis=0) * gain
    return with_gain(colour, gain / np.clip(highlights.max() / 255, 1, max(gain.max(), 1)))
