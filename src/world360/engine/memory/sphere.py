"""The memory of a camera that stays in one place: a panorama at infinite depth."""

from collections.abc import Iterator

import cv2
import numpy as np

from world360.engine.memory.base import UNKNOWN_GREY, Recall
from world360.engine.memory.exposure import matched, outshines
from world360.engine.memory.projection import Projection
from world360.native.arrays import Floats, Image, Size
from world360.native.blend import lay_over
from world360.recon.viewpoint import Viewpoint

_SENIORITY = 0.3  # how much more central a new view must be to replace an old one; equal views would ghost


class SphereMemory:
    def __init__(self, size: Size) -> None:
        self.size = size
        self._invented: Image | None = None
        self._is_invention_given = self._began_dark = False
        self._forget()

    def _forget(self) -> None:
        self._seen = np.full((self.size[1], self.size[0], 3), UNKNOWN_GREY, np.uint8)
        self._inset = np.full(self.size[::-1], -1, np.float32)
        self._invented = self._invented if self._is_invention_given else None
        self._recalled: Recall | None = None

    def remember(self, keyframe: Viewpoint) -> None:
        """Each place keeps the view in which it was most central. A fade, in or out, leaves nothing behind."""
        view = Projection.of(keyframe.image, keyframe.camera, self.size)
        seen, inset = view.take(self._seen), view.take(self._inset)
        shared = (view.inset > 0) & (inset > 0)
        if outshines(seen, view.colour, shared):
            return
        if outshines(view.colour, seen, shared) and 3 * shared.sum() > (self._inset > 0).sum():
            self._began_dark = True
            self._forget()
            return self.remember(keyframe)
        colour = matched(view.colour, seen, shared)
        cv2.copyTo(colour, ((inset <= 0) & (view.inset > inset)).view(np.uint8), seen)

        new, old = np.maximum(view.inset, 0), np.maximum(inset, 0)
        lead = (new - old) / (new + old + 1e-9) - _SENIORITY
        lead[(new == 0) | (old == 0)] = -1  # nothing to blend
        lay_over(seen, colour, lead, feather=0.1, reach=_SENIORITY, band=(-1, 1), wrap=False)
        view.put(self._seen, seen)
        view.put(self._inset, np.maximum(inset, view.inset))
        self._recalled = None

    def imagine(self, panorama: Image, position: Floats, is_still: bool = False) -> None:
        is_outdated = self._began_dark and outshines(self._seen, panorama, self._inset > 0)  # made in the background
        if self._invented is None and not is_outdated:
            self._invented, self._recalled = panorama, None
            self._is_invention_given = not (self._inset > 0).any()

    def unfilled(self, position: Floats) -> Iterator[Floats]:
        if self._invented is None:
            yield position

    def recall(self, position: Floats) -> Recall:
        if self._recalled is None:
            inset = self._inset.copy()
            if self._invented is None:
                self._recalled = Recall(self._seen.copy(), inset, inset <= 0)
            else:
                self._recalled = Recall(Recall(self._seen, inset, None).over(self._invented), inset, None)
        return self._recalled

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_recalled": None}
