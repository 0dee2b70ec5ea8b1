"""Choosing the one frame that stands for a shot in its skybox and its 3D world."""

from dataclasses import dataclass, replace

import numpy as np

from world360.engine.frames import Frame

MOST_SHOTS = 12  # the longest ones get a 3D world each


@dataclass
class Still:
    frame: Frame  # the best-covered one
    coverage: int  # how much of it was seen
    contrast: float
    first: int
    length: int = 1


class StillPicker:
    """Watches the frames go by. Its memory is bounded, however many shots there are."""

    def __init__(self) -> None:
        self.shot_starts: list[int] = []
        self._stills: list[Still] = []

    def add(self, frame: Frame) -> None:
        coverage = int(np.count_nonzero(frame.observed[::4, ::4]))
        contrast = float(frame.image[::16, ::16, 1].std())  # low while a video fades in
        if not self._stills or self._stills[-1].frame.shot != frame.shot:
            self.shot_starts.append(frame.index)
            self._stills = [*self.longest_first(), Still(_kept(frame), coverage, contrast, frame.index)]
            return
        still = self._stills[-1]
        still.length += 1
        wider, clearer = coverage / max(still.coverage, 1), contrast / max(still.contrast, 1e-3)
        if (wider > 1.01 and clearer > 0.6) or (wider > 0.99 and clearer > 1.15):
            still.frame, still.coverage, still.contrast = _kept(frame), coverage, contrast

    def longest_first(self) -> list[Still]:
        return sorted(self._stills, key=lambda still: -still.length)[:MOST_SHOTS]


def _kept(frame: Frame) -> Frame:
    return replace(frame, image=frame.image.copy())
