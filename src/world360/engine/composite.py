"""The last stage of a frame: the live picture, over what is remembered, over the fill."""

from dataclasses import dataclass, field

import numpy as np

from world360.engine.frames import Frame, View
from world360.engine.memory import Recall
from world360.engine.memory.exposure import gain_between, sparse_grid, with_gain
from world360.engine.memory.projection import FEATHER, Projection, lay_over_edge
from world360.native.arrays import Floats, Image, Mask
from world360.native.region import Region

_IGNORED_DRIFT = 0.02  # smaller changes of exposure are hidden at the picture's edge alone
_METERING_SECONDS, _SETTLING_SECONDS = 0.11, 0.25


@dataclass
class Exposure:
    """The gain that brings the surroundings to the camera's exposure. It eases, and ignores noise."""

    shown: Floats = field(default_factory=lambda: np.ones(3))  # moves in steps of a level
    eased: Floats = field(default_factory=lambda: np.ones(3))
    wanted: Floats | None = None
    time: float = -np.inf
    metered_at: float = -np.inf

    def follow(self, live: Projection, backdrop: Image, known: Mask, time: float) -> bool:
        """Returns whether `shown` changed."""
        if time - self.metered_at > _METERING_SECONDS:
            grid, self.metered_at = sparse_grid(known.shape), time
            shared = known[grid] & (live.inset[grid] > 0)
            self.wanted = gain_between(live.take(backdrop)[grid], live.colour[grid], shared)
        if self.wanted is not None and (largest := np.abs(self.wanted - self.eased).max()) > _IGNORED_DRIFT:
            pace = 1 - np.exp((self.time - time) / _SETTLING_SECONDS)
            self.eased = self.eased + (self.wanted - self.eased) * pace * (1 - _IGNORED_DRIFT / largest)
        self.time = time
        if np.abs(self.eased - self.shown).max() < 1 / 256:
            return False
        self.shown = self.eased
        return True


class Compositor:
    """Live pixels are never altered. The surroundings follow the camera's exposure, and are tinted to meet its edge.

    While the surroundings stay the same, only the live block is redrawn: each frame's image is then the same buffer.
    """

    def __init__(self, exposure: Exposure | None = None) -> None:
        self._exposure = exposure or Exposure()
        self._layers: tuple[Recall, Image | None] | None = None
        self._backdrop = self._exposed = self._canvas = np.empty((0, 0, 3), np.uint8)
        self._drawn: Projection | None = None

    def draw(self, view: View, recall: Recall, fill: Image | None) -> Frame:
        """With no `fill`, the memory's own invention shows."""
        stale = self._layers is None or self._layers[0] is not recall or self._layers[1] is not fill
        if stale:
            self._layers = recall, fill
            self._backdrop = recall.colour if fill is None else recall.over(fill)
        if view.image is None:
            return Frame(view.index, view.time, self._backdrop, view.camera, recall.observed, view.shot)

        live = Projection.of(view.image, view.camera, recall.size)
        known = live.take(recall.observed)
        if self._exposure.follow(live, self._backdrop, known, view.time) or stale:
            self._exposed, self._drawn = with_gain(self._backdrop, self._exposure.shown), None
            self._canvas = self._exposed.copy()
        changed = self._redraw(live)
        observed = _with_live(recall.observed, live, known)
        return Frame(view.index, view.time, self._canvas, view.camera, observed, view.shot, changed, recall.nearness)

    def _redraw(self, live: Projection) -> Region | None:
        """Replace the last live block with this one. Returns where the canvas changed, if not everywhere."""
        before, self._drawn = self._drawn, live
        if before:
            before.put(self._canvas, before.take(self._exposed))
        block = live.take(self._exposed)
        lay_over_edge(block, live.colour, live.inset, wrap=False)
        live.put(self._canvas, block)
        return _enclosing(before.region, live.region, self._canvas.shape[1]) if before else None


def _with_live(observed: Mask, live: Projection, known: Mask) -> Mask:
    """The same object, which writers skip, unless the live picture outweighs the invention somewhere."""
    if not ((live.inset > FEATHER / 2) > known).any():
        return observed
    observed = observed.copy()
    live.put(observed, (live.inset > 0) | known)
    return observed


def _enclosing(a: Region, b: Region, width: int) -> Region:
    top, bottom = min(a.top, b.top), max(a.top + a.height, b.top + b.height)
    columns, left = min(
        (max(first.width, (second.left - first.left) % width + second.width), first.left)
        for first, second in ((a, b), (b, a))
    )
    return Region(top, left, bottom - top, min(columns, width))
