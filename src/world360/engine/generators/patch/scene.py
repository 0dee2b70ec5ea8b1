"""What the seen part looks like, cell by cell."""

from functools import cached_property

import cv2
import numpy as np

from world360.engine.generators.patch.grid import blur, blur_within, distance_to, make_cells, shrunk
from world360.native.arrays import Floats, Image, Mask
from world360.native.blend import spread
from world360.native.patch_render import TOE, padded
from world360.native.remap import resize_erp

MOST_COLUMNS = 512
UP, DOWN = 1, -1  # the sign of a latitude


def to_tones(colours: np.ndarray) -> Floats:
    """Colours as logarithms, in which a change of light is an offset."""
    return np.log(np.asarray(colours, np.float32) + np.float32(TOE))


def to_colours(tones: Floats) -> Floats:
    return np.exp(tones) - np.float32(TOE)


class Scene:
    """The input on a grid of at most 512 × 256 cells. Angles are degrees."""

    def __init__(self, pixels: Image, known: Mask, exemplars: Mask | None, layout: Image | None = None) -> None:
        columns = min(MOST_COLUMNS, pixels.shape[1])
        self.cells = make_cells(columns)
        self.shape = (columns // 2, columns)
        self.cell_degrees = 360 / columns
        self.latitudes = (90 - (np.arange(columns // 2, dtype=np.float32) + 0.5) * self.cell_degrees)[:, None]
        self.longitudes = (np.arange(columns, dtype=np.float32) + 0.5) * self.cell_degrees - 180

        self.source, filled = padded(pixels, known, 3 * -(-pixels.shape[1] // columns))
        self.seen = self._touched(known)
        # A seam needs a pixel of room beyond the known part, or only half of its feather is laid.
        self.fixed = self._touched(cv2.dilate(known.view(np.uint8), None).view(bool))
        if exemplars is not None and (real := self._touched(exemplars & known)).any():
            self.seen = real
        self.gaps = distance_to(self.fixed) * self.cell_degrees  # from each cell to the nearest fixed one
        counts = self.seen.sum(axis=1)
        band = self.latitudes[counts >= 0.3 * counts.max()]
        self.top, self.bottom = float(band.max()), float(band.min())
        headings = self.seen.sum(axis=0) * np.exp(1j * np.radians(self.longitudes))
        self.facing = float(np.angle(headings.sum(), deg=True))  # the seen part's mean longitude

        near = ~self._touched(~filled) | self.fixed
        coarse = cv2.resize(self.source, self.shape[::-1], interpolation=cv2.INTER_AREA)
        coarse = spread(coarse.astype(np.float32), near.astype(np.float32), wrap=True)
        cv2.copyTo(cv2.resize(coarse.astype(np.uint8), known.shape[::-1]), (~filled).view(np.uint8), self.source)
        self.tones = to_tones(coarse)
        self.brightness = self.tones @ np.full(3, 1 / 3, np.float32)
        detail = np.abs(self.brightness - blur(self.brightness, 1))
        self.roughness = 1.2 * np.sqrt(blur_within(detail[..., None], near, 1.5)[..., 0] + 1e-4)
        self.features = np.dstack([self.tones, self.roughness])
        self.layout = None if layout is None else to_tones(resize_erp(layout, self.shape[::-1]))

    def _touched(self, mask: Mask) -> Mask:
        """The cells that hold any pixel of the mask."""
        rows, columns = (np.arange(count) * len(mask) // self.shape[0] for count in self.shape)
        ends = [*rows[1:], len(mask)]
        lines = np.array([mask[first:last].any(axis=0) for first, last in zip(rows, ends, strict=True)])
        return np.logical_or.reduceat(lines, columns, axis=1)

    @cached_property
    def look(self) -> Floats:  # [H, W, 4]
        """The features, with texture blurred away."""
        return blur_within(self.features, self.seen, 1.5)

    @cached_property
    def uprightness(self) -> Floats:  # [H, W]
        """From -1 where lines run level, as on a foreshortened floor, to 1 where they stand upright."""
        slopes = np.dstack([cv2.Sobel(self.brightness, -1, *axis, scale=1 / 8) for axis in ((1, 0), (0, 1))])
        across, down = np.moveaxis(blur_within(np.abs(slopes), self.fixed, 2.5), -1, 0)
        return (across - down) / (across + down + 0.012)

    @cached_property
    def usable(self) -> Mask:
        """The cells that may be copied."""
        sunless = self.seen & ~self.sun
        return shrunk(sunless if sunless.any() else self.seen, 1)

    @cached_property
    def sun(self) -> Mask:
        """The one round, burnt-out spot above the horizon, if there is one, and its surroundings."""
        burnt = self.seen & (self.latitudes > 0) & (self.tones.min(axis=2) > to_tones(np.array(238)))
        count, spots, boxes, _ = cv2.connectedComponentsWithStats(burnt.view(np.uint8))
        if count > 1:
            spot = 1 + boxes[1:, cv2.CC_STAT_AREA].argmax()
            _, _, width, height, area = boxes[spot]
            alone, is_round = area > 0.7 * burnt.sum(), area > 0.3 * max(width, height) ** 2
            if alone and is_round and width < 0.8 * self.seen.any(axis=0).sum():
                sun = distance_to(spots == spot) * self.cell_degrees < 3
                if np.percentile(self.tones[sun & self.seen, 2], 40) > to_tones(np.array(120)):  # not a lamp
                    return sun
        return np.zeros(self.shape, bool)

    @cached_property
    def rarity(self) -> Floats:  # [H, W]
        """From 0 to 1: how unlike the rest of its row each seen cell is. The eye knows such landmarks again."""
        rows, rarity = np.flatnonzero(self.seen.any(axis=1)), np.zeros(self.shape, np.float32)
        for row in rows:
            columns = np.flatnonzero(self.seen[row])
            own, others = self.look[row, columns], self.look[row, columns[:: -(-len(columns) // 24)]]
            distances = np.abs(own[:, None] - others).sum(axis=2)
            rarity[row, columns] = np.sort(distances, axis=1)[:, len(others) // 3]
        return np.minimum(rarity / 1.2, 1)
